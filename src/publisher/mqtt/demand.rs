//! Keeps one connection subscribed to the topics that are needed, and to no others.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::connection::{Answer, Command};
use super::qos::Qos0Topics;
use super::routes::Routes;
use crate::cluster::Signal;
use crate::core::Core;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::follow::Following;
use crate::sensorthings::follow::Beginning;
use crate::store::topics::{TopicRow, TopicStatus};
use crate::store::unused_topics::CheckCursor;
use crate::store::{self, retry_transient};

/// FROST's broker has a short queue of commands for each session.
const SUBSCRIBES_AT_ONCE: usize = 16;
const RESUBSCRIBES_AT_ONCE: usize = 500;
/// The topics among these share the requests for their start.
const ANSWERS_STORED_AT_ONCE: usize = 500;
const DROP_UNUSED_EVERY: Duration = Duration::from_secs(3);
const RETRY_REFUSED_EVERY: Duration = Duration::from_secs(30);

pub struct Demand<'s> {
    pub core: &'s Core,
    pub routes: &'s Routes,
    pub qos_0: &'s Qos0Topics,
    pub following: &'s Arc<Following>,
    pub commands: mpsc::Sender<Command>,
}

impl Demand<'_> {
    pub async fn follow(&self) -> Infallible {
        let retry_every = RETRY_REFUSED_EVERY.min(self.core.settings.limits.verify_for);
        let mut signal = self.core.signals.listen(Signal::TopicsWanted);
        let mut dropped_at = Instant::now();
        let mut retried_at = Instant::now();
        // Set during a pass for unused topics, whose steps take turns with the wanted ones.
        let mut pass = None;
        loop {
            if retried_at.elapsed() >= retry_every {
                retried_at = Instant::now();
                self.subscribe_to_open(&[TopicStatus::Wanted, TopicStatus::Refused])
                    .await;
            } else {
                self.subscribe_to_open(&[TopicStatus::Wanted]).await;
            }
            if pass.is_none() && dropped_at.elapsed() >= DROP_UNUSED_EVERY {
                pass = Some(CheckCursor::default());
            }
            if let Some(cursor) = pass {
                pass = retry_transient("dropping unused topics", || self.drop_unused(cursor)).await;
                dropped_at = Instant::now();
            }
            if pass.is_none() {
                signal.wait().await;
            }
        }
    }

    /// With many topics this takes long, so newly wanted ones are served in between.
    pub async fn subscribe_again(&self, topics: &[TopicRow]) {
        for (index, rows) in topics.chunks(RESUBSCRIBES_AT_ONCE).enumerate() {
            if index > 0 {
                self.subscribe_to_open(&[TopicStatus::Wanted]).await;
            }
            self.subscribe(rows).await;
        }
    }

    /// Subscribes to this session's topics that have one of these statuses.
    async fn subscribe_to_open(&self, statuses: &[TopicStatus]) {
        let store = self.core.store.topics();
        let mut rows = retry_transient("reading wanted topics", || store.unsubscribed()).await;
        rows.retain(|row| statuses.contains(&row.status) && self.routes.carries(&row.topic));
        self.subscribe(&rows).await;
        for row in rows.iter().filter(|row| row.refused_at.is_some()) {
            let deny = || self.deny_if_long_refused(&row.topic);
            retry_transient("ending subscriptions to a refused topic", deny).await;
        }
    }

    /// Subscribes to each topic, and stores the broker's answers.
    async fn subscribe(&self, rows: &[TopicRow]) {
        for rows in rows.chunks(ANSWERS_STORED_AT_ONCE) {
            let topics: Vec<_> = rows.iter().map(|row| row.topic.clone()).collect();
            let answers = stream::iter(topics)
                .map(|topic| self.ask(topic))
                .buffered(SUBSCRIBES_AT_ONCE)
                .zip(stream::iter(rows));
            let mut answers = std::pin::pin!(answers);
            let mut granted = Vec::new();
            while let Some((answer, row)) = answers.next().await {
                match answer {
                    Answer::Granted => granted.push(row.clone()),
                    Answer::Refused(refusal) => self.mark_refused(&row.topic, &refusal).await,
                }
            }
            self.mark_subscribed(&granted).await;
        }
    }

    async fn mark_refused(&self, topic: &TopicKey, refusal: &str) {
        // Another spelling of its query may yet be granted.
        self.routes.spellings.remove(topic);
        tracing::warn!(
            topic = topic.as_str(),
            refusal,
            "the broker refused a topic"
        );
        let mark = || self.core.store.topics().mark_refused(topic, refusal);
        retry_transient("noting a refused topic", mark).await;
        self.core.signals.raise(Signal::TopicsAnswered);
    }

    /// A topic stays wanted until the follower has its start, so that nothing stored after its
    /// subscriber's confirmation can pass for old. If the API fails, the broker's events are still
    /// worth having.
    async fn mark_subscribed(&self, granted: &[TopicRow]) {
        if granted
            .iter()
            .all(|row| row.status == TopicStatus::Subscribed)
        {
            return self.following.adopt_all(granted).await;
        }
        let mut flowing = Vec::new();
        for (row, beginning) in granted.iter().zip(self.following.begin(granted).await) {
            if !matches!(beginning, Beginning::Pending) {
                flowing.push(row.topic.clone());
            }
        }
        let mark = || self.core.store.topics().mark_subscribed(&flowing);
        retry_transient("noting subscribed topics", mark).await;
        self.core.signals.raise(Signal::TopicsAnswered);
    }

    async fn ask(&self, topic: TopicKey) -> Answer {
        if self.routes.ends_connections(&topic) {
            let refusal = "it drops the connection when asked for this topic";
            return Answer::Refused(refusal.to_owned());
        }
        self.routes.add(&topic);
        let (reply, answer) = oneshot::channel();
        let _ = self
            .commands
            .send(Command::Subscribe(topic.clone(), reply))
            .await;
        match answer.await {
            Ok(answer) => answer,
            // The connection is ending, and this future with it.
            Err(_) => std::future::pending().await,
        }
    }

    /// A subscription whose events cannot flow is denied, but not over a brief refusal.
    async fn deny_if_long_refused(&self, topic: &TopicKey) -> store::Result<()> {
        let store = &self.core.store;
        if let Some(row) = store.topics().get(topic).await?
            && let (Some(refusal), Some(refused_at)) = (row.refusal, row.refused_at)
            && Timestamp::now().since(refused_at) >= self.core.settings.limits.verify_for
        {
            let reason = format!("the publisher's broker no longer grants this topic: {refusal}");
            for subscription in store.subscriptions().to_topic(topic).await? {
                self.core.deny(&subscription, &reason).await?;
            }
        }
        Ok(())
    }

    /// Returns where the pass goes on.
    async fn drop_unused(&self, after: CheckCursor) -> store::Result<Option<CheckCursor>> {
        let is_mine = |topic: &TopicKey| self.routes.carries(topic);
        let dropped = self.core.store.topics().drop_unused(after, is_mine).await?;
        for topic in dropped.topics {
            self.qos_0.forget(&topic);
            self.following.forget(&topic).await;
            if let Some(spelling) = self.routes.remove(&topic) {
                let _ = self.commands.send(Command::Unsubscribe(spelling)).await;
            }
        }
        Ok(dropped.next)
    }
}
