//! Who is in alarm or silent now, as any node can read it from the store.

use std::collections::BTreeMap;

use crate::core::Core;
use crate::model::sensorthings::Stream;
use crate::model::topic::TopicKey;
use crate::sensorthings::feed::notice::Notice;
use crate::sensorthings::feed::rules::StreamState;
use crate::store::{self, feeds::FeedState};

/// It can have Datastreams that have left the feed.
pub async fn standing_notices(
    core: &Core,
    feed: &TopicKey,
) -> store::Result<BTreeMap<Stream, Vec<Notice>>> {
    let states = core.store.feeds().states(feed).await?;
    let standing = states.iter().filter_map(|FeedState { name, state }| {
        let notices = StreamState::of_stored(state)?.standing();
        Some((Stream::parse(name)?, notices)).filter(|it| !it.1.is_empty())
    });
    Ok(standing.collect())
}
