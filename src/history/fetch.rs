//! Turns one page of the publisher's listing into events, and leaves their fingerprints.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use uuid::Builder;

use super::error::HistoryError;
use super::listing::Listing;
use super::noting::note_sent;
use super::observation::{Identity, version_fingerprint};
use super::of_feed::FeedHistory;
use super::repeats::{ReaderKind, group};
use super::scope::Scope;
use crate::core::Core;
use crate::model::change::Change;
use crate::model::event::{Event, EventId, NewEvent};
use crate::model::history::{History, Key, Mark};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::Purpose;
use crate::store::fingerprints::{Fingerprint, Kind};

const STEPS_PER_BYTE: usize = 4;

pub struct Entry {
    pub event: Arc<Event>,
    /// The history's mark once this event is done with.
    pub mark: Mark,
}

pub struct Fetched {
    /// There may be none, also before the end.
    pub entries: Vec<Entry>,
    /// `None` at the end.
    pub next: Option<Mark>,
}

struct Observation {
    mark: Mark,
    payload: String,
}

/// An [`Observation`] with what takes parsing to find.
struct Examined {
    observation: Observation,
    rank: Option<i64>,
    version: Fingerprint,
}

pub struct Fetcher {
    core: Arc<Core>,
    topic: TopicKey,
    history: History,
    kind: ReaderKind,
    feed: OnceCell<Option<FeedHistory>>,
}

impl Fetcher {
    pub fn new(core: &Arc<Core>, topic: &TopicKey, history: &History, kind: ReaderKind) -> Self {
        Self {
            core: Arc::clone(core),
            topic: topic.clone(),
            history: history.clone(),
            kind,
            feed: OnceCell::new(),
        }
    }

    pub async fn after(&self, mark: &Mark, size: usize) -> Result<Fetched, HistoryError> {
        let core = &self.core;
        let open_feed = || FeedHistory::open(core, &self.topic);
        let feed = self.feed.get_or_try_init(open_feed).await?;
        let scope = match feed {
            Some(feed) => feed.scope(self.history.wanted),
            None => Scope::of_topic(core, &self.topic, self.history.wanted)?,
        };
        let listing = Listing {
            api: core.api(&scope.client, Purpose::Bulk),
            scope: &scope,
            history: &self.history,
        };
        let mut listed = listing.after(mark.key.as_ref(), size).await?;
        match feed {
            Some(feed) => feed.describe(&mut listed).await?,
            None => {
                let payloads = listed.iter().filter_map(|it| it.payload.as_deref());
                note_sent(core, &self.topic, &payloads.collect::<Vec<_>>()).await?;
            }
        }
        if listed.is_empty() {
            return Ok(Fetched {
                entries: Vec::new(),
                next: None,
            });
        }

        let limit = core.settings.limits.history;
        let mut next = mark.clone();
        let mut observations = Vec::new();
        for entry in listed {
            next.key = Some(entry.key);
            if let Some(payload) = entry.payload {
                next.count += 1;
                let mark = next.clone();
                observations.push(Observation { mark, payload });
            }
        }
        // The count at the beginning does not show this on a server that only estimates, if at all.
        if next.count > limit {
            return Err(HistoryError::TooLong { limit });
        }
        Ok(Fetched {
            entries: self.enter(observations).await?,
            next: Some(next),
        })
    }

    /// The fingerprints are stored before any of the events can be sent.
    async fn enter(&self, observations: Vec<Observation>) -> Result<Vec<Entry>, HistoryError> {
        let core = &self.core;
        let bytes: usize = observations.iter().map(|it| it.payload.len()).sum();
        let _charge = core.memory.charge(bytes);
        let work = move || observations.into_iter().map(examine).collect();
        let cost = bytes * STEPS_PER_BYTE;
        let examined: Vec<Examined> = core.compute.run(&self.topic, cost, work).await;

        let ranked = examined
            .iter()
            .filter_map(|it| Some((it.rank?, it.version)));
        let versions: Vec<_> = ranked.collect();
        if let Some(group) = group(Kind::Sent, &versions) {
            let expires_at = Timestamp::now().plus(self.kind.remembered_for());
            let stored = core.store.fingerprints();
            stored.add(self.history.id, &group, expires_at).await?;
        }
        Ok(examined.into_iter().map(|it| self.entry(it)).collect())
    }

    fn entry(&self, examined: Examined) -> Entry {
        let Observation { mark, payload } = examined.observation;
        let mut event = NewEvent::new(self.topic.clone(), payload.into());
        event.id = self.event_id(mark.key.as_ref(), examined.version);
        event.received_at = self.history.began_at;
        event.change = Some(Change::Create);
        let size = event.size() + size_of::<Entry>();
        let event = event
            .committed_at(mark.position())
            .map_payload(|payload| self.core.memory.attach(payload, size));
        Entry {
            event: Arc::new(event),
            mark,
        }
    }

    /// The same whenever this history reads this version, so also after a restart.
    fn event_id(&self, key: Option<&Key>, version: Fingerprint) -> EventId {
        let digest = Sha256::new()
            .chain_update(self.history.id.0.to_be_bytes())
            .chain_update(version)
            .chain_update(serde_json::to_vec(&key).unwrap_or_default())
            .finalize();
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&digest[..16]);
        EventId(Builder::from_random_bytes(bytes).into_uuid())
    }
}

fn examine(observation: Observation) -> Examined {
    let payload = observation.payload.as_bytes();
    Examined {
        rank: Identity::of(payload).rank(),
        version: version_fingerprint(payload),
        observation,
    }
}
