//! One persistent MQTT session, across all of its connections.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use super::connection::{Connection, Inlet};
use super::demand::Demand;
use super::link::{Link, LinkError};
use super::routes::Routes;
use super::status::{SessionStatus, SessionStatuses};
use crate::cluster::Lease;
use crate::core::Core;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::time::{Backoff, Timestamp};
use crate::outbound::PublisherClient;
use crate::settings::Broker;
use crate::source::backfill::Backfill;
use crate::store::topics::{TopicRow, TopicStatus};

/// A connection that ends sooner than this does not reset the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(2);
const COMMANDS_QUEUED: usize = 64;

pub struct Session {
    pub core: Arc<Core>,
    pub lease: Arc<Lease>,
    pub client: Arc<PublisherClient>,
    pub broker: Broker,
    pub routes: Routes,
    pub backfill: Arc<Backfill>,
    /// Which of the publisher's sessions this is.
    pub index: usize,
    pub statuses: SessionStatuses,
}

/// A time in which the hub was not connected.
#[derive(Clone, Copy)]
struct Absence {
    since: Timestamp,
    cause: Cause,
}

/// In rising order of what may have been lost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// No node held the lease, and the broker has queued the messages.
    Handover,
    /// The broker may itself have been away, and then took no messages.
    Disconnected,
    /// The broker has forgotten the session.
    SessionLost,
}

impl Session {
    pub async fn run(self) {
        let mut backoff = Backoff::quick();
        let mut absence = self.lease.vacant_since.map(|since| Absence {
            since,
            cause: Cause::Handover,
        });
        while let Some(opened) = self.lease.unless_resigning(self.open()).await {
            let error = match opened {
                Err(error) => error,
                Ok(link) => {
                    let opened_at = Instant::now();
                    let Err(error) = self.serve(link, &mut absence).await else {
                        return;
                    };
                    // The connection ended before the absence was recorded.
                    if let Some(absence) = &mut absence {
                        absence.cause = absence.cause.max(Cause::Disconnected);
                    }
                    if opened_at.elapsed() >= STABLE_AFTER {
                        backoff.reset();
                    }
                    error
                }
            };
            let since = Timestamp::now();
            absence.get_or_insert(Absence {
                since,
                cause: Cause::Disconnected,
            });
            let reason = error.to_string();
            self.statuses
                .set(self.index, SessionStatus::Disconnected { reason });
            let pause = tokio::time::sleep(backoff.next_wait());
            self.lease.unless_resigning(pause).await;
            if self.lease.is_resigning() {
                return;
            }
        }
    }

    async fn open(&self) -> Result<Link, LinkError> {
        // Connecting under this client id would throw out a node that has taken over.
        self.lease.until_valid().await;
        Link::open(&self.client, &self.broker, &self.client_id(), true).await
    }

    /// Runs until the connection fails, or the lease is to be handed over. Messages flow from the
    /// start. It takes the absence and records it once it has read which topics that concerns.
    async fn serve(&self, link: Link, absence: &mut Option<Absence>) -> Result<(), LinkError> {
        if let Some(absence) = absence
            && !link.session_present
        {
            absence.cause = Cause::SessionLost;
        }
        let protocol = link.protocol();
        let (commands, inbox) = mpsc::channel(COMMANDS_QUEUED);
        let demand = Demand {
            core: &self.core,
            routes: &self.routes,
            commands,
        };
        let follow_demand = async {
            let mut topics = self.routes.load().await;
            topics.retain(|row| row.status == TopicStatus::Subscribed);
            if let Some(absence) = absence.take() {
                self.record_absence(absence, &topics);
            }
            // FROST needs this on every connection, even if it has kept the session.
            demand.subscribe_again(topics).await;
            self.statuses
                .set(self.index, SessionStatus::Connected { protocol });
            self.backfill.sweep_now();
            demand.follow().await
        };
        let inlet = Inlet {
            core: &self.core,
            lease: &self.lease,
            publisher: &self.client.publisher,
            routes: &self.routes,
            backfill: &self.backfill,
        };
        tokio::select! {
            outcome = Connection::new(inlet, link).run(inbox) => outcome,
            never = follow_demand => match never {},
        }
    }

    /// The same on every node and after every restart, and within the 23 characters that all
    /// brokers take.
    fn client_id(&self) -> String {
        match &self.broker.client_id {
            Some(id) if self.index == 0 => id.clone(),
            Some(id) => format!("{id}-{}", self.index),
            None => {
                let root = &self.client.publisher.root;
                let digest = Sha256::digest(format!("{} {root}", self.core.hub_id));
                format!("websub{}n{}", hex::encode(&digest[..7]), self.index)
            }
        }
    }

    fn record_absence(&self, absence: Absence, topics: &[TopicRow]) {
        if topics.is_empty() || absence.cause == Cause::Handover {
            return;
        }
        if absence.cause == Cause::SessionLost {
            self.record_lost_session(absence.since, topics.len());
        }
        self.backfill.record_outage(topics, absence.since);
    }

    fn record_lost_session(&self, since: Timestamp, topics: usize) {
        let publisher = &self.client.publisher;
        let repair = if publisher.backfill {
            "backfill recovers new Observations, but no updates"
        } else {
            "backfill is off"
        };
        let now = Timestamp::now();
        let detail = format!(
            "possible gap from {since} to {now} on {topics} topic(s): \
             the broker had forgotten the hub's session; {repair}"
        );
        let incident = Incident::new(IncidentKind::Missed, &publisher.root.join(""), &detail);
        self.core.journal.record(incident);
    }
}
