//! A classic WebSub publisher, which pings the hub when a topic has changed.

mod fetch;

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::interface::{Connection, OpenTopicError, Source};
use super::validation::{Offered, admit};
use crate::cluster::{Lease, Signal};
use crate::core::Core;
use crate::log::Selector;
use crate::model::event::NewEvent;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::received::Received;
use crate::model::topic::TopicKey;
use crate::outbound::{Fetched, PublisherClient};
use crate::store::leases::SourceStatus;
use crate::store::pings::Pinged;
use crate::store::retry_transient;
use crate::store::topics::TopicRow;

const TOPICS_AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct PingSource {
    core: Arc<Core>,
    client: Arc<PublisherClient>,
}

impl Source for PingSource {
    fn start(&self, lease: &Arc<Lease>) {
        lease.spawn_until_resigning(self.clone().answer_pings(Arc::clone(lease)));
    }

    fn open_topic<'s>(&'s self, row: &'s TopicRow) -> BoxFuture<'s, Result<(), OpenTopicError>> {
        let topics = self.core.store.topics();
        let topic = std::slice::from_ref(&row.topic);
        Box::pin(async move { Ok(topics.mark_subscribed(topic).await?) })
    }

    fn connection(&self, _: Option<SourceStatus>) -> Connection {
        Connection {
            connected: true,
            since: None,
            detail: "waits for pings".to_owned(),
            qos: None,
        }
    }
}

impl PingSource {
    pub fn new(core: &Arc<Core>, client: &Arc<PublisherClient>) -> Self {
        Self {
            core: Arc::clone(core),
            client: Arc::clone(client),
        }
    }

    /// Pings that come while their topic is being fetched, or just after, share the next fetch.
    async fn answer_pings(self, lease: Arc<Lease>) {
        let mut signal = self.core.signals.listen(Signal::Pings);
        let mut fetches = JoinSet::new();
        let mut busy = HashSet::new();
        loop {
            let read = || self.core.store.pings().unanswered();
            for pinged in retry_transient("reading pings", read).await {
                let is_mine = self.core.is_topic_of(&pinged.topic, &self.client.publisher);
                if is_mine && busy.len() < TOPICS_AT_ONCE && busy.insert(pinged.topic.clone()) {
                    fetches.spawn(self.clone().answer(pinged, Arc::clone(&lease)));
                }
            }
            tokio::select! {
                () = signal.wait() => {}
                Some(Ok(topic)) = fetches.join_next() => {
                    busy.remove(&topic);
                }
            }
        }
    }

    /// Returns the topic when it may be fetched again.
    async fn answer(self, pinged: Pinged, lease: Arc<Lease>) -> TopicKey {
        let topic = &pinged.topic;
        let next_fetch = Instant::now() + self.client.publisher.ping_interval;
        let retry_for = self.core.settings.limits.verify_for;
        let mut events = Vec::new();
        match fetch::fetch(&self.client, topic, retry_for).await {
            Ok(fetched) => events.extend(self.event_if_changed(topic, fetched).await),
            Err(problem) => {
                let detail = format!("a ping came, but the topic could not be fetched: {problem}");
                let incident = Incident::new(IncidentKind::Missed, topic, &detail);
                self.core.journal.record(incident);
            }
        }
        // If the lease is lost, the pings stay for its next holder.
        let progress = Some(pinged.answered());
        let _ = self
            .core
            .log
            .append_from(&lease.fence, events, progress)
            .await;
        sleep_until(next_fetch).await;
        pinged.topic
    }

    async fn event_if_changed(&self, topic: &TopicKey, fetched: Fetched) -> Option<NewEvent> {
        let content_type = fetched.headers.get(CONTENT_TYPE);
        let content_type = content_type.and_then(|value| value.to_str().ok());
        let offered = Offered {
            content_type: content_type.map(Into::into),
            change: None,
            seen_entity: None,
            payload: match fetched.body {
                Some(body) => Received::Whole(body.into()),
                None => Received::TooLarge {
                    size: self.client.publisher.max_content_size + 1,
                },
            },
        };
        let event = admit(&self.core, topic.clone(), offered).await.ok()?;

        let read_last = || self.core.log.last(Selector::of(topic));
        let last = retry_transient("reading a topic's last event", read_last).await;
        let is_unchanged = last.is_some_and(|last| {
            last.payload == event.payload && last.content_type == event.content_type
        });
        (!is_unchanged).then_some(event)
    }
}
