//! Tells which events have to follow others that are sent out of log order, so that a subscriber is
//! never left with an older version.

use std::collections::HashMap;

use crate::model::change::{Change, Changes};
use crate::model::event::{Event, Position};
use crate::model::subject::Subject;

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

impl Unnamed {
    /// Whether an event may be a later version of another, where not both name their subject.
    pub fn may_supersede(self, later: Outline, follows_delete: bool) -> bool {
        match later.change {
            Some(Change::Create) => follows_delete,
            Some(_) => true,
            None => later.has_subject || self == Self::Version,
        }
    }
}

/// All that counts of an event whose subject cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Outline {
    pub change: Option<Change>,
    pub has_subject: bool,
}

/// What some events are about.
#[derive(Default)]
pub struct Versions {
    /// The oldest version that the subscriber may be left with.
    entities: HashMap<Subject, Position>,
    has_unnamed: bool,
    has_delete: bool,
}

impl Versions {
    /// Of whatever a reader of these changes may have been sent.
    pub fn unknown(changes: Changes) -> Self {
        Self {
            entities: HashMap::new(),
            has_unnamed: true,
            has_delete: changes.includes(Some(Change::Delete)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entities.is_empty() && !self.has_unnamed
    }

    /// For one that the subscriber has taken, in place of whatever it had.
    pub fn add(&mut self, event: &Event) {
        if let Some(entity) = Subject::of(event) {
            self.entities.remove(&entity);
        }
        self.add_perhaps(event);
    }

    /// For one that the subscriber may or may not have taken.
    pub fn add_perhaps(&mut self, event: &Event) {
        self.has_delete |= event.is_delete();
        match Subject::of(event).filter(|_| self.entities.len() < MOST_ENTITIES) {
            Some(entity) => {
                let oldest = self.entities.entry(entity).or_insert(event.position);
                *oldest = event.position.min(*oldest);
            }
            None => self.has_unnamed = true,
        }
    }

    /// For events that are done with.
    pub fn forget_through(&mut self, position: Position) {
        self.entities.retain(|_, oldest| *oldest > position);
    }

    pub fn may_be_superseded_by(&self, later: &Event, unnamed: Unnamed) -> bool {
        if self.is_empty() {
            return false;
        }
        let entity = Subject::of(later);
        let held = entity.and_then(|it| self.entities.get(&it));
        if held.is_some_and(|it| *it < later.position) {
            return true;
        }
        let may_be_same = entity.is_none() || self.has_unnamed;
        let outline = Outline {
            change: later.change,
            has_subject: entity.is_some(),
        };
        may_be_same && unnamed.may_supersede(outline, self.has_delete)
    }
}

impl<'e> FromIterator<&'e Event> for Versions {
    fn from_iter<I: IntoIterator<Item = &'e Event>>(events: I) -> Self {
        let mut versions = Self::default();
        for event in events {
            versions.add_perhaps(event);
        }
        versions
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::{NewEvent, Position};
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
        for (earlier, later, unnamed, follows) in [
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
            let sent = Versions::from_iter([&event(1, earlier)]);
            let is_sent = sent.may_be_superseded_by(&event(2, later), unnamed);
            assert_eq!(is_sent, follows, "{later:?} after {earlier:?}");
        }
    }
}
