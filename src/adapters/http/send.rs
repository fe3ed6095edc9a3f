//! `POST /send`: publishes a JSON object to the hosted topic that its `source` names.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::body::read_bytes;
use super::problem::Reply;
use crate::service::Services;
use crate::service::access::Sender;
use crate::service::publishing::{Message, Receipt};

pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Publish a message. It needs a key with the scope `publish`, or `HUB_PUBLISH_TOKEN`.
#[utoipa::path(
    post,
    path = "/send",
    tag = "topics",
    request_body = Message,
    params((
        "Idempotency-Key" = Option<String>,
        Header,
        description = "A repeat within a day gets the first receipt",
    )),
    responses(
        (status = 202, body = Receipt, description = "Committed"),
        (
            status = 400,
            description = "It is no JSON object with a source, or it breaks its topic's schema",
        ),
        (status = 401, description = "The bearer token is missing or wrong"),
        (status = 403, description = "The key does not cover the topic"),
        (status = 409, description = "The key was used with another body"),
        (status = 413),
        (
            status = 503,
            description = "It may or may not be committed; send it again with the same key",
        ),
    ),
)]
pub async fn send(
    sender: Sender,
    State(services): State<Arc<Services>>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let limits = &services.settings().limits;
    let body = read_bytes(body, limits.content_size, &services).await?;
    let key = headers
        .get(IDEMPOTENCY_KEY)
        .map(HeaderValue::as_bytes)
        .filter(|key| !key.is_empty());
    let receipt = services
        .publishing
        .send(&sender, body.received, key)
        .await?;
    Ok((StatusCode::ACCEPTED, Json(receipt)).into_response())
}
