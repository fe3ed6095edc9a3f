//! What became of some events, for each subscription that they were due to.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::core::Core;
use crate::log::ReadLimit;
use crate::model::attempt::{Attempt, TaggedAttempt, TopicTag};
use crate::model::callback::receiver_of;
use crate::model::change::Changes;
use crate::model::event::{Event, EventId};
use crate::model::key::KeyId;
use crate::model::subscription::{Options, Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::model::word::word_enum;
use crate::service::callback_view::CallbackView;
use crate::store::StoreError;
use crate::store::attempts::AttemptCursor;

const MOST_SUBSCRIPTIONS: usize = 1000;
const MOST_DELIVERIES: usize = 20_000;
const FAILURES_SHOWN: usize = 20;
/// Events that are closer than this share one search.
const FAR_APART: usize = 20_000;
const MOST_PAGES: usize = 50;
const MOST_ATTEMPTS: usize = 200_000;
/// Between the node that received an event and the one that sent it.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

word_enum! {
    Fate {
        Delivered = "delivered",
        /// A pull's reader has acknowledged an offset after it.
        Acknowledged = "acknowledged",
        Waiting = "waiting",
        SetAside = "set_aside",
        /// It was set aside, and then given up.
        Discarded = "discarded",
        /// The subscription's filter or its `hub.changes` leaves it out.
        Filtered = "filtered",
        /// The subscription is past it, or has ended, and no delivery is on record.
        Unrecorded = "unrecorded",
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DeliveryTrace {
    pub subscription: SubscriptionId,
    /// Null if the subscription has ended. Only its origin, to an operator's key whose grants lack
    /// the subscription's topic.
    pub callback: Option<String>,
    pub state: Fate,
    /// When the callback first accepted it, to about a second.
    pub delivered_at: Option<Timestamp>,
    /// Set where a custom event gives it another `Webhook-Id`.
    pub sent_as: Option<String>,
    pub failed_attempts: usize,
    /// The latest of those, oldest first.
    pub failures: Vec<FailureTrace>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FailureTrace {
    pub at: Timestamp,
    pub error: String,
}

/// Whose deliveries are wanted.
#[derive(Clone, Copy)]
pub struct Audience {
    pub owner: Option<KeyId>,
    pub subscription: Option<SubscriptionId>,
}

#[derive(Default)]
pub struct Deliveries {
    pub by_event: Vec<Vec<DeliveryTrace>>,
    pub is_truncated: bool,
}

struct Tracer<'c> {
    core: &'c Core,
    audience: Audience,
    view: CallbackView<'c>,
    subscriptions: HashMap<TopicKey, Vec<Subscription>>,
    is_truncated: bool,
}

/// `events` are in the order of the log.
pub async fn of(
    core: &Core,
    events: &[Event],
    audience: Audience,
    view: CallbackView<'_>,
) -> Result<Deliveries, StoreError> {
    let mut tracer = Tracer {
        core,
        audience,
        view,
        subscriptions: HashMap::new(),
        is_truncated: false,
    };
    // The cursors are read first, so that the attempts are at least as new.
    for event in events {
        tracer.load_subscriptions(event).await?;
    }
    let mut by_event = Vec::new();
    let mut room = MOST_DELIVERIES;
    for near in events.chunk_by(|one, next| next.position < one.position.plus(FAR_APART)) {
        let attempts = tracer.attempts_for(near).await?;
        for event in near {
            let mut deliveries = Vec::new();
            if room > 0 {
                deliveries = tracer.deliveries_of(event, &attempts).await?;
            }
            tracer.is_truncated |= room == 0;
            room = room.saturating_sub(deliveries.len());
            by_event.push(deliveries);
        }
    }
    Ok(Deliveries {
        by_event,
        is_truncated: tracer.is_truncated,
    })
}

impl Tracer<'_> {
    async fn load_subscriptions(&mut self, event: &Event) -> Result<(), StoreError> {
        let subscriptions = self.core.store.subscriptions();
        let Audience {
            owner,
            subscription,
        } = self.audience;
        for topic in event.topic.with_ancestors().map(TopicKey::from_stored) {
            if self.subscriptions.contains_key(&topic) {
                continue;
            }
            let mut found = match subscription {
                Some(id) => subscriptions.get_many(&[id]).await?,
                None => {
                    subscriptions
                        .first_to_topic(&topic, owner, MOST_SUBSCRIPTIONS + 1)
                        .await?
                }
            };
            found.retain(|it| {
                it.terms.topic == topic && owner.is_none_or(|_| it.terms.owner() == owner)
            });
            self.is_truncated |= found.len() > MOST_SUBSCRIPTIONS;
            self.subscriptions.insert(topic, found);
        }
        Ok(())
    }

    async fn attempts_for(&mut self, events: &[Event]) -> Result<Vec<TaggedAttempt>, StoreError> {
        let positions: Vec<_> = events.iter().map(|event| event.position).collect();
        let (first, last) = (positions[0], positions[positions.len() - 1]);
        let is_wanted = |it: &TaggedAttempt| {
            let next = positions.partition_point(|position| *position < it.attempt.first);
            positions
                .get(next)
                .is_some_and(|next| it.attempt.covers(*next))
                && self
                    .audience
                    .subscription
                    .is_none_or(|id| id == it.subscription)
        };
        let mut attempts = Vec::new();
        let mut cursor = AttemptCursor::from(events[0].received_at.minus(CLOCK_SKEW));
        for _ in 0..MOST_PAGES {
            let found = self
                .core
                .store
                .attempts()
                .touching(first, last, cursor)
                .await?;
            attempts.extend(found.attempts.into_iter().filter(is_wanted));
            match found.next {
                None => return Ok(attempts),
                Some(_) if attempts.len() > MOST_ATTEMPTS => break,
                Some(next) => cursor = next,
            }
        }
        self.is_truncated = true;
        Ok(attempts)
    }

    async fn deliveries_of(
        &self,
        event: &Event,
        attempts: &[TaggedAttempt],
    ) -> Result<Vec<DeliveryTrace>, StoreError> {
        let mut by_subscription: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let has_event = |it: &&TaggedAttempt| {
            it.attempt.covers(event.position) && it.changes.includes(event.change)
        };
        for tagged in attempts.iter().filter(has_event) {
            by_subscription
                .entry(tagged.subscription)
                .or_default()
                .push(tagged);
        }
        let topics: Vec<_> = event
            .topic
            .with_ancestors()
            .map(TopicKey::from_stored)
            .collect();
        let current: Vec<_> = topics
            .iter()
            .flat_map(|topic| &self.subscriptions[topic])
            .collect();
        let ids = current.iter().map(|it| it.id);
        let holders = self
            .core
            .store
            .set_aside()
            .holders(event.position, ids)
            .await?;

        let mut deliveries = Vec::new();
        for subscription in current {
            let attempts = by_subscription.remove(&subscription.id).unwrap_or_default();
            let is_past = subscription.waiting_after() >= event.position;
            if attempts.is_empty() && is_past && subscription.created_at > event.received_at {
                continue;
            }
            let sent_as = self.sent_as(subscription, event).await?;
            let attempts = attempts.iter().filter(|_| sent_as.is_some());
            let mut delivery = DeliveryTrace::of(subscription.id, attempts.map(|it| &it.attempt));
            let terms = &subscription.terms;
            let callback = self.view.show(&terms.callback, &terms.topic);
            delivery.callback = Some(receiver_of(callback).to_owned());
            delivery.sent_as = sent_as
                .filter(|id| *id != event.id)
                .map(|id| id.to_string());
            let is_asked_for = terms.options.changes.includes(event.change);
            let is_acknowledged =
                terms.options.is_pull && is_past && event.position > subscription.skipped_through;
            delivery.state = match delivery.state {
                Fate::Delivered => Fate::Delivered,
                _ if holders.contains(&subscription.id) => Fate::SetAside,
                Fate::Discarded if is_past => Fate::Discarded,
                _ if sent_as.is_none() || !is_asked_for => Fate::Filtered,
                _ if is_acknowledged => Fate::Acknowledged,
                _ if is_past => Fate::Unrecorded,
                _ => Fate::Waiting,
            };
            deliveries.push(delivery);
        }
        if self.audience.owner.is_none() && !self.is_truncated {
            deliveries.extend(self.of_ended(event, &topics, by_subscription));
        }
        deliveries.sort_by_key(|delivery| delivery.subscription);
        Ok(deliveries)
    }

    /// A span has events of other topics in it too, but its two ends were sent for certain.
    fn of_ended(
        &self,
        event: &Event,
        topics: &[TopicKey],
        others: BTreeMap<SubscriptionId, Vec<&TaggedAttempt>>,
    ) -> Vec<DeliveryTrace> {
        let tags: Vec<_> = topics.iter().map(TopicTag::of).collect();
        let is_for_all = event.origin.is_for_all() && self.core.settings.allows_in_webhooks(event);
        let was_sent = |it: &&TaggedAttempt| {
            [it.attempt.first, it.attempt.last].contains(&event.position)
                || (is_for_all && tags.contains(&it.topic))
        };
        let mut deliveries = Vec::new();
        for (id, mut attempts) in others {
            attempts.retain(was_sent);
            if !attempts.is_empty() {
                deliveries.push(DeliveryTrace::of(id, attempts.iter().map(|it| &it.attempt)));
            }
        }
        deliveries
    }

    /// The id that the event has for a subscription, unless its filter leaves it out.
    async fn sent_as(
        &self,
        subscription: &Subscription,
        event: &Event,
    ) -> Result<Option<EventId>, StoreError> {
        let terms = &subscription.terms;
        if !self.core.settings.allows_in_webhooks(event) {
            return Ok(None);
        }
        if !terms.options.has_filter() && event.origin.is_for_all() {
            return Ok(Some(event.id));
        }
        let options = Options {
            changes: Changes::ALL,
            ..terms.options.clone()
        };
        let mut reader = self.core.reader(&terms.topic, &options);
        let history = subscription.progress.history.as_ref();
        reader.is_mirror = history.is_some_and(|it| it.is_for_mirror(terms.options.changes));
        let page = reader
            .read_after(event.position.previous(), ReadLimit::events(1))
            .await?;
        let picked = page.events.iter().find(|it| it.position == event.position);
        Ok(picked.map(|picked| picked.id))
    }
}

impl DeliveryTrace {
    /// `attempts` are oldest first.
    fn of<'a>(subscription: SubscriptionId, attempts: impl Iterator<Item = &'a Attempt>) -> Self {
        let mut delivered_at = None;
        let mut failures = Vec::new();
        let mut undelivered = Fate::Unrecorded;
        for attempt @ Attempt { at, error, .. } in attempts {
            match error.clone() {
                _ if attempt.is_discard() => undelivered = Fate::Discarded,
                Some(error) => failures.push(FailureTrace { at: *at, error }),
                None => delivered_at = delivered_at.or(Some(*at)),
            }
        }
        let failed_attempts = failures.len();
        failures.drain(..failed_attempts.saturating_sub(FAILURES_SHOWN));
        Self {
            subscription,
            callback: None,
            state: delivered_at.map_or(undelivered, |_| Fate::Delivered),
            delivered_at,
            sent_as: None,
            failed_attempts,
            failures,
        }
    }
}
