//! For each entity on each topic, the version that the topic was sent last.
//!
//! A broker brings each topic its own message, and may drop or repeat any one of them. This answers
//! whether a message is a repeat, and if not, what kind of change it is. Only the latest version is
//! kept, so A, B and A again are three events.

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::position::Position;
use super::sensorthings::{Digests, EntityId, Stream};
use super::time::Timestamp;

/// Stands for the topics that one query at the publisher serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueryId(pub i64);

/// Stands for a listing at the publisher that has a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CollectionId(pub i64);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SentKey {
    pub query: QueryId,
    pub entity: EntityId,
    pub topic_hash: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SentAs {
    Event(Digests),
    Delete,
    /// It is not to be sent: it was rejected, or is from before the topic.
    Withheld {
        own: i64,
    },
    /// Only the readers of a history have it.
    History {
        own: i64,
    },
}

impl SentAs {
    /// In place of a digest, where a topic's readers have different versions.
    pub const MIXED: i64 = 1;

    pub fn own(self) -> Option<i64> {
        match self {
            Self::Event(Digests { own, .. }) | Self::Withheld { own } | Self::History { own } => {
                Some(own)
            }
            Self::Delete => None,
        }
    }

    fn is_in_log(self) -> bool {
        matches!(self, Self::Event(_) | Self::Delete)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    pub key: SentKey,
    pub state: SentAs,
    pub phenomenon_time: Option<Timestamp>,
    /// Only on the topic that feeds read, which have to route its deletion.
    pub stream: Option<Stream>,
    /// Never before its topic was subscribed, whatever the nodes' clocks say.
    pub at: Timestamp,
    /// Of its latest event, once that is committed.
    pub position: Option<Position>,
}

/// Whether an id with these times may be of two entities. A number can be given out again, as after a restore.
pub fn may_be_reused(id: &EntityId, times: [Option<Timestamp>; 2]) -> bool {
    id.number().is_some() && matches!(times, [Some(earlier), Some(later)] if earlier != later)
}

impl Sent {
    /// For its id with this time.
    pub fn may_be_of_another(&self, time: Option<Timestamp>) -> bool {
        may_be_reused(&self.key.entity, [self.phenomenon_time, time])
    }

    /// What the topic's readers have, once a history has sent some of them this.
    pub fn state_after(&self, earlier: &Self) -> SentAs {
        let own = SentAs::MIXED;
        match earlier.state {
            _ if earlier.state.own() == self.state.own() && earlier.stream == self.stream => {
                earlier.state
            }
            SentAs::Event(_) | SentAs::Withheld { .. } => SentAs::Withheld { own },
            SentAs::History { .. } | SentAs::Delete => SentAs::History { own },
        }
    }
}

/// Positions at which the broker sent nothing, so that all events came from the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    pub after: Position,
    pub through: Position,
}

