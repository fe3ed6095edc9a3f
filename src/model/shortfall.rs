//! What a reader asked for with `since`, and the hub does not hold.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::event::Gap;
use super::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortfall {
    /// Reading the log meets this gap by itself.
    Trimmed(Gap),
    /// The hub stores a publisher's topic only while it has a reader.
    NotCollected {
        before: Timestamp,
        /// `None` if the log had no event of any topic in that time.
        gap: Option<Gap>,
    },
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("hub.since lies before what the hub holds: ")?;
        match self {
            Self::Trimmed(gap) => write!(f, "retention has trimmed events among positions {gap}")?,
            Self::NotCollected { before, .. } => {
                write!(
                    f,
                    "it has collected this topic without a break only since {before}"
                )?;
            }
        }
        f.write_str(". A SensorThings publisher's earlier Observations come with hub.history.")
    }
}
