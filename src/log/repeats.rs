//! Decides, just before a commit, which events repeat a version that the log has.
//!
//! Nearly all entities are new Observations, so asking what was sent first would mostly add a round
//! trip. While none of them had been sent, the writer assumes that none of the next has either. The
//! commit checks that, and does nothing if it is wrong.

use std::collections::{HashMap, HashSet};

use super::tables::{FoundSent, Lookup, Tables};
use crate::model::change::Change;
use crate::model::event::{EventId, NewEvent, Origin};
use crate::model::sensorthings::{Entity, EntityId, Stream, Version};
use crate::model::sent::{CollectionId, IfUnsent, LedgerLookup, Novelty, Sent};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::{Block, Key};
use crate::store::{self, retry_transient};

/// Each may lie in a block of its own.
const LOOKED_UP_AT_ONCE: usize = 100;

pub struct Sifted {
    /// What suits the next commit.
    pub next_lookup: Lookup,
    pub repeats: HashSet<EventId>,
    /// For the last event about each entity.
    pub entries: HashMap<EventId, Sent>,
    /// For the event of an Observation that has moved, the Datastream that it has left.
    pub departures: HashMap<EventId, Stream>,
}

/// Also gives each of the other events its kind of change. It can be run again on the same events.
pub async fn sift(tables: Tables<'_>, mut events: Vec<&mut NewEvent>, lookup: Lookup) -> Sifted {
    events.retain(|event| event.seen_entity.is_some());
    let mut stored = Vec::new();
    let mut next_lookup = lookup;
    if lookup == Lookup::BeforeCommit && !events.is_empty() {
        let found = stored_entries(tables, &events).await;
        stored = found.sent;
        // SQLite has no round trips.
        if found.is_beyond_all && tables.store.is_shared() {
            next_lookup = Lookup::AssumeNone;
        }
    }
    let stored: HashMap<_, _> = stored.iter().map(|entry| (&entry.key, entry)).collect();

    let now = Timestamp::now();
    let mut repeats = HashSet::new();
    let mut latest: HashMap<_, (EventId, Sent)> = HashMap::with_capacity(events.len());
    let mut lookups = Vec::new();
    let mut departures = HashMap::new();
    for event in events {
        let Some(seen_entity) = &event.seen_entity else {
            continue;
        };
        let in_this_commit = latest.get(&seen_entity.key).map(|(_, entry)| entry);
        let entry = in_this_commit.or_else(|| stored.get(&seen_entity.key).copied());
        match seen_entity.judge(entry) {
            Novelty::Repeat => {
                repeats.insert(event.id);
            }
            Novelty::News(kind) => {
                departures.extend(seen_entity.left(entry).map(|stream| (event.id, stream)));
                latest.insert(
                    seen_entity.key.clone(),
                    (event.id, seen_entity.logged(entry, now)),
                );
                match kind {
                    IfUnsent::Is(change) => event.change = change,
                    IfUnsent::AskLedger(lookup) => lookups.push((lookup, event)),
                }
            }
        }
    }
    if !lookups.is_empty() {
        Box::pin(ask_ledgers(tables, lookups, &mut departures)).await;
    }
    let entries = latest.into_values().collect();
    Sifted {
        next_lookup,
        repeats,
        entries,
        departures,
    }
}

/// A delete under the Datastream that the event's Observation has left, since feeds go by that.
pub fn departure(event: &NewEvent, stream: &Stream) -> Option<NewEvent> {
    let parse = |version| Some((version, Entity::parse(version, &event.payload)?.id()?));
    let (version, id) = Version::ALL.into_iter().find_map(parse)?;
    let link = Entity::parse(version, &event.payload)?;
    let link = link.member(version.self_link_member());
    let payload = serde_json::json!({
        version.self_link_member(): link,
        version.id_member(): id,
        stream.kind.relation(): {version.id_member(): stream.id},
    });
    Some(NewEvent {
        change: Some(Change::Delete),
        origin: Origin::Backfill,
        ..NewEvent::new(event.topic.clone(), payload.to_string().into())
    })
}

