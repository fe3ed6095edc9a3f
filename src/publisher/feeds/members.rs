//! One feed's view of which Datastreams belong to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use crate::model::event::Position;
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;

/// A Datastream is deleted with its Observations, and their deletes are found after it has left. They
/// may also be held back until an operator accepts the loss.
const REMEMBER_DELETED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// What the store keeps, since the publisher cannot say whose a deleted Datastream was.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Membership {
    members: Vec<Stream>,
    deleted_at: BTreeMap<Stream, Timestamp>,
    /// Those that have left, until mirrors have been told to delete their Observations. Each has the
    /// position of the source after which the feed took none.
    #[serde(default)]
    pub leaving: BTreeMap<Stream, Position>,
}

impl Membership {
    /// Its members that an earlier one lacks.
    pub fn joined_since(&self, earlier: &Self) -> Vec<Stream> {
        let earlier: FxHashSet<_> = earlier.members.iter().collect();
        self.members
            .iter()
            .filter(|it| !earlier.contains(it))
            .cloned()
            .collect()
    }

    /// Those of an earlier one that it lacks, although they exist.
    pub fn left_since(&self, earlier: &Self) -> Vec<Stream> {
        let mut left = earlier.joined_since(self);
        left.retain(|stream| !self.deleted_at.contains_key(stream));
        left
    }

    /// Those that a later listing no longer has.
    pub fn left_in(&self, later: &Snapshot) -> Vec<Stream> {
        self.members
            .iter()
            .filter(|it| !later.has(it))
            .cloned()
            .collect()
    }
}

pub struct Members {
    pub listed: Arc<Snapshot>,
    deleted_at: BTreeMap<Stream, Timestamp>,
    /// How many members the store has, unless others have changed too.
    stored: Option<usize>,
}

impl Members {
    /// `deleted` are those of the earlier members that no longer exist.
    pub fn after(
        earlier: Membership,
        listed: Arc<Snapshot>,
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
            leaving: BTreeMap::new(),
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
