//! What the publisher has in one collection, as far as the hub has seen it.
//!
//! The keys are divided into blocks. A block's entries lie in the store, and its summary is in
//! memory. Each change of an entry has a revision, and a view has passed on all up to some revision.

use std::collections::{BTreeMap, btree_map};
use std::iter::Map;

use serde::{Deserialize, Serialize};

use super::keys::{Key, KeyRange, KeyRanges};
use super::scope::{Level, Parent};
use crate::model::change::Change;
use crate::model::sensorthings::EntityId;
use crate::model::sent::LedgerLookup;
use crate::model::time::Timestamp;

/// Counts a ledger's changes. What was there when the hub first looked has 0.
pub type Revision = u64;

/// For a change that a view had to pass over while its entity was missing. It gets a new revision
/// if the entity comes back.
pub const POSTPONED: Revision = Revision::MAX;

/// A block with more is counted whole.
const MOST_GAPS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    Present,
    /// An answer has lacked it. That is no delete until it is confirmed.
    Missing,
    /// A tombstone.
    Deleted,
    /// A topic was sent it, and the API has yet to show it.
    Claimed,
    /// It was claimed, and the API does not have it.
    Refuted,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id: EntityId,
    pub key: Key,
    pub presence: Presence,
    /// An Observation's phenomenon time. It shows when an id has been given to another.
    pub time: Option<Timestamp>,
    /// Of its own properties. `None` until they have been read.
    pub digest: Option<i64>,
    pub parents: Vec<Parent>,
    /// Those that it has left, until every view has passed that on.
    pub former_parents: Vec<Parent>,
    pub created: Revision,
    /// What its creation was. `None` where it may only have changed, or no message has claimed it.
    pub kind: Option<Change>,
    pub changed: Revision,
    /// When it was last written. An answer to an earlier question does not count against it.
    pub touched: Revision,
}

impl Entry {
    pub fn is_unconfirmed(&self) -> bool {
        matches!(self.presence, Presence::Missing | Presence::Claimed)
    }

    /// Its id does not lead to it then, so the store keeps an index of those.
    pub fn is_keyed_by_time(&self) -> bool {
        self.id.number().is_none() && self.time.is_some()
    }

    pub fn is_tombstone(&self) -> bool {
        matches!(self.presence, Presence::Deleted | Presence::Refuted)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub range: KeyRange,
    /// Whom it has been read for. An entity of theirs that it lacks is new.
    pub level: Level,
    pub entries: usize,
    pub present: usize,
    pub missing: usize,
    pub claimed: usize,
    pub postponed: usize,
    pub without_digest: usize,
    /// The latest of its entries.
    pub changed: Revision,
    /// The keys that nothing has, if they are ids and form few ranges.
    pub gaps: Option<KeyRanges>,
}

impl Summary {
    pub fn is_seen(&self) -> bool {
        self.level > Level::UNSEEN
    }

    pub fn is_full(&self) -> bool {
        self.gaps.as_ref().is_some_and(KeyRanges::is_empty)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub summary: Summary,
    /// By key.
    pub entries: Vec<Entry>,
}

impl Block {
    pub fn new(range: KeyRange, level: Level, entries: Vec<Entry>) -> Self {
        let count = |presence| entries.iter().filter(|it| it.presence == presence).count();
        let present = entries.iter().filter(|it| it.presence == Presence::Present);
        let changes = entries.iter().map(|entry| entry.changed);
        let summary = Summary {
            range,
            level,
            entries: entries.len(),
            present: count(Presence::Present),
            missing: count(Presence::Missing),
            claimed: count(Presence::Claimed),
            postponed: entries.iter().filter(|it| it.created == POSTPONED).count(),
            without_digest: present.clone().filter(|it| it.digest.is_none()).count(),
            changed: changes.filter(|it| *it != POSTPONED).max().unwrap_or(0),
            gaps: gaps_between(range, present),
        };
        Self { summary, entries }
    }

