//! Turns verified requests into subscriptions.

use futures_util::future::BoxFuture;

use super::error::Result;
use super::requests::Requests;
use super::sql::{Row, Rows, Value, sql, values};
use super::subscriptions::{Activation, Upsert, read_activation, upsert_all};
use crate::model::request::RequestId;
use crate::model::subscription::{Beginning, Terms};
use crate::model::time::Timestamp;

impl<'s> Requests<'s> {
    /// Creates the subscription, or renews it where it is. `None` if the request was
    /// already settled, so that a repeat after a lost reply does nothing.
    pub async fn confirm_subscribe(
        self,
        id: RequestId,
        terms: &Terms,
        beginning: &Beginning,
        expires_at: Timestamp,
    ) -> Result<Option<Activation>> {
        let row = self.values_of(id, terms, beginning, expires_at);
        let confirm_all = |rows| self.confirm_all(rows);
        let stored = self
            .0
            .lanes
            .write
            .share("confirm", row, &confirm_all)
            .await?;
        stored.map(|row| read_activation(&row)).transpose()
    }

    /// The same in a commit of its own. One that renewed several could deadlock with a checkpoint.
    pub async fn confirm_renewal(
        self,
        id: RequestId,
        terms: &Terms,
        beginning: &Beginning,
        expires_at: Timestamp,
    ) -> Result<Option<Activation>> {
        let row = self.values_of(id, terms, beginning, expires_at);
        self.confirm_all(vec![row]).await?.optional(read_activation)
    }

    fn values_of(
        self,
        id: RequestId,
        terms: &Terms,
        beginning: &Beginning,
        expires_at: Timestamp,
    ) -> Vec<Value> {
        let upsert = Upsert {
            terms,
            cursor: beginning.cursor,
            expires_at: Some(expires_at),
            request: Some(id),
        };
        self.0.subscriptions().upsert_values(upsert, beginning)
    }

    fn confirm_all(self, mut rows: Vec<Vec<Value>>) -> BoxFuture<'s, Result<Vec<Row>>> {
        Box::pin(async move {
            // The `||` hides the indexes of pending requests, which a plan would read whole.
            let verify = sql("UPDATE hub_requests SET status = 'verified', reason = NULL,
                     settled_at = $1, credentials = NULL, key_id = NULL
                 WHERE id IN ({rows}) AND status || '' = 'pending' RETURNING id")
            .bind(Timestamp::now())
            .column(rows.iter().map(|row| row[0].clone()));
            let mut transaction = self.0.lanes.write.begin().await?;
            let verified = transaction.run(verify).await?;
            let verified = verified.each(|row| row.get::<i64>("id").map(Value::from))?;
            rows.retain(|row| verified.contains(&row[0]));

            let stored = transaction.run(upsert_all(rows)).await?;
            let links = stored
                .each(|row| Ok(values![row.get::<i64>("asked_for")?, row.get::<i64>("id")?]))?;
            let link = sql("WITH links (request, subscription) AS ({rows})
                 UPDATE hub_requests SET subscription_id = subscription
                 FROM links WHERE id = request");
            transaction.run(link.rows(links)).await?;
            transaction.commit().await?;
            Ok(stored)
        })
    }
}
