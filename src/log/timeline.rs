//! How positions relate to time.
//!
//! A restored store would give out positions again. So each start of a node moves the head on to the
//! number of microseconds since a fixed day, which events never overtake. That leaves a *hole*. No
//! reader's cursor is ever in one, unless it has that from before a restore.

use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::RwLock;

use super::selector::Span;
use crate::model::event::{Gap, Missed, Position};
use crate::model::time::Timestamp;

/// The first of January 2026. Positions then fit into JavaScript's numbers for 285 years.
const EPOCH: Timestamp = Timestamp(1_767_225_600_000);

pub fn position_by_clock(now: Timestamp) -> Position {
    Position((now.0 - EPOCH.0).saturating_mul(1000))
}

/// The head was here at this time.
#[derive(Clone, Copy, Debug)]
pub struct Milestone {
    pub position: Position,
    pub at: Timestamp,
    /// The length of the hole that ends here.
    pub skipped: usize,
}

impl Milestone {
    fn hole(&self) -> Option<Gap> {
        Gap::between(self.position.minus(self.skipped), self.position)
    }
}

/// This node's copy of the milestones. It has all holes before the tail's head.
#[derive(Default)]
pub struct Timeline {
    /// In the order of the log.
    milestones: RwLock<Vec<Milestone>>,
    /// The end of the last hole, so that a reader that is past it takes no lock.
    whole_after: AtomicI64,
}

impl Timeline {
    pub fn of(milestones: Vec<Milestone>) -> Self {
        let timeline = Self::default();
        timeline.update(milestones);
        timeline
    }

    /// Passes over a copy that is older than its own.
    pub fn update(&self, stored: Vec<Milestone>) {
        let mut milestones = self.milestones.write();
        let end = |all: &[Milestone]| all.last().map(|it| it.position);
        if end(&stored) < end(&milestones) {
            return;
        }
        if let Some(hole) = stored.iter().rev().find_map(Milestone::hole) {
            self.whole_after.store(hole.last.0, Ordering::Release);
        }
        *milestones = stored;
    }

    pub fn hole_at(&self, position: Position) -> Option<Gap> {
        if position.0 > self.whole_after.load(Ordering::Acquire) {
            return None;
        }
        let milestones = self.milestones.read();
        let next = milestones.partition_point(|it| it.position < position);
        milestones
            .get(next)?
            .hole()
            .filter(|it| it.first <= position)
    }

    /// The parts of a span that lie between holes.
    pub fn stretches(&self, span: Span) -> Vec<Span> {
        let mut stretches = Vec::new();
        let mut after = span.after;
        for hole in self.milestones.read().iter().filter_map(Milestone::hole) {
            let through = hole.first.previous().min(span.through);
            stretches.push(Span { after, through });
            after = after.max(hole.last);
        }
        stretches.push(Span { after, ..span });
        stretches.retain(|stretch| stretch.len() > 0);
        stretches
    }

    /// A time that covers the receipt of all its events.
    pub fn period_of(&self, gap: Gap) -> Missed {
        let milestones = self.milestones.read();
        let before = milestones.iter().rfind(|it| it.position < gap.first);
        let after = milestones.iter().find(|it| it.position >= gap.last);
        Missed {
            positions: gap,
            from: before.map_or(Timestamp(0), |it| it.at),
            until: after.map_or_else(Timestamp::now, |it| it.at),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline() -> Timeline {
        let milestone = |(position, at, skipped)| Milestone {
            position: Position(position),
            at: Timestamp(at),
            skipped,
        };
        Timeline::of(
            [
                (0, 1, 0),
                (5, 2, 0),
                (100, 3, 95),
                (110, 4, 0),
                (200, 5, 80),
            ]
            .map(milestone)
            .into(),
        )
    }

    #[test]
    fn holes_are_found_and_left_out() {
        let timeline = timeline();
        let holes = [5, 6, 100, 101, 120, 121, 201].map(|it| timeline.hole_at(Position(it)));
        let ends = holes.map(|hole| hole.map_or(0, |it| it.last.0));
        assert_eq!(ends, [0, 100, 100, 0, 0, 200, 0]);

        let stretches = timeline.stretches(Span {
            after: Position(2),
            through: Position(203),
        });
        let bounds: Vec<_> = stretches
            .iter()
            .map(|it| (it.after.0, it.through.0))
            .collect();
        assert_eq!(bounds, [(2, 5), (100, 120), (200, 203)]);
    }

    #[test]
    fn a_period_reaches_from_the_milestone_before_to_the_one_after() {
        let period = timeline().period_of(Gap::between(Position(5), Position(105)).unwrap());
        assert_eq!((period.from.0, period.until.0), (2, 4));
    }
}
