//! What publishers have lately said on who may read what. `admission` asks, and this node keeps it here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::decide::Refusal;
use crate::model::event::Position;
use crate::model::key::KeyId;
use crate::model::sensorthings::EntityId;
use crate::sensorthings::odata::{Expression, Resource};
use crate::settings::PublisherId;

/// Of the requests in which the hub asks as a stranger.
const STRANGERS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Answers {
    pub memberships: Mutex<HashMap<(Collection, Asker), Arc<Membership>>>,
    pub offers: Offers,
}

/// Each kind has its own turns, so that whoever sends requests holds up no events.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Asker {
    NewCaller,
    Reader,
}

/// Why something may not be read just now.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Withheld {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The publisher or the store gave no answer.
    #[error("the hub cannot find out whether this is granted: {0}")]
    Unanswered(String),
    /// Its answer was of no use.
    #[error("the hub cannot find out whether this is granted: {0}")]
    Undecidable(String),
}

/// The entities that a grant has, as the publisher would list them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Collection {
    pub publisher: PublisherId,
    pub resource: Resource,
    pub filter: Option<Expression>,
    /// The key whose account lists them, with its revision. `None` for the hub's account.
    pub account: Option<(KeyId, i64)>,
}

#[derive(Default)]
pub struct Membership {
    pub known: Mutex<HashMap<EntityId, MemberAnswer>>,
    /// What those need who are waiting for the turn. Whoever has it asks about these too.
    pub wanted: Mutex<HashSet<EntityId>>,
    pub turn: tokio::sync::Mutex<LastRound>,
}

#[derive(Clone, Copy)]
pub struct MemberAnswer {
    pub is_member: bool,
    /// The log's head before the publisher was asked.
    pub head: Position,
    pub asked_at: Instant,
}

#[derive(Default)]
pub enum LastRound {
    #[default]
    None,
    Answered {
        ended_at: Instant,
        head: Position,
    },
    Failed {
        ended_at: Instant,
        took: Duration,
        reason: Withheld,
    },
}

/// What publishers give to strangers. Both maps go by the URL that was asked for.
pub struct Offers {
    pub served: Mutex<HashMap<Arc<str>, Offer>>,
    pub withheld: Mutex<HashMap<Arc<str>, (Instant, Withheld)>>,
    /// The publishers to whose public root no connection could be made, with a URL to try again.
    pub out_of_reach: Mutex<HashMap<PublisherId, Arc<str>>>,
    for_new_callers: Semaphore,
    for_readers: Semaphore,
}

pub struct Offer {
    pub publisher: PublisherId,
    pub asked_at: Instant,
    /// Whether an event has gone out on it since.
    pub is_used: bool,
}

impl Default for Offers {
    fn default() -> Self {
        Self {
            served: Mutex::default(),
            withheld: Mutex::default(),
            out_of_reach: Mutex::default(),
            for_new_callers: Semaphore::new(STRANGERS_AT_ONCE),
            for_readers: Semaphore::new(STRANGERS_AT_ONCE),
        }
    }
}

impl Offers {
    pub fn turns(&self, asker: Asker) -> &Semaphore {
        match asker {
            Asker::NewCaller => &self.for_new_callers,
            Asker::Reader => &self.for_readers,
        }
    }
}
