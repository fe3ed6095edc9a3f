//! How far behind the subscriptions of some topics are.

use std::collections::HashMap;

use super::error::Result;
use super::progress::WorkerProgress;
use super::sql::{Rows, sql};
use super::subscriptions::CURSOR;
use crate::model::event::Position;
use crate::model::topic::TopicKey;

impl WorkerProgress<'_> {
    /// The topics that have a subscription before a position, each with its oldest cursor.
    pub async fn behind(self, position: Position) -> Result<Vec<(TopicKey, Position)>> {
        let statement = sql(format!(
            "SELECT topic, min({CURSOR}) AS position FROM hub_subscriptions
             WHERE {CURSOR} < $1 AND topic NOT LIKE '/%' GROUP BY topic",
        ));
        let rows = self.0.lanes.report.run(statement.bind(position)).await?;
        rows.each(|row| Ok((row.topic()?, row.position("position")?)))
    }

    /// For each of the topics that has a subscription, the oldest stored cursor.
    pub async fn oldest_cursors(
        self,
        topics: impl Iterator<Item = &TopicKey>,
    ) -> Result<HashMap<TopicKey, Position>> {
        let statement = sql(format!(
            "SELECT topic, min({CURSOR}) AS position FROM hub_subscriptions
             WHERE topic_hash IN ({{rows}}) GROUP BY topic",
        ))
        .column(topics.map(TopicKey::hash64));
        let mut cursors = HashMap::new();
        for row in self.0.lanes.report.run(statement).await? {
            cursors.insert(row.topic()?, row.position("position")?);
        }
        Ok(cursors)
    }
}
