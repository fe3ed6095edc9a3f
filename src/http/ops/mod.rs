//! The ops API, behind `HUB_OPS_TOKEN`.

mod diagnosis;
pub mod paging;
pub mod publishers;
pub mod subscriptions;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::get;

use super::Hub;
use super::access::require_bearer;
use super::problem::Reply;

pub fn router(hub: &Arc<Hub>) -> Router<Arc<Hub>> {
    Router::new()
        .route("/ops/subscriptions", get(subscriptions::list))
        .route("/ops/subscriptions/{id}", get(subscriptions::show))
        .route("/ops/publishers", get(publishers::list))
        .route("/metrics", get(super::metrics::metrics))
        .route_layer(from_fn_with_state(Arc::clone(hub), authorize))
}

async fn authorize(State(hub): State<Arc<Hub>>, request: Request, next: Next) -> Reply {
    require_bearer(request.headers(), hub.core.settings.ops_token.as_ref(), "HUB_OPS_TOKEN")?;
    Ok(next.run(request).await)
}
