//! Runs a worker for each subscription in this node's shards, and keeps it in step with the store.

mod dormancy;

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint::Checkpointer;
use super::dormant::{Dormant, Place};
use super::handle::WorkerHandle;
use super::machine::{Machine, Message, Now, Phase, Rules};
use super::successors::unnamed_events_of;
use super::worker::Worker;
use crate::cluster::{Lease, Signal};
use crate::core::Core;
use crate::log::Selector;
use crate::model::event::Position;
use crate::model::state::Standing;
use crate::model::subscription::{Shard, Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::threads;
use crate::store::{self, retry_transient};

/// How long POSTs in flight get to finish at a handover, leaving time to store the cursors.
const DRAIN: Duration = Duration::from_secs(6);
/// A failing callback may well hang, and is sent repeats anyway.
const DRAIN_FAILING: Duration = Duration::from_millis(500);
const CHANGES_AT_ONCE: usize = 1000;
const SHARDS_LOADED_AT_ONCE: usize = 2;
const LOOK_FOR_LIVE_TOPICS_EVERY: Duration = Duration::from_millis(100);
/// `EX_SOFTWARE` of sysexits.h.
const EXIT_AFTER_PANIC: i32 = 70;

/// The subscriptions that this node works on.
pub struct Summary {
    pub by_standing: HashMap<Standing, usize>,
    pub dormant: usize,
    /// How many have an event waiting.
    pub lagging: usize,
    /// The age of the oldest event that a worker is trying to deliver.
    pub longest_wait: Duration,
}

struct RunningWorker {
    handle: Arc<WorkerHandle>,
    task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ShardState {
    /// Its changes wait in the store, since the load could otherwise undo them.
    Loading,
    Loaded,
}

struct ShardWorkers {
    lease: Arc<Lease>,
    state: ShardState,
    workers: HashMap<SubscriptionId, RunningWorker>,
}

pub struct Dispatcher {
    this: Weak<Self>,
    core: Arc<Core>,
    threads: &'static Handle,
    checkpointer: Arc<Checkpointer>,
    shards: Mutex<HashMap<Shard, ShardWorkers>>,
    /// Locked after the shards. A subscription is either here or has a worker.
    dormant: Mutex<Dormant>,
    load_turns: Semaphore,
    has_new_shard: Notify,
}

impl Dispatcher {
    pub fn new(core: &Arc<Core>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            dormant: Mutex::default(),
            core: Arc::clone(core),
            threads: threads::for_deliveries(),
            checkpointer: Arc::new(Checkpointer::new(core)),
            shards: Mutex::default(),
            load_turns: Semaphore::new(SHARDS_LOADED_AT_ONCE),
            has_new_shard: Notify::new(),
        })
    }

    pub async fn run(self: Arc<Self>) {
        tokio::join!(
            self.follow_changes(),
            self.start_live_topics_first(),
            self.wake_before_expiry(),
            self.checkpointer.run()
        );
    }

    pub fn is_loading(&self) -> bool {
        !self.leases(ShardState::Loading).is_empty()
    }

    fn leases(&self, state: ShardState) -> HashMap<Shard, Arc<Lease>> {
        let shards = self.shards.lock();
        let shards = shards.iter().filter(|(_, shard)| shard.state == state);
        shards
            .map(|(id, shard)| (*id, Arc::clone(&shard.lease)))
            .collect()
    }

    /// As the workers have them in memory.
    pub fn subscriptions(&self) -> Vec<Subscription> {
        let shards = self.shards.lock();
        let mut subscriptions: Vec<_> = self.dormant.lock().subscriptions().collect();
        for worker in shards.values().flat_map(|shard| shard.workers.values()) {
            let machine = worker.handle.machine.lock();
            if !matches!(machine.phase(), Phase::Removed) {
                subscriptions.push(machine.subscription().clone());
            }
        }
        subscriptions
    }

    pub fn summary(&self) -> Summary {
        let now = Timestamp::now();
        let mut summary = Summary {
            by_standing: Standing::ALL.iter().map(|it| (*it, 0)).collect(),
            dormant: 0,
            lagging: 0,
            longest_wait: Duration::ZERO,
        };
        let shards = self.shards.lock();
        summary.by_standing.extend(&self.dormant.lock().by_standing);
        summary.dormant = summary.by_standing.values().sum();
        for worker in shards.values().flat_map(|shard| shard.workers.values()) {
            let machine = worker.handle.machine.lock();
            let standing = machine.subscription().standing(now);
            *summary.by_standing.entry(standing).or_default() += 1;
            if let Some(received_at) = machine.waiting_since() {
                summary.lagging += 1;
                summary.longest_wait = summary.longest_wait.max(now.since(received_at));
            }
        }
        summary
    }

    /// Works on a shard for as long as the lease lasts.
    pub fn hold(self: &Arc<Self>, shard: Shard, lease: &Arc<Lease>) {
        let workers = ShardWorkers {
            lease: Arc::clone(lease),
            state: ShardState::Loading,
            workers: HashMap::new(),
        };
        let mut shards = self.shards.lock();
        self.dormant.lock().remove_shard(shard);
        shards.insert(shard, workers);
        drop(shards);
        self.has_new_shard.notify_one();
        let held = HeldShard {
            dispatcher: Arc::clone(self),
            shard,
            lease: Arc::clone(lease),
        };
        lease.spawn(async move {
            held.lease.unless_resigning(held.load()).await;
            held.lease.resigning().await;
            if let Some(workers) = held.take_workers() {
                drain(workers).await;
                held.dispatcher.checkpointer.flush().await;
            }
        });
    }

    fn start(&self, lease: &Arc<Lease>, subscription: Subscription) -> RunningWorker {
        let rules = self.rules(&subscription);
        let machine = Machine::new(subscription, rules, Now::read(&self.core.memory));
        let handle = WorkerHandle::new(Arc::clone(lease), machine);
        let worker = Worker::new(&self.core, &self.checkpointer, &handle);
        let this = Weak::clone(&self.this);
        let retire = move |handle: &_| this.upgrade().is_some_and(|it| it.retire(handle));
        let work = AssertUnwindSafe(worker.run(retire))
            .catch_unwind()
            .map(|outcome| {
                // Carrying on would leave a subscription that looks alive and gets nothing.
                if outcome.is_err() {
                    std::process::exit(EXIT_AFTER_PANIC);
                }
            });
        RunningWorker {
            handle,
            task: AbortOnDropHandle::new(self.threads.spawn(work)),
        }
    }

    fn rules(&self, subscription: &Subscription) -> Rules {
        let settings = &self.core.settings;
        Rules {
            pace: settings.pace(&subscription.terms),
            batch_bytes: settings.delivery.batch_bytes,
            retry_for: settings.delivery.retry_for,
            expiry_grace: settings.expiry_grace(&subscription.terms.options),
            unnamed: unnamed_events_of(&self.core, &subscription.terms.topic),
        }
    }

    /// Loading all subscriptions takes as long as they are many. Meanwhile, those that live events
    /// are coming for are looked up by their topics, and started ahead of the rest.
    async fn start_live_topics_first(&self) {
        loop {
            self.has_new_shard.notified().await;
            let mut seen_through = Position::START;
            let mut started = HashSet::new();
            loop {
                tokio::time::sleep(LOOK_FOR_LIVE_TOPICS_EVERY).await;
                if !self.is_loading() {
                    break;
                }
                // If the store fails, the load gets to them in time.
                if let Ok((topics, head)) = self.core.log.recent_topics(seen_through).await {
                    seen_through = head;
                    let _ = self.start_subscribers_of(&topics, &mut started).await;
                }
            }
        }
    }

    async fn start_subscribers_of(
        &self,
        topics: &[TopicKey],
        started: &mut HashSet<TopicKey>,
    ) -> store::Result<()> {
        for key in topics.iter().flat_map(TopicKey::with_ancestors) {
            // Before the read, so that it cannot be from the time of a shard's earlier holder.
            let leases = self.leases(ShardState::Loading);
            let topic = TopicKey::from_stored(key);
            if leases.is_empty() || !started.insert(topic.clone()) {
                continue;
            }
            for subscription in self.core.store.subscriptions().to_topic(&topic).await? {
                if let Some(lease) = leases.get(&subscription.terms.key.shard()) {
                    self.start_while_loading(lease, subscription);
                }
            }
        }
        Ok(())
    }

    fn start_while_loading(&self, lease: &Arc<Lease>, subscription: Subscription) {
        let mut shards = self.shards.lock();
        let place = Place::of(&subscription);
        if let Some(shard) = shards.get_mut(&place.shard)
            && shard.state == ShardState::Loading
            && shard.lease.fence == lease.fence
            && !shard.workers.contains_key(&place.id)
            && !self.is_dormant(place)
        {
            self.take_on(shard, subscription);
        }
    }

    fn is_dormant(&self, place: Place) -> bool {
        self.dormant.lock().get(place).is_some()
    }

    fn take_on(&self, shard: &mut ShardWorkers, subscription: Subscription) {
        if !subscription.terms.options.is_pull && !self.make_dormant(&subscription) {
            let id = subscription.id;
            let worker = self.start(&shard.lease, subscription);
            shard.workers.insert(id, worker);
        }
    }

    async fn follow_changes(&self) {
        let mut signal = self.core.signals.listen(Signal::Subscriptions);
        loop {
            let apply = || self.apply_changes();
            if retry_transient("reading changed subscriptions", apply).await < CHANGES_AT_ONCE {
                signal.wait().await;
            }
        }
    }

    /// Returns how many changes it found.
    async fn apply_changes(&self) -> store::Result<usize> {
        let store = &self.core.store;
        let leases = self.leases(ShardState::Loaded);
        let shards: Vec<_> = leases.keys().copied().collect();
        let changes = store.progress().changes(&shards, CHANGES_AT_ONCE).await?;

        let changed: HashMap<_, _> = changes
            .iter()
            .map(|it| (it.subscription, it.shard))
            .collect();
        let ids: Vec<_> = changed.keys().copied().collect();
        let stored = store.subscriptions().get_many(&ids).await?;
        let mut stored: HashMap<_, _> = stored.into_iter().map(|it| (it.id, it)).collect();
        for (id, shard) in changed {
            let mut shards = self.shards.lock();
            // The shard may have been lost and taken again while the store was being read.
            if let Some(workers) = shards.get_mut(&shard)
                && workers.lease.fence == leases[&shard].fence
            {
                self.apply(workers, Place { shard, id }, stored.remove(&id));
            }
        }

        if !changes.is_empty() {
            let node_name = &self.core.settings.node_name;
            store.recovery().witness_changes(node_name).await?;
        }
        let seen: Vec<_> = changes
            .iter()
            .map(|it| (it, &leases[&it.shard].fence))
            .collect();
        store.progress().clear_changes(&seen).await?;
        Ok(changes.len())
    }

    fn apply(&self, shard: &mut ShardWorkers, place: Place, stored: Option<Subscription>) {
        let Some(subscription) = stored else {
            shard.workers.remove(&place.id);
            self.dormant.lock().remove(place);
            return;
        };
        self.wake(shard, place);
        if let Some(worker) = shard.workers.get(&place.id) {
            let rules = self.rules(&subscription);
            worker.handle.send(Message::changed(subscription, rules));
        } else {
            self.take_on(shard, subscription);
        }
    }
}

