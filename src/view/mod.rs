//! What a reader sees of a topic's events. Nothing here does I/O.

pub mod predicate;

use std::sync::Arc;

use predicate::Predicate;

use crate::model::event::Event;
use crate::model::subscription::Options;

pub struct View {
    filter: Predicate,
}

impl View {
    /// `None` for a subscription that gets every event as it is, so that it pays nothing.
    pub fn of(options: &Options) -> Option<Self> {
        options.matching.as_ref().map(|pattern| Self { filter: Predicate::Contains((**pattern).clone()) })
    }

    pub fn apply(&self, mut events: Vec<Arc<Event>>) -> Vec<Arc<Event>> {
        events.retain(|event| event.json().is_some_and(|json| self.filter.holds(json)));
        events
    }
}
