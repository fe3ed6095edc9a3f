//! Ids that were skipped: not yet committed, rolled back or deleted.
//!
//! The hub cannot tell those apart, so it looks at every hole again until it is too old. A server
//! may skip millions of ids a day. To keep that to a few requests, neighbouring holes are joined,
//! and the joined one remembers how many rows lie in it. A count then tells whether any were added.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ranges::{IdRange, RANGES_PER_REQUEST};
use crate::model::time::Timestamp;

const MAX_HOLES: usize = 3 * RANGES_PER_REQUEST;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hole {
    pub ids: IdRange,
    /// How many of them the publisher has.
    pub present: u64,
    /// When the youngest part of it was found.
    pub since: Timestamp,
}

impl Hole {
    pub fn empty(ids: IdRange, since: Timestamp) -> Self {
        Self {
            ids,
            present: 0,
            since,
        }
    }

    /// Rows between the two may have been deleted since. The count then differs at the next look,
    /// which finds the holes anew.
    fn joined_with(self, later: Self) -> Self {
        Self {
            ids: IdRange {
                first: self.ids.first,
                last: later.ids.last,
            },
            present: self.present + self.ids.distance_to(later.ids) + later.present,
            since: self.since.max(later.since),
        }
    }
}

/// Rising, and apart from one another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holes(Vec<Hole>);

impl Holes {
    pub fn as_slice(&self) -> &[Hole] {
        &self.0
    }

    /// They must not overlap those that it has.
    pub fn add(&mut self, holes: impl IntoIterator<Item = Hole>) {
        self.0.extend(holes);
        self.0.sort_by_key(|hole| hole.ids);
        while self.0.len() > MAX_HOLES {
            self.join_closest();
        }
    }

    /// One round of joins, in which no hole takes part twice. That keeps their sizes even.
    fn join_closest(&mut self) {
        let holes = std::mem::take(&mut self.0);
        let joins = (holes.len() - MAX_HOLES).min(holes.len() / 4);
        let rows_if_joined = |pair: &[Hole]| pair[0].joined_with(pair[1]).present;
        let mut costs: Vec<_> = holes.windows(2).map(rows_if_joined).collect();
        let (_, &mut highest_cost, _) = costs.select_nth_unstable(joins - 1);

        let mut joins_left = joins;
        let mut rest = holes.as_slice();
        while let Some(first) = rest.first() {
            if joins_left > 0 && rest.len() > 1 && rows_if_joined(rest) <= highest_cost {
                self.0.push(first.joined_with(rest[1]));
                joins_left -= 1;
                rest = &rest[2..];
            } else {
                self.0.push(*first);
                rest = &rest[1..];
            }
        }
    }

    pub fn forget_older_than(&mut self, age: Duration, now: Timestamp) {
        self.0.retain(|hole| now.since(hole.since) <= age);
    }

    /// For when the publisher's highest id has gone back to this.
    pub fn cut_after(&mut self, id: i64) {
        self.0.retain(|hole| hole.ids.first <= id);
        if let Some(last) = self.0.last_mut() {
            last.ids.last = last.ids.last.min(id);
        }
    }

    /// The lowest id from which rows that the log has had may be listed again.
    pub fn lowest_joined(&self) -> Option<i64> {
        let joined = self.0.iter().find(|hole| hole.present > 0)?;
        Some(joined.ids.first)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;
    use crate::source::reconcile::ranges::IdRanges;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn joined_holes_cover_every_skipped_id_and_know_their_rows(
            skipped in btree_set(1_i64..3000, 0..900),
            per_poll in 1_usize..500,
        ) {
            let found = IdRanges::of_ids(skipped.iter().copied());
            let mut holes = Holes::default();
            for ranges in found.as_slice().chunks(per_poll) {
                holes.add(ranges.iter().map(|ids| Hole::empty(*ids, Timestamp(0))));
            }
            prop_assert!(holes.0.len() <= MAX_HOLES);
            let mut covered = 0;
            for hole in &holes.0 {
                let absent = skipped.range(hole.ids.first..=hole.ids.last).count();
                prop_assert_eq!(hole.present + absent as u64, hole.ids.len());
                covered += absent;
            }
            prop_assert_eq!(covered, skipped.len());
        }
    }
}
