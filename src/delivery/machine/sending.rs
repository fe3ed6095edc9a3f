//! The machine while all goes well: which events go next, and what an outcome leads to.

use std::sync::Arc;

use super::protocol::{FailedBatch, Now, Step, Turn, Urgency, Wait};
use super::resting::LastPost;
use super::{LogState, Machine, Phase};
use crate::delivery::batch::Batch;
use crate::delivery::failure::Failure;
use crate::model::event::{Event, Gap, Position};
use crate::model::incident::IncidentKind;
use crate::model::outcome::Outcome;
use crate::model::state::{Cause, State};
use crate::outbound::CallClass;

impl Machine {
    pub(super) fn next_while_idle(&mut self, log: LogState, now: Now) -> Step {
        self.phase = Phase::Sending;
        if log != LogState::Exhausted {
            return self.read(log, now);
        }
        self.backlog.keep_only(0);
        self.retry.take_if(|it| it.has_verdict());
        self.wait(Wait::FOR_EVENTS, now)
    }

    pub(super) fn next_while_in_flight(&mut self, log: LogState, now: Now) -> Step {
        let may_start_another = self.in_flight.posts < self.rules.pace.max_in_flight
            && self.in_flight.failure.is_none()
            && self.message.is_none()
            && !now.memory_is_tight
            && !self.subscription.expired(now.wall);
        if may_start_another {
            self.next_batch(log, now)
        } else {
            Step::AwaitPosts { or_events: false }
        }
    }

    /// Sends whatever is waiting, up to the batch size. It never waits to fill a batch, and if the
    /// store is down, what is held still goes out.
    pub(super) fn next_batch(&mut self, log: LogState, now: Now) -> Step {
        let mut size = self.rules.pace.batch_size;
        self.phase = Phase::Sending;
        if let Some(split) = self.split {
            size = size.min(split.batch_size);
            self.phase = Phase::Splitting;
        }
        let after = self.in_flight.through.unwrap_or(Position::BEFORE_HISTORY);
        let batch = self.batch(after, size, now);
        let is_full = batch.as_ref().is_some_and(|batch| {
            now.memory_is_tight
                || batch.events.len() == size
                || self.backlog.has_after(batch.last())
        });
        if !is_full && log == LogState::MayHaveMore {
            return self.read(log, now);
        }
        let Some(batch) = batch else {
            return Step::AwaitPosts { or_events: true };
        };
        // A reader goes by what comes between two marks, so nothing is in flight beside one.
        let is_mark = batch.events[0].is_resync_mark();
        if is_mark && self.in_flight.posts > 0 {
            return Step::AwaitPosts { or_events: false };
        }
        if self.rules.pace.max_in_flight == 1 || self.is_failing() || is_mark {
            return self.post(batch, self.call_class());
        }
        // An older version that arrives late, or is retried, would take the place of the newer.
        let versions = self.in_flight.versions.get_or_insert_default();
        let supersedes =
            |event: &Arc<Event>| versions.may_be_superseded_by(event, self.rules.unnamed);
        if batch.events.iter().any(supersedes) {
            return Step::AwaitPosts { or_events: false };
        }
        for event in &batch.events {
            versions.add_perhaps(event);
        }
        self.in_flight.posts += 1;
        self.in_flight.through = Some(batch.last());
        let mut class = CallClass::Extra;
        if self.in_flight.own_post.is_none() {
            self.in_flight.own_post = Some(batch.first());
            class = CallClass::Healthy;
        }
        Step::StartPost { batch, class }
    }

    pub(super) fn post(&mut self, batch: Batch, class: CallClass) -> Step {
        self.in_flight.posts += 1;
        Step::Post { batch, class }
    }

    pub(super) fn call_class(&self) -> CallClass {
        if self.is_failing() && self.retry.as_ref().is_none_or(|retry| retry.may_hang()) {
            CallClass::Failing
        } else {
            CallClass::Healthy
        }
    }

    /// Returns a step if the outcome calls for a particular one.
    pub(super) fn posted(
        &mut self,
        batch: Batch,
        result: Result<(), Failure>,
        turn: &mut Turn,
    ) -> Option<Step> {
        self.in_flight.posts -= 1;
        self.last_post = Some(match result {
            Ok(()) => LastPost::Delivered(turn.now.wall),
            Err(_) => LastPost::Failed(turn.now.wall),
        });
        if let Err(failure) = &result {
            self.trail
                .single(&batch, turn.now.wall, Some(failure.error.clone()));
            turn.checkpoint(Urgency::Soon);
        }
        self.in_flight
            .own_post
            .take_if(|first| *first == batch.first());
        match self.phase {
            Phase::Probing => return self.probed(batch, result, turn),
            Phase::RetryingSetAside => return Some(self.retried_set_aside(batch, result, turn)),
            _ => {}
        }
        match result {
            Ok(()) => {
                self.retry = None;
                self.delivered(&batch, turn);
            }
            Err(failure) => self.keep_first_failure(FailedBatch { batch, failure }),
        }
        if self.in_flight.posts > 0 {
            return None;
        }
        self.in_flight.through = None;
        self.in_flight.versions = None;
        let failed = self.in_flight.failure.take()?;
        self.failed(*failed, turn)
    }

    /// The earliest in the log, unless one of them ends the subscription.
    fn keep_first_failure(&mut self, failed: FailedBatch) {
        let rank = |it: &FailedBatch| (it.failure.outcome != Outcome::Gone, it.batch.first());
        let known = self.in_flight.failure.as_deref();
        if known.is_none_or(|known| rank(&failed) < rank(known)) {
            self.in_flight.failure = Some(Box::new(failed));
        }
    }

    pub(super) fn delivered(&mut self, batch: &Batch, turn: &mut Turn) {
        self.backlog.remove(batch);
        if let Some(gap) = batch.gap {
            self.note_gap_told(gap);
        }
        let replay = Position::START..=self.subscription.sent_again_through();
        self.trail.delivered(batch, turn.now.wall, &self.backlog);
        let positions = batch.events.iter().map(|event| event.position);
        let replayed = positions.filter(|it| replay.contains(it));
        self.made_up.extend(replayed.map(Gap::only));
        let cursor = self.backlog.cursor();
        self.split.take_if(|split| split.through <= cursor);
        if let Some(versions) = &mut self.in_flight.versions {
            versions.forget_through(cursor);
        }
        self.subscription.progress.last_delivery_at = Some(turn.now.wall);
        self.update_cursor(turn);
        self.change_state(Cause::Delivered, turn);
    }

    pub(super) fn change_state(&mut self, cause: Cause, turn: &mut Turn) {
        let before = self.state();
        let progress = &mut self.subscription.progress;
        progress.health = progress.health.after(cause);
        let state = progress.health.state;
        if state == before {
            return;
        }
        turn.checkpoint(Urgency::Now);
        if state == State::Active {
            if before != State::Updated {
                turn.record(IncidentKind::History, "active again");
            }
        } else if let Some(failure) = progress.failures.last() {
            let line = format!("now {state}: {}", failure.error);
            turn.record(IncidentKind::History, line);
        }
    }
}
