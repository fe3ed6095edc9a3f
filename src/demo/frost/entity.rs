//! What names an entity.

use std::fmt;

use serde_json::{Value, json};

use super::kind::Kind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id {
    Number(i64),
    Text(String),
}

impl Id {
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(Self::Text(text.clone())),
            _ => value.as_i64().map(Self::Number),
        }
    }

    /// Reads `7` or `'a'`.
    pub fn from_literal(literal: &str) -> Option<Self> {
        let Some(quoted) = literal.strip_prefix('\'') else {
            return literal.parse().ok().map(Self::Number);
        };
        Some(Self::Text(quoted.strip_suffix('\'')?.replace("''", "'")))
    }

    pub fn json(&self) -> Value {
        match self {
            Self::Number(number) => json!(number),
            Self::Text(text) => json!(text),
        }
    }
}

/// As in a path or a filter.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entity {
    pub kind: Kind,
    pub id: Id,
}

impl Entity {
    pub fn new(kind: Kind, id: &Id) -> Self {
        Self {
            kind,
            id: id.clone(),
        }
    }

    /// What links another entity's body to this one.
    pub fn reference(&self) -> Value {
        json!({"@iot.id": self.id.json()})
    }
}

/// Its path, such as `Datastreams(7)`.
impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.kind.plural(), self.id)
    }
}
