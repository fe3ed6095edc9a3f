//! One subscription's page, and its forms.

use std::sync::Arc;

use askama::Template;
use axum::body::Body;
use axum::extract::{Path, State};
use http::HeaderMap;

use super::session::SignedIn;
use crate::http::pages::{Frame, render};
use crate::http::problem::{Problem, Reply};
use crate::model::event::Position;
use crate::model::state::Standing;
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::incidents::{IncidentFilter, IncidentRecord};
use crate::service::paging::PageRequest;
use crate::service::subscriptions::{
    Action, Done, SetAsideRecord, SubscriptionError, SubscriptionRecord,
};
use crate::websub::form::Form;

const SET_ASIDE_SHOWN: usize = 20;
const HISTORY_SHOWN: usize = 50;

#[derive(Template)]
#[template(path = "subscription.html")]
struct SubscriptionPage {
    frame: Frame,
    /// What came of the form that was just sent.
    done: Option<Done>,
    /// `None` once the subscription has ended. Its history outlives it.
    record: Option<SubscriptionRecord>,
    set_aside: Vec<SetAsideRecord>,
    history: Vec<IncidentRecord>,
}

pub async fn show(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply {
    page(&services, &signed_in, id, None).await
}

pub async fn act(
    signed_in: SignedIn,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let form = signed_in.read_form(&services, &headers, body).await?;
    let done = match try_act(&services, &signed_in, id, &form).await {
        Ok(done) => done,
        Err(problem) => Done::failed(problem.text),
    };
    page(&services, &signed_in, id, Some(done)).await
}

async fn try_act(
    services: &Services,
    signed_in: &SignedIn,
    id: SubscriptionId,
    form: &Form,
) -> Reply<Done> {
    let action = match form.text("action")?.unwrap_or_default() {
        "pause" => Action::Pause,
        "resume" => Action::Resume,
        "test" => Action::Test,
        "skip" => Action::Skip(form.parsed("position")?.map(Position)),
        "retry" => Action::RetrySetAside,
        "discard" => Action::DiscardSetAside,
        "remove" => Action::Remove,
        "replay" => match form.parsed("since")? {
            Some(since) => Action::Replay(since),
            None => return Err(Problem::bad("a replay needs a position or a time")),
        },
        _ => return Err(Problem::bad("there is no such action")),
    };
    let manager = signed_in.manager()?;
    Ok(services.subscriptions.act(&manager, id, action).await?)
}

async fn page(
    services: &Services,
    signed_in: &SignedIn,
    id: SubscriptionId,
    done: Option<Done>,
) -> Reply {
    let inspector = signed_in.inspector();
    let subscriptions = &services.subscriptions;
    let record = unless_ended(subscriptions.show(&inspector, id).await)?;
    let oldest = PageRequest::first(SET_ASIDE_SHOWN);
    let set_aside = match subscriptions.set_aside(&inspector, id, oldest).await {
        // A limited key sees every subscription, but not every event.
        Err(SubscriptionError::Obstacle(_)) => None,
        outcome => unless_ended(outcome)?,
    };
    let filter = IncidentFilter {
        subscription: Some(id),
        ..IncidentFilter::default()
    };
    let latest = PageRequest::first(HISTORY_SHOWN);
    let history = services
        .incidents
        .list(signed_in.observer(), filter, latest)
        .await?;
    render(&SubscriptionPage {
        frame: signed_in.frame(&format!("Subscription {id}")),
        done,
        record,
        set_aside: set_aside.map(|listing| listing.items).unwrap_or_default(),
        history: history.items,
    })
}

fn unless_ended<T>(outcome: Result<T, SubscriptionError>) -> Reply<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(SubscriptionError::NotFound(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
