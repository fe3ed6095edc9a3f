//! Reads a message from the broker as a version of an entity.

use super::group::Group;
use super::mender::change_if_unknown;
use super::progress::floor;
use super::query::Query;
use crate::model::change::Change;
use crate::model::ledger::{EntryKey, Outage, Sighting, Via};
use crate::model::sensorthings::Entity;

pub enum Sighted {
    Entity(Box<Sighting>),
    /// It has no id, on a topic of Observations that would show one. FROST passes on what a sensor
    /// has sent it, whether or not it then stores that.
    Raw,
    Other,
}

pub fn on_query(query: &Query, topic_hash: i64, payload: &[u8], stated: Option<Change>) -> Sighted {
    let entity = Entity::parse(query.path.version(), payload);
    let id = entity.as_ref().and_then(Entity::id);
    let (Some(entity), Some(id)) = (entity, id) else {
        if query.path.is_observations() && query.selects("id") {
            return Sighted::Raw;
        }
        return Sighted::Other;
    };
    let is_gone = stated == Some(Change::Delete);
    Sighted::Entity(Box::new(Sighting {
        key: EntryKey {
            query: query.id,
            entity: id,
            topic_hash,
        },
        digests: (!is_gone).then(|| entity.digests(query.set())),
        phenomenon_time: entity.phenomenon_time(),
        stream: query.stream_of(&entity),
        via: Via::Broker(stated),
        if_unknown: None,
    }))
}

/// Also says what kind of change it is for the topic, should the ledger not have the entity.
pub fn on_group(
    group: &Group,
    topic_hash: i64,
    payload: &[u8],
    stated: Option<Change>,
    queued_during: Option<Outage>,
) -> Sighted {
    let mut sighted = on_query(&group.query, topic_hash, payload, stated);
    let state = group.state.lock();
    if let Sighted::Entity(sighting) = &mut sighted
        && let Some(member) = state.members.get(topic_hash)
    {
        if let Some(outage) = queued_during {
            sighting.via = Via::Backlog(stated, outage);
        }
        let id = &sighting.key.entity;
        let time = sighting.phenomenon_time;
        let change = change_if_unknown(&group.query, member, state.baseline, id, time);
        let may_be_forgotten = !floor(state.baseline).covers(id, time);
        if !(may_be_forgotten && change == Some(Change::Create)) {
            sighting.if_unknown = change;
        }
    }
    sighted
}
