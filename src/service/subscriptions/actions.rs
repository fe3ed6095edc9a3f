//! What an operator or an owner can do to a subscription.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::replay::ReplayPlan;
use super::{SubscriptionError, outcome, waiting};
use crate::cluster::Signal;
use crate::core::Core;
use crate::delivery;
use crate::model::event::{Gap, Position, Since};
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
    /// The event at a position, or all.
    RetrySetAside(Option<Position>),
    DiscardSetAside(Option<Position>),
    /// Its losses so far need no more attention.
    Acknowledge,
    Test,
    Remove(Notice),
}

/// Whether to wait for the subscriber to hear that its subscription has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    Await,
    InBackground,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Done {
    /// False if the callback did not accept a test event, or a set-aside event that was retried.
    pub ok: bool,
    /// The line that the subscription's history gets.
    pub detail: String,
    /// What a replay sends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayPlan>,
}

impl Done {
    pub fn ok(detail: impl ToString) -> Self {
        Self {
            ok: true,
            detail: detail.to_string(),
            replay: None,
        }
    }

    pub fn failed(detail: String) -> Self {
        Self {
            ok: false,
            ..Self::ok(detail)
        }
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
            let plan = ReplayPlan::of(core, subscription, cursor).await?;
            let detail = format!(
                "{actor} started a replay after position {cursor}: {}",
                plan.describe()
            );
            Done {
                replay: Some(plan),
                ..Done::ok(detail)
            }
        }
        Action::RetrySetAside(only) => retry(core, subscription, only, actor).await?,
        Action::DiscardSetAside(only) => discard(core, subscription, only, actor).await?,
        Action::Acknowledge => {
            store.subscriptions().acknowledge(id).await?;
            Done::ok(format!("{actor} marked its losses as seen"))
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
        Action::Remove(notice) => {
            remove(core, manager, subscription, actor).await?;
            let mut detail = format!("removed by {actor}");
            if notice == Notice::Await {
                detail = format!(
                    "{detail}; {}",
                    outcome::of_notice(core, subscription).await?
                );
            }
            return Ok(Done::ok(detail));
        }
    };
    let line = manager.identity().sign(&done.detail);
    core.journal.note_history(subscription, &line);
    core.signals.raise(Signal::Subscriptions);
    Ok(done)
}

async fn retry(
    core: &Core,
    subscription: &Subscription,
    only: Option<Position>,
    actor: &str,
) -> Result<Done, SubscriptionError> {
    let marked = core
        .store
        .subscriptions()
        .retry_set_aside(subscription.id, only)
        .await?;
    if let (Some(position), []) = (only, marked.as_slice()) {
        return Err(SubscriptionError::NotSetAside(position));
    }
    core.signals.raise(Signal::Subscriptions);
    let retried = outcome::of_retry(core, subscription, &marked).await?;
    let detail = format!(
        "{actor} had {} set-aside event(s) retried: {}",
        marked.len(),
        retried.describe()
    );
    Ok(Done {
        ok: retried.refused == 0,
        ..Done::ok(detail)
    })
}

async fn discard(
    core: &Core,
    subscription: &Subscription,
    only: Option<Position>,
    actor: &str,
) -> Result<Done, SubscriptionError> {
    let discarded = core
        .store
        .set_aside()
        .discard(subscription.id, only)
        .await?;
    let detail = format!("{actor} discarded {} set-aside event(s)", discarded.len());
    if let Some((&first, &last)) = discarded.iter().min().zip(discarded.iter().max()) {
        let line = format!("{detail} among positions {}", Gap { first, last });
        let loss = Incident::new(IncidentKind::Gap, &subscription.terms.topic, &line);
        // Not through the journal, so that the next diagnosis already knows of it.
        core.store
            .incidents()
            .add(&[loss.about(subscription.id)])
            .await?;
    } else if let Some(position) = only {
        return Err(SubscriptionError::NotSetAside(position));
    }
    Ok(Done::ok(detail))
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
) -> Result<(), SubscriptionError> {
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
    Ok(())
}
