//! Counting events for people, at a cost that does not grow with the log.

use std::fmt;

use crate::core::Core;
use crate::log::{Log, Selector, Span};
use crate::model::event::Position;
use crate::model::topic::TopicKey;
use crate::store::StoreError;

const MAX_COUNTED: usize = 100_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct EventCount {
    pub events: usize,
    /// Whether there are more than were counted.
    pub is_capped: bool,
}

impl EventCount {
    /// Adds the selected events of a span.
    pub(super) async fn add(
        &mut self,
        log: &Log,
        selector: &Selector,
        span: Span,
    ) -> Result<(), StoreError> {
        if self.is_capped {
            return Ok(());
        }
        let room = MAX_COUNTED - self.events;
        let found = log.count(selector, span, room + 1).await?;
        self.add_found(found);
        Ok(())
    }

    /// Adds the entities that a reader at this position gets from the publisher.
    pub(super) async fn add_overtaken(
        &mut self,
        core: &Core,
        topic: &TopicKey,
        after: Position,
    ) -> Result<(), StoreError> {
        let overtaken = core.store.overtaken();
        self.add_found(overtaken.count_after(topic, after, MAX_COUNTED + 1).await?);
        Ok(())
    }

    fn add_found(&mut self, events: usize) {
        self.is_capped |= self.events + events > MAX_COUNTED;
        self.events = MAX_COUNTED.min(self.events + events);
    }
}

impl fmt::Display for EventCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_capped {
            f.write_str("at least ")?;
        }
        write!(f, "{}", self.events)
    }
}
