//! WebSub §5: taking requests, and verifying them with the publisher and the subscriber.

mod challenge;
mod custom;
pub mod declared;
pub mod discovery;
pub mod form;
mod hosts;
mod intake;
pub mod links;
mod offer;
mod queue;
mod quota;
pub mod request;
mod typed;
mod verify;

use std::sync::Arc;

use hosts::Hosts;
pub use intake::IntakeError;
pub use offer::Obstacle;
use queue::Queue;
use quota::Quotas;
pub use typed::CatalogueError;

use crate::core::Core;

pub struct WebSub {
    core: Arc<Core>,
    hosts: Hosts,
    quotas: Quotas,
    queue: Queue,
}

impl WebSub {
    pub fn new(core: &Arc<Core>) -> Arc<Self> {
        Arc::new(Self {
            core: Arc::clone(core),
            hosts: Hosts::new(&core.settings.limits),
            quotas: Quotas::default(),
            queue: Queue::new(&core.settings.publishers),
        })
    }
}
