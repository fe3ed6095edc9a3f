//! The operator's console: the ops API's records as pages.

mod action;
mod alarms;
mod charts;
mod confirmation;
mod key_form;
mod keys;
mod lists;
mod overview;
mod replay;
mod session;
mod subscription;
mod subscriptions;
mod trace;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn;
use axum::routing::{get, post};

use super::pages::errors_as_pages;
use super::problem::Problem;
use crate::service::Services;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/console", get(overview::show))
        .route("/console/", get(overview::show).post(overview::act))
        .route(
            "/console/sign-in",
            get(session::show_sign_in).post(session::sign_in),
        )
        .route("/console/sign-out", post(session::sign_out))
        .route(
            "/console/subscriptions",
            get(subscriptions::list).post(subscriptions::act),
        )
        .route(
            "/console/subscriptions/{id}",
            get(subscription::show).post(subscription::act),
        )
        .route("/console/subscriptions/{id}/replay", get(replay::plan))
        .route(
            "/console/subscriptions/{id}/next",
            get(subscription::next_event),
        )
        .route(
            "/console/subscriptions/{id}/set-aside/{position}",
            get(subscription::set_aside_event),
        )
        .route("/console/session", get(session::show))
        .route("/console/alarms", get(alarms::show))
        .route("/console/topics", get(lists::topics))
        .route("/console/requests", get(lists::requests))
        .route("/console/incidents", get(lists::incidents))
        .route("/console/trace", get(trace::show))
        .route("/console/keys", get(keys::list).post(keys::create))
        .route("/console/keys/{id}", get(keys::show).post(keys::act))
        .route(
            "/console/{*rest}",
            get(async || Problem::not_found("the console has no such page")),
        )
        .layer(from_fn(errors_as_pages))
}
