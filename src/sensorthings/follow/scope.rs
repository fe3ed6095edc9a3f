//! Whose entities a ledger has.
//!
//! One Datastream of a busy publisher must not cost a listing of all. So a few parents are asked for
//! by name. The list only grows, which lets a block say with one number whom it was read for.

use serde::{Deserialize, Serialize};

use crate::model::sensorthings::{EntityId, Stream, StreamKind};

/// What naming parents may add to a request, and what each takes besides its id.
const MOST_NAMED_BYTES: usize = 1500;
const BYTES_PER_NAME: usize = 21;

/// What routes an entity to a topic: its Datastream, its Thing, or itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parent {
    Of(EntityId),
    MultiDatastream(EntityId),
}

impl From<Stream> for Parent {
    fn from(stream: Stream) -> Self {
        match stream.kind {
            StreamKind::Datastream => Self::Of(stream.id),
            StreamKind::MultiDatastream => Self::MultiDatastream(stream.id),
        }
    }
}

impl Parent {
    pub fn id(&self) -> &EntityId {
        let (Self::Of(id) | Self::MultiDatastream(id)) = self;
        id
    }

    /// For that of an Observation.
    pub fn to_stream(&self) -> Stream {
        let kind = match self {
            Self::Of(_) => StreamKind::Datastream,
            Self::MultiDatastream(_) => StreamKind::MultiDatastream,
        };
        let id = self.id().clone();
        Stream { kind, id }
    }
}

/// Whether one request can name them all.
pub fn can_be_named(parents: &[Parent]) -> bool {
    let mut bytes = 0;
    parents.iter().all(|parent| {
        bytes += parent.id().to_string().len() + BYTES_PER_NAME;
        bytes <= MOST_NAMED_BYTES && matches!(parent, Parent::Of(_))
    })
}

/// How many of a scope's parents something covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level(pub u32);

impl Level {
    pub const UNSEEN: Self = Self(0);
    pub const ALL: Self = Self(u32::MAX);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    named: Vec<Parent>,
    has_all: bool,
}

impl Scope {
    pub fn level(&self) -> Level {
        match self.has_all {
            true => Level::ALL,
            false => Level(self.named.len() as u32),
        }
    }

    /// For a topic of that parent, or of all.
    pub fn include(&mut self, parent: Option<&Parent>) {
        match parent {
            _ if self.has_all => {}
            Some(parent) if self.named.contains(parent) => {}
            Some(parent) => {
                self.named.push(parent.clone());
                if !can_be_named(&self.named) {
                    self.named.pop();
                    self.has_all = true;
                }
            }
            None => self.has_all = true,
        }
    }

    /// The lowest that covers it.
    pub fn level_of(&self, parent: Option<&Parent>) -> Level {
        let index = self.named.iter().position(|it| Some(it) == parent);
        index.map_or(Level::ALL, |index| Level(index as u32 + 1))
    }

    pub fn covers(&self, level: Level, parents: &[Parent]) -> bool {
        level == Level::ALL || parents.iter().any(|it| self.level_of(Some(it)) <= level)
    }

    /// `None` for all.
    pub fn named_at(&self, level: Level) -> Option<Vec<Parent>> {
        Some(self.named.get(..level.0 as usize)?.to_vec())
    }
}
