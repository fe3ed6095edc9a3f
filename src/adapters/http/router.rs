//! Every route. `routes!` takes a handler's method and path from its `utoipa::path`, so the router
//! and `/openapi.json` cannot disagree. A plain `route` adds another spelling of such a path.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, LINK, LOCATION, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use tower_http::cors::{AllowOrigin, CorsLayer};
use tower_http::set_header::SetResponseHeaderLayer;
use tracing::Instrument;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use super::openapi::Guarded;
use super::problem::Problem;
use super::{
    catalogue, console, custom, endpoint, feeds, front, health, hosted, openapi, ops, pages, pulls,
    send, status, stream,
};
use crate::service::Services;
use crate::settings::Settings;

pub fn router(services: &Arc<Services>) -> Router {
    let settings = services.settings();
    let (api, description) = OpenApiRouter::with_openapi(openapi::base())
        .routes(routes!(health::healthz))
        .routes(routes!(health::readyz))
        .merge(allow_origins(cross_origin_routes(), settings))
        .merge(Guarded::Ops.mark(ops::routes()))
        .split_for_parts();

    let nosniff = HeaderValue::from_static("nosniff");
    api.merge(pages::assets())
        .merge(console::routes())
        .fallback(not_found)
        .method_not_allowed_fallback(method_not_allowed)
        .layer(Extension(openapi::finish(description, settings)))
        .layer(SetResponseHeaderLayer::overriding(
            X_CONTENT_TYPE_OPTIONS,
            nosniff,
        ))
        .layer(from_fn(in_span))
        .with_state(Arc::clone(services))
}

/// Those that pages of other origins may use, as far as `HUB_CORS_ORIGINS` allows.
fn cross_origin_routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::default()
        .routes(routes!(front::show))
        .routes(routes!(endpoint::subscribe))
        .route("/api/subscriptions/", post(endpoint::subscribe))
        .routes(routes!(status::show).layer(from_fn(pages::errors_as_pages)))
        .routes(routes!(send::send))
        .routes(routes!(openapi::document))
        .merge(Guarded::SelfService.mark(ops::owners_routes()))
        .routes(routes!(stream::open))
        .routes(routes!(pulls::create))
        .routes(routes!(pulls::read, pulls::delete))
        .routes(routes!(pulls::resync))
        .routes(routes!(catalogue::show))
        .routes(routes!(catalogue::asyncapi))
        .routes(routes!(custom::define))
        .routes(routes!(custom::show))
        .routes(routes!(feeds::show))
        .routes(routes!(hosted::show))
        .route("/topics", get(hosted::show))
        .route("/topics/", get(hosted::show))
}

fn allow_origins(
    routes: OpenApiRouter<Arc<Services>>,
    settings: &Settings,
) -> OpenApiRouter<Arc<Services>> {
    if settings.cors_origins.is_empty() {
        return routes;
    }
    // A preflight ends up in a route's fallback, so that has to lie inside the layer.
    let (router, description) = routes.split_for_parts();
    let router = router
        .method_not_allowed_fallback(method_not_allowed)
        .layer(cors(settings));
    OpenApiRouter::with_openapi(description).merge(router.into())
}

fn cors(settings: &Settings) -> CorsLayer {
    let origins = if settings.cors_origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        AllowOrigin::list(settings.cors_origins.clone())
    };
    CorsLayer::new()
        .allow_origin(origins)
        .allow_methods([Method::GET, Method::HEAD, Method::POST, Method::DELETE])
        .allow_headers([
            AUTHORIZATION,
            CACHE_CONTROL,
            CONTENT_TYPE,
            stream::LAST_EVENT_ID,
            send::IDEMPOTENCY_KEY,
        ])
        .expose_headers([
            LINK,
            LOCATION,
            RETRY_AFTER,
            HeaderName::from_static("x-hub-sequence"),
            pulls::NEXT_OFFSET,
            pulls::UP_TO_DATE,
            pulls::CURSOR,
        ])
        .max_age(Duration::from_secs(600))
}

/// The span names the route's pattern, since a real path or query can hold a token.
async fn in_span(request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>();
    let span = tracing::debug_span!(
        "http",
        method = request.method().as_str(),
        route = route.map(MatchedPath::as_str),
    );
    next.run(request).instrument(span).await
}

async fn not_found() -> Problem {
    Problem::not_found("there is nothing at this path")
}

async fn method_not_allowed(method: Method) -> Problem {
    let text = format!("{method} is not allowed here; see the Allow header");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, text)
}
