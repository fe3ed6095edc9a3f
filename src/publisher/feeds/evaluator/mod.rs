//! Evaluates one feed: reads the source after its cursor, and appends what passes.

mod alarms;
mod beginning;
mod mirroring;
mod moving;
mod notices;
mod passing;
mod saving;
mod selecting;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep, sleep_until};

use super::attempts::Attempts;
use super::directory::{Directory, Reservation};
use super::members::Members;
use super::refresh::Refresher;
use super::router::Route;
use super::silence::CheckedClock;
use super::snapshot::Snapshots;
use crate::log::{ReadLimit, Reader, Selector, WithoutRoom};
use crate::model::event::{Event, GapCause, NewEvent, Page, Position};
use crate::model::reference::Reference;
use crate::model::sensorthings::Stream;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::publisher::feed_queries::{
    Header, Metadata, MetadataCache, Observed, Sample, Selection, Watch,
};
use crate::publisher::follow::{Checked, possible_gap};
use crate::sensorthings::feed::Feed;
use crate::sensorthings::feed::rules::{Rules, StreamState};
use crate::store::feeds::{FeedState, MEMBERS};
use crate::store::retry_transient;
use crate::telemetry::warn_store_failed;
use mirroring::Mirroring;
pub use moving::Versions;

const EVENTS_AT_ONCE: usize = 500;
/// On a busy publisher a feed without a route would otherwise wake for every commit.
const LEAST_PAUSE: Duration = Duration::from_millis(10);
const LOOK_AT_CHECKS_EVERY: Duration = Duration::from_secs(1);
/// For progress that no event shows. Doing that work again would bring none either.
const SAVE_EVERY: Duration = Duration::from_secs(5);

pub struct Evaluator {
    directory: Arc<Directory>,
    topic: TopicKey,
    feed: Feed,
    reader: Reader,
    metadata: Arc<MetadataCache>,
    watch: Arc<Watch>,
    /// All three are `None` for a feed that takes every Observation, and so need not know whose.
    refresher: Option<Arc<Refresher>>,
    members: Option<Members>,
    route: Option<Route>,
    mirroring: Mirroring,
    rules: Rules,
    /// Members whose latest Observation its rules have yet to learn.
    unknown: Vec<Stream>,
    /// What it had from its former source, and this one brings again.
    pub repeats: Versions,
    clock: CheckedClock,
    header: Header,
    saved: Option<Header>,
    saved_at: Instant,
    _reservation: Reservation,
}

/// An event on the source that is of one of the feed's Datastreams.
struct Selected {
    event: Arc<Event>,
    observed: Arc<Observed>,
}

/// What a feed needs in memory if it has that many Datastreams.
pub fn bytes_for(feed: &Feed, streams: usize) -> usize {
    Selection::bytes_for(streams) + streams * Rules::bytes_per_stream(feed)
}

impl Evaluator {
    pub async fn new(
        directory: &Arc<Directory>,
        topic: &TopicKey,
        feed: &Feed,
        mut header: Header,
        snapshots: Option<Arc<Snapshots>>,
    ) -> Self {
        let core = &directory.core;
        let source = &directory.source;
        let read = || core.store.feeds().states(topic);
        let stored = retry_transient("reading a feed", read).await;
        let states = stored.iter().filter_map(|FeedState { name, state }| {
            Some((Stream::parse(name)?, StreamState::of_stored(state)?))
        });
        let membership = stored.iter().find(|it| it.name == MEMBERS);
        let mut mirroring = Mirroring::default();
        mirroring.stored = membership.and_then(|it| serde_json::from_str(&it.state).ok());
        // The last event may come from this node's tail, which can lag behind the previous holder.
        let head = retry_transient("reading the log's head", || core.log.head()).await;
        core.log.wait_for(head).await;
        let read_last = || core.log.last(Selector::of(topic));
        let last_event = retry_transient("reading a feed", read_last).await;
        let last_event = last_event.filter(|it| it.position > header.moved_after);
        if let Some(reference) = last_event.and_then(|event| Reference::of(&event)) {
            header.cursor = header.cursor.max(reference.observation);
        }
        Self {
            directory: Arc::clone(directory),
            topic: topic.clone(),
            feed: feed.clone(),
            reader: core.log.reader(Selector::of(source)),
            metadata: directory.metadata_for(feed),
            watch: Arc::new(Watch::new(core, feed, directory.layout, source.clone())),
            refresher: snapshots.map(|snapshots| Refresher::new(directory, snapshots)),
            members: None,
            route: None,
            mirroring,
            rules: Rules::new(feed, states.collect()),
            unknown: Vec::new(),
            repeats: Versions::default(),
            clock: CheckedClock::new(header.checked_time),
            header,
            saved: None,
            saved_at: Instant::now(),
            _reservation: directory.reserve(0),
        }
    }

