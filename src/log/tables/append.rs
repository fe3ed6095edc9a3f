//! Committing events.
//!
//! Positions come from updating the one row of `hub_log`, whose lock is held until the commit. So
//! they rise in commit order, without holes. With a sequence, a slow transaction could commit
//! behind a cursor that had already passed it, and its events would never be read.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Tables;
use super::sent::{ENTRY_COLUMNS, entry_values, has_none_of, store_entries, store_entries_from};
use crate::log::idempotency::{IdempotencyKey, Receipt};
use crate::model::event::{EventId, NewEvent, Position};
use crate::model::sent::Sent;
use crate::model::time::Timestamp;
use crate::store::Result;
use crate::store::event_columns::{EVENT_COLUMNS, event_values};
use crate::store::lane::Transaction;
use crate::store::leases::Fence;
use crate::store::source_progress::SourceProgress;
use crate::store::sql::{Row, Rows, Sql, Value, sql, values};

const KEEP_KEYS_FOR: Duration = Duration::from_secs(86_400);
/// In the row of an event that is about an entity.
const MOST_CELLS: usize = 19;

/// What is committed together, or not at all.
pub struct Commit<'c> {
    pub events: Vec<&'c NewEvent>,
    /// What topics are sent of entities, by the event that brings each.
    pub entries: HashMap<EventId, Sent>,
    pub lookup: Lookup,
    pub fences: BTreeSet<&'c Fence>,
    pub progress: Vec<&'c SourceProgress>,
    /// One that has been used fails the commit with an error.
    pub keys: Vec<KeyedEvent>,
}

/// How it is found out what has been sent of a commit's entities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    BeforeCommit,
    AssumeNone,
}

pub struct KeyedEvent {
    pub key: IdempotencyKey,
    /// Among the commit's events.
    pub index: usize,
}

pub struct UsedKey {
    pub key: IdempotencyKey,
    pub receipt: Receipt,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Appended {
    /// At consecutive positions, of which this is the last.
    Through(Position),
    /// A fence does not hold, another node added one of the topics at the same moment, or an entity has
    /// been sent that was assumed to be new.
    Nothing,
}

impl Commit<'_> {
    fn bytes(&self) -> usize {
        self.events.iter().map(|event| event.size()).sum()
    }
}

impl<'t> Tables<'t> {
    pub async fn append(self, commit: &Commit<'_>) -> Result<Appended> {
        let lane = &self.0.lanes.append;
        if self.0.is_shared() && commit.progress.is_empty() && commit.keys.is_empty() {
            return read_appended(&lane.run(append_on_postgres(commit)).await?);
        }
        let (mut transaction, appended) = self.begin_append(commit).await?;
        let Appended::Through(last) = appended else {
            transaction.roll_back().await?;
            return Ok(appended);
        };
        transaction.run(use_keys(commit, last)).await?;
        transaction.commit().await?;
        Ok(appended)
    }

    /// Fails as `append` would, and commits nothing.
    pub async fn rehearse(self, commit: &Commit<'_>) -> Result<()> {
        let (transaction, _) = self.begin_append(commit).await?;
        transaction.roll_back().await
    }

    async fn begin_append(self, commit: &Commit<'_>) -> Result<(Transaction<'t>, Appended)> {
        self.0.make_room_for_events(commit.bytes()).await?;
        let mut transaction = self.0.lanes.append.begin().await?;
        // Before the events, so that other nodes do not wait for the head meanwhile.
        for statement in SourceProgress::statements(&commit.progress) {
            transaction.run(statement).await?;
        }
        let appended = if self.0.is_shared() {
            read_appended(&transaction.run(append_on_postgres(commit)).await?)?
        } else {
            append_on_sqlite(&mut transaction, commit).await?
        };
        Ok((transaction, appended))
    }

