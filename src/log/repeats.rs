//! Decides, just before a commit, which events repeat a version that the log has.

use std::collections::{HashMap, HashSet};

use super::tables::Tables;
use crate::model::event::{EventId, NewEvent};
use crate::model::ledger::{Entry, Verdict};
use crate::model::time::Timestamp;
use crate::store::retry_transient;

#[derive(Default)]
pub struct Sifted {
    pub repeats: HashSet<EventId>,
    /// For the last event about each entity.
    pub entries: HashMap<EventId, Entry>,
}

/// Also gives each of the other events its kind of change. It can be run again on the same events.
pub async fn sift(tables: Tables<'_>, mut events: Vec<&mut NewEvent>) -> Sifted {
    events.retain(|event| event.sighting.is_some());
    let sightings = events.iter().filter_map(|event| event.sighting.as_ref());
    let keys: HashSet<_> = sightings.map(|sighting| &sighting.key).collect();
    if keys.is_empty() {
        return Sifted::default();
    }
    let look_up = || tables.entries(keys.iter().copied(), &tables.0.lanes.append);
    let stored = retry_transient("reading the ledger", look_up).await;
    let stored: HashMap<_, _> = stored.iter().map(|entry| (&entry.key, entry)).collect();

    let now = Timestamp::now();
    let mut repeats = HashSet::new();
    let mut latest: HashMap<_, (EventId, Entry)> = HashMap::new();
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
    Sifted { repeats, entries }
}
