//! Waiting for something to happen.

use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until the condition holds.
pub async fn until(what: &str, condition: impl AsyncFnMut() -> bool) {
    poll_every(Duration::from_millis(20), what, condition).await;
}

/// For a condition that stores an Observation each time. At the pace of `until`, a hub on a busy
/// machine would fall ever further behind the publisher.
pub async fn observing_until(what: &str, condition: impl AsyncFnMut() -> bool) {
    poll_every(Duration::from_millis(300), what, condition).await;
}

async fn poll_every(pause: Duration, what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(pause).await;
    }
}
