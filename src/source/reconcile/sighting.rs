//! Reads a message from the broker as a version of an entity.

use super::group::Group;
use super::mender::change_if_unknown;
use super::progress::floor;
use super::query::Query;
use crate::model::change::Change;
use crate::model::ledger::{EntryKey, Outage, Sighting, Via};
use crate::model::sensorthings::{Entity, Version};
use crate::sensorthings::odata::Path;
use crate::store::senders::Senders;

pub enum Sighted {
    Entity(Box<Sighting>),
    /// It has no id, on a topic of Observations that would show one.
    Raw,
    /// Anyone can publish, and the server would not have sent this.
    Foreign,
    /// It lacks the properties that every entity has, as FROST's does when only links have changed.
    Hollow,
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
fn could_be_servers(
    entity: Option<&Entity<'_>>,
    version: Version,
    selects: impl Fn(&str) -> bool,
) -> bool {
    entity.is_some_and(|entity| {
        let has_link = entity.member(version.self_link_member()).is_some();
        (entity.id().is_some() || !selects("id")) && (has_link || !selects("selfLink"))
    })
}

/// For a topic that no query lists. Only that of a single relation, such as `Datastreams(1)/Thing`,
/// has messages of a known shape.
pub fn on_path(path: &Path, heard: Heard<'_>) -> Sighted {
    if heard.senders == Senders::Server
        || !path.last().is_relation()
        || path.other_option().is_some()
    {
        return Sighted::Other;
    }
    let entity = Entity::parse(path.version(), heard.payload);
    if could_be_servers(entity.as_ref(), path.version(), |_| {
        path.options.select.is_empty()
    }) {
        return Sighted::Other;
    }
    Sighted::Foreign
}

pub fn on_query(query: &Query, topic_hash: i64, heard: Heard<'_>) -> Sighted {
    let version = query.path.version();
    let entity = Entity::parse(version, heard.payload);
    if heard.senders == Senders::Anyone
        && !could_be_servers(entity.as_ref(), version, |name| query.selects(name))
    {
        return Sighted::Foreign;
    }
    let is_gone = heard.stated == Some(Change::Delete);
    if !is_gone && entity.as_ref().is_some_and(|it| is_hollow(query, it)) {
        return Sighted::Hollow;
    }
    let id = entity.as_ref().and_then(Entity::id);
    let (Some(entity), Some(id)) = (entity, id) else {
        if query.path.is_observations() && query.selects("id") {
            return Sighted::Raw;
        }
        return Sighted::Other;
    };
    Sighted::Entity(Box::new(Sighting {
        key: EntryKey {
            query: query.id,
            entity: id,
            topic_hash,
        },
        digests: (!is_gone).then(|| entity.digests(query.set())),
        phenomenon_time: entity.phenomenon_time(),
        stream: query.stream_of(&entity),
        via: Via::Broker(heard.stated),
        if_unknown: None,
    }))
}

fn is_hollow(query: &Query, entity: &Entity<'_>) -> bool {
    let path = &query.path;
    let should_have_some = if path.options.select.is_empty() {
        entity.member(path.version().self_link_member()).is_some()
    } else if path.is_observations() {
        query.selects("phenomenonTime")
    } else {
        query.selects("name")
    };
    should_have_some && !entity.has_properties()
}

/// Also says what kind of change it is for the topic, should the ledger not have the entity.
pub fn on_group(
    group: &Group,
    topic_hash: i64,
    heard: Heard<'_>,
    queued_during: Option<Outage>,
) -> Sighted {
    let mut sighted = on_query(&group.query, topic_hash, heard);
    let state = group.state.lock();
    if let Sighted::Entity(sighting) = &mut sighted
        && let Some(member) = state.members.get(topic_hash)
    {
        if let Some(outage) = queued_during {
            sighting.via = Via::Backlog(heard.stated, outage);
        }
        let id = &sighting.key.entity;
        let has_numbers = member.start.highest_id > Some(0);
        if heard.senders == Senders::Anyone && has_numbers && id.number().is_none() {
            return Sighted::Foreign;
        }
        let time = sighting.phenomenon_time;
        let change = change_if_unknown(&group.query, member, state.baseline, id, time);
        let may_be_forgotten = !floor(state.baseline).covers(id, time);
        if !(may_be_forgotten && change == Some(Change::Create)) {
            sighting.if_unknown = change;
        }
    }
    sighted
}

#[cfg(test)]
mod tests {
    use super::super::query::Placement;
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
        match Placement::of(publisher, &topic) {
            Ok(placement) => on_query(&placement.query, 0, heard),
            Err(_) => on_path(&publisher.path_of(&topic).unwrap(), heard),
        }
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
