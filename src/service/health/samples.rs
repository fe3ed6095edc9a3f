//! What all nodes have done lately, for the console's charts.

use std::time::Duration;

use super::gauges;
use crate::core::Core;
use crate::delivery::Dispatcher;
use crate::model::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::model::word::word_enum;
use crate::store::StoreError;
pub use crate::store::samples::Activity;

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
/// For every node to have stored its sample.
const SETTLED_AFTER: Duration = Duration::from_millis(500);

word_enum! {
    Period {
        Minutes = "10m",
        Hour = "1h",
        Day = "1d",
    }
}

impl Period {
    /// A whole number of samples.
    pub fn step(self) -> Duration {
        match self {
            Self::Minutes => SAMPLE_EVERY,
            Self::Hour => SAMPLE_EVERY * 6,
            Self::Day => SAMPLE_EVERY * 144,
        }
    }
}

const STEPS: usize = 120;

/// The start of the sample that a time lies in. It is the same on every node.
fn sample_at(time: Timestamp) -> Timestamp {
    Timestamp(time.0 - time.0 % SAMPLE_EVERY.as_millis() as i64)
}

/// For each step of the period, oldest first.
pub async fn latest(core: &Core, period: Period) -> Result<Vec<Activity>, StoreError> {
    let end = sample_at(Timestamp::now().minus(SETTLED_AFTER));
    let from = end.minus(period.step() * STEPS as u32);
    core.store
        .samples()
        .in_steps(from, period.step(), STEPS)
        .await
}

fn totals(core: &Core) -> Activity {
    Activity {
        events: core.metrics.received.get(),
        deliveries: core.metrics.attempts(Outcome::Success).get(),
        failures: core.metrics.failed_attempts(),
        longest_wait: Duration::ZERO,
    }
}

/// It never returns.
pub async fn record(core: &Core, dispatcher: &Dispatcher) {
    let mut before = totals(core);
    loop {
        let began = sample_at(Timestamp::now());
        tokio::time::sleep(began.plus(SAMPLE_EVERY).since(Timestamp::now())).await;
        gauges::measure_subscriptions(core, dispatcher);
        let now = totals(core);
        let activity = Activity {
            events: now.events - before.events,
            deliveries: now.deliveries - before.deliveries,
            failures: now.failures - before.failures,
            longest_wait: Duration::from_secs_f64(core.metrics.lag_seconds.get()),
        };
        before = now;
        if activity != Activity::default() {
            // A chart can do without a sample.
            let _ = core.store.samples().add(began, activity).await;
        }
    }
}
