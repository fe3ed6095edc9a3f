//! What became of POSTs, as spans of positions.

use super::change::Changes;
use super::event::Position;
use super::subscription::SubscriptionId;
use super::time::Timestamp;
use super::topic::TopicKey;

/// One or more POSTs. They had each event from `first` to `last` that is for the subscription,
/// unless an earlier attempt had delivered it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub at: Timestamp,
    pub first: Position,
    pub last: Position,
    /// `None` if the callback accepted them.
    pub error: Option<String>,
}

/// In place of an error.
const DISCARDED: &str = "discarded";

impl Attempt {
    /// The end of a set-aside event that was given up.
    pub fn discard(position: Position, at: Timestamp) -> Self {
        Self {
            at,
            first: position,
            last: position,
            error: Some(DISCARDED.to_owned()),
        }
    }

    pub fn is_discard(&self) -> bool {
        self.error.as_deref() == Some(DISCARDED)
    }

    pub fn covers(&self, position: Position) -> bool {
        (self.first..=self.last).contains(&position)
    }
}

/// Stands for the topic of a subscription without a filter. Once the subscription has
/// ended, nothing else says which events of a span were for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicTag(pub u32);

impl TopicTag {
    /// For a subscription with a filter.
    pub const FILTERED: Self = Self(0);

    pub fn of(topic: &TopicKey) -> Self {
        Self((topic.hash64() as u32).max(1))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaggedAttempt {
    pub subscription: SubscriptionId,
    pub topic: TopicTag,
    /// What it asked for at the time, which a renewal can change.
    pub changes: Changes,
    pub attempt: Attempt,
}
