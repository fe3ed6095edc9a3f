//! What a subscription's row says of the events that it has lost. None of it concerns its worker at
//! once, so none raises its generation.

use super::{CURSOR, Subscriptions};
use crate::model::event::Position;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::error::Result;
use crate::store::sql::{Rows, sql};

/// A subscription that is sent nothing, or has no worker.
pub struct Halted {
    pub id: SubscriptionId,
    pub topic: TopicKey,
    /// The events up to here were delivered, set aside or reported as lost.
    pub accounted_through: Position,
}

impl Subscriptions<'_> {
    pub async fn halted(self) -> Result<Vec<Halted>> {
        let statement = sql(format!(
            "SELECT id, topic, {CURSOR} AS position, skipped_through, gap_noted_through,
                    beyond_replay_through
             FROM hub_subscriptions
             WHERE paused OR state = 'disabled' OR unreadable IS NOT NULL OR expires_at <= $1
                OR kind = 'pull'",
        ));
        let rows = self
            .0
            .lanes
            .upkeep
            .run(statement.bind(Timestamp::now()))
            .await?;
        rows.each(|row| {
            let done_through = row
                .position("position")?
                .max(row.position("skipped_through")?)
                .max(row.position("beyond_replay_through")?);
            Ok(Halted {
                id: SubscriptionId(row.get("id")?),
                topic: row.topic()?,
                accounted_through: done_through.max(row.position("gap_noted_through")?),
            })
        })
    }

    pub async fn note_gap(self, id: SubscriptionId, through: Position) -> Result<()> {
        let statement = sql("UPDATE hub_subscriptions SET gap_noted_through = $2 WHERE id = $1");
        self.0
            .lanes
            .write
            .execute(statement.bind(id).bind(through))
            .await
    }

    pub async fn acknowledge(self, id: SubscriptionId, through: Timestamp) -> Result<()> {
        let statement = sql(
            "UPDATE hub_subscriptions SET acknowledged_at = $2 WHERE id = $1 AND acknowledged_at < $2",
        );
        self.0
            .lanes
            .write
            .execute(statement.bind(id).bind(through))
            .await
    }
}
