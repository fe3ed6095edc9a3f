//! Reading events that have a row each: those in the archive, and those of earlier formats.
//!
//! A few topics are looked up one by one. For a selector with many, that would read a page of each
//! for every page returned, so it goes through a window of positions instead. If the window has
//! none of its events, one look-up of each topic says where the next is, and the rest is skipped.
//!
//! Each statement is written so that the planner has no choice. Left to itself it may walk the
//! positions of every other topic in search of a quiet one's events.

use super::Tables;
use super::page::StoredPage;
use super::selection::{bind_selection, is_selected, segment_after};
use crate::log::limit::ReadLimit;
use crate::log::selector::{Selector, Span};
use crate::model::event::{Event, Position};
use crate::store::Result;
use crate::store::event_columns::read_event;
use crate::store::lane::Lane;
use crate::store::sql::{Rows, Sql, sql};

const WINDOW: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Old,
    Archive,
}

impl Table {
    fn name(self) -> &'static str {
        match self {
            Self::Old => "hub_old_events",
            Self::Archive => "hub_archive",
        }
    }

    fn index_by_topic(self) -> &'static str {
        match self {
            Self::Old => "hub_events_topic",
            Self::Archive => "hub_archive_topic",
        }
    }
}

#[derive(Clone, Copy)]
enum Order {
    OldestFirst,
    NewestFirst,
}

impl Order {
    fn keyword(self) -> &'static str {
        match self {
            Self::OldestFirst => "ASC",
            Self::NewestFirst => "DESC",
        }
    }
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

/// The statement is over `within_bytes`.
async fn read_page(
    statement: Sql,
    span: Span,
    limit: ReadLimit,
    lane: &Lane,
) -> Result<StoredPage> {
    let rows = lane.run(statement).await?;
    let uncut = rows.optional(|row| row.count("uncut"))?.unwrap_or(0);
    let events = rows.each(read_event)?;
    let scanned = match events.last() {
        Some(last) if uncut == limit.events || uncut > events.len() => last.position,
        _ => span.through,
    };
    Ok(StoredPage {
        events,
        ..StoredPage::empty(scanned)
    })
}

