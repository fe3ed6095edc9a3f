//! One publisher's collections, and what concerns them all: the routine turns, and the hub's account.

use std::collections::BTreeMap;
use std::time::Duration;

use super::collection::{Collection, Pending, Trust};
use super::ledger::Summary;
use super::pace::{Config, Routine, Slot, Step};
use super::progress::{Absence, AccountProgress, CollectionProgress, Hold, Standing, ViewProgress};
use super::protocol::{
    Action, Answer, Failure, Input, Moment, Note, Owner, Question, Report, Stored, Tick, Ticket,
    Topic, Urgency,
};
use crate::model::sent::{CollectionId, QueryId};

/// So that requests which hang cannot pile up.
const ROUTINE_AT_ONCE: usize = 3;
const ACCOUNT_RESTS: Duration = Duration::from_millis(500);
/// Where strangers are refused, a wrong password is too. That seldom changes.
const ASKS_AS_REFUSED_STRANGER_EVERY: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Account {
    progress: AccountProgress,
    slot: Slot,
    /// When it was last seen to work.
    worked_at: Option<Moment>,
}

pub struct Follower {
    config: Config,
    pub(super) collections: BTreeMap<CollectionId, Collection>,
    collection_of: BTreeMap<QueryId, CollectionId>,
    stored_collections: BTreeMap<CollectionId, (CollectionProgress, Vec<Summary>)>,
    stored_views: BTreeMap<QueryId, ViewProgress>,
    account: Account,
    routine: Routine,
    /// Whether a subscriber's own collection had the last routine turn.
    was_custom: bool,
    reported: Option<Hold>,
    /// What the next input is the result of.
    pending: Option<(CollectionId, Pending)>,
    serial: u64,
    searches_until: Tick,
    pub(super) changes_of_beginnings: u64,
}

impl Follower {
    /// The first input must have all topics that have started. What is stored of others is dropped.
    pub fn new(config: Config, stored: Stored) -> Self {
        let collections = stored.collections.into_iter();
        Self {
            config,
            collections: BTreeMap::new(),
            collection_of: BTreeMap::new(),
            stored_collections: collections
                .map(|(id, progress, blocks)| (id, (progress, blocks)))
                .collect(),
            stored_views: stored.views.into_iter().collect(),
            account: Account {
                progress: stored.account,
                ..Account::default()
            },
            routine: Routine::default(),
            was_custom: false,
            reported: stored.hold,
            pending: None,
            serial: 0,
            searches_until: Tick::ZERO,
            changes_of_beginnings: 0,
        }
    }

    pub fn decide(&mut self, input: Input, now: Moment) -> Vec<Action> {
        let mut step = Step {
            now,
            config: self.config,
            actions: Vec::new(),
            wake_at: None,
            serial: self.serial,
            searches_until: self.searches_until,
            changes_of_beginnings: self.changes_of_beginnings,
            custom_collections: self
                .collections
                .values()
                .filter(|it| it.spec.is_custom)
                .count(),
        };
        self.take(&mut step, input);
        if self.pending.is_none() {
            self.plan(&mut step);
        }
        (self.serial, self.searches_until) = (step.serial, step.searches_until);
        self.changes_of_beginnings = step.changes_of_beginnings;
        if self.pending.is_none() {
            step.actions.extend(step.wake_at.map(Action::WakeAt));
        }
        step.actions
    }

    pub fn account(&self) -> AccountProgress {
        self.account.progress
    }

    pub fn hold(&self) -> Option<Hold> {
        self.reported
    }

    /// Tombstones are needed until the store has the progress of the views that passed them on.
    pub fn note_progress_is_stored(&mut self) {
        let views = self
            .collections
            .values_mut()
            .flat_map(|it| it.views.values_mut());
        views.for_each(|view| view.stored_passed_on = view.passed_on);
    }

    pub(super) fn collection_of(&self, view: QueryId) -> Option<&Collection> {
        self.collections.get(self.collection_of.get(&view)?)
    }

    fn collection_mut(&mut self, view: QueryId) -> Option<&mut Collection> {
        self.collections.get_mut(self.collection_of.get(&view)?)
    }

