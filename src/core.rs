//! The parts of a running hub that every layer above the log works with.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::access::{Answers, Keys};
use crate::catalogue::Catalogue;
use crate::cluster::{Signal, Signals};
use crate::journal::Journal;
use crate::log::reading::{Reader, Views};
use crate::log::{Log, ReadLimit};
use crate::memory::Memory;
use crate::model::event::Position;
use crate::model::history::BookmarkSeal;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::state::Standing;
use crate::model::subscription::{Options, Subscription};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{Api, Budget, Purpose};
use crate::outbound::{CallbackClient, PublisherClient};
use crate::sensorthings::feed::Feed;
use crate::settings::{Publisher, PublisherId, Settings};
use crate::store::{self, Store};
use crate::telemetry::metrics::Metrics;
use crate::view::compute::Compute;

/// The stored cursor of a subscription that keeps up can be this far behind its worker.
const CURSOR_LAGS_BY: Duration = Duration::from_secs(3);
/// For an event that a filter passes. One that is further behind counts as having lost some.
const PAGES_LOOKED_AT: usize = 40;

pub struct Core {
    pub settings: Settings,
    /// Random, and the same on every node of one hub. It is shown to nobody, since it signs bookmarks.
    pub hub_id: String,
    pub store: Arc<Store>,
    pub signals: Arc<Signals>,
    pub metrics: Arc<Metrics>,
    pub memory: Arc<Memory>,
    pub log: Log,
    pub journal: Arc<Journal>,
    pub compute: Arc<Compute>,
    pub views: Arc<Views>,
    pub catalogue: Catalogue,
    pub keys: Keys,
    pub answers: Answers,
    pub callbacks: CallbackClient,
    /// One for each publisher in the settings.
    pub publishers: Vec<Arc<PublisherClient>>,
    pub budgets: HashMap<PublisherId, Budget>,
}

impl Core {
    /// Reads what a subscription with these options is to get.
    pub fn reader(&self, topic: &TopicKey, options: &Options) -> Reader {
        Reader::new(&self.log, &self.views, topic, options)
    }

    /// The same for one that is stored, which may be a mirror.
    pub fn reader_for(&self, subscription: &Subscription) -> Reader {
        let terms = &subscription.terms;
        let history = subscription.progress.history.as_ref();
        let mut reader = self.reader(&terms.topic, &terms.options);
        reader.is_mirror = history.is_some_and(|it| it.is_for_mirror(terms.options.changes));
        reader
    }

    pub fn bookmark_seal(&self, topic: &TopicKey) -> BookmarkSeal {
        BookmarkSeal::new(&self.hub_id, topic)
    }

    pub fn client(&self, publisher: PublisherId) -> &Arc<PublisherClient> {
        let mut clients = self.publishers.iter();
        let client = clients.find(|client| client.publisher.id == publisher);
        client.expect("each publisher in the settings has a client")
    }

    pub fn publisher_of(&self, topic: &TopicKey) -> Option<&Arc<PublisherClient>> {
        Some(self.client(self.settings.publishers.of(topic)?.id))
    }

    /// `None` for a topic that is no feed, or whose publisher has left the settings.
    pub fn feed_of(&self, topic: &TopicKey) -> Option<(&Arc<PublisherClient>, Feed)> {
        let (publisher, feed) = self.settings.publishers.of_feed(topic)?;
        Some((self.client(publisher.id), feed))
    }

    /// Where a new reader of live events starts. A feed tells of alarms that are due as it begins, which
    /// must reach the reader that it has begun for.
    pub fn first_cursor(
        &self,
        topic: &TopicKey,
        head_when_asked: Position,
        head: Position,
    ) -> Position {
        let has_notices = self
            .feed_of(topic)
            .is_some_and(|(_, feed)| feed.has_notices());
        if has_notices {
            head_when_asked.min(head)
        } else {
            head
        }
    }

    /// Reads a publisher's SensorThings API, within this node's budget for it.
    pub fn api<'c>(&'c self, client: &'c PublisherClient, purpose: Purpose) -> Api<'c> {
        Api::new(client, &self.budgets[&client.publisher.id], purpose)
    }

    /// Roots can lie inside one another, and a topic belongs to the longest.
    pub fn is_topic_of(&self, topic: &TopicKey, publisher: &Publisher) -> bool {
        let owner = self.settings.publishers.of(topic);
        owner.is_some_and(|owner| owner.id == publisher.id)
    }

    /// Ends a subscription, and tells its subscriber why. False if it had already ended.
    ///
    /// It is here and not among the use cases because a source does it too, for a topic that its
    /// broker has withdrawn.
    pub async fn deny(&self, subscription: &Subscription, reason: &str) -> store::Result<bool> {
        let requests = self.store.requests();
        let removed = requests.deny_subscription(subscription, reason).await?;
        if removed {
            self.note_events_left(subscription).await;
            let line = format!("removed: {reason}");
            self.journal.note_history(subscription, &line);
            self.signals.raise(Signal::Subscriptions);
            self.signals.raise(Signal::Requests);
        }
        Ok(removed)
    }

    /// Records an incident if a subscription that has ended was still owed events.
    pub async fn note_events_left(&self, subscription: &Subscription) {
        let left = match self.has_events_left(subscription).await {
            Ok(false) => return,
            Ok(true) => "were",
            Err(_) => "may have been",
        };
        let after = subscription.waiting_after();
        let detail = format!("it ended while events after position {after} {left} waiting");
        let incident = Incident::new(IncidentKind::Gap, &subscription.terms.topic, &detail);
        self.journal.record(incident.about(subscription.id));
    }

    async fn has_events_left(&self, subscription: &Subscription) -> store::Result<bool> {
        let Subscription {
            terms, progress, ..
        } = subscription;
        let mut before = Timestamp::now();
        if matches!(
            subscription.standing(before),
            Standing::Active | Standing::Updated
        ) {
            before = before.minus(CURSOR_LAGS_BY);
        }
        let mut reader = self.reader(&terms.topic, &terms.options);
        let mut cursor = subscription.waiting_after();
        for _ in 0..PAGES_LOOKED_AT {
            let page = reader.read_after(cursor, ReadLimit::events(256)).await?;
            let is_owed = page.events.first().map(|it| it.received_at <= before);
            if is_owed.is_some() || page.scanned == cursor {
                return Ok(is_owed == Some(true) || progress.unsent_history().is_some());
            }
            cursor = page.scanned;
        }
        Ok(true)
    }
}
