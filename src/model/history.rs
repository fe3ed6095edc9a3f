//! A reader's history: Observations from the publisher's own database, sent before its live events.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::event::{Position, Since};
use super::phenomenon_time::PhenomenonTime;
use super::sensorthings::EntityId;
use super::time::Timestamp;
use super::topic::TopicKey;

/// The most Observations that an operator can allow in a history.
pub const MAX_OBSERVATIONS: u64 = 100_000_000_000;
const BOOKMARK_PREFIX: &str = "history-";
const SIGNATURE_BYTES: usize = 16;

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
}

/// What a client sends back to go on with a history. Nothing in it is believed before it is opened.
pub struct Bookmark(String);

impl Bookmark {
    /// `None` unless the text is meant as one.
    pub fn of(text: &str) -> Option<Self> {
        let rest = text.trim().strip_prefix(BOOKMARK_PREFIX)?;
        Some(Self(rest.to_owned()))
    }
}

/// Signs the bookmarks of one topic, since they say which Observations are read, and how many have
/// been.
#[derive(Clone)]
pub struct BookmarkSeal(Hmac<Sha256>);

impl BookmarkSeal {
    pub fn new(secret: &str, topic: &TopicKey) -> Self {
        let mac = Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
        Self(mac.chain_update(format!("bookmark {topic}\n")))
    }

    /// Text from which a stream can go on after the mark, on any node.
    pub fn bookmark(&self, history: &History, mark: &Mark) -> String {
        let at_mark = History {
            mark: mark.clone(),
            ..history.clone()
        };
        let mut bytes = serde_json::to_vec(&at_mark).expect("a history has only string keys");
        let signature = self.0.clone().chain_update(&bytes).finalize().into_bytes();
        bytes.extend(&signature[..SIGNATURE_BYTES]);
        format!("{BOOKMARK_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    /// `None` unless this hub has made it for this topic.
    pub fn open(&self, bookmark: &Bookmark) -> Option<History> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(&bookmark.0).ok()?;
        let (json, signature) = bytes.split_last_chunk::<SIGNATURE_BYTES>()?;
        let mac = self.0.clone().chain_update(json);
        mac.verify_truncated_left(signature).ok()?;
        serde_json::from_slice(json).ok()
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
    fn a_bookmark_keeps_every_digit_of_its_key_and_opens_only_where_it_was_made() {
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
        };
        let id = EntityId::Text("a\n'b".into());
        let mark = Mark {
            count: 7,
            key: Some(Key::Observation(time.parse().unwrap(), id)),
        };
        let seal = |secret, topic| BookmarkSeal::new(secret, &TopicKey::from_stored(topic));
        let text = seal("secret", "/a").bookmark(&history, &mark);
        let bookmark = Bookmark::of(&text).unwrap();
        let resumed = seal("secret", "/a").open(&bookmark).unwrap();
        assert_eq!(resumed.mark, mark);
        assert_eq!(resumed.horizon, history.horizon);

        assert_eq!(seal("secret", "/b").open(&bookmark), None);
        assert_eq!(seal("another", "/a").open(&bookmark), None);
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(&bookmark.0).unwrap();
        let count = bytes.iter().position(|byte| *byte == b'7').unwrap();
        let altered = [&bytes[..count], b"1", &bytes[count + 1..]].concat();
        let altered = Bookmark(BASE64_URL_SAFE_NO_PAD.encode(altered));
        assert_eq!(seal("secret", "/a").open(&altered), None);
    }
}
