//! Subscriptions by what admitted them.

use std::collections::HashMap;

use super::{Subscriptions, select};
use crate::model::key::{Admission, KeyId, TokenMark};
use crate::model::subscription::{Shard, Subscription};
use crate::model::topic::TopicKey;
use crate::store::error::Result;
use crate::store::sql::{Rows, sql};
use crate::store::terms::read_admission;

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

    /// What a shard's subscribers read that came with neither a key nor the present token.
    pub async fn topics_without_proof(
        self,
        shard: Shard,
        present: Option<TokenMark>,
    ) -> Result<Vec<(Admission, TopicKey)>> {
        let statement = sql(
            "SELECT DISTINCT owner, token_mark, topic FROM hub_subscriptions
             WHERE shard = $1 AND owner IS NULL AND kind <> 'declared'
                 AND COALESCE(token_mark <> $2, TRUE)",
        );
        let rows = self.0.lanes.report.run(statement.bind(shard).bind(present));
        rows.await?
            .each(|row| Ok((read_admission(row, "")?, row.topic()?)))
    }

    /// Parked ones are among them.
    pub async fn admitted_to(
        self,
        admission: Admission,
        topic: &TopicKey,
    ) -> Result<Vec<Subscription>> {
        let statement = select(
            "topic_hash = $1 AND topic = $2 AND kind <> 'declared'
             AND owner IS NOT DISTINCT FROM $3 AND token_mark IS NOT DISTINCT FROM $4",
        )
        .bind(topic.hash64())
        .bind(topic)
        .bind(admission.key())
        .bind(admission.token_mark());
        let found = self.load_stored(statement).await?;
        Ok(found.into_iter().map(|it| it.subscription).collect())
    }
}
