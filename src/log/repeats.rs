//! Decides, just before a commit, which events repeat a version that the log has.
//!
//! Nearly all entities are new Observations, so asking the ledger first would mostly add a round
//! trip. While it has had none of them, the writer assumes that it has none of the next either. The
//! commit checks that, and does nothing if it is wrong.

use std::collections::{HashMap, HashSet};

use super::tables::{Lookup, Tables};
use crate::model::event::{EventId, NewEvent};
use crate::model::ledger::{Entry, Verdict};
use crate::model::time::Timestamp;
use crate::store::retry_transient;

pub struct Sifted {
    /// What suits the next commit.
    pub next_lookup: Lookup,
    pub repeats: HashSet<EventId>,
    /// For the last event about each entity.
    pub entries: HashMap<EventId, Entry>,
}

/// Also gives each of the other events its kind of change. It can be run again on the same events.
pub async fn sift(tables: Tables<'_>, mut events: Vec<&mut NewEvent>, lookup: Lookup) -> Sifted {
    events.retain(|event| event.sighting.is_some());
    let mut stored = Vec::new();
    let mut next_lookup = lookup;
    if lookup == Lookup::BeforeCommit && !events.is_empty() {
        stored = stored_entries(tables, &events).await;
        // SQLite has no round trips.
        if stored.is_empty() && tables.0.is_shared() {
            next_lookup = Lookup::AssumeNone;
        }
    }
    let stored: HashMap<_, _> = stored.iter().map(|entry| (&entry.key, entry)).collect();

    let now = Timestamp::now();
    let mut repeats = HashSet::new();
    let mut latest: HashMap<_, (EventId, Entry)> = HashMap::with_capacity(events.len());
    for event in events {
        let Some(sighting) = &event.sighting else {
            continue;
        };
        let in_this_commit = latest.get(&sighting.key).map(|(_, entry)| entry);
        let entry = in_this_commit.or_else(|| stored.get(&sighting.key).copied());
        match sighting.judge(entry) {
            Verdict::Repeat => {
                repeats.insert(event.id);
            }
            Verdict::News(change) => {
                latest.insert(sighting.key.clone(), (event.id, sighting.logged(now)));
                event.change = change;
            }
        }
    }
    let entries = latest.into_values().collect();
    Sifted {
        next_lookup,
        repeats,
        entries,
    }
}

async fn stored_entries(tables: Tables<'_>, events: &[&mut NewEvent]) -> Vec<Entry> {
    let sightings = events.iter().filter_map(|event| event.sighting.as_ref());
    let keys: HashSet<_> = sightings.map(|sighting| &sighting.key).collect();
    let look_up = || tables.entries(keys.iter().copied(), &tables.0.lanes.append);
    retry_transient("reading the ledger", look_up).await
}
