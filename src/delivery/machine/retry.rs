//! Tells a bad event from a bad deploy.
//!
//! Status codes cannot: a callback answers 400 or 500 both to one event that it cannot digest and
//! to every event while it is broken. Skipping on a status would throw away a whole outage's
//! events, and never skipping would let one event block a subscription for good.
//!
//! So the hub *probes*: it sends a later event. If that fails too, the callback is at fault, and
//! the retries go on. If it is accepted, and the first event fails again straight afterwards, that
//! event is at fault and is set aside. A batch is split until the event stands alone. A probe gives
//! up the order, so it comes only after repeated refusals, or as the last thing before disabling.

use std::time::Duration;

use crate::delivery::failure::Failure;
use crate::model::outcome::Outcome;
use crate::model::state::RetryFor;
use crate::model::time::{Backoff, Timestamp};

const REFUSALS_BEFORE_PROBE: u32 = 3;
/// How many bad events in a row the probe can see past.
pub const MAX_PROBE_DISTANCE: usize = 8;
/// For subscriptions that are retried until they expire.
const PROBE_AT_LEAST_EVERY: Duration = Duration::from_secs(3600);

/// The run of failures of the batch at the front of a backlog.
#[derive(Debug)]
pub struct RetryState {
    /// A retry sends the same events again.
    pub batch_length: usize,
    pub backoff: Backoff,
    /// When the latest retry or probe began.
    pub attempt_started_at: Option<Timestamp>,
    /// Nothing more can be set aside, so a probe would give up the order for nothing.
    pub no_room_to_set_aside: bool,
    /// The first failure, or else the latest probe.
    unprobed_since: Timestamp,
    last_outcome: Option<Outcome>,
    failures: u32,
    refusals: u32,
    /// How many events after the batch the next probe passes over, since they have failed as probes.
    probe_distance: usize,
    /// Whether the probes have begun that come before disabling.
    is_last_round: bool,
    /// Probes and retries take turns.
    is_turn_of_batch: bool,
    /// A later event has just been accepted.
    probe_succeeded: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Remedy {
    Retry,
    /// Send only this many events at once, to find the bad one or to get under a size limit.
    Split(usize),
    SetAside,
}

impl RetryState {
    pub fn new(batch_length: usize, now: Timestamp) -> Self {
        Self {
            batch_length,
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(60)),
            attempt_started_at: None,
            no_room_to_set_aside: false,
            unprobed_since: now,
            last_outcome: None,
            failures: 0,
            refusals: 0,
            probe_distance: 0,
            is_last_round: false,
            is_turn_of_batch: false,
            probe_succeeded: false,
        }
    }

    /// For a worker's first failure. If the run began before a restart, that failure is not yet
    /// the last attempt, so that there is still a probe before the subscription is disabled.
    pub fn resumed(failing_since: Option<Timestamp>, now: Timestamp) -> Self {
        let mut retry = Self::new(1, now);
        if let Some(failing_since) = failing_since {
            retry.attempt_started_at = Some(failing_since);
            retry.unprobed_since = failing_since;
            retry.failures = 1;
        }
        retry
    }

    /// After a renewal or an operator's action. The next attempt is the batch itself, so that a
    /// mended callback gets everything in order.
    pub fn start_afresh(&mut self) {
        self.backoff.reset();
        self.no_room_to_set_aside = false;
        self.is_turn_of_batch = true;
        self.probe_succeeded = false;
        self.is_last_round = false;
    }

    /// For the event after one that is set aside. If the accepted probe has passed over it too, one
    /// more failure shows that it is at fault.
    pub fn for_next_event(&self, now: Timestamp) -> Option<Self> {
        Some(Self {
            probe_distance: self.probe_distance.checked_sub(1)?,
            probe_succeeded: true,
            ..Self::new(1, now)
        })
    }

    /// Renewals keep a subscription from ever reaching its last attempt, so the same span of
    /// failures counts as one.
    pub fn is_overdue(&self, retry_for: RetryFor, now: Timestamp) -> bool {
        let limit = match retry_for {
            RetryFor::Duration(limit) => limit,
            RetryFor::UntilExpiry => PROBE_AT_LEAST_EVERY,
        };
        !self.is_turn_of_batch && now.since(self.unprobed_since) >= limit
    }

    /// A callback that has failed once or twice, and promptly, should not queue behind those that
    /// hang.
    pub fn may_hang(&self) -> bool {
        self.last_outcome == Some(Outcome::Timeout) || self.failures > 2
    }

