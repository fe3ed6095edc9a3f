//! Places in the log.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A place in the log. The first event is at 1, and positions rise in commit order.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
pub struct Position(pub i64);

impl Position {
    /// Before every event of the log.
    pub const START: Self = Self(0);
    /// After every event.
    pub const END: Self = Self(i64::MAX);
    /// Before every event of a history too.
    pub const BEFORE_HISTORY: Self = Self(-1_000_000_000_000);

    /// A history's events are in no log. They are numbered from one, and placed before it.
    pub fn in_history(number: u64) -> Self {
        Self(Self::BEFORE_HISTORY.0.saturating_add_unsigned(number))
    }

    pub fn is_in_history(self) -> bool {
        self < Self::START
    }

    /// Names the event here, for people.
    pub fn describe(self) -> String {
        if self.is_in_history() {
            format!("row {} of the history", self.0 - Self::BEFORE_HISTORY.0)
        } else {
            format!("the event at position {self}")
        }
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The position that many events later.
    pub fn plus(self, events: usize) -> Self {
        Self(self.0.saturating_add_unsigned(events as u64))
    }

    pub fn minus(self, events: usize) -> Self {
        Self(self.0.saturating_sub_unsigned(events as u64))
    }

    pub fn previous(self) -> Self {
        Self(self.0 - 1)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
