//! Pending requests, as the queue of their verification.

use super::error::{Result, StoreError};
use super::requests::Requests;
use super::sql::{sql, values};
use super::terms::shard_mask;
use crate::model::event::Position;
use crate::model::request::RequestId;
use crate::model::subscription::{Shard, SubscriptionKey};
use crate::model::topic::TopicKey;

/// Enough of a pending request to queue it.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub id: RequestId,
    pub key: SubscriptionKey,
    pub topic: TopicKey,
    /// Whether a subscription with its key exists.
    pub is_subscribed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The pending requests that are not marked as queued.
    New,
    All,
}

impl Requests<'_> {
    /// Pending requests of these shards, oldest first.
    pub async fn waiting(
        self,
        shards: &[Shard],
        scope: Scope,
        after: RequestId,
        limit: usize,
    ) -> Result<Vec<Waiting>> {
        // Written out, since a partial index is chosen by the statement's text.
        let condition = match scope {
            Scope::New => "status = 'pending' AND NOT queued",
            Scope::All => "status = 'pending'",
        };
        let statement = sql(format!(
            "SELECT id, pair, topic,
                 (SELECT s.id FROM hub_subscriptions AS s WHERE s.pair = hub_requests.pair)
                     AS subscription_id
             FROM hub_requests
             WHERE {condition} AND id > $1 AND ($2 >> CAST(shard AS INTEGER)) & 1 = 1
             ORDER BY id LIMIT {limit}"
        ))
        .bind(after)
        .bind(shard_mask(shards));
        let mut waiting = Vec::new();
        for row in self.0.lanes.read.run(statement).await? {
            match row.array("pair").map(SubscriptionKey) {
                Ok(key) if shards.contains(&key.shard()) => waiting.push(Waiting {
                    id: RequestId(row.get("id")?),
                    key,
                    topic: row.topic()?,
                    is_subscribed: row.optional_subscription_id()?.is_some(),
                }),
                _ => {
                    let error = StoreError::Unreadable("pair");
                    self.fail_unreadable(&row, &error).await?;
                }
            }
        }
        Ok(waiting)
    }

    pub async fn mark_queued(self, ids: &[RequestId]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let statement = sql("UPDATE hub_requests SET queued = TRUE WHERE id IN ({rows})");
        let statement = statement.column(ids.iter().copied());
        self.0.lanes.write.execute(statement).await
    }

    /// Stores where the request's subscription is to start, unless an earlier attempt has. Returns
    /// the position that holds.
    pub async fn keep_first_cursor(self, id: RequestId, cursor: Position) -> Result<Position> {
        let statement = sql("WITH given (request, position) AS ({rows})
             UPDATE hub_requests SET first_cursor = COALESCE(first_cursor, position)
             FROM given WHERE id = request RETURNING id AS asked_for, first_cursor");
        let stored = self
            .0
            .lanes
            .write
            .run_together(statement, values![id, cursor]);
        stored
            .await?
            .map_or(Ok(cursor), |row| row.position("first_cursor"))
    }

    pub async fn count_pending_of(self, key: SubscriptionKey) -> Result<usize> {
        // They are few. The order makes Postgres choose the index that has the pair.
        let statement =
            sql("SELECT id FROM hub_requests WHERE pair = $1 AND status = 'pending' ORDER BY id");
        Ok(self.0.lanes.read.run(statement.bind(key)).await?.len())
    }
}
