//! Entities as FROST writes them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::Publisher;

pub const LANDING_PAGE: &str = r#"{"value":[],"serverSettings":{"conformance":[
    "http://www.opengis.net/spec/iot_sensing/1.1/req/receive-updates-via-mqtt/receive-updates",
    "https://fraunhoferiosb.github.io/FROST-Server/extensions/MqttExpand.html"]}}"#;

const FIRST_SECOND: i64 = 1_700_000_000;

pub fn phenomenon_time(id: usize) -> jiff::Timestamp {
    jiff::Timestamp::from_second(FIRST_SECOND + id as i64).unwrap()
}

/// For a `$select` of `id`, and perhaps `phenomenonTime`.
pub fn part_of_observation(id: usize, fields: &str) -> String {
    match fields {
        "id" => format!(r#"{{"@iot.id":{id}}}"#),
        _ => format!(
            r#"{{"@iot.id":{id},"phenomenonTime":"{}"}}"#,
            phenomenon_time(id)
        ),
    }
}

/// Between 0 and 10, and the same for the same number.
fn noise(number: usize) -> f64 {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(number);
    (hash % 1000) as f64 / 100.0
}

impl Publisher {
    /// One value in 200 is above its Datastream's limit.
    pub fn is_high(&self, id: usize) -> bool {
        (self.datastream_of(id) + (id - 1) / self.size.datastreams) % 200 == 199
    }

    /// The sink reads its `parameters`. `n` counts the Observations of its district from 1.
    pub fn observation(&self, id: usize) -> String {
        format!(
            concat!(
                r#"{{"@iot.selfLink":"{link}","@iot.id":{id},"phenomenonTime":"{time}","#,
                r#""resultTime":null,"result":{result:.2},"parameters":{{"n":{n},"sent":{sent}}},"#,
                r#""Datastream@iot.navigationLink":"{link}/Datastream","#,
                r#""FeatureOfInterest@iot.navigationLink":"{link}/FeatureOfInterest"}}"#,
            ),
            link = format_args!("{}v1.1/Observations({id})", self.root),
            id = id,
            time = phenomenon_time(id),
            result = noise(id) + if self.is_high(id) { 31.0 } else { 10.0 },
            n = (id - 1) / self.size.districts + 1,
            sent = self.stored_at.read()[id - 1],
        )
    }

    pub fn observation_with_datastream(&self, id: usize) -> String {
        let mut json = self.observation(id);
        self.add_datastream(&mut json, id);
        json
    }

    pub fn observation_for_feeds(&self, id: usize) -> String {
        let mut json = self.observation_with_datastream(id);
        json.pop();
        let feature = self.datastream_of(id);
        json + &format!(
            concat!(
                r#","FeatureOfInterest":{{"@iot.id":{feature},"name":"FoI for location {feature}","#,
                r#""encodingType":"application/geo+json","feature":{{"type":"Point","coordinates":[8.4,49.5]}}}}}}"#,
            ),
            feature = feature
        )
    }

    pub(super) fn with_latest(&self, datastream: usize) -> String {
        let ids = (datastream + 1..self.stored_at.read().len() + 1).step_by(self.size.datastreams);
        let latest: Vec<_> = ids
            .rev()
            .take(4)
            .map(|id| self.observation_for_feeds(id))
            .collect();
        format!(
            r#"{{"@iot.id":{datastream},"Observations":[{}]}}"#,
            latest.join(",")
        )
    }

    pub(super) fn add_datastream(&self, observation: &mut String, id: usize) {
        observation.pop();
        let datastream = self.datastream_of(id);
        *observation += &format!(r#","Datastream":{{"@iot.id":{datastream}}}}}"#);
    }

    /// As feeds ask for it. Its Thing, Location and ObservedProperty have its id.
    pub(super) fn described_datastream(&self, id: usize) -> String {
        format!(
            concat!(
                r#"{{"@iot.id":{id},"name":"Gauge {id}","#,
                r#""unitOfMeasurement":{{"name":"metre","symbol":"m","definition":"ucum:m"}},"#,
                r#""properties":{{"district":{district},"limit":30}},"#,
                r#""ObservedProperty":{{"@iot.selfLink":"{root}v1.1/ObservedProperties({id})","#,
                r#"{named},"definition":"urn:example:level"}},"#,
                r#""Thing":{{"@iot.selfLink":"{root}v1.1/Things({id})",{named},"#,
                r#""Locations":[{{"@iot.selfLink":"{root}v1.1/Locations({id})",{named},"#,
                r#""encodingType":"application/geo+json","#,
                r#""location":{{"type":"Point","coordinates":[8.4,49.5]}}}}]}}}}"#,
            ),
            id = id,
            root = self.root,
            district = id % self.size.districts,
            named =
                format_args!(r#""@iot.id":{id},"name":"Gauge {id}","description":"Gauge {id}""#),
        )
    }
}
