//! Finds the pending requests of this node's shards, and gives each topic and callback one task.
//!
//! That task settles its requests oldest first. Side by side, a subscribe could overtake the
//! unsubscribe that followed it, and leave a subscription that nobody wants.
//!
//! Ids are not in commit order, so reading on from the last id would miss requests, and reading all
//! pending ones each time costs too much. So the queue marks a request as queued once a task has
//! it, and then reads only those without the mark. A node that takes over a shard reads all of its
//! pending requests once, since the marks are those of tasks that are gone.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::verifier::{Ending, Verifier};
use crate::cluster::{Lease, Signal};
use crate::core::Core;
use crate::model::request::RequestId;
use crate::model::subscription::{Shard, SubscriptionKey};
use crate::model::topic::TopicKey;
use crate::outbound::Priority;
use crate::store;
use crate::store::request_queue::{Scope, Waiting};
use crate::telemetry::warn_store_failed;

/// A database that goes back in time can make a marked request pending again. That mostly shows as
/// a failed read or a lost lease, and this is for when it does not.
const READ_ALL_EVERY: Duration = Duration::from_secs(300);
const PAGE: usize = 1000;

pub struct Queue {
    core: Arc<Core>,
    verifier: Verifier,
    shards: Mutex<HeldShards>,
}

type HeldShards = HashMap<Shard, Arc<HeldShard>>;

/// A shard under one lease. A later lease starts afresh, so that it leaves no request to a task
/// that is about to be dropped.
struct HeldShard {
    lease: Arc<Lease>,
    /// Whether every request that is marked as queued has a task here.
    is_read: AtomicBool,
    /// The requests that each running task has yet to settle.
    tasks: Mutex<HashMap<SubscriptionKey, BTreeMap<RequestId, Priority>>>,
}

impl Queue {
    pub(in crate::service) fn new(core: &Arc<Core>, verifier: Verifier) -> Self {
        Self {
            core: Arc::clone(core),
            verifier,
            shards: Mutex::default(),
        }
    }

    /// Takes on a shard's requests for as long as the lease lasts.
    pub fn hold(&self, shard: Shard, lease: &Arc<Lease>) {
        let held = HeldShard {
            lease: Arc::clone(lease),
            is_read: AtomicBool::new(false),
            tasks: Mutex::default(),
        };
        self.shards.lock().insert(shard, Arc::new(held));
        self.core.signals.raise_here(Signal::Requests);
    }

    pub(in crate::service) async fn run(self: &Arc<Self>) {
        let mut signal = self.core.signals.listen(Signal::Requests);
        let mut read_all_at = Instant::now() + READ_ALL_EVERY;
        loop {
            let mut shards = self.shards.lock().clone();
            shards.retain(|_, held| !held.lease.is_resigning());

            let outcome = self.find_requests(&shards).await;
            if let Err(error) = &outcome {
                warn_store_failed("reading requests", error);
            }
            if outcome.is_err() || Instant::now() >= read_all_at {
                read_all_at = Instant::now() + READ_ALL_EVERY;
                for held in shards.values() {
                    held.is_read.store(false, Ordering::Relaxed);
                }
            }
            signal.wait().await;
        }
    }

    async fn find_requests(self: &Arc<Self>, shards: &HeldShards) -> store::Result<()> {
        let mut unread = shards.clone();
        unread.retain(|_, held| !held.is_read.load(Ordering::Relaxed));
        self.start_all(&unread, Scope::All).await?;
        for held in unread.values() {
            held.is_read.store(true, Ordering::Relaxed);
        }
        self.start_all(shards, Scope::New).await
    }

    async fn start_all(self: &Arc<Self>, shards: &HeldShards, scope: Scope) -> store::Result<()> {
        if shards.is_empty() {
            return Ok(());
        }
        let requests = self.core.store.requests();
        let numbers: Vec<Shard> = shards.keys().copied().collect();
        let mut after = RequestId(0);
        loop {
            let page = requests.waiting(&numbers, scope, after, PAGE).await?;
            let is_last_page = page.len() < PAGE;
            let mut to_mark = Vec::new();
            for waiting in &page {
                after = waiting.id;
                let held = &shards[&waiting.key.shard()];
                // A lease that still holds shows that the read came before any takeover. The next
                // holder will then find the request, however late the mark is stored.
                if held.lease.is_valid() && !held.lease.is_resigning() && scope == Scope::New {
                    to_mark.push(waiting.id);
                }
            }
            // First, since the tasks update many of these rows at once too, in another order.
            let marked = requests.mark_queued(&to_mark).await;
            for waiting in page {
                self.start(&shards[&waiting.key.shard()], waiting);
            }
            marked?;
            if is_last_page {
                return Ok(());
            }
        }
    }

    /// Starts a task for the request's key, or tells the one that is running.
    fn start(self: &Arc<Self>, held: &Arc<HeldShard>, waiting: Waiting) {
        let priority = Priority::of_request(waiting.is_subscribed);
        match held.tasks.lock().entry(waiting.key) {
            Entry::Occupied(mut running) => {
                running.get_mut().insert(waiting.id, priority);
                return;
            }
            Entry::Vacant(vacant) => {
                vacant.insert(BTreeMap::from([(waiting.id, priority)]));
            }
        }
        let task = Task {
            queue: Arc::clone(self),
            held: Arc::clone(held),
            key: waiting.key,
            topic: waiting.topic,
        };
        held.lease.spawn(task.run());
    }
}

/// The work on one key's requests.
struct Task {
    queue: Arc<Queue>,
    held: Arc<HeldShard>,
    key: SubscriptionKey,
    topic: TopicKey,
}

impl Task {
    async fn run(self) {
        let verifier = &self.queue.verifier;
        let lease = &self.held.lease;
        while let Some((expected, priority)) = self.next_or_free_key() {
            let settling = verifier.settle_next(lease, self.key, &self.topic, priority);
            let done = match settling.await {
                // It can be an older one, which the queue has not seen yet.
                Ending::Settled(id) => id,
                Ending::NonePending => expected,
                Ending::HandingOver => return,
            };
            if let Some(requests) = self.held.tasks.lock().get_mut(&self.key) {
                requests.remove(&done);
            }
        }
    }

    /// Both under one lock, so that no request is given to a task that has decided to end.
    fn next_or_free_key(&self) -> Option<(RequestId, Priority)> {
        let mut tasks = self.held.tasks.lock();
        if let Some((&id, &priority)) = tasks.get(&self.key)?.first_key_value() {
            return Some((id, priority));
        }
        tasks.remove(&self.key);
        None
    }
}
