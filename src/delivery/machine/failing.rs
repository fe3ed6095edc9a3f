//! The machine while a batch is not getting through: retries, probes and setting aside.
//! `RetryState` has the rules, and the reasons for them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::protocol::{FailedBatch, Note, Now, Removal, Step, StoreStep, Turn, Urgency};
use super::retry::{Remedy, RetryState};
use super::versions::Versions;
use super::{LogState, Machine, Phase, Split};
use crate::delivery::batch::Batch;
use crate::delivery::failure::Failure;
use crate::model::event::{Event, Position};
use crate::model::incident::IncidentKind;
use crate::model::outcome::Outcome;
use crate::model::state::{Cause, State};
use crate::model::subscription::FailedAttempt;
use crate::outbound::CallClass;

const FAILURES_KEPT: usize = 10;
const LEAST_PAUSE_WHILE_DISABLED: Duration = Duration::from_secs(15);

impl Machine {
    /// After a backoff: the same batch again, or a probe.
    pub(super) fn next_attempt(&mut self, log: LogState, now: Now) -> Step {
        let health = self.subscription.progress.health;
        let retry_for = self.rules.retry_for;
        let after_failure = health.after(Cause::Failed(now.wall, retry_for));
        let length = self.retry_length(now);
        let Some(retry) = &mut self.retry else {
            return self.next_batch(log, now);
        };
        let is_alive = health.state != State::Disabled;
        let would_disable = is_alive && after_failure.state == State::Disabled;
        let is_last_chance = would_disable || (is_alive && retry.is_overdue(retry_for, now.wall));
        if would_disable {
            retry.begin_last_round();
        }
        let probe = retry.probe_distance(is_last_chance).map(|it| length + it);

        let needed = probe.unwrap_or(length - 1);
        if self.backlog.get(needed).is_none() && log != LogState::Exhausted {
            return self.read(log, now);
        }
        let is_past_history =
            self.is_in_history() && self.backlog.overtaking().nth(needed).is_none();
        let may_be_overtaken = self.backlog.overtaking().nth(length - 1).is_some();
        // A replay might pass over the live event, and over the versions that follow it.
        if probe.is_some() && is_past_history && may_be_overtaken && self.replay.is_none() {
            let after = self.subscription.waiting_after();
            let load = StoreStep::LoadLiveEvents {
                after,
                probe: needed,
            };
            return self.ask_store(load.into(), log, now);
        }
        self.attempt(probe, &[], log, now)
    }

    fn retry_length(&self, now: Now) -> usize {
        let failed = self.retry.as_ref().map_or(1, |it| it.batch_length);
        let length = failed.min(self.rules.pace.batch_size);
        match now.memory_is_tight {
            true => length.min(self.backlog.len()),
            false => length,
        }
    }

    /// `probe` counts through the backlog, and on through the live events that follow a history.
    pub(super) fn attempt(
        &mut self,
        probe: Option<usize>,
        live: &[Arc<Event>],
        log: LogState,
        now: Now,
    ) -> Step {
        let length = self.retry_length(now);
        let event_at = |index| self.backlog.overtaking().chain(live).nth(index).cloned();
        let mut event = probe.and_then(event_at);
        if let Some(retry) = &mut self.retry {
            retry.attempt_started_at = Some(now.wall);
            if probe.is_some() && event.is_none() && !retry.is_last_round() {
                retry.probe_nearest();
                event = event_at(length);
            }
        }
        if let Some(event) = event {
            let missed = self.backlog.missed_before(event.position);
            let batch = Batch {
                missed,
                ..Batch::of(event)
            };
            self.phase = Phase::Probing;
            return self.post(batch, self.call_class());
        }
        let Some(batch) = self.batch(Position::BEFORE_HISTORY, length, now) else {
            return self.next_while_idle(log, now);
        };
        self.phase = Phase::Retrying;
        self.post(batch, self.call_class())
    }

