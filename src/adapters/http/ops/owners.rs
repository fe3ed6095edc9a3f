//! Self-service: a key's own subscriptions, in the shape of the ops API.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::StatusCode;
use http::header::ALLOW;
use utoipa_axum::router::UtoipaMethodRouter;

use super::paging::{Page, PageParameters, Pager};
use super::subscriptions::SubscriptionQuery;
use crate::adapters::http::caller::ForOwners;
use crate::adapters::http::operations::operations_of;
use crate::adapters::http::problem::{Problem, Reply};
use crate::service::Services;
use crate::service::access::{Caller, Inspector};
use crate::service::subscriptions::SubscriptionRecord;

/// The same handlers at `/api/…` in place of `/ops/…`, where they serve an owner.
pub fn move_to_api(routes: UtoipaMethodRouter<Arc<Services>>) -> UtoipaMethodRouter<Arc<Services>> {
    let (schemas, mut paths, handlers) = routes;
    for (path, mut item) in std::mem::take(&mut paths.paths) {
        for operation in operations_of(&mut item) {
            operation.operation_id = operation.operation_id.take().map(|id| format!("own_{id}"));
        }
        paths.paths.insert(path.replacen("/ops", "/api", 1), item);
    }
    (schemas, paths, handlers.layer(Extension(ForOwners)))
}

/// The subscriptions that a key owns, oldest first.
#[utoipa::path(
    get,
    path = "/api/subscriptions",
    operation_id = "own_list_subscriptions",
    params(SubscriptionQuery, PageParameters),
    responses(
        (status = 200, body = Page<SubscriptionRecord>),
        (status = 405, description = "No key was sent, and without one the hub endpoint takes only POST"),
    ),
)]
pub async fn list(
    State(services): State<Arc<Services>>,
    caller: Caller,
    Query(query): Query<SubscriptionQuery>,
    pager: Pager,
) -> Reply {
    if !caller.offers_key() {
        let text = "GET is not allowed here without a key; POST subscribes";
        let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, text);
        return Ok(([(ALLOW, "POST")], problem).into_response());
    }
    services.access.check_rate(&caller)?;
    let owner = Inspector::Owner(services.access.owner(&caller).await?);
    Ok(Json(query.run(&services, &owner, &pager).await?).into_response())
}
