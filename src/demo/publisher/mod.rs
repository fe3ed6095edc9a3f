//! A SensorThings service in memory, for a made-up town.

mod api;
mod archive;
mod sensors;
mod town;

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::net::TcpListener;

use super::broker::Broker;
use api::{Api, ROOT_PATH};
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
        let root = format!("http://{}{ROOT_PATH}", listener.local_addr()?);
        let archive = Arc::new(RwLock::new(Archive::with_past(&root)));
        let api = Api {
            hub_url: hub_url.to_owned(),
            broker: broker.address,
            archive: Arc::clone(&archive),
        };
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
