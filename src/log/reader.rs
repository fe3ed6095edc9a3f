//! `read_after`: the one way to read the log, whether from memory or from the store.
//!
//! A channel of the tail holds every selected event after its floor. A reader at or past the floor
//! is live, and never asks the store. One before it is catching up: it reads the store up to the
//! floor and no further, and goes on in memory from there. The two meet at one position, so nothing
//! is read twice or skipped, although the floor rises meanwhile as old events are evicted.
//!
//! Catching up can also meet retention. Events that were trimmed before they were read are reported
//! as a gap, from the marks that retention leaves on each topic. Without the marks, a quiet topic's
//! old cursor could not be told from one that has lost events.

use std::sync::Arc;

use tokio::sync::{SemaphorePermit, watch};

use super::limit::{ReadLimit, WithoutRoom};
use super::losses::Stretch;
use super::selector::{Selector, Span};
use super::shared::Shared;
use super::tables::TrimMarks;
use super::tail::{Channel, Recent};
use crate::memory::SMALL;
use crate::model::event::{Event, Gap, GapCause, Page, Position};
use crate::store;

pub struct Reader {
    shared: Arc<Shared>,
    channel: Arc<Channel>,
    recent: watch::Receiver<Recent>,
}

impl Reader {
    pub(super) fn new(shared: &Arc<Shared>, channel: Arc<Channel>) -> Self {
        Self {
            shared: Arc::clone(shared),
            recent: channel.recent.subscribe(),
            channel,
        }
    }

    /// Returns when there may be more than the last read found.
    pub async fn woken(&mut self) {
        // The reader keeps the sender alive, so this cannot fail.
        let _ = self.recent.changed().await;
    }

    pub async fn read_after(&mut self, cursor: Position, limit: ReadLimit) -> store::Result<Page> {
        let page = self.read_page(cursor, limit).await?;
        let is_large = page
            .events
            .first()
            .is_some_and(|it| it.payload.len() > SMALL);
        if !is_large || self.shared.memory.has_room() {
            return Ok(page);
        }
        drop(page);
        match limit.without_room {
            WithoutRoom::ReturnNothing => Ok(Page::of(Vec::new(), cursor)),
            // The rare paths are boxed, so that the futures of many live readers stay small.
            WithoutRoom::Wait => Box::pin(self.read_when_there_is_room(cursor, limit)).await,
        }
    }

    async fn read_when_there_is_room(
        &mut self,
        cursor: Position,
        limit: ReadLimit,
    ) -> store::Result<Page> {
        let memory = Arc::clone(&self.shared.memory);
        let _turn = memory.room().await;
        self.read_page(cursor, limit).await
    }

    async fn read_page(&mut self, cursor: Position, limit: ReadLimit) -> store::Result<Page> {
        if let Some(hole) = self.shared.timeline.hole_at(cursor)
            && cursor < hole.last
        {
            return Ok(Page {
                gap: Some(hole),
                gap_cause: GapCause::Rewind,
                ..Page::of(Vec::new(), hole.last)
            });
        }
        let limit = limit.under(&self.shared.memory);
        let in_tail = self.recent.borrow_and_update().page_after(cursor, limit);
        let mut page = match in_tail {
            Some(page) => page,
            None => Box::pin(self.catch_up(cursor, limit)).await?,
        };
        let read = Span {
            after: cursor,
            through: page.scanned,
        };
        page.missed = self.shared.missed.within(read, &self.channel.selector);
        Ok(page)
    }

    /// Whether a read from this cursor would find no event.
    pub fn has_nothing_after(&self, cursor: Position) -> bool {
        let recent = self.recent.borrow();
        let last = recent.last_until(Position::END);
        cursor >= recent.floor() && last.is_none_or(|event| event.position <= cursor)
    }

    /// The selected event at a position, if it is in memory.
    pub fn recent_at(&self, position: Position) -> Option<Arc<Event>> {
        let event = self.recent.borrow().last_until(position)?;
        (event.position == position).then_some(event)
    }

    /// The events at these positions that are still stored, whatever their topics, and why others
    /// may be missing.
    pub async fn stored_at(
        &self,
        positions: &[Position],
    ) -> store::Result<(Vec<Arc<Event>>, GapCause)> {
        let lane = &self.shared.store.lanes.catch_up;
        let (events, why_missing) = self.shared.tables().events_at(positions, lane).await?;
        let charged = events
            .into_iter()
            .map(|it| Arc::new(self.shared.charged(it)));
        Ok((charged.collect(), why_missing))
    }

    pub fn another(&self, selector: Selector) -> Self {
        Self::new(&self.shared, self.shared.tail.channel(selector))
    }

