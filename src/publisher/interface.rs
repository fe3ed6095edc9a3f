//! What every kind of source does.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::cluster::Lease;
use crate::model::time::Timestamp;
use crate::store::StoreError;
use crate::store::leases::SourceStatus;
use crate::store::topics::TopicRow;

pub trait Source: Send + Sync {
    /// Brings the publisher's events into the log for as long as this node holds the lease. Every
    /// append names the lease's fence.
    fn start(&self, lease: &Arc<Lease>);

    /// On any node: returns once the events of a topic that has just been asked for are flowing.
    fn open_topic<'s>(&'s self, topic: &'s TopicRow) -> BoxFuture<'s, Result<(), OpenTopicError>>;

    /// What to show of its connection, given what the lease's holder has stored.
    fn connection(&self, status: Option<SourceStatus>) -> Connection;
}

#[derive(Debug, thiserror::Error)]
pub enum OpenTopicError {
    #[error("the publisher's broker refused the topic: {0}")]
    Refused(String),
    /// Transient, like a failure of the store.
    #[error("the publisher's broker cannot be reached")]
    Unreachable,
    #[error("the topic cannot be polled: {0}")]
    CannotBePolled(String),
    /// Transient too.
    #[error("the publisher's API cannot be read")]
    ApiUnreachable,
    #[error("the feed cannot start: {0}")]
    FeedRefused(String),
    /// Transient too.
    #[error("the feed is waiting for the publisher's API or its broker")]
    FeedUnanswered,
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Connection {
    pub connected: bool,
    /// Since when it has been connected, or not.
    pub since: Option<Timestamp>,
    /// The protocol in use, or why there is no connection.
    pub detail: String,
    /// The lowest at which any topic comes from its broker.
    pub qos: Option<u8>,
}
