//! Counts what the broker has missed, and notices a broker that says nothing at all.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::mender::{Mender, SETTLE};
use super::progress::ServedBy;
use crate::model::ledger::Outage;
use crate::model::time::Timestamp;

/// Long enough for another pass to begin and end, which then renews it or finds nothing.
const SEARCH_FOR: Duration = Duration::from_secs(90);
/// For this long after an outage, a message may be from the broker's queue.
const BACKLOG_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Repairs {
    /// When the broker's latest message came, or 0.
    heard_at: AtomicI64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connected_at: Option<Timestamp>,
    /// While the link is lost: from when all that the broker had sent was committed.
    lost_at: Option<Timestamp>,
    last_outage: Option<Outage>,
    untold: Untold,
    /// When comparing last found a correction or a deletion.
    found_change_at: Option<Timestamp>,
    /// The last message before the silence that has had its incident.
    reported_silence: Option<Timestamp>,
}

/// What has happened since the incidents were last brought up to date.
#[derive(Default)]
pub struct Untold {
    pub events: usize,
    pub silent_since: Option<Timestamp>,
}

impl State {
    fn end_outage(&mut self, until: Timestamp) {
        if let Some(from) = self.lost_at.take() {
            self.last_outage = Some(Outage { from, until });
        }
    }
}

impl Repairs {
    /// Returns the outage during which the broker may have queued it.
    pub fn note_message(&self) -> Option<Outage> {
        let now = Timestamp::now();
        self.heard_at.store(now.0, Ordering::Relaxed);
        let mut state = self.state.lock();
        state.end_outage(now);
        let outage = state.last_outage?;
        (now.since(outage.until) < BACKLOG_FOR).then_some(outage)
    }

    pub fn set_connected(&self, since: Option<Timestamp>) {
        let heard_at = Timestamp(self.heard_at.load(Ordering::Relaxed));
        let mut state = self.state.lock();
        match (state.connected_at, since) {
            (_, Some(now)) => state.end_outage(now),
            (Some(connected_at), None) => {
                state.lost_at = Some(heard_at.max(connected_at).plus(SETTLE));
            }
            (None, None) => {}
        }
        state.connected_at = since;
    }

    pub fn is_connected(&self) -> bool {
        self.state.lock().connected_at.is_some()
    }

    pub fn broker_is_quiet_for(&self) -> Duration {
        Timestamp::now().since(Timestamp(self.heard_at.load(Ordering::Relaxed)))
    }

    /// Missed changes seldom come alone, so after one the publisher does not count as idle.
    pub fn suspects_more_changes(&self) -> bool {
        let found_at = self.state.lock().found_change_at;
        found_at.is_some_and(|at| Timestamp::now().since(at) < SEARCH_FOR)
    }

    pub fn note_compared(&self, mender: &Mender<'_>) {
        let tally = mender.tally;
        if tally.repaired > 0 && tally.changed + tally.deleted > 0 {
            self.state.lock().found_change_at = Some(Timestamp::now());
        }
        // Deletions were not missed, since a broker before SensorThings 2.0 never tells of them.
        if mender.served_by == ServedBy::Mqtt {
            let missed = mender.tally.repaired.saturating_sub(mender.tally.deleted);
            self.state.lock().untold.events += missed;
        }
    }

    /// For Observations that were all stored after a time.
    pub fn note_fetched(&self, mender: &Mender<'_>, stored_after: Timestamp) {
        if mender.served_by != ServedBy::Mqtt || mender.tally.repaired == 0 {
            return;
        }
        let heard_at = Timestamp(self.heard_at.load(Ordering::Relaxed));
        let mut state = self.state.lock();
        state.untold.events += mender.tally.repaired;
        let Some(connected_at) = state.connected_at else {
            return;
        };
        let quiet_since = heard_at.max(connected_at);
        if quiet_since <= stored_after && state.reported_silence != Some(quiet_since) {
            state.reported_silence = Some(quiet_since);
            state.untold.silent_since = Some(quiet_since);
        }
    }

    pub fn take_untold(&self) -> Untold {
        std::mem::take(&mut self.state.lock().untold)
    }
}
