//! The demo's part of `$filter`: comparisons of a property with a literal, joined by `and`, `or`
//! and `not`.

use std::cmp::Ordering;
use std::iter::Peekable;
use std::sync::LazyLock;
use std::vec::IntoIter;

use regex::Regex;

use super::entity::{Entity, Kind};
use crate::model::time::Timestamp;

/// Of parentheses and `not`. The parser recurses, and must not run out of stack.
const MAX_DEPTH: usize = 32;

/// A string, a word, or any other character by itself.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"'(?:[^']|'')*'|[^\s()']+|\S").expect("the pattern is valid"));

pub enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    Comparison {
        property: Property,
        /// The outcomes for which the operator holds.
        accepted: &'static [Ordering],
        literal: Scalar,
    },
}

impl Filter {
    /// `None` if the demo does not understand it.
    pub fn parse(kind: Kind, text: &str) -> Option<Self> {
        let tokens: Vec<_> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
        let mut parser = Parser {
            kind,
            tokens: tokens.into_iter().peekable(),
        };
        let filter = parser.any(0)?;
        if parser.tokens.next().is_some() {
            return None;
        }
        Some(filter)
    }

    pub fn holds_for(&self, entity: Entity) -> bool {
        match self {
            Self::Any(filters) => filters.iter().any(|filter| filter.holds_for(entity)),
            Self::All(filters) => filters.iter().all(|filter| filter.holds_for(entity)),
            Self::Not(filter) => !filter.holds_for(entity),
            Self::Comparison {
                property,
                accepted,
                literal,
            } => {
                let outcome = property.of(entity).and_then(|value| value.compare(literal));
                outcome.is_some_and(|outcome| accepted.contains(&outcome))
            }
        }
    }
}

pub enum Scalar {
    Number(f64),
    Text(String),
    Time(Timestamp),
}

impl Scalar {
    /// `None` for values of different types.
    fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(left), Self::Number(right)) => left.partial_cmp(right),
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            (Self::Time(left), Self::Time(right)) => Some(left.cmp(right)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Property {
    Id,
    Name,
    ThingName,
    ObservedPropertyName,
    District,
    PhenomenonTime,
    Result,
    DatastreamId,
}

impl Property {
    fn parse(kind: Kind, path: &str) -> Option<Self> {
        match (kind, path) {
            (Kind::Datastream | Kind::Observation, "id") => Some(Self::Id),
            (Kind::Datastream, "name") => Some(Self::Name),
            (Kind::Datastream, "Thing/name") => Some(Self::ThingName),
            (Kind::Datastream, "ObservedProperty/name") => Some(Self::ObservedPropertyName),
            (Kind::Datastream, "properties/district") => Some(Self::District),
            (Kind::Observation, "phenomenonTime") => Some(Self::PhenomenonTime),
            (Kind::Observation, "result") => Some(Self::Result),
            (Kind::Observation, "Datastream/id") => Some(Self::DatastreamId),
            _ => None,
        }
    }

    /// `None` unless the literal has this property's type.
    fn parse_literal(self, token: &str) -> Option<Scalar> {
        match self {
            Self::Id | Self::Result | Self::DatastreamId => token.parse().ok().map(Scalar::Number),
            Self::PhenomenonTime => token.parse().ok().map(Scalar::Time),
            Self::Name | Self::ThingName | Self::ObservedPropertyName | Self::District => {
                let text = token.strip_prefix('\'')?.strip_suffix('\'')?;
                Some(Scalar::Text(text.replace("''", "'")))
            }
        }
    }

    fn of(self, entity: Entity) -> Option<Scalar> {
        let text = |text: &str| Scalar::Text(text.to_owned());
        let value = match (entity, self) {
            (Entity::Datastream(it), Self::Id) => Scalar::Number(it.id.into()),
            (Entity::Datastream(it), Self::Name) => Scalar::Text(it.name()),
            (Entity::Datastream(it), Self::ThingName) => text(it.thing.name),
            (Entity::Datastream(it), Self::ObservedPropertyName) => text(it.property.name),
            (Entity::Datastream(it), Self::District) => text(it.thing.district),
            (Entity::Observation(it), Self::Id) => Scalar::Number(it.id.into()),
            (Entity::Observation(it), Self::PhenomenonTime) => Scalar::Time(it.time),
            (Entity::Observation(it), Self::Result) => Scalar::Number(it.result),
            (Entity::Observation(it), Self::DatastreamId) => {
                Scalar::Number(it.datastream.id.into())
            }
            _ => return None,
        };
        Some(value)
    }
}

/// Has one method for each level of precedence, from the loosest to the tightest.
struct Parser<'t> {
    kind: Kind,
    tokens: Peekable<IntoIter<&'t str>>,
}

impl Parser<'_> {
    fn any(&mut self, depth: usize) -> Option<Filter> {
        let mut filters = vec![self.all(depth)?];
        while self.take("or") {
            filters.push(self.all(depth)?);
        }
        Some(Filter::Any(filters))
    }

    fn all(&mut self, depth: usize) -> Option<Filter> {
        let mut filters = vec![self.term(depth)?];
        while self.take("and") {
            filters.push(self.term(depth)?);
        }
        Some(Filter::All(filters))
    }

    fn term(&mut self, depth: usize) -> Option<Filter> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.take("not") {
            return Some(Filter::Not(Box::new(self.term(depth + 1)?)));
        }
        if !self.take("(") {
            return self.comparison();
        }
        let enclosed = self.any(depth + 1)?;
        if !self.take(")") {
            return None;
        }
        Some(enclosed)
    }

    fn comparison(&mut self) -> Option<Filter> {
        let property = Property::parse(self.kind, self.tokens.next()?)?;
        let accepted: &[Ordering] = match self.tokens.next()? {
            "eq" => &[Ordering::Equal],
            "ne" => &[Ordering::Less, Ordering::Greater],
            "gt" => &[Ordering::Greater],
            "ge" => &[Ordering::Greater, Ordering::Equal],
            "lt" => &[Ordering::Less],
            "le" => &[Ordering::Less, Ordering::Equal],
            _ => return None,
        };
        let literal = property.parse_literal(self.tokens.next()?)?;
        Some(Filter::Comparison {
            property,
            accepted,
            literal,
        })
    }

    /// Moves past the next token if it is this one.
    fn take(&mut self, token: &str) -> bool {
        self.tokens.next_if(|next| *next == token).is_some()
    }
}
