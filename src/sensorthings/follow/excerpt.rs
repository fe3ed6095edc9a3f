//! Some blocks of a ledger, taken apart to be changed, and put together again.

use std::collections::BTreeMap;

use super::keys::{Key, KeyRange, KeyRanges};
use super::ledger::{Block, Entry, Presence, Revision, Summary};
use super::scope::Level;
use crate::model::sensorthings::EntityId;

pub struct Excerpt {
    /// As they were read, lowest first.
    read: Vec<Block>,
    levels: Vec<(KeyRange, Level)>,
    pub entries: BTreeMap<EntityId, Entry>,
}

impl Excerpt {
    /// A block that has never been written is not among those that are read.
    pub fn new<'s>(summaries: impl Iterator<Item = &'s Summary>, read: Vec<Block>) -> Self {
        let mut blocks =
            BTreeMap::from_iter(read.into_iter().map(|it| (it.summary.range.last, it)));
        for summary in summaries {
            blocks.entry(summary.range.last).or_insert_with(|| Block {
                summary: summary.clone(),
                entries: Vec::new(),
            });
        }
        let read: Vec<_> = blocks.into_values().collect();
        let mut entries = BTreeMap::new();
        for entry in read.iter().flat_map(|block| &block.entries) {
            // An Observation whose key is its time is in two places once that has been corrected.
            let rank = |it: &Entry| (it.presence == Presence::Present, it.touched);
            let other = entries.get(&entry.id);
            if other.is_none_or(|other| rank(other) < rank(entry)) {
                entries.insert(entry.id.clone(), entry.clone());
            }
        }
        let levels = read.iter().map(|it| (it.summary.range, it.summary.level));
        Self {
            levels: levels.collect(),
            read,
            entries,
        }
    }

    /// `None` for a key outside of it.
    pub fn level_at(&self, key: Key) -> Option<Level> {
        let index = self.levels.partition_point(|(range, _)| range.last < key);
        let (range, level) = self.levels.get(index)?;
        range.contains(key).then_some(*level)
    }

    pub fn raise(&mut self, seen: &KeyRanges, level: Level) {
        let mut levels = Vec::new();
        for &(range, old) in &self.levels {
            if old >= level {
                levels.push((range, old));
                continue;
            }
            let mut unraised = KeyRanges::from(range);
            unraised.remove_all(seen);
            levels.extend(unraised.ranges().iter().map(|it| (*it, old)));
            levels.extend(seen.within(range).ranges().iter().map(|it| (*it, level)));
        }
        levels.sort_by_key(|(range, _)| range.first);
        self.levels = levels;
    }

    /// The blocks that differ from those that were read. What every view has passed on is left out.
    pub fn into_changes(self, block_size: usize, passed_on: Revision) -> Vec<Block> {
        let mut entries: Vec<_> = self.entries.into_values().collect();
        entries.retain_mut(|entry| {
            if entry.changed <= passed_on {
                entry.former_parents.clear();
            }
            entry.changed > passed_on || !entry.is_tombstone()
        });
        entries.sort_by_key(|entry| entry.key);

        let mut entries = entries.into_iter().peekable();
        let mut parts: Vec<(KeyRange, Level, Vec<Entry>)> = Vec::new();
        for (range, level) in self.levels {
            let own: Vec<_> =
                std::iter::from_fn(|| entries.next_if(|it| it.key <= range.last)).collect();
            match parts.last_mut() {
                Some((earlier, its_level, its_entries))
                    if earlier.last + 1 == range.first
                        && *its_level == level
                        && its_entries.len() + own.len() <= block_size =>
                {
                    earlier.last = range.last;
                    its_entries.extend(own);
                }
                _ => parts.push((range, level, own)),
            }
        }
        let mut blocks = Vec::new();
        for (range, level, entries) in parts {
            split(range, level, entries, block_size, &mut blocks);
        }
        blocks.retain(|block| !self.read.contains(block));
        blocks
    }
}

/// From the low end, so that a growing collection leaves its older blocks as they are.
fn split(
    mut range: KeyRange,
    level: Level,
    entries: Vec<Entry>,
    size: usize,
    into: &mut Vec<Block>,
) {
    let mut own: Vec<Entry> = Vec::new();
    for entry in entries {
        if let Some(last) = own.last().map(|it| it.key)
            && own.len() >= size
            && last < entry.key
        {
            let lower = KeyRange::new(range.first, last);
            into.push(Block::new(lower, level, std::mem::take(&mut own)));
            range.first = last + 1;
        }
        own.push(entry);
    }
    into.push(Block::new(range, level, own));
}
