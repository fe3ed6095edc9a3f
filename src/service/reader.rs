//! How streams, pulls, line clients and exports read the log: with a cursor that lives only in memory, and
//! moves only when its client asks for more.

use std::sync::Arc;

use super::custom_events::ResolvedTopic;
use super::obstacle::Obstacle;
use crate::core::Core;
use crate::log::ReadLimit;
use crate::model::change::Changes;
use crate::model::event::{Event, Page, Position};
use crate::model::history::{History, Mark};
use crate::model::subscription::Subscription;
use crate::publisher::history::{Course, Interruption, Next, ReaderKind};
use crate::store::StoreError;

/// A client that stops reading holds on to the rest of its page.
const PAGE_BYTES: usize = 64 << 10;

pub struct EventReader {
    course: Course,
    cursor: Position,
    /// Unless it is sent, it comes before the events after the cursor.
    history: Option<Box<History>>,
    page_bytes: usize,
}

impl EventReader {
    pub(super) fn new(core: &Arc<Core>, source: &ResolvedTopic, cursor: Position) -> Self {
        Self {
            course: Course::new(core, &source.topic, &source.options(), ReaderKind::Stream),
            cursor,
            history: None,
            page_bytes: PAGE_BYTES,
        }
    }

    /// It goes on from the pull's progress.
    pub(super) fn for_pull(core: &Arc<Core>, pull: &Subscription, page_bytes: usize) -> Self {
        let Subscription {
            terms, progress, ..
        } = pull;
        let kind = ReaderKind::Subscription { seed: pull.seed() };
        let mut reader = Self {
            course: Course::new(core, &terms.topic, &terms.options, kind),
            cursor: progress.cursor,
            history: None,
            page_bytes,
        };
        reader.course.note_replay(pull);
        reader.follow(progress.history.clone());
        reader
    }

    pub(super) fn picking(mut self, changes: Changes) -> Self {
        self.course.reader.changes = changes;
        self
    }

    pub(super) fn with_uploads(mut self) -> Self {
        self.course.reader.includes_uploads = true;
        self
    }

    /// Fails if the history cannot be read from its mark on.
    pub(super) async fn start_with(&mut self, history: Box<History>) -> Result<(), Obstacle> {
        self.follow(Some(history));
        Ok(self.course.open_history().await?)
    }

    fn follow(&mut self, history: Option<Box<History>>) {
        self.history = history;
        self.course
            .follow(self.history.as_deref(), self.course.reader.changes);
    }

    /// The latest, with how far it has been read.
    pub fn history(&self) -> Option<&History> {
        self.history.as_deref()
    }

    /// Until this is false, it is `read_history` that has the next events.
    pub fn is_in_history(&self) -> bool {
        self.history().is_some_and(|it| !it.is_sent)
    }

    /// As `read`, with the mark after each event. It is safe to cancel.
    pub async fn read_history(
        &mut self,
        limit: usize,
    ) -> Result<Vec<(Arc<Event>, Mark)>, Interruption> {
        let limit = self.page_of(limit);
        let Some(history) = self.history.as_mut().filter(|it| !it.is_sent) else {
            return Ok(Vec::new());
        };
        let after = history.mark.position();
        let mut read = self.course.history_after(after, after, limit).await?;
        let with_mark = |event: Arc<Event>| {
            let index = read
                .marks
                .partition_point(|it| it.position() < event.position);
            (event, read.marks[index].clone())
        };
        let events = read.page.events.into_iter().map(with_mark).collect();
        match read.marks.pop() {
            Some(mark) => history.mark = mark,
            None => {
                history.is_sent = true;
                self.course
                    .follow(Some(history), self.course.reader.changes);
            }
        }
        Ok(events)
    }

    /// Everything up to here has been read.
    pub fn cursor(&self) -> Position {
        self.cursor
    }

    /// Reads up to `limit` events, and moves past them. A view may leave none of them in the page, and
    /// so does a history that begins. `None` if the reader has caught up. It may wait for memory, so
    /// send the last page first.
    pub async fn read(&mut self, limit: usize) -> Result<Option<Page>, StoreError> {
        match self
            .course
            .log_after(self.cursor, self.page_of(limit))
            .await?
        {
            Next::Page(page) if page.scanned == self.cursor => Ok(None),
            Next::Page(page) => {
                self.cursor = page.scanned;
                Ok(Some(page))
            }
            Next::Detour(history) => {
                self.follow(Some(history));
                Ok(Some(Page::of(Vec::new(), self.cursor)))
            }
        }
    }

    /// Whether another read would find nothing, as far as that shows without one.
    pub fn is_at_head(&self) -> bool {
        !self.is_in_history() && self.course.reader.has_nothing_after(self.cursor)
    }

    /// Returns when there may be more than the last read found.
    pub async fn woken(&mut self) {
        self.course.reader.woken().await;
    }

    fn page_of(&self, events: usize) -> ReadLimit {
        ReadLimit {
            bytes: self.page_bytes,
            ..ReadLimit::events(events)
        }
    }
}
