//! The steps of packing. Each begins by taking the next turn, so that of two nodes which have seen
//! the same backlog only one acts on it.

use std::collections::{BTreeMap, HashSet};

use super::Tables;
use super::blocks::{BLOCK_COLUMNS, NewBlock, Outline, unpack};
use super::postings::{POSTING_COLUMNS, postings_of, topic_id};
use super::selection::segment_after;
use super::trim::SMALL_STEP_BYTES;
use crate::log::block::{Directory, Item, Topic};
use crate::log::selector::Span;
use crate::model::event::Position;
use crate::store::Result;
use crate::store::compression::Effort;
use crate::store::lane::Transaction;
use crate::store::sql::{Row, Rows, Sql, Value, sql, values};

const BLOCKS_AT_ONCE: usize = 2000;
/// Unpacked. Short steps leave SQLite's one writer free for appends.
const BYTES_AT_ONCE: usize = 2 << 20;
/// What an event takes in memory while it is packed, however short it is.
const BYTES_BESIDE_EVENT: usize = 128;
const POSTINGS_AT_ONCE: usize = 2000;

/// Rows that wait for a step. Both counts stop at some point beyond what makes one due.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiting {
    pub rows: usize,
    pub bytes: usize,
}

/// What is left to pack and to index.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub turn: i64,
    /// The one that is being packed.
    pub segment: i64,
    /// `None` while it is open.
    pub segment_end: Option<Position>,
    pub indexed_through: Position,
    pub packed_through: Position,
    pub unindexed_events: usize,
    pub blocks: Waiting,
    pub sent_changes: Waiting,
}

/// A block on its way from the commits' table to that of the full ones.
enum Repacked {
    New(NewBlock, Vec<Topic>),
    /// It keeps its bytes, so that they can still be looked into.
    Damaged(Vec<Value>, Outline),
}

impl Repacked {
    fn topics(&self) -> &[Topic] {
        match self {
            Self::New(_, topics) => topics,
            Self::Damaged(_, outline) => outline.directory.as_ref().map_or(&[], Directory::topics),
        }
    }

    /// With what its row will take up.
    fn values(self, numbered: impl Fn(&Topic) -> Topic) -> (Vec<Value>, usize) {
        match self {
            Self::New(block, topics) => block.values(&Directory::of(topics.iter().map(numbered))),
            Self::Damaged(mut row, outline) => {
                if let Some(directory) = &outline.directory {
                    let topics = directory.of_each_event().map(numbered);
                    row[5] = Directory::of(topics).pack(Effort::Usual).into();
                }
                (row, outline.stored_bytes)
            }
        }
    }
}

/// Events that follow each other without a hole.
#[derive(Default)]
struct Run<'b> {
    after: Position,
    items: Vec<Item<'b>>,
    topics: Vec<Topic>,
}

impl Run<'_> {
    fn cut(self) -> impl Iterator<Item = Repacked> {
        let mut topics = self.topics.into_iter();
        let blocks = NewBlock::all_of(self.after, &self.items, Effort::Usual).into_iter();
        blocks.map(move |block| {
            let own = topics.by_ref().take(block.span.len() as usize).collect();
            Repacked::New(block, own)
        })
    }
}

/// With what the rows took up.
fn repack(rows: &[Row]) -> Result<(Vec<Repacked>, usize)> {
    let unpacked: Vec<_> = rows.iter().map(unpack).collect();
    let mut repacked = Vec::new();
    let mut stored_bytes = 0;
    let mut run = Run::default();
    for (row, unpacked) in rows.iter().zip(&unpacked) {
        let outline = Outline::of(row)?;
        stored_bytes += outline.stored_bytes;
        let items = unpacked
            .as_ref()
            .and_then(|it| it.items(outline.span.len()));
        let (Some(items), Some(directory)) = (items, &outline.directory) else {
            repacked.push(Repacked::Damaged(values_of(row, outline.span)?, outline));
            continue;
        };
        if run.after.plus(run.items.len()) != outline.span.after {
            repacked.extend(std::mem::take(&mut run).cut());
            run.after = outline.span.after;
        }
        run.items.extend(items);
        run.topics.extend(directory.of_each_event().cloned());
    }
    repacked.extend(run.cut());
    Ok((repacked, stored_bytes))
}

fn values_of(row: &Row, span: Span) -> Result<Vec<Value>> {
    let mut cells = values![span.through, span.after.next(), row.time("received_at")?];
    cells.push(row.count("bytes")?.into());
    for column in ["last_id", "topics", "payload"] {
        cells.push(row.get::<Vec<u8>>(column).unwrap_or_default().into());
    }
    Ok(cells)
}

