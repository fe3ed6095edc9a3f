//! Walks through all Observations that the readers of a feed's source may have.

use std::collections::BTreeMap;

use super::records::Records;
use crate::core::Core;
use crate::model::sensorthings::{EntityId, Stream};
use crate::model::sent::SentAs;
use crate::model::topic::TopicKey;
use crate::sensorthings::follow::{Key, KeyRange, Keying, Placement, Read, Record};
use crate::store::{self, StoreError};

const BLOCKS_AT_ONCE: usize = 5;

pub struct Inventory {
    placement: Placement,
    topic_hash: i64,
    keying: Keying,
    /// Those that are left, the lowest last.
    ranges: Vec<KeyRange>,
}

impl Inventory {
    /// `None` if the topic has no ledger.
    pub async fn of(core: &Core, source: &TopicKey) -> store::Result<Option<Self>> {
        let publisher = core.settings.publishers.of(source);
        let Some((placement, _)) = publisher.and_then(|it| it.place(source).ok()) else {
            return Ok(None);
        };
        let collection = placement.collection.id;
        let mut records = Records::of(core.store.following().get(vec![collection.0]).await?);
        let Some(Record::Collection(progress)) = records.0.remove(&collection.0) else {
            return Ok(None);
        };
        let summaries = core.log.ledger().summaries(collection).await?;
        let summaries = summaries.ok_or(StoreError::Unreadable("summary"))?;
        let firsts = summaries.iter().step_by(BLOCKS_AT_ONCE).skip(1);
        let mut ranges = Vec::new();
        let mut last = Key::MAX;
        for first in firsts.map(|it| it.range.first).rev() {
            ranges.push(KeyRange::new(first, last));
            last = first - 1;
        }
        ranges.push(KeyRange::through(last));
        Ok(Some(Self {
            placement,
            topic_hash: source.hash64(),
            keying: progress.keying,
            ranges,
        }))
    }

    /// Some more, each with its Datastream. `None` at the end.
    pub async fn next(&mut self, core: &Core) -> store::Result<Option<BTreeMap<EntityId, Stream>>> {
        let Some(&range) = self.ranges.last() else {
            return Ok(None);
        };
        let read = Read {
            collection: self.placement.collection.id,
            keying: self.keying,
            keys: [range].into_iter().collect(),
            ids: Vec::new(),
            views: vec![self.placement.view.id],
        };
        let found = core.log.ledger().read(&read).await?;
        let (blocks, sent) = found.ok_or(StoreError::Unreadable("entries"))?;
        let entries = blocks.iter().flat_map(|block| &block.entries);
        let mut rows: BTreeMap<_, _> = entries
            .filter(|entry| range.contains(entry.key))
            .filter_map(|entry| Some((entry.id.clone(), entry.parents.first()?.to_stream())))
            .collect();
        // What the topic was sent can be ahead of the ledger.
        for sent in sent
            .into_iter()
            .filter(|it| it.key.topic_hash == self.topic_hash)
        {
            if sent.state == SentAs::Delete {
                rows.remove(&sent.key.entity);
            } else if let Some(stream) = sent.stream {
                rows.insert(sent.key.entity, stream);
            }
        }
        self.ranges.pop();
        Ok(Some(rows))
    }
}
