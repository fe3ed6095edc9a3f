//! Stores the progress of the workers that have made some, many in one statement.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::handle::WorkerHandle;
use super::machine::{Machine, Urgency};
use crate::cluster::Signal;
use crate::core::Core;
use crate::model::attempt::{TaggedAttempt, TopicTag};
use crate::model::event::Gap;
use crate::model::subscription::SubscriptionId;
use crate::store::{self, retry_transient};

/// Also how much a killed hub may deliver a second time. It stretches when many cursors move.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_secs(1);
const INTERVAL_PER_CURSOR: Duration = Duration::from_millis(2);
const AT_ONCE: usize = 2000;

/// It stays here until it is stored, whoever is cancelled meanwhile.
#[derive(Default)]
struct Writing {
    workers: Vec<Arc<WorkerHandle>>,
    taken: Taken,
}

/// What their machines no longer have.
#[derive(Default)]
struct Taken {
    attempts: Vec<TaggedAttempt>,
    made_up: Vec<(SubscriptionId, Gap)>,
}

pub struct Checkpointer {
    core: Arc<Core>,
    queued: Mutex<Vec<Arc<WorkerHandle>>>,
    writing: tokio::sync::Mutex<Writing>,
    has_queued: Notify,
    has_urgent: Notify,
}

impl Checkpointer {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            queued: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
            has_queued: Notify::new(),
            has_urgent: Notify::new(),
        }
    }

    /// Call this after the worker's machine has changed.
    pub fn queue(&self, worker: &Arc<WorkerHandle>, urgency: Urgency) {
        if !worker.is_queued_for_checkpoint.swap(true, Ordering::AcqRel) {
            self.queued.lock().push(Arc::clone(worker));
            self.has_queued.notify_one();
        }
        if urgency == Urgency::Now {
            self.has_urgent.notify_one();
        }
    }

    pub async fn run(&self) {
        let mut interval = MIN_INTERVAL;
        loop {
            self.has_queued.notified().await;
            let _ = tokio::time::timeout(interval, self.has_urgent.notified()).await;
            let cursors = self.queued.lock().len() as u32;
            interval = (INTERVAL_PER_CURSOR * cursors).clamp(MIN_INTERVAL, MAX_INTERVAL);
            self.flush().await;
        }
    }

    /// Returns once all progress up to now is stored.
    pub async fn flush(&self) {
        retry_transient("storing cursors", || self.write_queued()).await;
    }

    async fn write_queued(&self) -> store::Result<()> {
        let Writing { workers, taken } = &mut *self.writing.lock().await;
        workers.append(&mut self.queued.lock());
        // After a failure a worker can be here twice.
        workers.sort_unstable_by_key(|worker| Arc::as_ptr(worker).addr());
        workers.dedup_by_key(|worker| Arc::as_ptr(worker).addr());
        while !workers.is_empty() {
            let rest = workers.len().saturating_sub(AT_ONCE);
            self.write(&workers[rest..], taken).await?;
            workers.truncate(rest);
        }
        Ok(())
    }

    /// The attempts go first, so that a trace finds those of every event before a stored cursor.
    async fn store_attempts(&self, attempts: &mut Vec<TaggedAttempt>) -> store::Result<()> {
        let add = |some| self.core.store.attempts().add(some);
        store::write_or_drop("recording attempts", attempts, add).await?;
        *attempts = Vec::new();
        Ok(())
    }

    async fn write(&self, workers: &[Arc<WorkerHandle>], taken: &mut Taken) -> store::Result<()> {
        let Taken { attempts, made_up } = taken;
        // Those of a failed try, so that no more pile up here while the store is away.
        self.store_attempts(attempts).await?;
        let mut checkpoints = Vec::with_capacity(workers.len());
        for worker in workers {
            // Cleared first, so that a change from here on queues the worker again.
            worker
                .is_queued_for_checkpoint
                .store(false, Ordering::SeqCst);
            let mut machine = worker.machine.lock();
            checkpoints.push((machine.checkpoint(), &worker.lease.fence));
            take_attempts(&mut machine, attempts);
            let id = machine.subscription().id;
            made_up.extend(machine.take_made_up().into_iter().map(|span| (id, span)));
        }
        self.store_attempts(attempts).await?;
        let note = |some| self.core.store.set_aside().note_delivered(some);
        for some in made_up.chunks(AT_ONCE) {
            store::write_or_drop("noting what was made up for", some, note).await?;
        }
        *made_up = Vec::new();
        // A cursor that is not stored only makes events come again.
        let write = |some| self.core.store.progress().checkpoint(some);
        store::write_or_drop("storing a cursor", &checkpoints, write).await?;
        let has_replay = checkpoints
            .iter()
            .any(|(it, _)| it.replayed_after.is_some());
        if has_replay {
            self.core.signals.raise(Signal::ReplayStarted);
        }
        Ok(())
    }
}

fn take_attempts(machine: &mut Machine, into: &mut Vec<TaggedAttempt>) {
    let attempts = machine.take_attempts();
    let subscription = machine.subscription();
    let options = &subscription.terms.options;
    let mut topic = TopicTag::FILTERED;
    if !attempts.is_empty() && !options.has_filter() {
        topic = TopicTag::of(&subscription.terms.topic);
    }
    into.extend(attempts.into_iter().map(|attempt| TaggedAttempt {
        subscription: subscription.id,
        topic,
        changes: options.changes,
        attempt,
    }));
}
