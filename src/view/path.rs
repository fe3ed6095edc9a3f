//! A place in an event, written like a JSON pointer whose leading slash is optional.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::steps::{Steps, Undecided, all, any};
use super::values;
use crate::model::json::AsSent;

/// In an array a segment is an index, or else the `class` of an element as S3I has it, or else
/// applies to each element. So a path can lead to several values.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    segments: Vec<String>,
}

/// How a path led to a value.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Direct,
    /// Some segment applied to each element of an array.
    ThroughEachElement,
}

/// What a path leads to in one event.
pub enum Picked<'v> {
    One(&'v Value),
    /// It is written as an array.
    Several(Vec<&'v Value>),
}

impl Picked<'_> {
    pub fn equals(&self, other: &Self, steps: &mut Steps) -> Result<bool, Undecided> {
        match (self, other) {
            (Self::One(left), Self::One(right)) => values::equal(left, right, steps),
            (Self::Several(left), Self::Several(right)) => {
                are_identical(left, right.iter().copied(), steps)
            }
            (Self::Several(several), Self::One(one)) | (Self::One(one), Self::Several(several)) => {
                match one.as_array() {
                    Some(items) => are_identical(several, items.iter(), steps),
                    None => Ok(false),
                }
            }
        }
    }
}

fn are_identical<'v>(
    left: &[&Value],
    right: impl ExactSizeIterator<Item = &'v Value>,
    steps: &mut Steps,
) -> Result<bool, Undecided> {
    if left.len() != right.len() {
        return Ok(false);
    }
    all(left.iter().zip(right), |(left, right)| {
        values::identical(left, right, steps)
    })
}

impl Serialize for Picked<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::One(value) => AsSent(value).serialize(serializer),
            Self::Several(values) => serializer.collect_seq(values.iter().copied().map(AsSent)),
        }
    }
}

impl Path {
    pub const WHOLE_EVENT: Self = Self {
        segments: Vec::new(),
    };

    pub fn parse(text: &str) -> Self {
        let segments = text
            .trim()
            .split('/')
            .filter(|segment| !segment.is_empty())
            .map(|segment| segment.replace("~1", "/").replace("~0", "~"))
            .collect();
        Self { segments }
    }

    /// Copies what it leads to, to the same place. An array on the way is copied whole.
    pub fn copy(&self, mut from: &Value, mut to: &mut Value) {
        for segment in &self.segments {
            let Some(members) = from.as_object() else {
                break;
            };
            let Some(member) = members.get(segment) else {
                return;
            };
            (from, to) = (member, &mut to[segment]);
        }
        *to = from.clone();
    }

    /// Its first segment, or "" for the whole event.
    pub fn root(&self) -> &str {
        self.segments.first().map_or("", String::as_str)
    }

    /// The same path, as seen from where its first segment leads.
    pub fn below_root(&self) -> Self {
        let segments = self.segments.iter().skip(1).cloned().collect();
        Self { segments }
    }

    /// The most paths that lead to or through any one place.
    pub fn overlap(texts: &[String]) -> usize {
        let paths: Vec<_> = texts.iter().map(|text| Self::parse(text)).collect();
        let mut most = 0;
        for inner in &paths {
            let enclosing = paths
                .iter()
                .filter(|outer| inner.segments.starts_with(&outer.segments))
                .count();
            most = most.max(enclosing);
        }
        most
    }

    /// Whether `test` holds for some value at the path.
    pub fn any(
        &self,
        event: &Value,
        steps: &mut Steps,
        test: impl Fn(&Value, &mut Steps) -> Result<bool, Undecided>,
    ) -> Result<bool, Undecided> {
        search(
            &self.segments,
            event,
            Route::Direct,
            steps,
            &mut |value, _, steps| test(value, steps),
        )
    }

    /// The value at the path. One that applies to each element of an array gives an array, however
    /// few there are.
    pub fn pick<'v>(
        &self,
        event: &'v Value,
        steps: &mut Steps,
    ) -> Result<Option<Picked<'v>>, Undecided> {
        let mut values = Vec::new();
        let mut through_each_element = false;
        search(
            &self.segments,
            event,
            Route::Direct,
            steps,
            &mut |value, route, _| {
                values.push(value);
                if route == Route::ThroughEachElement {
                    through_each_element = true;
                }
                Ok(false)
            },
        )?;
        if through_each_element || values.len() > 1 {
            return Ok(Some(Picked::Several(values)));
        }
        Ok(values.pop().map(Picked::One))
    }
}

/// Calls `is_found` on each value that the segments lead to, until it returns true. Returns whether
/// it did.
fn search<'v>(
    segments: &[String],
    value: &'v Value,
    route: Route,
    steps: &mut Steps,
    is_found: &mut impl FnMut(&'v Value, Route, &mut Steps) -> Result<bool, Undecided>,
) -> Result<bool, Undecided> {
    let Some((segment, rest)) = segments.split_first() else {
        return is_found(value, route, steps);
    };
    steps.spend_on_text(segment)?;
    let child = match value {
        Value::Object(members) => values::member(members, segment),
        Value::Array(items) => match parse_index(segment) {
            Some(index) => items.get(index),
            None => {
                return any(items, |item| {
                    if item["class"] == *segment {
                        steps.spend_on_text(segment)?;
                        search(rest, item, route, steps, is_found)
                    } else {
                        search(segments, item, Route::ThroughEachElement, steps, is_found)
                    }
                });
            }
        },
        scalar => {
            values::require_parsed(scalar)?;
            None
        }
    };
    match child {
        Some(child) => search(rest, child, route, steps, is_found),
        None => Ok(false),
    }
}

/// As in a JSON pointer, `01` and `+1` are not indexes.
fn parse_index(segment: &str) -> Option<usize> {
    let index: usize = segment.parse().ok()?;
    if index.to_string() != segment {
        return None;
    }
    Some(index)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_picked_value_has_the_same_shape_for_one_row_as_for_two() {
        let pick = |path: &str, rows: Value| {
            let event = json!({"rows": rows});
            let picked = Path::parse(path).pick(&event, &mut Steps::for_view(0));
            picked.unwrap().map(|picked| json!(picked))
        };
        assert_eq!(pick("rows/id", json!([{"id": 7}])), Some(json!([7])));
        assert_eq!(
            pick("rows/id", json!([{"id": 7}, {"id": 8}])),
            Some(json!([7, 8]))
        );
        assert_eq!(
            pick("rows/1/id", json!([{"id": 7}, {"id": 8}])),
            Some(json!(8))
        );
        assert_eq!(
            pick("rows/Saw/id", json!([{"id": 7}, {"class": "Saw", "id": 8}])),
            Some(json!(8))
        );
        assert_eq!(pick("rows/id", json!([])), None);
    }
}
