//! The history of a feed: the Observations of the Datastreams that it has now, with their metadata
//! as it is now.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::error::HistoryError;
use super::listing::ListedEntity;
use super::noting::note_sent;
use super::scope::{Datastreams, NoHistory, Scope};
use crate::access::Withheld;
use crate::core::Core;
use crate::log::{ReadLimit, Selector};
use crate::model::change::Change;
use crate::model::event::Position;
use crate::model::history::{Key, Wanted};
use crate::model::reference::attach;
use crate::model::sensorthings::{Entity, Stream, StreamKind};
use crate::model::subject::NoticeKind;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::Purpose;
use crate::publisher::admission::{Evidence, GrantedStreams};
use crate::publisher::feed_queries::{
    Condition, FeedAccess, Header, Metadata, MetadataCache, Rating, Sample, Selection,
    standing_notices,
};
use crate::sensorthings::feed::Layout;
use crate::sensorthings::feed::alarm::Level;
use crate::sensorthings::odata::{Expression, Resource, id_batches};

const NOTICES_AT_ONCE: usize = 1000;

pub struct FeedHistory {
    core: Arc<Core>,
    client: Arc<PublisherClient>,
    topic: TopicKey,
    /// Picks its Datastreams, or a few more.
    filter: Option<Expression>,
    layout: Layout,
    /// `None` if the feed has all.
    selection: Option<Selection>,
    metadata: MetadataCache,
    condition: Condition,
    pub has_notices: bool,
}

impl FeedHistory {
    /// `None` for a topic that is no feed. The feed must be open.
    pub async fn open(core: &Arc<Core>, topic: &TopicKey) -> Result<Option<Self>, HistoryError> {
        let Some((client, feed)) = core.feed_of(topic) else {
            return Ok(None);
        };
        let header = Header::load(core, topic).await?;
        let layout = header.ok_or(NoHistory::NotObservations)?.layout;
        if feed.viewer.is_some() {
            core.keys.refresh().await?;
        }
        let access = FeedAccess::of(core, feed.viewer)?;
        let filter = access.filter(&client.publisher.root, &feed);
        let mut selection = None;
        if !feed.has_all_datastreams() {
            let api = access.api(core.api(client, Purpose::Bulk));
            selection = Some(Selection::list(core, api, layout, &filter).await?);
        }
        Ok(Some(Self {
            core: Arc::clone(core),
            client: Arc::clone(client),
            topic: topic.clone(),
            layout,
            selection,
            metadata: MetadataCache::new(core, layout, feed.viewer, &core.memory.for_more_metadata),
            condition: Condition::new(core, &feed, layout.version),
            has_notices: feed.has_notices(),
            // Observations are listed with the hub's account, and that must not answer the filter
            // of a key which may see less.
            filter: filter
                .for_kind(StreamKind::Datastream)
                .filter(|_| !access.has_own_account()),
        }))
    }

    /// Leaves only those of its Datastreams.
    pub fn narrow_to(&mut self, streams: &[Stream]) {
        if let Some(selection) = &mut self.selection {
            selection.streams.retain(|stream| streams.contains(stream));
            let datastreams = streams
                .iter()
                .filter(|it| it.kind == StreamKind::Datastream);
            let mut batches = id_batches("id", datastreams.map(|it| &it.id));
            if let (Some(all), None) = (batches.next(), batches.next()) {
                self.filter = Some(all.condition);
            }
        }
    }

    pub fn source(&self) -> TopicKey {
        self.layout.source(&self.client.publisher.root)
    }

    pub fn is_empty(&self) -> bool {
        self.selection
            .as_ref()
            .is_some_and(|it| it.streams.is_empty())
    }

    pub fn scope(&self, wanted: Wanted) -> Scope {
        let selection = self.selection.as_ref();
        let mut scope = Scope {
            client: Arc::clone(&self.client),
            resource: Resource::set(self.layout.version, "Observations"),
            datastreams: Datastreams::All { condition: None },
            datastream_filter: None,
            is_wider: false,
            options: self.layout.options(),
        };
        if wanted != Wanted::Latest {
            scope.options.filter = selection.and_then(by_name);
            scope.is_wider = selection.is_some() && scope.options.filter.is_none();
        } else if selection.is_some_and(|selection| selection.fits_datastreams) {
            scope.datastream_filter.clone_from(&self.filter);
        }
        scope
    }

    /// Gives the feed's Observations their metadata, and takes the payloads of all others but deletes.
    /// Returns how many were of Datastreams that it does not have.
    pub async fn describe(&self, listed: &mut [ListedEntity]) -> Result<usize, HistoryError> {
        let source = self.source();
        let rows = listed
            .iter()
            .filter(|it| !it.is_delete() && it.payload.is_some());
        let row_count = rows.count();
        let mut observations = Vec::new();
        for (index, entry) in listed.iter_mut().enumerate() {
            if !entry.is_delete()
                && let Some(payload) = entry.payload.take()
                && let Some(stream) = self.member_of(&payload)
            {
                observations.push((index, payload, stream));
            }
        }
        let metadata = self
            .granted_metadata(observations.iter().map(|(_, _, stream)| stream).collect())
            .await?;
        let (indexes, samples): (Vec<_>, Vec<_>) = observations
            .into_iter()
            .filter_map(|(index, json, stream)| {
                Some((
                    index,
                    Sample::read(&source, json.into(), &stream, metadata.get(&stream)?)?,
                ))
            })
            .unzip();
        let outside = row_count - samples.len();
        let api = self.core.api(&self.client, Purpose::Bulk);
        let judged = self.condition.judge_each(api, &samples).await?;
        let mut passed: Vec<_> = indexes.into_iter().zip(samples).zip(judged).collect();
        passed.retain(|(_, it)| matches!(it.verdict, Rating::Passed | Rating::At(Level::Alarm)));

        let payloads = passed
            .iter()
            .filter_map(|((_, it), _)| str::from_utf8(&it.event.payload).ok());
        note_sent(&self.core, &source, &payloads.collect::<Vec<_>>()).await?;
        for ((index, sample), _) in passed {
            let json = attach(&sample.event.payload, &sample.metadata.member);
            listed[index].payload = json.map(|it| String::from_utf8_lossy(&it).into_owned());
            tokio::task::consume_budget().await;
        }
        Ok(outside)
    }

