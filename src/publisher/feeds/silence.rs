//! A clock that runs only over time that the hub has checked.
//!
//! While the broker, the publisher or the hub is away, a sensor cannot be heard whether or not it
//! works. That time is left out, and the time before it still counts.

use std::time::Duration;

use crate::model::time::Timestamp;
use crate::publisher::follow::Checked;

pub struct CheckedClock {
    /// In milliseconds.
    pub time: i64,
    /// The moment that `time` stands for. `None` after an interruption.
    through: Option<Timestamp>,
    /// What had been checked when the interruption was last seen.
    stale_through: Option<Timestamp>,
}

impl CheckedClock {
    pub fn new(time: i64) -> Self {
        Self {
            time,
            through: None,
            stale_through: Some(Timestamp::now()),
        }
    }

    pub fn interrupt(&mut self, now: Timestamp) {
        self.through = None;
        self.stale_through = Some(now);
    }

    /// Call it when all that was checked has been evaluated. False if the clock has not moved.
    pub fn advance(&mut self, checked: Checked, now: Timestamp) -> bool {
        if checked.is_interrupted {
            self.interrupt(now);
            return false;
        }
        let Some(through) = checked.through.filter(|it| Some(*it) > self.stale_through) else {
            return false;
        };
        let passed = self
            .through
            .map_or(0, |before| (through.0 - before.0).max(0));
        self.through = self.through.max(Some(through));
        self.time += passed;
        passed > 0
    }

    /// Its reading for something that happens at a moment, which is usually ahead of the checks.
    pub fn time_at(&self, moment: Timestamp) -> i64 {
        let ahead = self.through.map_or(Duration::ZERO, |it| moment.since(it));
        self.time + ahead.as_millis() as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sensor_is_heard_at_its_own_time_however_far_the_checks_lag() {
        let start = Timestamp::now().plus(Duration::from_secs(5));
        let later = start.plus(Duration::from_secs(1200));
        let checked = |through| Checked {
            through: Some(through),
            is_interrupted: false,
        };
        let mut clock = CheckedClock::new(0);
        clock.advance(checked(start), start);
        let heard = clock.time_at(later);
        clock.advance(checked(later), later);
        assert_eq!(clock.time, heard);
    }

    #[test]
    fn an_outage_does_not_count_although_it_is_checked_afterwards() {
        let start = Timestamp::now();
        let at = |seconds| start.plus(Duration::from_secs(seconds));
        let mut clock = CheckedClock::new(0);
        let mut advance = |through, is_interrupted, now| {
            let through = Some(at(through));
            let checked = Checked {
                through,
                is_interrupted,
            };
            clock.advance(checked, at(now));
            clock.time / 1000
        };
        assert_eq!(advance(5, false, 6), 0);
        assert_eq!(advance(10, false, 11), 5);
        assert_eq!(advance(10, true, 3000), 5);
        assert_eq!(advance(10, false, 3001), 5);
        assert_eq!(advance(3002, false, 3003), 5);
        assert_eq!(advance(3007, false, 3008), 10);
    }
}
