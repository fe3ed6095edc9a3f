//! How far format 1 had got with repairing a topic. It is only ever read, and then cleared.

use serde::Deserialize;

use crate::model::event::Position;

/// What one sweep found. No higher id existed then, so any higher one is in the log after
/// `position`, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Mark {
    pub highest_id: i64,
    pub position: Position,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct BackfillProgress {
    /// Oldest first. The next sweep would have started at the first.
    pub marks: Vec<Mark>,
}
