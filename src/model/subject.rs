//! What an event is a version of.

use sha2::{Digest, Sha256};

use super::event::Event;
use super::sensorthings::{Entity, EntityId, Stream, Version};
use super::word::word_enum;

word_enum! {
    NoticeKind {
        Raised = "raised",
        Cleared = "cleared",
        Silent = "silent",
        Resumed = "resumed",
    }
}

/// Among the events of one topic: an entity, or for a notice its Datastream's alarm or its
/// silence. It is a hash that can be stored.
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
            None if event.topic.is_feed() => state_told_by(&entity)?,
            None => return None,
        };
        let digest = Sha256::digest(name);
        Some(Self(i64::from_be_bytes(*digest.first_chunk()?)))
    }
}

fn state_told_by(notice: &Entity) -> Option<String> {
    let state = match serde_json::from_str(notice.member("event")?).ok()? {
        NoticeKind::Raised | NoticeKind::Cleared => "alarm",
        NoticeKind::Silent | NoticeKind::Resumed => "silence",
    };
    Some(format!("{state} of {}", Stream::of(notice)?))
}
