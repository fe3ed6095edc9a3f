//! What the feeds of one publisher know of its Datastreams.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::router::{Router, Sorted};
use super::snapshot::{Question, Snapshot, Snapshots};
use crate::cluster::Lease;
use crate::core::Core;
use crate::log::{ReadLimit, Selector};
use crate::model::event::{Event, EventId};
use crate::model::key::Viewer;
use crate::model::sensorthings::{Entity, Stream, StreamKind};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{Api, ApiError, Purpose};
use crate::publisher::feed_queries::{
    FeedAccess, MetadataCache, Observed, Selection, StreamFilter, list_one,
};
use crate::publisher::follow::Following;
use crate::sensorthings::feed::{Feed, Layout};
use crate::store::retry_transient;
use crate::view::compute::Cache;

/// A change shows within 30 s, with time left for the requests.
const REFRESH_EVERY: Duration = Duration::from_secs(15);
/// Refreshing metadata rests this many times as long as it took.
const REST_FACTOR: u32 = 3;
/// What has been read from events may take one part in this many of the memory budget.
const OBSERVED_DIVISOR: usize = 128;
/// And the feeds' Datastreams, with what is remembered of each, one part in this many.
const MEMBERS_DIVISOR: usize = 4;

const BEAT: Duration = Duration::from_millis(50);

const ROUTED_AT_ONCE: usize = 500;
const READ_AGAIN_AFTER: Duration = Duration::from_millis(500);

pub struct Directory {
    pub core: Arc<Core>,
    pub lease: Arc<Lease>,
    pub client: Arc<PublisherClient>,
    pub following: Arc<Following>,
    pub layout: Layout,
    pub source: TopicKey,
    pub router: Router,
    metadata: Arc<MetadataCache>,
    /// For the keys that have their own account, to which the publisher may show less.
    keys_metadata: Mutex<HashMap<Viewer, Weak<MetadataCache>>>,
    snapshots: Mutex<HashMap<Question, Weak<Snapshots>>>,
    existed_at: Mutex<FxHashMap<Stream, Timestamp>>,
    has_listed_all: OnceCell<()>,
    has_seen_multi_datastream: AtomicBool,
    /// `None` for an event that is no stored Observation, such as a sensor's raw message.
    observed: RwLock<Cache<EventId, Option<Arc<Observed>>>>,
    reserved_bytes: AtomicUsize,
    first_beat: Instant,
}

/// A feed's share of the memory for members.
pub struct Reservation {
    directory: Arc<Directory>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let reserved = &self.directory.reserved_bytes;
        reserved.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Directory {
    pub fn new(
        core: &Arc<Core>,
        lease: &Arc<Lease>,
        client: &Arc<PublisherClient>,
        following: &Arc<Following>,
        layout: Layout,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            lease: Arc::clone(lease),
            client: Arc::clone(client),
            following: Arc::clone(following),
            layout,
            source: layout.source(&client.publisher.root),
            metadata: Arc::new(MetadataCache::new(
                core,
                layout,
                None,
                &core.memory.for_metadata,
            )),
            router: Router::default(),
            keys_metadata: Mutex::default(),
            snapshots: Mutex::default(),
            existed_at: Mutex::default(),
            has_listed_all: OnceCell::new(),
            has_seen_multi_datastream: AtomicBool::new(false),
            observed: RwLock::new(Cache::new(core.memory.budget() / OBSERVED_DIVISOR)),
            reserved_bytes: AtomicUsize::new(0),
            first_beat: Instant::now(),
        }
    }

