//! The town's stored entities.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};

use super::town::{DATASTREAMS, Datastream};
use crate::demo::frost::database::Database;
use crate::demo::frost::dialect::Refusal;
use crate::demo::frost::entity::{Entity, Id};
use crate::demo::frost::kind::Kind;
use crate::demo::frost::options::Options;
use crate::demo::frost::reading;
use crate::model::time::Timestamp;

/// How far back the Observations reach at the start.
const PAST_SECONDS: i32 = 5 * 60;
const PER_MINUTE: usize = 60 * DATASTREAMS.len();
/// Beyond so many, the oldest minute is deleted, as by a retention job.
const CAPACITY: usize = 30 * PER_MINUTE;

pub struct Archive {
    pub root: String,
    database: Database,
    /// Oldest first.
    observations: VecDeque<Entity>,
}

impl Archive {
    pub fn with_past(root: &str) -> Self {
        let mut archive = Self {
            root: root.to_owned(),
            database: Database::new(Options::without_mqtt_creation()),
            observations: VecDeque::new(),
        };
        DATASTREAMS.iter().for_each(|it| archive.install(it));
        let now = Timestamp::now();
        for second in -PAST_SECONDS..0 {
            let age = Duration::from_secs(second.unsigned_abs().into());
            archive.measure(second, now.minus(age));
        }
        archive
    }

    fn install(&mut self, datastream: &Datastream) {
        let Datastream {
            thing, property, ..
        } = datastream;
        let mut create = |kind, id: u32, body: Value| {
            let entity = Entity::new(kind, &Id::Number(id.into()));
            if !self.database.tables.contains(&entity) {
                self.database.commit(&entity, &body);
            }
            entity.reference()
        };
        let point = json!({"type": "Point", "coordinates": [thing.longitude, thing.latitude]});
        let location =
            json!({"name": thing.name, "encodingType": "application/geo+json", "location": point});
        let location = create(Kind::Location, thing.id, location);
        let body = json!({
            "name": datastream.name(),
            "unitOfMeasurement": {"name": property.unit, "symbol": property.symbol},
            "properties": {"district": thing.district},
            "Thing": create(Kind::Thing, thing.id, json!({"name": thing.name, "Locations": [location]})),
            "ObservedProperty": create(Kind::ObservedProperty, property.id, json!({"name": property.name})),
            "Sensor": create(Kind::Sensor, property.id, json!({"name": format!("{} sensor", property.name)})),
        });
        create(Kind::Datastream, datastream.id, body);
    }

    /// Stores an Observation of each Datastream, and returns them in that order. `second` counts from
    /// the sensors' start.
    pub fn measure(&mut self, second: i32, time: Timestamp) -> Vec<Entity> {
        if self.observations.len() >= CAPACITY {
            let oldest: Vec<_> = self.observations.drain(..PER_MINUTE).collect();
            self.database.delete(&oldest);
        }
        let measured = DATASTREAMS.iter().map(|datastream| {
            let body = json!({
                "phenomenonTime": time,
                "result": datastream.result(second),
                "Datastream": {"@iot.id": datastream.id},
            });
            self.database.create(Kind::Observation, &body)
        });
        let measured: Vec<_> = measured.collect();
        self.observations.extend(measured.iter().cloned());
        measured
    }

    /// `target` is as in `v1.1/Things?$top=1`.
    pub fn get(&self, target: &str) -> Result<Value, Refusal> {
        reading::get(&self.database, &self.root, target)
    }

    pub fn message(&self, entity: &Entity, topic: &str) -> Option<Value> {
        reading::message(&self.database, &self.root, entity, topic).ok()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_only_the_newest_observations() {
        let mut archive = Archive::with_past("http://town.example");
        for second in 0..1560 {
            archive.measure(second, Timestamp(0));
        }
        let oldest = archive
            .get("v1.1/Observations?$orderby=id&$top=1&$count=true")
            .unwrap();
        assert_eq!(oldest["@iot.count"], CAPACITY);
        assert_eq!(oldest["value"][0]["@iot.id"], PER_MINUTE + 1);
    }
}