    /// The last selected event at or before a position, unless it has been trimmed.
    pub async fn last_until(&self, position: Position) -> store::Result<Option<Arc<Event>>> {
        if let Some(event) = self.recent.borrow().last_until(position) {
            return Ok(Some(event));
        }
        let _turn = self.turn_at_store().await;
        let tables = self.shared.tables();
        let selector = &self.channel.selector;
        // An archived event is not the last one if retention has dropped a later one.
        let span = Span {
            after: tables.trim_marks(selector).await?.dropped,
            through: position,
        };
        let last = tables.last_event(selector, span).await?;
        Ok(last.map(|event| Arc::new(self.shared.charged(event))))
    }

    async fn catch_up(&self, cursor: Position, limit: ReadLimit) -> store::Result<Page> {
        let channel = &self.channel;
        let pages = &self.shared.pages;
        if let Some(page) = pages.page_after(channel.id, cursor, limit) {
            return Ok(page);
        }
        let _channel_turn = channel.catching_up.lock().await;
        // Whoever had the turn before may have lowered the floor, or read this very page.
        let floor = self.recent.borrow().floor();
        let in_tail = self.recent.borrow().page_after(cursor, limit);
        if let Some(page) = in_tail.or_else(|| pages.page_after(channel.id, cursor, limit)) {
            return Ok(page);
        }

        let _store_turn = self.turn_at_store().await;
        let span = Span {
            after: cursor,
            through: floor,
        };
        let page = self.read_stored(span, limit.under(&self.shared.memory));
        let page = page.await?;
        if page.scanned == floor {
            let last_event = page.events.last().map_or(cursor, |event| event.position);
            let gap_end = page.gap.map_or(cursor, |gap| gap.last);
            channel.lower_floor(floor, last_event.max(gap_end));
        }
        if channel.recent.receiver_count() > 1 {
            pages.keep(channel.id, cursor, &page);
        }
        Ok(page)
    }

    /// Readers of quiet topics queue here, until a live event comes for them. So however many of
    /// them there are, they leave a connection to those that live events are waiting for.
    async fn turn_at_store(&self) -> Option<SemaphorePermit<'_>> {
        let mut recent = self.recent.clone();
        let has_live_events = async { recent.wait_for(Recent::has_events).await.is_ok() };
        tokio::select! {
            biased;
            _ = has_live_events => None,
            turn = self.shared.quiet_turns.acquire() => turn.ok(),
        }
    }

    async fn read_stored(&self, span: Span, limit: ReadLimit) -> store::Result<Page> {
        match self.shared.losses.first_stretch(span) {
            Stretch::Whole(span) => self.read_with_marks(span, limit).await,
            Stretch::Lost(span, loss) => {
                let mut page = self.read_with_marks(span, limit).await?;
                page.gap_cause = GapCause::Rewind;
                // All of the loss, even what lies before the cursor. Until it was recorded, another
                // node may have given those positions to new events, which this reader has had.
                page.gap = Some(loss);
                Ok(page)
            }
        }
    }

    /// The marks are read after the events, so that a trim between the two cannot hide. If they
    /// show one inside the span, the events are read again, as they may be from before it.
    async fn read_with_marks(&self, span: Span, limit: ReadLimit) -> store::Result<Page> {
        let tables = self.shared.tables();
        let selector = &self.channel.selector;
        let mut assumed = TrimMarks::default();
        loop {
            // A posting may reach back into what was trimmed, and would give the gap in several pages.
            let in_log = Span {
                after: span.after.max(assumed.dropped),
                ..span
            };
            let mut stored = tables.page(selector, in_log, limit).await?;
            if assumed.archived > span.after {
                stored.add_archived(tables.archived_page(selector, span, limit).await?);
            }
            let marks = tables.trim_marks(selector).await?.within(span);
            if marks != assumed {
                assumed = marks;
                continue;
            }
            let trimmed = Gap::between(span.after, marks.dropped);
            if let Some((trimmed, damaged)) = trimmed.zip(stored.damaged) {
                // A page has one gap, so the damage is left to the next.
                stored.end_at(damaged.first.previous().max(trimmed.last));
            }
            let events = stored.events.into_iter();
            let events: Vec<_> = events.map(|it| Arc::new(self.shared.charged(it))).collect();
            let hole = self.shared.timeline.hole_at(stored.scanned);
            let scanned = hole.map_or(stored.scanned, |it| it.last.min(span.through));
            let mut page = limit.page_of(events.iter(), scanned);
            page.gap = trimmed;
            if let Some(damaged) = stored.damaged.filter(|it| it.first <= page.scanned) {
                page.gap = page.gap.or(Some(damaged));
                page.gap_cause = trimmed.map_or(GapCause::Damage, |_| GapCause::Retention);
            }
            if page.gap.is_some() {
                self.shared.read_timeline().await?;
            }
            return Ok(page);
        }
    }
}
