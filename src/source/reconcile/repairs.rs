//! Counts what the broker has missed, and notices a broker that says nothing at all.

use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use super::mender::Mender;
use super::progress::ServedBy;
use crate::model::time::Timestamp;

#[derive(Default)]
pub struct Repairs {
    /// When the broker's latest message came, or 0.
    heard_at: AtomicI64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connected_at: Option<Timestamp>,
    untold: Untold,
    /// The last message before the silence that has had its incident.
    reported_silence: Option<Timestamp>,
}

/// What has happened since the incidents were last brought up to date.
#[derive(Default)]
pub struct Untold {
    pub events: usize,
    pub silent_since: Option<Timestamp>,
}

impl Repairs {
    pub fn note_message(&self) {
        self.heard_at.store(Timestamp::now().0, Ordering::Relaxed);
    }

    pub fn set_connected(&self, since: Option<Timestamp>) {
        self.state.lock().connected_at = since;
    }

    pub fn is_connected(&self) -> bool {
        self.state.lock().connected_at.is_some()
    }

    /// Deletions do not count, since a broker before SensorThings 2.0 never tells of them.
    pub fn note_compared(&self, mender: &Mender<'_>) {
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
