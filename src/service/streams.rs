//! Live reading without a subscription: streams, line clients, and a topic's latest event.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::access::Subscriber;
use super::custom_events::{CustomEvents, ResolvedTopic};
use super::obstacle::Obstacle;
use super::output::Output;
pub use super::reader::Bookmarked;
use super::reader::EventReader;
use super::topics::Topics;
use crate::core::Core;
use crate::history::{self, NoHistory, Scope};
use crate::log::Selector;
use crate::model::change::Changes;
use crate::model::event::{Event, GapCause, Page, Since};
use crate::model::history::{History, Wanted};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::shortfall::Shortfall;
use crate::model::topic::TopicKey;
use crate::store::{StoreError, retry_transient};

/// A topic outlives its last stream by this long, so that a client that reconnects misses nothing.
const HOLD_TOPIC_FOR: Duration = Duration::from_secs(300);
/// How often a hold is renewed in the time that it lasts.
const RENEWALS_PER_HOLD: u32 = 5;
const LINE_EVENTS_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error("this node has as many streams as it may (HUB_MAX_STREAMS)")]
    Full,
    #[error("history {0}")]
    NoHistory(#[from] NoHistory),
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Where a stream starts.
pub enum Start {
    Head,
    Since(Since),
    History(Wanted),
    /// In a history that an earlier stream began.
    Bookmark(Box<History>),
}

pub struct Streams {
    core: Arc<Core>,
    topics: Arc<Topics>,
    custom_events: Arc<CustomEvents>,
    stop: CancellationToken,
    open: Arc<Mutex<OpenStreams>>,
    /// On a quiet path the search for the latest event is long. One runs at a time, which leaves a
    /// connection to subscribers that are catching up.
    latest_search: tokio::sync::Mutex<()>,
}

/// What a stream needs the hub to keep.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Streamed {
    topic: TopicKey,
    /// The name of the custom event over the topic.
    custom_event: Option<String>,
}

#[derive(Default)]
struct OpenStreams {
    total: usize,
    counts: HashMap<Streamed, usize>,
}

impl Streams {
    pub(super) fn new(
        core: &Arc<Core>,
        topics: &Arc<Topics>,
        custom_events: &Arc<CustomEvents>,
        stop: &CancellationToken,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            topics: Arc::clone(topics),
            custom_events: Arc::clone(custom_events),
            stop: stop.clone(),
            open: Arc::default(),
            latest_search: tokio::sync::Mutex::default(),
        }
    }

    /// The topic passes what a subscription to it would.
    pub async fn open(
        &self,
        _: &Subscriber,
        topic_url: &str,
        topic: &TopicKey,
        start: Start,
        changes: Changes,
    ) -> Result<Stream, StreamError> {
        let source = self.custom_events.resolve(topic).await?;
        if let Start::History(wanted) = start {
            Scope::check(&self.core, &source.topic, wanted)?;
        }
        let slot = self.take_slot(&source)?;
        let options = source.options();
        let source_url = options.source_url(topic_url);
        self.topics
            .open(source_url, &source.topic, HOLD_TOPIC_FOR)
            .await?;

        let core = &self.core;
        let topic = &source.topic;
        let since = match &start {
            Start::Head | Start::History(_) => None,
            Start::Since(since) => Some(*since),
            Start::Bookmark(history) => Some(Since::Position(history.live_after)),
        };
        let cursor = core.log.cursor_at(since).await?;
        let mut stream = Stream {
            reader: EventReader::new(core, &source, cursor).picking(changes),
            output: Output::new(&core.memory),
            stop: self.stop.clone(),
            shortfall: None,
            slot,
        };
        let history = match start {
            Start::Head | Start::Since(_) => None,
            Start::History(wanted) => {
                let history = history::begin(core, topic, wanted, cursor).await;
                history.map_err(Obstacle::from)?
            }
            Start::Bookmark(history) => Some(history),
        };
        if let Some(history) = history {
            stream.reader.start_with(core, topic, *history).await?;
        }
        if let Some(since) = since {
            stream.shortfall = history::not_collected(core, topic, since, cursor).await?;
        }
        if let Some(shortfall) = stream.shortfall {
            stream.record_gap(&format!("a stream's {shortfall}"));
        }
        Ok(stream)
    }

    fn take_slot(&self, source: &ResolvedTopic) -> Result<Slot, StreamError> {
        let streamed = Streamed {
            topic: source.topic.clone(),
            custom_event: source.custom.as_ref().map(|custom| custom.name()),
        };
        let mut open = self.open.lock();
        if open.total >= self.core.settings.limits.streams {
            return Err(StreamError::Full);
        }
        open.total += 1;
        *open.counts.entry(streamed.clone()).or_default() += 1;
        self.core.metrics.streams.inc();
        Ok(Slot {
            core: Arc::clone(&self.core),
            open: Arc::clone(&self.open),
            streamed,
        })
    }

    /// No row names a streamed topic, so it would be dropped as unused without these renewals.
    pub(super) async fn keep_topics(&self) {
        let store = &self.core.store;
        let linger = self.core.settings.limits.custom_event_linger;
        loop {
            tokio::time::sleep(HOLD_TOPIC_FOR.min(linger) / RENEWALS_PER_HOLD).await;
            let mut topics = Vec::new();
            let mut custom_events = Vec::new();
            for streamed in self.open.lock().counts.keys() {
                topics.push(streamed.topic.clone());
                custom_events.extend(streamed.custom_event.clone());
            }
            let hold_topics = || store.topics().hold(&topics, HOLD_TOPIC_FOR);
            retry_transient("holding streamed topics", hold_topics).await;
            let hold_custom_events = || store.custom_events().hold(&custom_events, linger);
            retry_transient("holding streamed topics", hold_custom_events).await;
        }
    }

    /// The latest event at or below a hosted path.
    pub async fn latest(
        &self,
        _: &Subscriber,
        topic: &TopicKey,
    ) -> Result<Option<Arc<Event>>, StoreError> {
        let _turn = self.latest_search.lock().await;
        self.core.log.last(Selector::of(topic)).await
    }

    /// A hosted topic's events from the head on. The line protocol has no tokens: whoever can reach
    /// its port may read.
    pub async fn follow_for_line(&self, topic: TopicKey) -> Result<LineFollower, StoreError> {
        let source = ResolvedTopic {
            topic,
            custom: None,
        };
        let cursor = self.core.log.head().await?;
        Ok(LineFollower {
            core: Arc::clone(&self.core),
            reader: EventReader::new(&self.core, &source, cursor),
            topic: source.topic,
        })
    }
}

