//! The ledger: for each entity on each topic, the version that the log had last.
//!
//! It answers whether something that a source has seen is a repeat, and if not, what kind of change
//! it is. Only the latest version is kept, so A, B and A again are three events.

use super::change::Change;
use super::sensorthings::Stream;
use super::sensorthings::{Digests, EntityId};
use super::time::Timestamp;

/// Stands for the topics that one listing at the publisher serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueryId(pub i64);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EntryKey {
    pub query: QueryId,
    pub entity: EntityId,
    pub topic_hash: i64,
}

/// A part of one query's entries.
#[derive(Clone, Copy, Debug)]
pub enum Among {
    /// Both ends belong to it.
    Numbers { first: i64, last: i64 },
    /// Those whose ids are text.
    Names,
    /// Likewise, with a phenomenon time after this.
    NamesAfter(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    /// An event had this version.
    Logged(Digests),
    /// No event had it: it is from before the topic, or was rejected. A message is then never a
    /// repeat, since it may well be of the very change that led to this version.
    Noted {
        own: i64,
    },
    Gone,
}

impl Known {
    pub fn own(self) -> Option<i64> {
        match self {
            Self::Logged(Digests { own, .. }) | Self::Noted { own } => Some(own),
            Self::Gone => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: EntryKey,
    pub known: Known,
    pub phenomenon_time: Option<Timestamp>,
    /// Only on the topic that feeds read, which have to route its deletion.
    pub stream: Option<Stream>,
    pub seen_at: Timestamp,
}

/// A time in which the broker sent nothing, so that all events came from the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Outage {
    fn has_logged(self, entry: &Entry) -> bool {
        let is_logged = !matches!(entry.known, Known::Noted { .. });
        is_logged && (self.from..self.until).contains(&entry.seen_at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// With the kind of change, if the message names it.
    Broker(Option<Change>),
    /// The same, for a message that the broker may have queued during this outage.
    Backlog(Option<Change>, Outage),
    Api {
        asked_at: Timestamp,
    },
}

/// What a source has seen of an entity.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub key: EntryKey,
    /// `None` if it is gone.
    pub digests: Option<Digests>,
    pub phenomenon_time: Option<Timestamp>,
    /// As in an [`Entry`].
    pub stream: Option<Stream>,
    pub via: Via,
    /// What it is if the ledger does not have it, where the source can tell.
    pub if_unknown: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Repeat,
    News(Option<Change>),
}

impl Sighting {
    pub fn judge(&self, entry: Option<&Entry>) -> Verdict {
        let stated = match self.via {
            // The API has overtaken the queue, which would bring old versions and revive what is
            // gone. If this one is newer, the comparison after the outage finds it.
            Via::Backlog(_, outage) if entry.is_some_and(|it| outage.has_logged(it)) => {
                return Verdict::Repeat;
            }
            Via::Broker(stated) | Via::Backlog(stated, _) => stated,
            // A message has overtaken the reply, which may be of an older version.
            Via::Api { asked_at } if entry.is_some_and(|it| it.seen_at >= asked_at) => {
                return Verdict::Repeat;
            }
            Via::Api { .. } => None,
        };
        let change = match (self.digests, entry.map(|entry| entry.known)) {
            (None, Some(Known::Gone)) => return Verdict::Repeat,
            (None, _) => Some(Change::Delete),
            (Some(_), None) => self.if_unknown,
            (Some(_), Some(Known::Gone)) => Some(Change::Create),
            (Some(_), Some(_)) if entry.is_some_and(|it| self.has_moved(it)) => {
                Some(Change::Update)
            }
            (Some(seen), Some(known)) if self.is_same(seen, known) => return Verdict::Repeat,
            (Some(_), Some(_)) => Some(Change::Update),
        };
        Verdict::News(stated.or(change))
    }

    /// Whose an Observation is decides which feeds have it, although it is no property of its own.
    fn has_moved(&self, entry: &Entry) -> bool {
        self.stream.is_some() && self.stream != entry.stream
    }

    fn is_same(&self, seen: Digests, known: Known) -> bool {
        match self.via {
            Via::Broker(_) | Via::Backlog(..) => known == Known::Logged(seen),
            Via::Api { .. } => known.own() == Some(seen.own),
        }
    }

    /// For when its event is committed.
    pub fn logged(&self, now: Timestamp) -> Entry {
        self.entry(self.digests.map_or(Known::Gone, Known::Logged), now)
    }

    /// For when it has no event.
    pub fn noted(&self, at: Timestamp) -> Entry {
        let noted = |digests: Digests| Known::Noted { own: digests.own };
        self.entry(self.digests.map_or(Known::Gone, noted), at)
    }

    fn entry(&self, known: Known, seen_at: Timestamp) -> Entry {
        Entry {
            key: self.key.clone(),
            known,
            phenomenon_time: self.phenomenon_time,
            stream: self.stream.clone(),
            seen_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: Via = Via::Broker(None);
    const UPDATE: Verdict = Verdict::News(Some(Change::Update));

    fn seen(version: Option<i64>, via: Via) -> Sighting {
        Sighting {
            key: EntryKey {
                query: QueryId(1),
                entity: EntityId::Number(1),
                topic_hash: 1,
            },
            digests: version.map(|own| Digests { own, whole: own }),
            phenomenon_time: None,
            stream: None,
            via,
            if_unknown: None,
        }
    }

    fn asked_at(time: i64) -> Via {
        let asked_at = Timestamp(time);
        Via::Api { asked_at }
    }

    #[test]
    fn a_reply_that_a_message_has_overtaken_is_no_news() {
        let entry = seen(Some(2), MESSAGE).logged(Timestamp(10));
        for version in [Some(1), None] {
            let verdict = seen(version, asked_at(9)).judge(Some(&entry));
            assert_eq!(verdict, Verdict::Repeat);
        }
        assert_eq!(seen(Some(1), asked_at(11)).judge(Some(&entry)), UPDATE);
    }

    #[test]
    fn a_queued_message_yields_only_to_what_was_logged_during_its_outage() {
        let outage = Outage {
            from: Timestamp(10),
            until: Timestamp(20),
        };
        let queued = seen(Some(1), Via::Backlog(None, outage));
        for version in [Some(2), None] {
            let entry = seen(version, asked_at(14)).logged(Timestamp(15));
            assert_eq!(queued.judge(Some(&entry)), Verdict::Repeat);
        }
        let other = seen(Some(2), MESSAGE);
        for entry in [
            other.logged(Timestamp(9)),
            other.logged(Timestamp(20)),
            other.noted(Timestamp(15)),
        ] {
            assert_eq!(queued.judge(Some(&entry)), UPDATE);
        }
    }

    #[test]
    fn the_same_version_in_another_datastream_is_an_update() {
        let of = |stream, via| Sighting {
            stream: Stream::parse(stream),
            ..seen(Some(1), via)
        };
        let entry = of("Datastreams(1)", MESSAGE).logged(Timestamp(1));
        let verdict = |stream| of(stream, asked_at(2)).judge(Some(&entry));
        assert_eq!(verdict("Datastreams(1)"), Verdict::Repeat);
        assert_eq!(verdict("Datastreams(2)"), UPDATE);
    }

    #[test]
    fn a_version_that_was_only_noted_holds_back_no_message() {
        let entry = seen(Some(1), asked_at(1)).noted(Timestamp(1));
        assert_eq!(seen(Some(1), MESSAGE).judge(Some(&entry)), UPDATE);
        let verdict = seen(Some(1), asked_at(2)).judge(Some(&entry));
        assert_eq!(verdict, Verdict::Repeat);
    }
}
