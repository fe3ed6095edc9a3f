//! A publisher for the front page.

use crate::support::browser::Browser;
use crate::support::frost::{Entity, Frost, Options};
use crate::support::process::Process;
use crate::support::*;

pub const SOURCE: &str = "v1.1/Observations?$expand=Datastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";

/// Two gauges at opposite corners of the map, and a thermometer between them.
pub struct Town {
    pub world: World,
    pub frost: Frost,
    pub west: Entity,
    pub east: Entity,
    hub: Process,
}

impl Town {
    pub async fn new(mut world: World) -> Self {
        world.set(&[
            ("STA_BACKFILL_INTERVAL", "100ms"),
            ("STA_REQUESTS_PER_SECOND", "1000"),
        ]);
        let frost = world.frost(Options {
            multi_datastreams: false,
            ..Options::default()
        });
        let [west, east, _] = [
            ("West Water", [8.0, 49.0]),
            ("East water's <b>", [9.0, 50.0]),
            ("Air", [8.5, 49.5]),
        ]
        .map(|(name, coordinates)| {
            let mut station = frost.station(name, 1);
            let point = json!({"type": "Point", "coordinates": coordinates});
            frost.patch(&station.location, json!({"location": point}));
            station.datastreams.remove(0)
        });
        let hub = world.start().await;
        Self {
            world,
            frost,
            west,
            east,
            hub,
        }
    }

    pub async fn restart(&mut self) {
        self.hub.stop().await;
        self.hub = self.world.start().await;
    }

    pub async fn restart_with_empty_store(&mut self) {
        self.hub.stop().await;
        self.world.set(&[("HUB_DATA_DIR", "empty")]);
        self.hub = self.world.start().await;
    }

    pub async fn visit(&self, query: &str) -> Browser {
        let browser = Browser::new().await;
        browser.emulate(1200, "light").await;
        browser.open(&self.world.url(&format!("/{query}"))).await;
        browser
    }

    pub async fn observe(&self, gauge: &Entity, level: impl Into<Value>) {
        self.frost
            .announce(&self.frost.observe(gauge, level), &[SOURCE])
            .await;
    }
}
