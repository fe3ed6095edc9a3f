//! An entity's id.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A longer one would not fit an index entry, and counts as no id.
const MAX_TEXT_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum EntityId {
    Number(i64),
    /// A UUID, or any other text.
    Text(Arc<str>),
}

impl EntityId {
    /// From the JSON of an id member.
    pub fn from_json(json: &str) -> Option<Self> {
        if let Ok(number) = json.parse() {
            return Some(Self::Number(number));
        }
        Self::from_text(serde_json::from_str(json).ok()?)
    }

    /// From what stands between a path's parentheses.
    pub fn from_literal(literal: &str) -> Option<Self> {
        if let Ok(number) = literal.parse() {
            return Some(Self::Number(number));
        }
        let quoted = literal.strip_prefix('\'')?.strip_suffix('\'')?;
        Self::from_text(quoted.replace("''", "'"))
    }

    fn from_text(text: String) -> Option<Self> {
        if text.is_empty() || text.len() > MAX_TEXT_BYTES || text.contains('\0') {
            return None;
        }
        Some(Self::Text(text.into()))
    }

    pub fn number(&self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(_) => None,
        }
    }
}

/// As an OData literal, which is not yet escaped for a URL.
impl fmt::Display for EntityId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
        }
    }
}
