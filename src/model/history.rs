//! A reader's history: rows from the publisher's own database, sent before its next live events.
//!
//! The first is what the reader asked for. Later ones bring what the log cannot: a resync, the rows
//! that changed where retention has overtaken the reader, or the past of a Datastream that joins.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::change::{Change, Changes};
use super::event::{Gap, NewEvent, Origin, Position, Since};
use super::phenomenon_time::PhenomenonTime;
use super::sensorthings::{EntityId, Stream};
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
    /// All from this phenomenon time on, and all that there are if no query can name an earlier one.
    From(Timestamp),
}

#[derive(Debug, thiserror::Error)]
#[error("expected all, latest, a date, or an RFC 3339 time such as 2026-01-31T12:00:00Z")]
pub struct BadWanted;

impl Wanted {
    pub const ALL: Self = Self::From(Timestamp::FIRST_IN_QUERIES);
}

impl FromStr for Wanted {
    type Err = BadWanted;

    fn from_str(text: &str) -> Result<Self, BadWanted> {
        if text.trim().eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        }
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::ALL);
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
    /// In a listing by id.
    Id(EntityId),
    /// Among changed rows, by their last events.
    Change(Position),
    /// Before the listing, and after the mark that a resync begins with.
    Begun,
    /// After the mark that it ends with.
    Ended,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How far a history has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    /// How many positions lie behind it. It goes on from one history of a reader to the next.
    pub count: u64,
    /// How many of those are no rows of this history.
    #[serde(skip_serializing_if = "is_default")]
    pub blanks: u64,
    /// The last row. `None` at the beginning.
    pub key: Option<Key>,
    /// For a history that began without one.
    #[serde(skip_serializing_if = "is_default")]
    pub horizon: Option<Horizon>,
    /// When the listing came to its end, while the follower has yet to bear that out.
    #[serde(skip_serializing_if = "is_default")]
    pub listed_at: Option<Timestamp>,
    /// When the listing last started over.
    #[serde(skip_serializing_if = "is_default")]
    pub relisted_at: Option<Timestamp>,
    /// Whether a catch-up has passed over rows that its reader was owed, so that the gap remains.
    #[serde(skip_serializing_if = "is_default")]
    pub has_left_out: bool,
}

impl Mark {
    pub fn position(&self) -> Position {
        Position::in_history(self.count)
    }

    pub fn rows(&self) -> u64 {
        self.count - self.blanks
    }
}

/// What a feed's log has where Datastreams have joined it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub streams: Vec<Stream>,
    /// The feed has their events after this position of its source.
    pub after: Position,
}

impl Joined {
    pub fn event(&self, feed: &TopicKey) -> NewEvent {
        let json = serde_json::to_vec(self).expect("it has only string keys");
        NewEvent {
            origin: Origin::Membership,
            ..NewEvent::new(feed.clone(), json.into())
        }
    }

    pub fn of(event: &NewEvent) -> Option<Self> {
        if event.origin != Origin::Membership || event.is_delete() {
            return None;
        }
        serde_json::from_slice(&event.payload).ok()
    }
}

/// Which rows a history has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rows {
    /// Those that are wanted, for the first time.
    #[default]
    First,
    /// The same again.
    Resync {
        has_marks: bool,
    },
    /// Those whose events after a position retention has taken.
    Changed {
        after: Position,
    },
    Joined(Joined),
    /// The notices of an alarm feed that still hold, after a gap.
    Standing,
}

impl Rows {
    /// As the subject of a sentence about a subscription.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::First => "its history",
            Self::Resync { .. } => "a resync",
            Self::Changed { .. } => "what changed while it was behind retention",
            Self::Joined(_) => "the past of Datastreams that have joined",
            Self::Standing => "the alarms that still hold",
        }
    }
}

/// What a reader's histories have answered so far, so that none is sent twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    pub resync_asked_at: i64,
    /// The gaps up to here.
    pub resynced_through: Position,
    /// The events up to here.
    pub caught_up_through: Position,
    pub joined_through: Position,
    /// A row of a history has told of the gaps up to here.
    pub told_through: Position,
}

