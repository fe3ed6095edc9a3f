//! The events that a subscription's callback could not take.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use http::StatusCode;

use super::paging::{Page, PageParameters, Pager};
use crate::adapters::http::payload::reply_with;
use crate::adapters::http::problem::Reply;
use crate::model::event::Position;
use crate::model::subscription::SubscriptionId;
use crate::service::Services;
use crate::service::access::{Inspector, Manager};
use crate::service::subscriptions::{Action, Done, SetAsideRecord};

/// The events that a subscription's callback could not take, oldest first and with their total.
#[utoipa::path(
    get,
    path = "/ops/subscriptions/{id}/set-aside",
    operation_id = "set_aside",
    params(("id" = i64, Path), PageParameters),
    responses((status = 200, body = Page<SetAsideRecord>), (status = 404)),
)]
pub async fn list(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    pager: Pager,
) -> Reply<Json<Page<SetAsideRecord>>> {
    let listing = services
        .subscriptions
        .set_aside(&inspector, id, pager.request)
        .await?;
    Ok(Json(pager.page(listing)))
}

/// Try each set-aside event once more, and say what has come of that within a few seconds.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/set-aside/retry",
    operation_id = "retry_set_aside",
    params(("id" = i64, Path)),
    responses((status = 202, body = Done), (status = 404)),
)]
pub async fn retry_all(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply {
    let done = services
        .subscriptions
        .act(&manager, id, Action::RetrySetAside(None))
        .await?;
    Ok((StatusCode::ACCEPTED, Json(done)).into_response())
}

/// Give the set-aside events up.
#[utoipa::path(
    delete,
    path = "/ops/subscriptions/{id}/set-aside",
    operation_id = "discard_set_aside",
    params(("id" = i64, Path)),
    responses((status = 200, body = Done), (status = 404)),
)]
pub async fn discard_all(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply<Json<Done>> {
    let action = Action::DiscardSetAside {
        only: None,
        until: None,
    };
    Ok(Json(
        services.subscriptions.act(&manager, id, action).await?,
    ))
}

/// One set-aside event, whole.
#[utoipa::path(
    get,
    path = "/ops/subscriptions/{id}/set-aside/{position}",
    operation_id = "set_aside_event",
    params(("id" = i64, Path), ("position" = i64, Path)),
    responses((status = 200, description = "The event, with its own content type"), (status = 404)),
)]
pub async fn show(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Path((id, position)): Path<(SubscriptionId, Position)>,
) -> Reply {
    let event = services
        .subscriptions
        .set_aside_event(&inspector, id, position)
        .await?;
    Ok(reply_with(&event))
}

/// Try one set-aside event once more.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/set-aside/{position}/retry",
    operation_id = "retry_set_aside_event",
    params(("id" = i64, Path), ("position" = i64, Path)),
    responses((status = 202, body = Done), (status = 404)),
)]
pub async fn retry(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path((id, position)): Path<(SubscriptionId, Position)>,
) -> Reply {
    let action = Action::RetrySetAside(Some(position));
    let done = services.subscriptions.act(&manager, id, action).await?;
    Ok((StatusCode::ACCEPTED, Json(done)).into_response())
}

/// Give one set-aside event up.
#[utoipa::path(
    delete,
    path = "/ops/subscriptions/{id}/set-aside/{position}",
    operation_id = "discard_set_aside_event",
    params(("id" = i64, Path), ("position" = i64, Path)),
    responses((status = 200, body = Done), (status = 404)),
)]
pub async fn discard(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path((id, position)): Path<(SubscriptionId, Position)>,
) -> Reply<Json<Done>> {
    let action = Action::DiscardSetAside {
        only: Some(position),
        until: None,
    };
    Ok(Json(
        services.subscriptions.act(&manager, id, action).await?,
    ))
}