impl Outage {
    fn has(self, sent: &Sent) -> bool {
        let is_within = |position| self.after < position && position <= self.through;
        sent.state.is_in_log() && sent.position.is_some_and(is_within)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// With the kind of change, if the message names it.
    Broker(Option<Change>),
    /// The same, for a message that the broker may have queued during this outage.
    Backlog(Option<Change>, Outage),
    /// With what the topic had been sent before the API was asked.
    Api(Option<SentAs>),
}

/// What kind of change something is for a topic that has not been sent its entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfUnsent {
    Is(Option<Change>),
    AskLedger(LedgerLookup),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LedgerLookup {
    pub collection: CollectionId,
    pub key: i64,
    /// The key is its time, so the ledger may have it at another.
    pub may_have_moved: bool,
    /// What a block must have been read for to speak of the topic.
    pub level: u32,
    /// The revision up to which the topic has the ledger's changes.
    pub passed_on: u64,
    pub if_lacking: Option<Change>,
    /// It is an Observation whose message does not show its time.
    pub lacks_time: bool,
}

/// What a source has seen of an entity.
#[derive(Clone, Debug)]
pub struct SeenEntity {
    pub key: SentKey,
    /// `None` if it is gone.
    pub digests: Option<Digests>,
    pub phenomenon_time: Option<Timestamp>,
    /// As in [`Sent`].
    pub stream: Option<Stream>,
    /// Whose it was, if the ledger has shown that.
    pub former_stream: Option<Stream>,
    /// When its topic was subscribed.
    pub topic_since: Timestamp,
    pub via: Via,
    pub if_unsent: IfUnsent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    Repeat,
    News(IfUnsent),
}

impl SeenEntity {
    pub fn judge(&self, sent: Option<&Sent>) -> Novelty {
        let state = sent.map(|sent| sent.state);
        let stated = match self.via {
            // A message has overtaken the answer, which may be of an older version.
            Via::Api(before) if state != before && state.is_some_and(SentAs::is_in_log) => {
                return Novelty::Repeat;
            }
            Via::Api(_) => return Novelty::News(self.if_unsent),
            // The API has overtaken the queue, which would bring old versions and revive what is
            // gone. If this one is newer, the comparison after the outage finds it.
            Via::Backlog(_, outage) if sent.is_some_and(|it| outage.has(it)) => {
                return Novelty::Repeat;
            }
            Via::Broker(stated) | Via::Backlog(stated, _) => stated,
        };
        let change = match (self.digests, sent.map(|it| (it.state, it))) {
            (None, Some((SentAs::Delete, _))) => return Novelty::Repeat,
            (None, _) => Some(Change::Delete),
            (Some(seen), Some((state, sent)))
                if state == SentAs::Event(seen) && !self.has_moved(sent) =>
            {
                return Novelty::Repeat;
            }
            (Some(_), _) if stated.is_some() => stated,
            (Some(_), None | Some((SentAs::History { .. }, _))) => {
                return Novelty::News(self.if_unsent);
            }
            (Some(_), Some((SentAs::Delete, _))) => Some(Change::Create),
            // Its time was corrected, or its id has been given to another.
            (Some(_), Some((_, sent))) if sent.may_be_of_another(self.phenomenon_time) => None,
            (Some(_), Some(_)) => return Novelty::News(self.update_unless_missing()),
        };
        Novelty::News(IfUnsent::Is(change))
    }

    /// Without its time, only the ledger can show that its id may have been given to another.
    fn update_unless_missing(&self) -> IfUnsent {
        match self.if_unsent {
            IfUnsent::AskLedger(lookup) if lookup.lacks_time => IfUnsent::AskLedger(LedgerLookup {
                level: 0,
                passed_on: u64::MAX,
                if_lacking: Some(Change::Update),
                ..lookup
            }),
            _ => IfUnsent::Is(Some(Change::Update)),
        }
    }

    /// The Datastream that it has left, whose feeds have to lose it.
    pub fn left(&self, sent: Option<&Sent>) -> Option<Stream> {
        let former = match sent {
            Some(sent) => sent
                .stream
                .as_ref()
                .filter(|_| sent.state != SentAs::Delete),
            None => self.former_stream.as_ref(),
        };
        self.leaving(former?.clone())
    }

    pub fn leaving(&self, former: Stream) -> Option<Stream> {
        let stream = self.stream.as_ref().filter(|_| self.digests.is_some())?;
        (*stream != former).then_some(former)
    }

    /// Whose an Observation is decides which feeds have it, although it is no property of its own.
    fn has_moved(&self, sent: &Sent) -> bool {
        self.stream.is_some() && self.stream != sent.stream
    }

