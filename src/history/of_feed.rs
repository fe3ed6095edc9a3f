//! The history of a feed: the Observations of the Datastreams that it has now, with their metadata
//! as it is now.

use std::sync::Arc;

use super::error::HistoryError;
use super::listing::Listed;
use super::noting::note_sent;
use super::scope::{Datastreams, NoHistory, Scope};
use crate::admission::{Evidence, GrantedStreams};
use crate::core::Core;
use crate::feed::{Condition, Header, MetadataCache, Selection, Viewpoint};
use crate::keys::Withheld;
use crate::model::event::{NewEvent, Position};
use crate::model::history::Wanted;
use crate::model::reference::attach;
use crate::model::sensorthings::{Entity, Stream, StreamKind};
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::Purpose;
use crate::sensorthings::feed::Layout;
use crate::sensorthings::odata::{Expression, Resource, id_batches};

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
    condition: Option<Condition>,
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
        let viewpoint = Viewpoint::of(core, feed.viewer)?;
        let filter = viewpoint.filter(feed.datastreams.as_deref());
        let mut selection = None;
        if !feed.has_all_datastreams() {
            let api = viewpoint.api(core.api(client, Purpose::Bulk));
            selection = Some(Selection::list(core, api, layout, &filter).await?);
        }
        let source = layout.source(&client.publisher.root);
        Ok(Some(Self {
            core: Arc::clone(core),
            client: Arc::clone(client),
            topic: topic.clone(),
            layout,
            selection,
            metadata: MetadataCache::new(core, layout, feed.viewer, &core.memory.for_more_metadata),
            condition: feed
                .when
                .as_ref()
                .map(|when| Condition::new(core, &source, when)),
            // Observations are listed with the hub's account, and that must not answer the filter
            // of a key which may see less.
            filter: filter
                .for_kind(StreamKind::Datastream)
                .filter(|_| !viewpoint.has_own_account()),
        }))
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

    /// Gives the feed's Observations their metadata, and takes the payloads of all others.
    pub async fn describe(&self, listed: &mut [Listed]) -> Result<(), HistoryError> {
        let source = self.layout.source(&self.client.publisher.root);
        let mut observations = Vec::new();
        for (index, entry) in listed.iter_mut().enumerate() {
            if let Some(payload) = entry.payload.take()
                && let Some(stream) = self.member_of(&payload)
            {
                let event = NewEvent::new(source.clone(), payload.into());
                observations.push((index, event.committed_at(Position(index as i64)), stream));
            }
        }
        // A history can take long, and its Datastreams were listed at the beginning.
        let grant = GrantedStreams::of_feed(&self.core, &self.topic, self.layout.version);
        if let Some(grant) = grant.map_err(Withheld::from)? {
            let streams: Vec<_> = observations.iter().map(|(_, _, stream)| stream).collect();
            let granted = grant.among(&self.core, &streams, Evidence::Recent).await?;
            observations.retain(|(_, _, stream)| granted.contains(stream));
        }
        let streams = observations.iter().map(|(_, _, stream)| stream.clone());
        let api = self.core.api(&self.client, Purpose::Bulk);
        let metadata = self.metadata.get(api, streams.collect()).await?;
        if let Some(condition) = &self.condition {
            let described = observations
                .iter()
                .map(|(_, event, it)| (event, &*metadata[it]));
            let satisfying = condition.holds_for(&described.collect::<Vec<_>>()).await;
            observations.retain(|(_, event, _)| satisfying.contains(&event.position));
        }
        let payloads = observations
            .iter()
            .filter_map(|(_, it, _)| str::from_utf8(&it.payload).ok());
        note_sent(&self.core, &source, &payloads.collect::<Vec<_>>()).await?;
        for (index, event, stream) in observations {
            let json = attach(&event.payload, &metadata[&stream].member);
            listed[index].payload = json.map(|it| String::from_utf8_lossy(&it).into_owned());
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn member_of(&self, observation: &str) -> Option<Stream> {
        let stream = Stream::of(&Entity::parse(self.layout.version, observation.as_bytes())?)?;
        let selection = self.selection.as_ref();
        let is_member = selection.is_none_or(|selection| selection.streams.contains(&stream));
        is_member.then_some(stream)
    }
}

/// `None` if one request cannot name them all. The hub then picks from all Observations.
fn by_name(selection: &Selection) -> Option<Expression> {
    let streams = selection.streams.iter();
    let datastreams = streams.filter(|stream| stream.kind == StreamKind::Datastream);
    let batch = id_batches("Datastream/id", datastreams.map(|stream| &stream.id)).next()?;
    (batch.ids == selection.streams.len()).then_some(batch.condition)
}
