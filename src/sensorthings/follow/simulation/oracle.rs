//! What must hold: of each event, of each claim when it is made, and of each copy in the end.

use std::collections::{BTreeMap, BTreeSet};

use super::publisher::{Observation, Table};
use crate::model::change::Change;
use crate::model::sensorthings::EntityId;
use crate::model::sent::SeenEntity;
use crate::sensorthings::follow::*;

/// What has happened to an id.
#[derive(Default)]
pub struct Life {
    pub stored_at: Tick,
    pub changed_at: Tick,
    /// It has been corrected, moved, deleted or forged.
    pub is_eventful: bool,
    /// It has been where some topic did not have it, or its id has had another.
    pub has_wandered: bool,
    /// It is again as it once was.
    pub has_returned: bool,
    states: Vec<Observation>,
    /// A new Observation that has taken the id of another, and is unchanged since.
    pub successor: Option<Observation>,
    /// Only its content can show that it is new: its id was in use, or a delete made up for it in a count.
    pub is_hidden: bool,
    /// It has got an earlier version back. A `$select` may have been sent the other, unknown to the ledger.
    pub is_restored: bool,
}

impl Life {
    /// `None` for a delete.
    pub fn note(&mut self, state: Option<&Observation>) {
        let is_successor = |new: &&Observation| {
            let is_other = |old: &Observation| old.serial != new.serial && old.time != new.time;
            !self.states.is_empty() && self.states.iter().all(is_other)
        };
        self.successor = state.filter(is_successor).cloned();
        if let Some(state) = state {
            self.has_returned = self.states.contains(state);
            self.states.push(state.clone());
        }
    }
}

#[derive(Default)]
pub struct Oracle {
    pub lives: BTreeMap<EntityId, Life>,
}

/// Digests by id.
pub type Copy = BTreeMap<EntityId, i64>;

/// A topic, and its two subscribers.
pub struct Subscribed {
    pub topic: Topic,
    /// All that was stored before this is old to it.
    pub old_before: Tick,
    pub has_started: bool,
    /// From then on the ledger had all that it could be told of.
    pub known_since: Option<Tick>,
    pub live: Copy,
    /// It began with a history, which ended then.
    pub mirror: Option<(Copy, Option<Tick>)>,
    pub heard_at: BTreeMap<EntityId, Tick>,
    /// Those whose last version the hub has forgotten, or that a history has made it doubt.
    pub may_repeat: BTreeSet<EntityId>,
}

impl Subscribed {
    pub fn has(&self, observation: &Observation) -> bool {
        let is_own = |parent: &Parent| observation.parent() == *parent;
        observation.is_in(self.topic.view) && self.topic.parent.as_ref().is_none_or(is_own)
    }

    pub fn digest_of(&self, observation: &Observation) -> i64 {
        observation.digests(self.topic.view.is_narrower).own
    }

    fn truth(&self, table: &Table, id: &EntityId) -> Option<i64> {
        table
            .get(id)
            .filter(|it| self.has(it))
            .map(|it| self.digest_of(it))
    }
}

impl Oracle {
    pub fn check_event(
        &self,
        subscribed: &mut Subscribed,
        seen_entity: &SeenEntity,
        change: Option<Change>,
    ) {
        let (id, topic) = (&seen_entity.key.entity, subscribed.topic.hash);
        let digest = seen_entity.digests.map(|it| it.own);
        if let Some(life) = self.lives.get(id) {
            let is_old = life.stored_at < subscribed.old_before;
            assert!(
                life.is_eventful || digest.is_some(),
                "{id} was deleted on {topic}, and never at the publisher"
            );
            assert!(
                life.is_eventful || !is_old,
                "{id} is old and unchanged, and came on {topic} as {change:?}"
            );
            let is_known = is_old || subscribed.live.contains_key(id);
            let comes_as_new = change == Some(Change::Create) && is_known;
            assert!(
                life.has_wandered || !comes_as_new,
                "{id} came on {topic} as new"
            );
            let is_withheld = change == Some(Change::Update) && !is_known && !life.is_eventful;
            let is_surely_new =
                Some(life.stored_at) > subscribed.known_since && subscribed.known_since.is_some();
            assert!(
                !(is_withheld && is_surely_new),
                "{id} is new, and came on {topic} as an update"
            );
            let successor = life.successor.as_ref().map(|it| subscribed.digest_of(it));
            let is_first_word = successor.is_some()
                && successor == digest
                && subscribed.live.get(id) != digest.as_ref();
            let is_followed = subscribed
                .known_since
                .is_some_and(|it| it < life.changed_at);
            assert!(
                !(is_first_word && is_followed && change == Some(Change::Update)),
                "{id} is used again, and came on {topic} as an update"
            );
        }
        let is_repeat = digest.is_some() && subscribed.live.get(id) == digest.as_ref();
        let may_repeat =
            subscribed.may_repeat.remove(id) || self.lives.get(id).is_none_or(|it| it.has_wandered);
        assert!(!is_repeat || may_repeat, "{id} came twice on {topic}");

        let mirror = subscribed.mirror.as_mut().map(|(copy, _)| copy);
        for copy in [Some(&mut subscribed.live), mirror].into_iter().flatten() {
            match digest {
                Some(digest) => copy.insert(id.clone(), digest),
                None => copy.remove(id),
            };
        }
    }

