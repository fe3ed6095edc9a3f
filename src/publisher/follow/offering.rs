//! Turns what the follower offers into events.

use serde_json::json;

use crate::core::Core;
use crate::model::event::{NewEvent, Origin};
use crate::model::sensorthings::{EntityId, Stream, Version};
use crate::model::sent::{SeenEntity, Via};
use crate::model::time::Timestamp;
use crate::model::topic::{TopicKey, escape};
use crate::publisher::validation::admit;
use crate::sensorthings::follow::{Offer, Query};
use crate::settings::Publisher;
use crate::store::leases::Fence;
use crate::store::retry_transient;

pub struct Appended {
    pub stored: usize,
    pub rejected: usize,
}

/// It does not return if the lease is lost or the node is stopping, since going on would count these
/// as done.
pub async fn append(
    core: &Core,
    publisher: &Publisher,
    fence: Option<&Fence>,
    query: &Query,
    offers: Vec<(TopicKey, Offer)>,
) -> Appended {
    let mut events = Vec::new();
    let mut rejected = Vec::new();
    for (
        topic,
        Offer {
            seen_entity,
            payload,
        },
    ) in offers
    {
        let admitted = match payload {
            Some(payload) => admit(core, topic, payload.into()).await.ok(),
            // It is the hub's own text, which a topic's schema does not describe.
            None => Some(NewEvent::new(
                topic,
                deletion(
                    publisher,
                    query.version(),
                    query.set(),
                    &seen_entity.key.entity,
                    seen_entity.stream.as_ref(),
                )
                .into(),
            )),
        };
        let Some(mut event) = admitted else {
            rejected.push(seen_entity);
            continue;
        };
        // Where there is no broker, none has missed it.
        if publisher.broker.is_some() {
            event.origin = Origin::Backfill;
        }
        event.seen_entity = Some(Box::new(seen_entity));
        events.push(event);
    }
    let offered: Vec<_> = events
        .iter()
        .filter_map(|it| it.seen_entity.as_deref().cloned())
        .collect();
    let Ok(stored) = core.log.append_entities(fence, events).await else {
        return std::future::pending().await;
    };
    let ledger = core.log.ledger();
    if stored < offered.len() {
        // What is as it was has been refused by the database.
        let keys: Vec<_> = offered.iter().map(|it| it.key.clone()).collect();
        let sent = retry_transient("reading what was sent", || ledger.sent(&keys)).await;
        let is_as_before =
            |it: &SeenEntity| it.via == Via::Api(sent.get(&it.key).map(|sent| sent.state));
        rejected.extend(offered.into_iter().filter(is_as_before));
    }
    let withheld: Vec<_> = rejected
        .iter()
        .map(|it| it.withheld(Timestamp::now()))
        .collect();
    if !withheld.is_empty() {
        retry_transient("noting rejected entities", || {
            ledger.note_withheld(&withheld)
        })
        .await;
    }
    let rejected = rejected.len();
    Appended { stored, rejected }
}

/// The payload of a delete.
pub fn deletion(
    publisher: &Publisher,
    version: Version,
    set: &str,
    id: &EntityId,
    stream: Option<&Stream>,
) -> String {
    let path = escape(&format!("{}/{set}({id})", version.as_str()));
    let link = format!("{}/{path}", publisher.public_root);
    let mut payload = json!({version.self_link_member(): link, version.id_member(): id});
    if let Some(stream) = stream {
        payload[stream.kind.relation()] = json!({version.id_member(): stream.id});
    }
    payload.to_string()
}
