//! Ranges of ids that are whole numbers.

use serde::{Deserialize, Serialize};

use crate::sensorthings::odata::{Expression, Operator};

/// With a topic's own options, this many still fit into the 8 KB that Tomcat takes for a request.
pub const RANGES_PER_REQUEST: usize = 30;

/// Both ends belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IdRange {
    pub first: i64,
    pub last: i64,
}

impl IdRange {
    /// `None` if it would be empty.
    pub fn new(first: i64, last: i64) -> Option<Self> {
        (first <= last).then_some(Self { first, last })
    }

    pub fn after(before: i64, last: i64) -> Option<Self> {
        Self::new(before.checked_add(1)?, last)
    }

    pub fn len(self) -> u64 {
        self.last.abs_diff(self.first).saturating_add(1)
    }

    pub fn contains(self, id: i64) -> bool {
        (self.first..=self.last).contains(&id)
    }

    /// How many ids lie between it and a later range.
    pub fn distance_to(self, later: Self) -> u64 {
        later.first.abs_diff(self.last).saturating_sub(1)
    }
}

/// Holds for the ids in any of the ranges. `None` if there are none.
pub fn condition(ranges: &IdRanges) -> Option<Expression> {
    let one = |&IdRange { first, last }| {
        if first == last {
            return Expression::compare("id", Operator::Eq, first);
        }
        let from = Expression::compare("id", Operator::Ge, first);
        let through = Expression::compare("id", Operator::Le, last);
        Expression::And(vec![from, through]).grouped()
    };
    Expression::any(ranges.0.iter().map(one))
}

/// Rising, and apart from one another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdRanges(Vec<IdRange>);

impl IdRanges {
    pub fn of_ids(ids: impl IntoIterator<Item = i64>) -> Self {
        let ranges = ids.into_iter().map(|id| IdRange {
            first: id,
            last: id,
        });
        ranges.collect()
    }

    pub fn as_slice(&self) -> &[IdRange] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, id: i64) -> bool {
        self.0.iter().any(|range| range.contains(id))
    }

    pub fn lowest(&self) -> Option<i64> {
        self.0.first().map(|range| range.first)
    }

    /// Forgets the ids up to and including this one.
    pub fn drop_through(&mut self, id: i64) {
        self.0.retain(|range| range.last > id);
        if let Some(first) = self.0.first_mut() {
            first.first = first.first.max(id + 1);
        }
    }

    /// Joins the ranges that lie closest together, until there are no more than this.
    pub fn widen_to(&mut self, ranges: usize) {
        let Some(joins @ 1..) = self.0.len().checked_sub(ranges.max(1)) else {
            return;
        };
        let mut by_distance: Vec<_> = (1..self.0.len()).collect();
        by_distance.sort_by_key(|index| self.0[index - 1].distance_to(self.0[*index]));
        for index in &by_distance[..joins] {
            self.0[*index].first = self.0[index - 1].last;
        }
        *self = self.0.iter().copied().collect();
    }

    /// The parts of a range that are not among these.
    pub fn gaps_in(&self, range: IdRange) -> Vec<IdRange> {
        let mut gaps = Vec::new();
        let mut rest = Some(range);
        let start = self.0.partition_point(|run| run.last < range.first);
        for run in self.0[start..]
            .iter()
            .take_while(|it| it.first <= range.last)
        {
            let Some(IdRange { first, last }) = rest else {
                break;
            };
            if first < run.first {
                gaps.extend(IdRange::new(first, run.first - 1));
            }
            rest = IdRange::after(run.last, last);
        }
        gaps.extend(rest);
        gaps
    }
}

impl Extend<IdRange> for IdRanges {
    fn extend<I: IntoIterator<Item = IdRange>>(&mut self, more: I) {
        self.0.extend(more);
        self.0.sort();
        self.0.dedup_by(|later, earlier| {
            let touches = later.first <= earlier.last.saturating_add(1);
            if touches {
                earlier.last = earlier.last.max(later.last);
            }
            touches
        });
    }
}

impl FromIterator<IdRange> for IdRanges {
    fn from_iter<I: IntoIterator<Item = IdRange>>(ranges: I) -> Self {
        let mut all = Self::default();
        all.extend(ranges);
        all
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_id_is_in_a_run_or_in_a_gap(ids in btree_set(0_i64..60, 0..40)) {
            let runs = IdRanges::of_ids(ids.iter().copied());
            let gaps: IdRanges = runs.gaps_in(IdRange::new(10, 50).unwrap()).into_iter().collect();
            for id in 0..60 {
                prop_assert_eq!(runs.contains(id), ids.contains(&id));
                prop_assert_eq!(gaps.contains(id), (10..=50).contains(&id) && !ids.contains(&id));
            }
        }

        #[test]
        fn widening_loses_no_id(ids in btree_set(0_i64..200, 0..60), most in 1_usize..8) {
            let mut ranges = IdRanges::of_ids(ids.iter().copied());
            let before = ranges.as_slice().len();
            ranges.widen_to(most);
            prop_assert_eq!(ranges.as_slice().len(), before.min(most));
            prop_assert!(ids.iter().all(|id| ranges.contains(*id)));
        }
    }
}
