//! What an operator or its owner can do to a subscription.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use http::StatusCode;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::adapters::http::body::read_json;
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::event::{Position, Since};
use crate::model::moment::parse_since;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::service::Services;
use crate::service::access::{Inspector, Manager};
use crate::service::subscriptions::{Action, Done, Notice, ReplayPlan};

/// Stop sending, and keep the events.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/pause",
    params(("id" = i64, Path)),
    responses((status = 200, body = Done), (status = 404)),
)]
pub async fn pause(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply<Json<Done>> {
    let action = Action::Pause;
    let done = services.subscriptions.act(&manager, id, action).await?;
    Ok(Json(done))
}

/// Go on at once, whether it was paused, disabled or waiting to retry.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/resume",
    params(("id" = i64, Path)),
    responses(
        (status = 200, body = Done),
        (status = 404),
        (status = 409, description = "Its lease has ended, or an owner asks to end an operator's pause"),
    ),
)]
pub async fn resume(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply<Json<Done>> {
    let action = Action::Resume;
    let done = services.subscriptions.act(&manager, id, action).await?;
    Ok(Json(done))
}

/// Send its history again, between two marks if it has `resync` in `hub.changes`.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/resync",
    params(("id" = i64, Path)),
    responses(
        (status = 202, body = Done),
        (status = 404),
        (status = 409, description = "It was made without a history"),
    ),
)]
pub async fn resync(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply {
    let done = services
        .subscriptions
        .act(&manager, id, Action::Resync)
        .await?;
    Ok((StatusCode::ACCEPTED, Json(done)).into_response())
}

/// Send a signed event that is marked by `X-Hub-Test: true`, and say how the callback answered.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/test",
    params(("id" = i64, Path)),
    responses((status = 200, body = Done), (status = 404)),
)]
pub async fn test(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply<Json<Done>> {
    let action = Action::Test;
    let done = services.subscriptions.act(&manager, id, action).await?;
    Ok(Json(done))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Skipped {
    /// Only if the event at this position is still the first, so that a repeat skips no other.
    #[param(value_type = Option<i64>)]
    position: Option<Position>,
}

/// Set the first waiting event aside, and go on with the next.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/skip",
    params(("id" = i64, Path), Skipped),
    responses(
        (status = 200, body = Done),
        (status = 404),
        (status = 409, description = "No such event is waiting, or no more can be set aside"),
    ),
)]
pub async fn skip(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    Query(skipped): Query<Skipped>,
) -> Reply<Json<Done>> {
    let action = Action::Skip(skipped.position);
    let done = services.subscriptions.act(&manager, id, action).await?;
    Ok(Json(done))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Seen {
    /// Later losses are left unmarked. It is now by default.
    through: Option<Timestamp>,
}

/// Mark its losses so far as seen, so that they need no more attention.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/acknowledge",
    params(("id" = i64, Path), Seen),
    responses((status = 200, body = Done), (status = 404)),
)]
pub async fn acknowledge(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    Query(seen): Query<Seen>,
) -> Reply<Json<Done>> {
    let action = Action::Acknowledge(seen.through.unwrap_or_else(Timestamp::now));
    Ok(Json(
        services.subscriptions.act(&manager, id, action).await?,
    ))
}

#[derive(Deserialize, ToSchema)]
pub struct Replay {
    /// A position (exclusive) as a number or as text, a time (in UTC without an offset), or a span
    /// such as `2h`.
    since: Value,
    /// The `through` of a dry run. What has been delivered since that is then not sent again,
    /// unless it may be a later version of what the replay sends.
    through: Option<Position>,
}

impl Replay {
    fn since(self) -> Reply<Since> {
        let text = match self.since {
            Value::String(text) => text,
            other => other.to_string(),
        };
        read_since(&text)
    }
}

fn read_since(text: &str) -> Reply<Since> {
    parse_since(text, &TimeZone::UTC).map_err(|problem| Problem::bad(format!("since: {problem}")))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Planned {
    /// As for the replay.
    since: String,
}

/// Say what a replay would send, and send nothing.
#[utoipa::path(
    get,
    path = "/ops/subscriptions/{id}/replay",
    params(("id" = i64, Path), Planned),
    responses((status = 200, body = ReplayPlan), (status = 400), (status = 404)),
)]
pub async fn plan_replay(
    inspector: Inspector,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    Query(planned): Query<Planned>,
) -> Reply<Json<ReplayPlan>> {
    let since = read_since(&planned.since)?;
    Ok(Json(
        services
            .subscriptions
            .plan_replay(&inspector, id, since)
            .await?,
    ))
}

/// Send this subscription the events after a position or from a time, with the same bytes and ids.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/replay",
    params(("id" = i64, Path)),
    request_body = Replay,
    responses((status = 202, body = Done), (status = 400), (status = 404)),
)]
pub async fn replay(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
    body: Body,
) -> Reply {
    let limits = &services.settings().limits;
    let replay: Replay = read_json(body, limits.request_size, &services).await?;
    let action = Action::Replay {
        through: replay.through,
        since: replay.since()?,
    };
    let done = services.subscriptions.act(&manager, id, action).await?;
    Ok((StatusCode::ACCEPTED, Json(done)).into_response())
}

/// End a subscription. Its subscriber gets `hub.mode=denied`.
#[utoipa::path(
    delete,
    path = "/ops/subscriptions/{id}",
    params(("id" = i64, Path)),
    responses((status = 204), (status = 404)),
)]
pub async fn remove(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply<StatusCode> {
    let action = Action::Remove(Notice::InBackground);
    services.subscriptions.act(&manager, id, action).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// End a subscription, and say whether its subscriber could be told.
#[utoipa::path(
    post,
    path = "/ops/subscriptions/{id}/remove",
    params(("id" = i64, Path)),
    responses((status = 200, body = Done), (status = 404)),
)]
pub async fn remove_and_report(
    manager: Manager,
    State(services): State<Arc<Services>>,
    Path(id): Path<SubscriptionId>,
) -> Reply<Json<Done>> {
    let action = Action::Remove(Notice::Await);
    Ok(Json(
        services.subscriptions.act(&manager, id, action).await?,
    ))
}
