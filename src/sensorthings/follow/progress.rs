//! What the follower stores of its work, to go on after a restart and for every node to show.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::keys::{Key, KeyRanges, Keying};
use super::ledger::Revision;
use super::scope::{Level, Parent, Scope};
use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;
use crate::model::word::word_enum;

word_enum! {
    /// How a topic's events reach the hub.
    ServedBy {
        /// From the broker, and from the publisher's API where the broker has missed them.
        Mqtt = "mqtt",
        /// The broker does not publish them, or there is none, so the hub asks the API.
        Polling = "polling",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: EntityId,
    pub time: Option<Timestamp>,
    pub parents: Vec<Parent>,
    /// Of its own properties, if they were asked for.
    pub digest: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    #[default]
    LikeStrangers,
    /// Were its password wrong, it would get answers all the same, with less in them.
    SeesMore,
    StrangersAreRefused,
}

/// What the publisher had when a topic was subscribed, which must never be sent as new.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub at: Timestamp,
    /// When its ledger began. The revision means nothing in another.
    pub ledger: Timestamp,
    pub revision: Revision,
    /// Keys whose entities are from before the topic, though the ledger may only come upon them later.
    #[serde(default, skip_serializing_if = "KeyRanges::is_empty")]
    pub earlier_keys: KeyRanges,
}

impl Start {
    pub fn before_any_change(at: Timestamp) -> Self {
        Self {
            at,
            ledger: at,
            revision: 0,
            earlier_keys: KeyRanges::default(),
        }
    }
}

/// How far the latest comparison of content went, from the newest entity back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Compared {
    /// When it began. Corrections and deletions from before this have been found, as far as it went.
    pub at: Timestamp,
    pub entities: usize,
    /// Whether it reached the oldest entity.
    pub is_whole: bool,
    /// The phenomenon time of the last Observation that it reached.
    pub back_to: Option<Timestamp>,
    /// The id of the last entity that it reached, if that is a number.
    pub back_to_id: Option<i64>,
    /// What no comparison can find on this topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaves_out: Option<String>,
}

/// A comparison, under way or done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pass {
    pub compared: Compared,
    /// When it began. It says nothing about a topic that started later.
    pub revision: Revision,
    /// The highest key that it has yet to read.
    pub next: Key,
}

/// What has been made sure of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    /// Every entity that was stored by then.
    pub through: Option<Timestamp>,
    pub compared: Option<Pass>,
    /// When the latest comparison of the newest entities began.
    pub newest_compared_at: Option<Timestamp>,
}

/// The newest entities of a collection, which are all gone at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vanished {
    pub lowest: Key,
    pub parents: Vec<Parent>,
    pub verdict: Absence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    Open,
    /// As by a Datastream that was deleted.
    Explained,
    Unexplained,
    Accepted,
}

/// Why no deletes go out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Vanished,
    Account,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vanished => {
                "the publisher's newest entities have all vanished, as after a restore"
            }
            Self::Account => {
                "the hub's account sees no more than a stranger does at the publisher, as with a \
                 wrong password"
            }
        })
    }
}

/// Entities that the hub knew and no longer finds, and whose deletes it has not sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Missing {
    pub observations: usize,
    pub others: usize,
}