fn save_bytes(segment: i64, bytes: i64) -> Sql {
    sql("UPDATE hub_segments SET bytes_saved = bytes_saved + $2 WHERE id = $1")
        .bind(segment)
        .bind(bytes)
}

impl<'t> Tables<'t> {
    pub async fn backlog(self) -> Result<Backlog> {
        let segment = segment_after("indexed_through");
        let statement = sql(format!(
            "SELECT p.*, blocks.*, changes.*, {segment} AS segment,
                    (SELECT min(after_position) FROM hub_segments
                     WHERE after_position > indexed_through) AS segment_end
             FROM hub_packing AS p, (
                 SELECT count(*) AS blocks, CAST(COALESCE(sum(bytes), 0) AS BIGINT) AS block_bytes
                 FROM (SELECT bytes FROM hub_events
                       WHERE last_position > (SELECT packed_through FROM hub_packing)
                       ORDER BY last_position LIMIT {BLOCKS_AT_ONCE}) AS first
             ) AS blocks, (
                 SELECT count(*) AS changes, COALESCE(sum(bytes), 0) AS change_bytes
                 FROM (SELECT length(entries) AS bytes FROM hub_sent_changes
                       ORDER BY id LIMIT {BLOCKS_AT_ONCE}) AS first
             ) AS changes"
        ));
        let rows = self.store.lanes.control.run(statement).await?;
        let row = rows.one()?;
        Ok(Backlog {
            turn: row.get("turn")?,
            segment: row.get("segment")?,
            segment_end: row.get::<Option<i64>>("segment_end")?.map(Position),
            indexed_through: row.position("indexed_through")?,
            packed_through: row.position("packed_through")?,
            unindexed_events: row.count("unindexed_events")?,
            blocks: Waiting {
                rows: row.count("blocks")?,
                bytes: row.count("block_bytes")?,
            },
            sent_changes: Waiting {
                rows: row.count("changes")?,
                bytes: row.count("change_bytes")?,
            },
        })
    }

