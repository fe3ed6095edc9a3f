//! What the follower is told, and what it asks for.
//!
//! Actions are carried out in their order. A `Read` or an `Append` comes last, and its result is the
//! next input. So the follower never sees the store in a state that it has not asked for, but for
//! the messages that the broker's connections append meanwhile.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::keys::{Key, KeyRanges, Keying};
use super::ledger::{Block, Summary};
use super::progress::{
    AccountProgress, CollectionProgress, Hold, Row, ServedBy, Standing, Start, ViewProgress,
};
use super::scope::Parent;
use crate::model::change::Change;
use crate::model::received::Received;
use crate::model::sensorthings::{Digests, EntityId};
use crate::model::sent::{CollectionId, QueryId, SeenEntity, Sent};
use crate::model::time::Timestamp;
use crate::sensorthings::odata::Direction;

/// How far an answer may lag behind the publisher, as from a replica. Claims allow for it.
pub const API_SETTLES: Duration = Duration::from_millis(500);

/// Time on a clock that never jumps, from any beginning.
pub type Tick = Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    /// Everything is decided by this.
    pub tick: Tick,
    /// For people.
    pub time: Timestamp,
}

impl Moment {
    /// An answer to a question of this moment shows all that the publisher had by then.
    pub fn seen_through(self) -> Timestamp {
        self.time.minus(API_SETTLES)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectionSpec {
    pub id: CollectionId,
    pub is_observations: bool,
    /// An old entity can come to belong to it.
    pub is_filtered: bool,
    /// A subscriber has chosen its options, so there may be any number like it.
    pub is_custom: bool,
}

/// Which of its collection's entities a view has, besides going by their parents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Filter {
    None,
    /// By what they hold themselves.
    Own,
    /// By other entities or by the time, so that one can join or leave without changing.
    Dependent,
}

/// The topics that one query serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ViewSpec {
    pub id: QueryId,
    pub filter: Filter,
    /// It has fewer properties than its collection, and so other digests.
    pub is_narrower: bool,
    /// It has more of other entities than their ids.
    pub has_expansions: bool,
    /// Its events say whose an Observation is.
    pub shows_stream: bool,
    /// A subscriber has chosen its options.
    pub is_custom: bool,
}

impl ViewSpec {
    /// Whether the ledger alone says what its topics should have.
    pub fn is_exact(self) -> bool {
        self.filter == Filter::None && !self.is_narrower
    }
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub hash: i64,
    pub collection: CollectionSpec,
    pub view: ViewSpec,
    pub served_by: ServedBy,
    pub parent: Option<Parent>,
    /// When it was subscribed.
    pub created_at: Timestamp,
    pub start: Option<Start>,
}

/// What the store has from the lease's last holder.
#[derive(Default)]
pub struct Stored {
    pub collections: Vec<(CollectionId, CollectionProgress, Vec<Summary>)>,
    pub views: Vec<(QueryId, ViewProgress)>,
    pub account: AccountProgress,
    pub hold: Option<Hold>,
}

/// An event that a broker has brought.
#[derive(Clone, Debug)]
pub struct Message {
    pub view: QueryId,
    pub id: EntityId,
    pub time: Option<Timestamp>,
    pub change: Option<Change>,
}

/// What another part of the hub, on any node, leaves for the follower.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    History { view: QueryId, keys: KeyRanges },
    AcceptLoss,
}

#[derive(Debug)]
pub enum Input {
    /// It may be told of a topic again, as when that is served in another way.
    Follow(Vec<Topic>),
    Unfollow {
        view: QueryId,
        topic: i64,
    },
    /// They have been committed.
    Messages(Vec<Message>),
    /// The broker had a message for a view that is polled. It may name an entity.
    Hint(QueryId, Option<Message>),
    Note(Note),
    /// The broker is back, after a time in which anything may have happened.
    Resumed,
    Answered(Ticket, Result<Answer, Failure>),
    Read(Vec<Block>, Vec<Sent>),
    /// A message has overtaken each event that was neither.
    Appended {
        stored: usize,
        rejected: usize,
    },
    Woken,
}

