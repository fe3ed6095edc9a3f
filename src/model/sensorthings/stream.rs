//! A Datastream or a MultiDatastream.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::entity::Entity;
use super::id::EntityId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StreamKind {
    Datastream,
    MultiDatastream,
}

impl StreamKind {
    pub const ALL: [Self; 2] = [Self::Datastream, Self::MultiDatastream];

    /// Its name in an Observation.
    pub fn relation(self) -> &'static str {
        match self {
            Self::Datastream => "Datastream",
            Self::MultiDatastream => "MultiDatastream",
        }
    }

    pub fn set(self) -> &'static str {
        match self {
            Self::Datastream => "Datastreams",
            Self::MultiDatastream => "MultiDatastreams",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stream {
    pub kind: StreamKind,
    pub id: EntityId,
}

impl Stream {
    /// From an Observation in which it is expanded.
    pub fn of(observation: &Entity<'_>) -> Option<Self> {
        StreamKind::ALL.into_iter().find_map(|kind| {
            let id = observation.related_ids(kind.relation()).pop()?;
            Some(Self { kind, id })
        })
    }

    /// The one whose Observations a topic's URL names.
    pub fn in_topic(url: &str) -> Option<Self> {
        let resource = percent_encoding::percent_decode_str(url.split('?').next()?);
        let resource = resource.decode_utf8().ok()?;
        let parent = resource
            .trim_end_matches('/')
            .strip_suffix("/Observations")?;
        let starts = ["/Datastreams(", "/MultiDatastreams("].map(|set| parent.rfind(set));
        Self::parse(&parent[starts.into_iter().max()?? + 1..])
    }

    /// The reverse of its `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        let (set, literal) = text.strip_suffix(')')?.split_once('(')?;
        Some(Self {
            kind: StreamKind::ALL.into_iter().find(|kind| kind.set() == set)?,
            id: EntityId::from_literal(literal)?,
        })
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.kind.set(), self.id)
    }
}

impl Serialize for Stream {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Stream {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| D::Error::custom("expected a Datastream with its id"))
    }
}
