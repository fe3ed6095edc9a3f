//! What the log keeps of entities: the publishers' ledgers, and what each topic was sent. The writer
//! consults the latter for each event that is about an entity, and writes it in that event's commit.

use std::collections::HashMap;
use std::time::Duration;

use super::tables::{LedgerWrite, PruneCursor, Tables};
use crate::model::sent::{CollectionId, Sent, SentKey};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::{Block, Keying, Read, Summary};
use crate::store;
use crate::store::leases::Fence;

/// However soon the log is trimmed, a broker's repeats are recognised for this long.
const KEPT_AT_LEAST: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Ledger<'l>(pub(super) Tables<'l>);

impl Ledger<'_> {
    /// `None` if any is damaged.
    pub async fn summaries(self, collection: CollectionId) -> store::Result<Option<Vec<Summary>>> {
        self.0.summaries(collection).await
    }

    /// `None` if a block is damaged.
    pub async fn read(self, read: &Read) -> store::Result<Option<(Vec<Block>, Vec<Sent>)>> {
        let lane = &self.0.store.lanes.control;
        let mut keys = read.keys.clone();
        let moved = self.0.keys_of(read.collection, read.ids.iter(), lane);
        keys.add_all(&moved.await?.into_values().collect());
        let Some(blocks) = self.0.blocks(read.collection, &keys, lane).await? else {
            return Ok(None);
        };
        let mut sent = self.0.sent_within(read).await?;
        // What was sent may have no time, or another.
        if read.keying == Keying::Time {
            let entries = blocks.iter().flat_map(|block| &block.entries);
            let ids: Vec<_> = entries
                .filter(|it| read.keys.contains(it.key))
                .map(|it| &it.id)
                .collect();
            sent.extend(self.0.sent_of_entities(&read.views, &ids).await?);
            sent.sort_by(|a, b| a.key.cmp(&b.key));
            sent.dedup_by(|a, b| a.key == b.key);
        }
        Ok(Some((blocks, sent)))
    }

    /// False if the fence does not hold.
    pub async fn write(self, fence: &Fence, write: &LedgerWrite) -> store::Result<bool> {
        self.0.write_ledger(fence, write).await
    }

    pub async fn sent(self, keys: &[SentKey]) -> store::Result<HashMap<SentKey, Sent>> {
        let lane = &self.0.store.lanes.control;
        let sent = self.0.sent(keys.iter().collect(), lane).await?.sent;
        Ok(sent.into_iter().map(|it| (it.key.clone(), it)).collect())
    }

    /// Their keys must differ.
    pub async fn note_withheld(self, withheld: &[Sent]) -> store::Result<()> {
        self.0.note_withheld(withheld).await
    }

    /// Likewise, for one topic. It does nothing if that is not followed.
    pub async fn note_history(self, rows: Vec<Sent>) -> store::Result<()> {
        self.0.note_history(rows).await
    }

    /// What was sent from this time on is all kept. Older rows are kept while a follower needs them.
    pub async fn horizon(self) -> store::Result<Timestamp> {
        let lately = Timestamp::now().minus(KEPT_AT_LEAST);
        let segments = self.0.segments().await?;
        Ok(segments
            .first()
            .map_or(lately, |it| it.opened_at.min(lately)))
    }

    /// One step of a walk through all that was sent. Returns where to go on, unless it is complete.
    pub async fn prune(self, after: Option<&PruneCursor>) -> store::Result<Option<PruneCursor>> {
        let lately = Timestamp::now().minus(KEPT_AT_LEAST);
        self.0
            .prune_sent(after, self.horizon().await?, lately)
            .await
    }
}
