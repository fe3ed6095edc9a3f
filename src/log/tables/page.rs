//! What one read of the store finds.

use crate::log::limit::ReadLimit;
use crate::model::event::{Event, Gap, Position};

pub struct StoredPage {
    pub events: Vec<Event>,
    /// The span has no other selected event up to here.
    pub scanned: Position,
    /// Positions whose events cannot be read. The page ends with them.
    pub damaged: Option<Gap>,
}

impl StoredPage {
    pub fn empty(scanned: Position) -> Self {
        Self {
            events: Vec::new(),
            scanned,
            damaged: None,
        }
    }

    pub fn end_at(&mut self, position: Position) {
        self.scanned = self.scanned.min(position);
        self.events.retain(|event| event.position <= position);
        let before_damage = self.damaged.map(|gap| gap.first.previous());
        self.damaged = before_damage.and_then(|it| Gap::between(it, self.scanned));
    }

    /// An event is in both the log and the archive until retention takes it.
    pub fn add_archived(&mut self, archived: Self) {
        self.events.extend(archived.events);
        self.events.sort_by_key(|event| event.position);
        self.events.dedup_by_key(|event| event.position);
        self.end_at(self.scanned.min(archived.scanned));
    }
}

/// What is left of a page's limit.
pub struct Room {
    left: ReadLimit,
    is_first: bool,
}

impl Room {
    pub fn of(limit: ReadLimit) -> Self {
        Self {
            left: limit,
            is_first: true,
        }
    }

    /// False if the event does not fit.
    pub fn take(&mut self, payload_bytes: usize) -> bool {
        let fits = self.is_first || (self.left.events > 0 && payload_bytes <= self.left.bytes);
        self.is_first = false;
        self.left.events = self.left.events.saturating_sub(1);
        self.left.bytes = self.left.bytes.saturating_sub(payload_bytes);
        fits
    }
}
