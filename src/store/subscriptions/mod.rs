//! Subscriptions: finding them, and creating or renewing one.
//!
//! Unless it says otherwise, a search leaves out the rows that cannot be read, and parks them.

mod control;
mod listing;
mod losses;
mod owned;
mod parking;
mod pulls;

pub use control::{Pauser, ReplayState};
pub use listing::{ListedSubscription, SubscriptionFilter, SubscriptionOrder};
pub use parking::Stored;

use super::Store;
use super::error::Result;
use super::lane::Transaction;
use super::sql::{Row, Rows, Sql, Value, json, sql, values};
use super::terms::{TERMS_COLUMNS, read_admission, terms_values};
use crate::model::event::Position;
use crate::model::key::{Admission, KeyId};
use crate::model::request::RequestId;
use crate::model::state::{Health, State};
use crate::model::subscription::{
    Beginning, Shard, Subscription, SubscriptionId, SubscriptionKey, Terms,
};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

/// As `Subscription::cursor`. A pull's replay is pending until it has acknowledged a part of it.
pub(super) const CURSOR: &str =
    "CASE WHEN replays_started < replays_asked AND replay_after < position
     THEN replay_after ELSE position END";

const COLUMNS: &str = "hub_subscriptions.*,
    EXISTS (SELECT 1 FROM hub_set_aside WHERE subscription_id = hub_subscriptions.id AND retry)
        AS retry_set_aside";

/// What a request has to know of the subscription that it would renew or end.
pub struct Existing {
    pub id: SubscriptionId,
    pub admission: Admission,
    pub topic: TopicKey,
    pub expires_at: Option<Timestamp>,
}

/// From `hub_subscriptions AS s`.
pub(super) const EXISTING_COLUMNS: &str = "s.id AS existing_id, s.owner AS existing_owner,
    s.token_mark AS existing_token_mark, s.topic AS existing_topic,
    s.expires_at AS existing_expiry";

pub(super) fn read_existing(row: &Row) -> Result<Option<Existing>> {
    let Some(id) = row.get("existing_id")? else {
        return Ok(None);
    };
    Ok(Some(Existing {
        id: SubscriptionId(id),
        admission: read_admission(row, "existing_")?,
        topic: TopicKey::from_stored(row.get("existing_topic")?),
        expires_at: row.optional_time("existing_expiry")?,
    }))
}

/// A subscription to create, or to renew if its key exists.
pub(super) struct Upsert<'t> {
    pub terms: &'t Terms,
    /// For a new one. A renewal keeps its own.
    pub cursor: Position,
    pub expires_at: Option<Timestamp>,
    pub request: Option<RequestId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activation {
    pub id: SubscriptionId,
    pub renewed: bool,
}

#[derive(Clone, Copy)]
pub struct Subscriptions<'s>(pub(super) &'s Store);

fn select(condition: &str) -> Sql {
    sql(format!(
        "SELECT {COLUMNS} FROM hub_subscriptions WHERE {condition} ORDER BY id"
    ))
}

