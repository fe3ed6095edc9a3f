//! An event, and pages of the log.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::change::Change;
pub use super::event_id::EventId;
use super::json;
pub use super::position::Position;
use super::sent::SeenEntity;
use super::time::Timestamp;
use super::topic::TopicKey;
use super::word::word_enum;

word_enum! {
    /// How an event reached the hub.
    Origin {
        Live = "live",
        /// Read from the publisher's HTTP API because MQTT missed it.
        Backfill = "backfill",
        /// Stored for analysis. Only exports and the archive have it.
        Upload = "upload",
        /// A Datastream has joined or left a feed. Only mirrors have it.
        Membership = "membership",
    }
}

impl Origin {
    pub fn is_for_all(self) -> bool {
        matches!(self, Self::Live | Self::Backfill)
    }
}

/// What an event takes up besides its payload and its topic.
const OVERHEAD_BYTES: usize = 150;

/// An event before its commit. It has no position, so nothing can deliver it.
#[derive(Clone, Debug)]
pub struct NewEvent {
    pub id: EventId,
    pub topic: TopicKey,
    pub received_at: Timestamp,
    pub origin: Origin,
    /// `None` where it is not known, or the event is not about an entity.
    pub change: Option<Change>,
    /// `None` for JSON whose sender named no type.
    pub content_type: Option<Arc<str>>,
    /// The address that pushed it, for the line protocol.
    pub sender: Option<Arc<str>>,
    /// Whether it is kept beyond retention.
    pub archive: bool,
    pub payload: Bytes,
    /// Set if it is about an entity. It lasts only until the commit.
    pub seen_entity: Option<Box<SeenEntity>>,
}

impl NewEvent {
    /// A live event that is JSON, received now.
    pub fn new(topic: TopicKey, payload: Bytes) -> Self {
        let received_at = Timestamp::now();
        Self {
            id: EventId::at(received_at),
            topic,
            received_at,
            origin: Origin::Live,
            change: None,
            content_type: None,
            sender: None,
            archive: false,
            payload,
            seen_entity: None,
        }
    }

    pub fn is_json(&self) -> bool {
        self.content_type.is_none() || json::check(&self.payload).is_ok()
    }

    pub fn is_delete(&self) -> bool {
        self.change == Some(Change::Delete)
    }

    pub fn is_resync_mark(&self) -> bool {
        self.change == Some(Change::Resync)
    }

    /// Roughly the bytes it takes up in memory.
    pub fn size(&self) -> usize {
        self.payload.len() + self.topic.as_str().len() + OVERHEAD_BYTES
    }

    pub fn committed_at(mut self, position: Position) -> Event {
        self.seen_entity = None;
        Event {
            position,
            data: self,
            is_unfiltered: false,
        }
    }
}

/// An event in the log. It has the fields of the [`NewEvent`] that it was, and they never change.
#[derive(Debug)]
pub struct Event {
    pub position: Position,
    data: NewEvent,
    /// Set on a reader's copy, if its view could not judge the event.
    pub is_unfiltered: bool,
}

impl Deref for Event {
    type Target = NewEvent;

    fn deref(&self) -> &NewEvent {
        &self.data
    }
}

impl Event {
    /// What a view makes of this event: other JSON under another id, at the same place in the log.
    pub fn reshaped(&self, id: EventId, change: Option<Change>, json: Bytes) -> Self {
        let reshaped = NewEvent {
            id,
            change,
            content_type: None,
            sender: None,
            archive: false,
            payload: json,
            ..self.data.clone()
        };
        reshaped.committed_at(self.position)
    }

    /// For keeping account of the payload's memory. `wrap` must return the same bytes.
    pub fn map_payload(mut self, wrap: impl FnOnce(Bytes) -> Bytes) -> Self {
        self.data.payload = wrap(std::mem::take(&mut self.data.payload));
        self
    }

    pub fn marked_unfiltered(&self) -> Self {
        Self {
            position: self.position,
            data: self.data.clone(),
            is_unfiltered: true,
        }
    }

    pub fn content_type(&self) -> &str {
        self.content_type.as_deref().unwrap_or("application/json")
    }
}

/// Positions among which some of a topic's events were trimmed or lost before they were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Gap {
    pub first: Position,
    pub last: Position,
}

impl Gap {
    pub fn only(position: Position) -> Self {
        Self {
            first: position,
            last: position,
        }
    }

    pub fn contains(self, position: Position) -> bool {
        (self.first..=self.last).contains(&position)
    }

    /// Its part after a position.
    pub fn after(self, position: Position) -> Option<Self> {
        Self::between(position.max(self.first.previous()), self.last)
    }