/// One stream's place in the quota.
struct Slot {
    core: Arc<Core>,
    open: Arc<Mutex<OpenStreams>>,
    streamed: Streamed,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.core.metrics.streams.dec();
        let mut open = self.open.lock();
        open.total -= 1;
        if let Some(count) = open.counts.get_mut(&self.streamed) {
            *count -= 1;
            if *count == 0 {
                open.counts.remove(&self.streamed);
            }
        }
    }
}

pub struct Stream {
    pub reader: EventReader,
    pub output: Output,
    /// Is cancelled when the node stops. The client should then reconnect.
    pub stop: CancellationToken,
    /// To be told before anything else.
    pub shortfall: Option<Shortfall>,
    slot: Slot,
}

impl Stream {
    /// As [`EventReader::read`].
    pub async fn read(&mut self, limit: usize) -> Result<Option<Page>, StoreError> {
        let page = self.reader.read(limit).await?;
        if let Some(page) = &page
            && let Some(gap) = page.gap
            && page.gap_cause == GapCause::Retention
        {
            self.record_gap(&format!(
                "retention trimmed events among positions {gap} before a stream read them"
            ));
        }
        Ok(page)
    }

    fn record_gap(&self, detail: &str) {
        let incident = Incident::new(IncidentKind::Gap, &self.slot.streamed.topic, detail);
        self.slot.core.journal.record(incident);
    }
}

pub struct LineFollower {
    core: Arc<Core>,
    reader: EventReader,
    topic: TopicKey,
}

impl LineFollower {
    pub fn new_output(&self) -> Output {
        Output::new(&self.core.memory)
    }

    /// Waits for the next events. The protocol cannot tell a client of trouble, so an outage of the
    /// store is waited out, and a gap becomes an incident.
    pub async fn next_events(&mut self) -> Vec<Arc<Event>> {
        let page = loop {
            match self.reader.read(LINE_EVENTS_AT_ONCE).await {
                Ok(Some(page)) => break page,
                Ok(None) => self.reader.woken().await,
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        };
        if let Some(gap) = page.gap
            && page.gap_cause == GapCause::Retention
        {
            let detail = format!(
                "a line protocol client was too slow for retention, and lost events among \
                 positions {gap}"
            );
            let incident = Incident::new(IncidentKind::Gap, &self.topic, &detail);
            self.core.journal.record(incident);
        }
        page.events
    }
}
