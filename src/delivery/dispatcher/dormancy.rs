//! Ends the workers of idle subscriptions, and starts them again when they have something to do.
//!
//! A worker takes kilobytes, and most subscriptions are idle most of the time. One that has
//! delivered and stored everything can be made anew from its subscription, as at a restart. Three
//! things wake it: an event on its topic, a change in the store, and its coming expiry.
//!
//! No event slips through. The topic's watcher has its reader before the last look at the log, so
//! a later event wakes it. It then needs the lock on the shards, which is held from that look until
//! the subscription is in the table.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::{Dispatcher, ShardWorkers};
use crate::delivery::dormant::Place;
use crate::delivery::handle::WorkerHandle;
use crate::delivery::packed::Packed;
use crate::log::{Reader, Selector};
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

const LOOK_AT_EXPIRIES_EVERY: Duration = Duration::from_secs(1);
/// A worker has to see the expiry when it happens.
const WAKE_BEFORE_EXPIRY: Duration = Duration::from_secs(3);
/// The dispatcher's and the worker's own. A third is the checkpointer's, until the cursor is stored.
const HANDLES_OF_AN_IDLE_WORKER: usize = 2;

impl Dispatcher {
    /// Call it with the shards locked. False if it needs a worker.
    pub(super) fn make_dormant(&self, subscription: &Subscription) -> bool {
        let now = Timestamp::now();
        if !Packed::can_hold(subscription, now.plus(WAKE_BEFORE_EXPIRY)) {
            return false;
        }
        let topic = &subscription.terms.topic;
        let reader = self.core.log.reader(Selector::of(topic));
        if !reader.has_nothing_after(subscription.progress.cursor) {
            return false;
        }
        self.dormant.lock().add(subscription, now, || {
            let watcher = watch(Weak::clone(&self.this), topic.clone(), reader);
            AbortOnDropHandle::new(self.threads.spawn(watcher))
        });
        true
    }

    /// For a worker that is waiting for events. True if it is to end.
    pub(super) fn retire(&self, handle: &Arc<WorkerHandle>) -> bool {
        let mut shards = self.shards.lock();
        let machine = handle.machine.lock();
        let place = Place::of(machine.subscription());
        let Some(shard) = shards.get_mut(&place.shard) else {
            return false;
        };
        let running = shard.workers.get(&place.id);
        let is_retired = running.is_some_and(|it| Arc::ptr_eq(&it.handle, handle))
            && Arc::strong_count(handle) == HANDLES_OF_AN_IDLE_WORKER
            && machine.is_idle()
            && self.make_dormant(machine.subscription());
        if is_retired {
            shard.workers.remove(&place.id);
        }
        is_retired
    }

    /// Does nothing unless it is dormant.
    pub(super) fn wake(&self, shard: &mut ShardWorkers, place: Place) {
        let mut dormant = self.dormant.lock();
        if let Some(packed) = dormant.get(place) {
            // First, so that the topic's recent events stay in memory when its watcher ends.
            let worker = self.start(&shard.lease, packed.unpack(place.id));
            shard.workers.insert(place.id, worker);
            dormant.remove(place);
        }
    }

    async fn wake_all(&self, places: Vec<Place>) {
        for place in places {
            if let Some(shard) = self.shards.lock().get_mut(&place.shard) {
                self.wake(shard, place);
            }
            tokio::task::consume_budget().await;
        }
    }

    fn dormant_on(&self, topic: &TopicKey) -> Vec<Place> {
        let _shards = self.shards.lock();
        self.dormant.lock().of_topic(topic)
    }

    pub(super) async fn wake_before_expiry(&self) {
        loop {
            tokio::time::sleep(LOOK_AT_EXPIRIES_EVERY).await;
            let soon = Timestamp::now().plus(WAKE_BEFORE_EXPIRY);
            let places = self.dormant.lock().expiring_before(soon);
            self.wake_all(places).await;
        }
    }
}

/// It is ended when the topic has no dormant subscription left.
async fn watch(dispatcher: Weak<Dispatcher>, topic: TopicKey, mut reader: Reader) {
    loop {
        reader.woken().await;
        let Some(dispatcher) = dispatcher.upgrade() else {
            return;
        };
        // Boxed, since there is a task like this for each topic.
        Box::pin(dispatcher.wake_all(dispatcher.dormant_on(&topic))).await;
    }
}
