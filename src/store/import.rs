//! The Node hub's tables, which are only ever read, and taking over their subscriptions.

use super::Store;
use super::error::Result;
use super::sql::{Rows, sql};
use super::subscriptions::Upsert;
use super::topics::{BRIEF_HOLD, want};
use crate::model::event::Position;
use crate::model::state::State;
use crate::model::subscription::{SubscriptionKey, Terms};
use crate::model::time::Timestamp;
use crate::model::word::word_enum;

pub struct NodeSubscription {
    pub id: i64,
    /// Percent-encoded once more.
    pub topic_url: String,
    pub callback: String,
    pub disabled: bool,
    pub expires_at: Timestamp,
    pub secret: Option<String>,
}

word_enum! {
    /// What taking over a subscription would come to.
    Takeover {
        New = "imported",
        /// It was imported before, and has been renewed at the Node hub since.
        Renewed = "renewed",
        /// It was imported before, or its subscriber has subscribed here.
        Known = "already_here",
    }
}

/// Remembered, so that a second import does not bring back what has been removed since the first.
pub(super) fn marker(key: SubscriptionKey) -> String {
    format!("imported {}", hex::encode(key.0))
}

#[derive(Clone, Copy)]
pub struct Import<'s>(pub(super) &'s Store);

impl Import<'_> {
    /// The one that expires last comes first. The Node hub never ends one without a `duration`, so
    /// that gets the column's last second.
    pub async fn node_subscriptions(self) -> Result<Vec<NodeSubscription>> {
        let statement = sql(
            "SELECT CAST(s.id AS BIGINT) AS id, t.topic_url, s.callback, s.status, s.secret,
                    CAST(COALESCE(s.duration, 2147483647) AS BIGINT) * 1000 AS expires_at
             FROM subscriptions AS s JOIN topics AS t ON t.id = s.topic_id
             ORDER BY expires_at DESC, s.id DESC",
        );
        self.0.lanes.report.run(statement).await?.each(|row| {
            let status: Option<&str> = row.get("status")?;
            let secret: Option<String> = row.get("secret")?;
            Ok(NodeSubscription {
                id: row.get("id")?,
                topic_url: row.get("topic_url")?,
                callback: row.get("callback")?,
                disabled: status.is_some_and(|status| status.eq_ignore_ascii_case("disabled")),
                expires_at: row.time("expires_at")?,
                secret: secret.filter(|secret| !secret.is_empty()),
            })
        })
    }

    /// Works on any stored format, so that a dry run need not migrate.
    pub async fn plan(self, key: SubscriptionKey, expires_at: Timestamp) -> Result<Takeover> {
        let statement = sql("SELECT
             (SELECT CAST(value AS BIGINT) FROM hub_meta WHERE name = $1) AS imported_until,
             EXISTS (SELECT 1 FROM hub_subscriptions WHERE pair = $2 AND request_id IS NOT NULL)
                 AS subscribed")
        .bind(marker(key))
        .bind(key);
        let rows = self.0.lanes.read.run(statement).await?;
        let row = rows.one()?;
        if row.get("subscribed")? {
            return Ok(Takeover::Known);
        }
        Ok(match row.optional_time("imported_until")? {
            None => Takeover::New,
            Some(until) if until < expires_at => Takeover::Renewed,
            Some(_) => Takeover::Known,
        })
    }

    pub async fn take_over(
        self,
        original: &NodeSubscription,
        terms: &Terms,
        cursor: Position,
    ) -> Result<()> {
        let mut transaction = self.0.lanes.write.begin().await?;
        let upsert = Upsert {
            terms,
            cursor,
            expires_at: Some(original.expires_at),
            request: None,
        };
        let subscriptions = self.0.subscriptions();
        let imported = subscriptions.upsert(&mut transaction, upsert).await?;
        if original.disabled {
            let disable =
                sql("UPDATE hub_subscriptions SET state = $2, failing_since = $3 WHERE id = $1")
                    .bind(imported.id)
                    .bind(State::Disabled.as_str())
                    .bind(Timestamp::now());
            transaction.run(disable).await?;
        }
        let remember =
            sql("INSERT INTO hub_meta VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2")
                .bind(marker(terms.key))
                .bind(original.expires_at.0.to_string());
        transaction.run(remember).await?;
        transaction.run(want(&terms.topic, BRIEF_HOLD)).await?;
        transaction.commit().await
    }
}
