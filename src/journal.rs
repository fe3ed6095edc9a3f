//! Records incidents in the background, so that noting one never holds up an event.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::model::incident::{Incident, IncidentKind};
use crate::model::outcome::Rejection;
use crate::model::subscription::Subscription;
use crate::model::topic::TopicKey;
use crate::store::{Store, retry_transient, write_or_drop};
use crate::telemetry::Throttle;
use crate::telemetry::metrics::Metrics;

const QUEUED: usize = 10_000;
const STORED_AT_ONCE: usize = 1000;
const LINES_PER_SECOND: u32 = 50;
/// Incidents come in floods, and their commits would compete with those of events.
const PAUSE_BETWEEN_COMMITS: Duration = Duration::from_millis(20);

pub struct Journal {
    metrics: Arc<Metrics>,
    queue: mpsc::Sender<Incident>,
    throttles: HashMap<IncidentKind, Throttle>,
}

impl Journal {
    /// Also returns the writer, which stores what is queued and returns after `stop`.
    pub fn new(
        store: Arc<Store>,
        metrics: Arc<Metrics>,
        stop: CancellationToken,
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, queued) = mpsc::channel(QUEUED);
        let mut throttles = HashMap::new();
        for kind in IncidentKind::ALL {
            let throttle = Throttle::new(LINES_PER_SECOND, Duration::from_secs(1));
            throttles.insert(*kind, throttle);
        }
        let journal = Self {
            metrics,
            queue,
            throttles,
        };
        (journal, write(store, queued, stop))
    }

    /// Counts, logs and stores it. In a flood the count stays exact, while lines and rows are lost.
    pub fn record(&self, incident: Incident) {
        let counter = match incident.kind {
            IncidentKind::SetAside => Some(&self.metrics.set_aside),
            IncidentKind::Warning => Some(&self.metrics.schema_warnings),
            IncidentKind::Gap => Some(&self.metrics.gaps),
            // What has been repaired is no gap.
            IncidentKind::Missed if incident.repaired > Some(0) => None,
            IncidentKind::Missed => Some(&self.metrics.possibly_missed),
            IncidentKind::Rejected
            | IncidentKind::Retracted
            | IncidentKind::Unfiltered
            | IncidentKind::Unreadable
            | IncidentKind::Vanished
            | IncidentKind::History => None,
        };
        if let Some(counter) = counter {
            counter.inc();
        }
        if self.throttles[&incident.kind].allows() {
            log(&incident);
        }
        let _ = self.queue.try_send(incident);
    }

    /// Adds a line to a subscription's history.
    pub fn note_history(&self, subscription: &Subscription, detail: &str) {
        let line = Incident::new(IncidentKind::History, &subscription.terms.topic, detail);
        self.record(line.about(subscription.id));
    }

    /// A history line that is about no topic.
    pub fn note_of_hub(&self, line: &str) {
        let whole_hub = TopicKey::from_stored("/");
        self.record(Incident::new(IncidentKind::History, &whole_hub, line));
    }

    pub fn reject(&self, topic: &TopicKey, reason: Rejection, detail: &str) {
        self.metrics.received.inc();
        self.metrics.rejected(reason).inc();
        let detail = format!("rejected an event ({reason}): {detail}");
        self.record(Incident::new(IncidentKind::Rejected, topic, &detail));
    }
}

fn log(incident: &Incident) {
    let topic = incident.topic.as_str();
    let subscription = incident.subscription.map(|id| id.0);
    let detail = &incident.detail;
    match incident.kind {
        IncidentKind::History => tracing::info!(subscription, topic, "{detail}"),
        kind => tracing::warn!(kind = kind.as_str(), subscription, topic, "{detail}"),
    }
}

async fn write(store: Arc<Store>, mut queued: mpsc::Receiver<Incident>, stop: CancellationToken) {
    let mut incidents = Vec::new();
    while let Some(1..) = stop
        .run_until_cancelled(queued.recv_many(&mut incidents, STORED_AT_ONCE))
        .await
    {
        add(&store, &incidents).await;
        incidents.clear();
        stop.run_until_cancelled(tokio::time::sleep(PAUSE_BETWEEN_COMMITS))
            .await;
    }
    while let Ok(incident) = queued.try_recv() {
        incidents.push(incident);
    }
    add(&store, &incidents).await;
}

async fn add(store: &Store, incidents: &[Incident]) {
    let what = "recording incidents";
    let add = || write_or_drop(what, incidents, |some| store.incidents().add(some));
    retry_transient(what, add).await;
}
