//! The town as SensorThings entities: their JSON, and their relations.

use serde_json::{Value, json};

use super::archive::{Archive, Observation};
use super::town::{Datastream, ObservedProperty, Thing};

pub const ID: &str = "@iot.id";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Thing,
    Location,
    ObservedProperty,
    Datastream,
    Observation,
}

impl Kind {
    /// What one of its relations leads to. `None` if the demo does not have that relation.
    pub fn related(self, relation: &str) -> Option<Self> {
        match (self, relation) {
            (Self::Thing, "Locations") => Some(Self::Location),
            (Self::Datastream, "Thing") => Some(Self::Thing),
            (Self::Datastream, "ObservedProperty") => Some(Self::ObservedProperty),
            (Self::Datastream, "Observations") => Some(Self::Observation),
            (Self::Observation, "Datastream") => Some(Self::Datastream),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Entity {
    Thing(&'static Thing),
    /// That of this Thing.
    Location(&'static Thing),
    ObservedProperty(&'static ObservedProperty),
    Datastream(&'static Datastream),
    Observation(Observation),
}

impl Entity {
    /// Its own properties, as an object.
    pub fn to_json(self) -> Value {
        match self {
            Self::Thing(thing) => json!({ID: thing.id, "name": thing.name}),
            Self::Location(thing) => json!({
                ID: thing.id,
                "name": thing.name,
                "encodingType": "application/geo+json",
                "location": {"type": "Point", "coordinates": [thing.longitude, thing.latitude]},
            }),
            Self::ObservedProperty(property) => json!({ID: property.id, "name": property.name}),
            Self::Datastream(datastream) => json!({
                ID: datastream.id,
                "name": datastream.name(),
                "unitOfMeasurement": {
                    "name": datastream.property.unit,
                    "symbol": datastream.property.symbol,
                },
                "properties": {"district": datastream.thing.district},
            }),
            Self::Observation(observation) => json!({
                ID: observation.id,
                "phenomenonTime": observation.time,
                "result": observation.result,
            }),
        }
    }

    /// Its related entities of one kind, in the order of their ids.
    pub fn related(self, kind: Kind, archive: &Archive) -> Vec<Self> {
        match (self, kind) {
            (Self::Thing(thing), Kind::Location) => vec![Self::Location(thing)],
            (Self::Datastream(datastream), Kind::Thing) => vec![Self::Thing(datastream.thing)],
            (Self::Datastream(datastream), Kind::ObservedProperty) => {
                vec![Self::ObservedProperty(datastream.property)]
            }
            (Self::Datastream(datastream), Kind::Observation) => archive
                .observations()
                .filter(|observation| observation.datastream.id == datastream.id)
                .map(|observation| Self::Observation(*observation))
                .collect(),
            (Self::Observation(observation), Kind::Datastream) => {
                vec![Self::Datastream(observation.datastream)]
            }
            _ => Vec::new(),
        }
    }
}
