//! The topics whose events somebody wants. Any node asks for one, and its source answers.

use std::time::Duration;

use super::Store;
use super::error::Result;
use super::paging::Paging;
use super::sql::{Row, Rows, Sql, sql, values};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::model::word::word_enum;

/// Outlasts a search for unused topics that began before a request or a subscription named it.
pub const BRIEF_HOLD: Duration = Duration::from_secs(2);

word_enum! {
    TopicStatus { Wanted = "wanted", Subscribed = "subscribed", Refused = "refused" }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicRow {
    pub topic: TopicKey,
    pub status: TopicStatus,
    pub refusal: Option<String>,
    /// When the broker began to refuse it.
    pub refused_at: Option<Timestamp>,
    pub created_at: Timestamp,
    /// What the publisher had when the topic was subscribed, as the follower's JSON.
    pub start: Option<String>,
    pub is_at_qos_0: bool,
}

pub struct ListedTopic {
    pub row: TopicRow,
    pub subscriptions: usize,
}

const READ_AT_ONCE: usize = 2000;

/// A status that cannot be read counts as wanted, so that the source's answer replaces it.
fn read_topic(row: &Row) -> Result<TopicRow> {
    Ok(TopicRow {
        topic: row.topic()?,
        status: row.word("status").unwrap_or(TopicStatus::Wanted),
        refusal: row.get("refusal")?,
        refused_at: row.optional_time("refused_at")?,
        created_at: row.time("created_at")?,
        start: row.get("start")?,
        is_at_qos_0: row.get::<Option<&str>>("qos_0")?.is_some(),
    })
}

pub(super) fn want(topic: &TopicKey, hold: Duration) -> Sql {
    sql(
        "INSERT INTO hub_topics (topic_hash, topic, status, held_until, created_at)
         VALUES ($1, $2, 'wanted', {now} + $3, $4)
         ON CONFLICT (topic_hash) DO UPDATE SET
             status = CASE hub_topics.status WHEN 'subscribed' THEN 'subscribed' ELSE 'wanted' END,
             held_until = CASE WHEN excluded.held_until > hub_topics.held_until
                               THEN excluded.held_until ELSE hub_topics.held_until END
         RETURNING *",
    )
    .bind(topic.hash64())
    .bind(topic)
    .bind(hold)
    .bind(Timestamp::now())
}

#[derive(Clone, Copy)]
pub struct Topics<'s>(pub(super) &'s Store);

