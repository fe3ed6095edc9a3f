//! The route behind `websub-hub apply`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;

use crate::adapters::http::body::read_json;
use crate::adapters::http::problem::Reply;
use crate::service::Services;
use crate::service::access::Administrator;
use crate::service::declared::{Declarations, Plan};

const MAX_BODY: usize = 32 << 20;

/// Make the declared subscriptions match a list, all at once or not at all.
#[utoipa::path(
    put,
    path = "/ops/declared",
    request_body = Declarations,
    responses(
        (status = 200, body = Plan),
        (status = 400, description = "Nothing changed; the text names the file"),
    ),
)]
pub async fn apply(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    body: Body,
) -> Reply<Json<Plan>> {
    let declarations = read_json(body, MAX_BODY, &services).await?;
    let plan = services
        .declared
        .apply(&administrator, declarations)
        .await?;
    Ok(Json(plan))
}