/// One lease on a shard. Dropping it, as happens when the lease is lost, ends the workers at once.
struct HeldShard {
    dispatcher: Arc<Dispatcher>,
    shard: Shard,
    lease: Arc<Lease>,
}

impl HeldShard {
    async fn load(&self) {
        let dispatcher = &self.dispatcher;
        let core = &dispatcher.core;
        let _turn = dispatcher.load_turns.acquire().await;
        let load = || core.store.subscriptions().in_shard(self.shard);
        let subscriptions = retry_transient("loading subscriptions", load).await;

        let reader_of = |it: &Subscription| (Selector::of(&it.terms.topic), it.progress.cursor);
        let prepare = || {
            core.log
                .prepare_readers(subscriptions.iter().map(reader_of).collect())
        };
        let _resumption = retry_transient("loading subscriptions", prepare).await;
        for subscription in subscriptions {
            dispatcher.start_while_loading(&self.lease, subscription);
            tokio::task::consume_budget().await;
        }
        if let Some(shard) = dispatcher.shards.lock().get_mut(&self.shard)
            && shard.lease.fence == self.lease.fence
        {
            shard.state = ShardState::Loaded;
        }
        core.signals.raise_here(Signal::Subscriptions);
    }

    /// Leaves those of a later lease on the same shard.
    fn take_workers(&self) -> Option<ShardWorkers> {
        let mut shards = self.dispatcher.shards.lock();
        if shards.get(&self.shard)?.lease.fence != self.lease.fence {
            return None;
        }
        self.dispatcher.dormant.lock().remove_shard(self.shard);
        shards.remove(&self.shard)
    }
}

impl Drop for HeldShard {
    fn drop(&mut self) {
        self.take_workers();
    }
}

async fn drain(shard: ShardWorkers) {
    for worker in shard.workers.values() {
        worker.handle.send(Message::Stop);
    }
    let started = Instant::now();
    for worker in shard.workers.into_values() {
        let is_failing = worker.handle.machine.lock().is_failing();
        let time_limit = if is_failing { DRAIN_FAILING } else { DRAIN };
        let _ = timeout_at(started + time_limit, worker.task).await;
    }
}