impl Settled {
    /// A catch-up or a resync has stood for the events up to here.
    pub fn made_good_through(self) -> Position {
        self.caught_up_through.max(self.resynced_through)
    }
}

/// It names a history's fingerprints, and makes its events' ids its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryId(pub i64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub id: HistoryId,
    /// `None` for a reader that has asked for no history.
    pub wanted: Option<Wanted>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rows: Rows,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settled: Settled,
    /// Its events count as received then, so that a view makes the same bytes of them each time.
    pub began_at: Timestamp,
    pub horizon: Option<Horizon>,
    /// The position after which its reader's live events begin.
    pub live_after: Position,
    /// Whether MultiDatastreams have to be listed too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_multi_datastreams: bool,
    /// Everything up to here was delivered, set aside or left out by a filter.
    pub mark: Mark,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sent: bool,
    /// What `made_whole_at` was before this history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_whole_at: Option<Timestamp>,
}

/// Where a reader is when another history begins for it.
#[derive(Clone, Copy)]
pub struct Occasion<'o> {
    /// Tells its histories from those of other readers.
    pub seed: i64,
    pub previous: Option<&'o History>,
    pub cursor: Position,
    pub changes: Changes,
    pub now: Timestamp,
}

impl Occasion<'_> {
    pub fn settled(self) -> Settled {
        self.previous.map(|it| it.settled).unwrap_or_default()
    }

    /// The same occasion gives the same ids, as after a restart.
    pub fn begin(self, rows: Rows, settled: Settled) -> Box<History> {
        let count = self.previous.map_or(0, |it| it.mark.count);
        let cause = serde_json::to_vec(&(self.seed, count, &rows, settled));
        let digest = Sha256::digest(cause.expect("it has only string keys"));
        Box::new(History {
            id: HistoryId(i64::from_be_bytes(
                *digest.first_chunk().expect("it has 32 bytes"),
            )),
            wanted: self.previous.and_then(|it| it.wanted),
            rows,
            settled,
            began_at: self.now,
            horizon: None,
            live_after: self.cursor,
            has_multi_datastreams: self.previous.is_some_and(|it| it.has_multi_datastreams),
            mark: Mark {
                count,
                blanks: count,
                ..Mark::default()
            },
            is_sent: false,
            earlier_whole_at: self.previous.and_then(|it| it.made_whole_at(self.changes)),
        })
    }

    pub fn resync(self, settled: Settled) -> Box<History> {
        let has_marks = self.changes.includes(Some(Change::Resync));
        self.begin(Rows::Resync { has_marks }, settled)
    }

    pub fn resync_if_asked(self, asked_at: i64) -> Option<Box<History>> {
        let previous = self.previous?;
        previous.gives_way_to_resync(asked_at).then(|| {
            self.resync(Settled {
                resync_asked_at: asked_at,
                ..previous.settled
            })
        })
    }
}

impl History {
    /// A resync takes the place of a history with the same rows, and waits for any other.
    pub fn gives_way_to_resync(&self, asked_at: i64) -> bool {
        let may_end = self.is_sent || matches!(self.rows, Rows::First | Rows::Resync { .. });
        self.wanted.is_some() && may_end && asked_at > self.settled.resync_asked_at
    }

    /// Whether its reader keeps a copy, which has to follow a feed's Datastreams.
    pub fn is_for_mirror(&self, changes: Changes) -> bool {
        self.wanted.is_some() && changes.includes(Some(Change::Delete))
    }

    /// Whether it is sent again after a restore or an accepted loss. The latest values would only be
    /// repeats to a reader that does not know of resyncs.
    pub fn resyncs_by_itself(&self, changes: Changes) -> bool {
        match self.wanted {
            Some(Wanted::From(_)) => true,
            Some(Wanted::Latest) => changes.includes(Some(Change::Resync)),
            None => false,
        }
    }