    fn take(&mut self, step: &mut Step, input: Input) {
        match input {
            Input::Follow(topics) => self.follow(step, topics),
            Input::Unfollow { view, topic } => self.unfollow(step, view, topic),
            Input::Messages(messages) => {
                for message in &messages {
                    if let Some(collection) = self.collection_mut(message.view) {
                        collection.hear(message);
                    }
                }
                let views = self
                    .collections
                    .values_mut()
                    .flat_map(|it| it.views.values_mut());
                views.for_each(|view| view.limit_memory());
            }
            Input::Hint(view, about) => {
                if let Some(collection) = self.collection_mut(view) {
                    collection.take_hint(about);
                }
            }
            Input::Note(Note::History { view, keys }) => {
                if let Some(collection) = self.collection_mut(view) {
                    collection.take_history(view, keys);
                }
            }
            Input::Note(Note::AcceptLoss) => {
                if self.account.progress.is_lost {
                    self.account.progress = AccountProgress::default();
                }
                self.collections
                    .values_mut()
                    .for_each(Collection::accept_loss);
            }
            Input::Resumed => {
                self.account.slot.retry_now();
                self.collections.values_mut().for_each(Collection::resume);
            }
            Input::Answered(ticket, answer) => self.take_answer(step, ticket, answer),
            result @ (Input::Read(..) | Input::Appended { .. }) => {
                if let Some((id, pending)) = self.pending.take()
                    && let Some(collection) = self.collections.get_mut(&id)
                {
                    collection.take_result(step, pending, result);
                }
            }
            Input::Woken => {}
        }
    }

    fn follow(&mut self, step: &mut Step, topics: Vec<Topic>) {
        for topic in topics {
            let (spec, view) = (topic.collection, topic.view.id);
            let collection = self.collections.entry(spec.id).or_insert_with(|| {
                let Some((progress, summaries)) = self.stored_collections.remove(&spec.id) else {
                    step.actions.push(Action::Drop(spec.id));
                    return Collection::new(
                        spec,
                        CollectionProgress::new(step.now.time),
                        Vec::new(),
                    );
                };
                let mut collection = Collection::new(spec, progress, summaries);
                collection.resume();
                collection
            });
            collection.follow(step, topic, || self.stored_views.remove(&view));
            self.collection_of.insert(view, spec.id);
        }
        step.changes_of_beginnings += 1;
        self.stored_views.clear();
        let unused = std::mem::take(&mut self.stored_collections).into_keys();
        step.actions.extend(unused.map(Action::Drop));
    }

    fn unfollow(&mut self, step: &mut Step, view: QueryId, topic: i64) {
        let Some(collection) = self.collection_mut(view) else {
            return;
        };
        collection.unfollow(view, topic);
        let id = collection.spec.id;
        let (has_view, has_any) = (
            collection.views.contains_key(&view),
            !collection.views.is_empty(),
        );
        if !has_view {
            self.collection_of.remove(&view);
        }
        if !has_any {
            self.collections.remove(&id);
            step.actions.push(Action::Drop(id));
        }
    }

    fn take_answer(&mut self, step: &mut Step, ticket: Ticket, answer: Result<Answer, Failure>) {
        match ticket.owner {
            Owner::Account => self.take_standing(step, ticket, answer),
            Owner::Collection(id, job) => {
                let collection = self.collections.get_mut(&id);
                let pending = collection.and_then(|it| it.take_answer(step, job, ticket, answer));
                self.pending = pending.map(|pending| (id, pending));
            }
            Owner::View(id) => {
                if let Some(collection) = self.collection_mut(id) {
                    collection.take_fetched(step, id, ticket, answer);
                }
            }
        }
    }

    fn take_standing(&mut self, step: &Step, ticket: Ticket, answer: Result<Answer, Failure>) {
        let account = &mut self.account;
        let Some(asked) = account.slot.take(ticket) else {
            return;
        };
        let standing = match answer {
            Ok(Answer::Account(standing)) => standing,
            Ok(_) => return,
            Err(failure) => return account.slot.fail(step.now, failure),
        };
        account.slot.succeed();
        let was_lost = account.progress.is_lost;
        let is_lost =
            account.progress.standing == Standing::SeesMore && standing == Standing::LikeStrangers;
        account.progress.is_lost = is_lost;
        account.slot.not_before = step.now.tick
            + match standing {
                _ if is_lost || standing == Standing::SeesMore => self.config.poll_every * 3,
                Standing::StrangersAreRefused => ASKS_AS_REFUSED_STRANGER_EVERY,
                _ => self.config.compare_every * 2,
            };
        if !is_lost {
            (account.progress.standing, account.worked_at) = (standing, Some(asked.at));
        }
        if was_lost && !is_lost {
            self.collections
                .values_mut()
                .for_each(Collection::list_everything);
        }
    }

