//! What an operator or an owner can do to a subscription.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{SubscriptionError, waiting};
use crate::cluster::Signal;
use crate::core::Core;
use crate::delivery;
use crate::model::event::{Position, Since};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::subscription::Subscription;
use crate::service::access::{Inspector, Manager};
use crate::store::subscriptions::{Pauser, Stored};

#[derive(Clone, Copy)]
pub enum Action {
    Pause,
    Resume,
    Replay(Since),
    /// Sets the first waiting event aside. With a position, only if that is still the first.
    Skip(Option<Position>),
    RetrySetAside,
    DiscardSetAside,
    Test,
    Remove,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Done {
    /// False only for a test event that the callback did not accept.
    pub ok: bool,
    /// The line that the subscription's history gets.
    pub detail: String,
}

impl Done {
    pub fn ok(detail: impl ToString) -> Self {
        Self {
            ok: true,
            detail: detail.to_string(),
        }
    }

    pub fn failed(detail: String) -> Self {
        Self { ok: false, detail }
    }
}

fn not_now(reason: impl ToString) -> SubscriptionError {
    SubscriptionError::NotNow(reason.to_string())
}

pub async fn perform(
    core: &Core,
    manager: &Manager,
    stored: &Stored,
    action: Action,
) -> Result<Done, SubscriptionError> {
    let store = &core.store;
    let subscription = &stored.subscription;
    let id = subscription.id;
    let (actor, pauser) = match **manager {
        Inspector::Observer(_) => ("an operator", Pauser::Operator),
        Inspector::Owner(_) => ("its owner", Pauser::Owner),
    };
    let done = match action {
        Action::Pause => {
            store.subscriptions().pause(id, pauser).await?;
            Done::ok(format!("paused by {actor}"))
        }
        Action::Resume => {
            if !store.subscriptions().resume(id, pauser).await? {
                return Err(not_now(
                    "the hub's operator has paused it, and has to resume it",
                ));
            }
            Done::ok(format!("resumed by {actor}"))
        }
        Action::Replay(since) => {
            let asked = core.log.cursor_at(Some(since)).await?;
            let cursor = delivery::replay(core, id, asked).await?;
            let cursor = cursor.ok_or(SubscriptionError::NotFound(id))?;
            Done::ok(format!("{actor} started a replay after position {cursor}"))
        }
        Action::RetrySetAside => {
            let count = store.subscriptions().retry_set_aside(id).await?;
            Done::ok(format!("{actor} had {count} set-aside event(s) retried"))
        }
        Action::DiscardSetAside => {
            let count = store.set_aside().discard_all(id).await?;
            Done::ok(format!("{actor} discarded {count} set-aside event(s)"))
        }
        // Without its secrets, the event would go out unsigned.
        Action::Test if stored.unreadable.is_some() => {
            Done::failed("a test event failed: the subscription's row cannot be read".to_owned())
        }
        Action::Test => match delivery::send_test(core, &subscription.terms).await {
            Ok(()) => Done::ok("the callback accepted a test event"),
            Err(failure) => Done::failed(format!("a test event failed: {}", failure.error)),
        },
        Action::Skip(_) if stored.unreadable.is_some() => {
            return Err(not_now("the subscription's row cannot be read"));
        }
        Action::Skip(expected) => {
            let position = skip(core, subscription, expected, actor).await?;
            Done::ok(format!(
                "{actor} set aside the event at position {position}"
            ))
        }
        Action::Remove => return remove(core, manager, subscription, actor).await,
    };
    let line = manager.identity().sign(&done.detail);
    core.journal.note_history(subscription, &line);
    core.signals.raise(Signal::Subscriptions);
    Ok(done)
}

/// The copy is stored first, so that the event is never passed over without one.
async fn skip(
    core: &Core,
    subscription: &Subscription,
    expected: Option<Position>,
    actor: &str,
) -> Result<Position, SubscriptionError> {
    let id = subscription.id;
    if subscription.progress.unsent_history().is_some() {
        return Err(not_now(
            "it is being sent its history, which cannot be skipped in",
        ));
    }
    let event = waiting::first(core, subscription).await?;
    let event = event.ok_or_else(|| not_now("no event is waiting"))?;
    if let Some(expected) = expected.filter(|it| *it != event.position) {
        return Err(not_now(format!(
            "the event at position {expected} is not the next one"
        )));
    }
    let error = format!("skipped by {actor}");
    let limit = core.settings.delivery.max_set_aside;
    if !core
        .store
        .set_aside()
        .add(id, &event, &error, limit)
        .await?
    {
        return Err(not_now(
            "it has as many set-aside events as it may (HUB_MAX_SET_ASIDE)",
        ));
    }
    core.store
        .subscriptions()
        .skip_through(id, event.position)
        .await?;
    let detail = format!("set aside {}: {error}", event.position.describe());
    let incident = Incident::new(IncidentKind::SetAside, &subscription.terms.topic, &detail);
    core.journal.record(incident.about(id));
    Ok(event.position)
}

async fn remove(
    core: &Core,
    manager: &Manager,
    subscription: &Subscription,
    actor: &str,
) -> Result<Done, SubscriptionError> {
    // A line of its own, since the status URL shows the last one to the subscriber.
    if manager.identity().key().is_some() {
        let line = manager
            .identity()
            .sign(&format!("{actor} asked to remove it"));
        core.journal.note_history(subscription, &line);
    }
    let reason = match **manager {
        Inspector::Observer(_) => "the hub's operator removed this subscription",
        Inspector::Owner(_) => "its owner removed this subscription",
    };
    // A denial writes its own history line, and raises its own signals.
    core.deny(subscription, reason).await?;
    Ok(Done::ok(format!("removed by {actor}")))
}
