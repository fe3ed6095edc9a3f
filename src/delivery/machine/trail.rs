//! The outcomes of POSTs since the last checkpoint, for traces.

use super::backlog::Backlog;
use crate::delivery::batch::Batch;
use crate::model::attempt::Attempt;
use crate::model::time::Timestamp;

/// While the store is away. Those that are dropped show in a trace as not recorded.
const MOST_KEPT: usize = 1000;

#[derive(Default)]
pub struct Trail {
    attempts: Vec<Attempt>,
    /// This many at the start are never joined with a later one.
    closed: usize,
}

impl Trail {
    /// Call it once the batch has left the backlog. Deliveries of one second become one span, as
    /// soon as nothing between them is waiting.
    pub fn delivered(&mut self, batch: &Batch, at: Timestamp, backlog: &Backlog) {
        let mut attempt = attempt_of(batch, at, None);
        while let Some(earlier) = self.attempts[self.closed..].last() {
            let first = earlier.first.min(attempt.first);
            let last = earlier.last.max(attempt.last);
            if earlier.at.0 / 1000 != at.0 / 1000 || backlog.may_have_between(first, last) {
                break;
            }
            attempt.first = first;
            attempt.last = last;
            self.attempts.pop();
        }
        self.add(attempt);
    }

    /// For a failure, and for an event that is sent out of its turn.
    pub fn single(&mut self, batch: &Batch, at: Timestamp, error: Option<String>) {
        self.add(attempt_of(batch, at, error));
        self.close();
    }

    /// Call it when events leave the backlog undelivered, so that no span reaches across them.
    pub fn close(&mut self) {
        self.closed = self.attempts.len();
    }

    pub fn take(&mut self) -> Vec<Attempt> {
        std::mem::take(self).attempts
    }

    fn add(&mut self, attempt: Attempt) {
        if self.attempts.len() < MOST_KEPT && !attempt.first.is_in_history() {
            self.attempts.push(attempt);
        }
    }
}

fn attempt_of(batch: &Batch, at: Timestamp, error: Option<String>) -> Attempt {
    Attempt {
        at,
        first: batch.first(),
        last: batch.last(),
        error,
    }
}
