//! Reads a message from the broker as a version of an entity.

use crate::model::change::Change;
use crate::model::sensorthings::{Entity, Stream};
use crate::model::sent::{IfUnsent, SeenEntity, SentKey, Via};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::{Placement, Query, Unfollowable};
use crate::store::senders::Senders;

pub enum Sighted {
    Entity(Box<SeenEntity>),
    /// It has no id, on a topic of Observations that would show one.
    Raw,
    /// Anyone can publish, and the server would not have sent this.
    Foreign,
    /// It lacks the properties that every entity has, as FROST's does when only links have changed.
    Hollow,
    /// It only shows that something may have happened, and the API is asked what.
    Hint,
    Other,
}

/// What a broker has brought on a topic.
#[derive(Clone, Copy)]
pub struct Heard<'h> {
    pub payload: &'h [u8],
    /// The kind of change, if the message names it.
    pub stated: Option<Change>,
    pub senders: Senders,
}

/// The server writes an entity's id and its self link, unless a `$select` leaves them out. What else
/// it writes proves nothing: FROST sends the whole entity for a `$select` that it cannot read.
fn could_be_servers(entity: Option<&Entity<'_>>, placement: &Placement) -> bool {
    let query = &placement.of_view;
    if let Some(Unfollowable::Option(_)) = placement.opacity {
        return true;
    }
    entity.is_some_and(|entity| {
        let selects = |name| query.options.selects(name);
        let has_link = entity.member(query.version().self_link_member()).is_some();
        (entity.id().is_some() || !selects("id")) && (has_link || !selects("selfLink"))
    })
}

/// It has nothing yet of what the ledger knows.
pub fn read(placement: &Placement, topic_hash: i64, heard: Heard<'_>) -> Sighted {
    let query = &placement.of_view;
    let entity = Entity::parse(query.version(), heard.payload);
    if heard.senders == Senders::Anyone && !could_be_servers(entity.as_ref(), placement) {
        return Sighted::Foreign;
    }
    let is_gone = heard.stated == Some(Change::Delete);
    if !is_gone && entity.as_ref().is_some_and(|it| is_hollow(query, it)) {
        return Sighted::Hollow;
    }
    let id = entity.as_ref().and_then(Entity::id);
    let (Some(entity), Some(id)) = (entity, id) else {
        if query.is_observations() && placement.opacity.is_none() {
            return Sighted::Raw;
        }
        return Sighted::Other;
    };
    Sighted::Entity(Box::new(SeenEntity {
        key: SentKey {
            query: placement.view.id,
            entity: id,
            topic_hash,
        },
        digests: (!is_gone).then(|| entity.digests(query.set())),
        phenomenon_time: entity.phenomenon_time().filter(|_| query.is_observations()),
        stream: placement
            .view
            .shows_stream
            .then(|| Stream::of(&entity))
            .flatten(),
        former_stream: None,
        topic_since: Timestamp(0),
        via: Via::Broker(heard.stated),
        if_unsent: IfUnsent::Is(None),
    }))
}

fn is_hollow(query: &Query, entity: &Entity<'_>) -> bool {
    let should_have_some = if query.options.select.is_empty() {
        entity.member(query.version().self_link_member()).is_some()
    } else if query.is_observations() {
        query.options.selects("phenomenonTime")
    } else {
        query.options.selects("name")
    };
    should_have_some && !entity.has_properties()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    fn is_foreign(below_root: &str, payload: &str, senders: Senders) -> bool {
        matches!(sight(below_root, payload, senders), Sighted::Foreign)
    }

    fn sight(below_root: &str, payload: &str, senders: Senders) -> Sighted {
        let settings = Settings::from_values(&[("STA_ROOT_URL", "http://a.example")]).unwrap();
        let publisher = settings.publishers.iter().next().unwrap();
        let topic = publisher.root.join(below_root);
        let heard = Heard {
            payload: payload.as_bytes(),
            stated: None,
            senders,
        };
        let (placement, _) = publisher.place(&topic).unwrap();
        read(&placement, 0, heard)
    }

    const WHOLE: &str = r#"{"@iot.selfLink":"x","@iot.id":1,"result":1}"#;
    const WITH_ID: &str = r#"{"@iot.id":1,"result":1}"#;
    const BARE: &str = r#"{"result":1}"#;

    #[test]
    fn the_shapes_that_frost_sends_pass() {
        for (topic, payload) in [
            ("v1.0/Observations", WHOLE),
            ("v1.1/Observations?$expand=Datastream($select=id)", WHOLE),
            ("v1.1/Observations?$select=id,result", WITH_ID),
            ("v1.1/Observations?$select=result", BARE),
            ("v1.1/Observations?$select=result/a", BARE),
            ("v1.1/Observations?$select=nope", WHOLE),
            ("v1.1/Observations?$resultMetadata=none", WITH_ID),
            ("v1.1/Observations/$ref", r#"{"@iot.selfLink":"x"}"#),
            ("v1.1/Observations(1)/result", BARE),
            ("v1.1/Things?$select=properties/a/b", "{}"),
            ("v1.1/Datastreams(1)/Thing", WHOLE),
        ] {
            assert!(!is_foreign(topic, payload, Senders::Anyone), "{topic}");
        }
    }

    #[test]
    fn a_message_without_properties_is_no_version_unless_the_topic_selects_none() {
        let linked = r#"{"@iot.selfLink":"x","@iot.id":1,"name":null,"Locations":[{"name":"a"}]}"#;
        for (topic, payload, is_hollow) in [
            ("v1.1/Things", linked, true),
            ("v1.1/Things(1)?$expand=Locations", linked, true),
            ("v1.1/Things?$select=name", "{}", true),
            ("v1.1/Things?$select=id,properties", linked, false),
            (
                "v1.1/Observations?$select=result",
                r#"{"result":null}"#,
                false,
            ),
            ("v1.1/Observations", WHOLE, false),
        ] {
            let sighted = sight(topic, payload, Senders::Anyone);
            assert_eq!(matches!(sighted, Sighted::Hollow), is_hollow, "{topic}");
        }
    }

    #[test]
    fn others_are_foreign_only_where_anyone_can_publish() {
        for (topic, payload) in [
            ("v1.0/Observations", BARE),
            ("v1.1/Observations", WITH_ID),
            ("v1.1/Observations", "not JSON"),
            (
                "v1.1/Observations",
                r#"{"@iot.selfLink":"x","@iot.id":null}"#,
            ),
            ("v1.1/Observations(1)", WITH_ID),
            ("v1.1/Observations?$select=*", WITH_ID),
            ("v1.1/Observations?$select=@iot.id,result", BARE),
            ("v1.1/Observations?$select=@iot.selfLink", WITH_ID),
            ("v1.1/Observations?$select=result", "[1]"),
            ("v1.1/Things(1)/Locations", BARE),
            ("v1.1/Datastreams(1)/Thing", BARE),
        ] {
            assert!(is_foreign(topic, payload, Senders::Anyone), "{topic}");
            assert!(!is_foreign(topic, payload, Senders::Server), "{topic}");
        }
    }
}
