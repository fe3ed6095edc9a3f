//! What an operator or an owner can do to a subscription.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::replay::{self, ReplayPlan};
use super::retry::{RetryPlan, RetryRisk};
use super::{SubscriptionError, outcome, waiting};
use crate::cluster::Signal;
use crate::core::Core;
use crate::delivery;
use crate::log::{Selector, Span};
use crate::model::attempt::{Attempt, TaggedAttempt, TopicTag};
use crate::model::change::Change;
use crate::model::event::{Gap, Position, Since};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::state::Standing;
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::publisher::follow::coverage;
use crate::service::access::{Inspector, Manager};
use crate::store::subscriptions::{Pauser, Stored};

#[derive(Clone, Copy)]
pub enum Action {
    Pause,
    Resume,
    Replay {
        since: Since,
        /// Without it, all that it has been sent.
        through: Option<Position>,
    },
    /// Sends its history again.
    Resync,
    /// Sets the first waiting event aside. With a position, only if that is still the first.
    Skip(Option<Position>),
    /// The event at a position, or all.
    RetrySetAside(Option<Position>),
    DiscardSetAside {
        only: Option<Position>,
        /// Those that are set aside later stay.
        until: Option<Timestamp>,
    },
    /// Its losses up to that time need no more attention.
    Acknowledge(Timestamp),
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
            let again = if subscription.paused {
                ", as it was already"
            } else {
                ""
            };
            Done::ok(format!("paused by {actor}{again}"))
        }
        Action::Resume => resume(core, stored, pauser, actor).await?,
        Action::Replay { since, through } => {
            let plan = replay(core, subscription, since, through).await?;
            let detail = format!(
                "{actor} started a replay after position {}: {}{}",
                plan.after,
                plan.describe(),
                delay_of(subscription)
            );
            Done {
                replay: Some(plan),
                ..Done::ok(detail)
            }
        }
        Action::Resync => {
            let hold = hold_on_resync(core, subscription).await?;
            ask_for_resync(core, subscription).await?;
            Done::ok(format!(
                "{actor} asked for a resync{hold}{}",
                delay_of(subscription)
            ))
        }
        Action::RetrySetAside(only) => retry(core, subscription, only, actor).await?,
        Action::DiscardSetAside { only, until } => {
            discard(core, subscription, only, until, actor).await?
        }
        Action::Acknowledge(through) => {
            let through = through.min(Timestamp::now());
            store.subscriptions().acknowledge(id, through).await?;
            let through = through.readable();
            Done::ok(format!(
                "{actor} marked its losses as seen, up to {through}"
            ))
        }
        Action::Test | Action::Skip(_) if subscription.terms.options.is_pull => {
            return Err(not_now("it is a pull, and has no callback"));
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
            if notice == Notice::Await && !subscription.terms.options.is_pull {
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

/// A clause on why what an action has asked for does not go out now.
fn delay_of(subscription: &Subscription) -> &'static str {
    match subscription.standing(Timestamp::now()) {
        Standing::Expired => "; nothing goes out until its lease is renewed",
        Standing::Paused => "; nothing goes out until it is resumed",
        _ => "",
    }
}

async fn resume(
    core: &Core,
    stored: &Stored,
    by: Pauser,
    actor: &str,
) -> Result<Done, SubscriptionError> {
    let subscription = &stored.subscription;
    let standing = subscription.standing(Timestamp::now());
    let is_expired = standing == Standing::Expired;
    if is_expired && !subscription.paused {
        return Err(not_now(
            "its lease has ended, so only a renewal can resume it",
        ));
    }
    if !core
        .store
        .subscriptions()
        .resume(subscription.id, by)
        .await?
    {
        return Err(not_now(
            "the hub's operator has paused it, and has to resume it",
        ));
    }
    Ok(match standing {
        Standing::Expired => Done::failed(format!(
            "{actor} ended its pause, but its lease has ended too, so nothing goes out until it is renewed"
        )),
        Standing::Active | Standing::Updated if stored.unreadable.is_none() => Done::ok(format!(
            "resumed by {actor}, though it was neither paused nor failing"
        )),
        _ => Done::ok(format!("resumed by {actor}")),
    })
}

async fn replay(
    core: &Core,
    subscription: &Subscription,
    since: Since,
    through: Option<Position>,
) -> Result<ReplayPlan, SubscriptionError> {
    let id = subscription.id;
    let start = replay::start(core, subscription, since).await?;
    let asked = start.after;
    let head = core.log.head().await?;
    let trimmed = core
        .log
        .dropped(&Selector::of(&subscription.terms.topic))
        .await?;
    let mut span = Span {
        after: asked,
        through: head,
    };
    // A pull reads on from where it is put.
    if subscription.terms.options.is_pull {
        core.store
            .subscriptions()
            .request_replay(id, asked, head, trimmed)
            .await?;
    } else {
        span.through = through.map_or(head, |it| it.min(head));
        let started = delivery::replay(core, id, asked, span.through, trimmed).await?;
        span.after = started.ok_or(SubscriptionError::NotFound(id))?;
    }
    Ok(ReplayPlan::of(core, subscription, start, span).await?)
}

/// A clause. An end mark would stand for the deletes that are held.
async fn hold_on_resync(
    core: &Core,
    subscription: &Subscription,
) -> Result<&'static str, SubscriptionError> {
    let terms = &subscription.terms;
    let has_marks = terms.options.changes.includes(Some(Change::Resync));
    let coverage = coverage::of_open_topic(core, &terms.topic).await?;
    let is_held = coverage.is_some_and(|it| it.hold.is_some());
    Ok(match has_marks && is_held {
        true => "; it cannot end while deletes are held, and live events wait for it",
        false => "",
    })
}