impl Subscriptions<'_> {
    /// Also finds one that is parked.
    pub async fn get_stored(self, id: SubscriptionId) -> Result<Option<Stored>> {
        Ok(self.load_stored(select("id = $1").bind(id)).await?.pop())
    }

    #[cfg(test)]
    pub async fn get(self, id: SubscriptionId) -> Result<Option<Subscription>> {
        Ok(self.get_many(&[id]).await?.pop())
    }

    /// Those of them that still exist.
    pub async fn get_many(self, ids: &[SubscriptionId]) -> Result<Vec<Subscription>> {
        self.load(select("id IN ({rows})").column(ids.iter().copied()))
            .await
    }

    pub async fn in_shard(self, shard: Shard) -> Result<Vec<Subscription>> {
        self.load(select("shard = $1").bind(shard)).await
    }

    pub async fn to_topic(self, topic: &TopicKey) -> Result<Vec<Subscription>> {
        let statement = select("topic_hash = $1 AND topic = $2");
        self.load(statement.bind(topic.hash64()).bind(topic)).await
    }

    pub async fn with_history(self) -> Result<Vec<Subscription>> {
        self.load(select("history <> 'null'")).await
    }

    /// Those that came with `hub.accepts`.
    pub async fn typed(self) -> Result<Vec<Subscription>> {
        self.load(select("has_accepts")).await
    }

    /// In the order of their ids. Parked ones are among them, so that applying mends or ends them.
    pub async fn declared(self) -> Result<Vec<Subscription>> {
        let found = self.load_stored(select("kind = 'declared'")).await?;
        Ok(found
            .into_iter()
            .map(|stored| stored.subscription)
            .collect())
    }

    pub async fn existing(self, key: SubscriptionKey) -> Result<Option<Existing>> {
        let statement = sql(format!(
            "SELECT pair AS asked_for, {EXISTING_COLUMNS} FROM hub_subscriptions AS s
             WHERE pair IN ({{rows}})"
        ));
        let found = self.0.lanes.read.run_together(statement, values![key]);
        found.await?.map_or(Ok(None), |row| read_existing(&row))
    }

    /// The first of those to a topic, of one owner or of all.
    pub async fn first_to_topic(
        self,
        topic: &TopicKey,
        owner: Option<KeyId>,
        limit: usize,
    ) -> Result<Vec<Subscription>> {
        let statement = sql(format!(
            "SELECT {COLUMNS} FROM hub_subscriptions
             WHERE topic_hash = $1 AND topic = $2 AND ($3 IS NULL OR owner = $3)
             ORDER BY id LIMIT $4"
        ));
        let statement = statement.bind(topic.hash64()).bind(topic);
        self.load(statement.bind(owner).bind(limit)).await
    }

    /// Of those whose topic starts with the prefix.
    pub async fn count(self, topic_prefix: &str) -> Result<usize> {
        let statement = match topic_prefix {
            // An index can answer this one.
            "" => sql("SELECT count(*) AS subscriptions FROM hub_subscriptions"),
            _ => sql("SELECT count(*) AS subscriptions FROM hub_subscriptions
                 WHERE substr(topic, 1, length($1)) = $1")
            .bind(topic_prefix),
        };
        let rows = self.0.lanes.read.run(statement).await?;
        rows.one()?.count("subscriptions")
    }

    async fn load(self, statement: Sql) -> Result<Vec<Subscription>> {
        let mut subscriptions = Vec::new();
        for stored in self.load_stored(statement).await? {
            if stored.unreadable.is_none() {
                subscriptions.push(stored.subscription);
            }
        }
        Ok(subscriptions)
    }

    async fn load_stored(self, statement: Sql) -> Result<Vec<Stored>> {
        let mut found = Vec::new();
        for row in self.0.lanes.control.run(statement).await? {
            found.push(parking::read_and_update(self.0, &row).await?);
        }
        Ok(found)
    }

    /// Stores what a subscription that has just been created has besides its cursor.
    pub(super) async fn begin(
        self,
        transaction: &mut Transaction<'_>,
        id: SubscriptionId,
        beginning: &Beginning,
    ) -> Result<()> {
        if beginning.history.is_none() && beginning.shortfall.is_none() {
            return Ok(());
        }
        let statement =
            sql("UPDATE hub_subscriptions SET history = $2, shortfall = $3 WHERE id = $1")
                .bind(id)
                .bind(json(&beginning.history))
                .bind(json(&beginning.shortfall));
        transaction.run(statement).await?;
        Ok(())
    }

    pub(super) async fn upsert(
        self,
        transaction: &mut Transaction<'_>,
        upsert: Upsert<'_>,
    ) -> Result<Activation> {
        let row = self.upsert_values(upsert, &Beginning::default());
        let rows = transaction.run(upsert_all(vec![row])).await?;
        read_activation(rows.one()?)
    }

    /// A row for `upsert_all`. Its first cell is the request.
    pub(super) fn upsert_values(self, upsert: Upsert<'_>, beginning: &Beginning) -> Vec<Value> {
        let terms = upsert.terms;
        let renew_at = upsert
            .expires_at
            .and_then(|at| terms.options.renewal_due(at));
        let mut row = values![
            upsert.request,
            upsert.cursor,
            beginning.history.as_ref().map_or(Value::Text(None), json),
            beginning.shortfall.as_ref().map_or(Value::Text(None), json),
            upsert.expires_at,
            Timestamp::now(),
            terms.kind().as_str(),
            terms.options.accepts.is_some(),
            terms.options.custom.as_ref().map(|custom| custom.name()),
            State::Active.as_str(),
            renew_at,
        ];
        row.extend(terms_values(terms, &self.0.keyring));
        row
    }
}

pub(super) fn upsert_all(rows: Vec<Vec<Value>>) -> Sql {
    sql(format!(
        "INSERT INTO hub_subscriptions (request_id, position, history, shortfall, expires_at,
             created_at, kind, has_accepts, custom_event, state, renew_at, {TERMS_COLUMNS})
         {{rows}}
         ON CONFLICT (pair) DO UPDATE SET
             topic_url = excluded.topic_url,
             credentials = excluded.credentials,
             key_id = excluded.key_id,
             options = excluded.options,
             token_mark = excluded.token_mark,
             expires_at = excluded.expires_at,
             request_id = excluded.request_id,
             has_accepts = excluded.has_accepts,
             renew_at = excluded.renew_at,
             state = $1,
             failing_since = NULL,
             revived_at = excluded.created_at,
             unreadable = NULL,
             generation = hub_subscriptions.generation + 1
         RETURNING id, generation, request_id AS asked_for"
    ))
    .bind(Health::RENEWED.state.as_str())
    .rows(rows)
}

pub(super) fn read_activation(row: &Row) -> Result<Activation> {
    Ok(Activation {
        id: SubscriptionId(row.get("id")?),
        renewed: row.get::<i64>("generation")? > 1,
    })
}
