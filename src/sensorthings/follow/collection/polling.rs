//! The newest end of a collection: the poll for new entities, and the first look for new topics.

use std::collections::VecDeque;
use std::time::Duration;

use super::scanning::{Outcome, Reach, level_of};
use super::{Collection, Trust};
use crate::sensorthings::follow::keys::{Key, KeyRange, Keying};
use crate::sensorthings::follow::merge::Known;
use crate::sensorthings::follow::pace::{REST_FACTOR, Routine, Step};
use crate::sensorthings::follow::progress::ServedBy;
use crate::sensorthings::follow::protocol::{
    Depth, Failure, Job, Listing, Moment, Question, Tick, Urgency,
};
use crate::sensorthings::follow::scope::Level;
use crate::sensorthings::odata::Direction;

/// Those who subscribe at a publisher with a broker expect a broker's speed.
const PROMPT_POLL: Duration = Duration::from_secs(2);
const AFTER_HINT: Duration = Duration::from_millis(250);
/// Each return of the API makes the hub compare at once, which one that keeps failing cannot take.
const RECOVERS_AT_MOST_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Polls {
    under_way: Option<Poll>,
    opening: Option<Opening>,
    began_at: Tick,
    rests_until: Tick,
    pub is_urgent: bool,
    pub is_hinted: bool,
    /// When the latest that has ended began, and the latest that can be believed.
    pub last: Option<Tick>,
    pub last_sound: Option<Moment>,
    /// How many topics have arrived, and how many of them before a poll that has ended.
    pub arrivals: u64,
    pub polled_arrivals: u64,
    pub arrived_at: Tick,
    recovered_at: Option<Tick>,
    /// When a comparison last came upon new entities with unlisted keys below them.
    pub overtaken_at: Option<Tick>,
}

struct Poll {
    began: Moment,
    from: Key,
    next: Key,
    arrivals: u64,
    revision: u64,
    is_sound: bool,
    /// Every block was read for all topics.
    is_for_all: bool,
    has_missing: bool,
    absences: usize,
    rows: usize,
    took: Duration,
    /// The highest keys that it has listed, and the highest that the ledger had before.
    newest: VecDeque<Key>,
    known: VecDeque<Known>,
}

struct Opening {
    level: Level,
    arrivals: u64,
    next: Key,
    rows: usize,
    /// The newest entities have been read.
    is_halfway: bool,
}

impl Collection {
    fn has_polled_view(&self) -> bool {
        self.views
            .values()
            .any(|it| it.served_by == ServedBy::Polling)
    }

    pub(super) fn poll_every(&self, step: &Step) -> Duration {
        let config = step.config;
        match self.has_polled_view() {
            true if config.has_broker => config.poll_every.min(PROMPT_POLL),
            true => config.poll_every,
            false if self.spec.is_observations => config.poll_every,
            false => config.compare_every,
        }
    }

    /// Shared Observations are polled on time. Other collections take turns.
    fn is_polled_on_time(&self) -> bool {
        self.spec.is_observations && !self.spec.is_custom
    }

    pub(super) fn routine_poll_at(&self, step: &Step) -> Option<Tick> {
        let due = self.polls.began_at + self.poll_every(step);
        (!self.is_polled_on_time()).then_some(due.max(self.polls.rests_until))
    }

    pub(super) fn plan_poll(&mut self, step: &mut Step, routine: &mut Routine) {
        if !self.is_ready(step, Job::Poll) {
            return;
        }
        let polls = &self.polls;
        let is_awaited = polls.arrivals > polls.polled_arrivals;
        let has_heard = self
            .views
            .values()
            .any(|it| !it.before_poll.keys.is_empty());
        let due = if is_awaited || polls.is_urgent || polls.under_way.is_some() {
            Tick::ZERO
        } else if polls.is_hinted {
            (polls.began_at + AFTER_HINT).max(polls.rests_until)
        } else if self.is_polled_on_time() {
            polls.began_at + self.poll_every(step)
        } else if has_heard {
            (polls.began_at + step.config.poll_every).max(polls.rests_until)
        } else {
            return;
        };
        if step.has_come(due) {
            routine.note_poll(step);
            self.poll(
                step,
                if is_awaited {
                    Urgency::Begin
                } else {
                    Urgency::Poll
                },
            );
        }
    }

