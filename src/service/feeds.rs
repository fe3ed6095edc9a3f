//! Whether a feed may be opened, and what it would hold.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::obstacle::Obstacle;
use super::survey::Survey;
use crate::core::Core;
use crate::model::doubt::Unjudged;
use crate::model::reference::{attach, without_stream};
use crate::model::sensorthings::{Entity, Stream, StreamKind};
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest, Purpose};
use crate::publisher::feed_queries::{
    FeedAccess, Metadata, Rating, Sample, Watch, described, find_layout, is_refusal,
};
use crate::sensorthings::feed::{Feed, Layout};
use crate::sensorthings::odata::Direction;
use crate::settings::PublisherId;

const LAYOUT_KEPT_FOR: Duration = Duration::from_secs(60);
/// Beyond this a preview would wait in the publisher's queue for longer than anyone does.
const PREVIEWS_AT_ONCE: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum PreviewError {
    #[error("the feed has a wrong datastreams: {0}")]
    Filter(ApiError),
    #[error("this node is working on too many previews")]
    Busy,
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
}

impl From<ApiError> for PreviewError {
    fn from(error: ApiError) -> Self {
        Self::Obstacle(obstacle(&error))
    }
}

#[derive(Clone, Copy)]
pub struct Window {
    pub offset: usize,
    pub limit: usize,
    /// How many of the last values of each are wanted, or 0 for just the latest.
    pub recent: usize,
}

/// Which of the latest Observations a preview has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    AllValues,
    /// For a caller that is granted no more than this feed.
    WhatTheFeedCarries,
}

#[derive(Serialize, ToSchema)]
pub struct Preview {
    /// The Datastreams and MultiDatastreams that the feed has now. Null if the publisher does not
    /// count.
    pub count: Option<u64>,
    /// A page of them, as in the feed's events, each with its `latest` Observation or null.
    #[schema(value_type = Vec<Object>)]
    pub datastreams: Vec<Box<RawValue>>,
    /// Why the feed's rules cannot judge the latest values on this page.
    pub unjudged: Unjudged,
    /// For a feed with `alarm`: the notices of all who are in alarm now, and of those known to be silent.
    #[schema(value_type = Option<Vec<Object>>)]
    pub alarms: Option<Vec<Box<RawValue>>>,
    /// Whether more may be in alarm. It lists 1,000, and of a feed that nobody reads it judges 2,000 Datastreams.
    pub alarms_capped: bool,
    /// The URL of the next page.
    pub next: Option<String>,
}

pub struct Feeds {
    core: Arc<Core>,
    layouts: Mutex<HashMap<PublisherId, (Layout, Instant)>>,
    preview_turns: tokio::sync::Semaphore,
}

fn obstacle(error: &ApiError) -> Obstacle {
    if error.is_transient() {
        return Obstacle::transient(error);
    }
    if error.is_unauthorized() {
        return Obstacle::permanent(error);
    }
    Obstacle::Permanent(format!(
        "a feed needs the API of SensorThings 1.x, and {error}"
    ))
}

