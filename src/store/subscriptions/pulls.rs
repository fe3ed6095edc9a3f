//! Pulls. They have no worker, so their readers' requests move their cursors.

use super::{Subscriptions, Upsert, read_activation, select, upsert_all};
use crate::model::offset::Offset;
use crate::model::subscription::{Beginning, Subscription, SubscriptionId, SubscriptionKey, Terms};
use crate::model::time::Timestamp;
use crate::store::error::Result;
use crate::store::sql::{Rows, json, sql};

impl Subscriptions<'_> {
    pub async fn add_pull(
        self,
        terms: &Terms,
        beginning: &Beginning,
        expires_at: Timestamp,
    ) -> Result<SubscriptionId> {
        let upsert = Upsert {
            terms,
            cursor: beginning.cursor,
            expires_at: Some(expires_at),
            request: None,
        };
        let add = upsert_all(vec![self.upsert_values(upsert, beginning)]);
        Ok(read_activation(self.0.lanes.write.run(add).await?.one()?)?.id)
    }

    pub async fn pull(self, key: SubscriptionKey) -> Result<Option<Subscription>> {
        Ok(self
            .load(select("pair = $1 AND kind = 'pull'").bind(key))
            .await?
            .pop())
    }

    pub async fn expired_pulls(self) -> Result<Vec<Subscription>> {
        let statement = select("kind = 'pull' AND expires_at <= $1").bind(Timestamp::now());
        let found = self.load_stored(statement).await?;
        Ok(found.into_iter().map(|it| it.subscription).collect())
    }

    pub async fn note_obstacle(self, id: SubscriptionId, obstacle: Option<&str>) -> Result<()> {
        let statement = sql("UPDATE hub_subscriptions SET obstacle = $2 WHERE id = $1");
        self.0
            .lanes
            .write
            .execute(statement.bind(id.0).bind(obstacle.map(str::to_owned)))
            .await
    }

    pub async fn extend_pull(self, id: SubscriptionId, expires_at: Timestamp) -> Result<()> {
        let statement = sql("UPDATE hub_subscriptions SET expires_at = $2 WHERE id = $1");
        self.0
            .lanes
            .write
            .execute(statement.bind(id).bind(expires_at))
            .await
    }

    /// Does nothing if another request has moved the pull since it was read.
    pub async fn acknowledge_offset(self, pull: &Subscription, offset: &Offset) -> Result<()> {
        let statement = sql("UPDATE hub_subscriptions SET
                 position = $4, history = $5, last_delivery_at = $6,
                 replays_started = CASE WHEN $7 THEN replays_asked ELSE replays_started END
             WHERE id = $1 AND position = $2 AND replays_asked = $3")
        .bind(pull.id)
        .bind(pull.progress.cursor)
        .bind(pull.replays)
        .bind(offset.cursor)
        .bind(json(&offset.history))
        .bind(Timestamp::now())
        .bind(offset.replays >= pull.replays);
        self.0.lanes.write.execute(statement).await
    }
}
