//! The ledgers' table, with a row for each block, and the index of the ids whose keys are times.

use std::collections::{BTreeSet, HashMap};

use sha2::{Digest, Sha256};

use super::Tables;
use crate::model::sensorthings::EntityId;
use crate::model::sent::CollectionId;
use crate::sensorthings::follow::{Block, Entry, Key, KeyRanges, Summary, pack, unpack};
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

/// It stands for an id in the index. Whoever finds one there still has to find it in its block.
fn digest_of(id: &EntityId) -> i64 {
    let digest = Sha256::digest(id.to_string());
    i64::from_be_bytes(*digest.first_chunk().expect("it has 32 bytes"))
}

/// The rows of the index.
fn places(entries: &[Entry]) -> impl Iterator<Item = (i64, Key)> {
    let by_time = entries.iter().filter(|it| it.is_keyed_by_time());
    by_time.map(|entry| (digest_of(&entry.id), entry.key))
}

impl Tables<'_> {
    /// Where the ledger has Observations whose ids are text.
    pub async fn keys_of<'i>(
        self,
        collection: CollectionId,
        ids: impl Iterator<Item = &'i EntityId>,
        lane: &Lane,
    ) -> Result<HashMap<EntityId, Key>> {
        let ids: HashMap<_, _> = ids.map(|id| (digest_of(id), id)).collect();
        // The subquery goes by the index, whatever the statistics say.
        let statement = sql("WITH w (c, digest) AS ({rows})
             SELECT digest, (SELECT max(entity_key) FROM hub_ledger_ids
                             WHERE collection = w.c AND id_digest = w.digest) AS entity_key
             FROM w");
        let wanted = ids.keys().map(|digest| values![collection.0, *digest]);
        let mut keys = HashMap::new();
        for row in lane.run(statement.rows(wanted)).await? {
            if let Some(key) = row.get("entity_key")? {
                keys.insert(ids[&row.get("digest")?].clone(), key);
            }
        }
        Ok(keys)
    }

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
            let rows = self.store.lanes.control.run(statement).await?;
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
            self.store.make_room_for_events(entries * 32).await?;
        }
        let mut transaction = self.store.lanes.write.begin().await?;
        if transaction.run(fence.lock()).await?.is_empty() {
            transaction.roll_back().await?;
            return Ok(false);
        }
        for table in ["hub_ledger", "hub_ledger_ids"] {
            let drop = sql(format!(
                "DELETE FROM {table} WHERE collection IN ({{rows}})"
            ));
            let dropped = write.dropped.iter().map(|id| id.0);
            transaction.run(drop.column(dropped)).await?;
        }
        for (collection, blocks) in &write.blocks {
            let replaced: KeyRanges = blocks.iter().map(|block| block.summary.range).collect();
            let mut before = BTreeSet::new();
            for range in replaced.ranges() {
                let delete = sql("DELETE FROM hub_ledger
                     WHERE collection = $1 AND last_key BETWEEN $2 AND $3 RETURNING entries");
                let delete = delete.bind(collection.0).bind(range.first).bind(range.last);
                for row in transaction.run(delete).await? {
                    before.extend(places(&unpack(row.get("entries")?).unwrap_or_default()));
                }
            }
            let after = blocks.iter().flat_map(|it| places(&it.entries)).collect();
            let row = |(digest, key): &(i64, Key)| values![collection.0, *digest, *key];
            let unindex = sql(
                "WITH gone (c, digest, k) AS ({rows}) DELETE FROM hub_ledger_ids
                 WHERE (collection, id_digest, entity_key) IN (SELECT c, digest, k FROM gone)",
            );
            let gone = before.difference(&after).map(row);
            transaction.run(unindex.rows(gone)).await?;
            let index = sql("WITH new (c, digest, k) AS ({rows})
                 INSERT INTO hub_ledger_ids (collection, id_digest, entity_key)
                 SELECT c, digest, k FROM new WHERE TRUE ON CONFLICT DO NOTHING");
            let new = after.difference(&before).map(row);
            transaction.run(index.rows(new)).await?;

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
