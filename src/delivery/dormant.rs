//! The subscriptions that have no worker, because they have nothing to do.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use rustc_hash::FxHashMap;
use tokio_util::task::AbortOnDropHandle;

use super::packed::Packed;
use crate::model::state::Standing;
use crate::model::subscription::{Shard, Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub shard: Shard,
    pub id: SubscriptionId,
}

impl Place {
    pub fn of(subscription: &Subscription) -> Self {
        Self {
            shard: subscription.terms.key.shard(),
            id: subscription.id,
        }
    }
}

/// One topic's dormant subscriptions, and the task that wakes them for its next event.
struct Watched {
    places: BTreeSet<Place>,
    _watcher: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Dormant {
    by_shard: HashMap<Shard, FxHashMap<SubscriptionId, Box<Packed>>>,
    by_topic: HashMap<TopicKey, Watched>,
    by_expiry: BTreeSet<(Timestamp, Place)>,
    pub by_standing: HashMap<Standing, usize>,
}

impl Dormant {
    /// `watch` is called if its topic has no watcher yet.
    pub fn add(
        &mut self,
        subscription: &Subscription,
        now: Timestamp,
        watch: impl FnOnce() -> AbortOnDropHandle<()>,
    ) {
        let place = Place::of(subscription);
        let entry = self.by_topic.entry(subscription.terms.topic.clone());
        let packed = Packed::of(subscription, entry.key().clone(), now);
        let watched = entry.or_insert_with(|| Watched {
            places: BTreeSet::new(),
            _watcher: watch(),
        });
        watched.places.insert(place);
        self.by_expiry
            .extend(packed.expires_at.map(|at| (at, place)));
        *self.by_standing.entry(packed.standing).or_default() += 1;
        let shard = self.by_shard.entry(place.shard).or_default();
        shard.insert(place.id, Box::new(packed));
    }

    pub fn get(&self, place: Place) -> Option<&Packed> {
        Some(self.by_shard.get(&place.shard)?.get(&place.id)?)
    }

    pub fn remove(&mut self, place: Place) {
        let shard = self.by_shard.get_mut(&place.shard);
        if let Some(packed) = shard.and_then(|shard| shard.remove(&place.id)) {
            self.forget(place, &packed);
        }
    }

    pub fn remove_shard(&mut self, shard: Shard) {
        for (id, packed) in self.by_shard.remove(&shard).unwrap_or_default() {
            self.forget(Place { shard, id }, &packed);
        }
    }

    fn forget(&mut self, place: Place, packed: &Packed) {
        if let Entry::Occupied(mut watched) = self.by_topic.entry(packed.topic.clone()) {
            watched.get_mut().places.remove(&place);
            if watched.get().places.is_empty() {
                watched.remove();
            }
        }
        if let Some(at) = packed.expires_at {
            self.by_expiry.remove(&(at, place));
        }
        *self.by_standing.entry(packed.standing).or_default() -= 1;
    }

    pub fn of_topic(&self, topic: &TopicKey) -> Vec<Place> {
        let watched = self.by_topic.get(topic).into_iter();
        watched.flat_map(|it| &it.places).copied().collect()
    }

    pub fn expiring_before(&self, time: Timestamp) -> Vec<Place> {
        let soonest = self.by_expiry.iter().take_while(|(at, _)| *at < time);
        soonest.map(|(_, place)| *place).collect()
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = Subscription> {
        let all = self.by_shard.values().flatten();
        all.map(|(id, packed)| packed.unpack(*id))
    }
}
