//! Counting events for people, at a cost that does not grow with the log.

use std::fmt;

use crate::log::{Log, Selector, Span};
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
        self.events += found.min(room);
        self.is_capped = found > room;
        Ok(())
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
