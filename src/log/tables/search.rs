//! Finding events by what no index has. Each statement reads a whole span of positions.

use super::Tables;
use crate::log::selector::Span;
use crate::model::event::{EventId, Position};
use crate::model::reference;
use crate::store::Result;
use crate::store::sql::{Rows, Sql, sql};

/// The bytes of an id that hold its time.
const TIME_BYTES: usize = 6;
const MOST_FOUND: usize = 5000;

fn select(condition: &str, span: Span) -> Sql {
    sql(format!(
        "SELECT position FROM hub_events WHERE position > $1 AND position <= $2 AND {condition}
         ORDER BY position LIMIT {MOST_FOUND}"
    ))
    .bind(span.after)
    .bind(span.through)
}

impl Tables<'_> {
    pub async fn with_id(self, id: EventId, span: Span) -> Result<Vec<Position>> {
        self.positions(select("id = $3", span).bind(id)).await
    }

    /// Those whose ids have the same time as this one.
    pub async fn with_time_of(self, id: EventId, span: Span) -> Result<Vec<Position>> {
        let statement = select(&format!("substr(id, 1, {TIME_BYTES}) = $3"), span);
        let time = id.0.as_bytes()[..TIME_BYTES].to_vec();
        self.positions(statement.bind(time)).await
    }

    /// The feeds' events for the Observation at a position.
    pub async fn referring_to(self, observation: Position, span: Span) -> Result<Vec<Position>> {
        let statement = select("content_type = $3 AND substr(payload, 1, 8) = $4", span)
            .bind(reference::CONTENT_TYPE)
            .bind(observation.0.to_be_bytes().to_vec());
        self.positions(statement).await
    }

    pub async fn oldest_id(self) -> Result<Option<EventId>> {
        let statement = sql("SELECT id FROM hub_events ORDER BY position LIMIT 1");
        let rows = self.0.lanes.report.run(statement).await?;
        Ok(rows.first().and_then(|row| row.event_id("id").ok()))
    }

    async fn positions(self, statement: Sql) -> Result<Vec<Position>> {
        let rows = self.0.lanes.report.run(statement).await?;
        rows.each(|row| row.position("position"))
    }
}
