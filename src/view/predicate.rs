//! A condition on an event's JSON.

use serde_json::Value;

use super::like::Pattern;
use super::path::Path;
use super::steps::{Steps, Undecided, all, any};
use super::values::{self, Literals};

/// What both RQL and a declared subscription's `match` compile to.
#[derive(Debug)]
pub enum Predicate {
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    Not(Box<Predicate>),
    Exists(Path),
    /// False if the path leads nowhere. Of an array, any element may do.
    Compare(Path, Comparison),
    /// Between two places. Only a feed's rule has it, which `measured` judges.
    Relate(Path, Relation, Path),
    /// An object may have more members, and an array more elements. Any other value must be equal.
    Contains(Value),
}

/// What a value in the event must be, compared with the filter's literals.
#[derive(Debug)]
pub enum Comparison {
    In(Literals),
    Differs(Value),
    Order(Order, Value),
    Like(Pattern),
}

#[derive(Clone, Copy, Debug)]
pub enum Relation {
    Equal,
    Differs,
    Order(Order),
}

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Predicate {
    /// Holds for no event.
    pub const NEVER: Self = Self::Any(Vec::new());

    pub fn holds(&self, event: &Value, steps: &mut Steps) -> Result<bool, Undecided> {
        steps.spend(1)?;
        match self {
            Self::All(parts) => all(parts, |part| part.holds(event, steps)),
            Self::Any(parts) => any(parts, |part| part.holds(event, steps)),
            Self::Not(part) => Ok(!part.holds(event, steps)?),
            Self::Exists(path) => path.any(event, steps, |_, _| Ok(true)),
            Self::Compare(path, comparison) => {
                path.any(event, steps, |value, steps| comparison.holds(value, steps))
            }
            Self::Relate(..) => Ok(false),
            Self::Contains(pattern) => contains(event, pattern, steps),
        }
    }

    /// About the most steps that it can take for each byte of an event.
    pub fn weight(&self) -> usize {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::weight).sum(),
            Self::Not(part) => part.weight(),
            Self::Compare(_, Comparison::Like(pattern)) => pattern.weight(),
            Self::Exists(_) | Self::Compare(..) => 1,
            Self::Relate(..) => 2,
            Self::Contains(pattern) => count_values(pattern),
        }
    }

    /// The places that it looks at.
    pub fn paths(&self) -> Vec<Path> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::paths).collect(),
            Self::Not(part) => part.paths(),
            Self::Exists(path) | Self::Compare(path, _) => vec![path.clone()],
            Self::Relate(left, _, right) => vec![left.clone(), right.clone()],
            Self::Contains(_) => vec![Path::WHOLE_EVENT],
        }
    }
}

impl Comparison {
    pub fn holds(&self, value: &Value, steps: &mut Steps) -> Result<bool, Undecided> {
        steps.spend(1)?;
        if let Value::Array(items) = value {
            return any(items, |item| self.holds(item, steps));
        }
        if let Value::String(text) = value {
            values::require_parsed(value)?;
            steps.spend_on_text(text)?;
        }
        match self {
            Self::In(literals) => literals.contain(value, steps),
            Self::Differs(literal) => Ok(!values::equal(value, literal, steps)?),
            Self::Order(order, literal) => Ok(order.holds(value, literal)),
            Self::Like(pattern) => match values::text(value) {
                Some(text) => pattern.matches(text, steps),
                None => Ok(false),
            },
        }
    }
}

impl Order {
    pub fn holds(self, value: &Value, literal: &Value) -> bool {
        let Some(ordering) = values::compare(value, literal) else {
            return false;
        };
        match self {
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }
}

fn contains(value: &Value, pattern: &Value, steps: &mut Steps) -> Result<bool, Undecided> {
    steps.spend(1)?;
    values::require_parsed(value)?;
    match (value, pattern) {
        (Value::Object(members), Value::Object(patterns)) => all(patterns, |(name, pattern)| {
            steps.spend_on_text(name)?;
            match values::member(members, name) {
                Some(member) => contains(member, pattern, steps),
                None => Ok(false),
            }
        }),
        (Value::Array(items), Value::Array(patterns)) => all(patterns, |pattern| {
            any(items, |item| contains(item, pattern, steps))
        }),
        (_, Value::String(wanted)) => {
            let Some(text) = values::text(value) else {
                return Ok(false);
            };
            steps.spend_on_text(text)?;
            Ok(text == wanted)
        }
        _ => values::equal(value, pattern, steps),
    }
}

fn count_values(pattern: &Value) -> usize {
    let inside = match pattern {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        _ => 0,
    };
    1 + inside
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_may_leave_out_members_and_elements() {
        let event =
            json!({"key": 7, "name": "orders", "rows": [{"a": 1, "b": 2}, {"a": 3}], "none": null});
        let holds = |pattern| {
            Predicate::Contains(pattern)
                .holds(&event, &mut Steps::for_view(0))
                .unwrap()
        };
        for pattern in [
            json!({}),
            json!({"key": 7.0}),
            json!({"name": "orders"}),
            json!({"rows": [{"a": 3}, {"b": 2}]}),
            json!({"none": null}),
        ] {
            assert!(holds(pattern.clone()), "{pattern}");
        }
        for pattern in [
            json!({"key": "7"}),
            json!({"rows": [{"a": 3, "b": 2}]}),
            json!({"rows": {"a": 1}}),
            json!({"absent": null}),
        ] {
            assert!(!holds(pattern.clone()), "{pattern}");
        }
    }

    #[test]
    fn strings_match_whole_at_any_depth() {
        let shapes: [fn(&str) -> Value; 4] = [
            |status| json!({"status": status}),
            |status| json!({"order": {"status": status}}),
            |status| json!({"tags": [status]}),
            |status| json!({"orders": [{"tags": [[status]]}]}),
        ];
        for shape in shapes {
            let passes = |wanted, status| {
                Predicate::Contains(shape(wanted))
                    .holds(&shape(status), &mut Steps::for_view(0))
                    .unwrap()
            };
            assert!(passes("paid", "paid"));
            for (wanted, status) in [("paid", "unpaid"), ("paid", "paid out"), ("", "paid")] {
                assert!(!passes(wanted, status), "{}", shape(status));
            }
        }
    }
}
