//! `/api/pulls`. A pull's URL is the read side of the Durable Streams protocol, with long polling.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue, Method, StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::body::read_json;
use super::problem::Reply;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::service::Services;
use crate::service::access::{Caller, Subscriber};
use crate::service::pulls::{NewPull, Read, ReadFrom, Start, Waiting};
use crate::websub::form::{BadRequest, Form, invalid};
use crate::websub::terms::served_topic;

pub const NEXT_OFFSET: HeaderName = HeaderName::from_static("stream-next-offset");
pub const UP_TO_DATE: HeaderName = HeaderName::from_static("stream-up-to-date");
pub const INCOMPLETE: HeaderName = HeaderName::from_static("x-hub-incomplete");
pub const CURSOR: HeaderName = HeaderName::from_static("stream-cursor");

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    /// The topic's URL.
    topic: String,
    /// As `hub.history`: an RFC 3339 time, or `latest`.
    history: Option<String>,
    /// As `hub.since`: a position, or an RFC 3339 time.
    since: Option<Value>,
    /// Which of create, update, delete and resync, as a list or with commas. The first two by default.
    changes: Option<Value>,
    /// A key or the subscribe token, unless it comes as a bearer token.
    token: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PullCreated {
    /// As a subscription.
    pub id: SubscriptionId,
    /// It is shown only now.
    pub url: String,
    /// What `since` asked for, and the hub does not hold.
    pub shortfall: Option<String>,
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

fn parsed<T>(name: &str, text: Option<String>) -> Result<Option<T>, BadRequest>
where
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    let parsed = text.map(|text| text.parse()).transpose();
    parsed.map_err(|problem| invalid(name, format!("is not valid: {problem}")))
}

/// Make a subscription without a callback, whose events are fetched from its URL.
#[utoipa::path(
    post,
    path = "/api/pulls",
    operation_id = "create_pull",
    tag = "pulls",
    request_body = PullRequest,
    responses(
        (status = 201, body = PullCreated),
        (status = 400),
        (status = 401),
        (status = 403, description = "A subscription to the topic would be denied"),
        (status = 429),
        (status = 503),
    ),
)]
pub async fn create(State(services): State<Arc<Services>>, caller: Caller, body: Body) -> Reply {
    let settings = services.settings();
    services.access.check_rate(&caller)?;
    let request: PullRequest = read_json(body, settings.limits.request_size, &services).await?;
    let token = request.token.as_ref().map(String::as_bytes);
    let subscriber = services.access.subscriber(&caller, token).await?;
    let topic_url = request.topic.trim().to_owned();
    if topic_url.len() > settings.limits.topic_size {
        let problem = format!(
            "must not be longer than {} bytes",
            settings.limits.topic_size
        );
        return Err(invalid("topic", problem).into());
    }
    let since = parsed("since", request.since.as_ref().map(text_of))?;
    let new = NewPull {
        topic: served_topic(&topic_url, settings).map_err(|problem| invalid("topic", problem))?,
        topic_url,
        start: match (since, parsed("history", request.history)?) {
            (Some(_), Some(_)) => {
                return Err(invalid("history", "and since must not both be given").into());
            }
            (Some(since), None) => Start::Since(since),
            (None, Some(wanted)) => Start::History(wanted),
            (None, None) => Start::Head,
        },
        changes: parsed("changes", request.changes.as_ref().map(text_of))?.unwrap_or_default(),
    };
    let created = services.pulls.create(&subscriber, new).await?;
    let url = format!("{}/api/pulls/{}", settings.base_url(), created.token);
    let reply = PullCreated {
        id: created.id,
        url: url.clone(),
        shortfall: created.shortfall.map(|it| it.to_string()),
    };
    Ok((StatusCode::CREATED, [(LOCATION, url)], Json(reply)).into_response())
}

/// A job reads page after page, so its address has no rate limit here.
async fn subscriber_of(
    services: &Services,
    caller: &Caller,
    uri: &Uri,
) -> Reply<(Subscriber, Form)> {
    let query = Form::parse(uri.query().unwrap_or_default().as_bytes());
    let subscriber = services
        .access
        .subscriber(caller, query.bytes("token")?)
        .await?;
    Ok((subscriber, query))
}

