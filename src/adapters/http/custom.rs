//! `/api/custom-events`: S3I's `customEventRequest`, and the topics that it makes.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::Uri;
use http::header::LINK;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::body::read_json;
use super::problem::{Problem, Reply};
use crate::model::custom::CustomEvent;
use crate::model::event::EventId;
use crate::model::topic::link_header;
use crate::service::Services;
use crate::service::access::Caller;
use crate::service::custom_events::{DefineError, Definition};

/// The optional fields that decide which event is defined.
const DEFINING_FIELDS: [&str; 3] = ["filter", "attributePaths", "onlyOnChange"];
/// An unknown field within this many edits of one of those is taken for a misspelling.
const MAX_TYPO_EDITS: usize = 2;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomEventRequest {
    identifier: Option<String>,
    /// The URL of the topic to watch.
    source: String,
    /// In RQL.
    filter: Option<String>,
    /// What goes into an `eventMessage`'s `content`. Without any, the event is passed on unchanged.
    attribute_paths: Option<Vec<String>>,
    /// Fire only when a value that the filter looks at differs from the source's previous event.
    only_on_change: Option<bool>,
    /// A key or the subscribe token, if it is not sent as a bearer token.
    #[serde(alias = "hub.token")]
    token: Option<String>,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomEventReply {
    identifier: String,
    message_type: &'static str,
    ok: bool,
    /// The request's `identifier`.
    #[serde(skip_serializing_if = "Option::is_none")]
    replying_to_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sender: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
    /// An ordinary WebSub topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// For a syntax error: how many characters of the filter come before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<usize>,
}

/// Define a custom event. The same request always gives the same topic.
#[utoipa::path(
    post,
    path = "/api/custom-events",
    operation_id = "define_custom_event",
    tag = "events",
    request_body = CustomEventRequest,
    responses(
        (status = 200, body = CustomEventReply),
        (
            status = "default",
            body = CustomEventReply,
            description = "`ok` is false, and `error` says why",
        ),
    ),
)]
pub async fn define(State(services): State<Arc<Services>>, caller: Caller, body: Body) -> Response {
    let mut reply = CustomEventReply {
        identifier: format!("s3i:{}", EventId::random()),
        message_type: "customEventReply",
        ..CustomEventReply::default()
    };
    match try_define(&services, &caller, body, &mut reply).await {
        Ok(event) => {
            let name = event.name();
            reply.ok = true;
            reply.url = Some(services.settings().custom_root.join(&name).to_url());
            reply.topic = Some(name);
            reply.sender = Some(event.sender);
            Json(reply).into_response()
        }
        Err(problem) => {
            reply.error = Some(problem.text.clone());
            problem.with_body(Json(reply))
        }
    }
}

/// Notes in `reply` what it learns on the way, which the reply to a failure has too.
async fn try_define(
    services: &Services,
    caller: &Caller,
    body: Body,
    reply: &mut CustomEventReply,
) -> Reply<CustomEvent> {
    let limits = &services.settings().limits;
    // The body is read even for a 429, so that its sender sees that and not a reset.
    let within_rate = services.access.check_rate(caller);
    let request = read_json(body, limits.request_size, services).await;
    within_rate?;
    let request: CustomEventRequest = request?;
    reply.replying_to_message = request.identifier;

    let token = request.token.as_deref().map(str::as_bytes);
    let subscriber = services.access.subscriber(caller, token).await?;
    for field in request.others.keys() {
        check_spelling(field)?;
    }
    let definition = Definition {
        source_url: request.source,
        filter: request.filter,
        paths: request.attribute_paths.unwrap_or_default(),
        only_on_change: request.only_on_change.unwrap_or(false),
    };
    let defined = services.custom_events.define(&subscriber, definition).await;
    if let Err(DefineError::Filter { position, .. }) = defined {
        reply.position = Some(position);
    }
    Ok(defined?)
}

/// An S3I message has more fields than the hub needs, but a misspelt one would define another event
/// in silence.
fn check_spelling(unknown: &str) -> Reply<()> {
    for known in DEFINING_FIELDS {
        let edits = strsim::damerau_levenshtein(&unknown.to_lowercase(), &known.to_lowercase());
        if edits <= MAX_TYPO_EDITS {
            let text = format!("{unknown:?} is not a field; did you mean {known}?");
            return Err(Problem::bad(text));
        }
    }
    Ok(())
}

/// A custom event's discovery links, and its definition.
#[utoipa::path(
    get,
    path = "/api/custom-events/{topic}",
    operation_id = "custom_event",
    tag = "events",
    params(("topic" = String, Path)),
    responses((status = 200), (status = 404, description = "It has ended; request it again")),
)]
pub async fn show(State(services): State<Arc<Services>>, uri: Uri) -> Reply {
    let settings = services.settings();
    let url = format!("{}{}", settings.base_url(), uri.path());
    let Some(event) = services.custom_events.find(&url).await? else {
        let text = "there is no such custom event, or it has ended";
        return Err(Problem::not_found(text));
    };
    let definition = json!({
        "topic": event.name(),
        "source": event.source_url,
        "filter": event.filter,
        "attributePaths": event.paths,
        "onlyOnChange": event.only_on_change,
    });
    let links = link_header(&url, &settings.hub_url.to_string());
    Ok(([(LINK, links)], Json(definition)).into_response())
}
