//! How far the reconciler has got with each publisher, and with each of its queries.

use std::collections::HashMap;

use super::Store;
use super::error::Result;
use super::source_progress::SourceProgress;
use super::sql::{Row, Rows, sql, values};
use crate::model::time::Timestamp;
use crate::model::topic::{Root, TopicKey};

#[derive(Clone, Debug, PartialEq)]
pub struct FollowingRow {
    pub id: i64,
    /// The ledger keeps the query's entries from this id on, or all.
    pub keep_from_number: Option<i64>,
    /// Likewise by phenomenon time.
    pub keep_after_time: Option<Timestamp>,
    /// JSON.
    pub progress: String,
}

/// One life of a topic, from being wanted to being dropped.
pub struct TopicStart {
    pub topic_hash: i64,
    pub created_at: Timestamp,
    /// JSON.
    pub start: String,
}

pub fn save(publisher: &Root, rows: &[FollowingRow]) -> SourceProgress {
    let rows = rows.iter().map(|row| {
        values![
            row.id,
            publisher.as_str(),
            row.keep_from_number,
            row.keep_after_time,
            &row.progress
        ]
    });
    let statement = sql(
        "INSERT INTO hub_following (id, publisher, keep_from_number, keep_after_time, progress)
         {rows} ON CONFLICT (id) DO UPDATE SET keep_from_number = excluded.keep_from_number,
             keep_after_time = excluded.keep_after_time, progress = excluded.progress",
    );
    SourceProgress(statement.rows(rows))
}

pub fn remove(ids: Vec<i64>) -> SourceProgress {
    SourceProgress(sql("DELETE FROM hub_following WHERE id IN ({rows})").column(ids))
}

/// It does nothing for a topic that has been dropped and wanted anew since it was read.
pub fn set_starts(starts: &[TopicStart]) -> SourceProgress {
    let rows = starts
        .iter()
        .map(|it| values![it.topic_hash, it.created_at, &it.start]);
    let statement = sql("WITH given (hash, created, json) AS ({rows})
         UPDATE hub_topics SET start = json FROM given
         WHERE topic_hash = hash AND created_at = created");
    SourceProgress(statement.rows(rows))
}

pub fn clear_starts(topics: &[TopicKey]) -> SourceProgress {
    let statement = sql("UPDATE hub_topics SET start = NULL WHERE topic_hash IN ({rows})");
    SourceProgress(statement.column(topics.iter().map(TopicKey::hash64)))
}

#[derive(Clone, Copy)]
pub struct Following<'s>(pub(super) &'s Store);

impl Following<'_> {
    /// The progress in each of its rows, by id.
    pub async fn of_publisher(self, publisher: &Root) -> Result<HashMap<i64, String>> {
        let statement = sql("SELECT id, progress FROM hub_following WHERE publisher = $1");
        let statement = statement.bind(publisher.as_str());
        by_id(&self.0.lanes.control.run(statement).await?)
    }

    pub async fn get(self, ids: Vec<i64>) -> Result<HashMap<i64, String>> {
        let statement = sql("SELECT id, progress FROM hub_following WHERE id IN ({rows})");
        by_id(&self.0.lanes.read.run(statement.column(ids)).await?)
    }
}

fn by_id(rows: &[Row]) -> Result<HashMap<i64, String>> {
    let pairs = rows.each(|row| Ok((row.get("id")?, row.get("progress")?)))?;
    Ok(pairs.into_iter().collect())
}
