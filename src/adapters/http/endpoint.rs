//! The WebSub hub endpoint.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use http::header::LOCATION;
use http::{HeaderMap, StatusCode};

use super::body::read_form;
use super::problem::Reply;
use crate::service::Services;
use crate::service::access::Caller;
use crate::websub::form::Form;
use crate::websub::request;

/// Only for the OpenAPI description: `websub::request` reads the form.
#[derive(utoipa::ToSchema)]
#[expect(dead_code)]
struct HubForm {
    /// `subscribe` or `unsubscribe`; or `publish` with only `hub.topic` or `hub.url`, from a
    /// publisher that pings.
    #[schema(rename = "hub.mode")]
    mode: String,
    #[schema(rename = "hub.topic")]
    topic: String,
    #[schema(rename = "hub.callback")]
    callback: String,
    #[schema(rename = "hub.lease_seconds")]
    lease_seconds: Option<u64>,
    /// The key for `X-Hub-Signature`. One that starts with `whsec_` also brings Standard Webhooks
    /// headers.
    #[schema(rename = "hub.secret")]
    secret: Option<String>,
    #[schema(rename = "hub.signature_algorithm")]
    signature_algorithm: Option<crate::model::subscription::Algorithm>,
    /// Sent as `Api-Key` with each delivery.
    #[schema(rename = "hub.api_key")]
    api_key: Option<String>,
    /// Sent as `X-Api-Key` with each delivery.
    #[schema(rename = "hub.x_api_key")]
    x_api_key: Option<String>,
    /// Starts a new subscription after a position, or at an RFC 3339 time.
    #[schema(rename = "hub.since")]
    since: Option<String>,
    /// POSTs at once. Above 1, events can arrive out of order.
    #[schema(rename = "hub.max_in_flight")]
    max_in_flight: Option<u64>,
    /// Above 1, each body is a JSON array of up to this many events.
    #[schema(rename = "hub.batch_size")]
    batch_size: Option<u64>,
    /// The least time between two POSTs, such as `1s` or `1d`.
    #[schema(rename = "hub.min_interval")]
    min_interval: Option<String>,
    /// `raw`, or `cloudevents` for structured CloudEvents 1.0.
    #[schema(rename = "hub.format")]
    format: Option<String>,
    /// An Ampersand `SERVICE … ENDSERVICE` block that has to fit the topic's schema.
    #[schema(rename = "hub.accepts")]
    accepts: Option<String>,
    /// Sent as `Authorization` with the challenge and each delivery.
    #[schema(rename = "hub.authorization")]
    authorization: Option<String>,
    /// Where the hub gets a bearer token for the callback, with OAuth 2 client credentials.
    #[schema(rename = "hub.oauth2_token_url")]
    oauth2_token_url: Option<String>,
    #[schema(rename = "hub.oauth2_client_id")]
    oauth2_client_id: Option<String>,
    #[schema(rename = "hub.oauth2_client_secret")]
    oauth2_client_secret: Option<String>,
    #[schema(rename = "hub.oauth2_scope")]
    oauth2_scope: Option<String>,
    #[schema(rename = "hub.oauth2_audience")]
    oauth2_audience: Option<String>,
    #[schema(rename = "hub.oauth2_resource")]
    oauth2_resource: Option<String>,
    /// With `auto`, the hub sends the challenge again before the lease ends, and renews.
    #[schema(rename = "hub.renew")]
    renew: Option<crate::model::subscription::Renew>,
    /// Which of create, update, delete and resync to send; the first two by default.
    #[schema(rename = "hub.changes")]
    changes: Option<String>,
    /// First send the publisher's Observations: from a time on, or `latest`.
    #[schema(rename = "hub.history")]
    history: Option<String>,
    /// A key or the subscribe token, if it is not sent as a bearer token.
    #[schema(rename = "hub.token")]
    token: Option<String>,
}

/// Subscribe or unsubscribe, by WebSub §5.
#[utoipa::path(
    post,
    path = "/api/subscriptions",
    tag = "websub",
    request_body(content = HubForm, content_type = "application/x-www-form-urlencoded"),
    responses(
        (
            status = 202,
            description = "Stored, and to be verified",
            headers(("Location" = String, description = "The status URL")),
        ),
        (status = 400, description = "A parameter is missing or wrong"),
        (status = 401, description = "The key or the subscribe token is missing or wrong"),
        (status = 403, description = "The key does not cover the topic, or the subscription is another's"),
        (status = 413, description = "The request or a parameter is too long"),
        (status = 415, description = "The body is not a form"),
        (status = 429, description = "A rate limit or a quota is reached"),
        (status = 503, description = "The store is unavailable"),
    ),
)]
pub async fn subscribe(
    State(services): State<Arc<Services>>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let settings = services.settings();
    // The body is read even for a 429, so that its sender sees that and not a reset.
    let within_rate = services.access.check_rate(&caller);
    let form = read_form(&headers, body, &services).await;
    within_rate?;
    let form = form?;
    if request::is_ping(&form)? {
        return ping(&services, &form).await;
    }

    let offered_token = form.bytes("hub.token")?;
    let subscriber = services.access.subscriber(&caller, offered_token).await?;
    let request = request::parse(&form, settings)?;
    let status_token = services.requests.accept(&subscriber, request).await?;

    let url = format!("{}/api/requests/{status_token}", settings.base_url());
    let text = format!("Accepted. The hub will now verify this request; the outcome is at {url}\n");
    Ok((StatusCode::ACCEPTED, [(LOCATION, url)], text).into_response())
}

async fn ping(services: &Services, form: &Form) -> Reply {
    let topics = request::pinged_topics(form, services.settings())?;
    services.publishing.ping(&topics).await?;
    let text = "Accepted. The hub will fetch each topic that has a subscriber.\n";
    Ok((StatusCode::ACCEPTED, text).into_response())
}
