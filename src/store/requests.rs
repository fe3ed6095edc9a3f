//! Requests, from acceptance to their outcome.

use std::time::Duration;

use super::Store;
use super::error::{Result, StoreError};
use super::paging::Paging;
use super::sql::{Row, Rows, Sql, Value, json, sql, values};
use super::subscriptions::{EXISTING_COLUMNS, Existing, read_existing};
use super::terms::{TERMS_COLUMNS, read_terms, terms_values};
use crate::model::credentials::random_token;
use crate::model::incident::one_line;
use crate::model::request::{Mode, Request, RequestId, RequestParams, RequestStatus};
use crate::model::subscription::{Subscription, SubscriptionId, SubscriptionKey};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

const KEEP_SETTLED_FOR: Duration = Duration::from_secs(86_400);
const KEEP_SETTLED_COUNT: i64 = 100_000;
const MAX_REASON: usize = 5000;
const MATCHED_NOTHING: &str = "no subscription had this topic and callback, so nothing was ended";

pub struct Pending {
    pub id: RequestId,
    pub request: Request,
    /// The subscription that has its topic and callback.
    pub existing: Option<Existing>,
}

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct RequestRecord {
    pub id: RequestId,
    pub mode: Mode,
    pub topic: String,
    #[serde(skip)]
    pub topic_key: TopicKey,
    /// Only its origin, to a key whose grants lack the topic.
    pub callback: String,
    pub status: RequestStatus,
    /// Why it was denied or failed, or what a pending request is waiting for.
    pub reason: Option<String>,
    pub created_at: Timestamp,
    pub settled_at: Option<Timestamp>,
    /// The one that it created or renewed.
    pub subscription: Option<SubscriptionId>,
}

#[derive(Clone, Copy)]
pub struct Requests<'s>(pub(super) &'s Store);

