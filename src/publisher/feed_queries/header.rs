//! How far a feed has got, as it is stored with its events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::core::Core;
use crate::model::doubt::Unjudged;
use crate::model::event::Position;
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::sensorthings::feed::Layout;
use crate::store;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub layout: Layout,
    /// The Observations up to here have been evaluated. So have those up to the one that the feed's
    /// last event refers to, which can be later.
    pub cursor: Position,
    /// Except those of these Datastreams.
    pub undecided: BTreeMap<Stream, Undecided>,
    /// So have all that the publisher had stored by then.
    pub checked_through: Option<Timestamp>,
    /// For `silent`: how many milliseconds the hub has checked without an interruption, in all.
    pub checked_time: i64,
    /// Why the feed is held up, or its Datastreams are out of date.
    pub problem: Option<String>,
    #[serde(default)]
    pub unjudged: Unjudged,
    /// Its events up to here refer to another source.
    #[serde(default)]
    pub moved_after: Position,
}

/// A new Datastream, of which the publisher has yet to say whether it belongs to the feed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undecided {
    /// Its Observations after this position have been passed over.
    pub after: Position,
    pub existed_at: Timestamp,
}

impl Header {
    /// Whether it differs from an earlier one only in how far the feed has got.
    pub fn only_moves_on_from(&self, earlier: &Self) -> bool {
        let Self {
            layout,
            cursor: _,
            undecided,
            checked_through: _,
            checked_time,
            problem,
            unjudged,
            moved_after: _,
        } = self;
        *layout == earlier.layout
            && *undecided == earlier.undecided
            && *checked_time == earlier.checked_time
            && *problem == earlier.problem
            && unjudged.datastreams == earlier.unjudged.datastreams
    }

    /// `None` for a feed that has not started. One that cannot be read starts anew.
    pub async fn load(core: &Core, feed: &TopicKey) -> store::Result<Option<Self>> {
        let json = core.store.feeds().header(feed).await?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }
}
