//! Whether a topic's events are reaching the hub, for the streams that ask.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::core::Core;
use crate::model::topic::TopicKey;
use crate::publisher::Sources;
use crate::publisher::follow::coverage;
use crate::sensorthings::follow::ServedBy;
use crate::store::StoreError;

pub const LOOK_EVERY: Duration = Duration::from_secs(2);
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// How well a topic's events reach the hub.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inflow {
    Whole,
    DeletesHeld,
    ApiAway,
    BrokerAway,
    PublisherAway,
    Unstored,
    DatabaseAway,
}

impl Inflow {
    /// Whether new events arrive as usual.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Whole | Self::DeletesHeld)
    }

    /// A clause on what is wrong. Anyone may read it, so it names nothing internal.
    pub fn trouble(self) -> Option<&'static str> {
        Some(match self {
            Self::Whole => return None,
            Self::DeletesHeld => {
                "entities have vanished at the publisher, and the hub holds their deletes back"
            }
            Self::ApiAway => {
                "the publisher's API does not answer the hub, so events may be late or missing"
            }
            Self::BrokerAway => {
                "the hub has lost its connection to the publisher, so events come late, if at all"
            }
            Self::PublisherAway => "the hub cannot reach the publisher, so no new events arrive",
            Self::Unstored => "the hub cannot store events, so no new ones arrive",
            Self::DatabaseAway => "the hub cannot reach its database",
        })
    }
}

pub struct Supply {
    core: Arc<Core>,
    sources: Arc<Sources>,
    known: Mutex<HashMap<TopicKey, (Instant, Inflow)>>,
    /// However many streams ask, they take one connection.
    turn: tokio::sync::Mutex<()>,
}

impl Supply {
    pub fn new(core: &Arc<Core>, sources: &Arc<Sources>) -> Self {
        Self {
            core: Arc::clone(core),
            sources: Arc::clone(sources),
            known: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }

    /// `None` while that is not known. It never waits for another stream's turn.
    pub async fn of(&self, topic: &TopicKey) -> Option<Inflow> {
        let known = self.known.lock().get(topic).copied();
        let is_due = known.is_none_or(|(at, _)| at.elapsed() >= LOOK_EVERY);
        let Some(_turn) = self.turn.try_lock().ok().filter(|_| is_due) else {
            return known.map(|(_, inflow)| inflow);
        };
        let inflow = match timeout(LOOK_EVERY, self.look_up(topic)).await {
            Ok(Ok(inflow)) => inflow,
            Ok(Err(_)) | Err(_) => Inflow::DatabaseAway,
        };
        let mut known = self.known.lock();
        known.retain(|_, (at, _)| at.elapsed() < FORGET_AFTER);
        known.insert(topic.clone(), (Instant::now(), inflow));
        Some(inflow)
    }

    async fn look_up(&self, topic: &TopicKey) -> Result<Inflow, StoreError> {
        let core = &self.core;
        if core.store.leases().has_failing_node().await? {
            return Ok(Inflow::Unstored);
        }
        let Some(publisher) = core.settings.publishers.behind(topic) else {
            return Ok(Inflow::Whole);
        };
        let connections = self.sources.connections().await?;
        let is_connected = connections
            .iter()
            .any(|it| it.publisher.id == publisher.id && it.connection.connected);
        let row = core.store.topics().get(topic).await?;
        let coverage = coverage::of_topics(core, row.as_slice())
            .await?
            .pop()
            .unwrap_or_default();
        let is_checked = coverage.checked_through.is_some() && coverage.limitation.is_none();
        let is_polled = coverage.served_by == Some(ServedBy::Polling);
        let cannot_poll = is_polled && coverage.limitation.is_some();
        Ok(if cannot_poll || (!is_connected && !is_checked) {
            Inflow::PublisherAway
        } else if !is_connected {
            Inflow::BrokerAway
        } else if coverage.obstacle.is_some() || coverage.is_held_up {
            Inflow::ApiAway
        } else if coverage.hold.is_some() {
            Inflow::DeletesHeld
        } else {
            Inflow::Whole
        })
    }
}
