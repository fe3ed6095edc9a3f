//! A small SensorThings 1.1 service in memory, for a made-up town. It has as much of the API as the
//! hub asks for.

mod api;
mod archive;
mod entity;
mod filter;
mod query;
mod refusal;
mod sensors;
mod town;

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::net::TcpListener;

use super::broker::Broker;
use api::Api;
use archive::Archive;
pub use town::{FLOOD_LEVEL, HUMIDITY, NOISE, RIVER_LEVEL, TEMPERATURE};

pub struct Publisher {
    /// Its root URL.
    pub root: String,
    archive: Arc<RwLock<Archive>>,
    broker: Broker,
}

impl Publisher {
    /// Serves its API, which has only past Observations until the sensors start.
    pub fn start(listener: TcpListener, hub_url: &str, broker: &Broker) -> std::io::Result<Self> {
        let archive = Arc::new(RwLock::new(Archive::with_past()));
        let api = Api {
            origin: format!("http://{}", listener.local_addr()?),
            hub_url: hub_url.to_owned(),
            broker: broker.address,
            archive: Arc::clone(&archive),
        };
        let root = api.root();
        tokio::spawn(axum::serve(listener, api.into_router()).into_future());
        Ok(Self {
            root,
            archive,
            broker: broker.clone(),
        })
    }

    /// The floods and outages are timed from here.
    pub fn start_sensors(&self) {
        sensors::start(Arc::clone(&self.archive), self.broker.clone());
    }
}
