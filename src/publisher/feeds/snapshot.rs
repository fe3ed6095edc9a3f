//! The latest answer to one OData filter, shared by the feeds that have it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep_until};

use crate::core::Core;
use crate::model::key::Viewer;
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{Api, ApiError};
use crate::publisher::feed_queries::{FeedAccess, Selection};
use crate::sensorthings::feed::{Feed, Layout};

/// While many Datastreams are being created, each would otherwise bring a request of its own.
const LEAST_PAUSE: Duration = Duration::from_millis(250);

/// A Datastream that may be newer than the latest listing.
#[derive(Clone)]
pub struct Unlisted {
    pub stream: Stream,
    pub existed_at: Timestamp,
}

#[derive(Clone, Copy)]
struct Answer {
    is_member: bool,
    existed_at: Timestamp,
}

/// A listing, with what the publisher has said since of Datastreams that came after it.
pub struct Snapshot {
    pub selection: Selection,
    /// Of the key that its feeds are narrowed to.
    pub revision: Option<i64>,
    later: RwLock<HashMap<Stream, Answer>>,
}

impl Snapshot {
    #[cfg(test)]
    pub fn of(selection: Selection) -> Arc<Self> {
        let later = RwLock::default();
        Arc::new(Self {
            selection,
            revision: None,
            later,
        })
    }

    /// `None` if the publisher has to be asked.
    pub fn membership(&self, stream: &Stream, existed_at: Timestamp) -> Option<bool> {
        if self.selection.streams.contains(stream) {
            return Some(true);
        }
        if self.selection.speaks_of(stream, existed_at) {
            return Some(false);
        }
        Some(self.later.read().get(stream)?.is_member)
    }

    pub fn has(&self, stream: &Stream) -> bool {
        self.membership(stream, Timestamp(i64::MAX)) == Some(true)
    }

    pub fn later_members(&self) -> Vec<Stream> {
        let later = self.later.read();
        let members = later.iter().filter(|(_, answer)| answer.is_member);
        members.map(|(stream, _)| stream.clone()).collect()
    }
}

/// What a snapshot is the answer to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    filter: Option<String>,
    viewer: Option<Viewer>,
    granted: bool,
}

impl Question {
    pub fn of(feed: &Feed) -> Self {
        Self {
            filter: feed.datastreams.clone(),
            viewer: feed.viewer,
            granted: feed.granted,
        }
    }
}

pub struct Snapshots {
    layout: Layout,
    /// Any of those with its question.
    feed: Feed,
    latest: Mutex<Option<Arc<Snapshot>>>,
    listing: tokio::sync::Mutex<()>,
    /// Holds the time from which the publisher may be asked about unlisted Datastreams again.
    looking_up: tokio::sync::Mutex<Instant>,
}

impl Snapshots {
    pub fn new(layout: Layout, feed: Feed) -> Self {
        Self {
            layout,
            feed,
            latest: Mutex::default(),
            listing: tokio::sync::Mutex::default(),
            looking_up: tokio::sync::Mutex::new(Instant::now()),
        }
    }

    pub fn latest(&self) -> Option<Arc<Snapshot>> {
        self.latest.lock().clone()
    }

    /// A listing that was asked for after a time, and after its key's last change. `in_use` lacks the kinds of which the publisher
    /// has none, which saves most publishers half of the requests.
    pub async fn asked_after(
        &self,
        core: &Core,
        api: Api<'_>,
        in_use: Layout,
        time: Timestamp,
    ) -> Result<Arc<Snapshot>, ApiError> {
        let is_fresh = |listed: &Arc<Snapshot>| {
            let access = FeedAccess::of(core, self.feed.viewer);
            let is_outdated = access.is_ok_and(|it| it.revision() != listed.revision);
            listed.selection.asked_at > time && !is_outdated
        };
        if let Some(listed) = self.latest().filter(is_fresh) {
            return Ok(listed);
        }
        let _turn = self.listing.lock().await;
        if let Some(listed) = self.latest().filter(is_fresh) {
            return Ok(listed);
        }
        let access = FeedAccess::of(core, self.feed.viewer)?;
        let revision = access.revision();
        let earlier = self.latest().filter(|listed| listed.revision == revision);
        let layout = match &earlier {
            Some(listed) if listed.selection.fits_datastreams => in_use,
            _ => self.layout,
        };
        let filter = access.filter(&api.client.publisher.root, &self.feed);
        let selection = Selection::list(core, access.api(api), layout, &filter).await?;

        let mut latest = self.latest.lock();
        let earlier = earlier.map(|listed| listed.later.read().clone());
        let mut later = earlier.unwrap_or_default();
        later.retain(|stream, answer| !selection.speaks_of(stream, answer.existed_at));
        let later = RwLock::new(later);
        Ok(Arc::clone(latest.insert(Arc::new(Snapshot {
            selection,
            revision,
            later,
        }))))
    }

    /// Asks about those that it has no answer for, and only about them.
    pub async fn look_up(
        &self,
        core: &Core,
        api: Api<'_>,
        unlisted: &[Unlisted],
    ) -> Result<(), ApiError> {
        let mut not_before = self.looking_up.lock().await;
        let Some(listed) = self.latest() else {
            return Ok(());
        };
        let is_open = |it: &&Unlisted| listed.membership(&it.stream, it.existed_at).is_none();
        let open: Vec<_> = unlisted.iter().filter(is_open).collect();
        let streams: Vec<_> = open.iter().map(|it| it.stream.clone()).collect();
        let access = FeedAccess::of(core, self.feed.viewer)?;
        let filter = access.filter(&api.client.publisher.root, &self.feed);
        let takes_all = filter.selects_all() && !access.has_own_account();
        let selected = if takes_all || streams.is_empty() {
            streams.into_iter().collect()
        } else {
            sleep_until(*not_before).await;
            *not_before = Instant::now() + LEAST_PAUSE;
            Selection::among(access.api(api), self.layout, &filter, &streams).await?
        };
        if let Some(listed) = &*self.latest.lock() {
            for Unlisted { stream, existed_at } in open {
                let answer = Answer {
                    is_member: selected.contains(stream),
                    existed_at: *existed_at,
                };
                listed.later.write().insert(stream.clone(), answer);
            }
        }
        Ok(())
    }
}
