//! The renewals that the hub makes itself.
//!
//! A subscription with `hub.renew=auto` has either a time at which that is due, or a pending
//! request. Each step from one to the other is one commit, so none is forgotten. Each also names
//! the expiry that it is about, and does nothing if the subscriber has renewed meanwhile.

use super::Store;
use super::error::Result;
use super::requests::settle;
use super::sql::{Rows, Sql, sql};
use crate::model::credentials::random_token;
use crate::model::request::{Mode, Request, RequestId, RequestParams, RequestStatus};
use crate::model::state::Health;
use crate::model::subscription::{Subscription, SubscriptionId, Terms};
use crate::model::time::Timestamp;

#[derive(Clone, Copy)]
pub struct Renewals<'s>(pub(super) &'s Store);

impl Renewals<'_> {
    /// When the next is due, and the first of those that are.
    pub async fn due(self, limit: usize) -> Result<(Option<Timestamp>, Vec<SubscriptionId>)> {
        let statement = sql("SELECT id, renew_at FROM hub_subscriptions
             WHERE renew_at IS NOT NULL AND unreadable IS NULL ORDER BY renew_at LIMIT $1");
        let now = Timestamp::now();
        let mut due = Vec::new();
        for row in self.0.lanes.read.run(statement.bind(limit)).await? {
            let at = row.time("renew_at")?;
            if at > now {
                return Ok((Some(at), due));
            }
            due.push(SubscriptionId(row.get("id")?));
        }
        Ok((None, due))
    }

    /// Adds a request for each that is still due. Any node may call it.
    pub async fn queue(self, subscriptions: &[Subscription]) -> Result<()> {
        let mut transaction = self.0.lanes.write.begin().await?;
        for subscription in subscriptions {
            let claim = sql("UPDATE hub_subscriptions SET renew_at = NULL
                 WHERE id = $1 AND expires_at = $2 AND renew_at <= $3 RETURNING id")
            .bind(subscription.id)
            .bind(subscription.expires_at)
            .bind(Timestamp::now());
            if transaction.run(claim).await?.is_empty() {
                continue;
            }
            let terms = &subscription.terms;
            let request = Request {
                mode: Mode::Subscribe,
                terms: terms.clone(),
                params: RequestParams {
                    lease_seconds: terms.options.renewed_for.unwrap_or_default().into(),
                    extends: subscription.expires_at,
                    ..RequestParams::default()
                },
            };
            let insert = self.0.requests().insert(&request, &random_token());
            transaction.run(insert).await?;
        }
        transaction.commit().await
    }

    /// Returns the subscription, if it has renewed one. Its status URL stays the one that its
    /// subscriber knows.
    pub async fn confirm(
        self,
        id: RequestId,
        terms: &Terms,
        extended: Timestamp,
        expires_at: Timestamp,
    ) -> Result<Option<SubscriptionId>> {
        let renew = sql("UPDATE hub_subscriptions SET
                 renew_at = $3, expires_at = $4,
                 state = $5, failing_since = NULL, revived_at = {now}, generation = generation + 1
             WHERE pair = $1 AND expires_at = $2 RETURNING id")
        .bind(terms.key)
        .bind(extended)
        .bind(terms.options.renewal_due(expires_at))
        .bind(expires_at)
        .bind(Health::RENEWED.state.as_str());
        let verify = settle(id, RequestStatus::Verified, None);
        self.settle_with(verify, renew).await
    }

    /// Fails the request, and makes another due. It does not stay pending, since the subscriber's
    /// own requests would have to wait behind it.
    pub async fn try_again(
        self,
        id: RequestId,
        terms: &Terms,
        extended: Timestamp,
        reason: &str,
        at: Timestamp,
    ) -> Result<()> {
        let postpone = sql("UPDATE hub_subscriptions SET renew_at = $3
             WHERE pair = $1 AND expires_at = $2 RETURNING id")
        .bind(terms.key)
        .bind(extended)
        .bind(at);
        let fail = settle(id, RequestStatus::Failed, Some(reason));
        self.settle_with(fail, postpone).await?;
        Ok(())
    }

    async fn settle_with(self, settle: Sql, update: Sql) -> Result<Option<SubscriptionId>> {
        let mut transaction = self.0.lanes.write.begin().await?;
        if transaction.run(settle).await?.is_empty() {
            transaction.roll_back().await?;
            return Ok(None);
        }
        let updated = transaction.run(update).await?;
        transaction.commit().await?;
        updated.optional(|row| row.get("id").map(SubscriptionId))
    }
}
