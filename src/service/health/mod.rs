//! How the hub is doing: readiness, publishers, nodes and metrics.

mod commits;
mod gauges;
mod loss;
mod nodes;
mod reach;
mod samples;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use commits::{CommitProbe, Commits};
pub use loss::LossError;
pub use nodes::NodeRecord;
pub use reach::LogReach;
pub use samples::{Activity, Period};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Observer;
use crate::core::Core;
use crate::delivery::Dispatcher;
use crate::log::Unwritable;
use crate::model::time::Timestamp;
use crate::publisher::follow::{Summary, coverage};
use crate::publisher::{PublisherConnection, Sources};
use crate::sensorthings::follow::{Compared, Missing};
use crate::settings::Discovery;
use crate::settings::Source;
use crate::store::StoreError;

#[derive(Serialize, ToSchema)]
pub struct PublisherRecord {
    pub name: String,
    pub root_url: String,
    /// Empty without a broker. One that pings counts as connected, and one that is polled does
    /// while its API answers.
    pub mqtt_url: String,
    pub discovery: Discovery,
    pub connected: bool,
    /// Since when it has been connected, or not.
    pub since: Option<Timestamp>,
    /// The protocol in use, or why there is no connection.
    pub detail: String,
    /// 0 if any of its topics come at QoS 0, and else 1. Null without a broker.
    pub qos: Option<u8>,
    /// Every entity that it had stored for a subscribed topic by then is in the log. Null if the
    /// hub checks none of its topics.
    pub checked_through: Option<Timestamp>,
    /// For corrections and deletions: that of the topic that has been compared least.
    pub compared: Option<Compared>,
    /// The topics that `checked_through` leaves out. `/ops/topics` says why.
    pub unchecked_topics: usize,
    /// Why the hub cannot check some of the others at the moment.
    pub problem: Option<String>,
    /// Why the hub sends no deletes. It ends when the entities are back, or the loss is accepted.
    pub deletes_held: Option<String>,
    /// While deletes are held, those that the hub has found missing so far.
    pub missing: Option<Missing>,
}

impl PublisherRecord {
    fn new(state: PublisherConnection, summary: Summary) -> Self {
        let publisher = &state.publisher;
        let mqtt_url = match &publisher.broker {
            Some(broker) => broker.address.to_string(),
            None => String::new(),
        };
        Self {
            name: publisher.name.clone(),
            root_url: publisher.public_root.to_string(),
            mqtt_url,
            discovery: publisher.discovery,
            connected: state.connection.connected,
            since: state.connection.since,
            detail: state.connection.detail,
            qos: state.connection.qos,
            checked_through: summary.checked_through,
            compared: summary.compared,
            unchecked_topics: summary.unchecked_topics,
            problem: summary.problem,
            deletes_held: summary.hold.map(|hold| hold.to_string()),
            missing: summary.missing,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NotReady {
    #[error("loading subscriptions")]
    Loading,
    /// It has a line for each publisher.
    #[error("{}", .0.join("\n"))]
    AllBrokersDown(Vec<String>),
    #[error("no SensorThings server has been found at STA_ROOT_URL; the hub's log says why")]
    NoPublisher,
    #[error("events cannot be stored: {0}")]
    Unwritable(Unwritable),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Ready {
    /// A line for each publisher whose broker is down.
    pub warnings: Vec<String>,
}

pub struct Health {
    core: Arc<Core>,
    sources: Arc<Sources>,
    dispatcher: Arc<Dispatcher>,
    commits: CommitProbe,
    /// Taking over a shard later does not make a node unready again.
    has_loaded: AtomicBool,
}

impl Health {
    pub(super) fn new(
        core: &Arc<Core>,
        sources: &Arc<Sources>,
        dispatcher: &Arc<Dispatcher>,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            sources: Arc::clone(sources),
            dispatcher: Arc::clone(dispatcher),
            commits: CommitProbe::default(),
            has_loaded: AtomicBool::new(false),
        }
    }

    /// A node is ready when it can commit events, its subscriptions are loaded, and at least one
    /// publisher is connected.
    pub async fn readiness(&self) -> Result<Ready, NotReady> {
        // First, since without commits the leases run out, and every broker would seem to be down.
        match self.commits.ask(&self.core).await {
            Commits::Succeed => {}
            Commits::Fail(cause) => return Err(NotReady::Unwritable(cause)),
            Commits::StoreUnreachable => return Err(StoreError::Stalled.into()),
        }
        let connections = self.sources.connections().await?;
        if self.dispatcher.is_loading() && !self.has_loaded.load(Ordering::Relaxed) {
            return Err(NotReady::Loading);
        }
        self.has_loaded.store(true, Ordering::Relaxed);
        if self.core.settings.source == Source::ToBeFound {
            return Err(NotReady::NoPublisher);
        }

        let mut warnings = Vec::new();
        for state in &connections {
            if !state.connection.connected {
                let name = &state.publisher.name;
                let what = if state.publisher.broker.is_some() {
                    "broker"
                } else {
                    "API"
                };
                warnings.push(format!(
                    "no connection to the {what} of the publisher {name}"
                ));
            }
        }
        if !warnings.is_empty() && warnings.len() == connections.len() {
            return Err(NotReady::AllBrokersDown(warnings));
        }
        Ok(Ready { warnings })
    }

    /// In the order of the settings.
    pub async fn publishers(&self, _: &Observer) -> Result<Vec<PublisherRecord>, StoreError> {
        let connections = self.sources.connections().await?;
        let summaries = coverage::summaries(&self.core).await?;
        let states = connections.into_iter().zip(summaries);
        Ok(states
            .map(|(state, summary)| PublisherRecord::new(state, summary))
            .collect())
    }

    /// The live nodes, by name.
    pub async fn nodes(&self, _: &Observer) -> Result<Vec<NodeRecord>, StoreError> {
        nodes::records(&self.core).await
    }

    /// This node's metrics, in the OpenMetrics text format.
    pub async fn metrics(&self, _: &Observer) -> String {
        gauges::measure_subscriptions(&self.core, &self.dispatcher);
        gauges::measure_store(&self.core, &self.sources, &self.commits).await;
        self.core.metrics.render()
    }

    /// What all nodes did in each step of a period, oldest first.
    pub async fn activity(
        &self,
        _: &Observer,
        period: Period,
    ) -> Result<Vec<Activity>, StoreError> {
        samples::latest(&self.core, period).await
    }

    pub async fn log_reach(&self, _: &Observer) -> Result<LogReach, StoreError> {
        reach::measure(&self.core).await
    }

    pub(super) async fn record_samples(&self) {
        samples::record(&self.core, &self.dispatcher).await;
    }
}
