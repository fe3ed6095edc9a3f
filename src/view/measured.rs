//! RQL as a feed reads it: over an Observation, whose result is a measurement.
//!
//! A comparison that cannot be made is neither true nor false. As in SQL, the rest of the rule may
//! still decide.

use std::borrow::Cow;

use serde_json::{Number, Value};

use super::path::{Path, Picked};
use super::predicate::{Comparison, Predicate, Relation};
use super::rql::{self, Operands, SyntaxError};
use super::steps::{Steps, Undecided};
use super::values;
use crate::model::doubt::Doubt;
use crate::model::sensorthings::StreamKind;

const RESULT: &str = "result";
const PREVIOUS: &str = "previous";
const RATE: &str = "rate";

/// The part of a result that a rule means, unless it names an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Whole,
    Index(usize),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Doubt(Doubt),
    /// There is no earlier value to compare with.
    First,
}

impl From<Undecided> for Open {
    fn from(_: Undecided) -> Self {
        Self::Doubt(Doubt::TooComplex)
    }
}

type Truth = Result<bool, Open>;

pub struct Subject<'s> {
    pub observation: &'s Value,
    /// An object with the Datastream or the MultiDatastream under that name.
    pub described: &'s Value,
    pub component: Component,
    /// With the hours since.
    pub previous: Option<(&'s Value, f64)>,
}

pub struct Rule {
    predicate: Predicate,
    paths: Vec<Path>,
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let predicate = rql::parse_with(text, Operands::PathsToo)?;
        let paths = predicate.paths();
        Ok(Self { predicate, paths })
    }

    /// About the most steps that it can take for each byte of an event.
    pub fn weight(&self) -> usize {
        self.predicate.weight()
    }

    pub fn names_metadata(&self) -> bool {
        self.paths.iter().any(is_of_stream)
    }

    /// Copies what it names of a Datastream or a MultiDatastream.
    pub fn copy_named(&self, stream: &Value, to: &mut Value) {
        for path in self.paths.iter().filter(|path| is_of_stream(path)) {
            path.below_root().copy(stream, to);
        }
    }

    pub fn looks_back(&self) -> bool {
        self.paths
            .iter()
            .any(|path| [PREVIOUS, RATE].contains(&path.root()))
    }

    /// The members that it needs of the Observation before.
    pub fn members_of_previous(&self) -> impl Iterator<Item = String> {
        let of_previous = self.paths.iter().filter(|path| path.root() == PREVIOUS);
        let named = of_previous.map(|path| path.below_root().root().to_owned());
        named.chain([RESULT.to_owned()])
    }

    pub fn holds(&self, subject: &Subject<'_>, steps: &mut Steps) -> Truth {
        subject.judge(&self.predicate, steps)
    }
}

fn is_of_stream(path: &Path) -> bool {
    StreamKind::ALL
        .map(StreamKind::relation)
        .contains(&path.root())
}

/// For an array, whether any of it is a value.
pub fn is_value(result: &Value) -> bool {
    match result {
        Value::Null => false,
        Value::String(text) => !(text.trim().is_empty() || text.trim().eq_ignore_ascii_case("nan")),
        Value::Array(items) => items.iter().any(is_value),
        _ => true,
    }
}

fn number(value: &Value) -> Option<Value> {
    if value.is_number() {
        return Some(value.clone());
    }
    let text = values::text(value)?.trim();
    let as_float = || Number::from_f64(text.parse().ok()?);
    Some(text.parse().ok().or_else(as_float)?.into())
}

/// `decisive` as soon as one part is. Otherwise open if one is.
fn combine<T>(parts: &[T], decisive: bool, mut judge: impl FnMut(&T) -> Truth) -> Truth {
    let mut truth = Ok(!decisive);
    for part in parts {
        match judge(part) {
            Ok(holds) if holds == decisive => return Ok(decisive),
            Err(open) if !matches!(truth, Err(Open::Doubt(_))) => truth = Err(open),
            _ => {}
        }
    }
    truth
}

fn pick<'v>(path: &Path, root: &'v Value, steps: &mut Steps) -> Result<&'v Value, Open> {
    Ok(match path.pick(root, steps)? {
        Some(Picked::One(value)) => value,
        Some(Picked::Several(values)) if values.len() == 1 => values[0],
        _ => &Value::Null,
    })
}

