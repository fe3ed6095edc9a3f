//! A reader's history: Observations from the publisher's own database, sent before its live events.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use super::event::{Position, Since};
use super::phenomenon_time::PhenomenonTime;
use super::sensorthings::EntityId;
use super::time::Timestamp;

/// The most Observations that an operator can allow in a history.
pub const MAX_OBSERVATIONS: u64 = 100_000_000_000;
const BOOKMARK_PREFIX: &str = "history-";

/// What `hub.history` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    /// The latest Observation of each Datastream.
    Latest,
    /// All from this phenomenon time on.
    From(Timestamp),
}

#[derive(Debug, thiserror::Error)]
#[error("expected latest, or an RFC 3339 time such as 2026-01-31T12:00:00Z")]
pub struct BadWanted;

impl FromStr for Wanted {
    type Err = BadWanted;

    fn from_str(text: &str) -> Result<Self, BadWanted> {
        if text.trim().eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        }
        match text.parse() {
            Ok(Since::Time(time)) => Ok(Self::From(time)),
            _ => Err(BadWanted),
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::From(time) => time.fmt(f),
        }
    }
}

/// The newest Observation when a history began. Any beyond it is a live event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Horizon {
    Id(i64),
    /// For ids that are text, and so say nothing of age.
    Time(PhenomenonTime),
}

/// A place in the publisher's listing. It stays valid whatever is stored or deleted there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Observation(PhenomenonTime, EntityId),
    Datastream(EntityId),
    MultiDatastream(EntityId),
}

/// How far a history has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// How many Observations lie behind it.
    pub count: u64,
    /// The last of those. `None` at the beginning.
    pub key: Option<Key>,
}

impl Mark {
    pub fn position(&self) -> Position {
        Position::in_history(self.count)
    }
}

/// Random. It names a history's fingerprints, and makes its events' ids its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryId(pub i64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub id: HistoryId,
    pub wanted: Wanted,
    /// Its events count as received then, so that a view makes the same bytes of them each time.
    pub began_at: Timestamp,
    pub horizon: Horizon,
    /// The position after which its reader's live events begin.
    pub live_after: Position,
    /// Whether MultiDatastreams have to be listed too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_multi_datastreams: bool,
    /// Everything up to here was delivered, set aside or left out by a filter.
    pub mark: Mark,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sent: bool,
    /// Why the publisher could not be read at the last try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

impl History {
    /// Text from which a stream can go on after the mark, on any node.
    pub fn bookmark(&self, mark: &Mark) -> String {
        let at_mark = Self {
            mark: mark.clone(),
            ..self.clone()
        };
        let json = serde_json::to_vec(&at_mark).expect("a history has only string keys");
        format!("{BOOKMARK_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(json))
    }

    /// A client can forge one, and gains nothing by it: every part is parsed before it goes into a
    /// query, and the topic is not among them.
    pub fn from_bookmark(text: &str) -> Option<Self> {
        let encoded = text.trim().strip_prefix(BOOKMARK_PREFIX)?;
        let json = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let history: Self = serde_json::from_slice(&json).ok()?;
        if history.mark.count > MAX_OBSERVATIONS || history.live_after < Position::START {
            return None;
        }
        Some(history)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_latest_or_a_time_but_no_position() {
        assert_eq!(" Latest".parse::<Wanted>().unwrap(), Wanted::Latest);
        let epoch = "1970-01-01T01:00:00 01:00".parse::<Wanted>();
        assert_eq!(epoch.unwrap(), Wanted::From(Timestamp(0)));
        for bad in ["17", "all", "2026-01-01"] {
            assert!(bad.parse::<Wanted>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_bookmark_keeps_every_digit_of_its_key() {
        let time = "2026-01-01T00:00:00.123456Z/2026-01-02T00:00:00Z";
        let history = History {
            id: HistoryId(-5),
            wanted: Wanted::From(Timestamp(0)),
            began_at: Timestamp(1),
            horizon: Horizon::Time(time.parse().unwrap()),
            live_after: Position(3),
            has_multi_datastreams: false,
            mark: Mark::default(),
            is_sent: false,
            obstacle: None,
        };
        let id = EntityId::Text("a\n'b".into());
        let mut mark = Mark {
            count: 7,
            key: Some(Key::Observation(time.parse().unwrap(), id)),
        };
        let resumed = History::from_bookmark(&history.bookmark(&mark)).unwrap();
        assert_eq!(resumed.mark, mark);
        assert_eq!(resumed.horizon, history.horizon);

        mark.count = u64::MAX;
        assert_eq!(History::from_bookmark(&history.bookmark(&mark)), None);
    }
}
