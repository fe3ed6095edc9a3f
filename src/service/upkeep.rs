//! Retention and pruning, which one node does for all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::core::Core;
use crate::log::trim_interval;
use crate::model::topic::TopicKey;
use crate::store::StoreError;
use crate::store::unused_topics::CheckCursor;
use crate::telemetry::warn_store_failed;

const PRUNE_EVERY: Duration = Duration::from_secs(60);
/// A backup holds the lock that trimming needs, and each try delays commits a little.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub struct Upkeep {
    core: Arc<Core>,
    pruned_at: Instant,
}

impl Upkeep {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            pruned_at: Instant::now(),
        }
    }

    /// It never returns, and is safe to drop at any point.
    pub async fn run(mut self) {
        loop {
            tokio::time::sleep(trim_interval(self.core.settings.retention)).await;
            if let Err(error) = self.round().await {
                warn_store_failed("trimming the log", &error);
                tokio::time::sleep(WAIT_AFTER_FAILURE).await;
            }
        }
    }

    async fn round(&mut self) -> Result<(), StoreError> {
        // Neither of these may keep the trim from running, which is what frees a full disk.
        if let Err(error) = self.core.store.tend_disk().await {
            warn_store_failed("keeping room on the disk", &error);
        }
        let settings = &self.core.settings;
        // Pruning also renews the custom events that have subscribers, before those run out.
        let prune_every = PRUNE_EVERY.min(settings.limits.custom_event_linger / 2);
        if self.pruned_at.elapsed() >= prune_every {
            self.pruned_at = Instant::now();
            if let Err(error) = self.prune().await {
                warn_store_failed("pruning", &error);
            }
        }
        let is_archived = |topic: &TopicKey| settings.archives(topic);
        self.core.log.trim(settings.retention, is_archived).await
    }

    async fn prune(&self) -> Result<(), StoreError> {
        let store = &self.core.store;
        let settings = &self.core.settings;
        store.requests().prune().await?;
        store.fingerprints().prune().await?;
        store.incidents().prune().await?;
        self.core.log.forget_old_idempotency_keys().await?;
        let linger = settings.limits.custom_event_linger;
        store.custom_events().prune(linger).await?;
        // MQTT sessions drop their own topics, since they have to tell their brokers.
        let has_no_broker = |topic: &TopicKey| {
            let publisher = settings.publishers.of(topic);
            publisher.is_none_or(|publisher| publisher.broker.is_none())
        };
        let mut pass = Some(CheckCursor::default());
        while let Some(cursor) = pass {
            pass = store
                .topics()
                .drop_unused(cursor, has_no_broker)
                .await?
                .next;
        }
        Ok(())
    }
}
