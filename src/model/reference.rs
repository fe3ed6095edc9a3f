//! How the log holds a feed's event: not as a copy, but as the place of the Observation and the
//! digest of its Datastream's metadata. Neither ever changes, so every read gives the same bytes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::event::{NewEvent, Position};
use crate::model::sensorthings::{Entity, StreamKind, Version};
use crate::model::topic::TopicKey;

pub const CONTENT_TYPE: &str = "reference";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub observation: Position,
    pub metadata: i64,
    /// About the size of the two together, so that a page can be cut before they are read.
    pub bytes: u32,
}

impl Reference {
    pub fn event(self, feed: &TopicKey) -> NewEvent {
        let parts = [
            &self.observation.0.to_be_bytes()[..],
            &self.metadata.to_be_bytes(),
            &self.bytes.to_be_bytes(),
        ];
        let mut event = NewEvent::new(feed.clone(), parts.concat().into());
        event.content_type = Some(CONTENT_TYPE.into());
        event
    }

    /// `None` for an event that is whole.
    pub fn of(event: &NewEvent) -> Option<Self> {
        if !event.topic.is_feed() || event.content_type.as_deref() != Some(CONTENT_TYPE) {
            return None;
        }
        let (observation, rest) = event.payload.split_first_chunk()?;
        let (metadata, rest) = rest.split_first_chunk()?;
        Some(Self {
            observation: Position(i64::from_be_bytes(*observation)),
            metadata: i64::from_be_bytes(*metadata),
            bytes: u32::from_be_bytes(*rest.first_chunk()?),
        })
    }
}

/// An object with its Datastream in the shape of `$expand`. `metadata` is that member, with its
/// name. `None` if the JSON is no object.
pub fn attach(object: &[u8], metadata: &[u8]) -> Option<Bytes> {
    let json = without_stream(object)?;
    let open = &json[..json.len() - 1];
    let comma: &[u8] = if open.len() > 1 { b"," } else { b"" };
    Some([open, comma, metadata, b"}"].concat().into())
}

/// `None` if the JSON is no object.
pub fn without_stream(object: &[u8]) -> Option<Bytes> {
    // The version only matters for reading ids.
    let mut entity = Entity::parse(Version::V1_1, object)?;
    for kind in StreamKind::ALL {
        entity.remove(kind.relation());
    }
    Some(entity.to_json())
}
