//! This node's copy of the notes on events that may never have reached the log.
//!
//! A note has a position of its own, with no event. Whether a reader is owed it thus follows from
//! its cursor alone, as for an event, and nothing is stored for each subscriber. The tail cannot
//! pass that position until the follower has read the note, so readers know of all before the head.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::RwLock;

use super::selector::{Selector, Span};
use crate::model::event::{Missed, Position};

pub struct MissedNote {
    pub missed: Missed,
    /// The topics' hashes, in rising order.
    pub topics: Vec<i64>,
}

impl MissedNote {
    pub fn position(&self) -> Position {
        self.missed.positions.last
    }

    pub fn concerns(&self, selector: &Selector) -> bool {
        match selector {
            Selector::Topic(topic) => self.topics.binary_search(&topic.hash64()).is_ok(),
            // These are of hosted topics, whose senders get a receipt for each event.
            Selector::Prefix(_) => false,
        }
    }
}

#[derive(Default)]
pub struct MissedNotes {
    /// Oldest first.
    notes: RwLock<Vec<Arc<MissedNote>>>,
    /// The position of the newest, so that a reader that is past it takes no lock.
    latest: AtomicI64,
}

impl MissedNotes {
    pub fn latest(&self) -> Position {
        Position(self.latest.load(Ordering::Acquire))
    }

    /// Takes the store's oldest note, which replaces all up to it, and those after the latest.
    pub fn update(&self, stored: Vec<MissedNote>) {
        let mut stored = stored.into_iter().map(Arc::new);
        let Some(oldest) = stored.next() else {
            return;
        };
        let mut notes = self.notes.write();
        notes.retain(|note| note.position() > oldest.position());
        notes.insert(0, oldest);
        notes.extend(stored);
        let latest = notes[notes.len() - 1].position();
        self.latest.store(latest.0, Ordering::Release);
    }

    pub fn at(&self, position: Position) -> Option<Arc<MissedNote>> {
        let notes = self.notes.read();
        let index = notes.binary_search_by_key(&position, |note| note.position());
        Some(Arc::clone(&notes[index.ok()?]))
    }

    /// Oldest first.
    pub fn within(&self, span: Span, selector: &Selector) -> Vec<Missed> {
        let mut found = Vec::new();
        if span.after >= self.latest() {
            return found;
        }
        let notes = self.notes.read();
        let start = notes.partition_point(|note| note.position() <= span.after);
        for note in &notes[start..] {
            if note.position() > span.through {
                break;
            }
            if note.concerns(selector) {
                found.push(note.missed);
            }
        }
        found
    }
}
