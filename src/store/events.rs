//! The log's rows.

use bytes::Bytes;
use uuid::Uuid;

use super::leases::Fence;
use super::sql::{Row, Rows, Sql, Value, sql};
use super::{Result, Store};
use crate::model::event::{Event, EventId, Position};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

/// In the order of `event_values`.
pub(super) const EVENT: &str = "position, received_at, id, topic, origin, content_type, sender, archive, payload";

/// A page ends at the first event that takes it past this many bytes.
pub const PAGE_BYTES: usize = 1 << 20;

pub(super) fn event_values(event: &Event, position: Position) -> Vec<Value> {
    vec![
        position.into(),
        event.received_at.into(),
        event.id.0.as_bytes().to_vec().into(),
        (&event.topic).into(),
        event.origin.as_str().into(),
        event.content_type.as_deref().into(),
        event.sender.as_deref().into(),
        event.archive.into(),
        event.payload.clone().into(),
    ]
}

pub(super) fn read_event(row: &Row) -> Result<Event> {
    Ok(Event {
        position: row.position("position")?,
        id: EventId(Uuid::from_bytes(row.array("id")?)),
        topic: row.topic()?,
        received_at: row.time("received_at")?,
        origin: row.word("origin")?,
        content_type: row.get::<Option<&str>>("content_type")?.map(Into::into),
        sender: row.get::<Option<&str>>("sender")?.map(Into::into),
        archive: row.get("archive")?,
        payload: Bytes::copy_from_slice(row.get("payload")?),
        parsed: Default::default(),
    })
}

/// The events after one position, up to and including another, of one topic or of all.
#[derive(Clone, Copy)]
pub struct Span<'t> {
    pub topic: Option<&'t TopicKey>,
    pub after: Position,
    pub through: Position,
}

impl Span<'_> {
    /// `FROM … WHERE …` over `$1` to `$4`, and the order that follows the index.
    fn source(&self, store: &Store) -> (String, &'static str) {
        // Lets Postgres skip the partitions before the span.
        let segments = match store.is_shared() {
            true => "AND segment >= (SELECT COALESCE(max(id), 0) FROM hub_segments WHERE after_position <= $1)",
            false => "",
        };
        let (filter, order) = match self.topic {
            None => ("position > $1 AND position <= $2", "position"),
            // With a plain "topic_hash =", Postgres may walk the position index through all other topics.
            Some(_) if store.is_shared() => (
                "topic_hash = ANY (ARRAY[$3, $3]) AND topic = $4 AND position > $1 AND position <= $2",
                "topic_hash, position",
            ),
            Some(_) => ("topic_hash = $3 AND topic = $4 AND position > $1 AND position <= $2", "position"),
        };
        (format!("FROM hub_events WHERE {filter} {segments}"), order)
    }

    fn bind(&self, text: String) -> Sql {
        let statement = sql(text).bind(self.after).bind(self.through);
        match self.topic {
            Some(topic) => statement.bind(topic.hash64()).bind(topic),
            None => statement,
        }
    }
}

pub struct StoredPage {
    pub events: Vec<Event>,
    /// Whether the span has no events after these.
    pub complete: bool,
}

impl Store {
    pub async fn head(&self) -> Result<Position> {
        self.read.run(sql("SELECT head FROM hub_log")).await?.one()?.position("head")
    }

    /// Commits the events at consecutive positions and returns the last.
    /// Commits nothing and returns `None` if one of the fences no longer holds.
    pub async fn append(&self, events: &[&Event], fences: &[&Fence]) -> Result<Option<Position>> {
        let bytes: usize = events.iter().map(|event| event.size()).sum();
        let held = (0..fences.len()).map(|index| {
            format!(
                "AND EXISTS (SELECT 1 FROM hub_leases WHERE name = ${} AND epoch = ${})",
                3 + 2 * index,
                4 + 2 * index
            )
        });
        let advance = format!(
            "UPDATE hub_log SET head = head + $1, bytes = bytes + $2 WHERE TRUE {} RETURNING head, segment",
            String::from_iter(held)
        );
        let bind = |text: String| {
            let statement = sql(text).bind(events.len()).bind(bytes);
            fences.iter().fold(statement, |statement, fence| statement.bind(fence.name.as_str()).bind(fence.epoch))
        };
        let rows = |after: Position| {
            events.iter().zip(after.0 + 1..).map(|(event, position)| {
                let mut values = event_values(event, Position(position));
                values.push(event.topic.hash64().into());
                values
            })
        };

        if self.is_shared() {
            let rest = EVENT.trim_start_matches("position, ");
            let statement = bind(format!(
                "WITH advanced AS ({advance}),
                      batch ({EVENT}, topic_hash) AS ({{rows}}),
                      inserted AS (
                          INSERT INTO hub_events (segment, {EVENT}, topic_hash)
                          SELECT segment, head - $1 + position, {rest}, topic_hash FROM advanced, batch)
                 SELECT head FROM advanced"
            ));
            return self.append.run(statement.rows(rows(Position(0)))).await?.optional(|row| row.position("head"));
        }
        let mut transaction = self.append.begin().await?;
        let head = transaction.run(bind(advance)).await?.optional(|row| row.position("head"))?;
        if let Some(head) = head {
            let insert = sql(format!("INSERT INTO hub_events ({EVENT}, topic_hash) {{rows}}"));
            transaction.run(insert.rows(rows(Position(head.0 - events.len() as i64)))).await?;
        }
        transaction.commit().await?;
        Ok(head)
    }

