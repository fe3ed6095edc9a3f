//! The events that the benchmark publishes, and their topics.

use std::sync::LazyLock;
use std::time::Instant;

/// The `n` of the events that warm a hub up. Measured events count from 1 within their topic.
pub const WARM_UP: usize = 0;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The clock by which an event says when it was sent.
pub fn now_micros() -> u128 {
    START.elapsed().as_micros()
}

pub fn topic(index: usize) -> String {
    format!("v1.1/Datastreams({index})/Observations")
}

/// One whose id is its number.
pub fn observation(n: usize) -> String {
    stored_observation(n, n, now_micros())
}

/// About 400 bytes. The sink relies on `n` and `sent` being the first two fields.
pub fn stored_observation(id: usize, n: usize, sent: u128) -> String {
    let link = format!("https://sensors.example.org/v1.1/Observations({id})");
    format!(
        concat!(
            r#"{{"n":{n},"sent":{sent},"@iot.selfLink":"{link}","@iot.id":{id},"#,
            r#""phenomenonTime":"2026-01-01T12:00:00.000Z","resultTime":null,"result":21.5,"#,
            r#""Datastream@iot.navigationLink":"{link}/Datastream","#,
            r#""FeatureOfInterest@iot.navigationLink":"{link}/FeatureOfInterest"}}"#,
        ),
        id = id,
        n = n,
        sent = sent,
        link = link,
    )
}