    /// For when its event is committed.
    pub fn logged(&self, earlier: Option<&Sent>, now: Timestamp) -> Sent {
        let mut digests = self.digests;
        if let (Some(seen), Some(SentAs::Event(had))) = (&mut digests, earlier.map(|it| it.state))
            && seen.own == had.own
            && earlier.is_some_and(|it| it.stream.is_some() && !self.has_moved(it))
            && !matches!(self.via, Via::Api(_))
        {
            // Two messages give it different places. The ledger knows of none, so the API has to decide.
            seen.own = SentAs::MIXED;
        }
        self.sent_as(digests.map_or(SentAs::Delete, SentAs::Event), now)
    }

    /// For when its event is rejected, so that no comparison brings it again.
    pub fn withheld(&self, now: Timestamp) -> Sent {
        let withheld = |digests: Digests| SentAs::Withheld { own: digests.own };
        self.sent_as(self.digests.map_or(SentAs::Delete, withheld), now)
    }

    fn sent_as(&self, state: SentAs, now: Timestamp) -> Sent {
        Sent {
            key: self.key.clone(),
            state,
            phenomenon_time: self.phenomenon_time,
            stream: self.stream.clone(),
            at: now.max(self.topic_since),
            position: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: Via = Via::Broker(None);
    const UPDATE: Novelty = Novelty::News(IfUnsent::Is(Some(Change::Update)));
    const UNKNOWN: Novelty = Novelty::News(IfUnsent::Is(None));

    fn seen(version: Option<i64>, via: Via) -> SeenEntity {
        SeenEntity {
            key: SentKey {
                query: QueryId(1),
                entity: EntityId::Number(1),
                topic_hash: 1,
            },
            digests: version.map(|own| Digests { own, whole: own }),
            phenomenon_time: Some(Timestamp(1)),
            stream: None,
            former_stream: None,
            topic_since: Timestamp(50),
            via,
            if_unsent: IfUnsent::Is(None),
        }
    }

    fn logged_at(version: Option<i64>, position: i64) -> Sent {
        Sent {
            position: Some(Position(position)),
            ..seen(version, MESSAGE).logged(None, Timestamp(0))
        }
    }

    #[test]
    fn an_answer_that_a_message_has_overtaken_is_no_news() {
        let sent = logged_at(Some(2), 1);
        for version in [Some(1), None] {
            assert_eq!(
                seen(version, Via::Api(None)).judge(Some(&sent)),
                Novelty::Repeat
            );
            assert_eq!(
                seen(version, Via::Api(Some(sent.state))).judge(Some(&sent)),
                UNKNOWN
            );
        }
    }

    #[test]
    fn a_queued_message_yields_only_to_what_was_logged_during_its_outage() {
        let outage = Outage {
            after: Position(10),
            through: Position(20),
        };
        let queued = seen(Some(1), Via::Backlog(None, outage));
        for version in [Some(2), None] {
            assert_eq!(queued.judge(Some(&logged_at(version, 20))), Novelty::Repeat);
        }
        for position in [10, 21] {
            assert_eq!(queued.judge(Some(&logged_at(Some(2), position))), UPDATE);
        }
    }

    #[test]
    fn the_same_version_in_another_datastream_is_an_update() {
        let of = |stream| SeenEntity {
            stream: Stream::parse(stream),
            ..seen(Some(1), MESSAGE)
        };
        let sent = of("Datastreams(1)").logged(None, Timestamp(1));
        assert_eq!(of("Datastreams(1)").judge(Some(&sent)), Novelty::Repeat);
        assert_eq!(of("Datastreams(2)").judge(Some(&sent)), UPDATE);
    }

    #[test]
    fn an_id_with_another_time_may_be_a_new_entity() {
        let reused = SeenEntity {
            phenomenon_time: Some(Timestamp(2)),
            ..seen(Some(2), MESSAGE)
        };
        assert_eq!(reused.judge(Some(&logged_at(Some(1), 1))), UNKNOWN);
    }

    #[test]
    fn a_clock_that_is_behind_dates_nothing_before_its_topic() {
        assert_eq!(logged_at(Some(1), 1).at, Timestamp(50));
    }
}
