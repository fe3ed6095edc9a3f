//! What the follower shows of itself: to the store, and to the connections that read messages.

use super::collection::Collection;
use super::follower::Follower;
use super::keys::{Key, Keying};
use super::ledger::Revision;
use super::progress::{
    Absence, CollectionProgress, Hold, Missing, RequestProblem, ServedBy, Start, ViewProgress,
};
use super::protocol::ViewSpec;
use super::scope::{Level, Parent};
use super::view::View;
use crate::model::change::Change;
use crate::model::sensorthings::EntityId;
use crate::model::sent::{CollectionId, IfUnsent, LedgerLookup, QueryId};
use crate::model::time::Timestamp;

/// A start that fails this often counts as failed, although it is tried on.
const START_ATTEMPTS: usize = 3;

/// How far a topic has got with its start.
#[derive(Clone, Debug)]
pub enum Beginning {
    Started,
    Pending,
    Failed(RequestProblem),
}

pub struct ViewStatus {
    pub spec: ViewSpec,
    pub served_by: ServedBy,
    pub progress: ViewProgress,
    pub started: usize,
    pub first_start: Option<Timestamp>,
    pub problem: Option<RequestProblem>,
    pub hold: Option<Hold>,
    /// The keys below this are not in the ledger.
    pub lowest_seen: Option<(Keying, Key)>,
    /// Whether all that its topics were sent has been held against the ledger.
    pub is_caught_up: bool,
}

/// What it takes to tell the kind of change of a view's messages, mostly without the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Knowledge {
    collection: CollectionId,
    is_observations: bool,
    keying: Keying,
    highest: Option<Key>,
    may_be_old_through: Option<Key>,
    can_tell_new_for: Level,
    passed_on: Revision,
}

/// A topic's place in its ledger.
#[derive(Clone, Copy, Debug)]
pub struct Started {
    level: Level,
    revision: Revision,
}

impl Knowledge {
    pub fn needs_time(&self) -> bool {
        self.keying == Keying::Time
    }

    pub fn has_numbers(&self) -> bool {
        self.keying == Keying::Id && self.highest.is_some()
    }

    pub fn if_unsent(&self, topic: Started, id: &EntityId, time: Option<Timestamp>) -> IfUnsent {
        let Some(key) = self.keying.key_of(id, time) else {
            // The first id of text in a collection that was empty.
            return IfUnsent::Is(self.highest.is_none().then_some(Change::Create));
        };
        let is_new = Some(key) > self.may_be_old_through && topic.level <= self.can_tell_new_for;
        let if_lacking = is_new.then_some(Change::Create);
        let may_have_moved = self.keying == Keying::Time;
        let is_newest = Some(key) > self.highest;
        if is_newest && !may_have_moved {
            return IfUnsent::Is(if_lacking);
        }
        IfUnsent::AskLedger(LedgerLookup {
            collection: self.collection,
            key,
            may_have_moved,
            level: if is_newest { 0 } else { topic.level.0 },
            passed_on: self.passed_on.max(topic.revision),
            if_lacking,
            lacks_time: self.is_observations && time.is_none(),
        })
    }
}

impl Follower {
    fn view(&self, id: QueryId) -> Option<(&Collection, &View)> {
        let collection = self.collection_of(id)?;
        Some((collection, collection.views.get(&id)?))
    }

    pub fn beginning(&self, view: QueryId, topic: i64) -> Beginning {
        let Some((collection, view)) = self.view(view) else {
            return Beginning::Pending;
        };
        let Some(waiting) = view.waiting.get(&topic) else {
            let route = view.routes.get(topic);
            return route.map_or(Beginning::Pending, |_| Beginning::Started);
        };
        let has_failed = |it: &&RequestProblem| {
            waiting.failures >= if it.is_permanent { 1 } else { START_ATTEMPTS }
        };
        let problem = collection.problem_of_start(view).filter(has_failed);
        problem
            .cloned()
            .map_or(Beginning::Pending, Beginning::Failed)
    }

    /// It rises whenever a topic's beginning may have changed.
    pub fn changes_of_beginnings(&self) -> u64 {
        self.changes_of_beginnings
    }

    pub fn started(&self, view: QueryId, topic: i64) -> Option<Started> {
        let (collection, view) = self.view(view)?;
        let route = view.routes.get(topic)?;
        Some(Started::of(
            &collection.progress,
            route.parent.as_ref(),
            &route.start,
        ))
    }

    pub fn knowledge(&self) -> impl Iterator<Item = (QueryId, Knowledge)> {
        self.collections.values().flat_map(|collection| {
            collection.views.iter().map(|(id, view)| {
                let knowledge = Knowledge {
                    collection: collection.spec.id,
                    is_observations: collection.spec.is_observations,
                    keying: collection.progress.keying,
                    highest: collection.progress.highest,
                    may_be_old_through: collection.may_be_old_through(),
                    can_tell_new_for: collection.progress.can_tell_new_for(),
                    passed_on: view.passed_on,
                };
                (*id, knowledge)
            })
        })
    }

    #[cfg(test)]
    pub fn checked(&self) -> impl Iterator<Item = (QueryId, &super::Checked)> {
        let views = self.collections.values().flat_map(|it| &it.views);
        views.map(|(id, view)| (*id, &view.checked))
    }

    pub fn collections(&self) -> impl Iterator<Item = (CollectionId, CollectionProgress)> {
        self.collections
            .iter()
            .map(|(id, it)| (*id, it.stored_progress()))
    }

    /// Subscribers' own collections overlap with others, so of those only the largest loss counts.
    pub fn missing(&self) -> Missing {
        let count = |is_observations| {
            let collections = self.collections.values();
            let (own, shared): (Vec<_>, Vec<_>) = collections
                .filter(|it| it.spec.is_observations == is_observations)
                .partition(|it| it.spec.is_custom);
            let in_shared = shared.iter().map(|it| it.directory.missing).sum();
            own.iter()
                .map(|it| it.directory.missing)
                .fold(in_shared, usize::max)
        };
        Missing {
            observations: count(true),
            others: count(false),
        }
    }

    pub fn views(&self) -> impl Iterator<Item = ViewStatus> {
        self.collections.values().flat_map(|collection| {
            let lowest_seen = collection.directory.all().find(|block| block.is_seen());
            let lowest_seen = lowest_seen.map(|it| (collection.progress.keying, it.range.first));
            let is_held = collection.verdict() == Some(Absence::Unexplained);
            let hold = self.hold().or(is_held.then_some(Hold::Vanished));
            let is_settled = collection.is_inventoried() && collection.absent_since().is_none();
            collection.views.values().map(move |view| {
                let problem = view.slot.problem.as_ref().or(collection.problem()).cloned();
                ViewStatus {
                    spec: view.spec,
                    served_by: view.served_by,
                    progress: view.progress(),
                    started: view.routes.len(),
                    first_start: view.routes.first_start,
                    is_caught_up: problem.is_none() && is_settled,
                    problem,
                    hold,
                    lowest_seen,
                }
            })
        })
    }
}

impl Started {
    fn of(progress: &CollectionProgress, parent: Option<&Parent>, start: &Start) -> Self {
        Self {
            level: progress.scope.level_of(parent),
            revision: start.revision,
        }
    }
}
