//! The periods of missed events that a subscriber has yet to be told of.
//!
//! Each goes with the first delivery that reaches past its position. Unlike a gap, it does not wait
//! for the events before it to leave the backlog: if the last of those were refused, no later one
//! could be read to probe with, and it would never be set aside.

use crate::model::event::{Missed, Position};

/// They pile up behind a filter that passes nothing. Beyond this many, the oldest are joined.
const MAX_PERIODS: usize = 64;

#[derive(Default)]
pub struct PendingMissed {
    /// In log order.
    periods: Vec<Missed>,
    /// The log is read again after a failure, which must not bring a period a second time.
    taken_through: Position,
}

impl PendingMissed {
    pub fn take(&mut self, read: &[Missed]) {
        for missed in read {
            if missed.positions.last <= self.taken_through {
                continue;
            }
            self.taken_through = missed.positions.last;
            self.periods.push(*missed);
            if self.periods.len() > MAX_PERIODS {
                let oldest = self.periods.remove(0);
                self.periods[0] = oldest.join(self.periods[0]);
            }
        }
    }

    /// How far the cursor may go, so that a restart finds them again.
    pub fn cursor_limit(&self) -> Position {
        match self.periods.first() {
            Some(oldest) => oldest.positions.first.previous(),
            None => Position::END,
        }
    }

    /// All between two events, as one.
    pub fn between(&self, after: Position, before: Position) -> Option<Missed> {
        let is_between = |missed: &Missed| (after..before).contains(&missed.positions.last);
        let periods = self.periods.iter().copied();
        periods.filter(is_between).reduce(Missed::join)
    }

    pub fn remove(&mut self, told: Missed) {
        let told = told.positions.first..=told.positions.last;
        self.periods.retain(|it| !told.contains(&it.positions.last));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::Gap;
    use crate::model::time::Timestamp;

    fn missed(first: i64, last: i64) -> Missed {
        Missed {
            positions: Gap {
                first: Position(first),
                last: Position(last),
            },
            from: Timestamp(first),
            until: Timestamp(last + 1),
        }
    }

    #[test]
    fn each_period_goes_with_one_delivery_however_often_it_is_read() {
        let mut pending_missed = PendingMissed::default();
        let read = [missed(3, 3), missed(4, 4), missed(8, 8)];
        pending_missed.take(&read);
        assert_eq!(pending_missed.cursor_limit(), Position(2));
        assert_eq!(pending_missed.between(Position::START, Position(2)), None);
        assert_eq!(
            pending_missed.between(Position(2), Position(5)),
            Some(missed(3, 4))
        );

        pending_missed.remove(missed(3, 4));
        pending_missed.take(&read);
        assert_eq!(pending_missed.cursor_limit(), Position(7));
        let rest = pending_missed.between(Position::START, Position(9));
        assert_eq!(rest, Some(missed(8, 8)));
    }

    #[test]
    fn too_many_are_joined_and_none_is_forgotten() {
        let mut pending_missed = PendingMissed::default();
        let read: Vec<_> = (1..=500).map(|at| missed(at, at)).collect();
        pending_missed.take(&read);
        assert_eq!(pending_missed.periods.len(), MAX_PERIODS);
        let all = pending_missed.between(Position::START, Position::END);
        assert_eq!(all, Some(missed(1, 500)));
    }
}