    /// Acts on a failure of the batch at the front.
    pub(super) fn failed(&mut self, failed: FailedBatch, turn: &mut Turn) -> Option<Step> {
        if failed.failure.outcome == Outcome::Gone {
            return Some(self.remove(Removal::Gone(failed.failure.error)));
        }
        let failing_since = self.subscription.progress.health.failing_since;
        let first_failure = || Box::new(RetryState::resumed(failing_since, turn.now.wall));
        let retry = self.retry.get_or_insert_with(first_failure);
        match retry.failed(failed.batch.events.len(), &failed.failure) {
            Remedy::Retry => {}
            Remedy::Split(batch_size) => {
                **retry = RetryState::new(batch_size, turn.now.wall);
                self.split = Some(Split {
                    batch_size,
                    through: failed.batch.last(),
                });
            }
            Remedy::SetAside => {
                let history = self.subscription.progress.unsent_history();
                let step = StoreStep::SetAside {
                    stands_through: history.map(|it| it.rows_stand_through()),
                    event: Arc::clone(&failed.batch.events[0]),
                    error: failed.failure.error.clone(),
                };
                self.phase = Phase::SettingAside(Box::new(failed));
                return Some(step.into());
            }
        }
        self.back_off(failed, turn);
        None
    }

    pub(super) fn probed(
        &mut self,
        batch: Batch,
        result: Result<(), Failure>,
        turn: &mut Turn,
    ) -> Option<Step> {
        let mut may_probe_at_once = false;
        if let Some(retry) = &mut self.retry {
            retry.probed(&result, turn.now.wall);
            may_probe_at_once = retry.has_more_in_last_round();
        }
        match result {
            Ok(()) if self.is_due_again(&batch.events[0]) => {
                self.delivered_out_of_turn(&batch, turn);
                self.change_state(Cause::Delivered, turn);
            }
            Ok(()) => self.delivered(&batch, turn),
            Err(failure) if failure.outcome == Outcome::Gone => {
                return Some(self.remove(Removal::Gone(failure.error)));
            }
            Err(failure) if may_probe_at_once && failure.retry_after.is_none() => {}
            Err(failure) => self.back_off(FailedBatch { batch, failure }, turn),
        }
        None
    }

    /// Whether an accepted probe has to be sent again in its turn.
    fn is_due_again(&self, event: &Event) -> bool {
        let is_ahead_of_history = self.is_in_history() && !event.position.is_in_history();
        let overtaken = Versions::from_iter(self.backlog.before(event.position));
        is_ahead_of_history || overtaken.may_be_superseded_by(event, self.rules.unnamed)
    }

    fn delivered_out_of_turn(&mut self, batch: &Batch, turn: &mut Turn) {
        self.trail.single(batch, turn.now.wall, None);
        self.subscription.progress.last_delivery_at = Some(turn.now.wall);
        turn.checkpoint(Urgency::Soon);
    }

    fn back_off(&mut self, failed: FailedBatch, turn: &mut Turn) {
        let chance = self.chance(turn.now);
        let was_disabled = self.state() == State::Disabled;
        let mut attempt_started_at = turn.now.wall;
        if let Some(retry) = &mut self.retry {
            let asked = failed.failure.retry_after.unwrap_or_default();
            let mut pause = retry.backoff.next_wait_with(chance).max(asked);
            if was_disabled {
                pause = pause.max(LEAST_PAUSE_WHILE_DISABLED);
            }
            let until = turn.now.instant + pause;
            self.phase = Phase::BackingOff { until };
            // The batch, and the nearest event to probe with.
            self.backlog.keep_only(retry.batch_length + 1);
            attempt_started_at = retry.attempt_started_at.unwrap_or(attempt_started_at);
        }
        self.note_failure(failed, turn);
        // Counted from its start, so that only an attempt that began as the last one can disable.
        self.change_state(
            Cause::Failed(attempt_started_at, self.rules.retry_for),
            turn,
        );
        if self.state() == State::Disabled && !was_disabled {
            turn.notes.push(Note::Disabled);
        }
    }