pub async fn ask_for_resync(
    core: &Core,
    subscription: &Subscription,
) -> Result<(), SubscriptionError> {
    if subscription
        .progress
        .history
        .as_ref()
        .is_none_or(|it| it.wanted.is_none())
    {
        return Err(not_now(
            "it was made without a history, so there is none to send again",
        ));
    }
    Ok(core
        .store
        .subscriptions()
        .request_resync(&[subscription.id])
        .await?)
}

async fn retry(
    core: &Core,
    subscription: &Subscription,
    only: Option<Position>,
    actor: &str,
) -> Result<Done, SubscriptionError> {
    let plan = RetryPlan::of(core, subscription, only).await?;
    if let Some(risk @ RetryRisk::EndedAlarm) = plan.risk {
        return Err(not_now(risk.describe()));
    }
    let marked = core
        .store
        .subscriptions()
        .retry_set_aside(subscription.id, only, plan.later_versions_after)
        .await?;
    if let (Some(position), []) = (only, marked.as_slice()) {
        return Err(SubscriptionError::NotSetAside(position));
    }
    core.signals.raise(Signal::Subscriptions);
    let retried = outcome::of_retry(core, subscription, &marked, &plan.events).await?;
    let risk = plan
        .risk
        .filter(|_| retried.delivered + retried.untried > 0);
    let risk = risk.map_or(String::new(), |it| format!("; {}", it.describe()));
    let detail = format!(
        "{actor} had {} set-aside event(s) retried: {}{risk}{}",
        marked.len(),
        retried.describe(),
        delay_of(subscription)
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
    until: Option<Timestamp>,
    actor: &str,
) -> Result<Done, SubscriptionError> {
    let describe = |count: usize| format!("{actor} discarded {count} set-aside event(s)");
    let loss_of = |count, span: Gap| {
        let which = if span.first.is_in_history() {
            format!("from {} on", span.first.describe())
        } else {
            format!("among positions {span}")
        };
        let line = format!("{} {which}", describe(count));
        Incident::new(IncidentKind::Gap, &subscription.terms.topic, &line).about(subscription.id)
    };
    let set_aside = core.store.set_aside();
    let discarded = set_aside
        .discard(subscription.id, only, until, loss_of)
        .await?;
    if let (Some(position), []) = (only, discarded.as_slice()) {
        return Err(SubscriptionError::NotSetAside(position));
    }
    let marks = discarded.iter().filter(|it| !it.is_in_history());
    let marks = marks.map(|position| TaggedAttempt {
        subscription: subscription.id,
        topic: TopicTag::FILTERED,
        changes: subscription.terms.options.changes,
        attempt: Attempt::discard(*position, Timestamp::now()),
    });
    let marks = Vec::from_iter(marks);
    if !marks.is_empty() {
        core.store.attempts().add(&marks).await?;
    }
    Ok(Done::ok(describe(discarded.len())))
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
