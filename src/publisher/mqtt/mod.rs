//! A publisher with an MQTT broker.
//!
//! A `session` lasts as long as the lease, and connects again whenever it has to. On each
//! `connection` two things run: messages are moved into the log, and `demand` keeps the broker
//! subscribed to the topics that are wanted.

mod connection;
mod demand;
mod gaps;
mod held;
mod intake;
mod link;
mod negotiation;
mod qos;
mod retained;
mod routes;
mod session;
mod spellings;
mod status;
pub mod wire;

use std::sync::Arc;

use futures_util::future::BoxFuture;
pub use link::{Identity, Link, LinkError};
pub use negotiation::open_link;
use parking_lot::Mutex;
use qos::Qos0Topics;
use routes::Routes;
use session::Session;
use status::SessionStatuses;

use super::answer::{self, Answer};
use super::feeds;
use super::follow::Following;
use super::interface::{Connection, OpenTopicError, Source};
use crate::cluster::Lease;
use crate::core::Core;
use crate::outbound::PublisherClient;
use crate::settings::Broker;
use crate::store::leases::SourceStatus;
use crate::store::topics::TopicRow;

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

        let following = Following::start(&self.core, lease, &self.client);
        feeds::start(&self.core, lease, &self.client, &following);

        for index in 0..self.broker.connections {
            let session = Session {
                core: Arc::clone(&self.core),
                lease: Arc::clone(lease),
                client: Arc::clone(&self.client),
                broker: self.broker.clone(),
                routes: Routes::new(&self.core, publisher, index, self.broker.connections),
                qos_0: Qos0Topics::default(),
                absence: Mutex::default(),
                following: Arc::clone(&following),
                index,
                statuses: statuses.clone(),
            };
            lease.spawn(session.run());
        }
    }

    fn open_topic<'s>(&'s self, row: &'s TopicRow) -> BoxFuture<'s, Result<(), OpenTopicError>> {
        Box::pin(async move {
            match answer::wait_for(&self.core, row).await? {
                Answer::Subscribed => Ok(()),
                Answer::Refused(reason) => Err(OpenTopicError::Refused(reason)),
                Answer::Missing => Err(OpenTopicError::Unreachable),
            }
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
}

impl MqttSource {
    pub fn new(core: &Arc<Core>, client: &Arc<PublisherClient>, broker: &Broker) -> Self {
        Self {
            core: Arc::clone(core),
            client: Arc::clone(client),
            broker: broker.clone(),
        }
    }
}
