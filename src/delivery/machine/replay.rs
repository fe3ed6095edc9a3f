//! The machine during a replay.
//!
//! A replay ends where it was counted, and passes over what the subscriber has had since. But it
//! puts older versions back, so the later ones among those events have to follow them again.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::protocol::{Note, Turn, Urgency};
use super::{Machine, first_backlog};
use crate::model::change::Change;
use crate::model::event::{Event, Gap, Page, Position};
use crate::model::sensorthings::{Entity, EntityId, Version};
use crate::model::subscription::Subscription;

/// Further ones count as unnamed.
const MOST_ENTITIES: usize = 20_000;

/// What an event is that names no entity and no change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unnamed {
    /// The topic is one thing, such as a property, a document or the state of alarms.
    Version,
    /// It takes the place of no other.
    Occurrence,
}

/// A replay that has events to pass over.
pub struct Replay {
    after_end: Gap,
    /// Hashes of the ids of those that it has sent.
    entities: HashSet<u64>,
    has_sent_unnamed: bool,
    has_sent_delete: bool,
}

impl Replay {
    fn begin(through: Position, rejoins_after: Position) -> Option<Box<Self>> {
        Some(Box::new(Self {
            after_end: Gap::between(through, rejoins_after)?,
            entities: HashSet::new(),
            has_sent_unnamed: false,
            has_sent_delete: false,
        }))
    }

    /// For one that another worker began, which may have sent anything.
    pub fn resume(subscription: &Subscription) -> Option<Box<Self>> {
        let mut replay = Self::begin(subscription.replay_through, subscription.rejoins_after)?;
        replay.has_sent_unnamed = true;
        let changes = subscription.terms.options.changes;
        replay.has_sent_delete = changes.includes(Some(Change::Delete));
        Some(replay)
    }

    fn may_supersede(&self, event: &Event, entity: Option<u64>, unnamed: Unnamed) -> bool {
        if entity.is_some_and(|it| self.entities.contains(&it)) {
            return true;
        }
        let may_be_same = entity.is_none() || self.has_sent_unnamed;
        may_be_same
            && match event.change {
                Some(Change::Create) => self.has_sent_delete,
                Some(_) => true,
                None => entity.is_some() || unnamed == Unnamed::Version,
            }
    }

    /// Notes it, unless it is to be passed over.
    fn sends(&mut self, event: &Event, unnamed: Unnamed) -> bool {
        if event.position > self.after_end.last {
            return true;
        }
        let entity = entity_of(event);
        if event.position >= self.after_end.first && !self.may_supersede(event, entity, unnamed) {
            return false;
        }
        self.has_sent_delete |= event.is_delete();
        match entity.filter(|_| self.entities.len() < MOST_ENTITIES) {
            Some(entity) => self.entities.extend([entity]),
            None => self.has_sent_unnamed = true,
        }
        true
    }
}

fn entity_of(event: &Event) -> Option<u64> {
    let entity = Entity::parse(Version::V1_1, &event.payload)?;
    let mut id_members = Version::ALL.into_iter().map(Version::id_member);
    let id = id_members.find_map(|name| EntityId::from_json(entity.member(name)?));
    let id = id.filter(|_| !event.topic.is_hosted())?;
    Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(id))
}

impl Machine {
    pub(super) fn start_replay(&mut self, turn: &mut Turn) {
        let after = self.subscription.cursor();
        self.subscription.pending_replay = None;
        self.replayed_after = Some(after);
        self.trail.close();
        let through = self.subscription.replay_through;
        self.replay = Replay::begin(through, self.subscription.progress.cursor);
        self.subscription.progress.cursor = after;
        if let Some(history) = &mut self.subscription.progress.history {
            history.unsettle();
            turn.notes.push(Note::NewHistory);
        }
        // A history goes on, and the replay follows it.
        if !self.is_in_history() {
            self.backlog = first_backlog(&self.subscription);
            self.retry = None;
            self.split = None;
        }
        turn.checkpoint(Urgency::Now);
    }

    /// Before a detour, whose rows may be older than what follows them, and which takes for granted
    /// that the events before it were sent. Call it when the backlog is empty.
    pub(super) fn stop_passing_over(&mut self) {
        self.replay = None;
        self.backlog = first_backlog(&self.subscription);
    }

    /// For a page of the log.
    pub(super) fn pass_over_what_was_sent(&mut self, page: &mut Page) {
        let cursor = self.subscription.progress.cursor;
        self.replay.take_if(|it| it.after_end.last <= cursor);
        if let Some(replay) = &mut self.replay {
            page.keep(|event| replay.sends(event, self.rules.unnamed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::NewEvent;
    use crate::model::topic::TopicKey;

    const CREATE: Option<Change> = Some(Change::Create);
    const UPDATE: Option<Change> = Some(Change::Update);
    const DELETE: Option<Change> = Some(Change::Delete);
    const SEVEN: &str = r#"{"@iot.id":7}"#;
    const EIGHT: &str = r#"{"@iot.id":8}"#;
    const NO_ID: &str = r#"{"name":"a"}"#;

    #[test]
    fn only_what_may_be_a_later_version_follows_again() {
        use Unnamed::{Occurrence, Version};
        for (replayed, later, unnamed, follows) in [
            ((CREATE, SEVEN), (UPDATE, SEVEN), Occurrence, true),
            ((DELETE, SEVEN), (CREATE, SEVEN), Occurrence, true),
            (
                (None, r#"{"id":"a"}"#),
                (None, r#"{"id": "a"}"#),
                Occurrence,
                true,
            ),
            ((CREATE, SEVEN), (UPDATE, EIGHT), Occurrence, false),
            ((DELETE, SEVEN), (CREATE, EIGHT), Occurrence, false),
            ((CREATE, NO_ID), (DELETE, SEVEN), Occurrence, true),
            ((CREATE, NO_ID), (CREATE, NO_ID), Version, false),
            ((DELETE, SEVEN), (CREATE, NO_ID), Occurrence, true),
            ((None, NO_ID), (None, NO_ID), Version, true),
            ((None, NO_ID), (None, NO_ID), Occurrence, false),
        ] {
            let event = |position, (change, json): (_, &'static str)| {
                let event = NewEvent::new(TopicKey::from_stored("http://a/b"), json.into());
                NewEvent { change, ..event }.committed_at(Position(position))
            };
            let mut replay = Replay::begin(Position(1), Position(2)).unwrap();
            assert!(replay.sends(&event(1, replayed), unnamed));
            let is_sent = replay.sends(&event(2, later), unnamed);
            assert_eq!(is_sent, follows, "{later:?} after {replayed:?}");
        }
    }
}
