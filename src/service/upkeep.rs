//! Retention and pruning, which one node does for all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::halted;
use crate::core::Core;
use crate::log::trim_interval;
use crate::model::sent::SentKey;
use crate::model::topic::TopicKey;
use crate::settings::PublisherKind;
use crate::store::StoreError;
use crate::store::unused_topics::CheckCursor;
use crate::telemetry::warn_store_failed;

const PRUNE_EVERY: Duration = Duration::from_secs(60);
const WALK_LEDGER_EVERY: Duration = Duration::from_secs(600);
/// Its use is noted every few hours, and `every` can hold a reference to it back for a day.
const METADATA_OUTLIVES_LOG_BY: Duration = Duration::from_secs(2 * 86_400);
/// What was sent to whom may take one part in this many of the log's size, on top of it.
const ATTEMPTS_DIVISOR: u64 = 4;
/// A backup holds the lock that trimming needs, and each try delays commits a little.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Each round takes one step through the ledger, which may be as long as the log.
enum LedgerWalk {
    After(SentKey),
    Ended(Instant),
}

pub struct Upkeep {
    core: Arc<Core>,
    pruned_at: Instant,
    ledger_walk: LedgerWalk,
    /// Set until what follows a trim is done. The node before this one may not have got to that.
    has_trimmed: bool,
}

impl Upkeep {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            pruned_at: Instant::now(),
            ledger_walk: LedgerWalk::Ended(Instant::now()),
            has_trimmed: true,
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
        if let Err(error) = self.prune_ledger().await {
            warn_store_failed("pruning the ledger", &error);
        }
        let settings = &self.core.settings;
        let is_archived = |topic: &TopicKey| settings.archives(topic);
        self.has_trimmed |= self.core.log.trim(settings.retention, is_archived).await?;
        if self.has_trimmed {
            self.limit_archive().await?;
            halted::note_losses(&self.core).await?;
            self.has_trimmed = false;
        }
        Ok(())
    }

    async fn limit_archive(&self) -> Result<(), StoreError> {
        let Some(bytes) = self.core.settings.archive_bytes else {
            return Ok(());
        };
        let events = self.core.log.archive().keep_within(bytes).await?.events;
        if events > 0 {
            let line = format!("dropped the {events} oldest archived event(s) (HUB_ARCHIVE_SIZE)");
            self.core.journal.note_of_hub(&line);
        }
        Ok(())
    }

    async fn prune_ledger(&mut self) -> Result<(), StoreError> {
        let rest = WALK_LEDGER_EVERY.min(self.core.settings.retention.age);
        let after = match &self.ledger_walk {
            LedgerWalk::After(key) => Some(key),
            LedgerWalk::Ended(at) if at.elapsed() >= rest => None,
            LedgerWalk::Ended(_) => return Ok(()),
        };
        self.ledger_walk = match self.core.log.ledger().prune(after).await? {
            Some(key) => LedgerWalk::After(key),
            None => LedgerWalk::Ended(Instant::now()),
        };
        Ok(())
    }

    async fn prune(&self) -> Result<(), StoreError> {
        let store = &self.core.store;
        let settings = &self.core.settings;
        store.requests().prune().await?;
        store.fingerprints().prune().await?;
        store.incidents().prune().await?;
        self.core.log.forget_old_idempotency_keys().await?;
        let horizon = self.core.log.ledger().horizon().await?;
        store.samples().prune().await?;
        store.sessions().prune().await?;
        let most_bytes = settings.retention.bytes / ATTEMPTS_DIVISOR;
        store.attempts().prune(horizon, most_bytes).await?;
        let unused_since = horizon.minus(METADATA_OUTLIVES_LOG_BY);
        store.feeds().prune_metadata(unused_since).await?;
        let linger = settings.limits.custom_event_linger;
        store.custom_events().prune(linger).await?;
        // Other sources drop their own topics, since they have to stop following them.
        let is_unfollowed = |topic: &TopicKey| {
            let publisher = settings.publishers.behind(topic);
            publisher.is_none_or(|publisher| publisher.kind == PublisherKind::Ping)
        };
        let mut pass = Some(CheckCursor::default());
        while let Some(cursor) = pass {
            pass = store
                .topics()
                .drop_unused(cursor, is_unfollowed)
                .await?
                .next;
        }
        Ok(())
    }
}