    /// Which later event to try instead of the batch, counted from the one that follows it.
    pub fn probe_distance(&self, is_last_chance: bool) -> Option<usize> {
        if self.probe_succeeded || self.no_room_to_set_aside {
            return None;
        }
        // One failure is too little to give up the order for, even if only one attempt is left.
        let is_last_resort = is_last_chance && self.failures >= 2;
        let is_often_refused = self.refusals >= REFUSALS_BEFORE_PROBE && !self.is_turn_of_batch;
        (is_last_resort || is_often_refused).then_some(self.probe_distance)
    }

    /// For when the event that was to be tried does not exist.
    pub fn probe_nearest(&mut self) {
        self.probe_distance = 0;
    }

    /// The probes before disabling start at the nearest event, and go on without a pause.
    pub fn begin_last_round(&mut self) {
        if !std::mem::replace(&mut self.is_last_round, true) {
            self.probe_nearest();
        }
    }

    /// After a probe that has failed.
    pub fn has_more_in_last_round(&self) -> bool {
        self.is_last_round && self.probe_distance > 0
    }

    /// Whether the next failure sets an event aside, which must not hold for one that comes later.
    pub fn has_verdict(&self) -> bool {
        self.probe_succeeded
    }

    pub fn is_last_round(&self) -> bool {
        self.is_last_round
    }

    pub fn probed(&mut self, result: &Result<(), Failure>, now: Timestamp) {
        self.is_turn_of_batch = true;
        self.probe_succeeded = result.is_ok();
        self.unprobed_since = now;
        match result {
            Ok(()) => self.is_last_round = false,
            Err(failure) if failure.is_transport_failure => self.is_last_round = false,
            Err(_) => self.probe_distance = (self.probe_distance + 1) % MAX_PROBE_DISTANCE,
        }
    }

    pub fn failed(&mut self, batch_length: usize, failure: &Failure) -> Remedy {
        let is_refused = failure.outcome == Outcome::Refused;
        let batch_is_at_fault = self.probe_succeeded && !failure.is_transport_failure;
        self.batch_length = batch_length;
        self.last_outcome = Some(failure.outcome);
        self.failures += 1;
        self.refusals += u32::from(is_refused);
        self.is_turn_of_batch = false;
        self.probe_succeeded = false;
        self.is_last_round = false;
        match batch_length {
            1 if batch_is_at_fault => Remedy::SetAside,
            2.. if batch_is_at_fault => Remedy::Split(1),
            2.. if is_refused => Remedy::Split(batch_length / 2),
            _ => Remedy::Retry,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(0);

    fn failure(outcome: Outcome) -> Failure {
        Failure {
            outcome,
            error: String::new(),
            retry_after: None,
            is_transport_failure: outcome == Outcome::Unreachable,
        }
    }

    fn failed(times: usize, outcome: Outcome) -> RetryState {
        let mut retry = RetryState::new(1, NOW);
        for _ in 0..times {
            assert_eq!(retry.failed(1, &failure(outcome)), Remedy::Retry);
        }
        retry
    }

    #[test]
    fn three_refusals_or_the_last_attempt_bring_a_probe() {
        assert_eq!(failed(2, Outcome::Refused).probe_distance(false), None);
        assert_eq!(failed(3, Outcome::Refused).probe_distance(false), Some(0));
        assert_eq!(failed(50, Outcome::Error).probe_distance(false), None);
        assert_eq!(failed(50, Outcome::Error).probe_distance(true), Some(0));
        assert_eq!(failed(1, Outcome::Error).probe_distance(true), None);
    }

    #[test]
    fn a_callback_is_taken_to_hang_after_a_timeout_or_three_failures() {
        assert!(!failed(2, Outcome::Error).may_hang());
        assert!(failed(3, Outcome::Error).may_hang());
        assert!(failed(1, Outcome::Timeout).may_hang());
    }

    #[test]
    fn only_a_failure_right_after_a_good_probe_sets_an_event_aside() {
        for (probe, next, verdict) in [
            (Ok(()), Outcome::Refused, Remedy::SetAside),
            (Ok(()), Outcome::Unreachable, Remedy::Retry),
            (
                Err(failure(Outcome::Refused)),
                Outcome::Refused,
                Remedy::Retry,
            ),
        ] {
            let mut retry = failed(3, Outcome::Refused);
            retry.probed(&probe, NOW);
            assert_eq!(retry.probe_distance(false), None);
            assert_eq!(retry.failed(1, &failure(next)), verdict);
        }
    }

    #[test]
    fn the_probe_moves_on_from_an_event_that_is_refused_too() {
        let mut retry = failed(3, Outcome::Refused);
        for distance in (0..MAX_PROBE_DISTANCE).chain([0]) {
            assert_eq!(retry.probe_distance(false), Some(distance));
            retry.probed(&Err(failure(Outcome::Refused)), NOW);
            retry.failed(1, &failure(Outcome::Refused));
        }
    }
}
