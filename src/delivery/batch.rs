//! The events of one POST.

use std::sync::Arc;

use crate::model::change::Change;
use crate::model::event::{Event, Gap, Missed, Position};

#[derive(Clone, Debug)]
pub struct Batch {
    /// In log order, and never empty.
    pub events: Vec<Arc<Event>>,
    /// Events before these were trimmed, and this POST says so.
    pub gap: Option<Gap>,
    /// Events before its last may never have reached the hub, and this POST says so.
    pub missed: Option<Missed>,
}

impl Batch {
    pub fn of(event: Arc<Event>) -> Self {
        Self {
            events: vec![event],
            gap: None,
            missed: None,
        }
    }

    pub fn payload_bytes(&self) -> usize {
        self.events.iter().map(|event| event.payload.len()).sum()
    }

    /// `None` unless all its events are known to be of one kind.
    pub fn change(&self) -> Option<Change> {
        let first = self.events[0].change;
        if self.events.iter().any(|event| event.change != first) {
            return None;
        }
        first
    }

    pub fn first(&self) -> Position {
        self.events[0].position
    }

    pub fn last(&self) -> Position {
        self.events[self.events.len() - 1].position
    }
}