    /// `None` if another node has taken the turn.
    async fn take_turn(self, turn: i64) -> Result<Option<Transaction<'t>>> {
        let mut transaction = self.store.lanes.upkeep.begin().await?;
        let take = sql("UPDATE hub_packing SET turn = turn + 1 WHERE turn = $1 RETURNING turn");
        if transaction.run(take.bind(turn)).await?.is_empty() {
            transaction.roll_back().await?;
            return Ok(None);
        }
        Ok(Some(transaction))
    }

    /// It does nothing if another node has taken the turn.
    pub(super) async fn in_turn<const N: usize>(
        self,
        turn: i64,
        statements: [Sql; N],
    ) -> Result<()> {
        let Some(mut transaction) = self.take_turn(turn).await? else {
            return Ok(());
        };
        for statement in statements {
            transaction.run(statement).await?;
        }
        transaction.commit().await
    }

    /// Turns the oldest commits into full blocks. Returns the bytes that it has deleted.
    pub async fn pack_blocks(self, backlog: &Backlog) -> Result<usize> {
        let disk = self.store.disk();
        if disk.is_none_or(|disk| disk.has_room_for_events(BYTES_AT_ONCE as u64)) {
            return self.pack_next(backlog, BYTES_AT_ONCE).await;
        }
        // Retention waits for packing, so that must go on when appends cannot. After a checkpoint
        // the WAL uses the same room again.
        self.shrink_file().await?;
        self.pack_next(backlog, SMALL_STEP_BYTES).await
    }

    async fn pack_next(self, backlog: &Backlog, step_bytes: usize) -> Result<usize> {
        // The segment may have been closed since.
        let find = sql(format!(
            "SELECT e.*, length(payload) + CAST(0 AS BIGINT) AS payload_bytes FROM hub_events AS e
             WHERE last_position > $1 AND last_position <= (
                 SELECT max(last_position) FROM (
                     SELECT last_position, sum(bytes) OVER (ORDER BY last_position) - bytes AS before
                     FROM (SELECT last_position,
                                  bytes + {BYTES_BESIDE_EVENT} * (last_position - first_position) AS bytes
                           FROM hub_events WHERE last_position > $1 AND last_position <= COALESCE(
                               (SELECT min(after_position) FROM hub_segments WHERE id > $2), $3)
                           ORDER BY last_position LIMIT {BLOCKS_AT_ONCE}) AS first
                 ) AS sized WHERE before < {step_bytes})
             ORDER BY last_position"
        ));
        let find = find.bind(backlog.packed_through).bind(backlog.segment);
        let rows = self
            .store
            .lanes
            .control
            .run(find.bind(Position::END))
            .await?;
        let last = rows.last().map(|row| row.position("last_position"));
        let Some(through) = last.transpose()?.or(backlog.segment_end) else {
            return Ok(0);
        };
        let repacking = tokio::task::spawn_blocking(move || repack(&rows));
        let (repacked, deleted_bytes) = repacking.await.expect("repacking does not panic")?;
        let mut events = 0;
        for block in &repacked {
            match block {
                Repacked::New(block, _) => events += block.span.len() as usize,
                Repacked::Damaged(_, block) => self.report_damaged_block(block.span).await,
            }
        }

        let named = repacked.iter().flat_map(Repacked::topics);
        let keys = named.filter_map(|topic| match topic {
            Topic::Named(key) => Some(key),
            Topic::Numbered(_) => None,
        });
        let keys = Vec::from_iter(HashSet::<_>::from_iter(keys).into_iter().cloned());
        let Some(mut transaction) = self.take_turn(backlog.turn).await? else {
            return Ok(0);
        };
        let ids = self
            .number_topics(&mut transaction, keys.iter().collect())
            .await?;
        let numbered = |topic: &Topic| match topic {
            Topic::Named(key) => Topic::Numbered(ids[key]),
            Topic::Numbered(_) => topic.clone(),
        };
        let (blocks, sizes): (Vec<_>, Vec<_>) =
            repacked.into_iter().map(|it| it.values(numbered)).unzip();
        let saved = deleted_bytes as i64 - sizes.iter().sum::<usize>() as i64;

        // First, so that SQLite uses the same room again.
        let delete = sql("DELETE FROM hub_events WHERE last_position > $1 AND last_position <= $2");
        let delete = delete.bind(backlog.packed_through).bind(through);
        let insert = sql(format!(
            "WITH blocks ({BLOCK_COLUMNS}) AS ({{rows}})
             INSERT INTO hub_blocks (segment, {BLOCK_COLUMNS}) SELECT $1, {BLOCK_COLUMNS} FROM blocks"
        ));
        let advance = sql(
            "UPDATE hub_packing SET packed_through = $1, unindexed_events = unindexed_events + $2",
        );
        for statement in [
            delete,
            insert.bind(backlog.segment).rows(blocks),
            save_bytes(backlog.segment, saved),
            advance.bind(through).bind(events),
        ] {
            transaction.run(statement).await?;
        }
        transaction.commit().await?;
        Ok(deleted_bytes)
    }

    /// Writes the postings of all that is packed. They count only once the last is written. Nothing
    /// more is packed until then, so a second try writes the same ones.
    pub async fn index_blocks(self, backlog: &Backlog) -> Result<()> {
        let mut span = Span {
            after: backlog.indexed_through,
            through: backlog.packed_through,
        };
        let mut by_topic: BTreeMap<i64, Vec<Position>> = BTreeMap::new();
        while span.len() > 0 {
            let (blocks, through) = self.outlines(span, &self.store.lanes.control).await?;
            for block in &blocks {
                for (position, topic) in block.topics() {
                    by_topic.entry(topic_id(topic)).or_default().push(position);
                }
                tokio::task::consume_budget().await;
            }
            span.after = through;
        }

        let mut postings = Vec::new();
        let mut stored_bytes = 0;
        let mut topics = by_topic.into_iter().peekable();
        while let Some((topic, positions)) = topics.next() {
            for (row, bytes) in postings_of(backlog.segment, topic, &positions) {
                postings.push(row);
                stored_bytes += bytes as i64;
            }
            if postings.len() >= POSTINGS_AT_ONCE || topics.peek().is_none() {
                let insert = sql(format!(
                    "INSERT INTO hub_postings ({POSTING_COLUMNS}) {{rows}} ON CONFLICT DO NOTHING"
                ));
                let insert = insert.rows(std::mem::take(&mut postings));
                self.store.lanes.upkeep.execute(insert).await?;
            }
        }
        let advance =
            sql("UPDATE hub_packing SET indexed_through = packed_through, unindexed_events = 0");
        let count = save_bytes(backlog.segment, -stored_bytes);
        self.in_turn(backlog.turn, [advance, count]).await
    }

    /// Lets Postgres use the room of the packed commits again. Its own vacuum comes only once a minute.
    pub async fn free_packed_rows(self) -> Result<()> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let vacuum = "VACUUM (SKIP_LOCKED) hub_events, hub_sent_changes";
        self.store.lanes.upkeep.command(vacuum).await
    }
}
