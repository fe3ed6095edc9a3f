//! The events that the benchmark publishes, and their topics.

use std::sync::LazyLock;
use std::time::Instant;

/// The `n` of the events that warm a hub up. Measured events count from 1 within their topic.
pub const WARM_UP: usize = 0;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The clock by which an event says when it was sent.
pub fn now_micros() -> u64 {
    START.elapsed().as_micros() as u64
}

pub fn topic(index: usize) -> String {
    format!("v1.1/Datastreams({index})/Observations")
}

/// About 400 bytes, with its number as its id. The sink relies on `sent` following `n`.
pub fn observation(n: usize) -> String {
    let link = format!("https://sensors.example.org/v1.1/Observations({n})");
    format!(
        concat!(
            r#"{{"n":{n},"sent":{sent},"@iot.selfLink":"{link}","@iot.id":{n},"#,
            r#""phenomenonTime":"2026-01-01T12:00:00.000Z","resultTime":null,"result":21.5,"#,
            r#""Datastream@iot.navigationLink":"{link}/Datastream","#,
            r#""FeatureOfInterest@iot.navigationLink":"{link}/FeatureOfInterest"}}"#,
        ),
        n = n,
        sent = now_micros(),
        link = link,
    )
}
