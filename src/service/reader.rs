//! How streams, line clients and exports read the log: with a cursor that lives only in memory, and
//! moves only when its client asks for more.

use std::sync::Arc;

use super::custom_events::ResolvedTopic;
use super::obstacle::Obstacle;
use crate::core::Core;
use crate::history::{HistoryReader, Interruption, ReaderKind, Repeats};
use crate::log::ReadLimit;
use crate::model::change::Changes;
use crate::model::event::{Event, Page, Position};
use crate::model::history::{BookmarkSeal, History};
use crate::model::topic::TopicKey;
use crate::reading::Reader;
use crate::store::StoreError;

/// A client that stops reading holds on to the rest of its page.
const PAGE_BYTES: usize = 64 << 10;

pub struct EventReader {
    reader: Reader,
    cursor: Position,
    /// It comes before the events after the cursor.
    unsent: Option<Box<UnsentHistory>>,
    repeats: Option<Box<Repeats>>,
}

struct UnsentHistory {
    history: History,
    reader: HistoryReader,
    seal: BookmarkSeal,
}

/// An event of a history, with the text that resumes the history after it.
pub struct Bookmarked {
    pub event: Arc<Event>,
    pub bookmark: String,
}

impl EventReader {
    pub(super) fn new(core: &Core, source: &ResolvedTopic, cursor: Position) -> Self {
        let reader = core.reader(&source.topic, &source.options());
        Self {
            reader,
            cursor,
            unsent: None,
            repeats: None,
        }
    }

    pub(super) fn picking(mut self, changes: Changes) -> Self {
        self.reader.changes = changes;
        self
    }

    pub(super) fn with_uploads(mut self) -> Self {
        self.reader.includes_uploads = true;
        self
    }

    /// Fails if the history cannot be read from its mark on.
    pub(super) async fn start_with(
        &mut self,
        core: &Arc<Core>,
        topic: &TopicKey,
        history: History,
    ) -> Result<(), Obstacle> {
        let mut reader = HistoryReader::new(core, topic, &history, ReaderKind::Stream);
        reader.open().await?;
        self.repeats = Some(Box::new(Repeats::new(core, &history)));
        self.unsent = Some(Box::new(UnsentHistory {
            history,
            reader,
            seal: core.bookmark_seal(topic),
        }));
        Ok(())
    }

    /// Until this is false, it is `read_history` that has the next events.
    pub fn is_in_history(&self) -> bool {
        self.unsent.is_some()
    }

    /// What a client gives to go on after all that has been read.
    pub fn place(&self) -> String {
        match &self.unsent {
            Some(unsent) => unsent.seal.bookmark(&unsent.history, &unsent.history.mark),
            None => self.cursor.to_string(),
        }
    }

    /// As `read`. It is safe to cancel.
    pub async fn read_history(&mut self, limit: usize) -> Result<Vec<Bookmarked>, Interruption> {
        let Some(UnsentHistory {
            history,
            reader,
            seal,
        }) = self.unsent.as_deref_mut()
        else {
            return Ok(Vec::new());
        };
        let after = history.mark.position();
        reader.done_through(after);
        let mut read = reader
            .read_after(&self.reader, after, page_of(limit))
            .await?;
        let mut events = Vec::new();
        for event in read.page.events {
            let index = read
                .marks
                .partition_point(|it| it.position() < event.position);
            let bookmark = seal.bookmark(history, &read.marks[index]);
            events.push(Bookmarked { event, bookmark });
        }
        match read.marks.pop() {
            Some(mark) => history.mark = mark,
            None => self.unsent = None,
        }
        Ok(events)
    }

    /// Everything up to here has been read.
    pub fn cursor(&self) -> Position {
        self.cursor
    }

    /// Reads up to `limit` events, and moves past them. A view may leave none of them in the page.
    /// `None` if the reader has caught up. It may wait for memory, so send the last page first.
    pub async fn read(&mut self, limit: usize) -> Result<Option<Page>, StoreError> {
        let limit = page_of(limit);
        let page = match &mut self.repeats {
            Some(repeats) => {
                Box::pin(repeats.read_after(&mut self.reader, self.cursor, limit)).await?
            }
            None => self.reader.read_after(self.cursor, limit).await?,
        };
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

fn page_of(events: usize) -> ReadLimit {
    ReadLimit {
        bytes: PAGE_BYTES,
        ..ReadLimit::events(events)
    }
}
