//! Quotas on what is stored, without counting a large table for every request.
//!
//! Each quota keeps an estimate: the last count, plus one for every reservation since. Removals do
//! not lower it, so it is never below the true count as far as this node's own additions go. It is
//! counted again when it is old or has reached the limit, which makes the quota exact where that
//! matters. A recount adds the reservations whose rows may not be stored yet. Without those, many
//! requests at once could each see the last free place.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::obstacle::Obstacle;
use crate::core::Core;
use crate::model::key::KeyId;
use crate::model::subscription::{SubscriptionKey, Terms};
use crate::model::topic::TopicKey;
use crate::settings::Publisher;
use crate::store::StoreError;

/// What other nodes add shows within this time.
const RECOUNT_AFTER: Duration = Duration::from_secs(5);
/// A quota that stays full would be counted without a pause. So a count is followed by a rest of this
/// many times its length, which callers wait out.
const REST_FACTOR: u32 = 9;
const LONGEST_REST: Duration = Duration::from_millis(250);
/// Beyond this many, those that nothing is using are forgotten.
const MAX_TALLIES: usize = 10_000;

/// The rows that a quota counts. An empty prefix, or no origin, counts all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Counted {
    Subscriptions { topic_prefix: String },
    SubscriptionsOf(KeyId),
    Topics { topic_prefix: String },
    PendingRequests { origin: Option<String> },
    PendingRequestsOf(SubscriptionKey),
    CustomEvents,
}

/// What has a quota in the hub, and may have another at its publisher.
#[derive(Clone, Copy)]
pub enum Resource {
    Subscriptions,
    Topics,
}

impl Resource {
    fn noun(self) -> &'static str {
        match self {
            Self::Subscriptions => "subscriptions",
            Self::Topics => "topics",
        }
    }

    fn under(self, topic_prefix: String) -> Counted {
        match self {
            Self::Subscriptions => Counted::Subscriptions { topic_prefix },
            Self::Topics => Counted::Topics { topic_prefix },
        }
    }

    fn limit_at(self, publisher: &Publisher) -> Option<usize> {
        match self {
            Self::Subscriptions => publisher.max_subscriptions,
            Self::Topics => publisher.max_topics,
        }
    }
}

/// Room for one more row. Hold it until that row is stored, so that a recount does not miss it.
pub struct Reservation {
    _counted: TaskTrackerToken,
}

#[derive(Clone, Copy)]
struct Estimate {
    used: usize,
    /// When the count began.
    counted_at: Instant,
    rests_until: Instant,
}

#[derive(Default)]
struct Tally {
    /// Locked during a recount, so that callers share one query.
    estimate: tokio::sync::Mutex<Option<Estimate>>,
    /// Has a token for each call of `reserve` that is under way.
    callers: TaskTracker,
    /// Has a token for each `Reservation`.
    reservations: TaskTracker,
}

/// Keeps a tally from being forgotten while a call works with it.
struct TallyInUse {
    tally: Arc<Tally>,
    _caller: TaskTrackerToken,
}

pub struct Quotas {
    core: Arc<Core>,
    tallies: Mutex<HashMap<Counted, Arc<Tally>>>,
}

