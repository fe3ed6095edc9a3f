//! Reading events, wherever they are stored.
//!
//! A topic's positions come from its postings and from the directories of the newest blocks. Only
//! the blocks that have those positions are then read.

use super::Tables;
use super::page::StoredPage;
use super::postings::FirstPositions;
use super::rows::Table;
use super::selection::{bind_selector, is_selected, segment_after};
use crate::log::block;
use crate::log::limit::ReadLimit;
use crate::log::selector::{Selector, Span};
use crate::model::event::{Event, GapCause, Position};
use crate::model::time::Timestamp;
use crate::store::Result;
use crate::store::lane::Lane;
use crate::store::sql::{Rows, sql};

const FEW_TOPICS: usize = 32;
/// A topic with one event in each posting gets pages of this many.
const POSTINGS_OF_FEW_TOPICS: usize = 128;
/// A scan that finds fewer events has mostly read those of other topics.
const WORTH_A_SCAN: usize = 32;

impl Tables<'_> {
    /// The first events of a span, of every topic.
    pub async fn scan(self, span: Span, limit: ReadLimit, lane: &Lane) -> Result<StoredPage> {
        let old = span.until(self.old_through().await?);
        if old.len() > 0 {
            return self.scan_old(old, limit, lane).await;
        }
        self.scan_blocks(None, span, limit, lane).await
    }

    /// Those that are stored, in the log's order, and why others may be missing.
    pub async fn events_at(
        self,
        positions: &[Position],
        lane: &Lane,
    ) -> Result<(Vec<Event>, GapCause)> {
        let mut positions = positions.to_vec();
        positions.sort_unstable();
        positions.dedup();
        let mut rest = &positions[..];
        let mut events = Vec::new();
        let mut why_missing = GapCause::Retention;
        while !rest.is_empty() {
            let page = self.page_at(rest, lane).await?;
            rest = &rest[rest.partition_point(|it| *it <= page.scanned)..];
            if page.damaged.is_some() {
                why_missing = GapCause::Damage;
            }
            events.extend(page.events);
        }
        Ok((events, why_missing))
    }

    /// The first events among some positions, which rise and are not empty.
    pub(super) async fn page_at(self, positions: &[Position], lane: &Lane) -> Result<StoredPage> {
        let old_through = self.old_through().await?;
        let old = &positions[..positions.partition_point(|it| *it <= old_through)];
        let Some(&scanned) = old.last() else {
            let limit = ReadLimit::events(positions.len());
            return self.blocks_at(None, positions, limit, lane).await;
        };
        let mut page = StoredPage::empty(scanned);
        page.events = self.old_at(old, lane).await?;
        page.events.sort_by_key(|event| event.position);
        Ok(page)
    }

    /// The first selected events of a span, bounded in number and in bytes.
    pub async fn page(
        self,
        selector: &Selector,
        span: Span,
        limit: ReadLimit,
    ) -> Result<StoredPage> {
        let old = span.until(self.old_through().await?);
        if old.len() > 0 {
            return self.page_of_rows(Table::Old, selector, old, limit).await;
        }
        let lane = &self.store.lanes.catch_up;
        let mut postings_of_each = POSTINGS_OF_FEW_TOPICS;
        // With many topics, a look-up of each for every page would cost more than their events.
        if !self.has_few_topics(selector).await? {
            let page = self.scan_blocks(Some(selector), span, limit, lane).await?;
            let is_enough = page.events.len() >= WORTH_A_SCAN.min(limit.events);
            if is_enough || page.damaged.is_some() || page.scanned == span.through {
                return Ok(page);
            }
            postings_of_each = 1;
        }
        let first = self.first_positions(selector, span, limit.events, postings_of_each);
        let FirstPositions { positions, through } = first.await?;
        let Some(&last) = positions.last() else {
            if through == span.after && span.len() > 0 {
                return self.scan_blocks(Some(selector), span, limit, lane).await;
            }
            return Ok(StoredPage::empty(through));
        };
        let page = self.blocks_at(Some(selector), &positions, limit, lane);
        let mut page = page.await?;
        if page.scanned == last && page.damaged.is_none() {
            page.scanned = through;
        }
        Ok(page)
    }

    pub async fn archived_page(
        self,
        selector: &Selector,
        span: Span,
        limit: ReadLimit,
    ) -> Result<StoredPage> {
        self.page_of_rows(Table::Archive, selector, span, limit)
            .await
    }

    async fn first_positions(
        self,
        selector: &Selector,
        span: Span,
        limit: usize,
        postings_of_each: usize,
    ) -> Result<FirstPositions> {
        let unindexed = self.unindexed(span.through).await?;
        let indexed = span.until(unindexed.after);
        let lists = unindexed.of(selector, span);
        let mut newest = Vec::from_iter(lists.flat_map(|it| it.iter().take(limit).copied()));
        drop(unindexed);
        newest.sort_unstable();

        let mut first = FirstPositions {
            positions: Vec::new(),
            through: indexed.through,
        };
        if indexed.len() > 0 {
            let lane = &self.store.lanes.catch_up;
            let posted = self.first_posted(selector, indexed, postings_of_each, lane);
            first = posted.await?;
        }
        if first.through == indexed.through {
            first.positions.extend(newest);
            first.through = span.through;
        }
        if let Some(&last) = first.positions.get(limit - 1) {
            first.positions.truncate(limit);
            first.through = last;
        }
        Ok(first)
    }

    /// The last selected event of a span, in the log or else in the archive.
    pub async fn last_event(self, selector: &Selector, span: Span) -> Result<Option<Event>> {
        let lane = &self.store.lanes.catch_up;
        let unindexed = self.unindexed(span.through).await?;
        let indexed = span.until(unindexed.after);
        let mut last = unindexed.last(selector, span);
        drop(unindexed);
        if last.is_none() && indexed.len() > 0 {
            last = self.last_posted(selector, indexed, lane).await?;
        }
        if let Some(position) = last {
            let limit = ReadLimit::events(1);
            let mut page = self
                .blocks_at(Some(selector), &[position], limit, lane)
                .await?;
            // An earlier event is not the last, although the last is damaged.
            if !page.events.is_empty() || page.damaged.is_some() {
                return Ok(page.events.pop());
            }
        }
        let old = span.until(self.old_through().await?);
        if old.len() > 0
            && let Some(event) = self.last_row(Table::Old, selector, old).await?
        {
            return Ok(Some(event));
        }
        self.last_row(Table::Archive, selector, span).await
    }

    pub async fn count(self, selector: &Selector, span: Span, limit: usize) -> Result<usize> {
        let limit = limit.min(i64::MAX as usize);
        let unindexed = self.unindexed(Position::END).await?;
        let mut events: usize = unindexed.of(selector, span).map(<[_]>::len).sum();
        // A posting may reach back into what has been trimmed.
        let indexed = Span {
            after: span.after.max(unindexed.start),
            ..span.until(unindexed.after)
        };
        let trimmed = span.until(unindexed.start);
        drop(unindexed);
        if events < limit && indexed.len() > 0 {
            let lane = &self.store.lanes.report;
            events += self.count_posted(selector, indexed, limit, lane).await?;
            let old = span.until(self.old_through().await?);
            events += self.count_rows(Table::Old, selector, old, limit).await?;
        }
        if events < limit && trimmed.len() > 0 {
            let archived = self.count_rows(Table::Archive, selector, trimmed, limit);
            events += archived.await?;
        }
        Ok(events.min(limit))
    }

    /// The cursor before the first stored event that was received at or after `time`. If that
    /// moment is among the trimmed events it lies before them, so that a reader learns of the gap.
    pub async fn position_before(self, time: Timestamp) -> Result<Position> {
        let in_log = self.bisect(time).await?;
        let oldest = sql("SELECT after_position, opened_at FROM hub_segments ORDER BY id LIMIT 1");
        let rows = self.store.lanes.read.run(oldest).await?;
        let oldest_segment = rows.one()?;
        if oldest_segment.time("opened_at")? <= time {
            return Ok(in_log.max(oldest_segment.position("after_position")?));
        }
        let archived = sql(
            "SELECT COALESCE(max(position), 0) AS position FROM hub_archive
             WHERE received_at < $1",
        );
        let rows = self.store.lanes.report.run(archived.bind(time)).await?;
        Ok(in_log.max(rows.one()?.position("position")?))
    }

    /// The last event in the log from before a time. Times rise with positions, so bisection does
    /// the work of another index.
    async fn bisect(self, time: Timestamp) -> Result<Position> {
        let lane = &self.store.lanes.read;
        let head = self.head().await?;
        let (mut low, mut high) = (Position::START, head);
        while low < high {
            let middle = Position(low.0.midpoint(high.0));
            match self.next_end(middle).await? {
                Some((end, received_at)) if received_at < time => low = end.min(high),
                _ => high = middle,
            }
        }
        let rest = Span {
            after: low,
            through: head,
        };
        let mut one_block = ReadLimit::events(block::MOST_EVENTS);
        one_block.bytes = block::MOST_BYTES;
        let next = self.scan_blocks(None, rest, one_block, lane).await?.events;
        let earlier = next.iter().take_while(|event| event.received_at < time);
        Ok(earlier.last().map_or(low, |event| event.position))
    }

    /// The first event after a position that ends a block, and when it was received.
    pub(super) async fn next_end(self, after: Position) -> Result<Option<(Position, Timestamp)>> {
        let first_of = |table, position, condition: &str| {
            format!(
                "SELECT * FROM (SELECT {position} AS position, received_at FROM {table}
                                WHERE {position} > $1 {condition} ORDER BY 1 LIMIT 1) AS of_{table}"
            )
        };
        let is_near = format!("AND segment >= {}", segment_after("$1"));
        let mut tables = vec![
            first_of("hub_events", "last_position", ""),
            first_of("hub_blocks", "last_position", &is_near),
        ];
        if after < self.old_through().await? {
            tables.push(first_of("hub_old_events", "position", ""));
        }
        let statement = sql(format!("{} ORDER BY 1 LIMIT 1", tables.join(" UNION ALL ")));
        let rows = self.store.lanes.read.run(statement.bind(after)).await?;
        rows.optional(|row| Ok((row.position("position")?, row.time("received_at")?)))
    }

    pub(super) async fn has_few_topics(self, selector: &Selector) -> Result<bool> {
        if let Selector::Topic(_) = selector {
            return Ok(true);
        }
        let is_selected = is_selected(selector);
        let one_more = sql(format!(
            "SELECT id FROM hub_log_topics WHERE {is_selected} LIMIT 1 OFFSET {FEW_TOPICS}"
        ));
        let statement = bind_selector(one_more, selector);
        Ok(self.store.lanes.catch_up.run(statement).await?.is_empty())
    }
}
