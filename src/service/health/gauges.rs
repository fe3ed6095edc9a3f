//! Counters are kept as things happen. Gauges are measured here, when somebody looks.

use std::time::Duration;

use super::commits::{CommitProbe, Commits};
use crate::core::Core;
use crate::delivery::Dispatcher;
use crate::model::state::Standing;
use crate::publisher::Sources;
use crate::publisher::follow::coverage;
use crate::store::StoreError;

/// A scrape is needed most while the store is down, so it does not wait long for it.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// Of the subscriptions that this node works on.
pub fn measure_subscriptions(core: &Core, dispatcher: &Dispatcher) {
    let metrics = &core.metrics;
    let summary = dispatcher.summary();
    for standing in Standing::ALL {
        let count = summary.by_standing.get(standing).copied().unwrap_or(0);
        let label = [("state", standing.to_string())];
        metrics
            .subscriptions
            .get_or_create(&label)
            .set(count as i64);
    }
    metrics.dormant.set(summary.dormant as i64);
    metrics.lagging.set(summary.lagging as i64);
    metrics.lag_seconds.set(summary.longest_wait.as_secs_f64());
}

/// If the store does not answer, its gauges keep their values. `store_up` says so, and also if it
/// answers but commits no events.
pub async fn measure_store(core: &Core, sources: &Sources, probe: &CommitProbe) {
    let measure = async { tokio::join!(read_store(core, sources), probe.ask(core)) };
    let outcome = tokio::time::timeout(STORE_TIMEOUT, measure).await;
    let is_up = matches!(outcome, Ok((Ok(()), Commits::Succeed)));
    core.metrics.store_up.set(is_up.into());
}

async fn read_store(core: &Core, sources: &Sources) -> Result<(), StoreError> {
    let metrics = &core.metrics;
    let size = core.log.size().await?;
    metrics.log_bytes.set(size.bytes as i64);
    metrics.log_events.set(size.events as i64);

    let pending = core.store.requests().count_pending(None).await?;
    metrics.pending_requests.set(pending as i64);

    for state in sources.connections().await? {
        let label = [("publisher", state.publisher.name.clone())];
        let gauge = metrics.broker_connected.get_or_create(&label);
        gauge.set(state.connection.connected.into());
    }
    let summaries = coverage::summaries(core).await?;
    for (publisher, summary) in core.settings.publishers.iter().zip(summaries) {
        let label = [("publisher", publisher.name.clone())];
        // NaN while nothing is checked, so that the series exists and raises no alert.
        let seconds = summary
            .checked_through
            .map_or(f64::NAN, |time| time.0 as f64 / 1000.0);
        metrics.checked_through.get_or_create(&label).set(seconds);
        let is_held = i64::from(summary.hold.is_some());
        metrics.deletes_held.get_or_create(&label).set(is_held);
    }
    Ok(())
}
