//! Entities as they are POSTed, with every property that FROST requires.

use serde_json::{Value, json};

use super::model::entity::Entity;

const OBSERVATION_TYPES: &str = "http://www.opengis.net/def/observationType/OGC-OM/2.0";

pub fn location(name: &str) -> Value {
    json!({
        "name": name,
        "description": name,
        "encodingType": "application/geo+json",
        "location": {"type": "Point", "coordinates": [8.4, 49.5]},
    })
}

pub fn thing(name: &str, location: &Entity) -> Value {
    json!({"name": name, "description": name, "Locations": [location.reference()]})
}

/// With a Sensor and an ObservedProperty of its own.
pub fn datastream(name: &str, thing: &Entity) -> Value {
    json!({
        "name": name,
        "description": name,
        "observationType": format!("{OBSERVATION_TYPES}/OM_Measurement"),
        "unitOfMeasurement": unit(),
        "Thing": thing.reference(),
        "Sensor": sensor(name),
        "ObservedProperty": observed_property(name),
    })
}

/// Each of its results is an array of two numbers.
pub fn multi_datastream(name: &str, thing: &Entity) -> Value {
    let measurement = format!("{OBSERVATION_TYPES}/OM_Measurement");
    json!({
        "name": name,
        "description": name,
        "observationType": format!("{OBSERVATION_TYPES}/OM_ComplexObservation"),
        "multiObservationDataTypes": [measurement, measurement],
        "unitOfMeasurements": [unit(), unit()],
        "Thing": thing.reference(),
        "Sensor": sensor(name),
        "ObservedProperties": [observed_property(name), observed_property(name)],
    })
}

/// `stream` is a Datastream or a MultiDatastream.
pub fn observation(stream: &Entity, result: impl Into<Value>) -> Value {
    json!({"result": result.into(), stream.kind.singular(): stream.reference()})
}

pub fn observation_at(stream: &Entity, result: impl Into<Value>, time: &str) -> Value {
    let mut body = observation(stream, result);
    body["phenomenonTime"] = json!(time);
    body
}

fn unit() -> Value {
    json!({"name": "metre", "symbol": "m", "definition": "ucum:m"})
}

fn sensor(name: &str) -> Value {
    json!({"name": name, "description": name, "encodingType": "text/plain", "metadata": "none"})
}

fn observed_property(name: &str) -> Value {
    json!({"name": name, "description": name, "definition": "urn:example:level"})
}
