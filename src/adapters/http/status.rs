//! A request's status URL, which tells a subscriber what became of it.

use std::sync::Arc;

use askama::Template;
use axum::Json;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use http::HeaderMap;
use http::header::CACHE_CONTROL;

use super::pages::{self, Frame};
use super::problem::{Problem, Reply};
use crate::service::Services;
use crate::service::requests::Status;

#[derive(Template)]
#[template(path = "status.html")]
struct StatusPage {
    frame: Frame,
    status: Status,
}

/// What became of a request. The 202 for it has this URL as its `Location`.
#[utoipa::path(
    get,
    path = "/api/requests/{token}",
    tag = "websub",
    params(("token" = String, Path)),
    responses(
        (status = 200, body = Status, description = "A page instead, for `Accept: text/html`"),
        (status = 404),
    ),
)]
pub async fn show(
    State(services): State<Arc<Services>>,
    Path(token): Path<String>,
    headers: HeaderMap,
) -> Reply {
    let Some(status) = services.requests.status(&token).await? else {
        return Err(Problem::not_found(
            "there is no such request; an outcome is kept for a day, or while it is a \
             subscription's latest",
        ));
    };
    if pages::wants_page(&headers) {
        let frame = Frame::public("Your request", "/api/requests/");
        return pages::render(&StatusPage { frame, status });
    }
    Ok(([(CACHE_CONTROL, "no-store")], Json(status)).into_response())
}
