//! "Did you send this, when, and what did we answer?"

mod deliveries;
mod find;

use std::sync::Arc;
use std::time::Duration;

use deliveries::Audience;
pub use deliveries::DeliveryTrace;
use find::Found;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use super::access::{Grants, Inspector};
use super::callback_view::CallbackView;
use crate::core::Core;
use crate::model::change::Change;
use crate::model::event::{EventId, Origin, Position};
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::store::StoreError;

const WAIT_FOR_TURN: Duration = Duration::from_secs(20);

pub enum Subject {
    /// A SensorThings entity, by its URL or as `Observations(7)`.
    Entity(String),
    /// A `Webhook-Id`.
    Id(EventId),
    Position(Position),
}

impl Subject {
    /// For one field that takes all three. What is neither an id nor a position should be an entity.
    pub fn of_text(text: &str) -> Self {
        let text = text.trim().trim_matches(['"', '\'']);
        if let Ok(position) = text.parse() {
            return Self::Position(Position(position));
        }
        match text.parse() {
            Ok(id) => Self::Id(id),
            Err(_) => Self::Entity(text.to_owned()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(
        "entity must be one at a SensorThings publisher of this hub, such as Observations(12345) \
         or the URL {example}v1.1/Observations(12345)"
    )]
    NotAnEntity { example: String },
    #[error("this hub has no SensorThings publisher, so trace a Webhook-Id or a position")]
    NoEntities,
    #[error("this node is working on other traces")]
    Busy,
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Trace {
    /// In the order of the log. Empty if that has no such event, or no longer has. A history's
    /// Observations are in no log, and are not traced.
    pub items: Vec<EventTrace>,
    /// Whether older versions, deliveries or attempts may be left out, as too many.
    pub truncated: bool,
    /// Whether only the events that the caller's key may read were looked for.
    #[serde(default)]
    pub limited: bool,
}

impl Trace {
    /// A clause, for when it has no items. It is the same whether or not others could see such an event.
    pub fn why_empty(&self) -> &'static str {
        if self.limited {
            "this key has no grant for the event's topic, or there is no such event"
        } else {
            "the log has no such event, or no longer has; a history is not traced, and a subscription lists what it has set aside"
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct EventTrace {
    /// Its `Webhook-Id`, when it is sent alone.
    pub id: String,
    pub position: Position,
    pub topic: String,
    /// Such as `Observations(7)`, if the event names one.
    #[serde(default)]
    pub entity: Option<String>,
    /// True if it is what the hub has read for its feeds, and no subscription was due it itself.
    #[serde(default)]
    pub only_for_feeds: bool,
    /// When the hub received it.
    pub time: Timestamp,
    pub origin: Origin,
    pub change: Option<Change>,
    pub deliveries: Vec<DeliveryTrace>,
}

pub struct Traces {
    core: Arc<Core>,
    grants: Arc<Grants>,
    /// A trace reads a stretch of the log. Owners and operators each run one at a time.
    owners_turn: Mutex<()>,
    operators_turn: Mutex<()>,
}

impl Traces {
    pub(super) fn new(core: &Arc<Core>, grants: &Arc<Grants>) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
            owners_turn: Mutex::default(),
            operators_turn: Mutex::default(),
        }
    }

    /// An owner learns only of the events that its own subscriptions were due.
    pub async fn trace(
        &self,
        inspector: &Inspector,
        subject: Subject,
        subscription: Option<SubscriptionId>,
    ) -> Result<Trace, TraceError> {
        let core = &self.core;
        let audience = Audience {
            owner: inspector.only_of(),
            subscription,
        };
        let turn = match audience.owner {
            Some(_) => &self.owners_turn,
            None => &self.operators_turn,
        };
        let turn = tokio::time::timeout(WAIT_FOR_TURN, turn.lock()).await;
        let _turn = turn.map_err(|_| TraceError::Busy)?;

        let Found {
            mut events,
            is_truncated,
        } = match subject {
            Subject::Entity(url) => find::of_entity(core, &url).await?,
            Subject::Id(id) => find::with_id(core, id, audience.owner).await?.into(),
            Subject::Position(position) => core.log.search().at(&[position]).await?.into(),
        };
        if audience.owner.is_none() {
            let topics = events.iter().map(|event| &event.topic).collect();
            let readable = self.grants.readable(inspector.identity(), topics).await;
            events.retain(|event| readable.contains(&event.topic));
        }
        let view = CallbackView::of(core, &self.grants, inspector);
        let found = deliveries::of(core, &events, audience, view).await?;
        let mut items = Vec::new();
        for (event, deliveries) in events.into_iter().map(Arc::new).zip(found.by_event) {
            let only_for_feeds = deliveries.is_empty() && find::is_for_feeds(core, &event);
            if audience.owner.is_some() && deliveries.is_empty() {
                continue;
            }
            items.push(EventTrace {
                id: event.id.to_string(),
                position: event.position,
                topic: core.settings.url_of(&event.topic),
                entity: find::entity_of(core, Arc::clone(&event)).await?,
                only_for_feeds,
                time: event.received_at,
                origin: event.origin,
                change: event.change,
                deliveries,
            });
        }
        // Alone, it still shows that the hub has the event.
        if !items.iter().all(|it| it.only_for_feeds) {
            items.retain(|it| !it.only_for_feeds);
        }
        Ok(Trace {
            truncated: found.is_truncated || (is_truncated && !items.is_empty()),
            limited: inspector
                .identity()
                .key()
                .is_some_and(|key| key.is_limited()),
            items,
        })
    }
}
