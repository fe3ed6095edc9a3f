//! Comparing an event's values with literals, and with those of another event.

use std::cmp::Ordering;

use serde_json::{Map, Number, Value};

use super::steps::{Steps, Undecided, all};
use crate::model::json::Verbatim;

const FEW_MEMBERS: usize = 12;

/// The literals of `in` or `eq`, sorted so that thousands cost little more than one.
#[derive(Debug, Default)]
pub struct Literals {
    numbers: Vec<Number>,
    strings: Vec<String>,
    /// `true`, `false` and `null`.
    words: Vec<Value>,
}

impl Literals {
    pub fn new(literals: Vec<Value>) -> Self {
        let mut set = Self::default();
        for literal in literals {
            match literal {
                Value::Number(number) => set.numbers.push(number),
                Value::String(text) => set.strings.push(text),
                word if !set.words.contains(&word) => set.words.push(word),
                _ => {}
            }
        }
        set.numbers
            .sort_by(|left, right| float(left).total_cmp(&float(right)));
        set.numbers.dedup();
        set.strings.sort();
        set
    }

    pub fn are_numbers(&self) -> bool {
        self.strings.is_empty() && self.words.is_empty()
    }

    pub fn contain(&self, value: &Value, steps: &mut Steps) -> Result<bool, Undecided> {
        match value {
            Value::Number(number) => self.contain_number(number, steps),
            Value::String(text) => Ok(self.strings.binary_search(text).is_ok()),
            other => Ok(self.words.contains(other)),
        }
    }

    /// Several whole numbers can round to one float, so each of those is compared.
    fn contain_number(&self, number: &Number, steps: &mut Steps) -> Result<bool, Undecided> {
        let rounded = float(number);
        let first = self.numbers.partition_point(|it| float(it) < rounded);
        for candidate in &self.numbers[first..] {
            if float(candidate) > rounded {
                break;
            }
            steps.spend(1)?;
            if compare_numbers(number, candidate) == Some(Ordering::Equal) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// In a small object a search is quicker than hashing the name, and touches less memory.
pub fn member<'v>(members: &'v Map<String, Value>, name: &str) -> Option<&'v Value> {
    if members.len() > FEW_MEMBERS {
        return members.get(name);
    }
    let (_, value) = members.iter().find(|(key, _)| *key == name)?;
    Some(value)
}

fn float(number: &Number) -> f64 {
    number.as_f64().unwrap_or_default()
}

/// Fails for an array or object whose inside was not parsed.
pub fn require_parsed(value: &Value) -> Result<(), Undecided> {
    if Verbatim::of(value).is_some_and(Verbatim::is_deep) {
        return Err(Undecided::TooDeep);
    }
    Ok(())
}

/// `None` for what is not a string in the event.
pub fn text(value: &Value) -> Option<&str> {
    if Verbatim::of(value).is_some() {
        return None;
    }
    value.as_str()
}

/// Only numbers with numbers and strings with strings have an order. Nothing is converted.
pub fn compare(value: &Value, literal: &Value) -> Option<Ordering> {
    match (value, literal) {
        (Value::Number(number), Value::Number(literal)) => compare_numbers(number, literal),
        (_, Value::String(literal)) => Some(text(value)?.cmp(literal)),
        (_, Value::Number(_)) => match Verbatim::of(value)? {
            Verbatim::HugePositive => Some(Ordering::Greater),
            Verbatim::HugeNegative => Some(Ordering::Less),
            Verbatim::DeepArray | Verbatim::DeepObject => None,
        },
        _ => None,
    }
}

/// Whole numbers are compared as such, since above 2^53 a float cannot tell neighbours apart.
fn compare_numbers(left: &Number, right: &Number) -> Option<Ordering> {
    if let Some(left) = left.as_i128()
        && let Some(right) = right.as_i128()
    {
        return Some(left.cmp(&right));
    }
    left.as_f64()?.partial_cmp(&right.as_f64()?)
}

/// Unlike [`identical`], this takes 1 and 1.0 for the same.
pub fn equal(left: &Value, right: &Value, steps: &mut Steps) -> Result<bool, Undecided> {
    if let (Value::Number(left), Value::Number(right)) = (left, right) {
        return Ok(compare_numbers(left, right) == Some(Ordering::Equal));
    }
    identical(left, right, steps)
}

/// As `==`, with its work counted.
pub fn identical(left: &Value, right: &Value, steps: &mut Steps) -> Result<bool, Undecided> {
    steps.spend(1)?;
    match (left, right) {
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            all(left.iter().zip(right), |(left, right)| {
                identical(left, right, steps)
            })
        }
        (Value::Object(left), Value::Object(right)) if left.len() == right.len() => {
            all(left, |(name, left)| {
                steps.spend_on_text(name)?;
                match right.get(name) {
                    Some(right) => identical(left, right, steps),
                    None => Ok(false),
                }
            })
        }
        (Value::String(left), Value::String(right)) if left.len() == right.len() => {
            steps.spend_on_text(left)?;
            Ok(left == right)
        }
        _ => Ok(left == right),
    }
}
