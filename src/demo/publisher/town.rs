//! The town's places and sensors. All of it is made up.

use std::f64::consts::TAU;

/// A Thing has one Location, with the same id and name.
pub struct Thing {
    pub id: u32,
    pub name: &'static str,
    pub district: &'static str,
    pub longitude: f64,
    pub latitude: f64,
}

const fn thing(id: u32, name: &'static str, district: &'static str, place: [f64; 2]) -> Thing {
    Thing {
        id,
        name,
        district,
        longitude: place[0],
        latitude: place[1],
    }
}

const TOWN_HALL: Thing = thing(1, "Town Hall", "centre", [9.501, 50.502]);
const MARKET: Thing = thing(2, "Market Square", "centre", [9.503, 50.501]);
const BRIDGE: Thing = thing(3, "Old Bridge", "riverside", [9.498, 50.497]);
const WEIR: Thing = thing(4, "Mill Weir", "riverside", [9.489, 50.495]);
const SCHOOL: Thing = thing(5, "Hill School", "north", [9.505, 50.511]);
const STATION: Thing = thing(6, "Railway Station", "north", [9.513, 50.507]);

/// It also has the unit, which is the same for all its Datastreams.
pub struct ObservedProperty {
    pub id: u32,
    pub name: &'static str,
    pub unit: &'static str,
    pub symbol: &'static str,
}

const fn property(
    id: u32,
    name: &'static str,
    unit: &'static str,
    symbol: &'static str,
) -> ObservedProperty {
    ObservedProperty {
        id,
        name,
        unit,
        symbol,
    }
}

const AIR: ObservedProperty = property(1, "temperature", "degree Celsius", "°C");
const MOISTURE: ObservedProperty = property(2, "humidity", "percent", "%");
const SOUND: ObservedProperty = property(3, "noise", "decibel", "dB");
const WATER: ObservedProperty = property(4, "water level", "metre", "m");
const DUST: ObservedProperty = property(5, "PM10", "microgram per cubic metre", "µg/m³");

/// A sensor whose results follow a wave around a mean.
pub struct Datastream {
    pub id: u32,
    pub thing: &'static Thing,
    pub property: &'static ObservedProperty,
    mean: f64,
    amplitude: f64,
    period_seconds: f64,
}

/// In metres. The river passes it about 5 seconds after the start, and once in each period.
pub const FLOOD_LEVEL: f64 = 3.0;

pub const TEMPERATURE: Datastream = Datastream::slow(1, &TOWN_HALL, &AIR, 21.0, 2.0);
pub const HUMIDITY: Datastream = Datastream::slow(2, &TOWN_HALL, &MOISTURE, 55.0, 8.0);
pub const NOISE: Datastream = Datastream::slow(3, &MARKET, &SOUND, 48.0, 12.0);
pub const RIVER_LEVEL: Datastream = Datastream {
    period_seconds: 50.0,
    ..Datastream::slow(4, &BRIDGE, &WATER, 2.6, 0.8)
};

/// In the order of their ids.
pub static DATASTREAMS: [Datastream; 10] = [
    TEMPERATURE,
    HUMIDITY,
    NOISE,
    RIVER_LEVEL,
    Datastream::slow(5, &WEIR, &WATER, 1.4, 0.5),
    Datastream::slow(6, &WEIR, &AIR, 18.0, 1.5),
    Datastream::slow(7, &SCHOOL, &AIR, 19.5, 2.5),
    Datastream::slow(8, &SCHOOL, &DUST, 14.0, 5.0),
    Datastream::slow(9, &STATION, &SOUND, 62.0, 15.0),
    Datastream::slow(10, &STATION, &DUST, 27.0, 9.0),
];

impl Datastream {
    const fn slow(
        id: u32,
        thing: &'static Thing,
        property: &'static ObservedProperty,
        mean: f64,
        amplitude: f64,
    ) -> Self {
        Self {
            id,
            thing,
            property,
            mean,
            amplitude,
            period_seconds: 120.0,
        }
    }

    pub fn name(&self) -> String {
        format!("{} {}", self.thing.name, self.property.name)
    }

    /// Its MQTT topic, which is also its URL below the root.
    pub fn topic(&self) -> String {
        format!("v1.1/Datastreams({})/Observations", self.id)
    }

    /// To one decimal place. `second` counts from the sensors' start.
    pub fn result(&self, second: i32) -> f64 {
        let wave = (TAU * f64::from(second) / self.period_seconds).sin();
        // Small enough that the rising river crosses the flood level only once.
        let jitter = rand::random_range(-0.03..0.03);
        let result = self.mean + self.amplitude * (wave + jitter);
        (result * 10.0).round() / 10.0
    }
}
