//! Committing events.
//!
//! Positions come from updating the one row of `hub_log`, whose lock is held until the commit. So
//! they rise in commit order, without holes. With a sequence, a slow transaction could commit
//! behind a cursor that had already passed it, and its events would never be read.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Tables;
use super::blocks::{BLOCK_COLUMNS, NewBlock};
use super::sent::NewEntries;
use crate::log::block::{Directory, Item, Topic};
use crate::log::idempotency::{IdempotencyKey, Receipt};
use crate::log::limit::ReadLimit;
use crate::log::selector::{Selector, Span};
use crate::model::event::{EventId, NewEvent, Position};
use crate::model::sent::Sent;
use crate::model::time::Timestamp;
use crate::store::Result;
use crate::store::compression::Effort;
use crate::store::lane::Transaction;
use crate::store::leases::Fence;
use crate::store::source_progress::SourceProgress;
use crate::store::sql::{Row, Rows, Sql, Value, sql, values};

const KEEP_KEYS_FOR: Duration = Duration::from_secs(86_400);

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
    /// A fence does not hold, or an entity that was assumed to be new may have been sent.
    Nothing,
}

/// A commit as rows. Their positions count from the head before it.
struct Packed {
    blocks: Vec<Vec<Value>>,
    stored_bytes: usize,
    entries: NewEntries,
}

impl Commit<'_> {
    fn needs_transaction(&self) -> bool {
        let archives = self.events.iter().any(|event| event.archive);
        archives || !self.progress.is_empty() || !self.keys.is_empty()
    }

    fn pack(&self) -> Packed {
        let items: Vec<_> = self.events.iter().map(|event| Item::of(event)).collect();
        let mut topics = self.events.iter().map(|it| Topic::Named(it.topic.clone()));
        let mut blocks = Vec::new();
        let mut stored_bytes = 0;
        for block in NewBlock::all_of(Position::START, &items, Effort::Least) {
            let directory = Directory::of(topics.by_ref().take(block.span.len() as usize));
            let (row, bytes) = block.values(&directory);
            blocks.push(row);
            stored_bytes += bytes;
        }
        let numbered = self.events.iter().zip(1..);
        let entries = numbered.filter_map(|(event, number)| {
            Some((self.entries.get(&event.id)?, Some(Position(number))))
        });
        Packed {
            blocks,
            stored_bytes,
            entries: NewEntries::of(entries),
        }
    }
}