impl<'s> Subject<'s> {
    fn judge(&self, predicate: &Predicate, steps: &mut Steps) -> Truth {
        steps.spend(1)?;
        match predicate {
            Predicate::All(parts) => combine(parts, false, |part| self.judge(part, steps)),
            Predicate::Any(parts) => combine(parts, true, |part| self.judge(part, steps)),
            Predicate::Not(part) => Ok(!self.judge(part, steps)?),
            Predicate::Exists(path) => match self.locate(path) {
                Ok((root, path)) => Ok(path.any(root, steps, |_, _| Ok(true))?),
                Err(_) => Ok(false),
            },
            Predicate::Compare(path, comparison) => {
                if let Some(measured) = self.measured(path, steps)? {
                    return compare_measured(&measured, comparison, steps);
                }
                let (root, path) = self.locate(path)?;
                Ok(path.any(root, steps, |value, steps| {
                    compare(value, comparison, steps)
                })?)
            }
            Predicate::Relate(left, relation, right) => {
                let (left, right) = (self.operand(left, steps)?, self.operand(right, steps)?);
                relate(&left, *relation, &right, steps)
            }
            Predicate::Contains(_) => Ok(predicate.holds(self.observation, steps)?),
        }
    }

    fn locate<'p>(&self, path: &'p Path) -> Result<(&'s Value, Cow<'p, Path>), Open> {
        Ok(match path.root() {
            PREVIOUS => (
                self.previous.ok_or(Open::First)?.0,
                Cow::Owned(path.below_root()),
            ),
            _ if is_of_stream(path) => (self.described, Cow::Borrowed(path)),
            _ => (self.observation, Cow::Borrowed(path)),
        })
    }

    /// `None` for a path that leads to no result.
    fn measured(&self, path: &Path, steps: &mut Steps) -> Result<Option<Cow<'s, Value>>, Open> {
        let previous = || self.previous.ok_or(Open::First);
        let part = || path.below_root();
        Ok(Some(match path.root() {
            RESULT => Cow::Borrowed(self.result(self.observation, &part(), steps)?),
            PREVIOUS if ["", RESULT].contains(&part().root()) => {
                Cow::Borrowed(self.result(previous()?.0, &part().below_root(), steps)?)
            }
            RATE => {
                let present = self.result(self.observation, &part(), steps)?;
                let present = number(present).ok_or_else(|| doubt_about(present))?;
                let (previous, hours) = previous()?;
                let earlier = number(self.result(previous, &part(), steps)?).ok_or(Open::First)?;
                let change = present
                    .as_f64()
                    .zip(earlier.as_f64())
                    .map(|(to, from)| to - from);
                let rate = change.and_then(|change| Number::from_f64(change / hours));
                Cow::Owned(rate.ok_or(Open::First)?.into())
            }
            _ => return Ok(None),
        }))
    }

    fn result(
        &self,
        observation: &'s Value,
        part: &Path,
        steps: &mut Steps,
    ) -> Result<&'s Value, Open> {
        let result = &observation[RESULT];
        match self.component {
            _ if *part != Path::WHOLE_EVENT => pick(part, result, steps),
            Component::Whole => Ok(result),
            Component::Index(index) => Ok(&result[index]),
            Component::Unknown => Err(Open::Doubt(Doubt::NoComponent)),
        }
    }

    /// Here `Datastream` also stands for a MultiDatastream, so that one rule finds the limits of both.
    fn operand(&self, path: &Path, steps: &mut Steps) -> Result<Cow<'s, Value>, Open> {
        if let Some(measured) = self.measured(path, steps)? {
            return Ok(measured);
        }
        let stream = self.described.as_object().and_then(|it| it.values().next());
        let (root, path) = match stream.filter(|_| is_of_stream(path)) {
            Some(stream) => (stream, Cow::Owned(path.below_root())),
            None => self.locate(path)?,
        };
        Ok(Cow::Borrowed(pick(&path, root, steps)?))
    }
}

fn doubt_about(no_number: &Value) -> Open {
    Open::Doubt(if is_value(no_number) {
        Doubt::NotANumber
    } else {
        Doubt::NoValue
    })
}

/// Text that is a number is compared with numbers as one.
fn compare(value: &Value, comparison: &Comparison, steps: &mut Steps) -> Result<bool, Undecided> {
    let Some(number) = number(value).filter(|_| value.is_string()) else {
        return comparison.holds(value, steps);
    };
    match comparison {
        Comparison::In(_) => {
            Ok(comparison.holds(value, steps)? || comparison.holds(&number, steps)?)
        }
        Comparison::Differs(Value::Number(_)) | Comparison::Order(_, Value::Number(_)) => {
            comparison.holds(&number, steps)
        }
        _ => comparison.holds(value, steps),
    }
}

