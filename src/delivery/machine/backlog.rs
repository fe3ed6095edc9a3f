//! The few undelivered events that a worker holds, and the cursor that follows from them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::pending_missed::PendingMissed;
use crate::delivery::batch::Batch;
use crate::model::event::{Event, Gap, Missed, Page, Position};
use crate::model::subscription::Format;

pub struct Backlog {
    /// An event leaves when it is delivered or set aside, in whatever order that happens.
    queue: VecDeque<Arc<Event>>,
    /// How far the log has been read.
    scanned: Position,
    /// The furthest event that has left.
    furthest_done: Position,
    /// Those before it that were let go of undelivered, in order. When the log is read again there,
    /// only these are taken.
    let_go: Vec<Position>,
    /// Not yet told to the subscriber.
    gap: Option<Gap>,
    /// The cursor when that gap was met. A loss can begin before it.
    before_gap: Position,
    pending_missed: PendingMissed,
}

/// What a page has brought.
#[derive(Debug, PartialEq, Eq)]
pub enum Taken {
    Nothing,
    Events,
    /// It has passed events that are not for this subscriber.
    EventsLeftOut,
    Gap(Gap),
}

impl Backlog {
    pub fn new(cursor: Position) -> Self {
        Self {
            queue: VecDeque::new(),
            scanned: cursor,
            furthest_done: cursor,
            let_go: Vec::new(),
            gap: None,
            before_gap: cursor,
            pending_missed: PendingMissed::default(),
        }
    }

    /// With a gap that the log does not know of, for the first delivery to tell.
    pub fn with_gap(self, gap: Option<Gap>) -> Self {
        Self { gap, ..self }
    }

    /// For one that has been told in another way.
    pub fn forget_gap(&mut self) {
        self.gap = None;
    }

    /// The position up to which all is done. It stays before a gap until that has been told.
    pub fn cursor(&self) -> Position {
        let done = match (self.gap, self.queue.front()) {
            (Some(gap), _) => gap.first.previous().max(self.before_gap),
            (None, Some(oldest)) => oldest.position.previous(),
            (None, None) => self.scanned,
        };
        done.min(self.pending_missed.cursor_limit())
    }

    pub fn scanned(&self) -> Position {
        self.scanned
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn get(&self, index: usize) -> Option<&Arc<Event>> {
        self.queue.get(index)
    }

    /// Those that could go ahead of the ones before them. None passes the mark of a resync.
    pub fn overtaking(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.queue.iter().take_while(|it| !it.is_resync_mark())
    }

    pub fn before(&self, position: Position) -> impl Iterator<Item = &Event> {
        let events = self.queue.iter().map(Arc::as_ref);
        events.take_while(move |it| it.position < position)
    }

    pub fn has_after(&self, position: Position) -> bool {
        self.queue.back().is_some_and(|it| it.position > position)
    }

    /// Whether an event in this range may still be waiting.
    pub fn may_have_between(&self, first: Position, last: Position) -> bool {
        last > self.scanned || self.index_after(first.previous()) < self.index_after(last)
    }

    /// Takes the page that was read after `scanned`.
    pub fn take(&mut self, mut page: Page) -> Taken {
        // A gap belongs on the delivery that follows it, so it waits for those before it.
        if page.scanned == self.scanned || page.gap.is_some() && !self.queue.is_empty() {
            return Taken::Nothing;
        }
        if self.scanned < self.furthest_done {
            page.events.retain(|event| {
                let position = &event.position;
                *position > self.furthest_done || self.let_go.binary_search(position).is_ok()
            });
            page.filtered = true;
            self.let_go.retain(|position| *position > page.scanned);
        }
        if page.gap.is_some() && self.gap.is_none() {
            self.before_gap = self.scanned;
        }
        self.scanned = page.scanned;
        self.pending_missed.take(&page.missed);
        self.queue.extend(page.events);
        if let Some(gap) = page.gap {
            let earlier = self.gap.unwrap_or(gap);
            self.gap = Some(Gap {
                first: earlier.first.min(gap.first),
                last: earlier.last.max(gap.last),
            });
            return Taken::Gap(gap);
        }
        if page.filtered {
            Taken::EventsLeftOut
        } else {
            Taken::Events
        }
    }

    /// The events after a position, up to a count and a size. The first is taken whatever its
    /// size, a mark and what is not JSON go alone, and deletes go only with deletes, unless each event is
    /// wrapped with its type.
    pub fn batch(
        &self,
        after: Position,
        count: usize,
        max_bytes: usize,
        format: Format,
    ) -> Option<Batch> {
        let start = self.index_after(after);
        let first = self.queue.get(start)?;
        let mut events = vec![Arc::clone(first)];
        if count > 1 && first.is_json() && !first.is_resync_mark() {
            // With the brackets, and a comma for each further event.
            let mut bytes = first.payload.len() + 2;
            for event in self.queue.range(start + 1..).take(count - 1) {
                bytes += event.payload.len() + 1;
                let is_other_kind = format == Format::Raw && event.is_delete() != first.is_delete();
                if bytes > max_bytes || !event.is_json() || is_other_kind || event.is_resync_mark()
                {
                    break;
                }
                events.push(Arc::clone(event));
            }
        }
        let gap = if start == 0 { self.gap } else { None };
        let event_before = match start {
            0 => Position::START,
            _ => self.queue[start - 1].position,
        };
        let missed = self
            .pending_missed
            .between(event_before, events[events.len() - 1].position);
        Some(Batch {
            events,
            gap,
            missed,
        })
    }

    /// For an event that is sent ahead of those before it.
    pub fn missed_before(&self, position: Position) -> Option<Missed> {
        self.pending_missed.between(Position::START, position)
    }

    pub fn remove(&mut self, batch: &Batch) {
        let start = self.index_after(batch.first().previous());
        let end = self.index_after(batch.last());
        self.queue.drain(start..end);
        self.furthest_done = self.furthest_done.max(batch.last());
        if batch.gap.is_some() {
            self.gap = None;
        }
        if let Some(told) = batch.missed {
            self.pending_missed.remove(told);
        }
    }

    /// Lets go of all but the first events. The others are read again when their turn comes.
    pub fn keep_only(&mut self, count: usize) {
        if let Some(first_dropped) = self.queue.get(count) {
            self.scanned = first_dropped.position.previous();
            let dropped = self.queue.drain(count..).map(|event| event.position);
            let before_done = dropped.take_while(|position| *position < self.furthest_done);
            self.let_go.splice(..0, before_done);
        }
        self.queue.shrink_to(count.max(4));
    }

    fn index_after(&self, position: Position) -> usize {
        // Nearly always at the front, and bisecting would touch an event far away at each step.
        let mut first_few = self.queue.iter().take(2);
        match first_few.position(|event| event.position > position) {
            Some(index) => index,
            None => self
                .queue
                .partition_point(|event| event.position <= position),
        }
    }
}