impl Missing {
    pub fn total(self) -> usize {
        self.observations + self.others
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Observations", self.observations)?;
        match self.others {
            0 => Ok(()),
            others => write!(f, " and {others} other entities"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestProblem {
    pub reason: String,
    /// Whether the same request will fail again.
    pub is_permanent: bool,
    pub since: Timestamp,
}

/// Keys that are to be listed as soon as may be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Due {
    pub content: KeyRanges,
    pub ids: KeyRanges,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CollectionProgress {
    pub began_at: Timestamp,
    pub revision: Revision,
    pub keying: Keying,
    pub scope: Scope,
    /// Whose newest entities have been read, so that their topics can start.
    pub opened: Level,
    /// Whose entities it has all of, as far back as it reaches.
    #[serde(default)]
    pub complete: Level,
    /// Where a poll begins: some entities below the newest, so that it notices if those vanish.
    pub anchor: Key,
    /// No entity has been seen above it.
    pub highest: Option<Key>,
    /// The newest entity that is known to exist.
    pub canary: Option<(Key, EntityId)>,
    /// The newest entity of the whole set at the last two looks, the earlier first. If that outlasts
    /// the collection's own, the publisher is still itself.
    pub witnesses: Option<[Option<Row>; 2]>,
    pub vanished: Option<Vanished>,
    pub due: Due,
    pub deep: Option<Pass>,
    /// The highest key that the comparison of the oldest entities has yet to read.
    pub old: Option<Key>,
    /// The highest key at some time. Once that is long enough ago, it becomes `committed_through`.
    pub aging: Option<(Timestamp, Key)>,
    /// No transaction is still expected to commit an id up to this.
    pub committed_through: Option<Key>,
}

impl CollectionProgress {
    pub fn new(began_at: Timestamp) -> Self {
        Self {
            began_at,
            revision: 0,
            keying: Keying::Id,
            scope: Scope::default(),
            opened: Level::UNSEEN,
            complete: Level::UNSEEN,
            anchor: Key::MAX,
            highest: None,
            canary: None,
            witnesses: None,
            vanished: None,
            due: Due::default(),
            deep: None,
            old: None,
            aging: None,
            committed_through: None,
        }
    }

    /// Whose entities are new if the ledger lacks them at their keys. A time can be corrected, so
    /// one that is keyed by it may have come from a range that has yet to be read.
    pub fn can_tell_new_for(&self) -> Level {
        match self.keying {
            Keying::Time => self.complete,
            Keying::Id | Keying::Same => Level::ALL,
        }
    }
}

/// Keys at which what a view was sent has yet to be held against the ledger.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unreviewed {
    pub keys: KeyRanges,
    /// Those of them that a message or a history brought.
    pub heard: KeyRanges,
    /// Those of them whose content only the view's own query can confirm.
    pub doubted: KeyRanges,
}

impl Unreviewed {
    pub fn add_all(&mut self, other: &Self) {
        self.keys.add_all(&other.keys);
        self.heard.add_all(&other.heard);
        self.doubted.add_all(&other.doubted);
    }

    pub fn widen_to(&mut self, ranges: usize) {
        self.keys.widen_to(ranges);
        self.heard.widen_to(ranges);
        self.doubted.widen_to(ranges);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ViewProgress {
    /// Every change of the ledger up to this has reached the log.
    pub passed_on: Revision,
    pub unreviewed: Unreviewed,
    pub checked: Checked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AccountProgress {
    /// When it last worked.
    pub standing: Standing,
    pub is_lost: bool,
}

/// A row of the store.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Publisher(Box<PublisherRecord>),
    Collection(Box<CollectionProgress>),
    View(Box<ViewRecord>),
    /// A view that the broker serves with messages that name no entity, and that so is not followed.
    Opaque,
}

#[derive(Serialize, Deserialize)]
pub struct PublisherRecord {
    pub account: AccountProgress,
    /// The position in the log up to which the views know of the broker's messages.
    pub heard_through: i64,
    pub summary: PublisherSummary,
}

/// Over all of a publisher's topics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PublisherSummary {
    pub checked_through: Option<Timestamp>,
    /// Of the view that has been compared least.
    pub compared: Option<Compared>,
    /// Those that `checked_through` says nothing about.
    pub unchecked_topics: usize,
    pub problem: Option<String>,
    pub hold: Option<Hold>,
    /// While there is a hold.
    pub missing: Option<Missing>,
}

#[derive(Serialize, Deserialize)]
pub struct ViewRecord {
    pub served_by: ServedBy,
    pub progress: ViewProgress,
    pub problem: Option<RequestProblem>,
    pub hold: Option<Hold>,
}
