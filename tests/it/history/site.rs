//! A publisher with one Datastream, whose live events are only those that a test announces.

use crate::support::frost::{Entity, Frost, Options};
use crate::support::received::Received;
use crate::support::*;

pub const ALL: &str = "v1.1/Observations";
pub const EVERYTHING: (&str, &str) = ("hub.history", "2000-01-01T00:00:00Z");
pub const LATEST: (&str, &str) = ("hub.history", "latest");
/// Is in each request for a page but the first.
pub const LATER_PAGE: &str = "id ge";

pub struct Site {
    pub frost: Frost,
    pub gauge: Entity,
}

impl Site {
    pub fn new(world: &mut World, options: Options) -> Self {
        let frost = world.frost(options);
        world.set(&[
            ("STA_BACKFILL", "false"),
            ("STA_REQUESTS_PER_SECOND", "1000"),
        ]);
        let gauge = frost.datastream("gauge");
        Self { frost, gauge }
    }

    /// Each has its minute as its result.
    pub fn observe_minutes(&self, minutes: impl IntoIterator<Item = u64>) -> Vec<Entity> {
        let observe = |n| self.frost.observe_at(&self.gauge, n, &minute(n));
        minutes.into_iter().map(observe).collect()
    }

    pub async fn observe_live(&self, result: u64, topic: &str) {
        let observation = self.frost.observe(&self.gauge, result);
        self.frost.announce(&observation, &[topic]).await;
    }
}

pub fn minute(n: u64) -> String {
    format!("2020-01-01T{:02}:{:02}:00Z", n / 60, n % 60)
}

/// With any repeats.
pub fn results(posts: &[Received]) -> Vec<u64> {
    let mut results = Vec::new();
    for post in posts {
        let observations = match post.json() {
            Value::Array(batch) => batch,
            single => vec![single],
        };
        results.extend(observations.iter().map(|it| it["result"].as_u64().unwrap()));
    }
    results
}

/// Waits for the last of these results, and checks that exactly these came, each once.
pub async fn gets(subscriber: &Subscriber, expected: impl IntoIterator<Item = u64>) {
    let expected: Vec<_> = expected.into_iter().collect();
    let last = expected.last().unwrap();
    until(&format!("the result {last} arrives"), async || {
        results(&subscriber.accepted()).contains(last)
    })
    .await;
    assert_eq!(results(&subscriber.accepted()), expected);
}
