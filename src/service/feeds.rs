//! Whether a feed may be opened, and what it would hold.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::obstacle::Obstacle;
use crate::core::Core;
use crate::feed::{Condition, Metadata, Viewpoint, described, find_layout, is_refusal};
use crate::model::event::{NewEvent, Position};
use crate::model::reference::attach;
use crate::model::sensorthings::{Entity, StreamKind};
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{ApiError, ApiRequest, Purpose};
use crate::sensorthings::feed::{Feed, Layout};
use crate::sensorthings::odata::{Direction, Options};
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
        let layout = self.layout(client).await?;
        let viewpoint = Viewpoint::of(&self.core, feed.viewer)?;
        let api = viewpoint.api(self.core.api(client, Purpose::Bulk));
        let filter = viewpoint.filter(feed.datastreams.as_deref());
        let mut preview = Preview {
            count: Some(0),
            datastreams: Vec::new(),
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
            let latest = Options::default().ordered_by("phenomenonTime", Direction::Descending);
            let options = described(kind)
                .expanding("Observations", latest.limited_to(1))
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
            preview.next = Some(format!("{url}{separator}offset={offset}&limit={limit}"));
        }
        if shown == Shown::WhatTheFeedCarries {
            self.hide_uncarried(&feed, &layout.source(&client.publisher.root), &mut listed)
                .await;
            // Such a `when` picks Datastreams as a filter does, and so keeps the others from its readers.
            if feed
                .when
                .is_some_and(|when| when.contains(StreamKind::Datastream.relation()))
            {
                listed.retain(|it| it.latest.is_some());
                preview.count = None;
            }
        }
        preview.datastreams = listed.iter().filter_map(Previewed::to_json).collect();
        Ok(preview)
    }

    /// Whether a feed with rules carries a value depends on those before it, so it shows none.
    async fn hide_uncarried(&self, feed: &Feed, source: &TopicKey, listed: &mut [Previewed]) {
        let mut carried = HashSet::new();
        if let Some(when) = feed.when.as_ref().filter(|_| feed.is_plain()) {
            let mut values = Vec::new();
            for (index, it) in listed.iter().enumerate() {
                if let Some(latest) = &it.latest {
                    let event = NewEvent::new(source.clone(), latest.clone());
                    let metadata = Metadata::of(it.kind, &it.datastream);
                    values.push((event.committed_at(Position(index as i64)), metadata));
                }
            }
            let values: Vec<_> = values.iter().map(|(event, it)| (event, it)).collect();
            carried = Condition::new(&self.core, source, when)
                .holds_for(&values)
                .await;
        }
        for (index, it) in listed.iter_mut().enumerate() {
            it.latest
                .take_if(|_| !carried.contains(&Position(index as i64)));
        }
    }
}

/// A Datastream and its latest Observation, both as JSON.
struct Previewed {
    kind: StreamKind,
    datastream: Bytes,
    latest: Option<Bytes>,
}

impl Previewed {
    fn of(layout: Layout, kind: StreamKind, json: &RawValue) -> Option<Self> {
        let mut entity = Entity::parse(layout.version, json.get().as_bytes())?;
        let observations = entity.member("Observations").unwrap_or("[]");
        let observations: Vec<&RawValue> = serde_json::from_str(observations).ok()?;
        entity.remove("Observations");
        Some(Self {
            kind,
            datastream: entity.to_json(),
            latest: observations.first().map(|it| it.get().to_owned().into()),
        })
    }

    fn to_json(&self) -> Option<Box<RawValue>> {
        let member = [br#""latest":"#, self.latest.as_deref().unwrap_or(b"null")].concat();
        serde_json::from_slice(&attach(&self.datastream, &member)?).ok()
    }
}
