//! What the publisher had when a topic was subscribed, which must never be reported as new.

use serde::{Deserialize, Serialize};

use super::ranges::IdRanges;
use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;

/// A collection's newest entities, as far as a listing went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Whole,
    FromId(i64),
    /// By phenomenon time, for Observations whose ids have no order.
    After(Timestamp),
    /// Nothing can be said of what it left out.
    Unknown,
}

impl Extent {
    pub fn covers(self, id: &EntityId, time: Option<Timestamp>) -> bool {
        match self {
            Self::Whole => true,
            Self::FromId(lowest) => id.number().is_some_and(|id| id >= lowest),
            Self::After(oldest) => time.is_some_and(|time| time > oldest),
            Self::Unknown => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub at: Timestamp,
    /// `None` if the ids are text.
    pub highest_id: Option<i64>,
    /// Ids just below that which were absent, and may be those of open transactions.
    pub holes: IdRanges,
    /// The ledger has noted all of the topic's entities within this.
    pub noted: Extent,
}

impl Start {
    /// No id up to this one was created later. `None` if the ids are text.
    pub fn nothing_new_through(&self) -> Option<i64> {
        let before_holes = self.holes.lowest().map(|id| id.saturating_sub(1));
        before_holes.or(self.highest_id)
    }

    /// Whether the entity was created later. `None` if its id does not tell.
    pub fn is_before(&self, id: &EntityId) -> Option<bool> {
        let id = id.number()?;
        Some(id > self.highest_id? || self.holes.contains(id))
    }
}