    /// When the last resync began that has made up for every loss before it. With marks, a copy is
    /// what the resync has. Without, it would lack the deletes, and what is dated before its time.
    pub fn made_whole_at(&self, changes: Changes) -> Option<Timestamp> {
        let makes_whole = match (&self.rows, self.wanted) {
            (Rows::Resync { has_marks: true }, Some(Wanted::From(_))) => true,
            (Rows::Resync { has_marks: false }, Some(Wanted::From(time))) => {
                time <= Timestamp::FIRST_IN_QUERIES && !changes.includes(Some(Change::Delete))
            }
            _ => false,
        };
        let own = (makes_whole && self.is_sent).then_some(self.began_at);
        own.or(self.earlier_whole_at)
    }

    /// No event up to here is a later version than one of its rows.
    pub fn rows_stand_through(&self) -> Position {
        self.live_after.max(self.settled.made_good_through())
    }

    /// The gap that it follows, if it has the alarms that still hold, until one has told of it.
    pub fn untold_gap(&self) -> Option<Gap> {
        let gap = Gap::between(self.live_after, self.settled.resynced_through)?;
        (self.rows == Rows::Standing && gap.last > self.settled.told_through).then_some(gap)
    }

    /// The positions whose events it stands for, if it is a catch-up.
    pub fn caught_up(&self) -> Option<Gap> {
        let Rows::Changed { after } = self.rows else {
            return None;
        };
        Gap::between(after, self.settled.caught_up_through)
    }

    /// A replay meets the same causes again, and its reader wants the same answers.
    pub fn unsettle(&mut self) {
        self.settled = Settled {
            resync_asked_at: self.settled.resync_asked_at,
            ..Settled::default()
        };
    }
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

    /// For the offsets of one pull.
    pub fn of_pull(self, key: &[u8]) -> Self {
        Self(self.0.chain_update(key))
    }

    /// Text from which a stream can go on after the mark, on any node.
    pub fn bookmark(&self, history: &History, mark: &Mark) -> String {
        let at_mark = History {
            mark: mark.clone(),
            ..history.clone()
        };
        format!("{BOOKMARK_PREFIX}{}", self.seal(&at_mark))
    }

    /// `None` unless this hub has made it for this topic.
    pub fn open(&self, bookmark: &Bookmark) -> Option<History> {
        self.unseal(&bookmark.0)
    }

    /// The text is safe in a URL.
    pub fn seal(&self, value: &impl Serialize) -> String {
        let mut bytes = serde_json::to_vec(value).expect("a history has only string keys");
        let signature = self.0.clone().chain_update(&bytes).finalize().into_bytes();
        bytes.extend(&signature[..SIGNATURE_BYTES]);
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn unseal<T: DeserializeOwned>(&self, text: &str) -> Option<T> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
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
        assert_eq!(
            "1970-01-01".parse::<Wanted>().unwrap(),
            Wanted::From(Timestamp(0))
        );
        assert_eq!(
            "All".parse::<Wanted>().unwrap(),
            Wanted::From(Timestamp::FIRST_IN_QUERIES)
        );
        for bad in ["17", "some", "2026-01"] {
            assert!(bad.parse::<Wanted>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_bookmark_keeps_every_digit_of_its_key_and_opens_only_where_it_was_made() {
        let time = "2026-01-01T00:00:00.123456Z/2026-01-02T00:00:00Z";
        let history = History {
            id: HistoryId(-5),
            wanted: Some(Wanted::From(Timestamp(0))),
            rows: Rows::First,
            settled: Settled::default(),
            began_at: Timestamp(1),
            horizon: Some(Horizon::Time(time.parse().unwrap())),
            live_after: Position(3),
            has_multi_datastreams: false,
            mark: Mark::default(),
            is_sent: false,
            earlier_whole_at: None,
        };
        let id = EntityId::Text("a\n'b".into());
        let mark = Mark {
            count: 7,
            key: Some(Key::Observation(time.parse().unwrap(), id)),
            ..Mark::default()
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
