//! One persistent MQTT session, across all of its connections.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::connection::{Connection, Ended, Inlet};
use super::demand::Demand;
use super::gaps::{Gaps, Loss};
use super::link::{Identity, Link, LinkError};
use super::negotiation::open_link;
use super::qos::Qos0Topics;
use super::routes::Routes;
use super::status::{SessionStatus, SessionStatuses};
use crate::cluster::Lease;
use crate::core::Core;
use crate::model::time::{Backoff, Timestamp};
use crate::outbound::PublisherClient;
use crate::publisher::follow::Following;
use crate::settings::Broker;
use crate::store::absences::{Absence, AbsenceCause};
use crate::store::retry_transient;
use crate::store::topics::{TopicRow, TopicStatus};

/// A connection that ends sooner than this does not reset the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(2);
const COMMANDS_QUEUED: usize = 64;
/// A store that is away must hold up neither a reconnect nor a handover.
const STORE_ABSENCE_WITHIN: Duration = Duration::from_millis(500);
/// A topic's gap lasts until it is subscribed again, which with many topics is much later for some.
const TOPICS_TO_A_GAP: usize = 2000;

pub struct Session {
    pub core: Arc<Core>,
    pub lease: Arc<Lease>,
    pub client: Arc<PublisherClient>,
    pub broker: Broker,
    pub routes: Routes,
    pub qos_0: Qos0Topics,
    /// Set from the end of a connection until a later one has recorded what that has cost.
    pub absence: Mutex<Option<Absence>>,
    pub following: Arc<Following>,
    /// Which of the publisher's sessions this is.
    pub index: usize,
    pub statuses: SessionStatuses,
}

impl Session {
    pub async fn run(self) {
        if self.lease.unless_resigning(self.resume()).await.is_none() {
            return;
        }
        let show_qos = || {
            let has_qos_0 = !self.qos_0.is_empty();
            self.statuses.set_has_qos_0(self.index, has_qos_0);
        };
        tokio::select! {
            () = self.stay_connected() => {}
            never = self.qos_0.keep_stored(&self.core.store, show_qos) => match never {},
        }
    }

    /// Takes up what the lease's previous holder has left.
    async fn resume(&self) {
        let store = &self.core.store;
        let is_mine = |topic: &_| self.routes.carries(topic);
        self.qos_0.load(store, is_mine).await;
        let read = || store.leases().absence(&self.lease.fence, self.index);
        if let Some(absence) = retry_transient("reading a session's absence", read).await {
            *self.absence.lock() = Some(absence);
        } else if let Some(since) = self.lease.vacant_since {
            self.note_absence(since, AbsenceCause::Handover).await;
        }
    }