fn compare_measured(value: &Value, comparison: &Comparison, steps: &mut Steps) -> Truth {
    if let Value::Array(items) = value {
        return combine(items, true, |item| {
            compare_measured(item, comparison, steps)
        });
    }
    let holds = compare(value, comparison, steps)?;
    let needs_number = match comparison {
        // The rule names this very value.
        Comparison::In(_) if holds => return Ok(true),
        Comparison::Differs(_) if !holds => return Ok(false),
        Comparison::In(literals) => literals.are_numbers(),
        Comparison::Order(order, literal) => match (number(value), number(literal)) {
            (Some(value), Some(literal)) => return Ok(order.holds(&value, &literal)),
            (_, literal) => literal.is_some() && !holds_as_huge(value),
        },
        Comparison::Differs(_) | Comparison::Like(_) => false,
    };
    if !is_value(value) || (needs_number && number(value).is_none()) {
        return Err(doubt_about(value));
    }
    Ok(holds)
}

/// A number beyond any float still has an order.
fn holds_as_huge(value: &Value) -> bool {
    !value.is_number() && values::compare(value, &0.into()).is_some()
}

fn relate(left: &Value, relation: Relation, right: &Value, steps: &mut Steps) -> Truth {
    let no_limit = Err(Open::Doubt(Doubt::NoLimit));
    match (number(left), number(right), relation) {
        _ if !is_value(left) => Err(doubt_about(left)),
        _ if !is_value(right) => no_limit,
        (Some(left), Some(right), _) => holds(&left, relation, &right, steps),
        (None, Some(_), _) => Err(doubt_about(left)),
        (Some(_), None, Relation::Order(_)) => no_limit,
        _ => holds(left, relation, right, steps),
    }
}

fn holds(left: &Value, relation: Relation, right: &Value, steps: &mut Steps) -> Truth {
    Ok(match relation {
        Relation::Equal => values::equal(left, right, steps)?,
        Relation::Differs => !values::equal(left, right, steps)?,
        Relation::Order(order) => order.holds(left, right),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judge(rule: &str, result: Value, component: Component) -> Truth {
        let subject = Subject {
            observation: &json!({"result": result, "resultQuality": "good"}),
            described: &json!({"MultiDatastream": {"properties": {"limit": "3.5", "note": "high"}}}),
            component,
            previous: Some((&json!({"result": "2"}), 0.5)),
        };
        Rule::parse(rule)
            .unwrap()
            .holds(&subject, &mut Steps::new(1000))
    }

    fn doubt(doubt: Doubt) -> Truth {
        Err(Open::Doubt(doubt))
    }

    #[test]
    fn results_are_read_as_measurements() {
        for (rule, result, expected) in [
            ("gt(result,3)", json!(" 26.6"), Ok(true)),
            ("gt(result,'3')", json!("10"), Ok(true)),
            ("ne(result,4)", json!("4.0"), Ok(false)),
            ("gt(result,3)", json!([1, 4]), Ok(true)),
            ("not(gt(result,3))", json!(null), doubt(Doubt::NoValue)),
            ("lt(result,3)", json!("NaN"), doubt(Doubt::NoValue)),
            ("ne(result,'ok')", json!(""), doubt(Doubt::NoValue)),
            ("eq(result,null)", json!(null), Ok(true)),
            ("gt(result,3)", json!("3,5"), doubt(Doubt::NotANumber)),
            ("gt(result,3)", json!("inf"), doubt(Doubt::NotANumber)),
            ("eq(result,'open')", json!("closed"), Ok(false)),
            (
                "or(gt(result,3),eq(resultQuality,'good'))",
                json!(null),
                Ok(true),
            ),
            (
                "and(gt(result,3),eq(parameters/a,1))",
                json!(null),
                Ok(false),
            ),
            ("gt(result,Datastream/properties/limit)", json!(4), Ok(true)),
            (
                "gt(result,Datastream/properties/other)",
                json!(4),
                doubt(Doubt::NoLimit),
            ),
            (
                "gt(result,Datastream/properties/note)",
                json!(4),
                doubt(Doubt::NoLimit),
            ),
            ("eq(result,previous)", json!(2.0), Ok(true)),
            ("gt(result,previous/result)", json!(1), Ok(false)),
            ("eq(rate,4)", json!("4"), Ok(true)),
        ] {
            assert_eq!(
                judge(rule, result.clone(), Component::Whole),
                expected,
                "{rule} of {result}"
            );
        }
    }

    #[test]
    fn a_component_is_the_selected_one_or_named_and_never_guessed() {
        let level_and_volts = || json!([1, 12.6]);
        assert_eq!(
            judge("gt(result,3)", level_and_volts(), Component::Index(0)),
            Ok(false)
        );
        assert_eq!(
            judge("gt(result/1,3)", level_and_volts(), Component::Unknown),
            Ok(true)
        );
        let unknown = judge("gt(result,3)", level_and_volts(), Component::Unknown);
        assert_eq!(unknown, doubt(Doubt::NoComponent));
    }

    #[test]
    fn a_word_without_quotes_is_no_path() {
        assert!(Rule::parse("eq(result,open)").is_err());
    }
}