impl<'t> Tables<'t> {
    pub async fn append(self, commit: &Commit<'_>) -> Result<Appended> {
        let lane = &self.store.lanes.append;
        if self.store.is_shared() && !commit.needs_transaction() {
            return read_appended(&lane.run(append_on_postgres(commit, commit.pack())).await?);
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
        let packed = commit.pack();
        let archived = commit.events.iter().filter(|event| event.archive);
        let bytes = packed.stored_bytes + archived.map(|event| event.size()).sum::<usize>();
        self.store.make_room_for_events(bytes).await?;
        let mut transaction = self.store.lanes.append.begin().await?;
        // Before the events, so that other nodes do not wait for the head meanwhile.
        for statement in SourceProgress::statements(&commit.progress) {
            transaction.run(statement).await?;
        }
        let appended = if self.store.is_shared() {
            read_appended(&transaction.run(append_on_postgres(commit, packed)).await?)?
        } else {
            append_on_sqlite(&mut transaction, commit, packed).await?
        };
        if let Appended::Through(last) = appended {
            let span = Span::after(last.minus(commit.events.len()));
            let events = span.positions().zip(commit.events.iter().copied());
            let archived = Vec::from_iter(events.filter(|(_, event)| event.archive));
            self.add_to_archive(&mut transaction, &archived).await?;
        }
        Ok((transaction, appended))
    }

    /// For a source that has no events to go with its progress. False if the fence does not hold.
    pub async fn save_progress(self, fence: &Fence, progress: &SourceProgress) -> Result<bool> {
        let mut transaction = self.store.lanes.write.begin().await?;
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
        let mut transaction = self.store.lanes.append.begin().await?;
        // Waits for the append in question, should it still be running.
        let wait = if self.store.is_shared() {
            sql("SELECT head FROM hub_log FOR UPDATE")
        } else {
            sql("SELECT head FROM hub_log")
        };
        let through = transaction.run(wait).await?.one()?.position("head")?;
        transaction.commit().await?;

        let selector = Selector::Topic(event.topic.clone());
        let mut span = Span { after, through };
        while span.len() > 0 {
            let page = self.page(&selector, span, ReadLimit::events(1000)).await?;
            if let Some(found) = page.events.iter().find(|it| it.id == event.id) {
                return Ok(Some(found.position));
            }
            span.after = page.scanned;
        }
        Ok(None)
    }

    /// The earlier uses of keys with these names.
    pub async fn used_keys(self, keys: &[IdempotencyKey]) -> Result<Vec<UsedKey>> {
        let statement = sql("SELECT * FROM hub_claims WHERE key IN ({rows})")
            .column(keys.iter().map(|key| key.name));
        self.store.lanes.read.run(statement).await?.each(|row| {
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
        self.store.lanes.upkeep.execute(statement).await
    }
}

fn read_appended(rows: &[Row]) -> Result<Appended> {
    let head = rows.optional(|row| row.position("head"))?;
    Ok(head.map_or(Appended::Nothing, Appended::Through))
}

/// Stores the `blocks` after a position.
fn insert_blocks(from: &str, base: &str) -> String {
    format!(
        "INSERT INTO hub_events ({BLOCK_COLUMNS})
         SELECT {base} + last_position, {base} + first_position, received_at, bytes, last_id,
                topics, payload
         FROM {from}"
    )
}

/// One statement, so that a commit costs one round trip.
fn append_on_postgres(commit: &Commit<'_>, packed: Packed) -> Sql {
    let fences = commit.fences.iter();
    let names = fences.clone().map(|fence| fence.name.clone()).collect();
    let epochs = fences.map(|fence| fence.epoch.to_string()).collect();
    let entries = packed.entries;
    let given_entries = entries.as_tables();
    let store_entries = entries.stored_after("advanced", "base");
    let are_new = match commit.lookup {
        Lookup::AssumeNone => entries.are_new(),
        Lookup::BeforeCommit => "TRUE".to_owned(),
    };
    let insert_blocks = insert_blocks("advanced, blocks", "base");
    let statement = sql(format!(
        "WITH held AS (
             SELECT 1 FROM unnest($3, CAST($4 AS BIGINT[])) AS fence (name, epoch)
             JOIN hub_leases USING (name, epoch) FOR KEY SHARE OF hub_leases
         ), blocks ({BLOCK_COLUMNS}) AS ({{rows}}) {given_entries}, advanced AS (
             UPDATE hub_log SET head = head + $1, bytes = bytes + $2
             WHERE (SELECT count(*) FROM held) = cardinality($3) AND {are_new}
             RETURNING head, head - $1 AS base
         ), inserted AS ({insert_blocks}) {store_entries}
         SELECT head FROM advanced"
    ))
    .bind(commit.events.len())
    .bind(packed.stored_bytes)
    .bind(Value::Texts(names))
    .bind(Value::Texts(epochs))
    .rows(packed.blocks);
    entries.bind_to(statement)
}

async fn append_on_sqlite(
    transaction: &mut Transaction<'_>,
    commit: &Commit<'_>,
    packed: Packed,
) -> Result<Appended> {
    for fence in &commit.fences {
        if transaction.run(fence.lock()).await?.is_empty() {
            return Ok(Appended::Nothing);
        }
    }
    let advance = sql("UPDATE hub_log SET head = head + $1, bytes = bytes + $2 RETURNING head")
        .bind(commit.events.len())
        .bind(packed.stored_bytes);
    let last = transaction.run(advance).await?.one()?.position("head")?;
    let base = last.minus(commit.events.len());
    let insert = insert_blocks("blocks", "$1");
    let insert = sql(format!(
        "WITH blocks ({BLOCK_COLUMNS}) AS ({{rows}}) {insert}"
    ));
    transaction
        .run(insert.bind(base).rows(packed.blocks))
        .await?;
    for statement in packed.entries.statements(base) {
        transaction.run(statement).await?;
    }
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