async fn stored_entries(tables: Tables<'_>, events: &[&mut NewEvent]) -> FoundSent {
    let seen_entities = events.iter().filter_map(|event| event.seen_entity.as_ref());
    let keys: HashSet<_> = seen_entities.map(|seen_entity| &seen_entity.key).collect();
    let look_up = || tables.sent(keys.clone(), &tables.store.lanes.append);
    retry_transient("reading what was sent", look_up).await
}

/// For entities below the newest that their topics have not been sent: corrections of old ones, and
/// late commits.
async fn ask_ledgers(
    tables: Tables<'_>,
    mut lookups: Vec<(LedgerLookup, &mut NewEvent)>,
    departures: &mut HashMap<EventId, Stream>,
) {
    lookups.sort_by_key(|(lookup, _)| (lookup.collection, lookup.key));
    for some in lookups
        .chunk_by_mut(|a, b| a.0.collection == b.0.collection)
        .flat_map(|it| it.chunks_mut(LOOKED_UP_AT_ONCE))
    {
        let collection = some[0].0.collection;
        let read = || blocks_for(tables, collection, some);
        let (places, blocks) = retry_transient("reading the ledger", read).await;
        for (lookup, event) in some {
            let Some(key) = key_to_read(lookup, event, &places) else {
                event.change = lookup.if_lacking;
                continue;
            };
            lookup.key = key;
            let block = blocks
                .iter()
                .find(|it| it.summary.range.contains(lookup.key));
            let found = block.zip(event.seen_entity.as_ref());
            let left = found.and_then(|(block, it)| {
                let entry = block.entry_of(&it.key.entity, lookup.key)?;
                // The ledger may have seen the move just before the message came.
                let former = entry
                    .former_parents
                    .last()
                    .filter(|_| entry.changed > lookup.passed_on);
                it.leaving(former.or(entry.parents.first())?.to_stream())
            });
            if let Some(stream) = left {
                departures.entry(event.id).or_insert(stream);
            }
            event.change = found
                .and_then(|(block, it)| block.kind_of(&it.key.entity, it.phenomenon_time, lookup));
        }
    }
}

/// The keys of entities that are keyed by their times.
type Places = HashMap<EntityId, Key>;

async fn blocks_for(
    tables: Tables<'_>,
    collection: CollectionId,
    lookups: &[(LedgerLookup, &mut NewEvent)],
) -> store::Result<(Places, Vec<Block>)> {
    let lane = &tables.store.lanes.append;
    let movable = lookups.iter().filter(|(lookup, _)| lookup.may_have_moved);
    let ids: Vec<_> = movable.filter_map(|(_, event)| id_of(event)).collect();
    let find = || tables.keys_of(collection, ids.iter().copied(), lane);
    let mut places = find().await?;
    loop {
        let keys = lookups
            .iter()
            .filter_map(|(lookup, event)| key_to_read(lookup, event, &places));
        let keys = keys.collect();
        let blocks = tables.blocks(collection, &keys, lane).await?;
        // The follower may have found the same correction, and moved the entry between the two reads.
        let now = match places.is_empty() {
            true => Places::new(),
            false => find().await?,
        };
        if now == places {
            return Ok((places, blocks.unwrap_or_default()));
        }
        places = now;
    }
}

fn id_of(event: &NewEvent) -> Option<&EntityId> {
    Some(&event.seen_entity.as_ref()?.key.entity)
}

/// `None` where the index shows that the ledger lacks it, as for nearly every message.
fn key_to_read(lookup: &LedgerLookup, event: &NewEvent, places: &Places) -> Option<Key> {
    let place = id_of(event).and_then(|id| places.get(id)).copied();
    let is_above_all = lookup.may_have_moved && lookup.level == 0;
    place.or((!is_above_all).then_some(lookup.key))
}
