//! What the driver shares with the source's other tasks.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::landing::Landings;
use super::link::Link;
use super::shown::Shown;
use crate::cluster::Lease;
use crate::core::Core;
use crate::outbound::PublisherClient;
use crate::settings::Publisher;

pub struct Shared {
    pub core: Arc<Core>,
    pub lease: Arc<Lease>,
    pub client: Arc<PublisherClient>,
    pub landings: Landings,
    pub link: Mutex<Link>,
    pub shown: RwLock<Shown>,
    pub is_loaded: watch::Sender<bool>,
    /// Changes when topics have started, or failed to.
    pub begun: watch::Sender<()>,
    /// Changes when the broker is back.
    pub resumed: watch::Sender<()>,
}

impl Shared {
    pub fn new(core: &Arc<Core>, lease: &Arc<Lease>, client: &Arc<PublisherClient>) -> Self {
        Self {
            core: Arc::clone(core),
            lease: Arc::clone(lease),
            client: Arc::clone(client),
            landings: Landings::default(),
            link: Mutex::default(),
            shown: RwLock::default(),
            is_loaded: watch::Sender::new(!client.publisher.backfill),
            begun: watch::Sender::new(()),
            resumed: watch::Sender::new(()),
        }
    }

    pub fn publisher(&self) -> &Publisher {
        &self.client.publisher
    }
}
