//! Reads a history in pages, as the log's reader does.
//!
//! An event's position is its number in the listing, and the listing can change between two
//! requests. So an event that has been handed out stays here until it is done with: a caller that
//! reads the same positions again must find the same events.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::HistoryError;
use super::fetch::{Entry, Fetcher};
use super::repeats::ReaderKind;
use crate::core::Core;
use crate::log::ReadLimit;
use crate::log::reading::Reader;
use crate::memory::SMALL;
use crate::model::change::Changes;
use crate::model::event::{Event, Page, Position};
use crate::model::history::{History, Mark, Rows};
use crate::model::time::Backoff;
use crate::model::topic::TopicKey;

/// Observations in one request. Without an index a publisher sorts all of them for each, so a
/// reader that keeps up gets large pages. One that does not would only hold them in memory.
const FIRST_FETCH: usize = 250;
const LARGEST_FETCH: usize = 5000;
const FETCH_WHEN_TIGHT: usize = 32;
const KEEPS_UP_WITHIN: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct HistoryPage {
    /// It scans nothing only at the history's end.
    pub page: Page,
    /// One for each position that was scanned, whether or not the view left its event.
    pub marks: Vec<Mark>,
}

/// Each has its reason, for the subscriber.
#[derive(Debug)]
pub enum Interruption {
    /// Read again later.
    Delayed(String),
    /// The history cannot be completed.
    Failed(String),
}

/// A run of failed requests.
struct Outage {
    reason: String,
    backoff: Backoff,
    retry_at: Instant,
    /// Since when every answer has been a refusal.
    refused_since: Option<Instant>,
}

pub struct HistoryReader {
    core: Arc<Core>,
    fetcher: Fetcher,
    /// A later history is waited for, since its reader has a copy to lose.
    may_fail: bool,
    /// In the order of their positions, with none missing.
    held: VecDeque<Entry>,
    /// The event before those, for a view that compares.
    last_done: Option<Arc<Event>>,
    /// The furthest that has been handed out.
    read_through: Mark,
    /// Where the next request begins. `None` once the listing has ended.
    next: Option<Mark>,
    fetch_size: usize,
    fetched_at: Option<Instant>,
    outage: Option<Outage>,
}

impl HistoryReader {
    /// It goes on after the history's mark.
    pub fn new(
        core: &Arc<Core>,
        topic: &TopicKey,
        history: &History,
        kind: ReaderKind,
        changes: Changes,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            fetcher: Fetcher::new(core, topic, history, kind, changes),
            may_fail: history.rows == Rows::First,
            held: VecDeque::new(),
            last_done: None,
            read_through: history.mark.clone(),
            next: Some(history.mark.clone()),
            fetch_size: FIRST_FETCH,
            fetched_at: None,
            outage: None,
        }
    }

    /// The events after a position, as the reader's view shows them. It is safe to cancel.
    pub async fn read_after(
        &mut self,
        reader: &Reader,
        after: Position,
        mut limit: ReadLimit,
    ) -> Result<HistoryPage, Interruption> {
        self.hold_some_after(after, limit.events).await?;
        if self.core.memory.is_tight() {
            limit.bytes = limit.bytes.min(SMALL);
        }
        let start = self.index_after(after);
        let mut page = Page::of(Vec::new(), after);
        let mut bytes = 0;
        for Entry { event, mark } in self.held.range(start..).take(limit.events) {
            let is_mark = event.as_ref().is_some_and(|it| it.is_resync_mark());
            bytes += event.as_ref().map_or(0, |it| it.payload.len());
            if (is_mark || bytes > limit.bytes) && !page.events.is_empty() {
                break;
            }
            page.scanned = mark.position();
            page.filtered |= event.is_none();
            page.events.extend(event.clone());
            if is_mark {
                break;
            }
        }
        if !page.events.first().is_some_and(|it| it.is_resync_mark()) {
            let previous = self.held.range(..start).rev().find_map(Entry::row);
            let previous = previous.or_else(|| self.last_done.clone());
            page = reader.through_view(page, previous, limit).await;
        }

        let scanned = self.held.range(start..self.index_after(page.scanned));
        let marks: Vec<_> = scanned.map(|entry| entry.mark.clone()).collect();
        if let Some(last) = marks.last()
            && last.count > self.read_through.count
        {
            self.read_through = last.clone();
        }
        Ok(HistoryPage { page, marks })
    }

    /// These positions will not be read again.
    pub fn done_through(&mut self, position: Position) {
        let done = self.held.drain(..self.index_after(position));
        if let Some(last) = done.rev().find_map(|entry| entry.row()) {
            self.last_done = Some(last);
        }
    }

    /// For a reader that is going to wait: lets go of what has not been handed out.
    pub fn let_go(&mut self) {
        let handed_out = self.index_after(self.read_through.position());
        if handed_out < self.held.len() {
            self.held.truncate(handed_out);
            self.held.shrink_to_fit();
            self.next = Some(self.read_through.clone());
        }
    }

    /// Makes the first request, with no second try.
    pub async fn open(&mut self) -> Result<(), HistoryError> {
        self.fetch(FIRST_FETCH).await
    }

    fn index_after(&self, position: Position) -> usize {
        self.held
            .partition_point(|entry| entry.mark.position() <= position)
    }

    async fn hold_some_after(
        &mut self,
        after: Position,
        wanted: usize,
    ) -> Result<(), Interruption> {
        while self.next.is_some() && self.index_after(after) == self.held.len() {
            if let Some(outage) = &self.outage
                && outage.retry_at > Instant::now()
            {
                return Err(Interruption::Delayed(outage.reason.clone()));
            }
            if let Err(error) = self.fetch(wanted).await {
                return Err(self.note_failure(&error));
            }
        }
        Ok(())
    }

    async fn fetch(&mut self, wanted: usize) -> Result<(), HistoryError> {
        let Some(next) = &self.next else {
            return Ok(());
        };
        let mut size = wanted.max(FIRST_FETCH);
        if self.core.memory.is_tight() {
            size = FETCH_WHEN_TIGHT;
        } else if self
            .fetched_at
            .is_some_and(|at| at.elapsed() < KEEPS_UP_WITHIN)
        {
            size = size.max(self.fetch_size * 4).min(LARGEST_FETCH);
        }
        // A request that fails may have been too large to answer in time.
        self.fetched_at = None;
        let fetched = self.fetcher.after(next, size).await?;
        self.held.extend(fetched.entries);
        self.next = fetched.next;
        self.fetch_size = size;
        self.fetched_at = Some(Instant::now());
        self.outage = None;
        Ok(())
    }

    /// A refusal has to last, since a FROST that is starting answers everything with a 404.
    fn note_failure(&mut self, error: &HistoryError) -> Interruption {
        let now = Instant::now();
        let outage = self.outage.get_or_insert_with(|| Outage {
            reason: String::new(),
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(15)),
            retry_at: now,
            refused_since: None,
        });
        outage.reason = error.to_string();
        outage.retry_at = now + outage.backoff.next_wait();
        if error.is_transient() || !self.may_fail {
            outage.refused_since = None;
            return Interruption::Delayed(error.to_string());
        }
        let refused_for = now - *outage.refused_since.get_or_insert(now);
        let is_too_long = matches!(error, HistoryError::TooLong { .. });
        if is_too_long || refused_for >= self.core.settings.limits.verify_for {
            return Interruption::Failed(error.to_string());
        }
        Interruption::Delayed(error.to_string())
    }
}
