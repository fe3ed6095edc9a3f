//! What operators and subscribers look up.

use serde::Serialize;
use utoipa::ToSchema;

use super::sql::{Row, Rows, Sql, sql};
use super::subscriptions::SUBSCRIPTION;
use super::{Paging, Result, Store};
use crate::model::event::Position;
use crate::model::request::{Mode, RequestId, RequestStatus};
use crate::model::state::Standing;
use crate::model::subscription::{Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

/// A `LIKE` pattern for text that contains `search`, with its own `%` and `_` as text.
pub(super) fn containing(search: Option<&str>) -> String {
    let search = search.unwrap_or_default().trim().replace('\0', " ");
    format!("%{}%", search.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

impl Paging {
    /// Binds `$1` and `$2` for `id > $1 … LIMIT $2`.
    pub(super) fn rising(self, text: String) -> Sql {
        sql(text).bind(self.past.unwrap_or(i64::MIN)).bind(self.limit)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SubscriptionFilter<'f> {
    pub id: Option<SubscriptionId>,
    pub standing: Option<Standing>,
    pub topic: Option<&'f TopicKey>,
    /// Part of the topic or of the callback.
    pub search: Option<&'f str>,
}

pub struct Listed {
    pub subscription: Subscription,
    pub set_aside: usize,
    /// The last position that retention took from its topic.
    pub trimmed_through: Position,
}

/// As `Subscription::standing` has it, with the time as `$3`.
const STANDING: &str = "CASE WHEN expires_at <= $3 THEN 'expired' WHEN paused THEN 'paused' ELSE state END";

impl Store {
    pub async fn list_subscriptions(&self, filter: SubscriptionFilter<'_>, paging: Paging) -> Result<Vec<Listed>> {
        let statement = paging.rising(format!(
            "SELECT {SUBSCRIPTION},
                 (SELECT count(*) FROM hub_set_aside WHERE subscription_id = hub_subscriptions.id) AS set_aside,
                 COALESCE((SELECT position FROM hub_trimmed WHERE topic_hash = hub_subscriptions.topic_hash), 0) AS trimmed
             FROM hub_subscriptions
             WHERE id > $1 AND id BETWEEN $4 AND $5 AND ($6 IS NULL OR {STANDING} = $6) AND ($7 IS NULL OR topic = $7)
               AND lower(topic_url || ' ' || topic || ' ' || callback) LIKE lower($8) ESCAPE '!'
             ORDER BY id LIMIT $2"
        ));
        let statement = statement
            .bind(Timestamp::now())
            .bind(filter.id.map_or(0, |id| id.0))
            .bind(filter.id.map_or(i64::MAX, |id| id.0))
            .bind(filter.standing.map(Standing::as_str))
            .bind(filter.topic)
            .bind(containing(filter.search));
        self.catch_up.run(statement).await?.each(|row: &Row| {
            Ok(Listed {
                subscription: self.read_subscription(row)?,
                set_aside: row.count("set_aside")?,
                trimmed_through: row.position("trimmed")?,
            })
        })
    }
}

#[derive(Serialize, ToSchema)]
pub struct RequestRecord {
    pub id: RequestId,
    pub mode: Mode,
    pub topic: String,
    pub callback: String,
    pub status: RequestStatus,
    /// Why it was denied or failed, or what a pending request is waiting for.
    pub reason: Option<String>,
    pub created_at: Timestamp,
    pub settled_at: Option<Timestamp>,
    /// The one that it created or renewed.
    pub subscription: Option<SubscriptionId>,
}

fn read_request(row: &Row) -> Result<RequestRecord> {
    Ok(RequestRecord {
        id: RequestId(row.get("id")?),
        mode: row.word("mode")?,
        topic: row.get("topic_url")?,
        callback: row.get("callback")?,
        status: row.word("status")?,
        reason: row.get("reason")?,
        created_at: row.time("created_at")?,
        settled_at: row.optional_time("settled_at")?,
        subscription: row.get::<Option<i64>>("subscription_id")?.map(SubscriptionId),
    })
}

impl Store {
    pub async fn request_by_token(&self, token: &str) -> Result<Option<RequestRecord>> {
        self.read.run(sql("SELECT * FROM hub_requests WHERE token = $1").bind(token)).await?.optional(read_request)
    }

    pub async fn last_history(&self, id: SubscriptionId) -> Result<Option<String>> {
        let statement = sql(
            "SELECT detail FROM hub_incidents WHERE subscription_id = $1 AND kind = 'history' ORDER BY id DESC LIMIT 1",
        );
        self.read.run(statement.bind(id)).await?.optional(|row| row.get("detail"))
    }
}