    /// For a source that has no events to go with its progress. False if the fence does not hold.
    pub async fn save_progress(self, fence: &Fence, progress: &SourceProgress) -> Result<bool> {
        let mut transaction = self.0.lanes.write.begin().await?;
        let holds = !transaction.run(fence.lock()).await?.is_empty();
        if holds {
            transaction.run(progress.statement()).await?;
        }
        transaction.commit().await?;
        Ok(holds)
    }

    /// Finds out whether an append with an unknown outcome was committed, and where the event went.
    pub async fn find_appended(
        self,
        event: &NewEvent,
        after: Position,
    ) -> Result<Option<Position>> {
        let mut transaction = self.0.lanes.append.begin().await?;
        if self.0.is_shared() {
            // Waits for the append in question, should it still be running.
            let wait = sql("SELECT head FROM hub_log FOR UPDATE");
            transaction.run(wait).await?;
        }
        let search = sql("SELECT position FROM hub_events
             WHERE topic_id = (SELECT id FROM hub_log_topics WHERE topic = $1)
               AND position > $2 AND id = $3")
        .bind(&event.topic)
        .bind(after)
        .bind(event.id);
        let rows = transaction.run(search).await?;
        transaction.commit().await?;
        rows.optional(|row| row.position("position"))
    }

    /// The earlier uses of keys with these names.
    pub async fn used_keys(self, keys: &[IdempotencyKey]) -> Result<Vec<UsedKey>> {
        let statement = sql("SELECT * FROM hub_claims WHERE key IN ({rows})")
            .column(keys.iter().map(|key| key.name));
        self.0.lanes.read.run(statement).await?.each(|row| {
            Ok(UsedKey {
                key: IdempotencyKey {
                    name: row.array("key")?,
                    body: row.array("body")?,
                },
                receipt: Receipt {
                    id: row.event_id("event_id")?,
                    position: row.position("position")?,
                },
            })
        })
    }

    pub async fn prune_keys(self) -> Result<()> {
        let statement = sql("DELETE FROM hub_claims WHERE claimed_at < $1")
            .bind(Timestamp::now().minus(KEEP_KEYS_FOR));
        self.0.lanes.upkeep.execute(statement).await
    }
}

fn read_appended(rows: &[Row]) -> Result<Appended> {
    let head = rows.optional(|row| row.position("head"))?;
    Ok(head.map_or(Appended::Nothing, Appended::Through))
}

/// One statement, so that a commit costs one round trip.
///
/// Each topic is sent once and looked up here. Ids kept in memory would be quicker still, but wrong
/// after a restore, and events would be filed under another topic.
fn append_on_postgres(commit: &Commit<'_>) -> Sql {
    let mut topics = Vec::new();
    let mut topic_numbers = HashMap::with_capacity(commit.events.len());
    let mut rows = Vec::with_capacity(commit.events.len());
    for (event, number) in commit.events.iter().zip(1_i64..) {
        let topic_number = *topic_numbers.entry(&event.topic).or_insert_with(|| {
            topics.push(event.topic.to_string());
            topics.len()
        });
        let mut row = Vec::with_capacity(MOST_CELLS);
        row.extend(event_values(event));
        row.extend([number.into(), topic_number.into()]);
        if !commit.entries.is_empty() {
            row.extend(entry_values(commit.entries.get(&event.id)));
        }
        rows.push(row);
    }
    let fences = commit.fences.iter();
    let names = fences.clone().map(|fence| fence.name.clone()).collect();
    let epochs = fences.map(|fence| fence.epoch.to_string()).collect();

    let mut entry_columns = String::new();
    let mut store_entries = String::new();
    let mut are_new = String::new();
    if !commit.entries.is_empty() {
        entry_columns = format!(", {ENTRY_COLUMNS}");
        let store = store_entries_from("advanced, batch", "head - $1 + number");
        store_entries = format!(", entered AS ({store})");
        if commit.lookup == Lookup::AssumeNone {
            are_new = format!("AND {}", has_none_of("batch"));
        }
    }

    sql(format!(
        "WITH known AS MATERIALIZED (
             SELECT number, name, (SELECT id FROM hub_log_topics WHERE topic = name) AS id
             FROM unnest($3) WITH ORDINALITY AS wanted (name, number)
         ), added AS (
             INSERT INTO hub_log_topics (topic)
             SELECT name FROM known WHERE id IS NULL ORDER BY name
             ON CONFLICT DO NOTHING RETURNING id, topic
         ), topics AS MATERIALIZED (
             SELECT array_agg(COALESCE(known.id, added.id) ORDER BY number) AS ids
             FROM known LEFT JOIN added ON added.topic = known.name
         ), held AS (
             SELECT 1 FROM unnest($4, CAST($5 AS BIGINT[])) AS fence (name, epoch)
             JOIN hub_leases USING (name, epoch) FOR KEY SHARE OF hub_leases
         ), batch ({EVENT_COLUMNS}, number, topic_number {entry_columns}) AS ({{rows}}
         ), advanced AS (
             UPDATE hub_log SET head = head + $1, bytes = bytes + $2
             WHERE (SELECT array_position(ids, NULL) IS NULL FROM topics)
               AND (SELECT count(*) FROM held) = cardinality($4) {are_new}
             RETURNING head, segment
         ), inserted AS (
             INSERT INTO hub_events ({EVENT_COLUMNS}, segment, position, topic_id)
             SELECT {EVENT_COLUMNS}, segment, head - $1 + number,
                    (SELECT ids FROM topics)[topic_number]
             FROM advanced, batch
         ) {store_entries}
         SELECT head FROM advanced"
    ))
    .bind(commit.events.len())
    .bind(commit.bytes())
    .bind(Value::Texts(topics))
    .bind(Value::Texts(names))
    .bind(Value::Texts(epochs))
    .rows(rows)
}

