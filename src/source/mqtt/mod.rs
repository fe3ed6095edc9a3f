//! A publisher with an MQTT broker.
//!
//! A `session` lasts as long as the lease, and connects again whenever it has to. On each
//! `connection` two things run: messages are moved into the log, and `demand` keeps the broker
//! subscribed to the topics that are wanted.

mod connection;
mod demand;
mod gaps;
mod intake;
mod link;
mod negotiation;
mod qos;
mod routes;
mod session;
mod spellings;
mod status;
pub mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
pub use link::{Identity, LinkError};
pub use negotiation::open_link;
use parking_lot::Mutex;
use qos::Qos0Topics;
use routes::Routes;
use session::Session;
use status::SessionStatuses;

use super::backfill::{self, Backfill};
use super::interface::{Connection, OpenTopicError, Source};
use crate::cluster::{Lease, Signal};
use crate::core::Core;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::settings::Broker;
use crate::store::backfill::BackfillProgress;
use crate::store::leases::SourceStatus;
use crate::store::topics::{TopicRow, TopicStatus};

const SUBACK_WITHIN: Duration = Duration::from_secs(5);

pub struct MqttSource {
    core: Arc<Core>,
    client: Arc<PublisherClient>,
    broker: Broker,
}

impl Source for MqttSource {
    fn start(&self, lease: &Arc<Lease>) {
        let statuses = SessionStatuses::new(self.broker.connections);
        let publisher = &self.client.publisher;
        lease.spawn_until_resigning(statuses.report(&self.core, lease, publisher, &self.broker));

        let backfill = Backfill::new(&self.core, lease, &self.client);
        lease.spawn_until_resigning(Arc::clone(&backfill).run());

        for index in 0..self.broker.connections {
            let session = Session {
                core: Arc::clone(&self.core),
                lease: Arc::clone(lease),
                client: Arc::clone(&self.client),
                broker: self.broker.clone(),
                routes: Routes::new(&self.core, publisher, index, self.broker.connections),
                qos_0: Qos0Topics::default(),
                absence: Mutex::default(),
                backfill: Arc::clone(&backfill),
                index,
                statuses: statuses.clone(),
            };
            lease.spawn(session.run());
        }
    }

    fn open_topic<'s>(&'s self, row: &'s TopicRow) -> BoxFuture<'s, Result<(), OpenTopicError>> {
        Box::pin(async move {
            let mut row = row.clone();
            if row.status == TopicStatus::Wanted {
                let answer = tokio::time::timeout(SUBACK_WITHIN, self.answer_for(&row.topic));
                row = answer.await.map_err(|_| OpenTopicError::Unreachable)??;
            }
            if row.status != TopicStatus::Subscribed {
                return Err(OpenTopicError::Refused(row.refusal.unwrap_or_default()));
            }
            if row.backfill == BackfillProgress::default() {
                backfill::begin(&self.core, &self.client, &row.topic).await;
            }
            Ok(())
        })
    }

    fn connection(&self, status: Option<SourceStatus>) -> Connection {
        match status {
            Some(status) => Connection {
                connected: status.connected,
                since: Some(status.since),
                detail: status.detail,
                qos: Some(if status.has_qos_0 { 0 } else { 1 }),
            },
            None => Connection {
                connected: false,
                since: None,
                detail: "connecting".to_owned(),
                qos: None,
            },
        }
    }

    fn repair_limitation(&self, row: &TopicRow) -> Option<String> {
        backfill::limitation(&self.client, row)
    }
}

impl MqttSource {
    pub fn new(core: &Arc<Core>, client: &Arc<PublisherClient>, broker: &Broker) -> Self {
        Self {
            core: Arc::clone(core),
            client: Arc::clone(client),
            broker: broker.clone(),
        }
    }

    /// Waits until the node that holds the lease has stored the broker's answer.
    async fn answer_for(&self, topic: &TopicKey) -> Result<TopicRow, OpenTopicError> {
        let mut answers = self.core.signals.listen(Signal::TopicsAnswered);
        self.core.signals.raise(Signal::TopicsWanted);
        loop {
            match self.core.store.topics().get(topic).await? {
                None => return Err(OpenTopicError::Unreachable),
                Some(row) if row.status == TopicStatus::Wanted => answers.wait().await,
                Some(row) => return Ok(row),
            }
        }
    }
}
