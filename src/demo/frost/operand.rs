//! What a filter compares and an order sorts by: literals, and paths to properties.

use std::cmp::Ordering;

use serde_json::{Number, Value};

use super::dialect::{Dialect, Refusal};
use super::entity::{Entity, Id};
use super::kind::{Kind, is_time};
use super::period::Period;
use super::tables::Tables;

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Null,
    Boolean(bool),
    Number(Number),
    Text(String),
    Time(Period),
}

impl Scalar {
    pub fn from_literal(literal: &str) -> Option<Self> {
        if let Some(id) = Id::from_literal(literal) {
            return Some(Self::from_json(&id.json()));
        }
        if let Some(period) = Period::parse(literal) {
            return Some(Self::Time(period));
        }
        let value = serde_json::from_str(literal).ok()?;
        Some(Self::from_json(&value))
    }

    fn from_json(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(boolean) => Self::Boolean(*boolean),
            Value::Number(number) => Self::Number(number.clone()),
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(_) | Value::Object(_) => Self::Text(value.to_string()),
        }
    }

    pub fn as_id(&self) -> Option<Id> {
        match self {
            Self::Number(number) => number.as_i64().map(Id::Number),
            Self::Text(text) => Some(Id::Text(text.clone())),
            _ => None,
        }
    }

    /// `None` if they are of different types, or null.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Boolean(one), Self::Boolean(other)) => Some(one.cmp(other)),
            (Self::Text(one), Self::Text(other)) => Some(one.cmp(other)),
            (Self::Time(one), Self::Time(other)) => Some(one.cmp(other)),
            (Self::Number(one), Self::Number(other)) => match (one.as_i64(), other.as_i64()) {
                (Some(one), Some(other)) => Some(one.cmp(&other)),
                _ => one.as_f64().partial_cmp(&other.as_f64()),
            },
            _ => None,
        }
    }

    /// A total order, with nulls last as in Postgres.
    pub fn sort_order(&self, other: &Self) -> Ordering {
        let by_type = self.rank().cmp(&other.rank());
        self.compare(other).unwrap_or(by_type)
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Number(_) => 0,
            Self::Text(_) => 1,
            Self::Boolean(_) => 2,
            Self::Time(_) => 3,
            Self::Null => 4,
        }
    }
}

/// Such as `result`, `Datastream/Thing/id` or `properties/owner`.
#[derive(Clone, Debug)]
pub struct PropertyPath {
    /// The kinds that it passes through.
    pub through: Vec<Kind>,
    pub property: &'static str,
    /// The way into the property's value.
    keys: Vec<String>,
}

impl PropertyPath {
    pub fn own(property: &'static str) -> Self {
        Self {
            through: Vec::new(),
            property,
            keys: Vec::new(),
        }
    }

    pub fn parse(text: &str, start: Kind, dialect: &Dialect) -> Result<Self, Refusal> {
        let mut kind = start;
        let mut through = Vec::new();
        let mut names = text.split('/');
        while let Some(name) = names.next() {
            if let Some(relation) = dialect.relation(kind, name) {
                kind = relation.target();
                through.push(kind);
                continue;
            }
            let property = if dialect.is_id(name) {
                Some("id")
            } else {
                kind.properties().find(|known| *known == name)
            };
            let Some(property) = property else {
                let kind = kind.singular();
                let message = format!("Could not place {name} under type {kind} after null");
                return Err(Refusal::BadRequest(message));
            };
            return Ok(Self {
                through,
                property,
                keys: names.map(str::to_owned).collect(),
            });
        }
        Err(Refusal::invalid_query(text))
    }

    pub fn is_own_id(&self) -> bool {
        self.through.is_empty() && self.property == "id"
    }

    /// One for each entity that the path leads to, or a null if it leads to none.
    pub fn values(&self, entity: &Entity, tables: &Tables) -> Vec<Scalar> {
        let mut reached = vec![entity.clone()];
        for kind in &self.through {
            let linked = reached.iter().flat_map(|it| tables.linked(it, *kind));
            reached = linked.collect();
        }
        if reached.is_empty() {
            return vec![Scalar::Null];
        }
        reached.iter().map(|it| self.value(it, tables)).collect()
    }

    fn value(&self, entity: &Entity, tables: &Tables) -> Scalar {
        if self.property == "id" {
            return Scalar::from_json(&entity.id.json());
        }
        let Some(mut value) = tables.property(entity, self.property) else {
            return Scalar::Null;
        };
        if is_time(self.property) {
            let period = value.as_str().and_then(Period::parse).unwrap();
            return Scalar::Time(match self.keys.first().map(String::as_str) {
                Some("start") => Period::instant(period.start),
                Some("end") => Period::instant(period.end),
                _ => period,
            });
        }
        for key in &self.keys {
            value = &value[key];
        }
        Scalar::from_json(value)
    }
}
