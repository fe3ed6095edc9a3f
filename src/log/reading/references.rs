//! Makes a feed's events whole again. Its readers share what this has built.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::log::{self, Selector};
use crate::memory::Memory;
use crate::model::event::{Event, EventId, Gap, GapCause, Page, Position};
use crate::model::reference::{Reference, attach};
use crate::store::{self, Store};
use crate::view::compute::Cache;

/// Whole events, and metadata, may each take one part in this many of the memory budget.
const BUDGET_DIVISOR: usize = 64;
const TURNS: usize = 64;

pub struct References {
    store: Arc<Store>,
    memory: Arc<Memory>,
    whole: RwLock<Cache<EventId, Arc<Event>>>,
    metadata: RwLock<Cache<i64, Bytes>>,
    /// A feed's readers wake together. They take turns, so that only the first asks the store.
    turns: [tokio::sync::Mutex<()>; TURNS],
}

/// One reader's way to the Observations.
pub struct Resolver {
    references: Arc<References>,
    /// Of the topic that they are on, once that is known. It keeps the recent ones in memory.
    source: Option<log::Reader>,
}

impl References {
    pub fn new(store: &Arc<Store>, memory: &Arc<Memory>) -> Arc<Self> {
        let share = memory.budget() / BUDGET_DIVISOR;
        Arc::new(Self {
            store: Arc::clone(store),
            memory: Arc::clone(memory),
            whole: RwLock::new(Cache::short_lived(share)),
            metadata: RwLock::new(Cache::new(share)),
            turns: std::array::from_fn(|_| tokio::sync::Mutex::default()),
        })
    }

    pub fn keep_metadata(&self, digest: i64, member: &Bytes) {
        self.metadata
            .write()
            .insert(digest, member.clone(), member.len());
    }

    async fn metadata(&self, mut digests: Vec<i64>) -> store::Result<HashMap<i64, Bytes>> {
        digests.sort_unstable();
        digests.dedup();
        let mut found = HashMap::new();
        digests.retain(|digest| match self.metadata.read().get(digest) {
            Some(member) => found.insert(*digest, member.clone()).is_some(),
            None => true,
        });
        if digests.is_empty() {
            return Ok(found);
        }
        for (digest, member) in self.store.feeds().metadata(&digests).await? {
            let size = member.len();
            let member = self.memory.attach(member, size);
            self.metadata.write().insert(digest, member.clone(), size);
            found.insert(digest, member);
        }
        Ok(found)
    }

    /// Those of the events that still have to be built.
    fn take_known(&self, events: &mut [Arc<Event>]) -> Vec<Reference> {
        let whole = self.whole.read();
        let mut unknown = Vec::new();
        for event in events {
            if let Some(reference) = Reference::of(event) {
                match whole.get(&event.id) {
                    Some(known) => *event = Arc::clone(known),
                    None => unknown.push(reference),
                }
            }
        }
        unknown
    }
}

impl Resolver {
    pub fn new(references: &Arc<References>) -> Self {
        Self {
            references: Arc::clone(references),
            source: None,
        }
    }

    pub fn fresh(&self) -> Self {
        Self::new(&self.references)
    }

    /// An event whose Observation is trimmed or damaged becomes a gap.
    pub async fn resolve(
        &mut self,
        log: &log::Reader,
        mut page: Page,
        max_bytes: usize,
    ) -> store::Result<Page> {
        cut_to(&mut page, max_bytes);
        let references = Arc::clone(&self.references);
        if references.take_known(&mut page.events).is_empty() {
            return Ok(page);
        }
        let turn = page.events[0].topic.hash64().unsigned_abs() as usize % TURNS;
        let _turn = references.turns[turn].lock().await;
        let unknown = references.take_known(&mut page.events);
        let (observations, why_missing) = self.observations(log, &unknown).await?;
        let digests = unknown.iter().map(|reference| reference.metadata);
        let metadata = references.metadata(digests.collect()).await?;

        let build = |reference: Reference| {
            let observation = observations.get(&reference.observation)?;
            attach(&observation.payload, metadata.get(&reference.metadata)?)
        };
        for event in std::mem::take(&mut page.events) {
            let Some(reference) = Reference::of(&event) else {
                page.events.push(event);
                continue;
            };
            let Some(json) = build(reference) else {
                let lost = Gap {
                    first: event.position,
                    last: event.position,
                };
                if page.gap.is_none() {
                    page.gap_cause = why_missing;
                }
                page.gap = Some(page.gap.map_or(lost, |gap| gap.join(lost)));
                continue;
            };
            let size = event.size() + json.len();
            let json = references.memory.attach(json, size);
            let whole = Arc::new(event.reshaped(event.id, event.change, json));
            references
                .whole
                .write()
                .insert(event.id, Arc::clone(&whole), size);
            page.events.push(whole);
        }
        Ok(page)
    }

    /// With the reason why any are missing.
    async fn observations(
        &mut self,
        log: &log::Reader,
        references: &[Reference],
    ) -> store::Result<(HashMap<Position, Arc<Event>>, GapCause)> {
        let mut found = HashMap::new();
        let mut stored = Vec::new();
        for position in references.iter().map(|reference| reference.observation) {
            match self.source.as_ref().and_then(|it| it.recent_at(position)) {
                Some(event) => {
                    found.insert(position, event);
                }
                None => stored.push(position),
            }
        }
        if stored.is_empty() {
            return Ok((found, GapCause::Retention));
        }
        let (events, why_missing) = log.stored_at(&stored).await?;
        for event in events {
            if self.source.is_none() {
                self.source = Some(log.another(Selector::of(&event.topic)));
            }
            found.insert(event.position, event);
        }
        Ok((found, why_missing))
    }
}

/// By the size that its events will have.
fn cut_to(page: &mut Page, max_bytes: usize) {
    let mut bytes = 0;
    let fitting = page.events.iter().take_while(|event| {
        bytes += Reference::of(event).map_or(event.payload.len(), |it| it.bytes as usize);
        bytes <= max_bytes
    });
    let kept = fitting.count().max(1);
    if kept < page.events.len() {
        page.events.truncate(kept);
        let scanned = page.events[kept - 1].position;
        page.scanned = scanned;
        page.missed.retain(|it| it.positions.last <= scanned);
    }
}
