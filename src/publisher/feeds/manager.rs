//! Runs an evaluator for each of a publisher's feeds that somebody wants, and for no others.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::directory::Directory;
use super::evaluator::{Evaluator, bytes_for};
use super::snapshot::Snapshots;
use crate::cluster::{Lease, Signal};
use crate::core::Core;
use crate::model::doubt::Unjudged;
use crate::model::event::Position;
use crate::model::time::{Backoff, Timestamp};
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::publisher::answer::{self, Answer};
use crate::publisher::feed_queries::{FeedAccess, Header, find_layout};
use crate::publisher::follow::Following;
use crate::sensorthings::feed::{Feed, Layout};
use crate::store::topics::{TopicRow, TopicStatus};
use crate::store::unused_topics::CheckCursor;
use crate::store::{self, retry_transient};

/// No subscription names the source, and it must outlast any time for which the hub is down.
const HOLD_SOURCE_FOR: Duration = Duration::from_secs(400 * 86_400);
/// As long as a stream that reads the same topic may count on it.
const RELEASE_SOURCE_AFTER: Duration = Duration::from_secs(300);
const RENEW_HOLDS_EVERY: Duration = Duration::from_secs(60);
/// The manager, and its two tasks.
const HOLDERS_OF_UNUSED_DIRECTORY: usize = 3;
const DROP_UNUSED_EVERY: Duration = Duration::from_secs(3);

pub fn start(
    core: &Arc<Core>,
    lease: &Arc<Lease>,
    client: &Arc<PublisherClient>,
    following: &Arc<Following>,
) {
    let manager = Arc::new(Manager {
        core: Arc::clone(core),
        lease: Arc::clone(lease),
        client: Arc::clone(client),
        following: Arc::clone(following),
        prefix: Feed::key_prefix(&client.publisher.root),
        running: Mutex::default(),
        directories: Mutex::default(),
        layout: tokio::sync::Mutex::default(),
    });
    lease.spawn_until_resigning(manager.run());
}

/// Why a new feed has not started.
enum StartError {
    Refused(String),
    Transient,
}

impl From<ApiError> for StartError {
    fn from(error: ApiError) -> Self {
        if error.is_transient() && !matches!(error, ApiError::TooSlow) {
            Self::Transient
        } else {
            Self::Refused(error.to_string())
        }
    }
}

impl From<store::StoreError> for StartError {
    fn from(_: store::StoreError) -> Self {
        Self::Transient
    }
}

struct Manager {
    core: Arc<Core>,
    lease: Arc<Lease>,
    client: Arc<PublisherClient>,
    following: Arc<Following>,
    /// Of its feeds' keys.
    prefix: String,
    running: Mutex<HashMap<TopicKey, DropGuard>>,
    /// One, unless the publisher has changed since the older feeds started.
    directories: Mutex<Vec<(Arc<Directory>, [DropGuard; 2])>>,
    /// For new feeds, and when it was found.
    layout: tokio::sync::Mutex<Option<(Layout, Instant)>>,
}

impl Manager {
    async fn run(self: Arc<Self>) {
        let topics = self.core.store.topics();
        let mut signal = self.core.signals.listen(Signal::TopicsWanted);
        let stored = retry_transient("reading feeds", || topics.with_prefix(&self.prefix)).await;
        let has_feeds = self.client.publisher.has_feeds();
        for row in &stored {
            if !has_feeds {
                retry_transient("ending a feed", || self.deny(&row.topic)).await;
            } else if row.status == TopicStatus::Subscribed {
                self.spawn(row);
            }
        }
        if stored.is_empty() || !has_feeds {
            retry_transient("releasing a topic", || self.release_sources()).await;
        }

        let linger = self.core.settings.limits.feed_linger;
        let mut renewed_at = Instant::now();
        let mut dropped_at = Instant::now();
        loop {
            let read_wanted = || topics.wanted(&self.prefix);
            let wanted = retry_transient("reading wanted feeds", read_wanted).await;
            for row in wanted.iter().filter(|_| has_feeds) {
                self.spawn(row);
            }
            if renewed_at.elapsed() >= RENEW_HOLDS_EVERY.min(linger / 2) {
                renewed_at = Instant::now();
                retry_transient("holding feeds", || self.renew_holds(linger)).await;
            }
            if dropped_at.elapsed() >= DROP_UNUSED_EVERY {
                retry_transient("dropping unused feeds", || self.drop_unused()).await;
                dropped_at = Instant::now();
            }
            signal.wait().await;
        }
    }

