//! Live reading without a subscription: streams, line clients, and a topic's latest event.

mod denial;
mod open;
pub mod supply;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use open::{Full, OpenStream, OpenStreams, Slot};
use supply::{Inflow, Supply};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::access::{Depth, Grants, Refusal, Subscriber};
use super::custom_events::{CustomEvents, ResolvedTopic};
use super::obstacle::Obstacle;
use super::output::Output;
use super::reader::EventReader;
use super::topics::Topics;
use crate::access::Withheld;
use crate::core::Core;
use crate::log::Selector;
use crate::model::change::Changes;
use crate::model::event::{Event, Gap, GapCause, Missed, Page, Since};
use crate::model::history::{Bookmark, BookmarkSeal, Mark, Wanted};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::shortfall::Shortfall;
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::Sources;
use crate::publisher::admission::{Evidence, Pass};
pub use crate::publisher::history::Interruption;
use crate::publisher::history::{self, NoHistory, Scope};
use crate::store::{StoreError, retry_transient};

/// A topic outlives its last stream by this long, so that a client that reconnects misses nothing.
const HOLD_TOPIC_FOR: Duration = Duration::from_secs(300);
/// How often a hold is renewed in the time that it lasts.
const RENEWALS_PER_HOLD: u32 = 5;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);
const LINE_EVENTS_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error(transparent)]
    Full(#[from] Full),
    #[error("history {0}")]
    NoHistory(#[from] NoHistory),
    #[error(
        "the id to go on from is not one that this hub has given for this topic; ask for the \
         history again"
    )]
    ForeignBookmark,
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
    Bookmark(Bookmark),
}

pub struct Streams {
    core: Arc<Core>,
    grants: Arc<Grants>,
    topics: Arc<Topics>,
    custom_events: Arc<CustomEvents>,
    stop: CancellationToken,
    open: OpenStreams,
    supply: Arc<Supply>,
    /// On a quiet path the search for the latest event is long. One runs at a time, which leaves a
    /// connection to subscribers that are catching up.
    latest_search: tokio::sync::Mutex<()>,
}