/// The next events, as a JSON array of CloudEvents.
#[utoipa::path(
    get,
    path = "/api/pulls/{secret}",
    operation_id = "read_pull",
    tag = "pulls",
    params(
        ("secret" = String, Path),
        (
            "offset" = Option<String>,
            Query,
            description = "A `Stream-Next-Offset`, which acknowledges what lies before it, or `now`. \
                           Without one, or with -1, reading starts after what was acknowledged",
        ),
        ("live" = Option<String>, Query, description = "`long-poll` waits up to 20 s for events"),
        ("token" = Option<String>, Query, description = "What the pull was made with"),
    ),
    responses(
        (status = 200, content_type = "application/json"),
        (status = 204, description = "A long poll has found nothing"),
        (status = 400),
        (status = 401),
        (status = 403),
        (status = 404),
        (status = 409, description = "It is paused"),
        (status = 410, description = "Its history cannot be completed, so it has ended"),
        (status = 429),
        (status = 503),
    ),
)]
pub async fn read(
    State(services): State<Arc<Services>>,
    caller: Caller,
    method: Method,
    Path(secret): Path<String>,
    uri: Uri,
) -> Reply {
    let (subscriber, query) = subscriber_of(&services, &caller, &uri).await?;
    let from = match query.text("offset")? {
        _ if method == Method::HEAD => ReadFrom::Now,
        None | Some("-1") => ReadFrom::Acknowledged,
        Some("now") => ReadFrom::Now,
        Some(offset) => ReadFrom::Offset(offset),
    };
    let waiting = match query.text("live")? {
        None => Waiting::ForNothing,
        Some("long-poll") => Waiting::ForEvents,
        Some(_) => {
            return Err(invalid(
                "live",
                "must be long-poll; /api/stream has Server-Sent Events",
            )
            .into());
        }
    };
    let Read {
        items,
        next_offset,
        reservation,
        is_up_to_date,
    } = services
        .pulls
        .read(&subscriber, &secret, from, waiting)
        .await?;

    let mut response = match items {
        None if waiting == Waiting::ForEvents && is_up_to_date => {
            StatusCode::NO_CONTENT.into_response()
        }
        items => items.unwrap_or(Bytes::from_static(b"[]")).into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        NEXT_OFFSET,
        next_offset.parse().expect("an offset is plain text"),
    );
    if let Some(reason) = reservation {
        let text: String = reason
            .chars()
            .filter(|it| matches!(it, ' '..='~'))
            .collect();
        headers.insert(INCOMPLETE, text.parse().expect("it is printable ASCII"));
    }
    if is_up_to_date {
        headers.insert(UP_TO_DATE, HeaderValue::from_static("true"));
    }
    if waiting == Waiting::ForEvents {
        // Clients add it to the next request, so that no cache answers that with this reply.
        headers.insert(CURSOR, Timestamp::now().0.into());
    }
    Ok(response)
}

/// End a pull.
#[utoipa::path(
    delete,
    path = "/api/pulls/{secret}",
    operation_id = "delete_pull",
    tag = "pulls",
    params(("secret" = String, Path)),
    responses((status = 204), (status = 401), (status = 403), (status = 404)),
)]
pub async fn delete(
    State(services): State<Arc<Services>>,
    caller: Caller,
    Path(secret): Path<String>,
    uri: Uri,
) -> Reply<StatusCode> {
    let (subscriber, _) = subscriber_of(&services, &caller, &uri).await?;
    services.pulls.delete(&subscriber, &secret).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Have the next reads bring the pull's history again.
#[utoipa::path(
    post,
    path = "/api/pulls/{secret}/resync",
    operation_id = "resync_pull",
    tag = "pulls",
    params(("secret" = String, Path)),
    responses(
        (status = 202),
        (status = 401),
        (status = 403),
        (status = 404),
        (status = 409, description = "It was made without a history"),
    ),
)]
pub async fn resync(
    State(services): State<Arc<Services>>,
    caller: Caller,
    Path(secret): Path<String>,
    uri: Uri,
) -> Reply<StatusCode> {
    services.access.check_rate(&caller)?;
    let (subscriber, _) = subscriber_of(&services, &caller, &uri).await?;
    services.pulls.resync(&subscriber, &secret).await?;
    Ok(StatusCode::ACCEPTED)
}