    fn is_mine(&self, topic: &TopicKey) -> bool {
        topic.as_str().starts_with(&self.prefix)
    }

    async fn deny(&self, feed: &TopicKey) -> store::Result<()> {
        for subscription in self.core.store.subscriptions().to_topic(feed).await? {
            let reason = "the operator has turned off the feeds of this publisher";
            self.core.deny(&subscription, reason).await?;
        }
        Ok(())
    }

    async fn renew_holds(&self, linger: Duration) -> store::Result<()> {
        if self.running.lock().is_empty() {
            return Ok(());
        }
        let topics = self.core.store.topics();
        let mut unused = Vec::new();
        let mut used = Vec::new();
        self.directories.lock().retain(|(directory, _)| {
            let is_used = Arc::strong_count(directory) > HOLDERS_OF_UNUSED_DIRECTORY;
            if is_used { &mut used } else { &mut unused }.push(directory.source.clone());
            is_used
        });
        topics.hold_at_most(&unused, RELEASE_SOURCE_AFTER).await?;
        topics.hold(&used, HOLD_SOURCE_FOR).await?;
        let feeds: Vec<_> = self.running.lock().keys().cloned().collect();
        topics.hold_while_subscribed(&feeds, linger).await
    }

    async fn release_sources(&self) -> store::Result<()> {
        let root = &self.client.publisher.root;
        let sources: Vec<_> = Layout::all().map(|layout| layout.source(root)).collect();
        let topics = self.core.store.topics();
        topics.hold_at_most(&sources, RELEASE_SOURCE_AFTER).await
    }

    async fn drop_unused(&self) -> store::Result<()> {
        let topics = self.core.store.topics();
        let mut pass = Some(CheckCursor::default());
        while let Some(cursor) = pass {
            let dropped = topics.drop_unused(cursor, |it| self.is_mine(it)).await?;
            for topic in &dropped.topics {
                self.running.lock().remove(topic);
            }
            pass = dropped.next;
        }
        // Feeds are only started from this task, so none can come between the look and the release.
        if self.running.lock().is_empty() && !self.directories.lock().is_empty() {
            self.release_sources().await?;
            self.directories.lock().clear();
        }
        Ok(())
    }

    /// Does nothing for a feed that is running or starting.
    fn spawn(self: &Arc<Self>, row: &TopicRow) {
        let mut running = self.running.lock();
        if running.contains_key(&row.topic) {
            return;
        }
        let work = Arc::clone(self).run_feed(row.topic.clone());
        running.insert(row.topic.clone(), self.spawn_until_dropped(work));
    }

    fn spawn_until_dropped(&self, work: impl Future<Output = ()> + Send + 'static) -> DropGuard {
        let ended = CancellationToken::new();
        // Each future around it would otherwise hold it twice.
        let work = ended.clone().run_until_cancelled_owned(Box::pin(work));
        self.lease.spawn_until_resigning(work.map(drop));
        ended.drop_guard()
    }

    async fn run_feed(self: Arc<Self>, topic: TopicKey) {
        let topics = self.core.store.topics();
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        let mut evaluator = loop {
            match Box::pin(self.evaluator_for(&topic)).await {
                Ok(evaluator) => break evaluator,
                Err(StartError::Transient) => tokio::time::sleep(backoff.next_wait()).await,
                Err(StartError::Refused(reason)) => {
                    retry_transient("refusing a feed", || topics.mark_refused(&topic, &reason))
                        .await;
                    self.core.signals.raise(Signal::TopicsAnswered);
                    self.running.lock().remove(&topic);
                    return;
                }
            }
        };
        let mark = || topics.mark_subscribed(std::slice::from_ref(&topic));
        retry_transient("noting a started feed", mark).await;
        self.core.signals.raise(Signal::TopicsAnswered);
        if let Some(moved) = Box::pin(self.move_to_features(&topic, &mut evaluator)).await {
            evaluator = moved;
        }
        Box::pin(evaluator.run_through(Timestamp(i64::MAX))).await;
    }

    /// For a feed that began without them. If that is not possible now, it is tried at the next start.
    async fn move_to_features(
        &self,
        topic: &TopicKey,
        evaluator: &mut Evaluator,
    ) -> Option<Box<Evaluator>> {
        let (feed, former) = evaluator.definition();
        if former.has_features {
            return None;
        }
        let layout = Layout {
            has_features: self.layout_for(&feed).await.ok()?.has_features,
            ..former
        };
        let directory = (layout != former).then(|| self.directory(layout))?;
        let after = self.open_source(&directory).await.ok()?;
        let (header, repeats) = evaluator.hand_over(layout, after).await;
        let snapshots = snapshots_of(&directory, &feed);
        let mut moved = Box::new(Evaluator::new(&directory, topic, &feed, header, snapshots).await);
        moved.repeats = repeats;
        moved.commit(Vec::new()).await;
        Some(moved)
    }

