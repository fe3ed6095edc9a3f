//! The hub's HTTP routes.

mod access;
mod body;
mod console;
mod endpoint;
mod front;
mod health;
mod metrics;
mod openapi;
pub mod ops;
mod pages;
mod problem;
pub mod server;
mod status;

use std::sync::Arc;

use access::RateLimit;
use axum::Router;
use axum::routing::{get, post};
use http::header::X_CONTENT_TYPE_OPTIONS;
use http::{HeaderValue, Method, StatusCode};
use problem::Problem;
use tower_http::set_header::SetResponseHeaderLayer;

use crate::core::Core;
use crate::delivery::Dispatcher;
use crate::settings::HUB_PATH;
use crate::websub::WebSub;

/// What the routes work with.
pub struct Hub {
    core: Arc<Core>,
    websub: Arc<WebSub>,
    dispatcher: Arc<Dispatcher>,
    rate_limit: RateLimit,
    samples: console::charts::Samples,
    /// Taking over a shard later does not make a node unready again.
    was_ready: tokio::sync::SetOnce<()>,
}

impl Hub {
    pub fn new(core: &Arc<Core>, websub: &Arc<WebSub>, dispatcher: &Arc<Dispatcher>) -> Arc<Self> {
        Arc::new(Self {
            core: Arc::clone(core),
            websub: Arc::clone(websub),
            dispatcher: Arc::clone(dispatcher),
            rate_limit: RateLimit::new(&core.settings.limits),
            samples: Default::default(),
            was_ready: tokio::sync::SetOnce::new(),
        })
    }

    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route(HUB_PATH, post(endpoint::subscribe))
            .route(&format!("{HUB_PATH}/"), post(endpoint::subscribe))
            .route("/api/requests/{token}", get(status::show))
            .route("/healthz", get(health::healthz))
            .route("/readyz", get(health::readyz))
            .route("/", get(front::show))
            .route("/openapi.json", get(openapi::document))
            .merge(pages::assets())
            .merge(console::router())
            .merge(ops::router(self))
            .fallback(async || Problem::not_found("there is nothing at this path"))
            .method_not_allowed_fallback(async |method: Method| {
                Problem::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format!("{method} is not allowed here; see the Allow header"),
                )
            })
            .layer(SetResponseHeaderLayer::overriding(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
            .with_state(Arc::clone(self))
    }
}