    /// Unless it is deleted, or only claimed.
    pub fn entry_of(&self, id: &EntityId, key: Key) -> Option<&Entry> {
        let start = self.entries.partition_point(|it| it.key < key);
        let mut same_key = self.entries[start..].iter().take_while(|it| it.key == key);
        let entry = same_key.find(|entry| entry.id == *id);
        entry.filter(|it| matches!(it.presence, Presence::Present | Presence::Missing))
    }

    /// What kind of change a message is, for a topic that has not been sent its entity.
    pub fn kind_of(
        &self,
        id: &EntityId,
        time: Option<Timestamp>,
        lookup: &LedgerLookup,
    ) -> Option<Change> {
        match self.entry_of(id, lookup.key) {
            Some(entry) if lookup.lacks_time && entry.presence == Presence::Missing => None,
            Some(entry) if id.number().is_some() && time.is_some() && time != entry.time => None,
            Some(entry) if entry.created > lookup.passed_on => entry.kind,
            Some(_) => Some(Change::Update),
            None if self.summary.level >= Level(lookup.level) => lookup.if_lacking,
            None => None,
        }
    }
}

fn gaps_between<'e>(
    range: KeyRange,
    present: impl Iterator<Item = &'e Entry>,
) -> Option<KeyRanges> {
    let mut gaps = KeyRanges::from(range);
    for entry in present {
        gaps.remove(KeyRange::only(entry.id.number()?));
        if gaps.ranges().len() > MOST_GAPS {
            return None;
        }
    }
    Some(gaps)
}

type Summaries<'d> =
    Map<btree_map::Range<'d, Key, Summary>, fn((&'d Key, &'d Summary)) -> &'d Summary>;

/// The summaries of all blocks, by their last keys. Together they have every key.
#[derive(Debug, Default)]
pub struct Directory {
    blocks: BTreeMap<Key, Summary>,
    pub entries: usize,
    pub present: usize,
    pub missing: usize,
    pub claimed: usize,
    pub postponed: usize,
}

impl Directory {
    /// What the summaries leave out is unseen.
    pub fn of(summaries: Vec<Summary>) -> Self {
        let mut directory = Self::default();
        let mut unseen = KeyRanges::from(KeyRange::ALL);
        for summary in summaries {
            unseen.remove(summary.range);
            directory.insert(summary);
        }
        for range in unseen.ranges() {
            directory.insert(Block::new(*range, Level::UNSEEN, Vec::new()).summary);
        }
        directory
    }

    fn insert(&mut self, summary: Summary) {
        self.entries += summary.entries;
        self.present += summary.present;
        self.missing += summary.missing;
        self.claimed += summary.claimed;
        self.postponed += summary.postponed;
        self.blocks.insert(summary.range.last, summary);
    }

    /// The blocks must have the same keys as some that it has.
    pub fn replace(&mut self, blocks: &[Block]) {
        for block in blocks {
            let KeyRange { first, last } = block.summary.range;
            for (_, old) in self.blocks.extract_if(first..=last, |_, _| true) {
                self.entries -= old.entries;
                self.present -= old.present;
                self.missing -= old.missing;
                self.claimed -= old.claimed;
                self.postponed -= old.postponed;
            }
        }
        for block in blocks {
            self.insert(block.summary.clone());
        }
    }

    pub fn at(&self, key: Key) -> &Summary {
        let mut from_key = self.blocks.range(key..);
        from_key.next().expect("the blocks have every key").1
    }

    /// Those that have keys of the range, lowest first.
    pub fn over(&self, range: KeyRange) -> Summaries<'_> {
        let last = self.at(range.last).range.last;
        self.blocks.range(range.first..=last).map(|(_, it)| it)
    }

    pub fn all(&self) -> Summaries<'_> {
        self.over(KeyRange::ALL)
    }

    pub fn keys_where(&self, holds: impl Fn(&Summary) -> bool) -> KeyRanges {
        let blocks = self.all().filter(|block| holds(block));
        blocks.map(|block| block.range).collect()
    }
}
