//! What Datastreams are: their units, their ObservedProperty, and their Thing with its Locations.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use siphasher::sip::SipHasher13;
use tokio::time::timeout;

use super::access::FeedAccess;
use super::moment::Moment;
use super::selection::id_conditions;
use super::whereabouts::{Place, Whereabouts};
use crate::core::Core;
use crate::memory::{Charge, EvenShare};
use crate::model::json;
use crate::model::key::Viewer;
use crate::model::sensorthings::{Entity, Stream, StreamKind};
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest};
use crate::sensorthings::feed::Layout;
use crate::sensorthings::odata::{Direction, Expression, Options};
use crate::store::compression::{differences, with_differences};
use crate::store::retry_transient;

/// What an entry takes up besides its JSON, with the spare room in the map.
const ENTRY_BYTES: usize = 150;
const MOST_MODEL_BYTES: usize = 8 << 10;
/// More than this many are refreshed by listing all.
const MOST_BY_ID: usize = 300;
const WAIT_FOR_PLACES: Duration = Duration::from_millis(500);
const STREAMS_PER_PAGE: usize = 1000;
/// How often the store is told that a version is still in use.
const MARK_USED_EVERY: Duration = Duration::from_secs(6 * 3600);

pub struct Metadata {
    pub digest: i64,
    /// As it stands in an event, with its name: `"Datastream":{…}`.
    pub member: Bytes,
}

impl Metadata {
    pub fn of(kind: StreamKind, json: &[u8]) -> Self {
        let member = [b"\"", kind.relation().as_bytes(), b"\":", json].concat();
        let mut hasher = SipHasher13::new();
        hasher.write(&member);
        Self {
            digest: hasher.finish().cast_signed(),
            member: member.into(),
        }
    }

    /// An object with its one member.
    pub fn parse(&self) -> serde_json::Value {
        json::parse(&[b"{", &self.member[..], b"}"].concat()).unwrap_or_default()
    }
}

struct Entry {
    digest: i64,
    /// Of its member from the cache's model.
    differences: Box<[u8]>,
    used_at: Moment,
    stored_at: Option<Moment>,
    whereabouts: Whereabouts,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.differences.len() + ENTRY_BYTES
    }

    fn member(&self, model: &[u8]) -> Vec<u8> {
        with_differences(model, &self.differences).expect("they were made from this model")
    }
}

struct Entries {
    /// The first member that was cached. A publisher's Datastreams are much alike.
    model: Vec<u8>,
    by_stream: HashMap<Stream, Entry>,
    charge: Charge,
}

pub struct MetadataCache {
    core: Arc<Core>,
    layout: Layout,
    viewer: Option<Viewer>,
    share: EvenShare,
    entries: Mutex<Entries>,
    /// Feeds that miss the same Datastream share one request.
    fetching: tokio::sync::Mutex<()>,
    /// What those miss who are waiting for that. Whoever has the turn fetches it too.
    missed: Mutex<VecDeque<Stream>>,
}

/// The options for Datastreams in the shape in which events have them.
pub fn described(kind: StreamKind) -> Options {
    let (unit, property) = match kind {
        StreamKind::Datastream => ("unitOfMeasurement", "ObservedProperty"),
        StreamKind::MultiDatastream => ("unitOfMeasurements", "ObservedProperties"),
    };
    let with_locations = Options::default().expanding("Locations", Options::default());
    Options::default()
        .selecting(["id", "name", unit, "properties"])
        .expanding(property, Options::default())
        .expanding("Thing", with_locations)
        .ordered_by("id", Direction::Ascending)
}