    /// It returns once it has evaluated all that the publisher had stored by a time.
    pub async fn run_through(&mut self, end: Timestamp) {
        let Some(refresher) = self.refresher.clone() else {
            return self.evaluate(end).await;
        };
        Box::pin(self.update_members()).await;
        self.announce_unlisted();
        tokio::select! {
            () = refresher.run() => {}
            () = self.evaluate(end) => {}
        }
    }

    async fn evaluate(&mut self, end: Timestamp) {
        // From before the reads that lead up to the head, so all that it covers is among those.
        let mut checked = None;
        let mut checks_are_due = Instant::now();
        loop {
            if checked.is_none() && Instant::now() >= checks_are_due {
                checks_are_due = self
                    .directory
                    .on_the_beat(Instant::now() + LOOK_AT_CHECKS_EVERY);
                checked = Some(self.directory.following.checked(&self.directory.source));
                self.directory.core.log.wait_for_own_commits().await;
            }
            let has_more = Box::pin(self.step(&mut checked)).await;
            if self.see_off_leavers().await || self.begin_with_some().await || has_more {
                continue;
            }
            if self.has_evaluated_through(end) {
                return;
            }
            let until_due = self.rules.next_due().map(|due| due.since(Timestamp::now()));
            let due =
                until_due.map_or(checks_are_due, |it| checks_are_due.min(Instant::now() + it));
            let may_read = self.may_read_on();
            let has_answered = self.refresher.as_ref().map(|it| it.has_answered.notified());
            let route = self
                .route
                .as_ref()
                .filter(|it| it.covers(self.header.cursor));
            let has_news = route.map(|route| route.has_news.notified());
            tokio::select! {
                () = self.reader.woken(), if may_read && route.is_none() => {}
                Some(()) = OptionFuture::from(has_news), if may_read => {}
                Some(()) = OptionFuture::from(has_answered) => {}
                () = sleep_until(due) => {}
            }
        }
    }

    /// True if there may be more to do at once.
    async fn step(&mut self, checked: &mut Option<Checked>) -> bool {
        self.update_members().await;
        self.header.problem = self.refresher.as_ref().and_then(|it| it.problem());
        if !self.header.undecided.is_empty() && Box::pin(self.catch_up_with_unlisted()).await {
            return true;
        }
        if self.has_unstored_members() {
            self.commit(Vec::new()).await;
        }
        if !self.may_read_on() {
            *checked = None;
            self.commit(Vec::new()).await;
            return false;
        }
        if checked.is_none()
            && let Some(page) = self.routed_page()
        {
            let events = self.evaluate_page(&page).await;
            if !events.is_empty() {
                self.commit(events).await;
            }
            return false;
        }
        let Some(page) = self.next_page().await else {
            return true;
        };
        let has_read = page.scanned > self.header.cursor;
        let is_at_head = !has_read || self.reader.has_nothing_after(page.scanned);
        let mut events = self.evaluate_page(&page).await;
        if is_at_head {
            // Not while it is behind, when a later value may be waiting.
            let due = self.rules.release(Timestamp::now(), EVENTS_AT_ONCE);
            events.extend(due.into_iter().map(|value| self.event_of(value)));
            if let Some(checked) = checked.take()
                && self.header.undecided.is_empty()
            {
                events.extend(self.take_checked(checked).await);
            }
        }
        let has_events = !events.is_empty();
        if has_events {
            self.commit(events).await;
        }
        if self.saved_at.elapsed() >= SAVE_EVERY {
            self.commit(Vec::new()).await;
        }
        if has_read && is_at_head && !has_events && self.route.is_none() {
            sleep(LEAST_PAUSE).await;
        }
        !is_at_head
    }

    async fn evaluate_page(&mut self, page: &Page) -> Vec<NewEvent> {
        self.pass_on_gaps(page).await;
        let selected = self.select(page);
        let events = self.events_for(selected).await;
        self.header.cursor = page.scanned;
        events
    }

    /// Only what has been routed to it, unless it has a reason to read up to the head.
    fn routed_page(&self) -> Option<Page> {
        let cursor = self.header.cursor;
        let next_due = self.rules.next_due();
        if next_due.is_some_and(|due| due <= Timestamp::now()) {
            return None;
        }
        let route = self.route.as_ref().filter(|it| it.covers(cursor))?;
        Some(route.take_after(cursor))
    }