impl Topics<'_> {
    /// Asks for a topic, and keeps it for `hold` even if no request or subscription names it.
    /// A refused topic is tried again.
    pub async fn want(self, topic: &TopicKey, hold: Duration) -> Result<TopicRow> {
        let rows = self.0.lanes.write.run(want(topic, hold)).await?;
        read_topic(rows.one()?)
    }

    /// As `want` with the brief hold, in a commit that new topics share. `None` if it exists.
    pub async fn add(self, topic: &TopicKey) -> Result<Option<TopicRow>> {
        let statement = sql("WITH given (hash, name, hold, created) AS ({rows})
             INSERT INTO hub_topics (topic_hash, topic, status, held_until, created_at)
             SELECT hash, name, 'wanted', {now} + hold, created FROM given WHERE TRUE
             ON CONFLICT DO NOTHING RETURNING *, topic_hash AS asked_for");
        let row = values![topic.hash64(), topic, BRIEF_HOLD, Timestamp::now()];
        let added = self.0.lanes.write.run_together(statement, row).await?;
        added.map(|row| read_topic(&row)).transpose()
    }

    /// Keeps those that exist for a while longer.
    pub async fn hold(self, topics: &[TopicKey], hold: Duration) -> Result<()> {
        let statement =
            sql("UPDATE hub_topics SET held_until = {now} + $1 WHERE topic_hash IN ({rows})")
                .bind(hold)
                .column(topics.iter().map(TopicKey::hash64));
        self.0.lanes.write.execute(statement).await
    }

    /// Shortens the holds that are longer.
    pub async fn hold_at_most(self, topics: &[TopicKey], hold: Duration) -> Result<()> {
        let statement = sql("UPDATE hub_topics SET held_until = {now} + $1
             WHERE topic_hash IN ({rows}) AND held_until > {now} + $1")
        .bind(hold)
        .column(topics.iter().map(TopicKey::hash64));
        self.0.lanes.write.execute(statement).await
    }

    /// Lengthens the holds of those that have a subscription, so that they outlive it.
    pub async fn hold_while_subscribed(self, topics: &[TopicKey], hold: Duration) -> Result<()> {
        let statement = sql("UPDATE hub_topics SET held_until = {now} + $1
             WHERE topic_hash IN ({rows}) AND held_until < {now} + $1 AND EXISTS (
                 SELECT 1 FROM hub_subscriptions AS s WHERE s.topic_hash = hub_topics.topic_hash)")
        .bind(hold)
        .column(topics.iter().map(TopicKey::hash64));
        self.0.lanes.write.execute(statement).await
    }

    pub async fn with_prefix(self, prefix: &str) -> Result<Vec<TopicRow>> {
        let statement = sql("SELECT * FROM hub_topics WHERE substr(topic, 1, length($1)) = $1");
        let rows = self.0.lanes.control.run(statement.bind(prefix)).await?;
        rows.each(read_topic)
    }

    pub async fn get(self, topic: &TopicKey) -> Result<Option<TopicRow>> {
        let statement =
            sql("SELECT *, topic_hash AS asked_for FROM hub_topics WHERE topic_hash IN ({rows})");
        let found = self
            .0
            .lanes
            .control
            .run_together(statement, values![topic.hash64()]);
        found.await?.map(|row| read_topic(&row)).transpose()
    }

    /// Those of the topics that exist.
    pub async fn get_many(self, topics: &[TopicKey]) -> Result<Vec<TopicRow>> {
        let statement = sql("SELECT * FROM hub_topics WHERE topic_hash IN ({rows})")
            .column(topics.iter().map(TopicKey::hash64));
        self.0.lanes.read.run(statement).await?.each(read_topic)
    }

    /// Read in pages, so that no statement keeps a connection for long.
    pub async fn all(self) -> Result<Vec<TopicRow>> {
        let mut topics = Vec::new();
        let mut next = Some(i64::MIN);
        while let Some(first) = next {
            let statement =
                sql("SELECT * FROM hub_topics WHERE topic_hash >= $1 ORDER BY topic_hash LIMIT $2")
                    .bind(first)
                    .bind(READ_AT_ONCE);
            next = None;
            for row in self.0.lanes.control.run(statement).await? {
                topics.push(read_topic(&row)?);
                next = row.get::<i64>("topic_hash")?.checked_add(1);
            }
        }
        Ok(topics)
    }

    /// The topic, and those that differ from it only in having dots for slashes, or the reverse.
    pub async fn alike_but_for_dots(self, topic: &TopicKey) -> Result<Vec<TopicKey>> {
        let statement = sql("SELECT topic FROM hub_topics WHERE replace(topic, '.', '/') = $1")
            .bind(topic.as_str().replace('.', "/"));
        self.0.lanes.control.run(statement).await?.each(Row::topic)
    }

    /// Those that are wanted or refused.
    pub async fn unsubscribed(self) -> Result<Vec<TopicRow>> {
        let statement = sql("SELECT * FROM hub_topics WHERE status <> 'subscribed'");
        self.0.lanes.control.run(statement).await?.each(read_topic)
    }

    /// Those that are wanted, and start with the prefix.
    pub async fn wanted(self, prefix: &str) -> Result<Vec<TopicRow>> {
        // The first condition is that of the index.
        let statement = sql("SELECT * FROM hub_topics
             WHERE status <> 'subscribed' AND status <> 'refused'
               AND substr(topic, 1, length($1)) = $1");
        let rows = self.0.lanes.control.run(statement.bind(prefix)).await?;
        rows.each(read_topic)
    }

    /// Of those that start with the prefix.
    pub async fn count(self, prefix: &str) -> Result<usize> {
        let statement = sql(
            "SELECT count(*) AS topics FROM hub_topics WHERE substr(topic, 1, length($1)) = $1",
        );
        let rows = self.0.lanes.read.run(statement.bind(prefix)).await?;
        rows.one()?.count("topics")
    }

    /// By name. `paging.past` is how many to skip.
    pub async fn list(self, paging: Paging) -> Result<Vec<ListedTopic>> {
        let statement = select_listed("ORDER BY topic LIMIT $1 OFFSET $2")
            .bind(paging.limit)
            .bind(paging.past.unwrap_or(0).max(0));
        self.0.lanes.report.run(statement).await?.each(read_listed)
    }

    /// Those that still exist, in no order.
    pub async fn listed(self, topics: &[TopicKey]) -> Result<Vec<ListedTopic>> {
        let statement = select_listed("WHERE topic_hash IN ({rows})")
            .column(topics.iter().map(TopicKey::hash64));
        self.0.lanes.report.run(statement).await?.each(read_listed)
    }

    /// In the order of their hashes, which are the ids of `paging`.
    pub async fn keys(self, paging: Paging) -> Result<Vec<(i64, TopicKey)>> {
        let statement = sql("SELECT topic_hash, topic FROM hub_topics
             WHERE topic_hash > $1 ORDER BY topic_hash LIMIT $2")
        .bind(paging.above())
        .bind(paging.limit);
        let rows = self.0.lanes.report.run(statement).await?;
        rows.each(|row| Ok((row.get("topic_hash")?, row.topic()?)))
    }

    pub async fn mark_subscribed(self, topics: &[TopicKey]) -> Result<()> {
        // The `||` hides the index of open topics, which a plan would read whole.
        let statement = sql(
            "UPDATE hub_topics SET status = 'subscribed', refusal = NULL, refused_at = NULL
             WHERE topic_hash IN ({rows}) AND status || '' <> 'subscribed'",
        )
        .column(topics.iter().map(TopicKey::hash64));
        self.0.lanes.write.execute(statement).await
    }

    pub async fn mark_refused(self, topic: &TopicKey, refusal: &str) -> Result<()> {
        let statement = sql("UPDATE hub_topics
             SET status = 'refused', refusal = $2, refused_at = COALESCE(refused_at, $3)
             WHERE topic_hash = $1")
        .bind(topic.hash64())
        .bind(refusal)
        .bind(Timestamp::now());
        self.0.lanes.write.execute(statement).await
    }
}

/// `picking` follows the table's name.
fn select_listed(picking: &str) -> Sql {
    sql(format!(
        "SELECT *,
             (SELECT count(*) FROM hub_subscriptions AS s WHERE s.topic_hash = page.topic_hash)
                 AS members
         FROM (SELECT * FROM hub_topics {picking}) AS page ORDER BY topic"
    ))
}

fn read_listed(row: &Row) -> Result<ListedTopic> {
    Ok(ListedTopic {
        row: read_topic(row)?,
        subscriptions: row.count("members")?,
    })
}