impl MetadataCache {
    pub fn new(
        core: &Arc<Core>,
        layout: Layout,
        viewer: Option<Viewer>,
        share: &EvenShare,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            layout,
            viewer,
            share: share.clone(),
            entries: Mutex::new(Entries {
                model: Vec::new(),
                by_stream: HashMap::new(),
                charge: core.memory.charge(0),
            }),
            fetching: tokio::sync::Mutex::default(),
            missed: Mutex::default(),
        }
    }

    /// Has one for each of the streams. One that the publisher no longer knows has only its id.
    pub async fn get(
        &self,
        api: Api<'_>,
        mut streams: Vec<Stream>,
    ) -> Result<HashMap<Stream, Arc<Metadata>>, ApiError> {
        streams.sort();
        streams.dedup();
        let mut found = HashMap::new();
        self.take_cached(&mut streams, &mut found);
        if streams.is_empty() {
            return Ok(found);
        }
        self.missed
            .lock()
            .extend(streams.iter().take(MOST_BY_ID).cloned());
        let _turn = self.fetching.lock().await;
        self.take_cached(&mut streams, &mut found);
        if streams.is_empty() {
            return Ok(found);
        }
        let mut fetched = self.fetch(api, &self.with_missed(&streams)).await?;
        for stream in streams {
            let only_id = || {
                let json = serde_json::json!({self.layout.version.id_member(): stream.id});
                self.metadata(stream.kind, json.to_string().as_bytes())
            };
            let metadata = fetched.remove(&stream).unwrap_or_else(only_id);
            self.put(stream.clone(), &metadata);
            found.insert(stream, metadata);
        }
        for (stream, metadata) in fetched {
            self.put(stream, &metadata);
        }
        Ok(found)
    }

    /// Reads those again whose Thing may have moved, as its Observations show. What is cached stays if the
    /// publisher is slow, since an alarm must not wait for a place.
    pub async fn follow_moves<'o>(
        &self,
        api: Api<'_>,
        observations: impl Iterator<Item = (&'o Stream, Option<Place>)>,
    ) {
        let mut moved = Vec::new();
        {
            let Entries {
                model, by_stream, ..
            } = &mut *self.entries.lock();
            for (stream, place) in observations {
                let Some(entry) = by_stream.get_mut(stream) else {
                    continue;
                };
                let mut whereabouts = entry.whereabouts;
                if whereabouts.may_have_moved(place, || entry.member(model)) {
                    moved.push(stream.clone());
                }
                entry.whereabouts = whereabouts;
            }
        }
        if !moved.is_empty()
            && let Ok(Ok(fetched)) =
                timeout(WAIT_FOR_PLACES, Box::pin(self.fetch(api, &moved))).await
        {
            for (stream, metadata) in fetched {
                self.put(stream, &metadata);
            }
        }
    }

    fn with_missed(&self, streams: &[Stream]) -> Vec<Stream> {
        let mut missed = self.missed.lock();
        let entries = self.entries.lock();
        missed.retain(|stream| !entries.by_stream.contains_key(stream));
        let count = missed.len().min(MOST_BY_ID);
        let mut all: Vec<_> = missed.drain(..count).collect();
        all.extend_from_slice(streams);
        all.sort();
        all.dedup();
        all
    }

    /// Call it before an event refers to them.
    pub async fn store(&self, used: &HashMap<Stream, Arc<Metadata>>) {
        let unstored = self.unstored(used);
        if unstored.is_empty() {
            return;
        }
        let keep = || self.core.store.feeds().keep_metadata(&unstored);
        retry_transient("storing metadata", keep).await;
        let mut entries = self.entries.lock();
        for stream in used.keys() {
            if let Some(entry) = entries.by_stream.get_mut(stream)
                && unstored.contains_key(&entry.digest)
            {
                entry.stored_at = Some(Moment::now());
            }
        }
    }

    fn unstored(&self, used: &HashMap<Stream, Arc<Metadata>>) -> HashMap<i64, Bytes> {
        let mut unstored = HashMap::new();
        let entries = self.entries.lock();
        for (stream, metadata) in used {
            let entry = entries.by_stream.get(stream);
            let entry = entry.filter(|entry| entry.digest == metadata.digest);
            let stored_at = entry.and_then(|entry| entry.stored_at);
            if stored_at.is_none_or(|at| at.elapsed() > MARK_USED_EVERY) {
                unstored.insert(metadata.digest, metadata.member.clone());
            }
        }
        unstored
    }

    /// Reads all that it has again. If it has many, or is `expected` to need many, it lists all, which
    /// also brings those that it will need next. It drops those that the publisher no longer has.
    pub async fn refresh(&self, api: Api<'_>, expected: usize) -> Result<(), ApiError> {
        let cached: Vec<_> = self.entries.lock().by_stream.keys().cloned().collect();
        if cached.len().max(expected) <= MOST_BY_ID {
            let fetched = self.fetch(api, &cached).await?;
            self.remove(cached.iter().filter(|it| !fetched.contains_key(it)));
            for (stream, metadata) in fetched {
                self.put(stream, &metadata);
            }
            return Ok(());
        }
        let mut gone = HashSet::<_>::from_iter(cached);
        for &kind in self.layout.kinds() {
            let request = self.request(kind, None);
            let take = |stream, metadata: Arc<Metadata>| {
                gone.remove(&stream);
                let entries = self.entries.lock();
                let has_room = entries.charge.bytes() < self.share.bytes() / 4 * 3;
                let is_wanted = has_room || entries.by_stream.contains_key(&stream);
                drop(entries);
                if is_wanted {
                    self.put(stream, &metadata);
                }
            };
            self.read_all(api, kind, request, take).await?;
        }
        self.remove(&gone);
        Ok(())
    }

    fn remove<'s>(&self, streams: impl IntoIterator<Item = &'s Stream>) {
        let mut entries = self.entries.lock();
        for stream in streams {
            if let Some(entry) = entries.by_stream.remove(stream) {
                let left = entries.charge.bytes() - entry.bytes();
                entries.charge.set(left);
            }
        }
    }

    fn request(&self, kind: StreamKind, condition: Option<Expression>) -> ApiRequest {
        let options = described(kind).filtered(condition).counted(false);
        let options = options.limited_to(STREAMS_PER_PAGE);
        ApiRequest::of_set(self.layout.version, kind.set(), options)
    }

    fn take_cached(&self, streams: &mut Vec<Stream>, found: &mut HashMap<Stream, Arc<Metadata>>) {
        let now = Moment::now();
        let Entries {
            model, by_stream, ..
        } = &mut *self.entries.lock();
        streams.retain(|stream| {
            let Some(entry) = by_stream.get_mut(stream) else {
                return true;
            };
            entry.used_at = now;
            let metadata = Metadata {
                digest: entry.digest,
                member: entry.member(model).into(),
            };
            found.insert(stream.clone(), self.charged(metadata));
            false
        });
    }

    async fn fetch(
        &self,
        api: Api<'_>,
        streams: &[Stream],
    ) -> Result<HashMap<Stream, Arc<Metadata>>, ApiError> {
        let mut fetched = HashMap::new();
        for (kind, condition) in id_conditions(streams) {
            let request = self.request(kind, Some(condition));
            let take = |stream, metadata| {
                fetched.insert(stream, metadata);
            };
            self.read_all(api, kind, request, take).await?;
        }
        Ok(fetched)
    }

    async fn read_all(
        &self,
        api: Api<'_>,
        kind: StreamKind,
        request: ApiRequest,
        mut take: impl FnMut(Stream, Arc<Metadata>),
    ) -> Result<(), ApiError> {
        let mut next = Some(request);
        let mut last = None;
        while let Some(request) = next {
            let access = FeedAccess::of(&self.core, self.viewer)?;
            let page = access.api(api).page(&request).await?;
            let last_before = last.clone();
            for json in &page.entities {
                let entity = Entity::parse(self.layout.version, json.get().as_bytes());
                let entity = entity.ok_or(ApiError::NotSensorThings)?;
                let id = entity.id().ok_or(ApiError::NotSensorThings)?;
                last = Some(id.clone());
                take(Stream { kind, id }, self.metadata(kind, &entity.to_json()));
                tokio::task::consume_budget().await;
            }
            // Such a server would send the same page for ever.
            next = page.next.filter(|_| last != last_before);
        }
        Ok(())
    }

    fn metadata(&self, kind: StreamKind, json: &[u8]) -> Arc<Metadata> {
        self.charged(Metadata::of(kind, json))
    }

    fn charged(&self, Metadata { digest, member }: Metadata) -> Arc<Metadata> {
        let size = member.len();
        let member = self.core.memory.attach(member, size);
        Arc::new(Metadata { digest, member })
    }

    fn put(&self, stream: Stream, metadata: &Metadata) {
        let Entries {
            model,
            by_stream,
            charge,
        } = &mut *self.entries.lock();
        let mut whereabouts = Whereabouts::new();
        if let Some(earlier) = by_stream.get(&stream) {
            if earlier.digest == metadata.digest {
                return;
            }
            whereabouts = earlier.whereabouts;
            whereabouts.note_change(&earlier.member(model), &metadata.member);
        }
        if model.is_empty() {
            model.extend(metadata.member.iter().take(MOST_MODEL_BYTES));
        }
        let entry = Entry {
            digest: metadata.digest,
            differences: differences(model, &metadata.member),
            used_at: Moment::now(),
            stored_at: None,
            whereabouts,
        };
        let mut bytes = charge.bytes() + entry.bytes();
        bytes -= by_stream.insert(stream, entry).map_or(0, |it| it.bytes());
        if bytes > self.share.bytes() {
            let mut times: Vec<_> = by_stream.values().map(|it| it.used_at).collect();
            let quarter = times.len() / 4;
            let (_, &mut too_old, _) = times.select_nth_unstable(quarter);
            by_stream.retain(|_, entry| entry.used_at > too_old);
            bytes = by_stream.values().map(Entry::bytes).sum();
        }
        charge.set(bytes);
    }
}
