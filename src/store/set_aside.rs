//! Events that a callback could not take. Each has its own copy, which retention does not touch.

use super::Store;
use super::error::Result;
use super::event_columns::{EVENT_COLUMNS, event_values, read_event};
use super::paging::Paging;
use super::sql::{Rows, sql, values};
use crate::model::event::{Event, Position};
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;

pub struct SetAside {
    pub event: Event,
    pub error: String,
    pub at: Timestamp,
    /// Whether it is queued for another try.
    pub retrying: bool,
}

#[derive(Clone, Copy)]
pub struct SetAsideEvents<'s>(pub(super) &'s Store);

impl SetAsideEvents<'_> {
    /// False if the subscription already has `limit` others, or is gone.
    pub async fn add(
        self,
        id: SubscriptionId,
        event: &Event,
        error: &str,
        limit: usize,
    ) -> Result<bool> {
        let mut row = Vec::from(event_values(event));
        row.extend(values![event.position, &event.topic]);
        let statement = sql(format!(
            "WITH refused ({EVENT_COLUMNS}, position, topic) AS ({{rows}})
             INSERT INTO hub_set_aside
                 (subscription_id, error, set_aside_at, {EVENT_COLUMNS}, position, topic)
             SELECT $1, $2, $3, refused.* FROM refused
             WHERE EXISTS (SELECT 1 FROM hub_subscriptions WHERE id = $1)
               AND (SELECT count(*) FROM hub_set_aside
                    WHERE subscription_id = $1 AND position <> refused.position) < $4
             ON CONFLICT (subscription_id, position)
                 DO UPDATE SET error = $2, set_aside_at = $3, retry = FALSE
             RETURNING position"
        ))
        .bind(id)
        .bind(error)
        .bind(Timestamp::now())
        .bind(limit)
        .rows([row]);
        Ok(!self.0.lanes.write.run(statement).await?.is_empty())
    }

    /// The oldest that an operator has asked to retry.
    pub async fn next_to_retry(self, id: SubscriptionId) -> Result<Option<Event>> {
        let statement = sql("SELECT * FROM hub_set_aside
             WHERE subscription_id = $1 AND retry ORDER BY position LIMIT 1");
        let rows = self.0.lanes.read.run(statement.bind(id)).await?;
        rows.optional(read_event)
    }

    pub async fn remove_each(self, events: &[(SubscriptionId, Position)]) -> Result<()> {
        let rows = events.iter().map(|(id, position)| values![*id, *position]);
        let statement = sql("WITH sent (id, position) AS ({rows})
             DELETE FROM hub_set_aside WHERE (subscription_id, position) IN (SELECT * FROM sent)");
        self.0.lanes.write.execute(statement.rows(rows)).await
    }

    /// Those of the subscriptions that have set the event at a position aside.
    pub async fn holders(
        self,
        position: Position,
        among: impl Iterator<Item = SubscriptionId>,
    ) -> Result<Vec<SubscriptionId>> {
        let statement = sql("SELECT subscription_id FROM hub_set_aside
             WHERE position = $1 AND subscription_id IN ({rows})");
        let statement = statement.bind(position).column(among);
        let rows = self.0.lanes.report.run(statement).await?;
        rows.each(|row| row.get("subscription_id").map(SubscriptionId))
    }

    /// Gives up the event at a position, or all. Returns their positions.
    pub async fn discard(
        self,
        id: SubscriptionId,
        only: Option<Position>,
    ) -> Result<Vec<Position>> {
        let statement = sql("DELETE FROM hub_set_aside
             WHERE subscription_id = $1 AND ($2 IS NULL OR position = $2) RETURNING position");
        let rows = self
            .0
            .lanes
            .write
            .run(statement.bind(id).bind(only))
            .await?;
        rows.each(|row| row.position("position"))
    }

    pub async fn get(self, id: SubscriptionId, position: Position) -> Result<Option<Event>> {
        let statement =
            sql("SELECT * FROM hub_set_aside WHERE subscription_id = $1 AND position = $2");
        let rows = self
            .0
            .lanes
            .report
            .run(statement.bind(id).bind(position))
            .await?;
        rows.optional(read_event)
    }

    pub async fn count(self, id: SubscriptionId) -> Result<usize> {
        let statement =
            sql("SELECT count(*) AS events FROM hub_set_aside WHERE subscription_id = $1");
        self.0
            .lanes
            .report
            .run(statement.bind(id))
            .await?
            .one()?
            .count("events")
    }

    /// Oldest first. Each payload is cut after `payload_bytes`.
    pub async fn list(
        self,
        id: SubscriptionId,
        payload_bytes: usize,
        paging: Paging,
    ) -> Result<Vec<SetAside>> {
        let statement = sql(format!(
            "SELECT position, topic, received_at, id, origin, change, content_type, sender, archive,
                    substr(payload, 1, {payload_bytes}) AS payload, error, set_aside_at, retry
             FROM hub_set_aside
             WHERE subscription_id = $1 AND position > $2 ORDER BY position LIMIT $3"
        ))
        .bind(id)
        .bind(paging.above())
        .bind(paging.limit);
        self.0.lanes.report.run(statement).await?.each(|row| {
            Ok(SetAside {
                event: read_event(row)?,
                error: row.get("error")?,
                at: row.time("set_aside_at")?,
                retrying: row.get("retry")?,
            })
        })
    }
}
