//! What an event is a version of.

use sha2::{Digest, Sha256};

use super::event::Event;
use super::sensorthings::{Entity, EntityId, Stream, Version};

/// Among the events of one topic: an entity, or for a notice the state of its Datastream. It is a
/// hash that can be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subject(pub i64);

impl Subject {
    /// For all events of a topic that is one thing.
    pub const TOPIC: Self = Self(0);

    /// `None` if it names none.
    pub fn of(event: &Event) -> Option<Self> {
        if event.topic.is_hosted() {
            return None;
        }
        let entity = Entity::parse(Version::V1_1, &event.payload)?;
        let mut id_members = Version::ALL.into_iter().map(Version::id_member);
        let name = match id_members.find_map(|name| EntityId::from_json(entity.member(name)?)) {
            Some(id) => id.to_string(),
            None => stream_of_notice(event, &entity)?.to_string(),
        };
        let digest = Sha256::digest(name);
        Some(Self(i64::from_be_bytes(*digest.first_chunk()?)))
    }
}

fn stream_of_notice(event: &Event, notice: &Entity) -> Option<Stream> {
    let is_notice =
        event.topic.is_feed() && event.change.is_none() && notice.member("event").is_some();
    Stream::of(notice).filter(|_| is_notice)
}