    fn trust(&self, step: &Step) -> Trust {
        let mut shared = self.collections.values().filter(|it| !it.spec.is_custom);
        Trust {
            is_account_lost: self.account.progress.is_lost,
            is_account_failing: self.account.progress.standing == Standing::SeesMore
                && self.account.slot.problem.is_some(),
            account_through: match self.account.progress.standing {
                Standing::SeesMore if self.config.has_login => self.account.worked_at,
                _ => Some(step.now),
            },
            is_held: shared
                .any(|it| matches!(it.verdict(), Some(Absence::Open | Absence::Unexplained))),
        }
    }

    fn plan(&mut self, step: &mut Step) {
        if !self.config.has_login || self.collections.is_empty() {
            self.account.progress = AccountProgress::default();
        }
        let trust = self.trust(step);
        self.report_hold(step);
        for (id, collection) in &mut self.collections {
            if let Some(pending) = collection.plan(step, &mut self.routine, trust) {
                self.pending = Some((*id, pending));
                return;
            }
        }
        self.plan_account(step, trust);
        self.give_routine_turn(step);
        self.report_hold(step);
    }

    /// A subscriber's own collection holds only its own deletes, and says so on its topics.
    fn report_hold(&mut self, step: &mut Step) {
        let mut shared = self.collections.values().filter(|it| !it.spec.is_custom);
        let hold = if self.account.progress.is_lost {
            Some(Hold::Account)
        } else {
            shared
                .any(|it| it.verdict() == Some(Absence::Unexplained))
                .then_some(Hold::Vanished)
        };
        if hold != self.reported {
            self.reported = hold;
            step.actions
                .push(Action::Report(hold.map_or(Report::Released, Report::Held)));
        }
    }

    fn plan_account(&mut self, step: &mut Step, trust: Trust) {
        let slot = &mut self.account.slot;
        if !self.config.has_login || self.collections.is_empty() || slot.asked.is_some() {
            return;
        }
        let collections = self.collections.values();
        let doubted_at = collections.filter_map(Collection::needs_account_at).max();
        let is_doubted = doubted_at > trust.account_through.map(|it| it.tick);
        let is_urgent = is_doubted && !trust.is_account_lost && slot.problem.is_none();
        let rested_at = self
            .account
            .worked_at
            .map_or(Tick::ZERO, |it| it.tick + ACCOUNT_RESTS);
        if (is_urgent && step.has_come(rested_at)) || slot.is_ready(step) {
            slot.ask(step, Owner::Account, Question::Account, Urgency::Repair, 0);
        }
    }

    /// Subscribers' own collections get every other turn at most, however many there are.
    fn give_routine_turn(&mut self, step: &mut Step) {
        let trust = self.trust(step);
        while self.routine.is_free(step) {
            let has_room = |is_custom: bool| {
                let urgency = if is_custom {
                    Urgency::Custom
                } else {
                    Urgency::Background
                };
                let all = self
                    .collections
                    .values()
                    .map(|it| it.requests_under_way(urgency));
                all.sum::<usize>() < ROUTINE_AT_ONCE
            };
            let has_room = [has_room(false), has_room(true)];
            let collections = self.collections.values();
            let waiting = collections
                .filter(|it| has_room[usize::from(it.spec.is_custom)])
                .filter_map(|it| {
                    let (since, job) = it.next_routine(step, trust)?;
                    Some((it.spec.is_custom == self.was_custom, since, it.spec.id, job))
                });
            let Some((_, _, id, job)) = waiting.min() else {
                return;
            };
            let Some(collection) = self.collections.get_mut(&id) else {
                return;
            };
            if collection.take_routine_turn(step, job) {
                self.was_custom = collection.spec.is_custom;
                self.routine.take(step);
            } else {
                // It has ended a pass, which may let the views claim more.
                step.has_come(step.now.tick + Duration::from_millis(1));
            }
        }
    }
}