    /// Finds out whether an append with an unknown outcome was committed, and where this event went.
    pub async fn find_appended(&self, event: &Event, after: Position) -> Result<Option<Position>> {
        let mut transaction = self.append.begin().await?;
        if self.is_shared() {
            // Waits for the append in question, should it still be running.
            transaction.run(sql("SELECT head FROM hub_log FOR UPDATE")).await?;
        }
        let search = sql("SELECT position FROM hub_events WHERE topic_hash = $1 AND position > $2 AND id = $3");
        let search = search.bind(event.topic.hash64()).bind(after).bind(event.id.0.as_bytes().to_vec());
        let position = transaction.run(search).await?.optional(|row| row.position("position"))?;
        transaction.commit().await?;
        Ok(position)
    }

    /// The first events of a span, bounded in number and in bytes.
    pub async fn events(&self, span: Span<'_>, limit: usize) -> Result<StoredPage> {
        let (source, order) = span.source(self);
        let statement = span.bind(format!(
            "SELECT {EVENT} FROM (
                 SELECT *, sum(length(payload)) OVER (ORDER BY position) - length(payload) AS bytes_before
                 FROM (SELECT {EVENT} {source} ORDER BY {order} LIMIT {limit}) AS first
             ) AS sized WHERE bytes_before < {PAGE_BYTES} ORDER BY position"
        ));
        // Following the whole log is live work, and must not queue behind catch-up.
        let lane = if span.topic.is_some() { &self.catch_up } else { &self.read };
        let events = lane.run(statement).await?.each(read_event)?;
        let bytes: usize = events.iter().map(|event| event.payload.len()).sum();
        Ok(StoredPage { complete: events.len() < limit && bytes < PAGE_BYTES, events })
    }

    /// The last event of a span.
    pub async fn last_event(&self, span: Span<'_>) -> Result<Option<Event>> {
        let (source, order) = span.source(self);
        let backwards = order.replace(',', " DESC,");
        let statement = span.bind(format!("SELECT {EVENT} {source} ORDER BY {backwards} DESC LIMIT 1"));
        self.catch_up.run(statement).await?.optional(read_event)
    }

    pub async fn count_events(&self, span: Span<'_>) -> Result<usize> {
        let (source, _) = span.source(self);
        self.catch_up.run(span.bind(format!("SELECT count(*) AS events {source}"))).await?.one()?.count("events")
    }

    /// The cursor before the first stored event that was received at or after `time`.
    /// Zero if that moment has been trimmed, so that a reader learns of the gap.
    pub async fn position_before(&self, time: Timestamp) -> Result<Position> {
        // Times rise with positions, so bisection does the work of a third index.
        let (mut low, mut high) = (Position(0), self.head().await?);
        while low < high {
            let middle = Position(low.0 + (high.0 - low.0) / 2);
            let next =
                sql("SELECT position, received_at FROM hub_events WHERE position > $1 ORDER BY position LIMIT 1");
            match self.read.run(next.bind(middle)).await?.first() {
                Some(row) if row.time("received_at")? < time => low = row.position("position")?.min(high),
                _ => high = middle,
            }
        }
        let trimmed = sql("SELECT after_position, opened_at FROM hub_segments ORDER BY id LIMIT 1");
        let rows = self.read.run(trimmed).await?;
        let (horizon, opened_at) = (rows.one()?.position("after_position")?, rows.one()?.time("opened_at")?);
        Ok(if opened_at <= time { low.max(horizon) } else { low })
    }
}
