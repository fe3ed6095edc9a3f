//! This node's copy of the losses that the store has recorded.
//!
//! A loss is a hole in the positions, which the follower cannot extend the tail over. It reads the
//! losses again before it skips, so readers always know of those before the tail's head.

use parking_lot::RwLock;

use super::selector::Span;
use crate::model::event::{Gap, Position};

#[derive(Default)]
pub struct Losses(RwLock<Vec<Gap>>);

/// The start of a span, up to where a loss begins or ends.
#[derive(Debug, PartialEq, Eq)]
pub enum Stretch {
    Whole(Span),
    /// It lies within that loss.
    Lost(Span, Gap),
}

impl Losses {
    pub fn set(&self, losses: Vec<Gap>) {
        *self.0.write() = losses;
    }

    /// The end of the latest, or the start of the log.
    pub fn end(&self) -> Position {
        self.0.read().last().map_or(Position::START, |it| it.last)
    }

    /// One gap that covers the losses after a cursor.
    pub fn after(&self, cursor: Position) -> Option<Gap> {
        let losses = self.0.read();
        let ahead = losses
            .iter()
            .filter_map(|it| Gap::between(it.first.previous().max(cursor), it.last));
        ahead.reduce(Gap::join)
    }

    pub fn first_stretch(&self, span: Span) -> Stretch {
        let losses = self.0.read();
        let until = |end: Position| Span {
            after: span.after,
            through: span.through.min(end),
        };
        match losses.iter().find(|loss| loss.last > span.after) {
            None => Stretch::Whole(span),
            Some(loss) if loss.first > span.after.next() => {
                Stretch::Whole(until(loss.first.previous()))
            }
            Some(loss) => Stretch::Lost(until(loss.last), *loss),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_stops_where_a_loss_begins_and_where_it_ends() {
        let losses = Losses::default();
        let loss = Gap {
            first: Position(11),
            last: Position(21),
        };
        losses.set(vec![loss]);
        let span = |after, through| Span {
            after: Position(after),
            through: Position(through),
        };
        let from = |after| losses.first_stretch(span(after, 30));
        assert_eq!(from(3), Stretch::Whole(span(3, 10)));
        assert_eq!(from(10), Stretch::Lost(span(10, 21), loss));
        assert_eq!(from(20), Stretch::Lost(span(20, 21), loss));
        assert_eq!(from(21), Stretch::Whole(span(21, 30)));

        assert_eq!(losses.after(Position(3)), Some(loss));
        assert_eq!(
            losses.after(Position(15)),
            Gap::between(Position(15), loss.last)
        );
        assert_eq!(losses.after(Position(21)), None);
    }
}
