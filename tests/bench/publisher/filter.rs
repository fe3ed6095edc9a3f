//! The `$filter`s that the hub sends. Any other makes the publisher panic.

use std::ops::RangeInclusive;

pub struct Filter {
    /// Rising, and apart from one another.
    ids: Vec<RangeInclusive<usize>>,
    pub datastreams: Option<Vec<usize>>,
    pub district: Option<usize>,
}

impl Filter {
    pub fn parse(text: &str) -> Self {
        let mut filter = Self {
            ids: vec![0..=usize::MAX],
            datastreams: None,
            district: None,
        };
        for condition in enclosed_conditions(text) {
            filter.narrow(&condition.replace(['(', ')'], ""));
        }
        filter
    }

    fn narrow(&mut self, condition: &str) {
        if let Some(district) = condition.strip_prefix("properties/district eq ") {
            let (district, rest) = district
                .split_once(" and ")
                .unwrap_or((district, "id ge 0"));
            self.district = Some(district.parse().unwrap());
            self.narrow(rest);
        } else if condition.starts_with("Datastream/id eq ") {
            self.datastreams = Some(condition.split(" or ").map(last_number).collect());
        } else if condition.starts_with("phenomenonTime") {
            // A history begins before the first Observation, and goes on from the id that it names.
            if let Some((_, rest)) = condition.split_once("id ge ") {
                let id: usize = rest.split(' ').next().unwrap().parse().unwrap();
                self.keep_within(&[id..=usize::MAX]);
            }
        } else {
            self.keep_within(&condition.split(" or ").map(id_range).collect::<Vec<_>>());
        }
    }

    fn keep_within(&mut self, ranges: &[RangeInclusive<usize>]) {
        let mut common = Vec::new();
        for own in &self.ids {
            for other in ranges {
                common.push(*own.start().max(other.start())..=*own.end().min(other.end()));
            }
        }
        common.sort_by_key(|range| *range.start());
        self.ids = common;
    }

    pub fn ids_within(
        &self,
        first: usize,
        last: usize,
    ) -> impl DoubleEndedIterator<Item = usize> + Clone {
        let ranges = self.ids.iter();
        ranges.flat_map(move |range| first.max(*range.start())..=last.min(*range.end()))
    }

    pub fn has_id(&self, id: usize) -> bool {
        self.ids.iter().any(|range| range.contains(&id))
    }

    pub fn has_datastream(&self, id: usize) -> bool {
        self.datastreams
            .as_ref()
            .is_none_or(|ids| ids.contains(&id))
    }
}

/// `a` and `b or (c)` for `(a) and (b or (c))`.
fn enclosed_conditions(text: &str) -> Vec<&str> {
    let mut conditions = Vec::new();
    let mut openings = Vec::new();
    for (index, character) in text.char_indices() {
        if character == '(' {
            openings.push(index);
        } else if character == ')' {
            let opening = openings.pop().unwrap();
            if openings.is_empty() {
                conditions.push(&text[opening + 1..index]);
            }
        }
    }
    conditions
}

fn last_number(comparison: &str) -> usize {
    comparison.rsplit(' ').next().unwrap().parse().unwrap()
}

/// For bounds such as `id ge 3 and id le 7`.
fn id_range(bounds: &str) -> RangeInclusive<usize> {
    let mut first = 0;
    let mut last = usize::MAX;
    for bound in bounds.split(" and ") {
        let id = last_number(bound);
        match &bound[..5] {
            "id eq" => return id..=id,
            "id ge" => first = id,
            "id le" => last = id,
            "id lt" => last = id - 1,
            _ => panic!("the publisher does not know {bound}"),
        }
    }
    first..=last
}