    pub fn api(&self, purpose: Purpose) -> Api<'_> {
        self.core.api(&self.client, purpose)
    }

    /// Sooner for an operator who has the hub look at the publisher more often.
    pub fn refresh_every(&self) -> Duration {
        REFRESH_EVERY.min(self.client.publisher.following.poll_every * 3)
    }

    /// A moment shortly before `time`. Feeds that wait for such moments wake together, and so share
    /// the commits of their progress.
    pub fn on_the_beat(&self, time: Instant) -> Instant {
        let beats = (time - self.first_beat).div_duration_f64(BEAT).floor();
        self.first_beat + BEAT.mul_f64(beats)
    }

    pub fn snapshots(&self, feed: &Feed) -> Arc<Snapshots> {
        share(&self.snapshots, Question::of(feed), || {
            Snapshots::new(self.layout, feed.clone())
        })
    }

    pub fn metadata_for(&self, feed: &Feed) -> Arc<MetadataCache> {
        let core = &self.core;
        let has_hubs_account =
            FeedAccess::of(core, feed.viewer).is_ok_and(|it| !it.has_own_account());
        let Some(viewer) = feed.viewer.filter(|_| !has_hubs_account) else {
            return Arc::clone(&self.metadata);
        };
        let memory = &core.memory.for_more_metadata;
        let new_cache = || MetadataCache::new(core, self.layout, Some(viewer), memory);
        share(&self.keys_metadata, viewer, new_cache)
    }

    /// A question's Datastreams, from a listing that was asked for after a time.
    pub async fn list(
        &self,
        snapshots: &Snapshots,
        purpose: Purpose,
        asked_after: Timestamp,
    ) -> Result<Arc<Snapshot>, ApiError> {
        self.list_all_once(purpose).await?;
        let in_use = Layout {
            has_multi_datastreams: self.has_seen_multi_datastream.load(Ordering::Relaxed),
            ..self.layout
        };
        let api = self.api(purpose);
        snapshots
            .asked_after(&self.core, api, in_use, asked_after)
            .await
    }

    /// Without it, the first Observation of each Datastream would pass for that of a new one, and
    /// every feed would ask about it.
    async fn list_all_once(&self, purpose: Purpose) -> Result<(), ApiError> {
        let list = || async {
            let all = Selection::list(
                &self.core,
                self.api(purpose),
                self.layout,
                &StreamFilter::default(),
            )
            .await?;
            let mut existed_at = self.existed_at.lock();
            for stream in &all.streams {
                self.note_kind(stream.kind);
                existed_at.insert(stream.clone(), Timestamp(0));
            }
            Ok(())
        };
        self.has_listed_all.get_or_try_init(list).await.copied()
    }

    fn note_kind(&self, kind: StreamKind) {
        if kind == StreamKind::MultiDatastream && self.layout.has_multi_datastreams {
            self.has_seen_multi_datastream
                .store(true, Ordering::Relaxed);
        }
    }

    /// The first may never have an Observation, and has to join the feeds of silent sensors.
    async fn look_for_multi_datastream(&self) {
        let kind = StreamKind::MultiDatastream;
        if self.layout.has_multi_datastreams
            && !self.has_seen_multi_datastream.load(Ordering::Relaxed)
            && let Ok(true) = list_one(self.api(Purpose::Refresh), self.layout.version, kind).await
        {
            self.note_kind(kind);
        }
    }

    /// Gives the source's events to the router. It never returns.
    pub async fn keep_routing(&self) {
        let log = &self.core.log;
        let mut reader = log.reader(Selector::of(&self.source));
        let mut cursor = retry_transient("reading the log's head", || log.head()).await;
        self.router.skip_to(cursor);
        loop {
            let read = reader.read_after(cursor, ReadLimit::events(ROUTED_AT_ONCE));
            let Ok(page) = read.await else {
                tokio::time::sleep(READ_AGAIN_AFTER).await;
                continue;
            };
            if page.scanned == cursor {
                reader.woken().await;
                continue;
            }
            cursor = page.scanned;
            if page.gap.is_some() || !page.missed.is_empty() {
                self.router.skip_to(cursor);
                continue;
            }
            let observed = self.observe(&page.events);
            let pairs = page.events.iter().zip(&observed);
            let observations = pairs.filter_map(|(event, observed)| {
                let observed = observed.as_ref()?;
                Some(Sorted {
                    event,
                    stream: &observed.stream,
                    stream_existed_at: observed.stream_existed_at,
                })
            });
            self.router.route(observations, cursor);
            tokio::task::consume_budget().await;
        }
    }

    /// For each of the events. Each is parsed once for all feeds.
    pub fn observe(&self, events: &[Arc<Event>]) -> Vec<Option<Arc<Observed>>> {
        let cache = self.observed.read();
        let cached: Vec<_> = events.iter().map(|it| cache.get(&it.id).cloned()).collect();
        drop(cache);
        let each = cached.into_iter().zip(events).map(|(cached, event)| {
            cached.unwrap_or_else(|| {
                let observed = self.read(event).map(Arc::new);
                let mut cache = self.observed.write();
                cache.insert(event.id, observed.clone(), size_of::<Observed>());
                observed
            })
        });
        each.collect()
    }

    fn read(&self, event: &Event) -> Option<Observed> {
        let entity = Entity::parse(self.layout.version, &event.payload)?;
        let mut observed = Observed::of(&entity, Stream::of(&entity)?, event.received_at)?;
        self.note_kind(observed.stream.kind);
        let mut existed_at = self.existed_at.lock();
        let existed_at = existed_at.entry(observed.stream.clone());
        observed.stream_existed_at = *existed_at.or_insert_with(Timestamp::now);
        Some(observed)
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        let reserved = self.reserved_bytes.load(Ordering::Relaxed);
        bytes == 0 || reserved + bytes <= self.core.memory.budget() / MEMBERS_DIVISOR
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Reservation {
        self.reserved_bytes.fetch_add(bytes, Ordering::Relaxed);
        Reservation {
            directory: Arc::clone(self),
            bytes,
        }
    }

    /// It never returns. If the publisher does not answer, what is cached stays.
    pub async fn keep_metadata_fresh(&self) {
        let of_hub = self.again_and_again(|| async {
            self.look_for_multi_datastream().await;
            let expected = self.router.streams();
            self.refresh(Arc::clone(&self.metadata), expected).await;
        });
        let of_keys = self.again_and_again(|| async {
            let caches: Vec<_> = self
                .keys_metadata
                .lock()
                .values()
                .filter_map(Weak::upgrade)
                .collect();
            join_all(caches.into_iter().map(|cache| self.refresh(cache, 0))).await;
        });
        tokio::join!(of_hub, of_keys);
    }

    async fn again_and_again<F: Future>(&self, work: impl Fn() -> F) {
        let mut rest = self.refresh_every();
        loop {
            tokio::time::sleep(rest).await;
            let began = Instant::now();
            work().await;
            rest = self.refresh_every().max(began.elapsed() * REST_FACTOR);
        }
    }

    async fn refresh(&self, cache: Arc<MetadataCache>, expected: usize) {
        if let Err(error) = cache.refresh(self.api(Purpose::Refresh), expected).await {
            tracing::debug!(%error, "the metadata of feeds could not be refreshed");
        }
    }
}

/// The one that is in use under this name, or else a new one.
fn share<K: Eq + Hash, V>(
    in_use: &Mutex<HashMap<K, Weak<V>>>,
    name: K,
    make: impl FnOnce() -> V,
) -> Arc<V> {
    let mut in_use = in_use.lock();
    if let Some(shared) = in_use.get(&name).and_then(Weak::upgrade) {
        return shared;
    }
    in_use.retain(|_, it| it.strong_count() > 0);
    let shared = Arc::new(make());
    in_use.insert(name, Arc::downgrade(&shared));
    shared
}
