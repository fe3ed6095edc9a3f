//! When an Observation was made, with every digit that its publisher has.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::time::{BadTime, ExactTime};

/// An instant is an interval without length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "String")]
pub struct PhenomenonTime {
    pub start: ExactTime,
    pub end: ExactTime,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Text(String),
    /// As in SensorThings 2.0.
    Object {
        start: String,
        end: Option<String>,
    },
}

impl PhenomenonTime {
    fn between(start: &str, end: &str) -> Result<Self, BadTime> {
        Ok(Self {
            start: start.parse()?,
            end: end.parse()?,
        })
    }
}

impl FromStr for PhenomenonTime {
    type Err = BadTime;

    fn from_str(text: &str) -> Result<Self, BadTime> {
        let (start, end) = text.split_once('/').unwrap_or((text, text));
        Self::between(start, end)
    }
}

impl TryFrom<Written> for PhenomenonTime {
    type Error = BadTime;

    fn try_from(written: Written) -> Result<Self, BadTime> {
        match written {
            Written::Text(text) => text.parse(),
            Written::Object { start, end } => Self::between(&start, end.as_ref().unwrap_or(&start)),
        }
    }
}

impl fmt::Display for PhenomenonTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.start == self.end {
            return self.start.fmt(f);
        }
        write!(f, "{}/{}", self.start, self.end)
    }
}

impl From<PhenomenonTime> for String {
    fn from(time: PhenomenonTime) -> Self {
        time.to_string()
    }
}