impl Requests<'_> {
    /// Returns the token of the request's status URL.
    pub async fn add(self, request: &Request) -> Result<String> {
        let token = random_token();
        let row = self.insert_values(request, &token);
        self.0.lanes.write.run_together(insert_rows(), row).await?;
        Ok(token)
    }

    /// Removes the subscription and, in the same commit, queues the notice that tells its
    /// subscriber why. False if it was gone already.
    pub async fn deny_subscription(
        self,
        subscription: &Subscription,
        reason: &str,
    ) -> Result<bool> {
        let delete = sql("DELETE FROM hub_subscriptions WHERE id = $1 RETURNING id");
        self.end(subscription, delete.bind(subscription.id), Some(reason))
            .await
    }

    /// `delete` returns a row if it has removed the subscription.
    pub(super) async fn end(
        self,
        subscription: &Subscription,
        delete: Sql,
        reason: Option<&str>,
    ) -> Result<bool> {
        let mut transaction = self.0.lanes.write.begin().await?;
        let is_removed = !transaction.run(delete).await?.is_empty();
        if let Some(reason) = reason.filter(|_| is_removed && !subscription.terms.options.is_pull) {
            let notice = Request {
                mode: Mode::Denied,
                terms: subscription.terms.clone(),
                params: RequestParams {
                    reason: Some(reason.to_owned()),
                    ended: Some(subscription.id),
                    ..RequestParams::default()
                },
            };
            transaction
                .run(self.insert(&notice, &random_token()))
                .await?;
        }
        transaction.commit().await?;
        Ok(is_removed)
    }

    pub(super) fn insert(self, request: &Request, token: &str) -> Sql {
        insert_rows().rows([self.insert_values(request, token)])
    }

    fn insert_values(self, request: &Request, token: &str) -> Vec<Value> {
        let mut row = values![
            token,
            request.mode.as_str(),
            request.terms.callback.origin(),
            json(&request.params),
            Timestamp::now(),
        ];
        row.extend(terms_values(&request.terms, &self.0.keyring));
        row
    }

    pub async fn oldest_pending(self, key: SubscriptionKey) -> Result<Option<Pending>> {
        // With `=` for BETWEEN, a plan for small tables would hash them whole, however they grow.
        let statement = sql(format!(
            "WITH asked (wanted) AS ({{rows}}),
             found (oldest) AS MATERIALIZED (
                 SELECT (SELECT id FROM hub_requests WHERE pair = wanted AND status = 'pending'
                         ORDER BY id LIMIT 1)
                 FROM asked)
             SELECT r.*, r.pair AS asked_for, {EXISTING_COLUMNS}
             FROM found JOIN hub_requests AS r ON r.id BETWEEN oldest AND oldest
             LEFT JOIN hub_subscriptions AS s ON s.pair BETWEEN r.pair AND r.pair"
        ));
        let read = |row: &Row| {
            Ok(Pending {
                id: RequestId(row.get("id")?),
                request: Request {
                    mode: row.word("mode")?,
                    terms: read_terms(row, &self.0.keyring)?,
                    params: row.json("params")?,
                },
                existing: read_existing(row)?,
            })
        };
        let lane = &self.0.lanes.read;
        while let Some(row) = lane.run_together(statement.clone(), values![key]).await? {
            match read(&row) {
                Ok(pending) => return Ok(Some(pending)),
                Err(error) => self.fail_unreadable(&row, &error).await?,
            }
        }
        Ok(None)
    }

    /// Left pending, it would hold up the later requests for its topic and callback.
    pub(super) async fn fail_unreadable(self, row: &Row, error: &StoreError) -> Result<()> {
        let id = RequestId(row.get("id")?);
        let outcome = format!("request {} has failed", id.0);
        self.0
            .report_unreadable(&row.topic()?, &outcome, error)
            .await?;
        let reason = "the hub cannot read what it stored of this request; send it again";
        self.settle(id, RequestStatus::Failed, reason).await
    }

    /// Of one callback origin, or of all.
    pub async fn count_pending(self, origin: Option<&str>) -> Result<usize> {
        let statement = match origin {
            // The first comparison is the one that has an index.
            Some(origin) => sql("SELECT count(*) AS requests FROM hub_requests
                 WHERE status = 'pending' AND substr(callback_origin, 1, 300) = substr($1, 1, 300)
                   AND callback_origin = $1")
            .bind(origin),
            None => sql("SELECT count(*) AS requests FROM hub_requests WHERE status = 'pending'"),
        };
        let rows = self.0.lanes.read.run(statement).await?;
        rows.one()?.count("requests")
    }

    /// Says on the status page what a pending request is waiting for.
    pub async fn explain_delay(self, id: RequestId, reason: &str) -> Result<()> {
        let statement =
            sql("UPDATE hub_requests SET reason = $2 WHERE id = $1 AND status = 'pending'")
                .bind(id)
                .bind(one_line(reason, MAX_REASON));
        self.0.lanes.write.execute(statement).await
    }

    /// Ends a request without touching any subscription.
    pub async fn settle(self, id: RequestId, status: RequestStatus, reason: &str) -> Result<()> {
        let statement = settle(id, status, Some(reason));
        self.0.lanes.write.execute(statement).await
    }

    /// Returns the subscription that it removed, if there was one.
    pub async fn confirm_unsubscribe(
        self,
        id: RequestId,
        key: SubscriptionKey,
    ) -> Result<Option<SubscriptionId>> {
        let mut transaction = self.0.lanes.write.begin().await?;
        let verify = settle(id, RequestStatus::Verified, None);
        if transaction.run(verify).await?.is_empty() {
            transaction.roll_back().await?;
            return Ok(None);
        }
        let delete = sql("DELETE FROM hub_subscriptions WHERE pair = $1 RETURNING id");
        let removed = transaction.run(delete.bind(key)).await?;
        if removed.is_empty() {
            let explain = sql("UPDATE hub_requests SET reason = $2 WHERE id = $1");
            transaction
                .run(explain.bind(id).bind(MATCHED_NOTHING))
                .await?;
        }
        transaction.commit().await?;
        removed.optional(|row| row.get("id").map(SubscriptionId))
    }

    pub async fn by_token(self, token: &str) -> Result<Option<RequestRecord>> {
        let statement = sql("SELECT * FROM hub_requests WHERE token = $1").bind(token);
        let rows = self.0.lanes.read.run(statement).await?;
        rows.optional(read_record)
    }

    /// Whether another request for the same topic and callback is waiting for this one.
    pub async fn holds_up_another(self, id: RequestId, key: SubscriptionKey) -> Result<bool> {
        let statement = sql("SELECT id FROM hub_requests
             WHERE pair = $1 AND status = 'pending' AND id > $2 ORDER BY id LIMIT 1");
        Ok(!self
            .0
            .lanes
            .read
            .run(statement.bind(key).bind(id))
            .await?
            .is_empty())
    }

    /// The notice for a subscription that has just been denied, if it is among the latest requests.
    pub async fn latest_notice(self, key: SubscriptionKey) -> Result<Option<RequestRecord>> {
        let statement = sql("SELECT * FROM hub_requests
             WHERE id > (SELECT max(id) FROM hub_requests) - 10000 AND pair = $1 AND mode = 'denied'
             ORDER BY id DESC LIMIT 1");
        self.0
            .lanes
            .report
            .run(statement.bind(key))
            .await?
            .optional(read_record)
    }

    /// Newest first.
    pub async fn list(
        self,
        status: Option<RequestStatus>,
        paging: Paging,
    ) -> Result<Vec<RequestRecord>> {
        let statement = sql(
            "SELECT id, mode, topic_url, topic, callback, status, reason, created_at,
                 settled_at, subscription_id
             FROM hub_requests WHERE ($1 IS NULL OR status = $1) AND id < $2
             ORDER BY id DESC LIMIT $3",
        )
        .bind(status.map(RequestStatus::as_str))
        .bind(paging.below())
        .bind(paging.limit);
        self.0.lanes.report.run(statement).await?.each(read_record)
    }

    pub async fn count_listed(self, status: Option<RequestStatus>) -> Result<usize> {
        let statement =
            sql("SELECT count(*) AS total FROM hub_requests WHERE $1 IS NULL OR status = $1")
                .bind(status.map(RequestStatus::as_str));
        let rows = self.0.lanes.report.run(statement).await?;
        rows.one()?.count("total")
    }

    /// Forgets old outcomes, but keeps the status URL of each subscription's latest request.
    pub async fn prune(self) -> Result<()> {
        let statement = sql("DELETE FROM hub_requests WHERE status <> 'pending'
             AND (settled_at < $1 OR id <= (SELECT max(id) FROM hub_requests) - $2)
             AND NOT EXISTS (
                 SELECT 1 FROM hub_subscriptions AS s
                 WHERE s.id = hub_requests.subscription_id AND s.request_id = hub_requests.id)")
        .bind(Timestamp::now().minus(KEEP_SETTLED_FOR))
        .bind(KEEP_SETTLED_COUNT);
        self.0.lanes.upkeep.execute(statement).await
    }
}

fn insert_rows() -> Sql {
    sql(format!(
        "INSERT INTO hub_requests
             (token, mode, callback_origin, params, created_at, {TERMS_COLUMNS})
         {{rows}} ON CONFLICT (token) DO NOTHING"
    ))
}

/// Returns a row if the request was still pending. A settled one keeps no secrets.
pub(super) fn settle(id: RequestId, status: RequestStatus, reason: Option<&str>) -> Sql {
    sql("UPDATE hub_requests
         SET status = $2, reason = $3, settled_at = $4, credentials = NULL, key_id = NULL
         WHERE id = $1 AND status = 'pending' RETURNING id")
    .bind(id)
    .bind(status.as_str())
    .bind(reason.map(|reason| one_line(reason, MAX_REASON)))
    .bind(Timestamp::now())
}

fn read_record(row: &Row) -> Result<RequestRecord> {
    Ok(RequestRecord {
        id: RequestId(row.get("id")?),
        // A word that cannot be read must not fail a whole list.
        mode: row.word("mode").unwrap_or(Mode::Subscribe),
        topic: row.get("topic_url")?,
        topic_key: row.topic()?,
        callback: row.get("callback")?,
        status: row.word("status").unwrap_or(RequestStatus::Failed),
        reason: row.get("reason")?,
        created_at: row.time("created_at")?,
        settled_at: row.optional_time("settled_at")?,
        subscription: row.optional_subscription_id()?,
    })
}
