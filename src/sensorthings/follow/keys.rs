//! Where an entity lies in its collection, and ranges of such places.

use serde::{Deserialize, Serialize};

use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;

pub type Key = i64;

/// What puts a collection's entities in an order that the hub and the publisher agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keying {
    Id,
    /// The second of the phenomenon time, for Observations whose ids are text.
    Time,
    /// Other entities whose ids are text all have one key, and so are read together.
    Same,
}

impl Keying {
    /// For a collection whose ids are text.
    pub fn for_text(is_observations: bool) -> Self {
        if is_observations {
            Self::Time
        } else {
            Self::Same
        }
    }

    pub fn key_of(self, id: &EntityId, time: Option<Timestamp>) -> Option<Key> {
        match self {
            Self::Id => id.number(),
            Self::Time => time.map(|time| time.max(Timestamp::FIRST_IN_QUERIES).0.div_euclid(1000)),
            Self::Same => Some(0),
        }
    }
}

/// Both ends belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub first: Key,
    pub last: Key,
}

impl KeyRange {
    pub const ALL: Self = Self::new(Key::MIN, Key::MAX);

    pub const fn new(first: Key, last: Key) -> Self {
        Self { first, last }
    }

    pub fn only(key: Key) -> Self {
        Self::new(key, key)
    }

    pub fn from(first: Key) -> Self {
        Self::new(first, Key::MAX)
    }

    pub fn through(last: Key) -> Self {
        Self::new(Key::MIN, last)
    }

    pub fn contains(self, key: Key) -> bool {
        self.first <= key && key <= self.last
    }

    pub fn shared_with(self, other: Self) -> Option<Self> {
        let shared = Self::new(self.first.max(other.first), self.last.min(other.last));
        (shared.first <= shared.last).then_some(shared)
    }
}

/// Rising, and apart from one another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRanges(Vec<KeyRange>);

impl KeyRanges {
    pub fn ranges(&self) -> &[KeyRange] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// From its lowest key to its highest.
    pub fn span(&self) -> Option<KeyRange> {
        Some(KeyRange::new(self.0.first()?.first, self.0.last()?.last))
    }

    pub fn contains(&self, key: Key) -> bool {
        self.overlaps(KeyRange::only(key))
    }

    pub fn overlaps(&self, range: KeyRange) -> bool {
        let index = self.0.partition_point(|it| it.last < range.first);
        self.0.get(index).is_some_and(|it| it.first <= range.last)
    }

    pub fn add(&mut self, mut range: KeyRange) {
        let is_before = |it: &KeyRange| it.last.saturating_add(1) < range.first;
        let start = self.0.partition_point(is_before);
        let end = (self.0).partition_point(|it| it.first <= range.last.saturating_add(1));
        if start < end {
            range.first = range.first.min(self.0[start].first);
            range.last = range.last.max(self.0[end - 1].last);
        }
        self.0.splice(start..end, [range]);
    }

    pub fn add_all(&mut self, other: &Self) {
        for range in &other.0 {
            self.add(*range);
        }
    }

    pub fn remove(&mut self, range: KeyRange) {
        let start = self.0.partition_point(|it| it.last < range.first);
        let end = self.0.partition_point(|it| it.first <= range.last);
        if start >= end {
            return;
        }
        let (first, last) = (self.0[start].first, self.0[end - 1].last);
        let below = (first < range.first).then(|| KeyRange::new(first, range.first - 1));
        let above = (last > range.last).then(|| KeyRange::new(range.last + 1, last));
        self.0.splice(start..end, below.into_iter().chain(above));
    }

    pub fn remove_all(&mut self, other: &Self) {
        for range in &other.0 {
            self.remove(*range);
        }
    }

    pub fn within(&self, range: KeyRange) -> Self {
        let start = self.0.partition_point(|it| it.last < range.first);
        let shared = self.0[start..].iter().map_while(|it| it.shared_with(range));
        Self(shared.collect())
    }

    pub fn lowest(&self, ranges: usize) -> Self {
        Self(self.0.iter().take(ranges).copied().collect())
    }

    pub fn highest(&self, ranges: usize) -> Self {
        Self(self.0[self.0.len().saturating_sub(ranges)..].to_vec())
    }

    /// Fills the narrowest gaps until at most that many ranges are left.
    pub fn widen_to(&mut self, ranges: usize) {
        let surplus = self.0.len().saturating_sub(ranges.max(1));
        if surplus == 0 {
            return;
        }
        let width = |pair: &[KeyRange]| pair[1].first.abs_diff(pair[0].last);
        let mut gaps: Vec<_> = self.0.windows(2).map(width).zip(1..).collect();
        gaps.sort_unstable();
        let mut joins_earlier = vec![false; self.0.len()];
        for (_, index) in &gaps[..surplus] {
            joins_earlier[*index] = true;
        }
        let mut widened: Vec<KeyRange> = Vec::with_capacity(ranges);
        for (range, joins) in self.0.iter().zip(joins_earlier) {
            match widened.last_mut() {
                Some(earlier) if joins => earlier.last = range.last,
                _ => widened.push(*range),
            }
        }
        self.0 = widened;
    }
}

impl From<KeyRange> for KeyRanges {
    fn from(range: KeyRange) -> Self {
        Self(vec![range])
    }
}

impl FromIterator<KeyRange> for KeyRanges {
    fn from_iter<I: IntoIterator<Item = KeyRange>>(ranges: I) -> Self {
        let mut all = Self::default();
        for range in ranges {
            all.add(range);
        }
        all
    }
}

impl FromIterator<Key> for KeyRanges {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        keys.into_iter().map(KeyRange::only).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn ranges_are_a_set_of_keys_and_widening_loses_none(
            steps in prop::collection::vec((any::<bool>(), 0_i64..40, 0_i64..5), 0..20),
        ) {
            let (mut ranges, mut keys) = (KeyRanges::default(), BTreeSet::new());
            for (adds, first, more) in steps {
                let range = KeyRange::new(first, first + more);
                if adds {
                    ranges.add(range);
                    keys.extend(range.first..=range.last);
                } else {
                    ranges.remove(range);
                    keys.retain(|key| !range.contains(*key));
                }
            }
            prop_assert_eq!(&ranges, &keys.iter().copied().collect());
            ranges.widen_to(2);
            prop_assert!(ranges.ranges().len() <= 2);
            prop_assert!(keys.iter().all(|key| ranges.contains(*key)));
        }
    }
}
