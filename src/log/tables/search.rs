//! Finding events by what no index has. Each search reads a whole span of positions.

use super::Tables;
use crate::log::limit::ReadLimit;
use crate::log::selector::Span;
use crate::model::event::{Event, EventId, Position};
use crate::store::Result;
use crate::store::sql::{Rows, sql};

const EVENTS_AT_ONCE: usize = 5000;
const MOST_FOUND: usize = 5000;

impl Tables<'_> {
    pub async fn find(
        self,
        mut span: Span,
        is_wanted: impl Fn(&Event) -> bool,
    ) -> Result<Vec<Position>> {
        let mut found = Vec::new();
        while span.len() > 0 && found.len() < MOST_FOUND {
            let limit = ReadLimit::events(EVENTS_AT_ONCE);
            let page = self.scan(span, limit, &self.store.lanes.report).await?;
            let wanted = page.events.iter().filter(|event| is_wanted(event));
            found.extend(wanted.map(|event| event.position));
            span.after = page.scanned;
        }
        Ok(found)
    }

    /// Only format 1 gave out such ids, so nothing is read once its events are gone.
    pub async fn with_timeless_id(self, id: EventId) -> Result<Vec<Position>> {
        let lane = &self.store.lanes.report;
        let oldest = sql("SELECT id FROM hub_old_events ORDER BY position LIMIT 1");
        let rows = lane.run(oldest).await?;
        let oldest = rows.first().and_then(|row| row.event_id("id").ok());
        if oldest.is_none_or(EventId::has_time) {
            return Ok(Vec::new());
        }
        let statement = sql("SELECT position FROM hub_old_events WHERE id = $1 ORDER BY position");
        let rows = lane.run(statement.bind(id)).await?;
        rows.each(|row| row.position("position"))
    }
}