    async fn evaluator_for(&self, topic: &TopicKey) -> Result<Box<Evaluator>, StartError> {
        let Some(feed) = Feed::of_key(&self.client.publisher.root, topic) else {
            return Err(StartError::Refused("it is not a feed".to_owned()));
        };
        if feed.viewer.is_some() {
            // Its key may have been made a moment ago, on another node.
            self.core.keys.refresh().await?;
        }
        let stored = Header::load(&self.core, topic).await?;
        let layout = match &stored {
            Some(header) => header.layout,
            None => self.layout_for(&feed).await?,
        };
        let directory = self.directory(layout);
        let snapshots = snapshots_of(&directory, &feed);
        let header = match stored {
            Some(header) => header,
            None => self.begin(&directory, &feed, snapshots.as_deref()).await?,
        };
        let mut evaluator =
            Box::new(Evaluator::new(&directory, topic, &feed, header, snapshots).await);
        evaluator.commit(Vec::new()).await;
        Ok(evaluator)
    }

    /// The filter comes first, so that one which is refused leaves no topic open.
    async fn begin(
        &self,
        directory: &Directory,
        feed: &Feed,
        snapshots: Option<&Snapshots>,
    ) -> Result<Header, StartError> {
        if let Some(snapshots) = snapshots {
            let listed = directory.list(snapshots, Purpose::Begin, Timestamp::now());
            let streams = listed.await?.selection.streams.len();
            if !directory.has_room_for(bytes_for(feed, streams)) {
                return Err(StartError::Refused(
                    "the feeds have too many Datastreams for the memory (HUB_MEMORY_BUDGET)".into(),
                ));
            }
        }
        Ok(Header {
            layout: directory.layout,
            cursor: self.open_source(directory).await?,
            undecided: BTreeMap::new(),
            checked_through: None,
            checked_time: 0,
            problem: None,
            unjudged: Unjudged::default(),
            moved_after: Position::START,
        })
    }

    /// Returns a position after which its events are in the log.
    async fn open_source(&self, directory: &Directory) -> Result<Position, StartError> {
        let topics = self.core.store.topics();
        let source = topics.want(&directory.source, HOLD_SOURCE_FOR).await?;
        match answer::wait_for(&self.core, &source).await? {
            Answer::Subscribed => {}
            Answer::Missing => return Err(StartError::Transient),
            Answer::Refused(reason) => {
                let source = self.core.settings.url_of(&source.topic);
                return Err(StartError::Refused(format!(
                    "{source} is refused: {reason}"
                )));
            }
        }
        Ok(self.core.log.head().await?)
    }

    async fn layout_for(&self, feed: &Feed) -> Result<Layout, ApiError> {
        Ok(FeedAccess::of(&self.core, feed.viewer)?.within(self.layout().await?))
    }

    async fn layout(&self) -> Result<Layout, ApiError> {
        let mut known = self.layout.lock().await;
        if let Some((layout, found_at)) = *known
            && found_at.elapsed() < RENEW_HOLDS_EVERY
        {
            return Ok(layout);
        }
        let layout = find_layout(self.core.api(&self.client, Purpose::Begin)).await?;
        *known = Some((layout, Instant::now()));
        Ok(layout)
    }

    fn directory(&self, layout: Layout) -> Arc<Directory> {
        let mut directories = self.directories.lock();
        if let Some((directory, _)) = directories.iter().find(|(it, _)| it.layout == layout) {
            return Arc::clone(directory);
        }
        let directory = Directory::new(
            &self.core,
            &self.lease,
            &self.client,
            &self.following,
            layout,
        );
        let directory = Arc::new(directory);
        let refreshed = Arc::clone(&directory);
        let refreshing =
            self.spawn_until_dropped(async move { refreshed.keep_metadata_fresh().await });
        let routed = Arc::clone(&directory);
        let routing = self.spawn_until_dropped(async move { routed.keep_routing().await });
        directories.push((Arc::clone(&directory), [refreshing, routing]));
        directory
    }
}

/// `None` for a feed that takes every Observation, and so need not know whose.
fn snapshots_of(directory: &Directory, feed: &Feed) -> Option<Arc<Snapshots>> {
    (!feed.has_all_datastreams() || !feed.is_plain()).then(|| directory.snapshots(feed))
}
