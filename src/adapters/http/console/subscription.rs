//! One subscription's page, and its forms.

use std::sync::Arc;

use askama::Template;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use http::HeaderMap;
use serde::Deserialize;

use super::action;
use super::replay::ReplayForm;
use super::session::SignedIn;
use crate::adapters::http::pages::{Frame, render};
use crate::adapters::http::problem::Reply;
use crate::model::event::{Event, Position};
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::incidents::{IncidentFilter, IncidentRecord};
use crate::service::paging::{Listing, PageRequest};
use crate::service::preview::EventRecord;
use crate::service::subscriptions::{
    Concern, Done, Notice, Offer, ReplayPlan, SetAsideRecord, SubscriptionError, SubscriptionRecord,
};

const SET_ASIDE_ON_PAGE: usize = 20;
const HISTORY_ON_PAGE: usize = 50;

/// Where the page's two lists start.
#[derive(Clone, Copy, Deserialize)]
pub struct Starts {
    set_aside_after: Option<i64>,
    history_after: Option<i64>,
}

#[derive(Template)]
#[template(path = "subscription.html")]
struct SubscriptionPage {
    frame: Frame,
    /// What came of the form that was just sent.
    done: Option<Done>,
    /// `None` once the subscription has ended. Its history outlives it.
    record: Option<SubscriptionRecord>,
    /// The event that holds it up.
    blocking: Option<EventRecord>,
    replay: ReplayForm,
    set_aside: Option<Listing<SetAsideRecord>>,
    history: Listing<IncidentRecord>,
}

impl SubscriptionPage {
    fn may_read_events(&self) -> bool {
        self.set_aside.is_some()
    }
}

#[derive(Template)]
#[template(path = "event.html")]
struct EventPage<'e> {
    frame: Frame,
    subscription: SubscriptionId,
    event: &'e Event,
    payload: String,
}

pub async fn show(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    Query(starts): Query<Starts>,
) -> Reply {
    page(&services, &signed_in, id, starts, None).await
}

pub async fn act(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    Query(starts): Query<Starts>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let form = signed_in.read_form(&services, &headers, body).await?;
    let action = action::read(&form, Notice::Await)?;
    if let Some(record) = if_there(
        services
            .subscriptions
            .show(&signed_in.inspector(), id)
            .await,
    )? && record.offers(Offer::Remove)
        && let Some(question) = action::question(action, &[record])
        && !question.is_answered_by(&form)
    {
        return question.ask(&signed_in, &form);
    }
    let acting = async {
        Reply::Ok(
            services
                .subscriptions
                .act(&signed_in.manager()?, id, action)
                .await?,
        )
    };
    let mut done = acting
        .await
        .unwrap_or_else(|problem| Done::failed(problem.text));
    done.ok &= !done.replay.as_ref().is_some_and(ReplayPlan::is_empty);
    page(&services, &signed_in, id, starts, Some(done)).await
}

async fn page(
    services: &Services,
    signed_in: &SignedIn,
    id: SubscriptionId,
    starts: Starts,
    done: Option<Done>,
) -> Reply {
    let inspector = signed_in.inspector();
    let subscriptions = &services.subscriptions;
    let record = if_there(subscriptions.show(&inspector, id).await)?;
    let is_held_up =
        |it: &Concern| matches!(it, Concern::Retrying | Concern::Disabled | Concern::Stuck);
    let mut blocking = None;
    if record
        .as_ref()
        .is_some_and(|it| it.concerns.iter().any(is_held_up))
    {
        blocking = if_there(subscriptions.next_event(&inspector, id).await)?;
    }
    let set_aside_page = PageRequest {
        after: starts.set_aside_after,
        limit: SET_ASIDE_ON_PAGE,
    };
    let set_aside = if_there(
        subscriptions
            .set_aside(&inspector, id, set_aside_page)
            .await,
    )?;
    let filter = IncidentFilter {
        subscription: Some(id),
        ..IncidentFilter::default()
    };
    let history_page = PageRequest {
        after: starts.history_after,
        limit: HISTORY_ON_PAGE,
    };
    render(&SubscriptionPage {
        frame: signed_in.frame(&format!("Subscription {id}")),
        done,
        record,
        blocking: blocking.as_deref().map(EventRecord::of),
        replay: ReplayForm::default(),
        set_aside,
        history: services
            .incidents
            .list(signed_in.observer(), filter, history_page)
            .await?,
    })
}

/// A limited key sees every subscription, but not every event.
fn if_there<T>(outcome: Result<T, SubscriptionError>) -> Reply<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(
            SubscriptionError::NotFound(_)
            | SubscriptionError::NothingWaiting
            | SubscriptionError::Obstacle(_),
        ) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub async fn next_event(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply {
    let event = services
        .subscriptions
        .next_event(&signed_in.inspector(), id)
        .await?;
    event_page(&signed_in, id, &event)
}

pub async fn set_aside_event(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path((id, position)): Path<(SubscriptionId, Position)>,
) -> Reply {
    let inspector = signed_in.inspector();
    let event = services
        .subscriptions
        .set_aside_event(&inspector, id, position)
        .await?;
    event_page(&signed_in, id, &event)
}

fn event_page(signed_in: &SignedIn, subscription: SubscriptionId, event: &Event) -> Reply {
    render(&EventPage {
        frame: signed_in.frame(&format!("The event at position {}", event.position)),
        subscription,
        event,
        payload: String::from_utf8_lossy(&event.payload).into_owned(),
    })
}