#[derive(Debug)]
pub enum Action {
    Ask(Ticket, Question, Urgency),
    Read(Read),
    /// Each replaces the blocks that have its keys. They are committed with the follower's progress.
    Write(CollectionId, Vec<Block>),
    Drop(CollectionId),
    Append(QueryId, Vec<Offer>),
    /// To be stored after the follower's progress.
    Start(Vec<(i64, Start)>),
    Report(Report),
    WakeAt(Tick),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub owner: Owner,
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Account,
    Collection(CollectionId, Job),
    View(QueryId),
}

/// A collection has at most one request under way for each of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Lists the newest keys, and all above them.
    Poll,
    /// Reads the newest entities for new topics.
    Open,
    /// Reads what has never been seen.
    Inventory,
    /// Looks for new entities below the newest.
    Inserts,
    /// Counts everything.
    Deletes,
    /// These three compare content.
    Newest,
    Deep,
    Old,
    /// Lists what is known or likely to differ.
    Repair,
    /// Asks once more for what is absent.
    Confirm,
    /// Notes the newest entity of the whole set.
    Witness,
    /// Asks why the newest entities have vanished.
    Explain,
}

impl Job {
    pub const OF_COLLECTION: [Self; 12] = [
        Self::Poll,
        Self::Open,
        Self::Inventory,
        Self::Inserts,
        Self::Deletes,
        Self::Newest,
        Self::Deep,
        Self::Old,
        Self::Repair,
        Self::Confirm,
        Self::Witness,
        Self::Explain,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// A subscriber waits for its confirmation.
    Begin,
    Poll,
    Repair,
    Background,
    /// Of a query that a subscriber made up, or that keeps failing.
    Custom,
}

#[derive(Clone, Debug)]
pub enum Question {
    List(CollectionId, Selection, Listing),
    Count(CollectionId, Selection),
    /// Whole entities as a view's topics get them, lowest first.
    Fetch(QueryId, Selection),
    /// The newest entity of the collection's whole set.
    Newest(CollectionId),
    Explain(CollectionId, Vec<Parent>, Option<Row>),
    /// Whether the hub's account sees more than a stranger.
    Account,
}

#[derive(Clone, Debug)]
pub struct Selection {
    pub among: Among,
    /// Only their entities, or all.
    pub parents: Option<Vec<Parent>>,
    /// An entity that is known to exist is asked for as well. An answer without any entity then
    /// shows that the publisher is not itself, and says nothing about the rest.
    pub canary: Option<EntityId>,
}

#[derive(Clone, Debug)]
pub enum Among {
    Keys(Keying, KeyRanges),
    Ids(Vec<EntityId>),
}

#[derive(Clone, Copy, Debug)]
pub struct Listing {
    pub depth: Depth,
    pub direction: Direction,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// With times and parents.
    Ids,
    Content,
}

#[derive(Debug)]
pub struct Fetched {
    pub id: EntityId,
    pub time: Option<Timestamp>,
    /// `None` if the query's path has picked them.
    pub parents: Option<Vec<Parent>>,
    pub digests: Digests,
    pub payload: Received,
}

#[derive(Debug)]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// The last key that it has all entities of, if more follow.
    pub reached: Option<Key>,
}

#[derive(Debug)]
pub enum Answer {
    Listed(Page<Row>),
    /// `None` from a server that does not count.
    Counted(Option<usize>),
    Fetched(Page<Fetched>),
    Newest(Option<Row>),
    /// Whether the witness is still there, or else all the parents are gone while the publisher is
    /// not empty.
    Explained(bool),
    Account(Standing),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub reason: String,
    /// Whether the same request will fail again.
    pub is_permanent: bool,
}

#[derive(Debug)]
pub struct Read {
    pub collection: CollectionId,
    pub keying: Keying,
    /// The blocks that have any of them.
    pub keys: KeyRanges,
    /// And those that have these, where a key is a time that may have been corrected.
    pub ids: Vec<EntityId>,
    /// What these have been sent of the same keys, or of the entities in those blocks.
    pub views: Vec<QueryId>,
}

#[derive(Debug)]
pub struct Offer {
    pub seen_entity: SeenEntity,
    /// `None` for a delete.
    pub payload: Option<Received>,
}

#[derive(Debug)]
pub enum Report {
    /// The broker has missed these. The follower had checked through this time before.
    Missed {
        view: QueryId,
        events: usize,
        stored_after: Option<Timestamp>,
    },
    /// A topic was sent a message that the publisher does not bear out.
    Retracted {
        topic: i64,
        id: EntityId,
        is_stored: bool,
    },
    Held(Hold),
    Released,
}
