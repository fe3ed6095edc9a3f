//! The operator's console: the ops API's records as pages.

mod charts;
mod key_form;
mod keys;
mod lists;
mod overview;
mod session;
mod subscription;
mod trace;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use crate::service::Services;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/console", get(overview::show))
        .route("/console/", get(overview::show))
        .route(
            "/console/sign-in",
            get(session::show_sign_in).post(session::sign_in),
        )
        .route("/console/sign-out", post(session::sign_out))
        .route("/console/subscriptions", get(lists::subscriptions))
        .route(
            "/console/subscriptions/{id}",
            get(subscription::show).post(subscription::act),
        )
        .route("/console/topics", get(lists::topics))
        .route("/console/requests", get(lists::requests))
        .route("/console/incidents", get(lists::incidents))
        .route("/console/trace", get(trace::show))
        .route("/console/keys", get(keys::list).post(keys::create))
        .route("/console/keys/{id}", get(keys::show).post(keys::act))
}
