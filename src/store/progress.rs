//! What the workers of a shard read and write: changes to take up, checkpoints, and removals.

use super::Store;
use super::error::Result;
use super::leases::Fence;
use super::sql::{Rows, json, sql, values};
use super::terms::shard_mask;
use crate::model::event::Position;
use crate::model::subscription::{Progress, Shard, Subscription, SubscriptionId};

/// A note that a subscription was added, changed or removed.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub id: i64,
    pub shard: Shard,
    pub subscription: SubscriptionId,
}

/// A worker's progress, with what it knew of the subscription at the time.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub id: SubscriptionId,
    pub generation: i64,
    pub replays: i64,
    /// Where the latest of those replays started, if it was this worker that took it up.
    pub replayed_after: Option<Position>,
    pub progress: Progress,
}

/// Reasons to keep a subscription that has expired, besides the events after its cursor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unfinished {
    /// A renewal has been accepted and is not yet verified, or the hub is to make one.
    pub has_pending_renewal: bool,
    pub has_set_aside: bool,
}

#[derive(Clone, Copy)]
pub struct WorkerProgress<'s>(pub(super) &'s Store);

impl WorkerProgress<'_> {
    /// Oldest first.
    pub async fn changes(self, shards: &[Shard], limit: usize) -> Result<Vec<Change>> {
        let statement = sql("SELECT id, shard, subscription_id FROM hub_changes
             WHERE ($1 >> CAST(shard AS INTEGER)) & 1 = 1 ORDER BY id LIMIT $2")
        .bind(shard_mask(shards))
        .bind(limit);
        self.0.lanes.read.run(statement).await?.each(|row| {
            Ok(Change {
                id: row.get("id")?,
                shard: row.shard()?,
                subscription: SubscriptionId(row.get("subscription_id")?),
            })
        })
    }

    /// The fence keeps a replaced node from swallowing changes that its successor has not seen.
    pub async fn clear_changes(self, changes: &[(&Change, &Fence)]) -> Result<()> {
        let rows = changes
            .iter()
            .map(|(change, fence)| values![change.id, &fence.name, fence.epoch]);
        let statement = sql("WITH seen (id, lease, epoch) AS ({rows}),
                 held AS (SELECT name, epoch FROM hub_leases
                          WHERE name IN (SELECT lease FROM seen) {lock})
             DELETE FROM hub_changes WHERE id IN (
                 SELECT id FROM seen WHERE (lease, epoch) IN (SELECT name, epoch FROM held))");
        self.0.lanes.write.execute(statement.rows(rows)).await
    }

    /// A checkpoint races with three other writes, and each part of it is guarded against one.
    ///
    /// - Another node may have taken the shard over. Then the fence fails, and nothing is written.
    /// - A renewal or an operator may have given the subscription a fresh state. That raised the
    ///   generation, and a failure from before it must not disable the subscription again.
    /// - An operator may have asked for a replay. A cursor from before the worker knew of it would
    ///   skip the events to be replayed, so it is not stored. The first checkpoint that does know
    ///   of it may move the cursor back, and any other moves it only forward.
    pub async fn checkpoint(self, checkpoints: &[(Checkpoint, &Fence)]) -> Result<()> {
        let rows = checkpoints.iter().map(|(checkpoint, fence)| {
            let progress = &checkpoint.progress;
            values![
                checkpoint.id,
                checkpoint.generation,
                checkpoint.replays,
                checkpoint.replayed_after,
                progress.cursor,
                progress.health.state.as_str(),
                progress.health.failing_since,
                progress.last_delivery_at,
                json(&progress.failures),
                json(&progress.history),
                progress.obstacle.as_deref(),
                &fence.name,
                fence.epoch,
            ]
        });
        let statement = sql(
            "WITH moved (id, generation, replays, replayed_after, position, state, failing_since,
                         last_delivery_at, failures, history, obstacle, lease, epoch) AS ({rows}),
                 held AS (SELECT name, epoch FROM hub_leases
                          WHERE name IN (SELECT lease FROM moved) {lock})
             UPDATE hub_subscriptions AS s SET
                 position = CASE
                     WHEN moved.replays = s.replays_asked
                          AND (s.replays_started < s.replays_asked OR moved.position > s.position)
                     THEN moved.position ELSE s.position END,
                 replay_after = CASE WHEN moved.replays = s.replays_asked
                     THEN COALESCE(moved.replayed_after, s.replay_after) ELSE s.replay_after END,
                 replays_started = CASE WHEN moved.replays = s.replays_asked
                     THEN moved.replays ELSE s.replays_started END,
                 state = CASE WHEN moved.generation = s.generation
                     THEN moved.state ELSE s.state END,
                 failing_since = CASE WHEN moved.generation = s.generation
                     THEN moved.failing_since ELSE s.failing_since END,
                 last_delivery_at = moved.last_delivery_at,
                 failures = moved.failures,
                 history = moved.history,
                 obstacle = moved.obstacle
             FROM moved
             WHERE s.id = moved.id AND (moved.lease, moved.epoch) IN (SELECT name, epoch FROM held)",
        );
        self.0.lanes.write.execute(statement.rows(rows)).await
    }

    pub async fn unfinished(self, id: SubscriptionId) -> Result<Unfinished> {
        let statement = sql("SELECT
             EXISTS (SELECT 1 FROM hub_set_aside WHERE subscription_id = $1) AS set_aside,
             EXISTS (SELECT 1 FROM hub_requests WHERE status = 'pending' AND mode = 'subscribe'
                     AND pair = (SELECT pair FROM hub_subscriptions WHERE id = $1))
             OR EXISTS (SELECT 1 FROM hub_subscriptions WHERE id = $1 AND renew_at IS NOT NULL)
                 AS renewing");
        let rows = self.0.lanes.read.run(statement.bind(id)).await?;
        let row = rows.one()?;
        Ok(Unfinished {
            has_pending_renewal: row.get("renewing")?,
            has_set_aside: row.get("set_aside")?,
        })
    }

    /// Removes the subscription unless it has changed since its generation, and queues the notice
    /// with this reason. Returns whether it is gone, which is asked apart so that a repeat after a
    /// lost reply gives the same answer.
    pub async fn remove(self, subscription: &Subscription, notice: Option<&str>) -> Result<bool> {
        let Subscription { id, generation, .. } = *subscription;
        let delete =
            sql("DELETE FROM hub_subscriptions WHERE id = $1 AND generation = $2 RETURNING id");
        let delete = delete.bind(id).bind(generation);
        self.0.requests().end(subscription, delete, notice).await?;
        let find = sql("SELECT id FROM hub_subscriptions WHERE id = $1").bind(id);
        Ok(self.0.lanes.read.run(find).await?.is_empty())
    }
}