    fn poll_depth(&self) -> Depth {
        if self.spec.is_observations {
            Depth::Ids
        } else {
            Depth::Content
        }
    }

    pub(super) fn poll(&mut self, step: &mut Step, urgency: Urgency) {
        // One that has failed from the start begins anew, and so speaks of a later time.
        if self
            .polls
            .under_way
            .as_ref()
            .is_none_or(|poll| poll.next == poll.from)
        {
            self.begin_poll(step);
        }
        let next = self
            .polls
            .under_way
            .as_ref()
            .map_or(Key::MIN, |poll| poll.next);
        let listing = Listing {
            depth: self.poll_depth(),
            direction: Direction::Ascending,
            limit: step.config.sizes.page + 1,
        };
        if let Some(question) =
            self.listing(step, &KeyRange::from(next).into(), Reach::Seen, listing)
        {
            self.ask(step, Job::Poll, question, urgency);
        }
    }

    fn begin_poll(&mut self, step: &Step) {
        for view in self.views.values_mut() {
            let heard = std::mem::take(&mut view.before_poll);
            view.in_poll.add_all(&heard);
        }
        let polls = &mut self.polls;
        (polls.is_urgent, polls.is_hinted) = (false, false);
        polls.began_at = step.now.tick;
        polls.under_way = Some(Poll {
            began: step.now,
            from: self.progress.anchor,
            next: self.progress.anchor,
            arrivals: polls.arrivals,
            revision: self.progress.revision,
            is_sound: true,
            is_for_all: true,
            has_missing: false,
            absences: 0,
            rows: 0,
            took: Duration::ZERO,
            newest: VecDeque::new(),
            known: VecDeque::new(),
        });
    }

    pub(super) fn restart_polls(&mut self) {
        self.progress.anchor = Key::MIN;
        self.polls.under_way = None;
        self.polls.opening = None;
        self.polls.is_urgent = true;
    }

    pub(super) fn note_recovery(&mut self, step: &Step) {
        let recovered_at = self.polls.recovered_at;
        if recovered_at.is_none_or(|at| step.now.tick >= at + RECOVERS_AT_MOST_EVERY) {
            self.polls.recovered_at = Some(step.now.tick);
            self.resume();
        }
    }

    /// Other entities change more often than they are created, so their whole newest page is read.
    fn overlap(&self, step: &Step) -> usize {
        let sizes = step.config.sizes;
        if self.spec.is_observations {
            sizes.overlap
        } else {
            sizes.fetch.max(sizes.overlap)
        }
    }

    pub(super) fn take_polled(&mut self, step: &mut Step, outcome: Outcome) {
        let (overlap, keying) = (self.overlap(step), self.progress.keying);
        let Some(mut poll) = self.polls.under_way.take() else {
            return;
        };
        if let Question::List(_, selection, _) = &outcome.asked.question {
            poll.is_for_all &= level_of(selection) == self.progress.scope.level();
        }
        poll.is_sound &= outcome.is_sound;
        poll.absences += outcome.findings.absences;
        poll.rows += outcome.rows.len();
        poll.took += outcome.took;
        poll.has_missing |= outcome.findings.known.iter().any(|known| !known.is_there);
        poll.newest.extend(
            outcome
                .rows
                .iter()
                .filter_map(|row| keying.key_of(&row.id, row.time)),
        );
        poll.newest
            .drain(..poll.newest.len().saturating_sub(overlap));
        poll.known.extend(outcome.findings.known);
        poll.known
            .drain(..poll.known.len().saturating_sub(step.config.sizes.wholesale));
        match outcome.covered.span().map(|span| span.last.checked_add(1)) {
            Some(None) => self.end_poll(step, poll),
            next => {
                poll.next = next.flatten().unwrap_or(poll.next);
                self.polls.under_way = Some(poll);
            }
        }
    }

    fn end_poll(&mut self, step: &mut Step, mut poll: Poll) {
        self.polls.last = Some(poll.began.tick);
        self.polls.polled_arrivals = self.polls.polled_arrivals.max(poll.arrivals);
        self.polls.rests_until = step.now.tick + poll.took * REST_FACTOR;
        for view in self.views.values_mut() {
            let heard = std::mem::take(&mut view.in_poll);
            self.awaited.add_all(&heard.doubted);
            view.next.add_all(&heard);
            view.limit_memory();
        }
        if poll.absences > 0 || self.progress.vanished.is_none() {
            self.look_for_vanishing(step, poll.known.make_contiguous());
        }
        // An absence may be the first sign that the publisher hides new entities too.
        if !poll.is_sound || poll.absences > 0 {
            return;
        }
        self.polls.last_sound = Some(poll.began);
        if poll.from == Key::MIN && poll.is_for_all && self.directory.all().all(|it| it.is_seen()) {
            self.take_whole_listing(step, poll.began);
            if self.poll_depth() == Depth::Content {
                self.take_whole_comparison(step, poll.began, poll.revision, poll.rows);
            }
        }
        self.move_anchor(step, &poll);
    }

