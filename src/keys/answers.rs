//! What publishers have lately said on who may read what. `admission` asks, and this node keeps it here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::decide::Refusal;
use crate::model::event::Position;
use crate::model::key::KeyId;
use crate::model::sensorthings::EntityId;
use crate::sensorthings::odata::{Expression, Resource};
use crate::settings::PublisherId;

#[derive(Default)]
pub struct Answers {
    pub memberships: Mutex<HashMap<Collection, Arc<Membership>>>,
    /// By the URL that was asked for.
    pub offers: Mutex<HashMap<Arc<str>, Arc<Offer>>>,
    /// When a publisher's public root was found to be out of the hub's reach.
    pub out_of_reach: Mutex<HashMap<PublisherId, Instant>>,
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
        ids: usize,
    },
    Failed {
        ended_at: Instant,
        reason: Withheld,
    },
}

/// Whether strangers may have what a URL names. Callers at the same time share one request.
pub struct Offer {
    pub publisher: PublisherId,
    pub asked_at: Instant,
    pub sampled_at: Mutex<Instant>,
    pub answer: OnceCell<Result<(), Withheld>>,
}