impl Feeds {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            layouts: Mutex::default(),
            preview_turns: tokio::sync::Semaphore::new(PREVIEWS_AT_ONCE),
        }
    }

    /// Returns the topic that the publisher has to offer for the feed: all of its Observations.
    pub(super) async fn check(&self, topic: &TopicKey) -> Result<TopicKey, Obstacle> {
        let (client, _) = self.allowed(topic)?;
        let version = self.layout(client).await?.version.as_str();
        Ok(client
            .publisher
            .root
            .join(&format!("{version}/Observations")))
    }

    fn allowed(&self, topic: &TopicKey) -> Result<(&Arc<PublisherClient>, Feed), Obstacle> {
        let Some((client, feed)) = self.core.feed_of(topic) else {
            let reason = "this hub no longer serves the feed's publisher";
            return Err(Obstacle::permanent(reason));
        };
        let publisher = &client.publisher;
        let name = &publisher.name;
        if !publisher.has_feeds() {
            let reason = format!("the publisher {name} has no feeds on this hub");
            return Err(Obstacle::Permanent(reason));
        }
        if feed.silent.is_some() && !publisher.backfill {
            return Err(Obstacle::Permanent(format!(
                "silent needs backfill, which is off for the publisher {name}"
            )));
        }
        Ok((client, feed))
    }

    async fn layout(&self, client: &PublisherClient) -> Result<Layout, Obstacle> {
        let id = client.publisher.id;
        if let Some((layout, found_at)) = self.layouts.lock().get(&id)
            && found_at.elapsed() < LAYOUT_KEPT_FOR
        {
            return Ok(*layout);
        }
        let found = find_layout(self.core.api(client, Purpose::Begin)).await;
        let layout = found.map_err(|error| obstacle(&error))?;
        self.layouts.lock().insert(id, (layout, Instant::now()));
        Ok(layout)
    }

    /// It does not start the feed. Datastreams come before MultiDatastreams.
    pub(super) async fn preview(
        &self,
        topic: &TopicKey,
        window: Window,
        shown: Shown,
    ) -> Result<Preview, PreviewError> {
        let turn = self.preview_turns.try_acquire();
        let _turn = turn.map_err(|_| PreviewError::Busy)?;
        let (client, feed) = self.allowed(topic)?;
        let access = FeedAccess::of(&self.core, feed.viewer)?;
        let layout = access.within(self.layout(client).await?);
        let api = access.api(self.core.api(client, Purpose::Bulk));
        let filter = access.filter(&client.publisher.root, &feed);
        let mut preview = Preview {
            count: Some(0),
            datastreams: Vec::new(),
            unjudged: Unjudged::default(),
            alarms: None,
            alarms_capped: false,
            next: None,
        };
        let mut refusals = Vec::new();
        let mut has_more = false;
        let mut listed = Vec::new();
        let mut offset = window.offset;
        for &kind in layout.kinds() {
            let room = if has_more {
                0
            } else {
                window.limit - listed.len()
            };
            let latest = layout
                .options()
                .ordered_by("phenomenonTime", Direction::Descending);
            let options = described(kind)
                .expanding("Observations", latest.limited_to(window.recent.max(1)))
                .filtered(filter.for_kind(kind))
                .counted(true)
                .skipping(offset)
                .limited_to(room);
            let request = ApiRequest::of_set(layout.version, kind.set(), options);
            let page = match api.page(&request).await {
                Ok(page) => page,
                Err(error) if is_refusal(&error) => {
                    refusals.push(error);
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let entities = page.entities.iter().take(room);
            listed.extend(entities.filter_map(|json| Previewed::of(layout, kind, json)));
            preview.count = preview.count.zip(page.count).map(|(sum, more)| sum + more);
            let through = (offset + page.entities.len()) as u64;
            has_more |= page
                .count
                .map_or(page.next.is_some(), |count| through < count);
            offset = offset.saturating_sub(page.count.unwrap_or(0) as usize);
        }
        if refusals.len() == layout.kinds().len() {
            return Err(PreviewError::Filter(refusals.swap_remove(0)));
        }
        if has_more {
            let url = self.core.settings.url_of(topic);
            let separator = if url.contains('?') { '&' } else { '?' };
            let offset = window.offset + listed.len();
            let limit = window.limit;
            let mut next = format!("{url}{separator}offset={offset}&limit={limit}");
            if window.recent > 0 {
                next.push_str(&format!("&recent={}", window.recent));
            }
            preview.next = Some(next);
        }
        let watch = Watch::new(
            &self.core,
            &feed,
            layout,
            layout.source(&client.publisher.root),
        );
        let own_api = self.core.api(client, Purpose::Bulk);
        let source = layout.source(&client.publisher.root);
        let carried = judge(&watch, own_api, &source, &listed, &mut preview.unjudged).await?;
        if feed.alarm.is_some() {
            let survey = Survey {
                core: &self.core,
                api: own_api,
                topic,
                feed: &feed,
                layout,
                watch: &watch,
            };
            let (alarms, is_capped) = survey.alarms().await?;
            (preview.alarms, preview.alarms_capped) = (Some(alarms), is_capped);
        }
        if shown == Shown::WhatTheFeedCarries {
            // Whether a feed with rules carries a value depends on those before it, so it shows none.
            for it in &mut listed {
                it.earlier.clear();
                it.latest
                    .take_if(|_| !feed.is_plain() || !carried.contains(&it.stream));
            }
            // Such a `when` picks Datastreams as a filter does, and so keeps the others from its readers.
            if feed
                .when
                .is_some_and(|when| when.contains(StreamKind::Datastream.relation()))
            {
                listed.retain(|it| it.latest.is_some());
                preview.count = None;
            }
        }
        preview.datastreams = listed.iter().filter_map(|it| it.to_json(window)).collect();
        Ok(preview)
    }
}

/// Returns the Datastreams whose latest value passes.
async fn judge(
    watch: &Watch,
    api: Api<'_>,
    source: &TopicKey,
    listed: &[Previewed],
    unjudged: &mut Unjudged,
) -> Result<HashSet<Stream>, ApiError> {
    let sample = |it: &Previewed| {
        let metadata = Arc::new(Metadata::of(it.stream.kind, &it.datastream));
        Sample::read(source, it.latest.clone()?, &it.stream, &metadata)
    };
    let samples: Vec<_> = listed.iter().filter_map(sample).collect();
    let mut passing = HashSet::new();
    for (sample, judged) in samples
        .iter()
        .zip(watch.condition.judge_each(api, &samples).await?)
    {
        let stream = &sample.observed.stream;
        if let Some(doubt) = watch.with_age(sample, judged).doubt() {
            unjudged.count(doubt);
            unjudged.note_latest(stream, Some(doubt));
        }
        passing.extend((judged.verdict == Rating::Passed).then(|| stream.clone()));
    }
    Ok(passing)
}

/// A Datastream and its latest Observation, both as JSON.
struct Previewed {
    stream: Stream,
    datastream: Bytes,
    latest: Option<Bytes>,
    /// Newest first.
    earlier: Vec<Reading>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reading {
    #[serde(rename = "@iot.id")]
    id: Option<Box<RawValue>>,
    phenomenon_time: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
}

impl Previewed {
    fn of(layout: Layout, kind: StreamKind, json: &RawValue) -> Option<Self> {
        let mut entity = Entity::parse(layout.version, json.get().as_bytes())?;
        let observations = entity.member("Observations").unwrap_or("[]");
        let observations: Vec<&RawValue> = serde_json::from_str(observations).ok()?;
        entity.remove("Observations");
        Some(Self {
            stream: Stream {
                kind,
                id: entity.id()?,
            },
            datastream: entity.to_json(),
            latest: observations.first().map(|it| it.get().to_owned().into()),
            earlier: observations
                .iter()
                .skip(1)
                .filter_map(|it| serde_json::from_str(it.get()).ok())
                .collect(),
        })
    }

    fn to_json(&self, window: Window) -> Option<Box<RawValue>> {
        let latest = self.latest.as_ref().and_then(|it| without_stream(it));
        let mut member = [br#""latest":"#, latest.as_deref().unwrap_or(b"null")].concat();
        if window.recent > 0 {
            member.extend(br#","earlier":"#);
            serde_json::to_writer(&mut member, &self.earlier).ok()?;
        }
        serde_json::from_slice(&attach(&self.datastream, &member)?).ok()
    }
}
