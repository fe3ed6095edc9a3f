//! Filling, listing and pruning the archive.

use serde::{Deserialize, Serialize};

use super::Tables;
use super::selection::is_at_or_below;
use crate::model::event::{Event, EventId, NewEvent, Position};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::Result;
use crate::store::event_columns::{EVENT_COLUMNS, event_values, read_event};
use crate::store::lane::Transaction;
use crate::store::sql::{Row, Rows, sql, values};

const CONTENT_TYPE: &str = "COALESCE(content_type, 'application/json')";
const TOPIC: &str = "(SELECT topic FROM hub_log_topics WHERE id = e.topic_id) AS topic";
const FACTS: &str =
    "position, topic_id, e.id, received_at, length(payload) + CAST(0 AS BIGINT) AS bytes";
/// Each with the condition for its archived events. The old ones come first, since they move.
const TABLES: [(&str, &str); 2] = [("hub_old_events", "archive"), ("hub_archive", "TRUE")];

pub struct ArchiveFilter {
    pub topics: Vec<TopicKey>,
    pub content_type: Option<&'static str>,
    /// Only events that were received before this.
    pub before: Timestamp,
}

/// All of an event but its payload.
pub struct ArchivedEvent {
    pub position: Position,
    pub id: EventId,
    pub topic: TopicKey,
    topic_id: i64,
    pub received_at: Timestamp,
    pub content_type: String,
    pub bytes: u64,
}

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pruned {
    pub events: usize,
    /// Of their payloads.
    pub bytes: u64,
}

impl Tables<'_> {
    /// It passes over those that the archive has.
    pub(super) async fn add_to_archive(
        self,
        transaction: &mut Transaction<'_>,
        events: &[(Position, &NewEvent)],
    ) -> Result<()> {
        let topics = events.iter().map(|(_, event)| &event.topic).collect();
        let ids = self.number_topics(transaction, topics).await?;
        let rows = events.iter().map(|(position, event)| {
            let mut row = values![*position, ids[&event.topic]];
            row.extend(event_values(event));
            row
        });
        let columns = format!("position, topic_id, {EVENT_COLUMNS}");
        let (unused_column, unused_value) = if self.store.is_shared() {
            ("", "")
        } else {
            (", unused", ", ''")
        };
        let insert = sql(format!(
            "WITH kept ({columns}) AS ({{rows}})
             INSERT INTO hub_archive ({columns} {unused_column})
             SELECT {columns} {unused_value} FROM kept WHERE TRUE ON CONFLICT (position) DO NOTHING"
        ));
        transaction.run(insert.rows(rows)).await?;
        Ok(())
    }

    pub async fn topics_below(self, prefix: Option<&TopicKey>) -> Result<Vec<TopicKey>> {
        let statement = match prefix {
            Some(prefix) => {
                let is_below = is_at_or_below("$1");
                let statement = sql(format!("SELECT topic FROM hub_log_topics WHERE {is_below}"));
                statement.bind(prefix.as_str().trim_end_matches('/'))
            }
            None => sql("SELECT topic FROM hub_log_topics"),
        };
        self.store
            .lanes
            .report
            .run(statement)
            .await?
            .each(Row::topic)
    }

    pub async fn archived(
        self,
        filter: &ArchiveFilter,
        after: Position,
        limit: usize,
    ) -> Result<Vec<ArchivedEvent>> {
        let mut events = Vec::new();
        for (table, is_archived) in TABLES {
            // The sums keep the planner from walking through the positions of every other topic.
            let statement = sql(format!(
                "SELECT {FACTS}, {TOPIC}, {CONTENT_TYPE} AS content_type FROM {table} AS e
                 WHERE topic_id IN (SELECT id FROM hub_log_topics WHERE topic IN ({{rows}}))
                   AND position + 0 > $1 AND {is_archived} AND received_at < $2
                   AND ($3 IS NULL OR {CONTENT_TYPE} = $3)
                 ORDER BY position + 0 LIMIT $4"
            ));
            let statement = statement
                .bind(after)
                .bind(filter.before)
                .bind(filter.content_type);
            let statement = statement.bind(limit).column(&filter.topics);
            events.extend(
                self.store
                    .lanes
                    .report
                    .run(statement)
                    .await?
                    .each(read_archived)?,
            );
        }
        events.sort_by_key(|event| event.position);
        events.dedup_by_key(|event| event.position);
        events.truncate(limit);
        Ok(events)
    }

    pub async fn archived_at(self, position: Position) -> Result<Option<Event>> {
        for (table, is_archived) in TABLES {
            let statement = sql(format!(
                "SELECT e.*, {TOPIC} FROM {table} AS e WHERE position = $1 AND {is_archived}"
            ));
            let rows = self
                .store
                .lanes
                .report
                .run(statement.bind(position))
                .await?;
            if let Some(event) = rows.optional(read_event)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// Of the payloads.
    pub async fn archive_bytes(self) -> Result<u64> {
        let statement = sql("SELECT COALESCE(sum(length(payload)), 0) AS bytes FROM hub_archive");
        let rows = self.store.lanes.upkeep.run(statement).await?;
        Ok(rows.one()?.count("bytes")? as u64)
    }

    pub async fn oldest_archived(self, limit: usize) -> Result<Vec<ArchivedEvent>> {
        let statement = sql(format!(
            "SELECT {FACTS}, {TOPIC}, {CONTENT_TYPE} AS content_type FROM hub_archive AS e
             ORDER BY position LIMIT $1"
        ));
        self.store
            .lanes
            .upkeep
            .run(statement.bind(limit))
            .await?
            .each(read_archived)
    }

    /// The mark is committed with the removal, so that a reader from before it is told of a gap.
    pub async fn remove_archived(self, events: &[ArchivedEvent]) -> Result<()> {
        let positions = || events.iter().map(|event| event.position);
        let unflag = sql("UPDATE hub_old_events SET archive = FALSE WHERE position IN ({rows})");
        let delete = sql("DELETE FROM hub_archive WHERE position IN ({rows}) RETURNING position");
        let mut transaction = self.store.lanes.upkeep.begin().await?;
        transaction.run(unflag.column(positions())).await?;
        let deleted = transaction.run(delete.column(positions())).await?;
        let deleted = deleted.each(|row| row.position("position"))?;

        let removed = events.iter().filter(|it| deleted.contains(&it.position));
        let removed = removed.map(|event| values![event.topic_id, event.position]);
        // An event that is still in the log is marked when retention takes it.
        let mark = sql("WITH removed (topic_id, position) AS ({rows})
             UPDATE hub_log_topics SET dropped_through = dropped, trimmed_at = $1
             FROM (SELECT topic_id, max(position) AS dropped FROM removed
                   WHERE position <= (SELECT archived_through FROM hub_log_topics WHERE id = topic_id)
                   GROUP BY topic_id) AS marks
             WHERE id = topic_id AND dropped > dropped_through");
        transaction
            .run(mark.bind(Timestamp::now()).rows(removed))
            .await?;
        transaction.commit().await
    }
}

fn read_archived(row: &Row) -> Result<ArchivedEvent> {
    Ok(ArchivedEvent {
        position: row.position("position")?,
        id: row.event_id("id")?,
        topic: row.topic()?,
        topic_id: row.get("topic_id")?,
        received_at: row.time("received_at")?,
        content_type: row.get("content_type")?,
        bytes: row.count("bytes")? as u64,
    })
}
