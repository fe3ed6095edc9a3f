//! One feed's view of which Datastreams belong to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::roster::Listed;
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;

/// A Datastream is deleted with its Observations, and their deletes are found after it has left. They
/// may also be held back until an operator accepts the loss.
const REMEMBER_DELETED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// What the store keeps, since the publisher cannot say whose a deleted Datastream was.
#[derive(Default, Serialize, Deserialize)]
pub struct Membership {
    members: Vec<Stream>,
    deleted_at: BTreeMap<Stream, Timestamp>,
}

impl Membership {
    /// Those that a later listing no longer has.
    pub fn left_in(&self, later: &Listed) -> Vec<Stream> {
        self.members
            .iter()
            .filter(|it| !later.has(it))
            .cloned()
            .collect()
    }
}

pub struct Members {
    pub listed: Arc<Listed>,
    deleted_at: BTreeMap<Stream, Timestamp>,
    /// How many members the store has, unless others have changed too.
    stored: Option<usize>,
}

impl Members {
    /// `deleted` are those of the earlier members that no longer exist.
    pub fn after(
        earlier: Membership,
        listed: Arc<Listed>,
        deleted: Vec<Stream>,
        is_stored: bool,
    ) -> Self {
        let now = Timestamp::now();
        let mut deleted_at = earlier.deleted_at.clone();
        deleted_at
            .retain(|stream, at| now.since(*at) < REMEMBER_DELETED_FOR && !listed.has(stream));
        deleted_at.extend(deleted.into_iter().map(|stream| (stream, now)));
        let is_same = deleted_at == earlier.deleted_at && earlier.left_in(&listed).is_empty();
        Self {
            listed,
            deleted_at,
            stored: (is_stored && is_same).then_some(earlier.members.len()),
        }
    }

    pub fn membership(&self) -> Membership {
        let mut members = self.listed.later_members();
        members.extend(self.listed.selection.streams.iter().cloned());
        Membership {
            members,
            deleted_at: self.deleted_at.clone(),
        }
    }

    pub fn is_stored(&self) -> bool {
        self.stored == Some(self.listed.selection.streams.len() + self.listed.later_members().len())
    }

    /// `None` if the store has it. Otherwise it counts as stored from now on.
    pub fn take_changed(&mut self) -> Option<Membership> {
        let membership = (!self.is_stored()).then(|| self.membership())?;
        self.stored = Some(membership.members.len());
        Some(membership)
    }

    pub fn was_deleted(&self, stream: &Stream) -> bool {
        self.deleted_at.contains_key(stream)
    }
}
