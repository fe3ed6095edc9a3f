//! Tells the publisher's follower what a history sends, so that its corrections and deletes follow.

use std::collections::BTreeMap;

use super::listing::ListedEntity;
use super::observation::Identity;
use crate::core::Core;
use crate::model::event::Position;
use crate::model::sensorthings::{Entity, Stream};
use crate::model::sent::{Sent, SentAs, SentKey};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::sensorthings::follow::{KeyRanges, Keying, Note};
use crate::store;

const MOST_RANGES: usize = 30;

/// The payloads must be in the topic's shape. For a feed, that is the topic which it reads.
pub async fn note_sent(core: &Core, topic: &TopicKey, payloads: &[&str]) -> store::Result<()> {
    let publisher = core.settings.publishers.of(topic).filter(|it| it.backfill);
    let placed = publisher.and_then(|it| Some((it, it.place(topic).ok()?.0)));
    let Some((publisher, placement)) = placed else {
        return Ok(());
    };
    let (view, query) = (placement.view, &placement.of_view);
    let mut sent = BTreeMap::new();
    for payload in payloads {
        tokio::task::consume_budget().await;
        let entity = Entity::parse(query.version(), payload.as_bytes());
        let Some((id, entity)) = entity.and_then(|it| Some((it.id()?, it))) else {
            continue;
        };
        let row = Sent {
            key: SentKey {
                query: view.id,
                entity: id.clone(),
                topic_hash: topic.hash64(),
            },
            state: SentAs::History {
                own: entity.digests(query.set()).own,
            },
            phenomenon_time: entity.phenomenon_time(),
            stream: Stream::of(&entity).filter(|_| view.shows_stream),
            at: Timestamp::now(),
            position: None,
        };
        sent.insert(id, row);
    }
    let sent: Vec<_> = sent.into_values().collect();
    if sent.is_empty() {
        return Ok(());
    }
    let key_of = |sent: &Sent| {
        let (id, time) = (&sent.key.entity, sent.phenomenon_time);
        id.number().or_else(|| Keying::Time.key_of(id, time))
    };
    let mut keys: KeyRanges = sent.iter().filter_map(key_of).collect();
    keys.widen_to(MOST_RANGES);
    core.log.ledger().note_history(sent).await?;
    let note = Note::History {
        view: view.id,
        keys,
    };
    core.store
        .following()
        .leave_note(&publisher.root, &note)
        .await
}

/// Takes the payloads of the rows whose latest versions the topic has had after a position.
pub async fn drop_those_sent_live(
    core: &Core,
    topic: &TopicKey,
    after: Position,
    listed: &mut [ListedEntity],
) -> store::Result<()> {
    let publisher = core.settings.publishers.of(topic);
    let Some((placement, _)) = publisher.and_then(|it| it.place(topic).ok()) else {
        return Ok(());
    };
    let topic_hash = topic.hash64();
    let key_of = |row: &ListedEntity| {
        Some(SentKey {
            query: placement.view.id,
            entity: Identity::of(row.payload.as_ref()?.as_bytes()).id?,
            topic_hash,
        })
    };
    let keys: Vec<_> = listed.iter().map(key_of).collect();
    let known: Vec<_> = keys.iter().flatten().cloned().collect();
    let sent = core.log.ledger().sent(&known).await?;
    for (row, key) in listed.iter_mut().zip(keys) {
        let sent = key.and_then(|key| sent.get(&key));
        if sent.is_some_and(|it| matches!(it.state, SentAs::Event(_)) && it.position > Some(after))
        {
            row.payload = None;
        }
    }
    Ok(())
}