impl Streams {
    pub(super) fn new(
        core: &Arc<Core>,
        sources: &Arc<Sources>,
        topics: &Arc<Topics>,
        custom_events: &Arc<CustomEvents>,
        grants: &Arc<Grants>,
        stop: &CancellationToken,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
            topics: Arc::clone(topics),
            custom_events: Arc::clone(custom_events),
            stop: stop.clone(),
            open: OpenStreams::new(core),
            supply: Arc::new(Supply::new(core, sources)),
            latest_search: tokio::sync::Mutex::default(),
        }
    }

    /// The topic passes what a subscription to it would.
    pub async fn open(
        &self,
        subscriber: &Subscriber,
        topic_url: &str,
        topic: &TopicKey,
        start: Start,
        changes: Changes,
    ) -> Result<Stream, StreamError> {
        let source = self.custom_events.resolve_for(subscriber, topic).await?;
        let mut resumed = None;
        if let Start::Bookmark(bookmark) = &start {
            let history = self.core.bookmark_seal(&source.topic).open(bookmark);
            resumed = Some(Box::new(history.ok_or(StreamError::ForeignBookmark)?));
        }
        let wanted = match start {
            Start::History(wanted) => Some(wanted),
            _ => resumed.as_ref().and_then(|history| history.wanted),
        };
        if let Some(wanted) = wanted {
            Scope::check(&self.core, &source.topic, wanted)?;
            let admitted = self.grants.admit_history(subscriber, &source.topic, wanted);
            admitted.map_err(Obstacle::from)?;
        }
        let slot = self.take_slot(subscriber, &source).await?;
        let options = source.options();
        let source_url = options.source_url(topic_url);
        let head_when_asked = self.core.log.seen_head();
        self.topics
            .open(source_url, &source.topic, HOLD_TOPIC_FOR)
            .await?;

        let core = &self.core;
        let topic = &source.topic;
        let since = match &start {
            Start::Head | Start::History(_) => None,
            Start::Since(since) => Some(*since),
            Start::Bookmark(_) => resumed.as_ref().map(|it| Since::Position(it.live_after)),
        };
        let mut cursor = core.log.cursor_at(since).await?;
        if let Start::Head = start {
            cursor = core.first_cursor(topic, head_when_asked, cursor);
        }
        let mut stream = Stream {
            reader: EventReader::new(core, &source, cursor).picking(changes),
            output: Output::new(&core.memory),
            shortfall: None,
            pass: Pass::of(core, subscriber.admission(&core.settings), topic),
            withheld: None,
            seal: core.bookmark_seal(topic),
            supply: Arc::clone(&self.supply),
            slot,
        };
        let history = match start {
            Start::Head | Start::Since(_) => None,
            Start::History(wanted) => {
                let history = history::begin(core, topic, wanted, cursor).await;
                Some(history.map_err(Obstacle::from)?)
            }
            Start::Bookmark(_) => resumed,
        };
        if let Some(history) = history {
            stream.reader.start_with(history).await?;
        }
        if let Some(mut since) = since {
            // Such a position is of another store, as when a container has lost its volume.
            if matches!(since, Since::Position(it) if it > cursor) {
                since = Since::Time(Timestamp(0));
            }
            stream.shortfall = history::not_collected(core, topic, since, cursor).await?;
        }
        if let Some(shortfall) = stream.shortfall {
            stream.record_gap(&format!("a stream's {shortfall}"));
        }
        Ok(stream)
    }

    /// One request's reading of a pull, from its progress on.
    pub(super) async fn open_for_pull(
        &self,
        subscriber: &Subscriber,
        pull: &Subscription,
        page_bytes: usize,
    ) -> Result<Stream, StreamError> {
        let core = &self.core;
        let terms = &pull.terms;
        let source = ResolvedTopic {
            topic: terms.topic.clone(),
            custom: terms.options.custom.clone(),
        };
        Ok(Stream {
            slot: self.take_slot(subscriber, &source).await?,
            reader: EventReader::for_pull(core, pull, page_bytes),
            output: Output::new(&core.memory),
            shortfall: None,
            pass: Pass::of(core, terms.admission, &terms.topic),
            withheld: None,
            seal: core.bookmark_seal(&terms.topic),
            supply: Arc::clone(&self.supply),
        })
    }

    async fn take_slot(
        &self,
        subscriber: &Subscriber,
        source: &ResolvedTopic,
    ) -> Result<Slot, Full> {
        let slot = self.open.add(OpenStream {
            who: (**subscriber).clone(),
            topic: source.topic.clone(),
            custom_event: source.custom.as_ref().map(|custom| custom.name()),
            stop: self.stop.child_token(),
            denial: OnceLock::new(),
        })?;
        // A change since the key was looked up has passed this stream by.
        if let Some(key) = subscriber.key()
            && self.core.keys.table().get(key.id) != Some(key)
        {
            self.check(key.id, Depth::Publisher).await;
        }
        Ok(slot)
    }

    /// No row names a streamed topic, so it would be dropped as unused without these renewals.
    pub(super) async fn keep_topics(&self) {
        let store = &self.core.store;
        let linger = self.core.settings.limits.custom_event_linger;
        loop {
            tokio::time::sleep(HOLD_TOPIC_FOR.min(linger) / RENEWALS_PER_HOLD).await;
            let mut topics = BTreeSet::new();
            let mut custom_events = BTreeSet::new();
            for stream in self.open.all() {
                topics.insert(stream.topic.clone());
                custom_events.extend(stream.custom_event.clone());
            }
            let topics: Vec<_> = topics.into_iter().collect();
            let custom_events: Vec<_> = custom_events.into_iter().collect();
            let hold_topics = || store.topics().hold(&topics, HOLD_TOPIC_FOR);
            retry_transient("holding streamed topics", hold_topics).await;
            let hold_custom_events = || store.custom_events().hold(&custom_events, linger);
            retry_transient("holding streamed topics", hold_custom_events).await;
        }
    }

    /// The latest event at or below a hosted path.
    pub async fn latest(
        &self,
        subscriber: &Subscriber,
        topic: &TopicKey,
    ) -> Result<Option<Arc<Event>>, StreamError> {
        self.grants.admit_whole(subscriber, topic).await?;
        let _turn = self.latest_search.lock().await;
        Ok(self.core.log.last(Selector::of(topic)).await?)
    }

    /// A hosted topic's events from the head on. Those of a key count as its streams.
    pub async fn follow_for_line(
        &self,
        subscriber: &Subscriber,
        topic: TopicKey,
    ) -> Result<LineFollower, StreamError> {
        self.grants.admit_whole(subscriber, &topic).await?;
        let source = ResolvedTopic {
            topic,
            custom: None,
        };
        let slot = match subscriber.key() {
            Some(_) => Some(self.take_slot(subscriber, &source).await?),
            None => None,
        };
        let cursor = self.core.log.head().await?;
        Ok(LineFollower {
            core: Arc::clone(&self.core),
            reader: EventReader::new(&self.core, &source, cursor),
            topic: source.topic,
            slot,
        })
    }
}

