//! What topics were sent of entities with neighbouring ids, as bytes.
//!
//! Released stores hold these bytes: a change of `Packed` needs a migration.

use std::collections::{BTreeMap, HashMap};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::deltas::Deltas;
use crate::model::event::Position;
use crate::model::sensorthings::{Digests, EntityId, Stream, StreamKind};
use crate::model::sent::{QueryId, Sent, SentAs, SentKey};
use crate::model::time::Timestamp;
use crate::store::compression::{self, Effort};

/// Besides the latest, for a trace.
const EARLIER_POSITIONS: usize = 19;

/// When each topic was subscribed, by its hash. What it had before says nothing about the present.
pub struct Lives(pub HashMap<i64, Timestamp>);

impl Lives {
    pub fn is_current(&self, sent: &Sent) -> bool {
        let since = self.0.get(&sent.key.topic_hash);
        since.is_none_or(|since| sent.at >= *since)
    }
}

/// Which entries pruning may take.
#[derive(Clone, Copy)]
pub struct Expiry {
    pub seen_before: Timestamp,
    pub histories_before: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub sent: Sent,
    /// Of the entity's earlier events, newest first.
    pub earlier: Vec<Position>,
}

impl Entry {
    /// An id that is text has the number 0.
    pub fn number(&self) -> i64 {
        self.sent.key.entity.number().unwrap_or(0)
    }

    pub fn is_from_history(&self) -> bool {
        matches!(self.sent.state, SentAs::History { .. })
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.sent.position.iter().chain(&self.earlier).copied()
    }

    fn follow(&mut self, before: &Self, lives: &Lives) {
        if self.is_from_history() && lives.is_current(&before.sent) {
            self.sent.state = self.sent.state_after(&before.sent);
        }
        let mut positions = before.positions();
        self.sent.position = self.sent.position.or_else(|| positions.next());
        self.earlier = positions.take(EARLIER_POSITIONS).collect();
    }
}

/// What stored entries and their changes, oldest first, come to. It is in the order of the keys.
pub fn latest(stored: Vec<Entry>, changes: Vec<Entry>, lives: &Lives) -> Vec<Entry> {
    let by_key = stored.into_iter().map(|it| (it.sent.key.clone(), it));
    let mut latest: BTreeMap<SentKey, Entry> = by_key.collect();
    for mut change in changes {
        if let Some(before) = latest.get(&change.sent.key) {
            change.follow(before, lives);
        }
        latest.insert(change.sent.key.clone(), change);
    }
    latest.into_values().collect()
}

type Digest = [u8; 8];

#[derive(Serialize, Deserialize)]
enum State {
    /// Nothing of it is derived or expanded.
    Plain(Digest),
    Event(Digest, Digest),
    Delete,
    Withheld(Digest),
    History(Digest),
}

#[derive(Serialize, Deserialize)]
enum Owner {
    Unknown,
    Datastream(i64),
    Other(Stream),
}

/// Its numbers are differences from those of the entry before.
#[derive(Serialize, Deserialize)]
struct PackedEntry {
    number: i64,
    /// Its place among the topics.
    topic: usize,
    state: State,
    phenomenon_time: Option<i64>,
    stream: Owner,
    at: i64,
    position: Option<i64>,
    earlier: Vec<i64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Packed {
    topic_hashes: Vec<Digest>,
    entries: Vec<PackedEntry>,
}

#[derive(Default)]
struct Previous {
    number: Deltas,
    phenomenon_time: Deltas,
    at: Deltas,
    position: Deltas,
}

/// They must be of one query, and their ids must be numbers.
pub fn pack(entries: &[Entry], effort: Effort) -> Vec<u8> {
    let mut packed = Packed::default();
    let mut previous = Previous::default();
    let mut places = FxHashMap::default();
    for entry in entries {
        let sent = &entry.sent;
        let topic = *places.entry(sent.key.topic_hash).or_insert_with(|| {
            packed.topic_hashes.push(sent.key.topic_hash.to_be_bytes());
            packed.topic_hashes.len() - 1
        });
        let time = sent.phenomenon_time;
        let position = sent.position.map(|it| previous.position.to(it.0));
        let mut deltas = Deltas(previous.position.0);
        packed.entries.push(PackedEntry {
            number: previous.number.to(entry.number()),
            topic,
            state: sent.state.into(),
            phenomenon_time: time.map(|it| previous.phenomenon_time.to(it.0)),
            stream: Owner::of(sent.stream.as_ref()),
            at: previous.at.to(sent.at.0),
            position,
            earlier: entry.earlier.iter().map(|it| deltas.to(it.0)).collect(),
        });
    }
    compression::pack(&packed, effort)
}

/// Their positions count from `base`. `None` if they are damaged.
pub fn unpack(bytes: &[u8], query: QueryId, base: Position) -> Option<Vec<Entry>> {
    let packed: Packed = compression::unpack(bytes)?;
    let mut previous = Previous {
        position: Deltas(base.0),
        ..Previous::default()
    };
    let entries = packed.entries.into_iter().map(|entry| {
        let time = entry.phenomenon_time;
        let sent = Sent {
            key: SentKey {
                query,
                entity: EntityId::Number(previous.number.by(entry.number)),
                topic_hash: i64::from_be_bytes(*packed.topic_hashes.get(entry.topic)?),
            },
            state: entry.state.into(),
            phenomenon_time: time.map(|it| Timestamp(previous.phenomenon_time.by(it))),
            stream: entry.stream.into_stream(),
            at: Timestamp(previous.at.by(entry.at)),
            position: entry.position.map(|it| Position(previous.position.by(it))),
        };
        let mut deltas = Deltas(previous.position.0);
        let earlier = entry.earlier.into_iter();
        let earlier = earlier.map(|it| Position(deltas.by(it))).collect();
        Some(Entry { sent, earlier })
    });
    entries.collect()
}

impl Owner {
    fn of(stream: Option<&Stream>) -> Self {
        match stream {
            None => Self::Unknown,
            Some(Stream {
                kind: StreamKind::Datastream,
                id: EntityId::Number(id),
            }) => Self::Datastream(*id),
            Some(other) => Self::Other(other.clone()),
        }
    }

    fn into_stream(self) -> Option<Stream> {
        match self {
            Self::Unknown => None,
            Self::Datastream(id) => Some(Stream {
                kind: StreamKind::Datastream,
                id: EntityId::Number(id),
            }),
            Self::Other(stream) => Some(stream),
        }
    }
}

impl From<SentAs> for State {
    fn from(state: SentAs) -> Self {
        match state {
            SentAs::Event(Digests { own, whole }) if own == whole => Self::Plain(own.to_be_bytes()),
            SentAs::Event(Digests { own, whole }) => {
                Self::Event(own.to_be_bytes(), whole.to_be_bytes())
            }
            SentAs::Delete => Self::Delete,
            SentAs::Withheld { own } => Self::Withheld(own.to_be_bytes()),
            SentAs::History { own } => Self::History(own.to_be_bytes()),
        }
    }
}

impl From<State> for SentAs {
    fn from(state: State) -> Self {
        let number = i64::from_be_bytes;
        let event = |own, whole| {
            Self::Event(Digests {
                own: number(own),
                whole: number(whole),
            })
        };
        match state {
            State::Plain(own) => event(own, own),
            State::Event(own, whole) => event(own, whole),
            State::Delete => Self::Delete,
            State::Withheld(own) => Self::Withheld { own: number(own) },
            State::History(own) => Self::History { own: number(own) },
        }
    }
}
