//! An instant or an interval.

use std::fmt;

use jiff::Timestamp;

/// An instant ends when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Period {
    pub fn instant(at: Timestamp) -> Self {
        Self { start: at, end: at }
    }

    /// In whole milliseconds, as FROST keeps it.
    pub fn now() -> Self {
        let milliseconds = Timestamp::now().as_millisecond();
        Self::instant(Timestamp::from_millisecond(milliseconds).unwrap())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (start, end) = text.split_once('/').unwrap_or((text, text));
        Some(Self {
            start: start.parse().ok()?,
            end: end.parse().ok()?,
        })
    }

    pub fn spanning(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    /// With both ends, even if they are the same.
    pub fn as_interval(self) -> String {
        format!("{}/{}", self.start, self.end)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.start == self.end {
            write!(f, "{}", self.start)
        } else {
            f.write_str(&self.as_interval())
        }
    }
}