async fn append_on_sqlite(
    transaction: &mut Transaction<'_>,
    commit: &Commit<'_>,
) -> Result<Appended> {
    for fence in &commit.fences {
        if transaction.run(fence.lock()).await?.is_empty() {
            return Ok(Appended::Nothing);
        }
    }
    let topics: BTreeSet<_> = commit.events.iter().map(|event| &event.topic).collect();
    let topics = topics.iter().map(ToString::to_string).collect();
    let add_topics = sql("INSERT INTO hub_log_topics (topic)
         SELECT value FROM json_each($1) WHERE TRUE ON CONFLICT DO NOTHING");
    transaction
        .run(add_topics.bind(Value::Texts(topics)))
        .await?;

    let advance = sql("UPDATE hub_log SET head = head + $1, bytes = bytes + $2 RETURNING head")
        .bind(commit.events.len())
        .bind(commit.bytes());
    let last = transaction.run(advance).await?.one()?.position("head")?;

    let before = last.minus(commit.events.len());
    let rows = commit.events.iter().zip(1..).map(|(event, number)| {
        let mut row = Vec::from(event_values(event));
        row.extend(values![before.plus(number), &event.topic]);
        row
    });
    let insert = sql(format!(
        "WITH batch ({EVENT_COLUMNS}, position, name) AS ({{rows}})
         INSERT INTO hub_events ({EVENT_COLUMNS}, position, topic_id, unused)
         SELECT {EVENT_COLUMNS}, position, (SELECT id FROM hub_log_topics WHERE topic = name), ''
         FROM batch"
    ));
    transaction.run(insert.rows(rows)).await?;
    let entries = commit.events.iter().zip(1..).filter_map(|(event, number)| {
        Some((commit.entries.get(&event.id)?, Some(before.plus(number))))
    });
    transaction.run(store_entries(entries)).await?;
    Ok(Appended::Through(last))
}

fn use_keys(commit: &Commit<'_>, last: Position) -> Sql {
    let first = last.minus(commit.events.len()).next();
    let rows = commit.keys.iter().map(|KeyedEvent { key, index }| {
        let event = commit.events[*index];
        let position = first.plus(*index);
        values![key.name, key.body, event.id, position, event.received_at]
    });
    sql("INSERT INTO hub_claims (key, body, event_id, position, claimed_at) {rows}").rows(rows)
}
