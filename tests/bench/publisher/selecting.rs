//! Picks computed entities by the stand-in's filters, with the indexes that a database would have.

use std::ops::RangeInclusive;

use crate::support::frost::model::filter::{Filter, Operator};
use crate::support::frost::model::operand::{PropertyPath, Scalar};

/// Rising, and apart from one another.
type Ranges = Vec<RangeInclusive<i64>>;

pub fn passes(filter: &Filter, value_of: &impl Fn(&PropertyPath) -> Scalar) -> bool {
    match filter {
        Filter::All(parts) => parts.iter().all(|part| passes(part, value_of)),
        Filter::Any(parts) => parts.iter().any(|part| passes(part, value_of)),
        Filter::Not(inner) => !passes(inner, value_of),
        Filter::Comparison {
            path,
            operator,
            literal,
        } => operator.holds(&value_of(path), literal) == Some(true),
        _ => panic!("the publisher does not know {filter:?}"),
    }
}

/// Whether all within its `ranges` of ids pass.
pub fn is_only_of_ids(filter: &Filter) -> bool {
    match filter {
        Filter::All(parts) | Filter::Any(parts) => parts.iter().all(is_only_of_ids),
        Filter::Comparison { path, operator, .. } => path.is_own_id() && *operator != Operator::Ne,
        _ => false,
    }
}

/// No entity passes whose number, at the path that `is_indexed`, lies outside of these.
pub fn ranges(
    filter: &Filter,
    is_indexed: fn(&PropertyPath) -> bool,
    all: &RangeInclusive<i64>,
) -> Ranges {
    let of = |part| ranges(part, is_indexed, all);
    let everything = vec![all.clone()];
    match filter {
        Filter::All(parts) => parts.iter().map(of).fold(everything, |a, b| shared(&a, &b)),
        Filter::Any(parts) => joined(parts.iter().flat_map(of).collect()),
        Filter::Comparison {
            path,
            operator,
            literal: Scalar::Number(number),
        } if is_indexed(path) => {
            let number = number.as_i64().unwrap();
            let range = match operator {
                Operator::Eq => number..=number,
                Operator::Ge => number..=i64::MAX,
                Operator::Gt => number + 1..=i64::MAX,
                Operator::Le => i64::MIN..=number,
                Operator::Lt => i64::MIN..=number - 1,
                Operator::Ne => i64::MIN..=i64::MAX,
            };
            shared(&everything, &[range])
        }
        _ => everything,
    }
}

fn shared(some: &[RangeInclusive<i64>], others: &[RangeInclusive<i64>]) -> Ranges {
    let pairs = some.iter().flat_map(|a| others.iter().map(move |b| (a, b)));
    let shared = pairs.map(|(a, b)| *a.start().max(b.start())..=*a.end().min(b.end()));
    shared.filter(|range| !range.is_empty()).collect()
}

fn joined(mut ranges: Ranges) -> Ranges {
    ranges.sort_by_key(|range| *range.start());
    ranges.dedup_by(|later, earlier| {
        let overlaps = later.start() <= earlier.end();
        if overlaps {
            *earlier = *earlier.start()..=*earlier.end().max(later.end());
        }
        overlaps
    });
    ranges
}
