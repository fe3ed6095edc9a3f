//! Ids that were skipped: not yet committed, rolled back or deleted.
//!
//! The hub cannot tell those apart, so it looks at every hole again until it is too old. A server
//! may skip millions of ids a day. To keep that to a few requests, neighbouring holes are joined,
//! and the joined one remembers how many rows lie in it. A count then tells whether any were added.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ranges::{IdRange, RANGES_PER_REQUEST};
use crate::model::time::Timestamp;

/// Young holes are mostly open transactions, and each that fills has its whole range listed again.
/// So they are joined only with one another.
const YOUNG_FOR: Duration = Duration::from_secs(60);
const MAX_YOUNG_HOLES: usize = RANGES_PER_REQUEST;
/// There are more if they cannot be joined within the limit below.
const MAX_OLD_HOLES: usize = 2 * RANGES_PER_REQUEST;
/// The publisher's database visits each row that it counts.
const MAX_ROWS_PER_COUNT: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hole {
    pub ids: IdRange,
    /// How many of them the publisher has.
    pub present: u64,
    /// When the youngest part of it was found.
    pub since: Timestamp,
    /// Nothing had been added to it by then.
    pub checked_at: Timestamp,
}

impl Hole {
    pub fn empty(ids: IdRange, found_at: Timestamp) -> Self {
        Self {
            ids,
            present: 0,
            since: found_at,
            checked_at: found_at,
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
            checked_at: self.checked_at.min(later.checked_at),
        }
    }
}

pub fn rows_in(holes: &[Hole]) -> u64 {
    holes.iter().map(|hole| hole.present).sum()
}

pub fn checked_through(holes: &[Hole]) -> Option<Timestamp> {
    holes.iter().map(|hole| hole.checked_at).min()
}

/// Joins the closest holes until there are no more than `most`, or none can be joined.
fn joined_down_to(mut holes: Vec<Hole>, most: usize) -> Vec<Hole> {
    while holes.len() > most {
        let joins = (holes.len() - most).min(holes.len() / 4);
        let joined = join_closest(&holes, joins);
        if joined.len() == holes.len() {
            break;
        }
        holes = joined;
    }
    holes
}

/// One round of joins, in which no hole takes part twice. That keeps their sizes even.
fn join_closest(holes: &[Hole], joins: usize) -> Vec<Hole> {
    let rows_if_joined = |pair: &[Hole]| pair[0].joined_with(pair[1]).present;
    let mut costs: Vec<_> = holes.windows(2).map(rows_if_joined).collect();
    let (_, &mut highest_cost, _) = costs.select_nth_unstable(joins - 1);
    let highest_cost = highest_cost.min(MAX_ROWS_PER_COUNT);

    let mut joined = Vec::new();
    let mut joins_left = joins;
    let mut rest = holes;
    while let Some(first) = rest.first() {
        if joins_left > 0 && rest.len() > 1 && rows_if_joined(rest) <= highest_cost {
            joined.push(first.joined_with(rest[1]));
            joins_left -= 1;
            rest = &rest[2..];
        } else {
            joined.push(*first);
            rest = &rest[1..];
        }
    }
    joined
}

/// Rising, and apart from one another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holes(Vec<Hole>);

impl Holes {
    /// They must not overlap those that it has.
    pub fn add(&mut self, holes: impl IntoIterator<Item = Hole>, now: Timestamp) {
        let mut all = std::mem::take(&mut self.0);
        all.extend(holes);
        all.sort_by_key(|hole| hole.ids);
        let is_old = |hole: &Hole| now.since(hole.since) > YOUNG_FOR;
        let last_old = all.iter().rposition(is_old);
        let young = all.split_off(last_old.map_or(0, |index| index + 1));
        self.0 = joined_down_to(all, MAX_OLD_HOLES);
        self.0.extend(joined_down_to(young, MAX_YOUNG_HOLES));
    }

    /// Puts in what a look has left of some holes. One that has been joined or cut since it was
    /// read stays as it is, and waits for the next look.
    pub fn replace(&mut self, checked: &[Hole], left: &[Hole], now: Timestamp) {
        let mut replacements = Vec::new();
        for hole in checked {
            if let Ok(index) = self.0.binary_search_by_key(&hole.ids, |it| it.ids) {
                self.0.remove(index);
                let parts = left.iter().filter(|it| hole.ids.contains(it.ids.first));
                replacements.extend(parts);
            }
        }
        self.add(replacements, now);
    }

    /// As much as one count may cover, with the youngest holes first.
    pub fn batches(&self) -> Vec<Vec<Hole>> {
        let mut holes = self.0.clone();
        holes.sort_by_key(|hole| Reverse((hole.since, hole.ids)));
        let mut batches: Vec<Vec<Hole>> = Vec::new();
        for hole in holes {
            let has_room = |batch: &[Hole]| {
                batch.len() < RANGES_PER_REQUEST
                    && rows_in(batch) + hole.present <= MAX_ROWS_PER_COUNT
            };
            match batches.last_mut() {
                Some(batch) if has_room(batch) => batch.push(hole),
                _ => batches.push(vec![hole]),
            }
        }
        batches
    }

    /// `None` if there are no holes.
    pub fn checked_through(&self) -> Option<Timestamp> {
        checked_through(&self.0)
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

    fn hole(id: i64, second: i64) -> Hole {
        Hole::empty(IdRange::new(id, id).unwrap(), Timestamp(second * 1000))
    }

    #[test]
    fn a_busy_day_of_holes_needs_no_large_count_and_keeps_young_ones_small() {
        const IDS_PER_SECOND: i64 = 5000;
        let mut holes = Holes::default();
        for second in (0..86_400).step_by(15) {
            let new = hole(second * IDS_PER_SECOND, second);
            holes.add([new], new.since);
        }
        let batches = holes.batches();
        assert!(batches.iter().all(|it| rows_in(it) <= MAX_ROWS_PER_COUNT));
        assert!(holes.0.len() < 900, "{}", holes.0.len());
        assert_eq!(rows_in(&batches[0][..4]), 0);
        assert_eq!(batches[0][0], *holes.0.last().unwrap());
    }

    #[test]
    fn a_look_does_not_count_for_a_hole_that_was_joined_meanwhile() {
        let mut holes = Holes::default();
        let first = hole(1, 0);
        holes.add([first], first.since);
        let closest = hole(3, 0);
        let others = (1..MAX_YOUNG_HOLES as i64).map(|n| hole(n * 100, 0));
        holes.add(others.chain([closest]), first.since);
        let before = holes.clone();
        holes.replace(&[first], &[], first.since);
        assert_eq!(holes, before);
        holes.replace(&[hole(100, 0)], &[], first.since);
        assert_eq!(holes.0.len(), before.0.len() - 1);
    }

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
                let new = ranges.iter().map(|ids| Hole::empty(*ids, Timestamp(0)));
                holes.add(new, Timestamp(0));
            }
            prop_assert!(holes.0.len() <= MAX_YOUNG_HOLES);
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
