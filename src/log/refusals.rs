//! Finds what the database refuses of a commit, so that it costs nothing else.
//!
//! Nothing is at fault unless the database would take a harmless event in its place. A table that
//! refuses every row is an outage like any other, and events wait for its end.

use std::collections::{BTreeSet, HashMap};

use super::tables::{Commit, Lookup, Tables};
use crate::model::event::{EventId, NewEvent};
use crate::model::sensorthings::EntityId;
use crate::model::sent::{QueryId, Sent, SentAs, SentKey};
use crate::model::topic::TopicKey;
use crate::store::source_progress::SourceProgress;
use crate::store::{Result, write_or_single_out};

#[derive(Default)]
pub struct Refusals {
    /// With the database's reasons.
    pub events: HashMap<EventId, String>,
    /// Places among the commit's progress.
    pub progress: Vec<usize>,
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.progress.is_empty()
    }
}

/// It commits nothing.
pub async fn find(tables: Tables<'_>, commit: &Commit<'_>) -> Result<Refusals> {
    let harmless = NewEvent::new(TopicKey::from_stored("/"), "{}".into());
    let mut control = part_of(commit, &[&harmless], &[]);
    if !commit.entries.is_empty() {
        control
            .entries
            .insert(harmless.id, harmless_entry(&harmless));
    }
    tables.rehearse(&control).await?;

    let of_events = write_or_single_out(&commit.events, |events| async move {
        tables.rehearse(&part_of(commit, events, &[])).await
    });
    let of_events = of_events.await?.into_iter();
    let events = of_events.map(|(place, error)| (commit.events[place].id, error.to_string()));
    let events = events.collect();

    let harmless = &harmless;
    let of_progress = write_or_single_out(&commit.progress, |progress| async move {
        tables
            .rehearse(&part_of(commit, &[harmless], progress))
            .await
    });
    let progress = of_progress.await?.into_iter().map(|(place, _)| place);
    Ok(Refusals {
        events,
        progress: progress.collect(),
    })
}

fn part_of<'c>(
    whole: &Commit<'_>,
    events: &[&'c NewEvent],
    progress: &[&'c SourceProgress],
) -> Commit<'c> {
    let entry_of = |event: &&NewEvent| Some((event.id, whole.entries.get(&event.id)?.clone()));
    Commit {
        events: events.to_vec(),
        entries: events.iter().filter_map(entry_of).collect(),
        lookup: Lookup::BeforeCommit,
        fences: BTreeSet::new(),
        progress: progress.to_vec(),
        keys: Vec::new(),
    }
}

fn harmless_entry(event: &NewEvent) -> Sent {
    Sent {
        key: SentKey {
            query: QueryId(0),
            entity: EntityId::Number(0),
            topic_hash: event.topic.hash64(),
        },
        state: SentAs::Delete,
        phenomenon_time: None,
        stream: None,
        at: event.received_at,
        position: None,
    }
}
