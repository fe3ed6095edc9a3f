//! Topics that the hub hosts, at `/topics/<path>`.

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use http::header::LINK;
use http::{Method, StatusCode, Uri};

use super::payload::reply_with;
use super::problem::{Problem, Reply};
use crate::model::topic::{TopicKey, link_header};
use crate::service::Services;
use crate::service::access::Caller;

/// Discovery links, and the latest event at or below the path.
#[utoipa::path(
    get,
    path = "/topics/{*path}",
    operation_id = "hosted_topic",
    tag = "topics",
    params(("path" = String, Path)),
    responses(
        (status = 200, description = "The latest event, with its own content type"),
        (status = 204, description = "There is no event yet"),
        (status = 401, description = "The event needs a key or the subscribe token, but the links do not"),
        (status = 403, description = "The key does not cover the topic"),
    ),
)]
pub async fn show(
    State(services): State<Arc<Services>>,
    caller: Caller,
    method: Method,
    uri: Uri,
) -> Reply {
    let settings = services.settings();
    let url = format!("{}{}", settings.base_url(), uri.path());
    let topic = settings
        .key_of(&url)
        .map_err(|problem| Problem::bad(format!("the topic {problem}")))?;
    let links = [(LINK, link_header(&url, &settings.hub_url.to_string()))];
    if method == Method::HEAD {
        return Ok(links.into_response());
    }
    // A refusal has the links too, so that discovery needs no token.
    let content = latest_event(&services, &caller, &topic).await;
    Ok((links, content).into_response())
}

async fn latest_event(services: &Services, caller: &Caller, topic: &TopicKey) -> Reply {
    services.access.check_rate(caller)?;
    let subscriber = services.access.subscriber(caller, None).await?;
    let Some(event) = services.streams.latest(&subscriber, topic).await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    Ok(reply_with(&event))
}