    /// Between 0 and 1, and different for subscriptions that fail at the same moment.
    fn chance(&self, now: Now) -> f64 {
        let mut hasher = DefaultHasher::new();
        (self.subscription.id, now.wall.0).hash(&mut hasher);
        hasher.finish() as f64 / u64::MAX as f64
    }

    fn note_failure(&mut self, FailedBatch { batch, failure }: FailedBatch, turn: &mut Turn) {
        let next_attempt_at = match self.phase {
            Phase::BackingOff { until } => Some(turn.now.wall.plus(until - turn.now.instant)),
            _ => None,
        };
        let failures = &mut self.subscription.progress.failures;
        failures.push(FailedAttempt {
            at: turn.now.wall,
            position: batch.first(),
            error: failure.error,
            retry_after: failure.retry_after.map(|asked| turn.now.wall.plus(asked)),
            next_attempt_at,
        });
        failures.drain(..failures.len().saturating_sub(FAILURES_KEPT));
        self.update_cursor(turn);
    }

    fn end_setting_aside(&mut self) -> FailedBatch {
        match std::mem::replace(&mut self.phase, Phase::Sending) {
            Phase::SettingAside(failed) => *failed,
            phase => unreachable!("nothing was being set aside while {phase:?}"),
        }
    }

    pub(super) fn was_set_aside(&mut self, turn: &mut Turn) {
        let mut failed = self.end_setting_aside();
        let event = failed.batch.first().describe();
        let error = &failed.failure.error;
        let detail = format!("set aside {event}: {error}");
        turn.record(IncidentKind::SetAside, detail);
        let retry = self.retry.take();
        self.retry = retry
            .and_then(|it| it.for_next_event(turn.now.wall))
            .map(Box::new);
        // The subscriber has still to hear of a gap before this event.
        failed.batch.gap = None;
        failed.batch.missed = None;
        self.backlog.remove(&failed.batch);
        self.note_failure(failed, turn);
    }

    pub(super) fn no_room_to_set_aside(&mut self, turn: &mut Turn) {
        let mut failed = self.end_setting_aside();
        failed.failure.error +=
            "; the event cannot be set aside, because HUB_MAX_SET_ASIDE others are";
        if let Some(retry) = &mut self.retry {
            retry.no_room_to_set_aside = true;
        }
        self.back_off(failed, turn);
    }

    pub(super) fn retry_set_aside(
        &mut self,
        event: Option<Arc<Event>>,
        turn: &mut Turn,
    ) -> Option<Step> {
        let Some(event) = event else {
            self.subscription.retry_set_aside = false;
            self.end_needless_replay(turn);
            return None;
        };
        Some(self.post(Batch::of(event), CallClass::Failing))
    }

    /// A failure puts the event back, and does not count against the subscription.
    pub(super) fn retried_set_aside(
        &mut self,
        batch: Batch,
        result: Result<(), Failure>,
        turn: &mut Turn,
    ) -> Step {
        match (&result, &mut self.replay) {
            (Ok(()), Some(replay)) => replay.sent.add(&batch.events[0]),
            (Err(failure), Some(replay)) if failure.outcome == Outcome::Timeout => {
                replay.sent.add_perhaps(&batch.events[0]);
            }
            _ => {}
        }
        let Err(failure) = result else {
            self.delivered_out_of_turn(&batch, turn);
            return StoreStep::ClearSetAside(batch.first()).into();
        };
        if failure.outcome == Outcome::Gone {
            return self.remove(Removal::Gone(failure.error));
        }
        if let Some(asked) = failure.retry_after {
            let until = turn.now.instant + asked;
            self.phase = Phase::BackingOff { until };
        }
        let put_back = StoreStep::PutBack {
            event: Arc::clone(&batch.events[0]),
            error: failure.error.clone(),
        };
        self.note_failure(FailedBatch { batch, failure }, turn);
        put_back.into()
    }
}
