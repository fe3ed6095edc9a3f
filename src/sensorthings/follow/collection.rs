//! One collection: its ledger, its views, and the order in which its jobs ask.
//!
//! `scanning` has what all listings share. `polling`, `surveying`, `comparing` and `confirming` are
//! the jobs, and `serving` has the views' share of the work.

mod comparing;
mod confirming;
mod polling;
mod scanning;
mod serving;
mod surveying;

use std::collections::BTreeMap;

use self::comparing::Comparisons;
use self::confirming::Confirmation;
use self::polling::Polls;
use self::scanning::Scanned;
use self::serving::Reviewing;
use self::surveying::Surveys;
use super::excerpt::Excerpt;
use super::keys::{Key, KeyRange, KeyRanges};
use super::ledger::{Block, Directory, Revision, Summary};
use super::pace::{Routine, Slot, Step};
use super::progress::{Checked, CollectionProgress, RequestProblem};
use super::protocol::{
    Action, Answer, CollectionSpec, Failure, Input, Job, Moment, Owner, Question, Read, Tick,
    Ticket, Urgency,
};
use super::view::View;
use crate::model::sensorthings::EntityId;
use crate::model::sent::QueryId;

/// The jobs that only look whether anything has happened.
const ROUTINE: [Job; 7] = [
    Job::Poll,
    Job::Inserts,
    Job::Newest,
    Job::Deletes,
    Job::Deep,
    Job::Old,
    Job::Witness,
];

/// What the publisher as a whole allows.
#[derive(Clone, Copy)]
pub struct Trust {
    pub is_account_lost: bool,
    /// Its check is needed, and gets no answer.
    pub is_account_failing: bool,
    /// When the account was last seen to work, if a wrong password would not show otherwise. Else now.
    pub account_through: Option<Moment>,
    /// A collection that all share has lost its newest entities.
    pub is_held: bool,
}

impl Trust {
    fn has_account_at(self, tick: Tick) -> bool {
        !self.is_account_lost && self.account_through.is_some_and(|it| it.tick >= tick)
    }
}

/// What the store has been asked to do.
pub enum Pending {
    Merge(Box<Scanned>),
    Confirmation(KeyRange),
    Review(Reviewing),
    Append(QueryId),
}

pub struct Collection {
    pub spec: CollectionSpec,
    pub progress: CollectionProgress,
    pub directory: Directory,
    pub views: BTreeMap<QueryId, View>,
    slots: [Slot; Job::OF_COLLECTION.len()],
    polls: Polls,
    surveys: Surveys,
    comparisons: Comparisons,
    confirmation: Confirmation,
    /// Views wait for the content of these keys.
    awaited: KeyRanges,
    repair_rests_until: Tick,
    /// What the ledger has all of.
    checked: Checked,
    /// Its next `through`, and when that was found. It counts once the account has worked since.
    unvouched: Option<(Option<Moment>, Tick)>,
}

impl Collection {
    pub fn new(
        spec: CollectionSpec,
        progress: CollectionProgress,
        summaries: Vec<Summary>,
    ) -> Self {
        Self {
            spec,
            progress,
            directory: Directory::of(summaries),
            views: BTreeMap::new(),
            slots: Default::default(),
            polls: Polls::default(),
            surveys: Surveys::default(),
            comparisons: Comparisons::default(),
            confirmation: Confirmation::default(),
            awaited: KeyRanges::default(),
            repair_rests_until: Tick::ZERO,
            checked: Checked::default(),
            unvouched: None,
        }
    }

    fn slot(&mut self, job: Job) -> &mut Slot {
        &mut self.slots[job as usize]
    }

    fn is_ready(&self, step: &mut Step, job: Job) -> bool {
        self.slots[job as usize].is_ready(step)
    }

    /// Those of the jobs that topics depend on come first.
    pub fn problem(&self) -> Option<&RequestProblem> {
        self.slots.iter().find_map(|slot| slot.problem.as_ref())
    }

    fn ask(&mut self, step: &mut Step, job: Job, question: Question, urgency: Urgency) {
        let owner = Owner::Collection(self.spec.id, job);
        let is_apart = self.spec.is_custom || self.slots[job as usize].problem.is_some();
        let urgency = match urgency {
            Urgency::Repair | Urgency::Background if is_apart => Urgency::Custom,
            Urgency::Poll if self.spec.is_custom => Urgency::Custom,
            urgency => urgency,
        };
        let revision = self.progress.revision;
        self.slot(job).ask(step, owner, question, urgency, revision);
    }

    fn has_looked(&self) -> bool {
        self.directory.at(Key::MAX).is_seen()
    }

    /// Starts all that need not wait for a routine turn.
    pub fn plan(
        &mut self,
        step: &mut Step,
        routine: &mut Routine,
        trust: Trust,
    ) -> Option<Pending> {
        if let Some(view) = self.judge_answers(step, trust) {
            return Some(Pending::Append(view));
        }
        self.plan_witness(step);
        self.plan_opening(step, trust);
        self.start_topics(step);
        if self.has_looked() {
            self.plan_poll(step, routine);
            self.plan_repair(step);
            self.plan_comparisons(step, trust);
            self.plan_surveys(step);
            self.forget_oldest(step);
        }
        if let Some(pending) = self.plan_confirmation(step, trust) {
            return Some(pending);
        }
        match trust.is_account_lost {
            true => self.unvouched = None,
            false => self.credit(step, trust),
        }
        self.plan_views(step)
    }

