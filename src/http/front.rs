//! `GET /`: what this hub serves, and how to subscribe.

use std::sync::Arc;

use askama::Template;
use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::HeaderMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::caller::Visitor;
use super::catalogue::Catalogue;
use super::pages::{self, Frame};
use super::problem::Reply;
use crate::service::Services;
use crate::websub::request::granted_lifetime;

#[derive(Serialize, ToSchema)]
pub struct About {
    hub_url: String,
    /// A topic's URL starts with one of these.
    topic_roots: Vec<String>,
    token_required: bool,
    default_lease_seconds: u64,
    max_lease_seconds: u64,
}

#[derive(Template)]
#[template(path = "front.html")]
struct FrontPage {
    frame: Frame,
    about: About,
    catalogue: Catalogue,
    has_console: bool,
}

/// What this hub serves. A page, or JSON for `Accept: application/json`.
#[utoipa::path(
    get,
    path = "/",
    operation_id = "about",
    tag = "about",
    responses((status = 200, body = About)),
)]
pub async fn show(
    Visitor(who): Visitor,
    State(services): State<Arc<Services>>,
    headers: HeaderMap,
) -> Reply {
    let settings = services.settings();
    let about = About {
        hub_url: settings.hub_url.to_string(),
        topic_roots: settings.topic_roots(),
        token_required: !settings.is_open(),
        default_lease_seconds: granted_lifetime(None, &settings.limits),
        max_lease_seconds: settings.limits.max_lease_seconds,
    };
    if pages::accepts(&headers, "application/json") {
        return Ok(Json(about).into_response());
    }
    pages::render(&FrontPage {
        frame: Frame::public("WebSub hub", "/"),
        about,
        catalogue: Catalogue::of(services.catalogue.list(&who).await),
        has_console: services.access.has_console(),
    })
}
