//! What feeds remember, and the metadata that their events refer to.

use std::collections::HashMap;

use bytes::Bytes;
use futures_util::future::{BoxFuture, try_join_all};

use super::Store;
use super::error::Result;
use super::leases::Fence;
use super::source_progress::SourceProgress;
use super::sql::{Row, Rows, Value, sql, values};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

/// The name of the row that is about the feed as a whole.
pub const HEADER: &str = "";
/// The name of the row with its Datastreams, for a feed that passes on deletes.
pub const MEMBERS: &str = "members";
/// Of a Datastream that a feed has forgotten.
pub const EMPTY_STATE: &str = "{}";
const STATES_AT_ONCE: usize = 5000;
const PRUNED_AT_ONCE: usize = 10_000;

pub struct FeedState {
    pub name: String,
    /// JSON.
    pub state: String,
}

/// It does nothing for a feed that has just been dropped.
pub fn save(feed: &TopicKey, states: &[FeedState]) -> SourceProgress {
    let statement = sql("WITH given (feed, name, json) AS ({rows})
         INSERT INTO hub_feed_states (topic_hash, stream, state)
         SELECT feed, name, json FROM given
         WHERE (SELECT 1 FROM hub_topics WHERE topic_hash = feed) IS NOT NULL
         ON CONFLICT (topic_hash, stream) DO UPDATE SET state = excluded.state");
    let feed = feed.hash64();
    let statement = statement.rows(states.iter().map(|it| values![feed, &it.name, &it.state]));
    SourceProgress(statement)
}

#[derive(Clone, Copy)]
pub struct Feeds<'s>(pub(super) &'s Store);

impl<'s> Feeds<'s> {
    pub async fn header(self, feed: &TopicKey) -> Result<Option<String>> {
        let statement =
            sql("SELECT state FROM hub_feed_states WHERE topic_hash = $1 AND stream = ''");
        let rows = self.0.lanes.read.run(statement.bind(feed.hash64())).await?;
        rows.optional(|row| row.get("state"))
    }

    /// Replaces it, in a commit that feeds share. It does nothing unless the fence holds.
    pub async fn update_header(self, fence: &Fence, feed: &TopicKey, json: &str) -> Result<()> {
        let row = values![feed.hash64(), json, &fence.name, fence.epoch];
        let update_all = |rows| self.update_headers(rows);
        self.0
            .lanes
            .write
            .share("headers", row, &update_all)
            .await?;
        Ok(())
    }

    /// In a transaction, since a lone statement that has timed out could still replace a later header.
    fn update_headers(self, rows: Vec<Vec<Value>>) -> BoxFuture<'s, Result<Vec<Row>>> {
        let statement = sql("WITH given (feed, json, lease, epoch) AS ({rows}),
                 held AS (SELECT name, epoch FROM hub_leases
                          WHERE name IN (SELECT lease FROM given) {lock})
             UPDATE hub_feed_states SET state = json FROM given
             WHERE topic_hash = feed AND stream = ''
               AND (lease, epoch) IN (SELECT name, epoch FROM held)");
        Box::pin(async move {
            let mut transaction = self.0.lanes.write.begin().await?;
            transaction.run(statement.rows(rows)).await?;
            transaction.commit().await?;
            Ok(Vec::new())
        })
    }

    /// Such a row says no more than its absence, so this needs no fence.
    pub async fn drop_empty_states(self, feed: &TopicKey) -> Result<()> {
        let statement = sql("DELETE FROM hub_feed_states WHERE topic_hash = $1 AND state = $2");
        let statement = statement.bind(feed.hash64()).bind(EMPTY_STATE);
        self.0.lanes.write.execute(statement).await
    }

    /// Without the header.
    pub async fn states(self, feed: &TopicKey) -> Result<Vec<FeedState>> {
        let mut states: Vec<FeedState> = Vec::new();
        loop {
            let statement = sql("SELECT stream, state FROM hub_feed_states
                 WHERE topic_hash = $1 AND stream > $2 ORDER BY stream LIMIT $3")
            .bind(feed.hash64())
            .bind(states.last().map_or(HEADER, |last| last.name.as_str()))
            .bind(STATES_AT_ONCE);
            let rows = self.0.lanes.control.run(statement).await?;
            states.extend(rows.each(|row| {
                Ok(FeedState {
                    name: row.get("stream")?,
                    state: row.get("state")?,
                })
            })?);
            if rows.len() < STATES_AT_ONCE {
                return Ok(states);
            }
        }
    }

    /// Stores each by its digest, or notes that it is still in use.
    pub async fn keep_metadata(self, members: &HashMap<i64, Bytes>) -> Result<()> {
        let statement = sql(
            "INSERT INTO hub_feed_metadata (digest, used_at, member) {rows}
             ON CONFLICT (digest) DO UPDATE SET used_at = excluded.used_at",
        );
        let now = Timestamp::now();
        let keep = |(digest, member): (&i64, &Bytes)| {
            let row = values![*digest, now, member.clone()];
            self.0.lanes.write.run_together(statement.clone(), row)
        };
        try_join_all(members.iter().map(keep).collect::<Vec<_>>()).await?;
        Ok(())
    }

    pub async fn metadata(self, digests: &[i64]) -> Result<HashMap<i64, Bytes>> {
        let statement =
            sql("SELECT digest, member FROM hub_feed_metadata WHERE digest IN ({rows})");
        let statement = statement.column(digests.iter().copied());
        let rows = self.0.lanes.catch_up.run(statement).await?;
        let pairs = rows.each(|row| {
            let member = Bytes::copy_from_slice(row.get("member")?);
            Ok((row.get("digest")?, member))
        })?;
        Ok(pairs.into_iter().collect())
    }

    pub async fn prune_metadata(self, used_before: Timestamp) -> Result<()> {
        let statement = sql(
            "DELETE FROM hub_feed_metadata WHERE used_at < $1 AND digest IN (
                 SELECT digest FROM hub_feed_metadata WHERE used_at < $1 LIMIT $2)",
        )
        .bind(used_before)
        .bind(PRUNED_AT_ONCE);
        self.0.lanes.upkeep.execute(statement).await
    }
}