impl Quotas {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            tallies: Mutex::default(),
        }
    }

    /// Room for one more subscription or topic, in the hub and at the topic's publisher.
    pub async fn reserve_for_topic(
        &self,
        resource: Resource,
        topic: &TopicKey,
    ) -> Result<Vec<Reservation>, Obstacle> {
        let settings = &self.core.settings;
        let noun = resource.noun();
        let reached = |limit: usize, setting: String| {
            Obstacle::Permanent(format!(
                "the limit of {limit} {noun} is reached ({setting})"
            ))
        };

        let limit = match resource {
            Resource::Subscriptions => settings.limits.subscriptions,
            Resource::Topics => settings.limits.topics,
        };
        let Some(in_hub) = self.reserve(resource.under(String::new()), limit).await? else {
            return Err(reached(limit, format!("HUB_MAX_{}", noun.to_uppercase())));
        };
        let mut reservations = vec![in_hub];

        if let Some(publisher) = settings.publishers.of(topic)
            && let Some(limit) = resource.limit_at(publisher)
        {
            let counted = resource.under(publisher.root.join("").to_string());
            let Some(at_publisher) = self.reserve(counted, limit).await? else {
                let setting = format!("max_{noun} of the publisher {}", publisher.name);
                return Err(reached(limit, setting));
            };
            reservations.push(at_publisher);
        }
        Ok(reservations)
    }

    /// Under every quota that a new subscription counts for.
    pub async fn reserve_for_subscription(
        &self,
        terms: &Terms,
    ) -> Result<Vec<Reservation>, Obstacle> {
        let mut room = self
            .reserve_for_topic(Resource::Subscriptions, &terms.topic)
            .await?;
        if let Some(owner) = terms.owner() {
            room.extend(self.reserve_for_key(owner).await?);
        }
        Ok(room)
    }

    /// Room for one more subscription, if the key has a quota.
    async fn reserve_for_key(&self, id: KeyId) -> Result<Option<Reservation>, Obstacle> {
        let keys = self.core.keys.table();
        let Some(limit) = keys
            .get(id)
            .and_then(|key| key.definition.quotas.subscriptions)
        else {
            return Ok(None);
        };
        match self
            .reserve(Counted::SubscriptionsOf(id), limit as usize)
            .await?
        {
            Some(room) => Ok(Some(room)),
            None => Err(Obstacle::Permanent(format!(
                "the key's quota of {limit} subscriptions is reached"
            ))),
        }
    }

    /// `None` if the quota is used up.
    pub async fn reserve(
        &self,
        counted: Counted,
        limit: usize,
    ) -> Result<Option<Reservation>, StoreError> {
        let asked_at = Instant::now();
        let in_use = self.tally_of(&counted);
        let tally = &in_use.tally;
        let mut latest = tally.estimate.lock().await;
        let estimate = match *latest {
            Some(known) if known.used < limit && known.counted_at.elapsed() < RECOUNT_AFTER => {
                known
            }
            // A full quota would otherwise be counted once for each caller in the queue.
            Some(known) if known.counted_at > asked_at => known,
            Some(known) => {
                sleep_until(known.rests_until).await;
                self.recount(&counted, tally).await?
            }
            None => self.recount(&counted, tally).await?,
        };
        *latest = Some(Estimate {
            used: estimate.used + 1,
            ..estimate
        });
        if estimate.used >= limit {
            return Ok(None);
        }
        Ok(Some(Reservation {
            _counted: tally.reservations.token(),
        }))
    }

    async fn recount(&self, counted: &Counted, tally: &Tally) -> Result<Estimate, StoreError> {
        let counted_at = Instant::now();
        // Read first, so that a row that is stored during the count is in one of the two.
        let reserved = tally.reservations.len();
        let stored = self.count(counted).await?;
        let rest = LONGEST_REST.min(counted_at.elapsed() * REST_FACTOR);
        Ok(Estimate {
            used: reserved + stored,
            counted_at,
            rests_until: Instant::now() + rest,
        })
    }

    fn tally_of(&self, counted: &Counted) -> TallyInUse {
        let mut tallies = self.tallies.lock();
        if tallies.len() > MAX_TALLIES {
            tallies.retain(|_, tally| !tally.callers.is_empty() || !tally.reservations.is_empty());
        }
        let tally = tallies.entry(counted.clone()).or_default();
        TallyInUse {
            tally: Arc::clone(tally),
            _caller: tally.callers.token(),
        }
    }

    async fn count(&self, counted: &Counted) -> Result<usize, StoreError> {
        let store = &self.core.store;
        match counted {
            Counted::Subscriptions { topic_prefix } => {
                store.subscriptions().count(topic_prefix).await
            }
            Counted::SubscriptionsOf(owner) => store.subscriptions().count_owned(*owner).await,
            Counted::Topics { topic_prefix } => store.topics().count(topic_prefix).await,
            Counted::PendingRequests { origin } => {
                store.requests().count_pending(origin.as_deref()).await
            }
            Counted::PendingRequestsOf(key) => store.requests().count_pending_of(*key).await,
            Counted::CustomEvents => store.custom_events().count().await,
        }
    }
}