    fn is_excused(&self, subscribed: &Subscribed, id: &EntityId) -> bool {
        subscribed.topic.view.is_narrower && self.lives.get(id).is_some_and(|life| life.is_restored)
    }

    /// `checked_through`: all that was stored by then has been sent.
    pub fn check_through(&self, subscribed: &Subscribed, table: &Table, through: Tick) {
        let Some(since) = subscribed.known_since else {
            return;
        };
        for (id, observation) in table {
            let life = &self.lives[id];
            let is_claimed = since < life.stored_at && life.stored_at < through && !life.is_hidden;
            let was_on_topic = !life.has_wandered
                && (!life.is_eventful || subscribed.topic.view.filter == Filter::None);
            if is_claimed && was_on_topic && subscribed.has(observation) {
                let topic = subscribed.topic.hash;
                assert!(
                    subscribed.live.contains_key(id),
                    "{topic} is checked through {through:?} without {id}"
                );
            }
        }
    }

    /// `compared`: as far as it went, a mirror has all corrections and deletes from before then.
    pub fn check_compared(&self, subscribed: &Subscribed, table: &Table, pass: &Pass, at: Tick) {
        let Some((mirror, Some(mirrored_at))) = &subscribed.mirror else {
            return;
        };
        for (id, life) in &self.lives {
            let is_reached = pass.compared.is_whole || id.number() > Some(pass.next);
            let was_heard = subscribed
                .heard_at
                .get(id)
                .is_some_and(|it| *it >= at.saturating_sub(super::world::LONGEST_QUEUE));
            let is_owed = subscribed
                .known_since
                .is_some_and(|it| life.changed_at > it && !life.has_returned)
                || mirror.contains_key(id);
            if is_reached
                && is_owed
                && *mirrored_at < at
                && life.changed_at < at
                && !was_heard
                && !self.is_excused(subscribed, id)
            {
                let (has, truth) = (mirror.get(id).copied(), subscribed.truth(table, id));
                let topic = subscribed.topic.hash;
                assert_eq!(
                    has, truth,
                    "{topic} is compared at {at:?}, and its mirror differs in {id}"
                );
            }
        }
    }

    /// An id in which a copy differs from the publisher.
    pub fn difference(&self, subscribed: &Subscribed, table: &Table) -> Option<EntityId> {
        let mirror = subscribed.mirror.as_ref().map(|(copy, _)| copy);
        let ids = self.lives.keys().chain(subscribed.live.keys());
        let mut differing = ids
            .filter(|id| !self.is_excused(subscribed, id))
            .filter(|id| {
                let truth = subscribed.truth(table, id);
                let changed_at = self.lives.get(*id).map(|life| life.changed_at);
                let is_owed =
                    subscribed.known_since.is_some() && changed_at > subscribed.known_since;
                // What has come back as it was may never have been missed.
                let may_be_unchanged = self.lives.get(*id).is_some_and(|it| it.has_returned);
                let differs = |copy: &Copy| {
                    (copy.contains_key(*id) || (is_owed && !may_be_unchanged))
                        && copy.get(*id).copied() != truth
                };
                differs(&subscribed.live) || mirror.is_some_and(differs)
            });
        differing.next().cloned()
    }
}
