//! Reading events.
//!
//! A few topics are looked up one by one. For a selector with many, that would read a page of each
//! for every page returned, so it goes through a window of positions instead. If the window has
//! none of its events, one look-up of each topic says where the next is, and the rest is skipped.

use super::Tables;
use super::selection::is_selected;
use super::selection::{Order, Table, bind_selection, bind_selector};
use crate::log::limit::ReadLimit;
use crate::log::selector::{Selector, Span};
use crate::model::event::{Event, Page, Position};
use crate::model::time::Timestamp;
use crate::store::Result;
use crate::store::event_columns::read_event;
use crate::store::sql::{Rows, Sql, sql};

const FEW_TOPICS: usize = 32;
const WINDOW: usize = 20_000;

pub struct StoredPage {
    pub events: Vec<Event>,
    /// The span has no other selected event up to here.
    pub scanned: Position,
}

/// Cuts a list of events where their payloads pass a size. `uncut` is how many there were.
fn within_bytes(events: &str, bytes: usize) -> Sql {
    sql(format!(
        "SELECT * FROM (
             SELECT *, count(*) OVER () AS uncut, row_number() OVER (ORDER BY position) AS number,
                    sum(length(payload)) OVER (ORDER BY position) AS bytes
             FROM ({events}) AS first
         ) AS sized WHERE number = 1 OR bytes <= {bytes} ORDER BY position"
    ))
}

impl Tables<'_> {
    /// The first events of a span, of every topic. This is live work, and does not queue behind
    /// readers that are catching up.
    pub async fn all_events(self, span: Span, limit: usize) -> Result<Vec<Event>> {
        let events = self.by_position(Table::Log, None, Order::OldestFirst, limit);
        let no_selector: Option<&str> = None;
        let statement = within_bytes(&events, Page::BYTES)
            .bind(no_selector)
            .bind(span.after)
            .bind(span.through);
        self.0.lanes.read.run(statement).await?.each(read_event)
    }

    pub async fn events_at(self, positions: &[Position]) -> Result<Vec<Event>> {
        let statement = sql(
            "SELECT e.*, (SELECT topic FROM hub_log_topics WHERE id = e.topic_id) AS topic
             FROM hub_events AS e WHERE position IN ({rows})",
        )
        .column(positions.iter().copied());
        self.0.lanes.catch_up.run(statement).await?.each(read_event)
    }

    /// The first selected events of a span, bounded in number and in bytes.
    pub async fn page(
        self,
        table: Table,
        selector: &Selector,
        span: Span,
        limit: ReadLimit,
    ) -> Result<StoredPage> {
        if self.has_few_topics(selector).await? {
            let events = self.by_topic(table, selector, Order::OldestFirst, limit.events);
            return self.read_page(&events, selector, span, limit).await;
        }
        let window = span.first(WINDOW);
        let events = self.by_position(table, Some(selector), Order::OldestFirst, limit.events);
        let mut page = self.read_page(&events, selector, window, limit).await?;
        if page.events.is_empty() && window != span {
            let next = self.by_topic(table, selector, Order::OldestFirst, 1);
            let next = self.read_one(next, selector, span).await?;
            page.scanned = next.map_or(span.through, |event| event.position.previous());
        }
        Ok(page)
    }

    /// The last selected event of a span, in the log or else in the archive.
    pub async fn last_event(self, selector: &Selector, span: Span) -> Result<Option<Event>> {
        if !self.has_few_topics(selector).await? {
            let through = span.through.min(self.head().await?);
            let window = Span { through, ..span }.last(WINDOW);
            let last = self.by_position(Table::Log, Some(selector), Order::NewestFirst, 1);
            if let Some(event) = self.read_one(last, selector, window).await? {
                return Ok(Some(event));
            }
        }
        for table in [Table::Log, Table::Archive] {
            let last = self.by_topic(table, selector, Order::NewestFirst, 1);
            if let Some(event) = self.read_one(last, selector, span).await? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    pub async fn count(self, selector: &Selector, span: Span, limit: usize) -> Result<usize> {
        let limit = limit.min(i64::MAX as usize);
        let in_log = self.positions_by_topic(Table::Log, selector, limit);
        let in_archive = self.positions_by_topic(Table::Archive, selector, limit);
        let statement = sql(format!(
            "SELECT (SELECT count(*) FROM ({in_log}) AS in_log)
                  + (SELECT count(*) FROM ({in_archive}) AS in_archive) AS events"
        ));
        let statement = bind_selection(statement, selector, span);
        let rows = self.0.lanes.report.run(statement).await?;
        Ok(rows.one()?.count("events")?.min(limit))
    }

    /// The cursor before the first stored event that was received at or after `time`. If that
    /// moment is among the trimmed events it lies before them, so that a reader learns of the gap.
    pub async fn position_before(self, time: Timestamp) -> Result<Position> {
        let in_log = self.bisect(time).await?;
        let oldest = sql("SELECT after_position, opened_at FROM hub_segments ORDER BY id LIMIT 1");
        let rows = self.0.lanes.read.run(oldest).await?;
        let oldest_segment = rows.one()?;
        if oldest_segment.time("opened_at")? <= time {
            return Ok(in_log.max(oldest_segment.position("after_position")?));
        }
        let archived = sql(
            "SELECT COALESCE(max(position), 0) AS position FROM hub_archive
             WHERE received_at < $1",
        );
        let rows = self.0.lanes.report.run(archived.bind(time)).await?;
        Ok(in_log.max(rows.one()?.position("position")?))
    }

    /// The last event in the log from before a time. Times rise with positions, so bisection does
    /// the work of a third index.
    async fn bisect(self, time: Timestamp) -> Result<Position> {
        let mut low = Position::START;
        let mut high = self.head().await?;
        while low < high {
            let middle = Position(low.0.midpoint(high.0));
            let next = sql("SELECT position, received_at FROM hub_events
                 WHERE position > $1 ORDER BY position LIMIT 1");
            match self.0.lanes.read.run(next.bind(middle)).await?.first() {
                Some(row) if row.time("received_at")? < time => {
                    low = row.position("position")?.min(high);
                }
                _ => high = middle,
            }
        }
        Ok(low)
    }

    async fn has_few_topics(self, selector: &Selector) -> Result<bool> {
        match selector {
            Selector::Topic(_) => Ok(true),
            Selector::Prefix(_) => {
                let is_selected = is_selected(selector);
                let one_more = sql(format!(
                    "SELECT id FROM hub_log_topics WHERE {is_selected} LIMIT 1 OFFSET {FEW_TOPICS}"
                ));
                let statement = bind_selector(one_more, selector);
                Ok(self.0.lanes.catch_up.run(statement).await?.is_empty())
            }
        }
    }

    async fn read_page(
        self,
        events: &str,
        selector: &Selector,
        span: Span,
        limit: ReadLimit,
    ) -> Result<StoredPage> {
        let statement = bind_selection(within_bytes(events, limit.bytes), selector, span);
        let rows = self.0.lanes.catch_up.run(statement).await?;
        let uncut = rows.optional(|row| row.count("uncut"))?.unwrap_or(0);
        let events = rows.each(read_event)?;
        let scanned = match events.last() {
            Some(last) if uncut == limit.events || uncut > events.len() => last.position,
            _ => span.through,
        };
        Ok(StoredPage { events, scanned })
    }

    async fn read_one(
        self,
        event: String,
        selector: &Selector,
        span: Span,
    ) -> Result<Option<Event>> {
        let statement = bind_selection(sql(event), selector, span);
        let rows = self.0.lanes.catch_up.run(statement).await?;
        rows.optional(read_event)
    }
}
