//! `/openapi.json`. The paths come from the router; the rest of the document is here.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use utoipa::OpenApi as _;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{OpenApi, RefOr, Server};
use utoipa_axum::router::OpenApiRouter;

use super::operations::operations_of;
use super::ops::export::Format;
use crate::model::incident::IncidentKind;
use crate::service::Services;
use crate::service::subscriptions::SubscriptionOrder;
use crate::settings::Settings;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "websub-hub",
        description = "A W3C WebSub hub for OGC SensorThings. An error is one line of plain text."
    ),
    // utoipa finds the schemas of bodies by itself, but not those of query parameters.
    components(schemas(IncidentKind, Format, SubscriptionOrder))
)]
struct Base;

/// The document without its paths.
pub fn base() -> OpenApi {
    Base::openapi()
}

/// Routes that need a bearer token of one kind.
#[derive(Clone, Copy)]
pub enum Guarded {
    Ops,
    SelfService,
}

impl Guarded {
    fn scheme(self) -> &'static str {
        match self {
            Self::Ops => "ops_token",
            Self::SelfService => "key",
        }
    }

    /// Gives each operation the tag, the token and the refusals of its kind.
    pub fn mark(self, mut routes: OpenApiRouter<Arc<Services>>) -> OpenApiRouter<Arc<Services>> {
        let no_scopes: [&str; 0] = [];
        let tag = match self {
            Self::Ops => "ops",
            Self::SelfService => "self-service",
        };
        let refusals = [
            ("401", "The bearer token is missing or wrong"),
            ("403", "The key lacks the scope, or a grant for the topic"),
        ];
        let items = routes.get_openapi_mut().paths.paths.values_mut();
        for operation in items.flat_map(operations_of) {
            operation.tags = Some(vec![tag.to_owned()]);
            operation.security = Some(vec![SecurityRequirement::new(self.scheme(), no_scopes)]);
            for (status, description) in refusals {
                let responses = &mut operation.responses.responses;
                responses.insert(
                    status.to_owned(),
                    utoipa::openapi::Response::new(description).into(),
                );
            }
        }
        routes
    }
}

/// OpenAPI wants a description of each response. A route gives its own only where it has more to say.
fn describe_responses(operation: &mut Operation) {
    for (status, response) in &mut operation.responses.responses {
        let RefOr::T(response) = response else {
            continue;
        };
        let usual = match status.as_str() {
            "201" => "It has been made",
            "202" => "It has been accepted",
            "204" => "It is done",
            "400" => "A parameter or the body is wrong; the text says which",
            "401" => "The token is missing or wrong",
            "404" => "There is no such thing",
            "409" => "Something else is in the way; the text says what",
            "413" => "The body is too large",
            _ => "What was asked for",
        };
        if response.description.is_empty() {
            usual.clone_into(&mut response.description);
        }
    }
}

pub fn finish(mut document: OpenApi, settings: &Settings) -> Arc<OpenApi> {
    // OpenAPI does not know axum's mark for a parameter that may hold slashes.
    for (path, mut item) in std::mem::take(&mut document.paths.paths) {
        operations_of(&mut item).for_each(describe_responses);
        document.paths.paths.insert(path.replace("{*", "{"), item);
    }
    document.servers = Some(vec![Server::new(settings.base_url())]);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme(Guarded::Ops.scheme(), bearer.clone());
    components.add_security_scheme(Guarded::SelfService.scheme(), bearer);
    Arc::new(document)
}

/// This document.
#[utoipa::path(
    get,
    path = "/openapi.json",
    tag = "about",
    responses((status = 200, description = "OpenAPI 3.1")),
)]
pub async fn document(Extension(document): Extension<Arc<OpenApi>>) -> Response {
    Json(document).into_response()
}
