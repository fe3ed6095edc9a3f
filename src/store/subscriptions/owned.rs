//! Subscriptions by the keys that own them.

use std::collections::HashMap;

use super::{Subscriptions, select};
use crate::model::key::KeyId;
use crate::model::subscription::Subscription;
use crate::model::topic::TopicKey;
use crate::store::error::Result;
use crate::store::sql::{Rows, sql};

impl Subscriptions<'_> {
    pub async fn count_owned(self, owner: KeyId) -> Result<usize> {
        let statement = sql("SELECT count(*) AS members FROM hub_subscriptions WHERE owner = $1");
        let rows = self.0.lanes.read.run(statement.bind(owner)).await?;
        rows.one()?.count("members")
    }

    /// It also has the keys that are gone, if any of their subscriptions are not.
    pub async fn count_by_owner(self) -> Result<HashMap<KeyId, usize>> {
        let statement = sql("SELECT owner, count(*) AS members FROM hub_subscriptions
             WHERE owner IS NOT NULL GROUP BY owner");
        let mut counts = HashMap::new();
        for row in self.0.lanes.report.run(statement).await? {
            counts.insert(KeyId(row.get("owner")?), row.count("members")?);
        }
        Ok(counts)
    }

    pub async fn topics_of(self, owner: KeyId) -> Result<Vec<TopicKey>> {
        let statement = sql("SELECT DISTINCT topic FROM hub_subscriptions WHERE owner = $1");
        let rows = self.0.lanes.control.run(statement.bind(owner)).await?;
        rows.each(|row| row.topic())
    }

    /// Parked ones are among them.
    pub async fn owned_to(self, owner: KeyId, topic: &TopicKey) -> Result<Vec<Subscription>> {
        let statement = select("topic_hash = $1 AND topic = $2 AND owner = $3")
            .bind(topic.hash64())
            .bind(topic)
            .bind(owner);
        let found = self.load_stored(statement).await?;
        Ok(found.into_iter().map(|it| it.subscription).collect())
    }
}
