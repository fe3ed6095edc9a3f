//! `read_after`: the one way to read the log, whether from memory or from the store.

use std::sync::Arc;

use tokio::sync::watch;

use super::tail::{Channel, Recent};
use crate::model::event::{Event, Gap, Position};
use crate::store::events::{PAGE_BYTES, Span};
use crate::store::{self, Store};

pub struct Reader {
    store: Arc<Store>,
    channel: Arc<Channel>,
    recent: watch::Receiver<Recent>,
}

#[derive(Debug, Default)]
pub struct Page {
    /// Events were trimmed between the cursor and `events`.
    pub gap: Option<Gap>,
    pub events: Vec<Arc<Event>>,
    /// The cursor for the next read. It equals the given one when the reader has caught up.
    pub scanned: Position,
}

impl Reader {
    pub(super) fn new(store: Arc<Store>, channel: Arc<Channel>) -> Self {
        Self { store, recent: channel.recent.subscribe(), channel }
    }

    /// Returns when there may be more than the last read found.
    pub async fn woken(&mut self) {
        // The reader keeps the sender alive, so this cannot fail.
        let _ = self.recent.changed().await;
    }

    pub async fn read_after(&mut self, cursor: Position, limit: usize) -> store::Result<Page> {
        match self.read_recent(cursor, limit) {
            Ok(page) => Ok(page),
            Err(_) => Box::pin(self.read_stored(cursor, limit)).await,
        }
    }

    /// The topic's last event at or before a position, unless it has been trimmed.
    pub async fn last_until(&self, position: Position) -> store::Result<Option<Arc<Event>>> {
        let held = {
            let events = &self.recent.borrow().events;
            events
                .partition_point(|event| event.position <= position)
                .checked_sub(1)
                .map(|index| Arc::clone(&events[index]))
        };
        if held.is_some() {
            return Ok(held);
        }
        let span = Span { topic: Some(&self.channel.topic), after: Position(0), through: position };
        Ok(self.store.last_event(span).await?.map(Arc::new))
    }

    /// Fails with the position from which memory is complete, if the cursor is before it.
    fn read_recent(&mut self, cursor: Position, limit: usize) -> Result<Page, Position> {
        let recent = self.recent.borrow_and_update();
        if cursor < recent.floor {
            return Err(recent.floor);
        }
        let start = recent.events.partition_point(|event| event.position <= cursor);
        let mut bytes = 0;
        let fits = |event: &&Arc<Event>| {
            let fits = bytes < PAGE_BYTES;
            bytes += event.payload.len();
            fits
        };
        let events: Vec<_> = recent.events.range(start..).take(limit).take_while(fits).cloned().collect();
        Ok(Page { gap: None, scanned: events.last().map_or(cursor, |event| event.position), events })
    }

    async fn read_stored(&mut self, cursor: Position, limit: usize) -> store::Result<Page> {
        let channel = Arc::clone(&self.channel);
        let _turn = channel.catching_up.lock().await;
        let floor = match self.read_recent(cursor, limit) {
            Ok(page) => return Ok(page),
            Err(floor) => floor,
        };
        let stored =
            self.store.events(Span { topic: Some(&channel.topic), after: cursor, through: floor }, limit).await?;
        // Asked second, so that a trim between the two questions cannot hide.
        let trimmed = self.store.trimmed_through(&channel.topic).await?.min(floor);
        if trimmed > cursor {
            return Ok(Page {
                gap: Some(Gap { first: cursor.next(), last: trimmed }),
                events: Vec::new(),
                scanned: trimmed,
            });
        }
        let last = stored.events.last().map_or(cursor, |event| event.position);
        if stored.complete {
            // The topic has nothing from there to the floor, which readers at that cursor need not ask again.
            channel.quietly(|recent| recent.floor = if recent.floor == floor { last } else { recent.floor });
        }
        let events = stored.events.into_iter().map(Arc::new).collect();
        Ok(Page { gap: None, events, scanned: if stored.complete { floor } else { last } })
    }
}