    /// What a reader at `cursor` has missed, if retention has dropped events up to `trimmed`.
    pub fn between(cursor: Position, trimmed: Position) -> Option<Self> {
        if trimmed <= cursor {
            return None;
        }
        Some(Self {
            first: cursor.next(),
            last: trimmed,
        })
    }

    /// One that covers both.
    pub fn join(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapCause {
    Retention,
    /// The database lost commits, which is recorded once for all readers.
    Rewind,
    /// The block that had them cannot be read, which is recorded once too.
    Damage,
}

/// Events that may never have reached the log, and that nothing can bring back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Missed {
    /// Where in the log they belong. It is one position, unless several periods are joined.
    pub positions: Gap,
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Missed {
    /// One that covers both.
    pub fn join(self, other: Self) -> Self {
        Self {
            positions: self.positions.join(other.positions),
            from: self.from.min(other.from),
            until: self.until.max(other.until),
        }
    }

    /// As streams and pulls tell it.
    pub fn to_json(self) -> serde_json::Value {
        let Gap { first, last } = self.positions;
        serde_json::json!({"first": first, "last": last, "missed": self.period()})
    }

    /// As an ISO 8601 interval.
    pub fn period(self) -> String {
        format!("{}/{}", self.from, self.until)
    }
}

/// What one read of the log finds after a cursor.
#[derive(Debug)]
pub struct Page {
    /// Events after the cursor are gone.
    pub gap: Option<Gap>,
    pub gap_cause: GapCause,
    /// What may never have reached the log, in order, between the cursor and `scanned`.
    pub missed: Vec<Missed>,
    pub events: Vec<Arc<Event>>,
    /// The cursor for the next read. It equals the given one when the reader has caught up.
    pub scanned: Position,
    /// Whether some events were left out, as not being for this reader.
    pub filtered: bool,
}

impl Page {
    /// Of payloads, at most, unless the page has only one event.
    pub const BYTES: usize = 1 << 20;

    pub fn of(events: Vec<Arc<Event>>, scanned: Position) -> Self {
        Self {
            gap: None,
            gap_cause: GapCause::Retention,
            missed: Vec::new(),
            events,
            scanned,
            filtered: false,
        }
    }

    /// Ends it before one of its events.
    pub fn cut_before(&mut self, index: usize) {
        self.scanned = self.events[index].position.previous();
        self.events.truncate(index);
        self.missed.retain(|it| it.positions.last <= self.scanned);
    }

    /// Leaves out the other events, as not being for this reader.
    pub fn keep(&mut self, mut is_wanted: impl FnMut(&Event) -> bool) {
        let before = self.events.len();
        self.events.retain(|event| is_wanted(event));
        self.filtered |= self.events.len() < before;
    }
}

/// Where to start reading: after a position, or with the first event received at or after a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Since {
    Position(Position),
    Time(Timestamp),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "expected a position from X-Hub-Sequence, a date, or an RFC 3339 time such as 2026-01-31T12:00:00Z"
)]
pub struct BadSince;

impl FromStr for Since {
    type Err = BadSince;

    fn from_str(text: &str) -> Result<Self, BadSince> {
        let text = text.trim();
        if let Ok(position @ 0..) = text.parse() {
            return Ok(Self::Position(Position(position)));
        }
        if let Ok(time) = text.parse() {
            return Ok(Self::Time(time));
        }
        if let Ok(midnight) = format!("{text}T00:00:00Z").parse() {
            return Ok(Self::Time(midnight));
        }
        // An offset's "+" arrives as a space when the sender forgot to escape it.
        let (time, offset) = text.rsplit_once(' ').ok_or(BadSince)?;
        let time = format!("{time}+{offset}").parse().map_err(|_| BadSince)?;
        Ok(Self::Time(time))
    }
}

impl fmt::Display for Since {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position(position) => position.fmt(f),
            Self::Time(time) => time.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_is_a_position_or_a_time() {
        assert_eq!(
            "17".parse::<Since>().unwrap(),
            Since::Position(Position(17))
        );
        let epoch = Since::Time(Timestamp(0));
        assert_eq!("1970-01-01T01:00:00+01:00".parse::<Since>().unwrap(), epoch);
        assert_eq!("1970-01-01T01:00:00 01:00".parse::<Since>().unwrap(), epoch);
        assert_eq!("1970-01-01".parse::<Since>().unwrap(), epoch);
        for bad in ["-1", "yesterday", "", "1970-01"] {
            assert!(bad.parse::<Since>().is_err(), "{bad}");
        }
    }
}
