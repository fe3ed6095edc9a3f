//! The demo's part of `$filter`: comparisons of a property with a literal, and the two functions
//! that the front page uses, joined by `and`, `or` and `not`.

use std::cmp::Ordering;

use super::entity::{Entity, Kind};
use crate::model::time::Timestamp;
use crate::sensorthings::odata::{Expression, Literal, Operator};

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
    pub fn of(kind: Kind, expression: &Expression) -> Option<Self> {
        let each = |operands: &[Expression]| operands.iter().map(|it| Self::of(kind, it)).collect();
        match expression {
            Expression::Group(inner) => Self::of(kind, inner),
            Expression::Or(operands) => Option::map(each(operands), Self::Any),
            Expression::And(operands) => Option::map(each(operands), Self::All),
            Expression::Not(inner) => Some(Self::Not(Box::new(Self::of(kind, inner)?))),
            Expression::Binary(left, operator, right) => {
                Self::comparison(Property::of_member(kind, left)?, *operator, right)
            }
            Expression::Call(name, arguments) => match (name.as_str(), arguments.as_slice()) {
                ("substringof", [text, within]) => Self::contains(kind, text, within),
                ("st_within", [place, area]) => Self::within(place, area),
                _ => None,
            },
            _ => None,
        }
    }

    fn comparison(property: Property, operator: Operator, value: &Expression) -> Option<Self> {
        let accepted: &[Ordering] = match operator {
            Operator::Eq => &[Ordering::Equal],
            Operator::Ne => &[Ordering::Less, Ordering::Greater],
            Operator::Gt => &[Ordering::Greater],
            Operator::Ge => &[Ordering::Greater, Ordering::Equal],
            Operator::Lt => &[Ordering::Less],
            Operator::Le => &[Ordering::Less, Ordering::Equal],
            _ => return None,
        };
        Some(Self::Comparison {
            property,
            accepted,
            literal: property.scalar(value)?,
        })
    }

    fn contains(kind: Kind, text: &Expression, within: &Expression) -> Option<Self> {
        let Expression::Call(function, arguments) = within else {
            return None;
        };
        let ("tolower", [member]) = (function.as_str(), arguments.as_slice()) else {
            return None;
        };
        let property = Property::of_member(kind, member)?;
        let Scalar::Text(text) = property.scalar(text)? else {
            return None;
        };
        Some(Self::Contains { property, text })
    }

    fn within(place: &Expression, area: &Expression) -> Option<Self> {
        let Expression::Literal(Literal::Geography(polygon)) = area else {
            return None;
        };
        if place.to_string() != "Thing/Locations/location" {
            return None;
        }
        let ring = polygon
            .strip_prefix("POLYGON")?
            .trim_start()
            .strip_prefix("((")?;
        let corner = |text: &str| {
            let (x, y) = text.trim().split_once(' ')?;
            Some([x.parse().ok()?, y.trim().parse().ok()?])
        };
        let corners = ring.strip_suffix("))")?.split(',').map(corner);
        corners.collect::<Option<_>>().map(Self::Within)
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
    fn of_member(kind: Kind, member: &Expression) -> Option<Self> {
        match (kind, member.to_string().as_str()) {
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
    fn scalar(self, value: &Expression) -> Option<Scalar> {
        let Expression::Literal(literal) = value else {
            return None;
        };
        match (self, literal) {
            (Self::Id | Self::Result | Self::DatastreamId, Literal::Number(digits)) => {
                digits.parse().ok().map(Scalar::Number)
            }
            (Self::PhenomenonTime, Literal::Time(time)) => time.parse().ok().map(Scalar::Time),
            (
                Self::Name | Self::ThingName | Self::ObservedPropertyName | Self::District,
                Literal::Text(text),
            ) => Some(Scalar::Text(text.clone())),
            _ => None,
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
