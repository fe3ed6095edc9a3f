//! How far the follower has got with each publisher, its collections and its views.

use std::collections::HashMap;

use super::Store;
use super::error::Result;
use super::source_progress::SourceProgress;
use super::sql::{Row, Rows, sql, values};
use crate::model::time::Timestamp;
use crate::model::topic::{Root, TopicKey};
use crate::sensorthings::follow::Note;
use serde::Serialize;

const NOTES_AT_ONCE: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct FollowingRow {
    pub id: i64,
    /// What a view was sent is kept from this id on, or all of it.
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

pub fn remove_note(id: i64) -> SourceProgress {
    SourceProgress(sql("DELETE FROM hub_following_notes WHERE id = $1").bind(id))
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("progress has only plain values, under names")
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

    pub async fn leave_note(self, publisher: &Root, note: &Note) -> Result<()> {
        let statement = sql("INSERT INTO hub_following_notes (publisher, note) VALUES ($1, $2)");
        let statement = statement.bind(publisher.as_str()).bind(to_json(note));
        self.0.lanes.write.execute(statement).await
    }

    /// The oldest, with their ids. `None` for one that cannot be read.
    pub async fn notes(self, publisher: &Root) -> Result<Vec<(i64, Option<Note>)>> {
        let statement = sql(
            "SELECT id, note FROM hub_following_notes WHERE publisher = $1 ORDER BY id LIMIT $2",
        );
        let rows = self
            .0
            .lanes
            .read
            .run(statement.bind(publisher.as_str()).bind(NOTES_AT_ONCE))
            .await?;
        rows.each(|row| Ok((row.get("id")?, row.json("note").ok())))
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
