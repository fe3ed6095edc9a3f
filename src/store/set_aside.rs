//! Events that a callback could not take. Each has its own copy, which retention does not touch. Of
//! one that is discarded the position stays, since a replay can still make up for it.

use std::collections::HashSet;
use std::sync::Arc;

use super::Store;
use super::error::Result;
use super::event_columns::{EVENT_COLUMNS, event_values, read_event};
use super::incidents;
use super::paging::Paging;
use super::sql::{Rows, sql, values};
use crate::model::event::{Event, Gap, Position};
use crate::model::incident::Incident;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;

pub struct SetAside {
    pub event: Event,
    pub error: String,
    pub at: Timestamp,
    /// Whether it is queued for another try.
    pub retrying: bool,
}

/// Of the events that an operator has asked to retry.
pub enum ToRetry {
    Oldest {
        event: Arc<Event>,
        /// Its successor's position, or its own.
        through: Position,
    },
    /// The replay that follows them is not stored as started, so a new worker would take it to have
    /// sent nothing.
    AwaitsReplay,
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

    pub async fn next_to_retry(self, id: SubscriptionId) -> Result<Option<ToRetry>> {
        let statement = sql("SELECT *,
                 (SELECT replays_started < replays_asked FROM hub_subscriptions WHERE id = $1)
                     AS awaits_replay,
                 COALESCE((SELECT later.position FROM hub_successors AS later
                           WHERE later.subscription_id = $1 AND earlier = hub_set_aside.position),
                          position) AS through
             FROM hub_set_aside WHERE subscription_id = $1 AND retry ORDER BY position LIMIT 1");
        let rows = self.0.lanes.read.run(statement.bind(id)).await?;
        rows.optional(|row| match row.get("awaits_replay")? {
            true => Ok(ToRetry::AwaitsReplay),
            false => Ok(ToRetry::Oldest {
                event: Arc::new(read_event(row)?),
                through: row.position("through")?,
            }),
        })
    }

    /// For an event whose retry was accepted. Its successor takes its place, and is retried next.
    pub async fn note_retried(self, id: SubscriptionId, position: Position) -> Result<()> {
        let promote = sql(format!(
            "INSERT INTO hub_set_aside (subscription_id, position, {EVENT_COLUMNS},
                 topic, subject, compared_through, error, set_aside_at, retry)
             SELECT subscription_id, position, {EVENT_COLUMNS},
                 topic, subject, compared_through, $3, {{now}}, TRUE
             FROM hub_successors, (SELECT topic, subject, compared_through FROM hub_set_aside
                                   WHERE subscription_id = $1 AND position = $2) AS retried
             WHERE subscription_id = $1 AND earlier = $2
             ON CONFLICT (subscription_id, position) DO UPDATE SET retry = TRUE"
        ));
        let reason = "it is a later version of an event that was retried";
        let delete = sql("DELETE FROM hub_set_aside WHERE subscription_id = $1 AND position = $2");
        let mut transaction = self.0.lanes.write.begin().await?;
        transaction
            .run(promote.bind(id).bind(position).bind(reason))
            .await?;
        transaction.run(delete.bind(id).bind(position)).await?;
        transaction.commit().await?;
        self.note_delivered(&[(id, Gap::only(position))]).await
    }

    /// The events at these positions are no longer set aside, nor lost. An incident is closed with
    /// the last of its events.
    pub async fn note_delivered(self, spans: &[(SubscriptionId, Gap)]) -> Result<()> {
        let awaited = self.awaited_among(spans).await?;
        if awaited.is_empty() {
            return Ok(());
        }
        let delete_from = |table: &str, rest: &str| {
            let rows = awaited.iter().map(|(id, position)| values![*id, *position]);
            sql(format!(
                "WITH sent (id, position) AS ({{rows}})
                 DELETE FROM {table} WHERE (subscription_id, position) IN (SELECT * FROM sent) {rest}"
            ))
            .rows(rows)
        };
        let mut transaction = self.0.lanes.write.begin().await?;
        transaction.run(delete_from("hub_set_aside", "")).await?;
        let made_up = delete_from("hub_discarded", "RETURNING incident_id");
        let made_up = transaction.run(made_up).await?;
        let incidents: Vec<i64> = made_up.each(|row| row.get("incident_id"))?;
        let close = sql("UPDATE hub_incidents SET closed_at = {now},
                 detail = detail || '; closed, since a replay has made up for all that was discarded'
             WHERE id IN ({rows}) AND closed_at IS NULL
               AND NOT EXISTS (SELECT 1 FROM hub_discarded WHERE incident_id = hub_incidents.id)");
        transaction.run(close.column(incidents)).await?;
        transaction.commit().await
    }

    /// Those that are set aside or discarded. Nearly all that a replay sends are neither.
    async fn awaited_among(
        self,
        spans: &[(SubscriptionId, Gap)],
    ) -> Result<Vec<(SubscriptionId, Position)>> {
        let ids: HashSet<_> = spans.iter().map(|(id, _)| *id).collect();
        let statement = sql("WITH sent (id) AS ({rows})
             SELECT subscription_id, position FROM hub_set_aside
             WHERE subscription_id IN (SELECT id FROM sent) AND position BETWEEN $1 AND $2
             UNION
             SELECT subscription_id, position FROM hub_discarded
             WHERE subscription_id IN (SELECT id FROM sent) AND position BETWEEN $1 AND $2")
        .bind(spans.iter().map(|(_, span)| span.first).min())
        .bind(spans.iter().map(|(_, span)| span.last).max())
        .column(ids);
        let rows = self.0.lanes.read.run(statement).await?;
        let mut awaited = rows.each(|row| {
            let id = SubscriptionId(row.get("subscription_id")?);
            Ok((id, row.position("position")?))
        })?;
        awaited.retain(|(id, position)| {
            let has_it = |(of, span): &(_, Gap)| of == id && span.contains(*position);
            spans.iter().any(has_it)
        });
        Ok(awaited)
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

    /// Gives up the event at a position, or all that were set aside by a time, and returns their
    /// positions. `loss_of` gets their number and their span, and its incident is in the same commit.
    pub async fn discard(
        self,
        id: SubscriptionId,
        only: Option<Position>,
        until: Option<Timestamp>,
        loss_of: impl FnOnce(usize, Gap) -> Incident,
    ) -> Result<Vec<Position>> {
        let delete = sql("DELETE FROM hub_set_aside
             WHERE subscription_id = $1 AND ($2 IS NULL OR position = $2)
               AND ($3 IS NULL OR set_aside_at <= $3) RETURNING position");
        let mut transaction = self.0.lanes.write.begin().await?;
        let rows = transaction
            .run(delete.bind(id).bind(only).bind(until))
            .await?;
        let positions = rows.each(|row| row.position("position"))?;
        if let Some((&first, &last)) = positions.iter().min().zip(positions.iter().max()) {
            let loss = loss_of(positions.len(), Gap { first, last });
            let added = transaction.run(incidents::insert(&[loss])).await?;
            let incident: i64 = added.one()?.get("id")?;
            let rows = positions.iter().map(|it| values![incident, id, *it]);
            let remember =
                sql("INSERT INTO hub_discarded (incident_id, subscription_id, position) {rows}");
            transaction.run(remember.rows(rows)).await?;
        }
        transaction.commit().await?;
        Ok(positions)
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
