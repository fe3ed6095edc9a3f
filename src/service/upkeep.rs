//! Packing, retention and pruning, which one node does for all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::{halted, pulls};
use crate::core::Core;
use crate::delivery::successors;
use crate::log::{Packer, PruneCursor, left_for_events, trim_interval};
use crate::model::event::Position;
use crate::model::topic::TopicKey;
use crate::publisher::history::overtaken;
use crate::settings::{PublisherKind, Retention};
use crate::store::StoreError;
use crate::store::unused_topics::CheckCursor;
use crate::telemetry::warn_store_failed;

const PRUNE_EVERY: Duration = Duration::from_secs(60);
const KEEP_LINEAGE_EVERY: Duration = Duration::from_secs(5);
const WALK_LEDGER_EVERY: Duration = Duration::from_secs(600);
/// Its use is noted every few hours, and `every` can hold a reference to it back for a day.
const METADATA_OUTLIVES_LOG_BY: Duration = Duration::from_secs(2 * 86_400);
/// What was sent to whom may take one part in this many of the size limit.
const ATTEMPTS_DIVISOR: u64 = 4;
/// A backup holds the lock that trimming needs, and each try delays commits a little.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Each round takes one step through the ledger, which may be as long as the log.
enum LedgerWalk {
    After(PruneCursor),
    Ended(Instant),
}

pub struct Upkeep {
    core: Arc<Core>,
    packer: Packer,
    /// What the limits leave for events, and when that was measured.
    retention: Option<(Retention, Instant)>,
    pruned_at: Instant,
    lineage_kept_at: Instant,
    ledger_walk: LedgerWalk,
    /// Set until what follows a trim is done. The node before this one may not have got to that.
    has_trimmed: bool,
}

impl Upkeep {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            packer: core.log.packer(),
            retention: None,
            pruned_at: Instant::now(),
            lineage_kept_at: Instant::now(),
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
        // None of these may keep the trim from running, which is what frees a full disk.
        if let Err(error) = self.core.store.tend_disk().await {
            warn_store_failed("keeping room on the disk", &error);
        }
        if self.lineage_kept_at.elapsed() >= KEEP_LINEAGE_EVERY {
            self.lineage_kept_at = Instant::now();
            if let Err(error) = self.core.store.keep_lineage().await {
                warn_store_failed("noting where the store lives", &error);
            }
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
        if let Err(error) = pulls::end_unread(&self.core).await {
            warn_store_failed("ending unread pulls", &error);
        }
        if let Err(error) = self.prune_ledger().await {
            warn_store_failed("pruning the ledger", &error);
        }
        if let Err(error) = self.packer.round().await {
            warn_store_failed("packing the log", &error);
        }
        let retention = self.left_for_events().await;
        let settings = &self.core.settings;
        let is_archived = |topic: &TopicKey| settings.archives(topic);
        let log = &self.core.log;
        let due_through = log.due_through(retention).await?;
        if due_through > Position::START {
            // After a failure, those that are behind have a gap, and so has a retry.
            if let Err(error) = overtaken::note_before_trim(&self.core, due_through).await {
                warn_store_failed("noting what retention takes", &error);
            }
            if let Err(error) = successors::keep_before_trim(&self.core, due_through).await {
                warn_store_failed("keeping later versions of set-aside events", &error);
            }
        }
        self.has_trimmed |= log.trim(retention, due_through, is_archived).await?;
        if self.has_trimmed {
            self.limit_archive().await?;
            halted::note_losses(&self.core).await?;
            self.has_trimmed = false;
        }
        Ok(())
    }

    async fn left_for_events(&mut self) -> Retention {
        let limits = self.core.settings.retention;
        let mut left = match self.retention {
            Some((left, at)) if at.elapsed() < PRUNE_EVERY => return left,
            Some((left, _)) => left,
            None => limits,
        };
        match self.core.log.measure_bytes_beside().await {
            Ok(beside) => {
                let was_within = left.bytes > left_for_events(limits, u64::MAX).bytes;
                left = left_for_events(limits, beside);
                if was_within && left.bytes + beside > limits.bytes {
                    self.core.journal.note_of_hub(&format!(
                        "the ledgers and the records of what was sent take {}, and the events keep \
                         a quarter of HUB_RETENTION_SIZE, so the store is passing that size",
                        ByteSize(beside)
                    ));
                }
            }
            Err(error) => warn_store_failed("measuring the ledgers", &error),
        }
        self.retention = Some((left, Instant::now()));
        left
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

    async fn prune(&mut self) -> Result<(), StoreError> {
        let store = &self.core.store;
        let settings = &self.core.settings;
        store.requests().prune().await?;
        store.fingerprints().prune().await?;
        store.incidents().prune().await?;
        self.has_trimmed |= overtaken::prune(&self.core).await?;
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