    async fn stay_connected(&self) {
        let mut backoff = Backoff::quick();
        while let Some(opened) = self.lease.unless_resigning(self.open()).await {
            let error = match opened {
                Err(error) => {
                    if self.absence().is_none() {
                        let now = Timestamp::now();
                        self.note_absence(now, AbsenceCause::Disconnected).await;
                    }
                    error
                }
                Ok(link) => {
                    let opened_at = Instant::now();
                    let Some(ended) = self.serve(link).await else {
                        return;
                    };
                    let since = ended.last_read_at;
                    let Some(error) = ended.error else {
                        return self.note_absence(since, AbsenceCause::Handover).await;
                    };
                    self.note_absence(since, AbsenceCause::Disconnected).await;
                    if opened_at.elapsed() >= STABLE_AFTER {
                        backoff.reset();
                    }
                    error
                }
            };
            self.following.disconnected();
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
        let identity = Identity {
            client_id: &self.client_id(),
            persistent: true,
        };
        open_link(&self.client, &self.broker, identity).await
    }

    /// Runs until the connection fails, or the lease is to be handed over. `None` if that comes
    /// before it has begun to read.
    async fn serve(&self, link: Link) -> Option<Ended> {
        if link.session_present {
            self.lease.unless_resigning(self.record_qos_0_gap()).await?;
        } else if let Some(absence) = self.absence() {
            self.note_absence(absence.since, AbsenceCause::SessionLost)
                .await;
        }
        let protocol = link.protocol();
        let (commands, inbox) = mpsc::channel(COMMANDS_QUEUED);
        let demand = Demand {
            core: &self.core,
            routes: &self.routes,
            qos_0: &self.qos_0,
            following: &self.following,
            commands,
        };
        let follow_demand = async {
            self.subscribe_again(&demand).await;
            self.statuses
                .set(self.index, SessionStatus::Connected { protocol });
            self.following.connected();
            demand.follow().await
        };
        let inlet = Inlet {
            core: &self.core,
            lease: &self.lease,
            publisher: &self.client.publisher,
            routes: &self.routes,
            qos_0: &self.qos_0,
            following: &self.following,
        };
        tokio::select! {
            ended = Connection::new(inlet, link).run(inbox) => Some(ended),
            never = follow_demand => match never {},
        }
    }

    /// A session that the broker has kept brings messages at once. So this comes before any is
    /// read, although reading otherwise does not wait for the topics to be loaded.
    async fn record_qos_0_gap(&self) {
        let Some(absence) = self.absence() else {
            return;
        };
        if self.qos_0.is_empty() || absence.cause == AbsenceCause::SessionLost {
            return;
        }
        let mut topics = self.subscribed_topics().await;
        topics.retain(|row| self.qos_0.contains(&row.topic));
        let gaps = self.gaps(absence);
        gaps.record_incident(Loss::Qos0, &topics);
        gaps.tell_subscribers(&topics).await;
    }

    /// FROST needs this on every connection, even if it has kept the session. It ends the absence.
    async fn subscribe_again(&self, demand: &Demand<'_>) {
        let topics = self.subscribed_topics().await;
        let Some(absence) = self.absence() else {
            return demand.subscribe_again(&topics).await;
        };
        let gaps = self.gaps(absence);
        let is_session_lost = absence.cause == AbsenceCause::SessionLost;
        if is_session_lost {
            gaps.record_incident(Loss::Session, &topics);
        }
        if absence.cause != AbsenceCause::Handover {
            gaps.record_unrepairable(&topics).await;
        }
        if is_session_lost {
            for some in topics.chunks(TOPICS_TO_A_GAP) {
                gaps.tell_subscribers(some).await;
                demand.subscribe_again(some).await;
            }
        } else {
            demand.subscribe_again(&topics).await;
        }
        *self.absence.lock() = None;
        let leases = self.core.store.leases();
        let clear = || leases.set_absence(&self.lease.fence, self.index, None);
        retry_transient("ending a session's absence", clear).await;
    }

    async fn subscribed_topics(&self) -> Vec<TopicRow> {
        let mut topics = self.routes.load().await;
        topics.retain(|row| row.status == TopicStatus::Subscribed);
        topics
    }

    fn gaps(&self, absence: Absence) -> Gaps<'_> {
        Gaps {
            core: &self.core,
            client: &self.client,
            following: &self.following,
            since: absence.since,
        }
    }

    fn absence(&self) -> Option<Absence> {
        *self.absence.lock()
    }

    /// One that has not been recorded yet goes on, with whichever cause may have lost more.
    async fn note_absence(&self, since: Timestamp, cause: AbsenceCause) {
        let known = self.absence();
        let mut absence = known.unwrap_or(Absence { since, cause });
        if absence.cause == AbsenceCause::Handover || cause == AbsenceCause::SessionLost {
            absence.cause = cause;
        }
        if known == Some(absence) {
            return;
        }
        *self.absence.lock() = Some(absence);
        let leases = self.core.store.leases();
        let store = leases.set_absence(&self.lease.fence, self.index, Some(absence));
        // If it fails, the lease's next holder still knows when this one was last heard of.
        let _ = timeout(STORE_ABSENCE_WITHIN, store).await;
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
}
