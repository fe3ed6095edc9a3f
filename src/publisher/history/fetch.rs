//! Turns one page of the publisher's listing into events, and leaves their fingerprints.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use uuid::Builder;

use super::begin::find_horizon;
use super::changed::ChangedRows;
use super::confirming::{has_wavered, until_checked};
use super::error::HistoryError;
use super::listing::{ListedEntity, Listing};
use super::noting::{drop_those_sent_live, note_sent};
use super::observation::{Identity, version_fingerprint};
use super::of_feed::FeedHistory;
use super::repeats::{ReaderKind, group};
use super::scope::{NoHistory, Scope};
use crate::core::Core;
use crate::model::change::{Change, Changes};
use crate::model::event::{Event, EventId, NewEvent};
use crate::model::history::{History, Key, Mark, Rows};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::store::fingerprints::{Fingerprint, Kind};

const STEPS_PER_BYTE: usize = 4;

pub struct Entry {
    /// `None` where only the mark moves.
    pub event: Option<Arc<Event>>,
    /// The history's mark once this event is done with.
    pub mark: Mark,
}

impl Entry {
    /// Unless it is a delete or a mark.
    pub fn row(&self) -> Option<Arc<Event>> {
        self.event
            .clone()
            .filter(|it| !it.is_delete() && !it.is_resync_mark())
    }
}

/// The default is the end.
#[derive(Default)]
pub struct Fetched {
    /// There may be none, also before the end.
    pub entries: Vec<Entry>,
    pub next: Option<Mark>,
}

struct Observation {
    mark: Mark,
    payload: String,
    change: Option<Change>,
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
    changes: Changes,
    feed: OnceCell<Option<FeedHistory>>,
}

