//! Finds single events, for a trace.
//!
//! An index for that would slow every commit. But an id holds the time at which its event was
//! received, and the ledger holds an entity's positions, so only a short stretch has to be read.

use std::time::Duration;

use super::selector::Span;
use super::tables::Tables;
use crate::model::event::{Event, EventId, Position};
use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;
use crate::store::Result;

/// Times rise with positions only roughly. The first is enough unless the store has been away.
const REACHES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(3600)];
/// No search reads further than this to either side.
const MOST_POSITIONS: usize = 1_000_000;
/// `every` holds an Observation back for up to a day.
const FEEDS_REFER_WITHIN: Duration = Duration::from_secs(25 * 3600);

#[derive(Clone, Copy)]
pub struct Search<'l>(pub(super) Tables<'l>);

impl Search<'_> {
    /// Those that are still in the log, in its order.
    pub async fn at(self, positions: &[Position]) -> Result<Vec<Event>> {
        let mut events = self.0.events_at(positions).await?;
        events.sort_by_key(|event| event.position);
        Ok(events)
    }

    pub async fn of_entity(self, entity: &EntityId) -> Result<Vec<Position>> {
        self.0.positions_of(entity).await
    }

    /// The events that feeds have made of an Observation.
    pub async fn referring_to(self, observation: &Event) -> Result<Vec<Position>> {
        let latest = observation.received_at.plus(FEEDS_REFER_WITHIN);
        let span = Span {
            after: observation.position,
            through: self.0.position_before(latest).await?,
        };
        let span = span.first(MOST_POSITIONS);
        self.0.referring_to(observation.position, span).await
    }

    /// The events that were received in the millisecond which an id has.
    pub async fn with_time_of(self, id: EventId) -> Result<Vec<Position>> {
        for reach in REACHES {
            let span = self.around(id.time(), reach).await?;
            let found = self.0.with_time_of(id, span).await?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    /// For an id from format 1. It reads the whole log, for as long as that has such events.
    pub async fn without_time(self, id: EventId) -> Result<Vec<Position>> {
        if self.0.oldest_id().await?.is_none_or(EventId::has_time) {
            return Ok(Vec::new());
        }
        self.0.with_id(id, Span::after(Position::START)).await
    }

    async fn around(self, time: Timestamp, reach: Duration) -> Result<Span> {
        let middle = self.0.position_before(time).await?;
        let after = self.0.position_before(time.minus(reach)).await?;
        let through = self.0.position_before(time.plus(reach)).await?;
        Ok(Span {
            after: after.max(middle.minus(MOST_POSITIONS)),
            through: through.min(middle.plus(MOST_POSITIONS)),
        })
    }
}
