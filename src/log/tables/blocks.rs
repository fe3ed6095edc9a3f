//! The ledgers' table, with a row for each block.

use super::Tables;
use crate::model::sent::CollectionId;
use crate::sensorthings::follow::{Block, KeyRanges, Summary, pack, unpack};
use crate::store::Result;
use crate::store::lane::Lane;
use crate::store::leases::Fence;
use crate::store::source_progress::SourceProgress;
use crate::store::sql::{Row, Rows, json, sql, values};

const SUMMARIES_AT_ONCE: usize = 5000;

/// What is committed together, in this order.
#[derive(Default)]
pub struct LedgerWrite {
    pub dropped: Vec<CollectionId>,
    /// Each replaces the blocks that have its keys.
    pub blocks: Vec<(CollectionId, Vec<Block>)>,
    pub progress: Vec<SourceProgress>,
}

impl LedgerWrite {
    pub fn is_empty(&self) -> bool {
        self.dropped.is_empty() && self.blocks.is_empty() && self.progress.is_empty()
    }
}

fn read_block(row: &Row) -> Option<Block> {
    Some(Block {
        summary: row.json("summary").ok()?,
        entries: unpack(row.get("entries").ok()?)?,
    })
}

impl Tables<'_> {
    pub async fn summaries(self, collection: CollectionId) -> Result<Option<Vec<Summary>>> {
        let mut summaries: Vec<Summary> = Vec::new();
        let mut next = Some(i64::MIN);
        while let Some(first) = next.take() {
            let statement = sql("SELECT summary FROM hub_ledger
                 WHERE collection = $1 AND last_key >= $2 ORDER BY last_key LIMIT $3");
            let statement = statement
                .bind(collection.0)
                .bind(first)
                .bind(SUMMARIES_AT_ONCE);
            let rows = self.0.lanes.control.run(statement).await?;
            let Ok(more) = rows.each(|row| row.json::<Summary>("summary")) else {
                return Ok(None);
            };
            next = more
                .get(SUMMARIES_AT_ONCE - 1)
                .and_then(|last| last.range.last.checked_add(1));
            summaries.extend(more);
        }
        Ok(Some(summaries))
    }

    /// Those that have any of the keys, lowest first. `None` if one is damaged.
    pub async fn blocks(
        self,
        collection: CollectionId,
        keys: &KeyRanges,
        lane: &Lane,
    ) -> Result<Option<Vec<Block>>> {
        // The second bound keeps each range to a few entries of the index.
        let statement = sql("WITH w (c, low, high) AS ({rows}),
             found AS (
                 SELECT DISTINCT b.collection, b.last_key FROM w CROSS JOIN hub_ledger AS b
                 WHERE b.collection = w.c AND b.last_key >= w.low AND b.first_key <= w.high
                   AND b.last_key <= COALESCE((SELECT min(last_key) FROM hub_ledger
                                               WHERE collection = w.c AND last_key >= w.high), w.high))
             SELECT summary, entries FROM found JOIN hub_ledger USING (collection, last_key)");
        let ranges = keys
            .ranges()
            .iter()
            .map(|it| values![collection.0, it.first, it.last]);
        let rows = lane.run(statement.rows(ranges)).await?;
        let blocks: Option<Vec<_>> = rows.iter().map(read_block).collect();
        Ok(blocks.map(|mut blocks| {
            blocks.sort_by_key(|block| block.summary.range.last);
            blocks.dedup_by_key(|block| block.summary.range.last);
            blocks
        }))
    }

    pub async fn write_ledger(self, fence: &Fence, write: &LedgerWrite) -> Result<bool> {
        let blocks = write.blocks.iter().flat_map(|(_, blocks)| blocks);
        let entries: usize = blocks.map(|block| block.entries.len()).sum();
        if entries > 0 {
            self.0.make_room_for_events(entries * 32).await?;
        }
        let mut transaction = self.0.lanes.write.begin().await?;
        if transaction.run(fence.lock()).await?.is_empty() {
            transaction.roll_back().await?;
            return Ok(false);
        }
        let drop = sql("DELETE FROM hub_ledger WHERE collection IN ({rows})");
        transaction
            .run(drop.column(write.dropped.iter().map(|id| id.0)))
            .await?;
        for (collection, blocks) in &write.blocks {
            let replaced: KeyRanges = blocks.iter().map(|block| block.summary.range).collect();
            for range in replaced.ranges() {
                let delete = sql(
                    "DELETE FROM hub_ledger WHERE collection = $1 AND last_key BETWEEN $2 AND $3",
                );
                transaction
                    .run(delete.bind(collection.0).bind(range.first).bind(range.last))
                    .await?;
            }
            let rows = blocks.iter().map(|Block { summary, entries }| {
                let range = summary.range;
                values![
                    collection.0,
                    range.last,
                    range.first,
                    json(summary),
                    pack(entries)
                ]
            });
            let insert = sql(
                "INSERT INTO hub_ledger (collection, last_key, first_key, summary, entries) {rows}",
            );
            transaction.run(insert.rows(rows)).await?;
        }
        for progress in &write.progress {
            transaction.run(progress.statement()).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }
}