    /// The job that has waited longest for a routine turn, and since when.
    pub fn next_routine(&self, step: &mut Step, trust: Trust) -> Option<(Tick, Job)> {
        if !self.has_looked() {
            return None;
        }
        let due = ROUTINE.into_iter().filter_map(|job| {
            let slot = &self.slots[job as usize];
            let due = match job {
                _ if slot.asked.is_some() => None,
                Job::Poll => self.routine_poll_at(step),
                Job::Newest | Job::Deep if !self.may_compare(trust) => None,
                Job::Deep | Job::Old => self.has_older_entities(job).then_some(Tick::ZERO),
                Job::Witness => self.needs_witness().then_some(Tick::ZERO),
                _ => Some(Tick::ZERO),
            };
            let due = due?.max(slot.not_before);
            step.has_come(due).then_some((due, job))
        });
        due.min()
    }

    /// False if it had nothing to ask after all.
    pub fn take_routine_turn(&mut self, step: &mut Step, job: Job) -> bool {
        match job {
            Job::Poll => self.poll(step, Urgency::Background),
            Job::Inserts | Job::Deletes => self.survey(step, job, Urgency::Background),
            Job::Witness => self.ask_for_witness(step, Urgency::Background),
            _ => self.compare(step, job, Urgency::Background),
        }
        self.slot(job).asked.is_some()
    }

    pub fn requests_under_way(&self, urgency: Urgency) -> usize {
        let asked = self.slots.iter().filter_map(|slot| slot.asked.as_ref());
        asked.filter(|asked| asked.urgency == urgency).count()
    }

    /// After a time in which anything may have happened.
    pub fn resume(&mut self) {
        let of_views = self.views.values_mut().map(|view| &mut view.slot);
        self.slots
            .iter_mut()
            .chain(of_views)
            .for_each(Slot::retry_now);
        self.polls.is_urgent = true;
        self.slot(Job::Inserts).not_before = Tick::ZERO;
        self.catch_up();
    }

    pub fn take_answer(
        &mut self,
        step: &mut Step,
        job: Job,
        ticket: Ticket,
        answer: Result<Answer, Failure>,
    ) -> Option<Pending> {
        let asked = self.slot(job).take(ticket)?;
        let answer = match answer {
            Ok(answer) => answer,
            Err(failure) => {
                self.fail(step, job, &asked, failure);
                return None;
            }
        };
        let had_failed = self.slot(job).problem.is_some();
        self.slot(job).succeed();
        if had_failed && job == Job::Poll {
            self.note_recovery(step);
        }
        match answer {
            Answer::Listed(page) => return self.take_page(step, job, asked, page),
            Answer::Counted(count) => self.take_count(step, job, &asked, count),
            Answer::Newest(row) => self.take_witness(step, row),
            Answer::Explained(is_explained) => self.take_explanation(is_explained),
            Answer::Fetched(_) | Answer::Account(_) => {}
        }
        None
    }

    fn read(&self, step: &mut Step, keys: KeyRanges, ids: Vec<EntityId>, views: Vec<QueryId>) {
        step.actions.push(Action::Read(Read {
            collection: self.spec.id,
            keying: self.progress.keying,
            keys,
            ids,
            views,
        }));
    }

    pub fn take_result(&mut self, step: &mut Step, pending: Pending, result: Input) {
        match (pending, result) {
            (Pending::Merge(scanned), Input::Read(blocks, _)) => self.merge(step, *scanned, blocks),
            (Pending::Confirmation(range), Input::Read(blocks, _)) => {
                self.confirm(step, range, &blocks)
            }
            (Pending::Review(reviewing), Input::Read(blocks, sent)) => {
                self.review(step, reviewing, blocks, &sent)
            }
            (Pending::Append(id), Input::Appended { stored, rejected }) => {
                if let Some(view) = self.views.get_mut(&id) {
                    view.take_appended(step, stored, rejected);
                }
            }
            _ => unreachable!("the store answers what it was asked"),
        }
    }

    fn excerpt(&self, keys: &KeyRanges, blocks: Vec<Block>) -> Excerpt {
        let ranges = keys.ranges().iter();
        Excerpt::new(ranges.flat_map(|range| self.directory.over(*range)), blocks)
    }

    fn write(&mut self, step: &mut Step, excerpt: Excerpt) {
        let blocks = excerpt.into_changes(step.config.sizes.block, self.settled_through());
        self.write_blocks(step, blocks);
    }

    fn write_blocks(&mut self, step: &mut Step, blocks: Vec<Block>) {
        if !blocks.is_empty() {
            self.directory.replace(&blocks);
            step.actions.push(Action::Write(self.spec.id, blocks));
        }
    }

    /// No view and no answer still needs the tombstones up to this.
    fn settled_through(&self) -> Revision {
        let views = self.views.values().filter(|view| !view.routes.is_empty());
        let asked = self.slots.iter().filter_map(|slot| slot.asked.as_ref());
        let revisions = views
            .map(|view| view.stored_passed_on)
            .chain(asked.map(|it| it.revision));
        revisions.min().unwrap_or(self.progress.revision)
    }

    /// What the jobs have found counts once all that it made due has been listed.
    fn credit(&mut self, step: &Step, trust: Trust) {
        let due = &self.progress.due;
        let is_repairing = self.slots[Job::Repair as usize].asked.is_some();
        if is_repairing
            || !self.awaited.is_empty()
            || !due.ids.is_empty()
            || !due.content.is_empty()
        {
            return;
        }
        let through = self
            .polls
            .last_sound
            .min(self.surveys.inserts_found_through);
        self.unvouched.get_or_insert((through, step.now.tick));
        if let Some((through, _)) = self.unvouched.take_if(|(_, at)| trust.has_account_at(*at)) {
            self.checked.through = through.map(Moment::seen_through);
            self.credit_inventory(through);
        }
        self.credit_comparisons();
    }
}
