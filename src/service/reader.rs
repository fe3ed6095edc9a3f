//! How streams, line clients and exports read the log: with a cursor that lives only in memory, and
//! moves only when its client asks for more.

use super::custom_events::ResolvedTopic;
use crate::core::Core;
use crate::log::ReadLimit;
use crate::model::change::Changes;
use crate::model::event::{Page, Position};
use crate::reading::Reader;
use crate::store::StoreError;

/// A client that stops reading holds on to the rest of its page.
const PAGE_BYTES: usize = 64 << 10;

pub struct EventReader {
    reader: Reader,
    cursor: Position,
}

impl EventReader {
    pub(super) fn new(core: &Core, source: &ResolvedTopic, cursor: Position) -> Self {
        let reader = core.reader(&source.topic, &source.options());
        Self { reader, cursor }
    }

    pub(super) fn picking(mut self, changes: Changes) -> Self {
        self.reader.changes = changes;
        self
    }

    /// Everything up to here has been read.
    pub fn cursor(&self) -> Position {
        self.cursor
    }

    /// Reads up to `limit` events, and moves past them. A view may leave none of them in the page.
    /// `None` if the reader has caught up. It may wait for memory, so send the last page first.
    pub async fn read(&mut self, limit: usize) -> Result<Option<Page>, StoreError> {
        let limit = ReadLimit {
            bytes: PAGE_BYTES,
            ..ReadLimit::events(limit)
        };
        let page = self.reader.read_after(self.cursor, limit).await?;
        if page.scanned == self.cursor {
            return Ok(None);
        }
        self.cursor = page.scanned;
        Ok(Some(page))
    }

    /// Returns when there may be more than the last read found.
    pub async fn woken(&mut self) {
        self.reader.woken().await;
    }
}
