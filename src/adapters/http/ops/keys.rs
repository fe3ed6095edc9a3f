//! Making, changing and revoking keys.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::{CACHE_CONTROL, LOCATION};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::paging::Page;
use crate::adapters::http::body::{read_json, read_optional_json};
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::key::KeyId;
use crate::model::time::parse_duration;
use crate::service::Services;
use crate::service::access::{Administrator, Observer};
use crate::service::keys::{DEFAULT_OVERLAP, KeyChange, KeyRecord};

const MAX_BODY: usize = 1 << 20;

/// Every key, oldest first, without its token.
#[utoipa::path(
    get,
    path = "/ops/keys",
    operation_id = "list_keys",
    responses((status = 200, body = Page<KeyRecord>)),
)]
pub async fn list(
    observer: Observer,
    State(services): State<Arc<Services>>,
) -> Reply<Json<Page<KeyRecord>>> {
    Ok(Json(Page::whole(services.keys.list(&observer).await?)))
}

/// Make a key. Only this reply has its token.
#[utoipa::path(
    post,
    path = "/ops/keys",
    operation_id = "create_key",
    request_body = KeyChange,
    responses((status = 201, body = KeyRecord), (status = 400)),
)]
pub async fn create(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    body: Body,
) -> Reply {
    let change = read_json(body, MAX_BODY, &services).await?;
    let key = services.keys.create(&administrator, change).await?;
    let url = format!("{}/ops/keys/{}", services.settings().base_url(), key.id);
    let headers = [(LOCATION, url.as_str()), (CACHE_CONTROL, "no-store")];
    Ok((StatusCode::CREATED, headers, Json(key)).into_response())
}

/// One key, without its token.
#[utoipa::path(
    get,
    path = "/ops/keys/{id}",
    operation_id = "show_key",
    params(("id" = i64, Path)),
    responses((status = 200, body = KeyRecord), (status = 404)),
)]
pub async fn show(
    observer: Observer,
    State(services): State<Arc<Services>>,
    Path(id): Path<KeyId>,
) -> Reply<Json<KeyRecord>> {
    Ok(Json(services.keys.show(&observer, id).await?))
}

/// Change a key. Its streams and subscriptions that it no longer covers are denied.
#[utoipa::path(
    patch,
    path = "/ops/keys/{id}",
    operation_id = "change_key",
    params(("id" = i64, Path)),
    request_body = KeyChange,
    responses(
        (status = 200, body = KeyRecord),
        (status = 400),
        (status = 404),
        (status = 409, description = "The key has another `revision` by now"),
    ),
)]
pub async fn change(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    Path(id): Path<KeyId>,
    body: Body,
) -> Reply<Json<KeyRecord>> {
    let change = read_json(body, MAX_BODY, &services).await?;
    Ok(Json(
        services.keys.change(&administrator, id, change).await?,
    ))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// How long the old token goes on working: seconds, or a span such as `7d`. A day by default.
    overlap: Option<Value>,
}

impl Rotation {
    fn overlap(self) -> Reply<Duration> {
        let text = match self.overlap {
            None => return Ok(DEFAULT_OVERLAP),
            Some(Value::String(text)) => text,
            Some(other) => other.to_string(),
        };
        parse_duration(text.trim()).map_err(|problem| Problem::bad(format!("overlap: {problem}")))
    }
}

/// Give a key a new token. Its subscriptions stay.
#[utoipa::path(
    post,
    path = "/ops/keys/{id}/rotate",
    operation_id = "rotate_key",
    params(("id" = i64, Path)),
    request_body = Option<Rotation>,
    responses((status = 200, body = KeyRecord), (status = 400), (status = 404)),
)]
pub async fn rotate(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    Path(id): Path<KeyId>,
    body: Body,
) -> Reply {
    let rotation: Rotation = read_optional_json(body, MAX_BODY, &services).await?;
    let key = services
        .keys
        .rotate(&administrator, id, rotation.overlap()?)
        .await?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(key)).into_response())
}

/// Revoke a key. Its streams and subscriptions are denied.
#[utoipa::path(
    delete,
    path = "/ops/keys/{id}",
    operation_id = "revoke_key",
    params(("id" = i64, Path)),
    responses((status = 204), (status = 404)),
)]
pub async fn revoke(
    administrator: Administrator,
    State(services): State<Arc<Services>>,
    Path(id): Path<KeyId>,
) -> Reply<StatusCode> {
    services.keys.revoke(&administrator, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
