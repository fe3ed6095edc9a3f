//! Subscriptions, listed and counted for people.

use std::collections::HashMap;

use super::parking::read_to_show;
use super::{COLUMNS, Subscriptions};
use crate::model::key::KeyId;
use crate::model::state::Standing;
use crate::model::subscription::{Shard, Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::error::Result;
use crate::store::paging::{Paging, containing};
use crate::store::sql::{Rows, sql};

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
    /// Part of the topic or of the callback.
    pub search: Option<&'f str>,
}

pub struct Listed {
    pub subscription: Subscription,
    /// Why its row cannot be read, if it is parked.
    pub unreadable: Option<String>,
    /// How many of its events are set aside.
    pub set_aside: usize,
    pub is_paused_by_owner: bool,
}

impl Subscriptions<'_> {
    /// Oldest first.
    pub async fn list(self, filter: SubscriptionFilter<'_>, paging: Paging) -> Result<Vec<Listed>> {
        // Written out, since an index is chosen by the statement's text.
        let is_owned = match filter.owner {
            Some(_) => "owner = $9",
            None => "$9 IS NULL",
        };
        let statement = sql(format!(
            "SELECT {COLUMNS},
                 (SELECT count(*) FROM hub_set_aside WHERE subscription_id = hub_subscriptions.id)
                     AS set_aside
             FROM hub_subscriptions
             WHERE id > $2 AND id BETWEEN $3 AND $4
               AND ($5 IS NULL OR {STANDING} = $5)
               AND ($6 IS NULL OR topic = $6) AND {is_owned}
               AND lower(topic_url || ' ' || topic || ' ' || callback) LIKE lower($7) ESCAPE '!'
             ORDER BY id LIMIT $8"
        ))
        .bind(Timestamp::now())
        .bind(paging.above())
        .bind(filter.id.map_or(0, |id| id.0))
        .bind(filter.id.map_or(i64::MAX, |id| id.0))
        .bind(filter.standing.map(Standing::as_str))
        .bind(filter.topic)
        .bind(containing(filter.search))
        .bind(paging.limit)
        .bind(filter.owner);
        self.0.lanes.report.run(statement).await?.each(|row| {
            let stored = read_to_show(self.0, row)?;
            Ok(Listed {
                subscription: stored.subscription,
                unreadable: stored.unreadable,
                set_aside: row.count("set_aside")?,
                is_paused_by_owner: row.get("paused_by_owner").unwrap_or_default(),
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
