//! A SensorThings server without MQTT. The follower brings all of its events.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::answer::{self, Answer};
use super::feeds;
use super::follow::Following;
use super::interface::{Connection, OpenTopicError, Source};
use crate::cluster::{Lease, Signal};
use crate::core::Core;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::sensorthings::follow::Beginning;
use crate::store::leases::SourceStatus;
use crate::store::topics::{TopicRow, TopicStatus};
use crate::store::unused_topics::CheckCursor;
use crate::store::{self, retry_transient};

const POLLING: &str = "polls its API";

#[derive(Clone)]
pub struct PollSource {
    core: Arc<Core>,
    client: Arc<PublisherClient>,
}

impl Source for PollSource {
    fn start(&self, lease: &Arc<Lease>) {
        let following = Following::start(&self.core, lease, &self.client);
        feeds::start(&self.core, lease, &self.client, &following);
        lease.spawn_until_resigning(self.clone().follow_demand(Arc::clone(lease), following));
    }

    fn open_topic<'s>(&'s self, row: &'s TopicRow) -> BoxFuture<'s, Result<(), OpenTopicError>> {
        Box::pin(async move {
            match answer::wait_for(&self.core, row).await? {
                Answer::Subscribed => Ok(()),
                Answer::Refused(reason) => Err(OpenTopicError::CannotBePolled(reason)),
                Answer::Missing => Err(OpenTopicError::ApiUnreachable),
            }
        })
    }

    fn connection(&self, status: Option<SourceStatus>) -> Connection {
        Connection {
            connected: status.as_ref().is_some_and(|status| status.connected),
            since: status.as_ref().map(|status| status.since),
            detail: status.map_or("starting".to_owned(), |status| status.detail),
            qos: None,
        }
    }
}

impl PollSource {
    pub fn new(core: &Arc<Core>, client: &Arc<PublisherClient>) -> Self {
        Self {
            core: Arc::clone(core),
            client: Arc::clone(client),
        }
    }

    async fn follow_demand(self, lease: Arc<Lease>, following: Arc<Following>) {
        let leases = self.core.store.leases();
        let mut signal = self.core.signals.listen(Signal::TopicsWanted);
        let mut reported = None;
        loop {
            let status = status(following.problem(), reported.as_ref());
            let report = || leases.set_source_status(&lease.fence, &status);
            retry_transient("reporting on a publisher", report).await;
            reported = Some(status);
            retry_transient("taking up topics", || self.take_up_wanted(&following)).await;
            retry_transient("dropping unused topics", || self.drop_unused(&following)).await;
            signal.wait().await;
        }
    }

    fn is_mine(&self, topic: &TopicKey) -> bool {
        self.core.is_topic_of(topic, &self.client.publisher)
    }

    /// Nothing else would bring a topic's events, so one that cannot start is not subscribed.
    async fn take_up_wanted(&self, following: &Arc<Following>) -> store::Result<()> {
        let topics = self.core.store.topics();
        let mut rows = topics.unsubscribed().await?;
        rows.retain(|row| row.status == TopicStatus::Wanted && self.is_mine(&row.topic));
        if rows.is_empty() {
            return Ok(());
        }
        let mut started = Vec::new();
        for (row, beginning) in rows.iter().zip(following.begin(&rows).await) {
            match beginning {
                Beginning::Started => started.push(row.topic.clone()),
                Beginning::Failed(problem) if problem.is_permanent => {
                    topics.mark_refused(&row.topic, &problem.reason).await?;
                    following.forget(&row.topic).await;
                }
                Beginning::Failed(_) | Beginning::Pending => {}
            }
        }
        topics.mark_subscribed(&started).await?;
        self.core.signals.raise(Signal::TopicsAnswered);
        Ok(())
    }

    async fn drop_unused(&self, following: &Following) -> store::Result<()> {
        let topics = self.core.store.topics();
        let mut pass = Some(CheckCursor::default());
        while let Some(cursor) = pass {
            let dropped = topics.drop_unused(cursor, |it| self.is_mine(it)).await?;
            for topic in &dropped.topics {
                following.forget(topic).await;
            }
            pass = dropped.next;
        }
        Ok(())
    }
}

fn status(problem: Option<String>, last: Option<&SourceStatus>) -> SourceStatus {
    let connected = problem.is_none();
    SourceStatus {
        connected,
        since: match last {
            Some(last) if last.connected == connected => last.since,
            _ => Timestamp::now(),
        },
        detail: problem.unwrap_or_else(|| POLLING.to_owned()),
        has_qos_0: false,
    }
}
