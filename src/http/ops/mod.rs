//! The ops API. Every handler takes an `Operator`, which needs `HUB_OPS_TOKEN`.

mod actions;
mod declared;
mod events;
pub mod export;
mod filters;
mod health;
pub mod history;
pub mod paging;
pub mod subscriptions;
pub mod topics;
mod verify;

use std::sync::Arc;

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::service::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::default()
        .routes(routes!(subscriptions::list))
        .routes(routes!(subscriptions::show, actions::remove))
        .routes(routes!(actions::pause))
        .routes(routes!(actions::resume))
        .routes(routes!(actions::test))
        .routes(routes!(actions::replay))
        .routes(routes!(history::set_aside, actions::discard_set_aside))
        .routes(routes!(actions::retry_set_aside))
        .routes(routes!(declared::apply))
        .routes(routes!(events::declare, events::withdraw))
        .routes(routes!(export::export))
        .routes(routes!(verify::verify))
        .routes(routes!(topics::list))
        .routes(routes!(history::requests))
        .routes(routes!(history::incidents))
        .routes(routes!(health::nodes))
        .routes(routes!(health::publishers))
        .routes(routes!(health::metrics))
}
