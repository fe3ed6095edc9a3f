//! Evaluates one feed: reads the source after its cursor, and appends what passes.

mod notices;
mod saving;
mod selecting;
mod withdrawing;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep, sleep_until};

use super::attempts::Attempts;
use super::directory::{Directory, Observed, Reservation};
use super::members::{Members, Membership};
use super::reading::{Reading, Value};
use super::refresh::Refresher;
use super::roster::Roster;
use super::router::Route;
use super::rules::Rules;
use super::silence::CheckedClock;
use crate::feed::{Condition, Header, Metadata, MetadataCache, Selection};
use crate::log::{ReadLimit, Reader, Selector, WithoutRoom};
use crate::model::change::Change;
use crate::model::event::{Event, GapCause, NewEvent, Page, Position};
use crate::model::reference::Reference;
use crate::model::sensorthings::{Entity, Stream, StreamKind};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::Purpose;
use crate::publisher::follow::{Checked, possible_gap};
use crate::sensorthings::feed::Feed;
use crate::store::feeds::{FeedState, MEMBERS};
use crate::store::retry_transient;
use crate::telemetry::warn_store_failed;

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
    condition: Option<Condition>,
    /// All three are `None` for a feed that takes every Observation, and so need not know whose.
    refresher: Option<Arc<Refresher>>,
    members: Option<Members>,
    route: Option<Route>,
    /// Until the first listing has been held against it.
    stored_membership: Membership,
    rules: Rules,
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
        roster: Option<Arc<Roster>>,
    ) -> Self {
        let core = &directory.core;
        let source = &directory.source;
        let read = || core.store.feeds().states(topic);
        let stored = retry_transient("reading a feed", read).await;
        let states = stored.iter().filter_map(|FeedState { name, state }| {
            Some((Stream::parse(name)?, serde_json::from_str(state).ok()?))
        });
        let membership = stored.iter().find(|it| it.name == MEMBERS);
        let membership = membership.and_then(|it| serde_json::from_str(&it.state).ok());
        // The last event may come from this node's tail, which can lag behind the previous holder.
        let head = retry_transient("reading the log's head", || core.log.head()).await;
        core.log.wait_for(head).await;
        let read_last = || core.log.last(Selector::of(topic));
        let last_event = retry_transient("reading a feed", read_last).await;
        if let Some(reference) = last_event.and_then(|event| Reference::of(&event)) {
            header.cursor = header.cursor.max(reference.observation);
        }
        let when = feed.when.as_deref();
        Self {
            directory: Arc::clone(directory),
            topic: topic.clone(),
            feed: feed.clone(),
            reader: core.log.reader(Selector::of(source)),
            metadata: directory.metadata_for(feed),
            condition: when.map(|when| Condition::new(core, source, when)),
            refresher: roster.map(|roster| Refresher::new(directory, roster)),
            members: None,
            route: None,
            stored_membership: membership.unwrap_or_default(),
            rules: Rules::new(feed, states.collect()),
            clock: CheckedClock::new(header.checked_time),
            header,
            saved: None,
            saved_at: Instant::now(),
            _reservation: directory.reserve(0),
        }
    }

    /// It never returns.
    pub async fn run(mut self) {
        match self.refresher.clone() {
            Some(refresher) => {
                self.update_members().await;
                self.announce_newcomers();
                tokio::join!(refresher.run(), self.evaluate());
            }
            None => self.evaluate().await,
        }
    }

    async fn evaluate(&mut self) {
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
            if Box::pin(self.step(&mut checked)).await {
                continue;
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
        if !self.header.undecided.is_empty() && Box::pin(self.catch_up_with_newcomers()).await {
            return true;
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
        if page.gap.is_some() && page.gap_cause == GapCause::Retention {
            let since = self.header.checked_through.unwrap_or(Timestamp(0));
            let reason = "retention trimmed Observations before the feed had read them";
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

    async fn events_for(&mut self, mut selected: Vec<Selected>) -> Vec<NewEvent> {
        self.keep_granted(&mut selected).await;
        if self.feed.silent.is_some() {
            // A correction is no sign of life.
            selected.retain(|it| matches!(it.event.change, None | Some(Change::Create)));
            return self.resumptions(selected).await;
        }
        let (metadata, satisfying) = self.judge(&selected).await;
        self.metadata.store(&metadata).await;
        let now = Timestamp::now();
        let mut events = Vec::new();
        let mut ids = withdrawing::Ids::new();
        let is_followed = self.directory.client.publisher.backfill;
        for (index, Selected { event, observed }) in selected.iter().enumerate() {
            let satisfies_when = satisfying.contains(&event.position);
            // The follower leaves the kind open where an Observation may be an old one.
            let may_be_correction = event.change.map_or(is_followed, |it| it == Change::Update);
            if event.is_delete() || (!satisfies_when && may_be_correction) {
                let next = selected
                    .get(index + 1)
                    .filter(|it| satisfying.contains(&it.event.position));
                if !next.is_some_and(|next| self.has_moved_within(event, &next.event)) {
                    events.extend(self.deletion(event));
                }
                self.withdraw(&observed.stream, event, &mut ids).await;
            }
            if event.is_delete() {
                continue;
            }
            let metadata = &metadata[&observed.stream];
            let bytes = event.payload.len() + metadata.member.len();
            let reading = Reading {
                value: Value {
                    reference: Reference {
                        observation: event.position,
                        metadata: metadata.digest,
                        bytes: bytes.try_into().unwrap_or(u32::MAX),
                    },
                    change: event.change,
                    origin: event.origin,
                },
                // One time in the future must not make all that follow look old.
                phenomenon_time: observed.phenomenon_time.min(Some(event.received_at)),
                satisfies_when,
            };
            let value = self.rules.take(&observed.stream, reading, now);
            if let Some(value) = value {
                let views = &self.directory.core.views;
                views.expect_metadata(metadata.digest, &metadata.member);
                events.push(self.event_of(value));
            }
        }
        events
    }

    /// The metadata of those that are no deletions, and the positions of those that satisfy `when`.
    async fn judge(
        &mut self,
        selected: &[Selected],
    ) -> (HashMap<Stream, Arc<Metadata>>, HashSet<Position>) {
        let data: Vec<_> = selected.iter().filter(|it| !it.event.is_delete()).collect();
        let streams = data.iter().map(|it| it.observed.stream.clone());
        let metadata = self.metadata_of(streams.collect()).await;
        let Some(condition) = &self.condition else {
            return (metadata, data.iter().map(|it| it.event.position).collect());
        };
        let described = data
            .iter()
            .map(|it| (&*it.event, &*metadata[&it.observed.stream]));
        let satisfying = condition.holds_for(&described.collect::<Vec<_>>()).await;
        (metadata, satisfying)
    }

    fn event_of(&self, value: Value) -> NewEvent {
        NewEvent {
            change: value.change,
            origin: value.origin,
            ..value.reference.event(&self.topic)
        }
    }

    /// A move is a delete under the old Datastream, and then the Observation under the new one.
    fn has_moved_within(&self, delete: &Event, next: &Event) -> bool {
        let id = |event: &Event| Entity::parse(self.directory.layout.version, &event.payload)?.id();
        next.position == delete.position.next() && id(next) == id(delete)
    }

    /// For an Observation that is deleted, or that a correction has taken out of `when`. Only a
    /// feed without rules mirrors its Observations.
    fn deletion(&self, event: &Event) -> Option<NewEvent> {
        if !self.feed.is_plain() {
            return None;
        }
        let version = self.directory.layout.version;
        let mut observation = Entity::parse(version, &event.payload)?;
        let [datastream, multi_datastream] = StreamKind::ALL.map(StreamKind::relation);
        let link = version.self_link_member();
        observation.keep_only(&[version.id_member(), link, datastream, multi_datastream]);
        Some(NewEvent {
            change: Some(Change::Delete),
            origin: event.origin,
            ..NewEvent::new(self.topic.clone(), observation.to_json())
        })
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