    /// What has been routed to it, and all of what the router has not got to yet.
    async fn next_page(&mut self) -> Option<Page> {
        let cursor = self.header.cursor;
        let mut routed = match &self.route {
            Some(route) => route.take_after(cursor),
            None => Page::of(Vec::new(), cursor),
        };
        let mut limit = ReadLimit::events(EVENTS_AT_ONCE);
        if !routed.events.is_empty() {
            limit.without_room = WithoutRoom::ReturnNothing;
        }
        let mut page = read_after(&mut self.reader, routed.scanned, limit).await?;
        routed.events.append(&mut page.events);
        page.events = routed.events;
        Some(page)
    }

    /// What the source lacks, the feed may lack.
    async fn pass_on_gaps(&self, page: &Page) {
        let core = &self.directory.core;
        let topics = std::slice::from_ref(&self.topic);
        for missed in &page.missed {
            core.log
                .note_missed(topics, missed.from, missed.until)
                .await;
        }
        let reason = match page.gap_cause {
            GapCause::Retention => "retention trimmed Observations before the feed had read them",
            GapCause::Damage => "Observations were in a damaged block of the log",
            // The feed's readers find that gap themselves.
            GapCause::Rewind => return,
        };
        if page.gap.is_some() {
            let since = self.header.checked_through.unwrap_or(Timestamp(0));
            core.journal
                .record(possible_gap(&self.topic, since, reason));
            core.log.note_missed(topics, since, Timestamp::now()).await;
        }
    }

    async fn metadata_of(&mut self, streams: Vec<Stream>) -> HashMap<Stream, Arc<Metadata>> {
        let directory = Arc::clone(&self.directory);
        let mut attempts = Attempts::default();
        loop {
            let api = directory.api(attempts.purpose(Purpose::Begin));
            match self.metadata.get(api, streams.clone()).await {
                Ok(metadata) => return metadata,
                Err(error) => self.wait_after(error, &mut attempts).await,
            }
        }
    }

    /// Waits until the publisher has answered.
    async fn insist<T, F>(&mut self, ask: impl Fn(Arc<Directory>, Purpose) -> F) -> T
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut attempts = Attempts::default();
        loop {
            match ask(
                Arc::clone(&self.directory),
                attempts.purpose(Purpose::Begin),
            )
            .await
            {
                Ok(answer) => return answer,
                Err(error) => self.wait_after(error, &mut attempts).await,
            }
        }
    }

    async fn events_for(&mut self, mut selected: Vec<Selected>) -> Vec<NewEvent> {
        self.keep_granted(&mut selected).await;
        self.repeats.remove_from(&mut selected);
        if selected.is_empty() {
            return Vec::new();
        }
        let samples = self.describe(selected).await;
        let mut events = self
            .begin_with(samples.iter().map(|it| &it.observed.stream))
            .await;
        events.extend(if self.feed.raising().is_some() {
            Box::pin(self.alarms(samples)).await
        } else {
            self.pass(samples).await
        });
        events
    }

    async fn describe(&mut self, selected: Vec<Selected>) -> Vec<Sample> {
        let data = selected.iter().filter(|it| !it.event.is_delete());
        let places = data.map(|it| (&it.observed.stream, it.observed.place));
        self.metadata
            .follow_moves(self.directory.api(Purpose::Lookup), places)
            .await;
        // Only an alarm says anything of a deleted Observation's Datastream.
        let needs_metadata =
            |it: &&Selected| !it.event.is_delete() || self.feed.raising().is_some();
        let streams = selected
            .iter()
            .filter(needs_metadata)
            .map(|it| it.observed.stream.clone());
        let metadata = self.metadata_of(streams.collect()).await;
        if !self.feed.has_notices() {
            self.metadata.store(&metadata).await;
        }
        let none = |stream: &Stream| Arc::new(Metadata::of(stream.kind, b"null"));
        let sample = |Selected { event, observed }| Sample {
            metadata: metadata
                .get(&observed.stream)
                .cloned()
                .unwrap_or_else(|| none(&observed.stream)),
            event,
            observed,
        };
        selected.into_iter().map(sample).collect()
    }
}

/// `None` after a failure of the store, and a pause.
async fn read_after(reader: &mut Reader, after: Position, limit: ReadLimit) -> Option<Page> {
    match reader.read_after(after, limit).await {
        Ok(page) => Some(page),
        Err(error) => {
            warn_store_failed("reading a feed's source", &error);
            sleep(LOOK_AT_CHECKS_EVERY).await;
            None
        }
    }
}
