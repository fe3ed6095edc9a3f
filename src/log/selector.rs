//! Which events a reader wants: of which topics, and between which positions.

use crate::model::event::Position;
use crate::model::topic::TopicKey;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Topic(TopicKey),
    /// A topic and all below it, by whole segments.
    Prefix(TopicKey),
}

impl Selector {
    /// What a subscriber of this topic gets. A hosted topic takes in those below it.
    pub fn of(topic: &TopicKey) -> Self {
        if topic.is_hosted() {
            Self::Prefix(topic.clone())
        } else {
            Self::Topic(topic.clone())
        }
    }

    /// What the keys of all its topics begin with.
    pub(super) fn stem(&self) -> &str {
        match self {
            Self::Topic(topic) => topic.as_str(),
            Self::Prefix(prefix) => prefix.as_str().trim_end_matches('/'),
        }
    }

    pub(super) fn takes(&self, topic: &TopicKey) -> bool {
        let rest = topic.as_str().strip_prefix(self.stem());
        match self {
            Self::Topic(_) => rest == Some(""),
            Self::Prefix(_) => rest.is_some_and(|it| it.is_empty() || it.starts_with('/')),
        }
    }
}

/// The positions after one, up to and including another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub after: Position,
    pub through: Position,
}

impl Span {
    pub fn after(after: Position) -> Self {
        Self {
            after,
            through: Position::END,
        }
    }

    pub(super) fn len(self) -> u64 {
        u64::try_from(self.through.0 - self.after.0).unwrap_or(0)
    }

    pub(super) fn contains(self, position: Position) -> bool {
        self.after < position && position <= self.through
    }

    pub(super) fn positions(self) -> impl Iterator<Item = Position> {
        (self.after.0..self.through.0).map(|before| Position(before + 1))
    }

    /// Its part up to a position.
    pub(super) fn until(self, end: Position) -> Self {
        Self {
            after: self.after,
            through: self.through.min(end),
        }
    }

    /// At most that many positions from its start.
    pub(super) fn first(self, positions: usize) -> Self {
        Self {
            after: self.after,
            through: self.through.min(self.after.plus(positions)),
        }
    }

    /// At most that many positions from its end.
    pub(super) fn last(self, positions: usize) -> Self {
        Self {
            after: self.after.max(self.through.minus(positions)),
            through: self.through,
        }
    }
}
