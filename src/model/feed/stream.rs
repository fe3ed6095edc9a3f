//! A Datastream or a MultiDatastream, and the topic from which feeds learn whose an Observation is.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::sensorthings::{Entity, EntityId, Path, Version};
use crate::model::topic::{Root, TopicKey};

const DATASTREAM_ID: &str = "Datastream($select=id)";
const EITHER_ID: &str = "Datastream($select=id),MultiDatastream($select=id)";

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

/// What a publisher's API has, as far as feeds need to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub version: Version,
    /// They are an extension, and a server without it refuses every query that names them.
    pub has_multi_datastreams: bool,
}

impl Layout {
    /// The newer first. Version 2.0 has another data model.
    pub const VERSIONS: [Version; 2] = [Version::V1_1, Version::V1_0];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::VERSIONS.into_iter().flat_map(|version| {
            [false, true].map(|has_multi_datastreams| Self {
                version,
                has_multi_datastreams,
            })
        })
    }

    pub fn kinds(self) -> &'static [StreamKind] {
        if self.has_multi_datastreams {
            &StreamKind::ALL
        } else {
            &[StreamKind::Datastream]
        }
    }

    /// The `$expand` with which an Observation says whose it is.
    pub fn expansion(self) -> &'static str {
        if self.has_multi_datastreams {
            EITHER_ID
        } else {
            DATASTREAM_ID
        }
    }

    /// The one topic that all of a publisher's feeds read. A default FROST publishes on it.
    pub fn source(self, publisher: &Root) -> TopicKey {
        let version = self.version.as_str();
        publisher.join(&format!(
            "{version}/Observations?$expand={}",
            self.expansion()
        ))
    }

    pub fn is_source(path: &Path) -> bool {
        let expansion = path.expand.as_deref();
        path.segments.len() == 1
            && path.is_observations()
            && matches!(expansion, Some(DATASTREAM_ID | EITHER_ID))
            && path.filter.is_none()
            && path.select.is_none()
    }
}
