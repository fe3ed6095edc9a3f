//! The WebSub hub endpoint.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, State};
use axum::response::IntoResponse;
use http::header::LOCATION;
use http::{HeaderMap, StatusCode};

use super::Hub;
use super::problem::Reply;
use crate::websub::request;

pub async fn subscribe(
    State(hub): State<Arc<Hub>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let allowed = hub.check_rate(peer, &headers);
    let form = hub.read_form(&headers, body).await;
    let form = allowed.and(form)?;
    hub.check_subscribe_token(&headers, form.bytes("hub.token")?)?;
    let token = hub.websub.accept(&request::parse(&form, &hub.core.settings)?).await?;
    let status_url = format!("{}/api/requests/{token}", hub.core.settings.base_url());
    let text = format!("Accepted. The hub will now verify this request; the outcome is at {status_url}\n");
    Ok((StatusCode::ACCEPTED, [(LOCATION, status_url)], text).into_response())
}
