//! The hub's store, as the follower and the broker's connections use it.

use std::collections::BTreeMap;

use super::super::ledger::Presence;
use crate::model::change::Change;
use crate::model::event::Position;
use crate::model::sensorthings::EntityId;
use crate::model::sent::{
    CollectionId, IfUnsent, Novelty, QueryId, SeenEntity, Sent, SentAs, SentKey,
};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::*;

#[derive(Default)]
pub struct Store {
    blocks: BTreeMap<Key, Block>,
    collection: Option<(CollectionId, CollectionProgress)>,
    views: Vec<(QueryId, ViewProgress)>,
    pub account: AccountProgress,
    hold: Option<Hold>,
    pub starts: BTreeMap<i64, Start>,
    pub sent: BTreeMap<SentKey, Sent>,
    position: i64,
    /// These stay until progress that has them is stored.
    pub messages: Vec<Message>,
    pub notes: Vec<Note>,
}

impl Store {
    pub fn load(&self) -> Stored {
        let summaries: Vec<_> = self.blocks.values().map(|it| it.summary.clone()).collect();
        let collection = self.collection.clone();
        Stored {
            collections: Vec::from_iter(collection.map(|(id, progress)| (id, progress, summaries))),
            views: self.views.clone(),
            account: self.account,
            hold: self.hold,
        }
    }

    pub fn save(&mut self, follower: &mut Follower) {
        self.collection = follower.collections().next();
        self.views = follower
            .views()
            .map(|it| (it.spec.id, it.progress))
            .collect();
        (self.account, self.hold) = (follower.account(), follower.hold());
        follower.note_progress_is_stored();
    }

    pub fn write(&mut self, blocks: Vec<Block>) {
        for block in &blocks {
            let KeyRange { first, last } = block.summary.range;
            self.blocks.retain(|key, _| !(first..=last).contains(key));
        }
        self.blocks
            .extend(blocks.into_iter().map(|it| (it.summary.range.last, it)));
    }

    pub fn drop_ledger(&mut self) {
        self.blocks.clear();
        self.collection = None;
    }

    fn key_of(&self, id: &EntityId) -> Option<Key> {
        let entries = self.blocks.values().flat_map(|block| &block.entries);
        let own = entries.filter(|it| it.id == *id && it.is_keyed_by_time());
        own.map(|entry| entry.key).max()
    }

    pub fn read(&self, read: &Read) -> Input {
        let mut keys = read.keys.clone();
        keys.add_all(&read.ids.iter().filter_map(|id| self.key_of(id)).collect());
        let blocks = self.blocks.values();
        let blocks = blocks.filter(|it| keys.overlaps(it.summary.range));
        let blocks: Vec<_> = blocks.cloned().collect();
        let is_asked_for = |sent: &&Sent| {
            let key = read.keying.key_of(&sent.key.entity, sent.phenomenon_time);
            let mut entries = blocks.iter().flat_map(|block| &block.entries);
            read.views.contains(&sent.key.query)
                && (key.is_some_and(|key| read.keys.contains(key))
                    || (read.keying == Keying::Time && entries.any(|it| it.id == sent.key.entity)))
        };
        let sent = match read.views.is_empty() {
            true => Vec::new(),
            false => self.sent.values().filter(is_asked_for).cloned().collect(),
        };
        Input::Read(blocks, sent)
    }

    /// The kind of its event, unless it is a repeat.
    pub fn commit(&mut self, seen_entity: &SeenEntity, now: Timestamp) -> Option<Option<Change>> {
        let change = match seen_entity.judge(self.sent.get(&seen_entity.key)) {
            Novelty::Repeat => return None,
            Novelty::News(IfUnsent::Is(change)) => change,
            Novelty::News(IfUnsent::AskLedger(mut lookup)) => {
                lookup.key = self.key_of(&seen_entity.key.entity).unwrap_or(lookup.key);
                let block = self
                    .blocks
                    .range(lookup.key..)
                    .next()
                    .map(|(_, block)| block);
                let block = block.filter(|it| it.summary.range.contains(lookup.key));
                block.and_then(|it| {
                    it.kind_of(
                        &seen_entity.key.entity,
                        seen_entity.phenomenon_time,
                        &lookup,
                    )
                })
            }
        };
        self.position += 1;
        let position = Some(Position(self.position));
        self.sent.insert(
            seen_entity.key.clone(),
            Sent {
                position,
                ..seen_entity.logged(None, now)
            },
        );
        Some(change)
    }

    pub fn note_history(&mut self, new: Sent) {
        let known = self
            .sent
            .entry(new.key.clone())
            .or_insert_with(|| new.clone());
        if known.state.own() != new.state.own() || known.stream != new.stream {
            known.state = match known.state {
                SentAs::Event(_) | SentAs::Withheld { .. } => {
                    SentAs::Withheld { own: SentAs::MIXED }
                }
                SentAs::Delete | SentAs::History { .. } => SentAs::History { own: SentAs::MIXED },
            };
        }
        known.at = new.at;
    }

    pub fn has_all_digests(&self) -> bool {
        self.blocks
            .values()
            .all(|block| block.summary.without_digest == 0)
    }

    pub fn present(&self) -> impl Iterator<Item = (&EntityId, Key)> {
        let entries = self.blocks.values().flat_map(|block| &block.entries);
        entries
            .filter(|it| it.presence == Presence::Present)
            .map(|it| (&it.id, it.key))
    }
}