    fn move_anchor(&mut self, step: &Step, poll: &Poll) {
        if self.progress.keying == Keying::Same {
            return;
        }
        if poll.newest.len() == self.overlap(step) {
            if poll.newest[0] > self.progress.anchor {
                self.surveys.take_over_from_poll(poll.began);
            }
            self.progress.anchor = poll.newest[0];
        } else if !poll.has_missing
            && let Some(below) = poll.from.checked_sub(1)
        {
            let block = self.directory.at(below);
            if block.is_seen() {
                self.progress.anchor = block.range.first;
                // Until the next poll, those keys were last seen by a survey.
                self.polls.last_sound = self
                    .polls
                    .last_sound
                    .min(self.surveys.inserts_found_through);
            }
        }
    }

    pub(super) fn plan_opening(&mut self, step: &mut Step, trust: Trust) {
        let level = self.progress.scope.level();
        if self.progress.opened >= level || !self.is_ready(step, Job::Open) {
            return;
        }
        // What the account cannot see would come as new once it can.
        if trust.is_account_lost || trust.is_account_failing {
            return self.fail_opening(step, "the hub cannot make sure that its account works");
        }
        if !trust.has_account_at(self.polls.arrived_at) {
            return;
        }
        let most = step.config.sizes.newest.min(self.depth(step));
        let opening = self.polls.opening.take().filter(|it| it.level == level);
        let opening = self.polls.opening.insert(opening.unwrap_or(Opening {
            level,
            arrivals: self.polls.arrivals,
            next: Key::MAX,
            rows: 0,
            is_halfway: false,
        }));
        let listing = Listing {
            depth: Depth::Content,
            direction: Direction::Descending,
            limit: match opening.is_halfway {
                true => step.config.sizes.overlap,
                false => most - opening.rows.min(most - 1),
            },
        };
        let keys = KeyRange::through(opening.next).into();
        if let Some(question) = self.listing(step, &keys, Reach::Scope, listing) {
            self.ask(step, Job::Open, question, Urgency::Begin);
        }
    }

    fn fail_opening(&mut self, step: &mut Step, reason: &str) {
        let failure = Failure {
            reason: reason.to_owned(),
            is_permanent: false,
        };
        self.slot(Job::Open).fail(step.now, failure);
        self.count_failed_start(step, Job::Open);
        step.has_come(self.slot(Job::Open).not_before);
    }

    pub(super) fn take_opened(&mut self, step: &mut Step, outcome: &Outcome) {
        if !outcome.is_sound {
            return self.fail_opening(step, "the publisher shows none of the entities that it had");
        }
        let Some(mut opening) = self.polls.opening.take() else {
            return;
        };
        let is_first = self.progress.opened == Level::UNSEEN;
        if self.progress.anchor == Key::MAX
            && let Some(span) = outcome.covered.span()
        {
            self.progress.anchor = span.first;
        }
        opening.rows += outcome.rows.len();
        let has_enough = opening.rows >= step.config.sizes.newest.min(self.depth(step));
        match outcome.next_below().filter(|_| !opening.is_halfway) {
            Some(next) if !has_enough => opening.next = next,
            // An import with its own ids lies far above those that the publisher gives out. This
            // finds the end of those, before new ones are taken for old.
            Some(next) if self.progress.keying == Keying::Id && next > 0 => {
                (opening.next, opening.is_halfway) = (next / 2, true);
            }
            _ => {
                self.progress.opened = opening.level;
                if !opening.is_halfway && outcome.next_below().is_none() {
                    self.progress.complete = opening.level;
                }
                if is_first {
                    self.polls.polled_arrivals = opening.arrivals;
                    self.polls.began_at = step.now.tick;
                }
                return;
            }
        }
        self.polls.opening = Some(opening);
    }
}