impl Tables<'_> {
    pub(super) async fn page_of_rows(
        self,
        table: Table,
        selector: &Selector,
        span: Span,
        limit: ReadLimit,
    ) -> Result<StoredPage> {
        let lane = &self.store.lanes.catch_up;
        let read = |events: String, span, limit: ReadLimit| {
            let statement = bind_selection(within_bytes(&events, limit.bytes), selector, span);
            read_page(statement, span, limit, lane)
        };
        let by_topic = |events| self.by_topic(table, selector, Order::OldestFirst, events);
        if self.has_few_topics(selector).await? {
            return read(by_topic(limit.events), span, limit).await;
        }
        let window = span.first(WINDOW);
        let events = self.by_position(table, Some(selector), limit.events);
        let mut page = read(events, window, limit).await?;
        if page.events.is_empty() && window != span {
            let next = read(by_topic(1), span, ReadLimit::events(1)).await?;
            let next = next.events.first();
            page.scanned = next.map_or(span.through, |event| event.position.previous());
        }
        Ok(page)
    }

    /// Of every topic.
    pub(super) async fn scan_old(
        self,
        span: Span,
        limit: ReadLimit,
        lane: &Lane,
    ) -> Result<StoredPage> {
        let events = self.by_position(Table::Old, None, limit.events);
        let no_selector: Option<&str> = None;
        let statement = within_bytes(&events, limit.bytes).bind(no_selector);
        let statement = statement.bind(span.after).bind(span.through);
        read_page(statement, span, limit, lane).await
    }

    pub(super) async fn old_at(self, positions: &[Position], lane: &Lane) -> Result<Vec<Event>> {
        let statement = sql(
            "SELECT e.*, (SELECT topic FROM hub_log_topics WHERE id = e.topic_id) AS topic
             FROM hub_old_events AS e WHERE position IN ({rows})",
        );
        let rows = lane
            .run(statement.column(positions.iter().copied()))
            .await?;
        rows.each(read_event)
    }

    pub(super) async fn last_row(
        self,
        table: Table,
        selector: &Selector,
        span: Span,
    ) -> Result<Option<Event>> {
        let last = self.by_topic(table, selector, Order::NewestFirst, 1);
        let statement = bind_selection(sql(last), selector, span);
        let rows = self.store.lanes.catch_up.run(statement).await?;
        rows.optional(read_event)
    }

    /// It stops counting at `limit`.
    pub(super) async fn count_rows(
        self,
        table: Table,
        selector: &Selector,
        span: Span,
        limit: usize,
    ) -> Result<usize> {
        if span.len() == 0 {
            return Ok(0);
        }
        let positions = self.positions_by_topic(table, selector, limit);
        let statement = sql(format!(
            "SELECT count(*) AS events FROM ({positions}) AS found"
        ));
        let statement = bind_selection(statement, selector, span);
        let rows = self.store.lanes.report.run(statement).await?;
        rows.one()?.count("events")
    }

    /// The first `limit` events, by looking up each selected topic in the index. The cost follows
    /// the number of topics, whatever else the log holds.
    fn by_topic(self, table: Table, selector: &Selector, order: Order, limit: usize) -> String {
        let (name, index) = (table.name(), table.index_by_topic());
        let in_span = self.is_in_span(table);
        let is_selected = is_selected(selector);
        let order = order.keyword();
        let events_of_each = if self.store.is_shared() {
            // With a plain "topic_id = t.id" the index on positions would give the same order.
            format!(
                "LATERAL (SELECT * FROM {name}
                          WHERE topic_id = ANY (ARRAY[t.id, t.id]) AND {in_span}
                          ORDER BY topic_id {order}, position {order} LIMIT {limit}) AS e"
            )
        } else {
            format!(
                "{name} AS e ON e.position IN (
                     SELECT position FROM {name} INDEXED BY {index}
                     WHERE topic_id = t.id AND {in_span} ORDER BY position {order} LIMIT {limit})"
            )
        };
        format!(
            "SELECT e.*, t.topic FROM hub_log_topics AS t CROSS JOIN {events_of_each}
             WHERE {is_selected} ORDER BY e.position {order} LIMIT {limit}"
        )
    }

    /// Any `limit` of the events, from the index alone, which is all that counting needs.
    fn positions_by_topic(self, table: Table, selector: &Selector, limit: usize) -> String {
        let (name, index) = (table.name(), table.index_by_topic());
        let is_selected = is_selected(selector);
        // The sum hides the span, which Postgres would take for short and walk by position.
        let in_span = "position > $2 AND position + 0 <= $3";
        let events_of_each = if self.store.is_shared() {
            format!(
                "LATERAL (SELECT position FROM {name}
                          WHERE topic_id = ANY (ARRAY[t.id, t.id]) AND {in_span}
                          ORDER BY topic_id, position LIMIT {limit}) AS e"
            )
        } else {
            format!("{name} AS e INDEXED BY {index} ON topic_id = t.id AND {in_span}")
        };
        format!(
            "SELECT position FROM hub_log_topics AS t CROSS JOIN {events_of_each}
             WHERE {is_selected} LIMIT {limit}"
        )
    }

    /// The first `limit` events, by going through every position. The cost follows the span.
    fn by_position(self, table: Table, selector: Option<&Selector>, limit: usize) -> String {
        let name = table.name();
        let in_span = self.is_in_span(table);
        let is_selected = selector.map_or("TRUE".to_owned(), is_selected);
        format!(
            "SELECT e.*, (SELECT topic FROM hub_log_topics WHERE id = e.topic_id) AS topic
             FROM {name} AS e
             WHERE {in_span} AND (SELECT {is_selected} FROM hub_log_topics WHERE id = e.topic_id)
             ORDER BY position LIMIT {limit}"
        )
    }

    fn is_in_span(self, table: Table) -> String {
        let is_in_span = "position > $2 AND position <= $3";
        if table == Table::Old && self.store.is_shared() {
            return format!("{is_in_span} AND segment >= {}", segment_after("$2"));
        }
        is_in_span.to_owned()
    }
}
