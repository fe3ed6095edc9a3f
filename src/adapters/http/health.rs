//! Liveness and readiness.

use std::sync::Arc;

use axum::extract::State;

use super::problem::Reply;
use crate::service::Services;

/// The process is up.
#[utoipa::path(
    get,
    path = "/healthz",
    tag = "health",
    responses((status = 200, description = "It is")),
)]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Events can be committed, and at least one publisher's broker is connected.
#[utoipa::path(
    get,
    path = "/readyz",
    tag = "health",
    responses(
        (status = 200, description = "Ready"),
        (status = 503, description = "Not ready; the text says why"),
    ),
)]
pub async fn readyz(State(services): State<Arc<Services>>) -> Reply<String> {
    let ready = services.health.readiness().await?;
    let mut text = "ready\n".to_owned();
    for warning in ready.warnings {
        text.push_str(&warning);
        text.push('\n');
    }
    Ok(text)
}
