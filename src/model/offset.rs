//! A pull's place, as its reader holds it.

use serde::{Deserialize, Serialize};

use super::event::Position;
use super::history::{BookmarkSeal, History};
use super::subscription::Subscription;

/// All that it takes to read on, so that reading changes nothing until the reader acknowledges it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    /// How many replays it has been through.
    pub replays: i64,
    pub cursor: Position,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Box<History>>,
}

impl Offset {
    /// What has been acknowledged, before a replay that is pending.
    pub fn stored(pull: &Subscription) -> Self {
        Self {
            replays: pull.replays - i64::from(pull.pending_replay.is_some()),
            cursor: pull.progress.cursor,
            history: pull.progress.history.clone(),
        }
    }

    /// It never falls as a pull is read.
    pub fn rank(&self) -> (i64, Position, u64) {
        let rows = self.history.as_ref().map_or(0, |it| it.mark.count);
        (self.replays, self.cursor, rows)
    }

    /// The texts sort as the offsets do, which the Durable Streams protocol asks for.
    pub fn to_text(&self, seal: &BookmarkSeal) -> String {
        let (replays, Position(cursor), rows) = self.rank();
        format!("{replays:08x}{cursor:016x}{rows:010x}.{}", seal.seal(self))
    }

    /// `None` unless this hub has made it for this pull.
    pub fn of_text(text: &str, seal: &BookmarkSeal) -> Option<Self> {
        seal.unseal(text.split_once('.')?.1)
    }
}
