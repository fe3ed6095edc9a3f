//! All that the hub reads from a publisher: its events, its past and its word on access.
//!
//! Each way by which events reach the log is a `Source`.

pub mod admission;
mod answer;
pub mod feed_queries;
mod feeds;
pub mod follow;
pub mod history;
mod interface;
pub mod landing_page;
pub mod mqtt;
mod ping;
mod poll;
mod schemas;
pub mod validation;

use std::collections::HashMap;
use std::sync::Arc;

use answer::Answer;
pub use interface::{Connection, OpenTopicError, Source};

use crate::cluster::{Duty, PUBLISHER_LEASES};
use crate::core::Core;
use crate::model::topic::TopicKey;
use crate::settings::{Publisher, PublisherId, PublisherKind};
use crate::store;
use crate::store::topics::TopicRow;

/// The source of each publisher in the settings.
pub struct Sources {
    core: Arc<Core>,
    by_publisher: HashMap<PublisherId, Box<dyn Source>>,
}

pub struct PublisherConnection {
    pub publisher: Arc<Publisher>,
    pub connection: Connection,
}

impl Sources {
    pub fn new(core: &Arc<Core>) -> Self {
        let mut by_publisher = HashMap::new();
        for client in &core.publishers {
            let source: Box<dyn Source> = match &client.publisher.broker {
                Some(broker) => Box::new(mqtt::MqttSource::new(core, client, broker)),
                None if client.publisher.kind == PublisherKind::Poll => {
                    Box::new(poll::PollSource::new(core, client))
                }
                None => Box::new(ping::PingSource::new(core, client)),
            };
            by_publisher.insert(client.publisher.id, source);
        }
        Self {
            core: Arc::clone(core),
            by_publisher,
        }
    }

    pub fn of_publisher(&self, id: PublisherId) -> &dyn Source {
        self.by_publisher[&id].as_ref()
    }

    /// `None` for a hosted topic, and for one whose publisher has left the settings.
    pub fn of_topic(&self, topic: &TopicKey) -> Option<&dyn Source> {
        let publisher = self.core.settings.publishers.of(topic)?;
        Some(self.of_publisher(publisher.id))
    }

    /// On any node: returns once the feed's evaluator has started.
    pub async fn open_feed(&self, row: &TopicRow) -> Result<(), OpenTopicError> {
        match answer::wait_for(&self.core, row).await? {
            Answer::Subscribed => Ok(()),
            Answer::Refused(reason) => Err(OpenTopicError::FeedRefused(reason)),
            Answer::Missing => Err(OpenTopicError::FeedUnanswered),
        }
    }

    /// In the order of the settings, whichever node holds each.
    pub async fn connections(&self) -> store::Result<Vec<PublisherConnection>> {
        let mut leases = self.core.store.leases().named(PUBLISHER_LEASES).await?;
        leases.retain(|lease| lease.holder.is_some());
        let mut connections = Vec::new();
        for publisher in self.core.settings.publishers.iter() {
            let name = Duty::Publisher(Arc::clone(publisher)).lease_name();
            let lease = leases.iter().find(|lease| lease.fence.name == name);
            let status = lease.and_then(|lease| lease.source_status.clone());
            connections.push(PublisherConnection {
                publisher: Arc::clone(publisher),
                connection: self.of_publisher(publisher.id).connection(status),
            });
        }
        Ok(connections)
    }
}
