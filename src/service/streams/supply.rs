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
const UNSTORED: &str = "the hub cannot store events, so no new ones arrive";
const DELETES_HELD: &str =
    "entities have vanished at the publisher, and the hub holds their deletes back";

/// A clause on what is wrong, if anything is. Anyone may read it, so it names nothing internal.
pub type Trouble = Option<&'static str>;

/// Whether new events arrive as usual.
pub fn is_live(trouble: Trouble) -> bool {
    trouble.is_none_or(|it| it == DELETES_HELD)
}

pub struct Supply {
    core: Arc<Core>,
    sources: Arc<Sources>,
    known: Mutex<HashMap<TopicKey, (Instant, Trouble)>>,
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
    pub async fn of(&self, topic: &TopicKey) -> Option<Trouble> {
        let known = self.known.lock().get(topic).copied();
        let is_due = known.is_none_or(|(at, _)| at.elapsed() >= LOOK_EVERY);
        let Some(_turn) = self.turn.try_lock().ok().filter(|_| is_due) else {
            return known.map(|(_, trouble)| trouble);
        };
        let trouble = match timeout(LOOK_EVERY, self.look_up(topic)).await {
            Ok(Ok(trouble)) => trouble,
            Ok(Err(_)) | Err(_) => Some("the hub cannot reach its database"),
        };
        let mut known = self.known.lock();
        known.retain(|_, (at, _)| at.elapsed() < FORGET_AFTER);
        known.insert(topic.clone(), (Instant::now(), trouble));
        Some(trouble)
    }

    async fn look_up(&self, topic: &TopicKey) -> Result<Trouble, StoreError> {
        let core = &self.core;
        if core.store.leases().has_failing_node().await? {
            return Ok(Some(UNSTORED));
        }
        let Some(publisher) = core.settings.publishers.behind(topic) else {
            return Ok(None);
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
        Ok(
            if (!is_connected || is_polled) && coverage.limitation.is_some()
                || (!is_connected && !is_checked)
            {
                Some("the hub cannot reach the publisher, so no new events arrive")
            } else if !is_connected {
                Some(
                    "the hub has lost its connection to the publisher, so events come late, if at all",
                )
            } else if coverage.obstacle.is_some() || coverage.is_held_up {
                Some(
                    "the publisher's API does not answer the hub, so events may be late or missing",
                )
            } else if coverage.hold.is_some() {
                Some(DELETES_HELD)
            } else {
                None
            },
        )
    }
}
