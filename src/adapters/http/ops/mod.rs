//! The ops API, and the part of it that a key's owner has under `/api`.

mod actions;
mod archive;
mod declared;
mod events;
pub mod export;
pub mod filters;
mod health;
pub mod history;
mod keys;
mod owners;
pub mod paging;
mod set_aside;
pub mod subscriptions;
pub mod topics;
mod trace;
mod verify;

use std::sync::Arc;

use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use crate::service::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    let shared = shared_with_owners().into_iter();
    shared
        .fold(OpenApiRouter::default(), OpenApiRouter::routes)
        .routes(routes!(subscriptions::list))
        .routes(routes!(keys::list, keys::create))
        .routes(routes!(keys::show, keys::change, keys::revoke))
        .routes(routes!(keys::rotate))
        .routes(routes!(declared::apply))
        .routes(routes!(events::declare, events::withdraw))
        .routes(routes!(export::export))
        .routes(routes!(verify::verify))
        .routes(routes!(topics::list))
        .routes(routes!(history::requests))
        .routes(routes!(history::incidents))
        .routes(routes!(history::acknowledge))
        .routes(routes!(archive::prune))
        .routes(routes!(health::nodes))
        .routes(routes!(health::publishers))
        .routes(routes!(health::accept_loss))
        .routes(routes!(health::metrics))
}

pub fn owners_routes() -> OpenApiRouter<Arc<Services>> {
    let shared = shared_with_owners().into_iter().map(owners::move_to_api);
    shared
        .fold(OpenApiRouter::default(), OpenApiRouter::routes)
        .routes(routes!(owners::list))
}

/// Their handlers take an `Inspector` or a `Manager`, which is an operator or an owner by the route.
fn shared_with_owners() -> Vec<UtoipaMethodRouter<Arc<Services>>> {
    vec![
        routes!(subscriptions::show, actions::remove),
        routes!(actions::pause),
        routes!(actions::resume),
        routes!(actions::test),
        routes!(actions::plan_replay, actions::replay),
        routes!(actions::resync),
        routes!(actions::skip),
        routes!(actions::acknowledge),
        routes!(actions::remove_and_report),
        routes!(subscriptions::next_event),
        routes!(set_aside::list, set_aside::discard_all),
        routes!(set_aside::retry_all),
        routes!(set_aside::show, set_aside::discard),
        routes!(set_aside::retry),
        routes!(archive::list),
        routes!(archive::read),
        routes!(trace::trace),
    ]
}
