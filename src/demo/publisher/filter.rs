//! The demo's part of `$filter`: comparisons of a property with a literal, and the two functions
//! that the front page uses, joined by `and`, `or` and `not`.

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
    LazyLock::new(|| Regex::new(r"'(?:[^']|'')*'|[^\s(),']+|\S").expect("the pattern is valid"));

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
    /// `substringof('text', tolower(property))`
    Contains {
        property: Property,
        text: String,
    },
    /// `st_within(Thing/Locations/location, geography'POLYGON((…))')`, with its corners.
    Within(Vec<[f64; 2]>),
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
            Self::Contains { property, text } => match property.of(entity) {
                Some(Scalar::Text(value)) => value.to_lowercase().contains(text),
                _ => false,
            },
            Self::Within(corners) => match entity {
                Entity::Datastream(it) => encloses(corners, it.thing.longitude, it.thing.latitude),
                _ => false,
            },
        }
    }
}

/// A ray from a point inside crosses the edges an odd number of times.
fn encloses(corners: &[[f64; 2]], x: f64, y: f64) -> bool {
    let crosses = |edge: &&[[f64; 2]]| {
        let ([x1, y1], [x2, y2]) = (edge[0], edge[1]);
        (y1 > y) != (y2 > y) && x < x1 + (x2 - x1) * (y - y1) / (y2 - y1)
    };
    corners.windows(2).filter(crosses).count() % 2 == 1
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
        if self.take("substringof") {
            return self.contains();
        }
        if self.take("st_within") {
            return self.within();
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

    fn contains(&mut self) -> Option<Filter> {
        let tokens: Vec<_> = self.tokens.by_ref().take(8).collect();
        let ["(", literal, ",", "tolower", "(", path, ")", ")"] = tokens[..] else {
            return None;
        };
        let property = Property::parse(self.kind, path)?;
        let Scalar::Text(text) = property.parse_literal(literal)? else {
            return None;
        };
        Some(Filter::Contains { property, text })
    }

    fn within(&mut self) -> Option<Filter> {
        let tokens: Vec<_> = self.tokens.by_ref().take(6).collect();
        let [
            "(",
            "Thing/Locations/location",
            ",",
            "geography",
            polygon,
            ")",
        ] = tokens[..]
        else {
            return None;
        };
        let ring = polygon
            .strip_prefix("'POLYGON")?
            .trim_start()
            .strip_prefix("((")?;
        let corner = |text: &str| {
            let (x, y) = text.trim().split_once(' ')?;
            Some([x.parse().ok()?, y.trim().parse().ok()?])
        };
        let corners = ring.strip_suffix("))'")?.split(',').map(corner);
        corners.collect::<Option<_>>().map(Filter::Within)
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