    /// A history can take long, and its Datastreams were listed at the beginning.
    async fn granted_metadata(
        &self,
        mut streams: Vec<&Stream>,
    ) -> Result<HashMap<Stream, Arc<Metadata>>, HistoryError> {
        let grant = GrantedStreams::of_feed(&self.core, &self.topic, self.layout.version);
        if let Some(grant) = grant.map_err(Withheld::from)? {
            let granted = grant.among(&self.core, &streams, Evidence::Recent).await?;
            streams.retain(|stream| granted.contains(*stream));
        }
        let api = self.core.api(&self.client, Purpose::Bulk);
        Ok(self
            .metadata
            .get(api, streams.into_iter().cloned().collect())
            .await?)
    }

    /// The notices that held at a position, and still do. Any later one is a live event.
    pub async fn standing_after(
        &self,
        key: Option<&Key>,
        at: Position,
        size: usize,
    ) -> Result<Vec<ListedEntity>, HistoryError> {
        let key_of = |stream: &Stream| match stream.kind {
            StreamKind::Datastream => Key::Datastream(stream.id.clone()),
            StreamKind::MultiDatastream => Key::MultiDatastream(stream.id.clone()),
        };
        let last = match key.cloned() {
            Some(Key::Datastream(id)) => Some((StreamKind::Datastream, id)),
            Some(Key::MultiDatastream(id)) => Some((StreamKind::MultiDatastream, id)),
            _ => None,
        };
        let last = last.map(|(kind, id)| Stream { kind, id });
        let mut standing = standing_notices(&self.core, &self.topic).await?;
        standing.retain(|stream, _| Some(stream) > last.as_ref() && self.has(stream));
        let told_since = self.told_after(at).await?;
        let metadata = self
            .granted_metadata(standing.keys().take(size).collect())
            .await?;

        let mut listed = Vec::new();
        let mut done = key.cloned().unwrap_or(Key::Begun);
        for (stream, mut notices) in standing.into_iter().take(size) {
            notices.retain(|it| !told_since.contains(&(stream.clone(), it.kind)));
            let payloads = notices
                .iter()
                .filter_map(|it| it.to_json(&metadata.get(&stream)?.member));
            let entry = |payload| ListedEntity {
                key: done.clone(),
                payload,
                change: Some(Change::Create),
            };
            let mut entries: Vec<_> = payloads
                .map(|it| entry(Some(String::from_utf8_lossy(&it).into_owned())))
                .collect();
            // Only its last entry moves the key past the Datastream.
            let last = entries.pop().unwrap_or_else(|| entry(None));
            done = key_of(&stream);
            listed.extend(entries.into_iter().chain([ListedEntity {
                key: done.clone(),
                ..last
            }]));
        }
        Ok(listed)
    }

    async fn told_after(
        &self,
        mut cursor: Position,
    ) -> Result<HashSet<(Stream, NoticeKind)>, HistoryError> {
        let log = &self.core.log;
        log.wait_for(log.head().await?).await;
        let mut reader = log.reader(Selector::of(&self.topic));
        let mut told = HashSet::new();
        loop {
            let page = reader
                .read_after(cursor, ReadLimit::events(NOTICES_AT_ONCE))
                .await?;
            told.extend(page.events.iter().filter_map(|event| {
                let notice = Entity::parse(self.layout.version, &event.payload)?;
                Some((
                    Stream::of(&notice)?,
                    serde_json::from_str(notice.member("event")?).ok()?,
                ))
            }));
            if page.events.is_empty() && reader.has_nothing_after(page.scanned)
                || page.scanned == cursor
            {
                return Ok(told);
            }
            cursor = page.scanned;
        }
    }

    fn has(&self, stream: &Stream) -> bool {
        self.selection
            .as_ref()
            .is_none_or(|it| it.streams.contains(stream))
    }

    fn member_of(&self, observation: &str) -> Option<Stream> {
        let stream = Stream::of(&Entity::parse(self.layout.version, observation.as_bytes())?)?;
        self.has(&stream).then_some(stream)
    }
}

/// `None` unless they are of one kind, and one request can name them. The hub then picks from all Observations.
fn by_name(selection: &Selection) -> Option<Expression> {
    let mut conditions = Vec::new();
    for kind in StreamKind::ALL {
        let of_kind = selection
            .streams
            .iter()
            .filter(|stream| stream.kind == kind);
        let path = format!("{}/id", kind.relation());
        let mut batches = id_batches(&path, of_kind.map(|stream| &stream.id));
        conditions.extend(batches.next().map(|batch| batch.condition));
        if batches.next().is_some() {
            return None;
        }
    }
    conditions.pop().filter(|_| conditions.is_empty())
}