pub struct Stream {
    pub reader: EventReader,
    pub output: Output,
    /// To be told before anything else.
    pub shortfall: Option<Shortfall>,
    pass: Option<Box<Pass>>,
    /// It has been read, and waits for the pass.
    withheld: Option<Page>,
    seal: BookmarkSeal,
    supply: Arc<Supply>,
    slot: Slot,
}

impl Stream {
    /// Is cancelled when the stream is to end. Unless it has a `denial`, the node is stopping.
    pub fn stop(&self) -> CancellationToken {
        self.slot.stream.stop.clone()
    }

    pub fn denial(&self) -> Option<&Refusal> {
        self.slot.stream.denial.get()
    }

    /// `None` while that is not known.
    pub async fn inflow(&self) -> Option<Inflow> {
        self.supply.of(&self.slot.stream.topic).await
    }

    /// What a client gives to go on after all that has been read.
    pub fn place(&self) -> String {
        match self.reader.history().filter(|it| !it.is_sent) {
            Some(history) => self.bookmark(&history.mark),
            None => self.reader.cursor().to_string(),
        }
    }

    /// The same for a mark of its history.
    pub fn bookmark(&self, mark: &Mark) -> String {
        let history = self.reader.history().expect("a mark comes from a history");
        self.seal.bookmark(history, mark)
    }

    pub fn period_of(&self, gap: Gap) -> Missed {
        self.slot.core().log.period_of(gap)
    }

    /// Whether a page has been read, and waits for the pass.
    pub(super) fn is_withholding(&self) -> bool {
        self.withheld.is_some()
    }

    /// As [`EventReader::read`]. It is also `None` if its events are still withheld at `until`.
    pub(super) async fn read_passed(
        &mut self,
        limit: usize,
        until: Instant,
    ) -> Result<Option<Page>, StoreError> {
        let page = match self.withheld.take() {
            Some(page) => Some(page),
            None => self.reader.read(limit).await?,
        };
        if let Some(last) = page.as_ref().and_then(|page| page.events.last())
            && !self.passes(Evidence::After(last.position), until).await
        {
            self.withheld = page;
            return Ok(None);
        }
        Ok(page)
    }

    /// The same, with an incident for a gap.
    pub async fn read(&mut self, limit: usize, until: Instant) -> Result<Option<Page>, StoreError> {
        let page = self.read_passed(limit, until).await?;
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

    /// It has no events if they are still withheld at `until`.
    pub async fn read_history(
        &mut self,
        limit: usize,
        until: Instant,
    ) -> Result<Vec<(Arc<Event>, Mark)>, Interruption> {
        if !self.passes(Evidence::Recent, until).await {
            return Ok(Vec::new());
        }
        self.reader.read_history(limit).await
    }

    /// A refusal denies the stream.
    async fn passes(&mut self, evidence: Evidence, until: Instant) -> bool {
        let Some(pass) = &mut self.pass else {
            return true;
        };
        let check = async {
            while let Err(withheld) = pass.check(self.slot.core(), evidence).await {
                if let Withheld::Refused(refusal) = withheld {
                    self.slot.stream.deny(refusal);
                }
                tokio::time::sleep(TRY_AGAIN_AFTER).await;
            }
        };
        timeout_at(until, Box::pin(check)).await.is_ok()
    }

    fn record_gap(&self, detail: &str) {
        let incident = Incident::new(IncidentKind::Gap, &self.slot.stream.topic, detail);
        self.slot.core().journal.record(incident);
    }
}

pub struct LineFollower {
    core: Arc<Core>,
    reader: EventReader,
    topic: TopicKey,
    /// Only a key can be taken away while the node runs.
    slot: Option<Slot>,
}

impl LineFollower {
    pub fn new_output(&self) -> Output {
        Output::new(&self.core.memory)
    }

    /// Waits for the next events. Fails once its key no longer covers it.
    pub async fn next_events(&mut self) -> Result<Vec<Arc<Event>>, Refusal> {
        let Some(stream) = self.slot.as_ref().map(|slot| Arc::clone(&slot.stream)) else {
            return Ok(self.read().await);
        };
        tokio::select! {
            biased;
            refusal = stream.denied() => Err(refusal),
            events = self.read() => Ok(events),
        }
    }

    /// The protocol cannot tell a client of trouble, so an outage of the store is waited out, and a gap
    /// becomes an incident.
    async fn read(&mut self) -> Vec<Arc<Event>> {
        let page = loop {
            match self.reader.read(LINE_EVENTS_AT_ONCE).await {
                Ok(Some(page)) => break page,
                Ok(None) => self.reader.woken().await,
                Err(_) => tokio::time::sleep(TRY_AGAIN_AFTER).await,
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
