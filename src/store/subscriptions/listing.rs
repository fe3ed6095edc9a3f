//! Subscriptions, listed and counted for people.

use std::collections::HashMap;

use super::parking::read_to_show;
use super::{COLUMNS, Subscriptions};
use crate::model::callback::Callback;
use crate::model::key::KeyId;
use crate::model::state::Standing;
use crate::model::subscription::{Shard, Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::model::word::word_enum;
use crate::store::error::Result;
use crate::store::paging::Paging;
use crate::store::sql::{Rows, Sql, sql};

/// As `Subscription::standing` has it, with the time as `$1`.
const STANDING: &str = "CASE
    WHEN expires_at <= $1 THEN 'expired'
    WHEN unreadable IS NOT NULL OR state NOT IN ('active', 'updated', 'inactive', 'disabled')
        THEN 'disabled'
    WHEN paused THEN 'paused'
    ELSE state END";

#[derive(Clone, Copy, Debug, Default)]
pub struct SubscriptionFilter<'f> {
    pub id: Option<SubscriptionId>,
    pub standing: Option<Standing>,
    pub topic: Option<&'f TopicKey>,
    pub owner: Option<KeyId>,
}

pub struct ListedSubscription {
    pub subscription: Subscription,
    /// Why its row cannot be read, if it is parked.
    pub unreadable: Option<String>,
    /// How many of its events are set aside.
    pub set_aside: usize,
    pub is_paused_by_owner: bool,
    pub acknowledged_at: Timestamp,
    pub revived_at: Timestamp,
}

/// What a search looks at.
pub struct SubscriptionUrls {
    pub id: SubscriptionId,
    pub topic_url: String,
    pub topic: TopicKey,
    pub callback: Callback,
}

word_enum! {
    SubscriptionOrder {
        /// Oldest first.
        Id = "id",
        /// The most events waiting first.
        Lag = "lag",
        /// The longest without a delivery first.
        Silence = "silence",
    }
}

const SET_ASIDE: &str = "(SELECT count(*) FROM hub_set_aside WHERE subscription_id = hub_subscriptions.id) AS set_aside";

impl SubscriptionFilter<'_> {
    /// `rest` follows the conditions, and can use `$7` on.
    fn select(self, columns: &str, rest: &str) -> Sql {
        // Written out, since an index is chosen by the statement's text.
        let is_owned = match self.owner {
            Some(_) => "owner = $6",
            None => "$6 IS NULL",
        };
        sql(format!(
            "SELECT {columns} FROM hub_subscriptions
             WHERE id BETWEEN $2 AND $3
               AND ($4 IS NULL OR {STANDING} = $4)
               AND ($5 IS NULL OR topic = $5) AND {is_owned}
             {rest}"
        ))
        .bind(Timestamp::now())
        .bind(self.id.map_or(0, |id| id.0))
        .bind(self.id.map_or(i64::MAX, |id| id.0))
        .bind(self.standing.map(Standing::as_str))
        .bind(self.topic)
        .bind(self.owner)
    }
}

impl Subscriptions<'_> {
    /// Oldest first.
    pub async fn list(
        self,
        filter: SubscriptionFilter<'_>,
        paging: Paging,
    ) -> Result<Vec<ListedSubscription>> {
        let statement = filter.select(
            &format!("{COLUMNS}, {SET_ASIDE}"),
            "AND id > $7 ORDER BY id LIMIT $8",
        );
        self.load_listed(statement.bind(paging.above()).bind(paging.limit))
            .await
    }

    pub async fn count_listed(self, filter: SubscriptionFilter<'_>) -> Result<usize> {
        let rows = self
            .0
            .lanes
            .report
            .run(filter.select("count(*) AS total", ""))
            .await?;
        rows.one()?.count("total")
    }

    /// Oldest first.
    pub async fn urls(
        self,
        filter: SubscriptionFilter<'_>,
        paging: Paging,
    ) -> Result<Vec<SubscriptionUrls>> {
        let statement = filter.select(
            "id, topic_url, topic, callback",
            "AND id > $7 ORDER BY id LIMIT $8",
        );
        let statement = statement.bind(paging.above()).bind(paging.limit);
        self.0.lanes.report.run(statement).await?.each(|row| {
            // A text that cannot be read must not fail a whole list.
            Ok(SubscriptionUrls {
                id: SubscriptionId(row.get("id")?),
                topic_url: row.get("topic_url").unwrap_or_default(),
                topic: TopicKey::from_stored(row.get("topic").unwrap_or_default()),
                callback: Callback::from_stored(row.get("callback").unwrap_or_default()),
            })
        })
    }

    /// All that a filter takes. The store knows no lag, so for that order they come by id.
    pub async fn ids(
        self,
        filter: SubscriptionFilter<'_>,
        order: SubscriptionOrder,
    ) -> Result<Vec<SubscriptionId>> {
        let order = match order {
            SubscriptionOrder::Id | SubscriptionOrder::Lag => "ORDER BY id",
            SubscriptionOrder::Silence => "ORDER BY COALESCE(last_delivery_at, created_at), id",
        };
        let rows = self.0.lanes.report.run(filter.select("id", order)).await?;
        rows.each(|row| row.get("id").map(SubscriptionId))
    }

    /// Those that still exist, in the order given.
    pub async fn listed(self, ids: &[SubscriptionId]) -> Result<Vec<ListedSubscription>> {
        let statement = sql(format!(
            "SELECT {COLUMNS}, {SET_ASIDE} FROM hub_subscriptions WHERE id IN ({{rows}})"
        ));
        let mut rows = self
            .load_listed(statement.column(ids.iter().copied()))
            .await?;
        rows.sort_by_cached_key(|row| ids.iter().position(|id| *id == row.subscription.id));
        Ok(rows)
    }

    async fn load_listed(self, statement: Sql) -> Result<Vec<ListedSubscription>> {
        self.0.lanes.report.run(statement).await?.each(|row| {
            let stored = read_to_show(self.0, row)?;
            Ok(ListedSubscription {
                subscription: stored.subscription,
                unreadable: stored.unreadable,
                set_aside: row.count("set_aside")?,
                is_paused_by_owner: row.get("paused_by_owner").unwrap_or_default(),
                acknowledged_at: row.time("acknowledged_at").unwrap_or(Timestamp(0)),
                revived_at: row.time("revived_at").unwrap_or(Timestamp(0)),
            })
        })
    }

    pub async fn count_by_standing(self) -> Result<HashMap<Standing, usize>> {
        let statement = sql(format!(
            "SELECT {STANDING} AS standing, count(*) AS members FROM hub_subscriptions GROUP BY 1"
        ))
        .bind(Timestamp::now());
        let mut counts = HashMap::new();
        for row in self.0.lanes.report.run(statement).await? {
            counts.insert(row.word("standing")?, row.count("members")?);
        }
        Ok(counts)
    }

    pub async fn count_by_shard(self) -> Result<HashMap<Shard, usize>> {
        let statement =
            sql("SELECT shard, count(*) AS members FROM hub_subscriptions GROUP BY shard");
        let mut counts = HashMap::new();
        for row in self.0.lanes.report.run(statement).await? {
            counts.insert(row.shard()?, row.count("members")?);
        }
        Ok(counts)
    }
}
