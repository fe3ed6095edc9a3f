//! What this node has counted. Every label comes from a fixed set or from the settings.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::model::outcome::{Outcome, Rejection};
use crate::model::request::RequestStatus;

const SECONDS_BUCKETS: [f64; 12] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0,
];

pub type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Registry,
    pub received: Counter,
    pub stored: Counter,
    pub backfilled: Counter,
    pub feed_events: Counter,
    /// One counter for each value of an enum, as are the next two.
    rejections: Vec<Counter>,
    attempts: Vec<Counter>,
    requests: Vec<Counter>,
    pub set_aside: Counter,
    pub withheld: Counter,
    pub streams: Gauge,
    pub schema_warnings: Counter,
    pub gaps: Counter,
    pub possibly_missed: Counter,
    pub commit_seconds: Histogram,
    pub post_seconds: Histogram,
    pub delivery_seconds: Histogram,
    pub subscriptions: Labelled<Gauge>,
    pub broker_connected: Labelled<Gauge>,
    pub checked_through: Labelled<Gauge<f64, AtomicU64>>,
    pub deletes_held: Labelled<Gauge>,
    pub lag_seconds: Gauge<f64, AtomicU64>,
    pub dormant: Gauge,
    pub lagging: Gauge,
    pub log_bytes: Gauge,
    pub log_events: Gauge,
    pub pending_requests: Gauge,
    pub store_up: Gauge,
}

/// Makes metrics that are in a registry.
struct Builder(Registry);

impl Builder {
    fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.0.register(name, help, metric.clone());
        metric
    }

    fn seconds(&mut self, name: &str, help: &str) -> Histogram {
        let histogram = Histogram::new(SECONDS_BUCKETS);
        self.0.register(name, help, histogram.clone());
        histogram
    }

    /// All values are shown from the start, and their counters are found without a look-up.
    fn counters(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: &[impl ToString],
    ) -> Vec<Counter> {
        let family: Labelled<Counter> = self.add(name, help);
        let counter = |value: String| family.get_or_create(&[(label, value)]).clone();
        values
            .iter()
            .map(ToString::to_string)
            .map(counter)
            .collect()
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let mut new = Builder(Registry::with_prefix("websub"));
        Self {
            received: new.add("events_received", "Events that were stored or rejected"),
            stored: new.add("events_stored", "Events committed to the log"),
            backfilled: new.add("events_backfilled", "Stored events that MQTT had missed"),
            feed_events: new.add("feed_events", "Events that feeds have made"),
            rejections: new.counters(
                "events_rejected",
                "Events that were not admitted",
                "reason",
                Rejection::ALL,
            ),
            attempts: new.counters(
                "deliveries",
                "Attempts to deliver, one for each event in a POST",
                "outcome",
                Outcome::ALL,
            ),
            requests: new.counters(
                "requests",
                "Subscription requests that reached each status",
                "status",
                RequestStatus::ALL,
            ),
            set_aside: new.add("events_set_aside", "Events that a callback could not take"),
            withheld: new.add(
                "events_withheld",
                "Events that a webhook did not get because they are not JSON",
            ),
            streams: new.add("streams", "Live streams open on this node"),
            schema_warnings: new.add(
                "schema_warnings",
                "Events admitted against a schema that only warns",
            ),
            gaps: new.add("gaps", "Times that a subscription lost undelivered events"),
            possibly_missed: new.add(
                "possible_gaps",
                "Times that a publisher's events may have been missed",
            ),
            commit_seconds: new.seconds(
                "commit_duration_seconds",
                "Time to commit a batch of events",
            ),
            post_seconds: new.seconds(
                "post_duration_seconds",
                "Time that callbacks take to answer",
            ),
            delivery_seconds: new
                .seconds("delivery_latency_seconds", "Time from receipt to delivery"),
            subscriptions: new.add("subscriptions", "Subscriptions on this node"),
            broker_connected: new.add(
                "broker_connected",
                "Whether the hub is connected to a publisher's broker",
            ),
            checked_through: new.add(
                "checked_through_timestamp_seconds",
                "Time up to which all that a publisher had stored is in the log",
            ),
            deletes_held: new.add(
                "deletes_held",
                "Whether a publisher's entities have vanished, and no deletes are sent",
            ),
            lag_seconds: new.add(
                "lag_seconds",
                "Age of the oldest event that this node is trying to deliver",
            ),
            dormant: new.add(
                "dormant_subscriptions",
                "Subscriptions that are idle, and have no worker",
            ),
            lagging: new.add(
                "lagging_subscriptions",
                "Subscriptions on this node with events waiting",
            ),
            log_bytes: new.add("log_size_bytes", "Size of the log, as retention counts it"),
            log_events: new.add("log_events", "Events in the log"),
            pending_requests: new.add("pending_requests", "Requests that await verification"),
            store_up: new.add("store_up", "Whether the store answered this scrape"),
            registry: new.0,
        }
    }
}

impl Metrics {
    pub fn rejected(&self, reason: Rejection) -> &Counter {
        &self.rejections[reason as usize]
    }

    pub fn attempts(&self, outcome: Outcome) -> &Counter {
        &self.attempts[outcome as usize]
    }

    pub fn failed_attempts(&self) -> u64 {
        let failures = Outcome::ALL.iter().filter(|it| **it != Outcome::Success);
        failures.map(|outcome| self.attempts(*outcome).get()).sum()
    }

    pub fn requests(&self, status: RequestStatus) -> &Counter {
        &self.requests[status as usize]
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("writing to a string cannot fail");
        text
    }
}
