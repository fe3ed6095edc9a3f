//! The rest between two POSTs, for a subscription with `hub.min_interval`.
//!
//! It is counted from the end of a POST, so that the callback sees at least the interval however
//! long either POST waited for a connection.

use std::time::Duration;

use super::Machine;
use super::protocol::{Now, Step, Wait};
use crate::model::subscription::Progress;
use crate::model::time::Timestamp;

/// Otherwise a daily digest would be disabled by its second failure, a day after the first.
const LONGEST_REST_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// Events that have been read are held through a shorter rest, and read again after a longer one.
const HOLD_EVENTS_FOR: Duration = Duration::from_secs(10);
const LOOK_AT_MEMORY_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) enum LastPost {
    Delivered(Timestamp),
    Failed(Timestamp),
}

impl LastPost {
    /// So that a rest outlasts a restart.
    pub fn of(progress: &Progress) -> Option<Self> {
        let failed_at = progress.failures.last().map(|failure| failure.at);
        if failed_at > progress.last_delivery_at {
            return failed_at.map(Self::Failed);
        }
        progress.last_delivery_at.map(Self::Delivered)
    }
}

impl Machine {
    /// A wait, unless the next POST may start now.
    pub(super) fn rest(&mut self, now: Now) -> Option<Step> {
        let interval = self.rules.pace.min_interval;
        let (ended_at, rest) = match self.last_post? {
            LastPost::Delivered(at) => (at, interval),
            LastPost::Failed(at) => (at, interval.min(LONGEST_REST_AFTER_FAILURE)),
        };
        let mut left = rest.saturating_sub(now.wall.since(ended_at));
        // A batch that is cut short for want of memory would be followed by the whole rest.
        if now.memory_is_tight && interval > HOLD_EVENTS_FOR {
            left = left.max(LOOK_AT_MEMORY_EVERY);
        }
        if left.is_zero() {
            return None;
        }
        if left > HOLD_EVENTS_FOR || now.memory_is_tight {
            self.backlog.keep_only(0);
        }
        Some(self.wait(Wait::at_most(left), now))
    }
}