impl Fetcher {
    pub fn new(
        core: &Arc<Core>,
        topic: &TopicKey,
        history: &History,
        kind: ReaderKind,
        changes: Changes,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            topic: topic.clone(),
            history: history.clone(),
            kind,
            changes,
            feed: OnceCell::new(),
        }
    }

    pub async fn after(&self, mark: &Mark, size: usize) -> Result<Fetched, HistoryError> {
        match self.history.rows {
            Rows::Resync { has_marks } => self.resync_after(mark, size, has_marks).await,
            _ => self.rows_after(mark.clone(), size).await,
        }
    }

    /// Its reader drops what has not come. So the end of the listing counts only if the follower then
    /// finds the publisher in order, and the listing still ends there.
    async fn resync_after(
        &self,
        mark: &Mark,
        size: usize,
        has_marks: bool,
    ) -> Result<Fetched, HistoryError> {
        let at = |key| Mark {
            key: Some(key),
            ..mark.clone()
        };
        match mark.key {
            Some(Key::Ended) => return Ok(Fetched::default()),
            None if has_marks => return Ok(self.step_to(at(Key::Begun), Some("begin"))),
            _ => {}
        }
        if let Some(listed_at) = mark.listed_at {
            let source = self.source().await?;
            until_checked(&self.core, &source, listed_at).await?;
            let began_at = mark.relisted_at.unwrap_or(self.history.began_at);
            if has_wavered(&self.core, &source, began_at).await? {
                let anew = Mark {
                    horizon: None,
                    listed_at: None,
                    relisted_at: Some(Timestamp::now()),
                    ..at(Key::Begun)
                };
                return Ok(self.step_to(anew, None));
            }
        }
        let mut next = mark.clone();
        next.listed_at = None;
        let fetched = self.rows_after(next.clone(), size).await?;
        if fetched.next.is_some() {
            return Ok(fetched);
        }
        if mark.listed_at.is_some() {
            return Ok(self.step_to(at(Key::Ended), has_marks.then_some("end")));
        }
        next.listed_at = Some(Timestamp::now());
        Ok(self.step_to(next, None))
    }

    /// One position that is no row. It has the mark of a resync with this word, or no event.
    fn step_to(&self, mut mark: Mark, word: Option<&str>) -> Fetched {
        mark.count += 1;
        mark.blanks += 1;
        let event = word.map(|word| {
            let payload = json!({"resync": word}).to_string();
            let id = self.event_id(mark.key.as_ref(), Fingerprint::default());
            self.event(&mark, id, payload, Some(Change::Resync))
        });
        Fetched {
            next: Some(mark.clone()),
            entries: vec![Entry { event, mark }],
        }
    }

    async fn feed(&self) -> Result<Option<&FeedHistory>, HistoryError> {
        let open = || async {
            let mut feed = FeedHistory::open(&self.core, &self.topic).await?;
            if let (Some(feed), Rows::Joined(joined)) = (&mut feed, &self.history.rows) {
                feed.narrow_to(&joined.streams);
            }
            Ok::<_, HistoryError>(feed)
        };
        Ok(self.feed.get_or_try_init(open).await?.as_ref())
    }

    /// The topic itself, or the one that a feed reads.
    async fn source(&self) -> Result<TopicKey, HistoryError> {
        let feed = self.feed().await?;
        Ok(feed.map_or_else(|| self.topic.clone(), FeedHistory::source))
    }

    async fn rows_after(&self, mut mark: Mark, size: usize) -> Result<Fetched, HistoryError> {
        let core = &self.core;
        let mut listed = self.list(&mut mark, size).await?;
        if listed.is_empty() {
            return Ok(Fetched::default());
        }
        match self.feed().await? {
            Some(feed) if feed.has_notices => {}
            Some(feed) => {
                let outside = feed.describe(&mut listed).await?;
                // A mirror is told to delete those.
                let is_owed = matches!(self.history.rows, Rows::Changed { .. })
                    && !self.history.is_for_mirror(self.changes);
                mark.has_left_out |= is_owed && outside > 0;
            }
            None => {
                let rows = listed.iter().filter(|it| !it.is_delete());
                let payloads: Vec<_> = rows.filter_map(|it| it.payload.as_deref()).collect();
                note_sent(core, &self.topic, &payloads).await?;
            }
        }
        let mut observations = Vec::new();
        for ListedEntity {
            key,
            payload,
            change,
        } in listed
        {
            mark.key = Some(key);
            if let Some(payload) = payload {
                mark.count += 1;
                let mark = mark.clone();
                observations.push(Observation {
                    mark,
                    payload,
                    change,
                });
            }
        }
        if self.history.rows != Rows::First && observations.is_empty() {
            // So that a reader which keeps nothing in memory gets on too.
            return Ok(self.step_to(mark, None));
        }
        // The count at the beginning does not show this on a server that only estimates, if at all.
        let limit = core.settings.limits.history;
        if self.history.rows == Rows::First && mark.rows() > limit {
            return Err(HistoryError::TooLong { limit });
        }
        Ok(Fetched {
            entries: self.enter(observations).await?,
            next: Some(mark),
        })
    }

    async fn list(&self, mark: &mut Mark, size: usize) -> Result<Vec<ListedEntity>, HistoryError> {
        let source = self.source().await?;
        match &self.history.rows {
            Rows::First | Rows::Standing => self.list_wanted(mark, size).await,
            Rows::Resync { .. } => match self.list_wanted(mark, size).await {
                // The topic's Datastream has been deleted.
                Err(HistoryError::Publisher(ApiError::Refused {
                    status: StatusCode::NOT_FOUND,
                    ..
                })) => Ok(Vec::new()),
                listed => listed,
            },
            Rows::Joined(joined) => {
                let mut listed = self.list_wanted(mark, size).await?;
                drop_those_sent_live(&self.core, &source, joined.after, &mut listed).await?;
                Ok(listed)
            }
            Rows::Changed { after } => {
                let rows = ChangedRows {
                    core: &self.core,
                    topic: &self.topic,
                    source: &source,
                    cursor: *after,
                    is_for_mirror: self.history.is_for_mirror(self.changes),
                };
                let mut listed = rows.after(mark.key.as_ref(), size).await?;
                for row in listed
                    .iter_mut()
                    .filter(|it| !self.changes.includes(it.change))
                {
                    row.payload = None;
                }
                Ok(listed)
            }
        }
    }

    /// Gives the mark a horizon, if the history has none.
    async fn list_wanted(
        &self,
        mark: &mut Mark,
        size: usize,
    ) -> Result<Vec<ListedEntity>, HistoryError> {
        let feed = self.feed().await?;
        match &feed {
            Some(feed) if feed.is_empty() => return Ok(Vec::new()),
            Some(feed) if feed.has_notices => {
                return feed
                    .standing_after(mark.key.as_ref(), self.history.live_after, size)
                    .await;
            }
            _ => {}
        }
        let wanted = self.history.wanted.ok_or(NoHistory::NotObservations)?;
        let scope = match feed {
            Some(feed) => feed.scope(wanted),
            None => Scope::of_topic(&self.core, &self.topic, wanted)?,
        };
        let api = self.core.api(&scope.client, Purpose::Bulk);
        if self.history.horizon.or(mark.horizon).is_none() {
            mark.horizon = find_horizon(api, &scope).await?;
        }
        let Some(horizon) = self.history.horizon.or(mark.horizon) else {
            return Ok(Vec::new());
        };
        let listing = Listing {
            api,
            scope: &scope,
            history: &self.history,
            wanted,
            horizon,
        };
        let key = mark.key.as_ref().filter(|key| **key != Key::Begun);
        Ok(listing.after(key, size).await?)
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
        let Observation {
            mark,
            payload,
            change,
        } = examined.observation;
        let id = self.event_id(mark.key.as_ref(), examined.version);
        Entry {
            event: Some(self.event(&mark, id, payload, change)),
            mark,
        }
    }

    fn event(
        &self,
        mark: &Mark,
        id: EventId,
        payload: String,
        change: Option<Change>,
    ) -> Arc<Event> {
        let event = NewEvent {
            id,
            received_at: self.history.began_at,
            change,
            ..NewEvent::new(self.topic.clone(), payload.into())
        };
        let size = event.size() + size_of::<Entry>();
        let event = event.committed_at(mark.position());
        Arc::new(event.map_payload(|payload| self.core.memory.attach(payload, size)))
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
