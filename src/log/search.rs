//! Finds single events, for a trace.
//!
//! An index for that would slow every commit. But an id holds the time at which its event was
//! received, and the ledger holds an entity's positions, so only a short stretch has to be read.

use std::time::Duration;

use super::selector::Span;
use super::tables::Tables;
use super::timeline::Timeline;
use crate::model::event::{Event, EventId, Position};
use crate::model::reference::Reference;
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
        let lane = &self.0.store.lanes.report;
        Ok(self.0.events_at(positions, lane).await?.0)
    }

    pub async fn of_entity(self, entity: &EntityId) -> Result<Vec<Position>> {
        self.0.positions_of(entity).await
    }

    /// The events that feeds have made of an Observation: references, and the notices and deletes that name it.
    pub async fn referring_to(
        self,
        observation: &Event,
        names_it: impl Fn(&Event) -> bool,
    ) -> Result<Vec<Position>> {
        let latest = observation.received_at.plus(FEEDS_REFER_WITHIN);
        let span = Span {
            after: observation.position,
            through: self.0.position_before(latest).await?,
        };
        let span = span.first(MOST_POSITIONS);
        let refers = |event: &Event| match Reference::of(event) {
            Some(reference) => reference.observation == observation.position,
            None => event.topic.is_feed() && names_it(event),
        };
        self.0.find(span, refers).await
    }

    /// The events that were received in the millisecond which an id has.
    pub async fn with_time_of(self, id: EventId) -> Result<Vec<Position>> {
        for reach in REACHES {
            let span = self.around(id.time(), reach).await?;
            let found = self.0.find(span, |it| it.id.time() == id.time()).await?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    /// For an id from format 1. It reads the whole log, for as long as that has such events.
    pub async fn without_time(self, id: EventId) -> Result<Vec<Position>> {
        self.0.with_timeless_id(id).await
    }

    async fn around(self, time: Timestamp, reach: Duration) -> Result<Span> {
        let middle = self.0.position_before(time).await?;
        let after = self.0.position_before(time.minus(reach)).await?;
        let through = self.0.position_before(time.plus(reach)).await?;
        let timeline = Timeline::of(self.0.milestones().await?);
        let before = timeline.stretches(Span {
            after,
            through: middle,
        });
        let later = timeline.stretches(Span {
            after: middle,
            through,
        });
        let is_long = |it: &&Span| it.len() > MOST_POSITIONS as u64;
        Ok(Span {
            after: before
                .iter()
                .rfind(is_long)
                .map_or(after, |it| it.last(MOST_POSITIONS).after),
            through: later
                .iter()
                .find(is_long)
                .map_or(through, |it| it.first(MOST_POSITIONS).through),
        })
    }
}
