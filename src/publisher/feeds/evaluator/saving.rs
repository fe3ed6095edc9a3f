//! What an evaluator commits.
//!
//! Events go into one commit with all that the feed then remembers, so that a restart neither
//! repeats nor skips any. For most feeds that is only the cursor, and an event that refers to an
//! Observation already shows that the feed has got that far. Such events are committed alone, which
//! spares a busy hub a second row for each, and the header follows every few seconds.

use std::fmt::Display;

use serde_json::json;
use tokio::time::Instant;

use super::Evaluator;
use crate::model::event::NewEvent;
use crate::model::reference::Reference;
use crate::model::time::Timestamp;
use crate::publisher::admission::SLOW_ANSWER;
use crate::publisher::feed_queries::Header;
use crate::publisher::feeds::attempts::Attempts;
use crate::publisher::feeds::directory::Directory;
use crate::publisher::feeds::members::Members;
use crate::store::feeds::{self, EMPTY_STATE, FeedState, HEADER, MEMBERS};
use crate::store::retry_transient;
use crate::store::source_progress::SourceProgress;
use tokio::time::timeout;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Saving {
    WhatHasChanged,
    /// That too.
    Membership,
}

impl Evaluator {
    /// The feed waits for the publisher, since going on without its answer would lose events.
    pub(super) async fn wait_after(&mut self, error: impl Display, attempts: &mut Attempts) {
        self.save_problem(error).await;
        attempts.wait_after_failure().await;
        self.clock.interrupt(Timestamp::now());
    }

    /// Also tells the status URL if the answer is slow to come.
    pub(super) async fn answer_to<T>(&mut self, asking: impl Future<Output = T>) -> T {
        let mut asking = Box::pin(asking);
        if let Ok(answer) = timeout(SLOW_ANSWER, &mut asking).await {
            return answer;
        }
        if self.saved.as_ref().is_some_and(|it| it.problem.is_some()) {
            return asking.await;
        }
        tokio::join!(asking, self.save_problem("it has not yet answered")).0
    }

    /// Only the reason is stored, as the rules may be halfway through a page.
    async fn save_problem(&mut self, error: impl Display) {
        let problem = Some(format!("it is waiting for the publisher: {error}"));
        if let Some(saved) = self.saved.as_mut().filter(|it| it.problem != problem) {
            saved.problem = problem;
            let progress = feeds::save(&self.topic, &[header_state(saved)]);
            self.append(Vec::new(), Some(progress)).await;
        }
    }

    pub async fn commit(&mut self, events: Vec<NewEvent>) {
        let saved = self.saved.as_ref();
        let has_only_moved_on = !self.rules.has_changed()
            && !self.has_unstored_members()
            && saved.is_some_and(|it| self.header.only_moves_on_from(it));
        match events.last() {
            None if has_only_moved_on => self.save_header().await,
            Some(last) if has_only_moved_on && Reference::of(last).is_some() => {
                self.append(events, None).await;
            }
            _ => {
                self.commit_with_states(events, Saving::WhatHasChanged)
                    .await
            }
        }
    }

    async fn save_header(&mut self) {
        self.saved_at = Instant::now();
        if self.saved.as_ref() == Some(&self.header) {
            return;
        }
        let Directory { core, lease, .. } = &*self.directory;
        let json = header_state(&self.header).state;
        let feeds = core.store.feeds();
        let update = || feeds.update_header(&lease.fence, &self.topic, &json);
        retry_transient("storing a feed's progress", update).await;
        self.saved = Some(self.header.clone());
    }

    pub(super) async fn commit_with_states(
        &mut self,
        mut events: Vec<NewEvent>,
        mut saving: Saving,
    ) {
        self.saved_at = Instant::now();
        let mut states = vec![header_state(&self.header)];
        for (stream, state) in self.rules.take_changed() {
            states.push(FeedState {
                name: stream.to_string(),
                state: json!(state).to_string(),
            });
        }
        let members = self.members.as_mut().filter(|_| self.feed.is_plain());
        if let Some(membership) = members.and_then(Members::take_changed) {
            events.extend(Box::pin(self.announce(membership)).await);
            saving = Saving::Membership;
        }
        if saving == Saving::Membership {
            states.push(FeedState {
                name: MEMBERS.to_owned(),
                state: json!(self.mirroring.stored).to_string(),
            });
        }
        let progress = feeds::save(&self.topic, &states);
        self.append(events, Some(progress)).await;
        self.saved = Some(self.header.clone());
        if states.iter().any(|it| it.state == EMPTY_STATE) {
            let feeds = self.directory.core.store.feeds();
            let drop_empty = || feeds.drop_empty_states(&self.topic);
            retry_transient("forgetting Datastreams", drop_empty).await;
        }
    }

    /// It does not return if the lease is lost, since this work is then about to be dropped.
    async fn append(&self, events: Vec<NewEvent>, progress: Option<SourceProgress>) {
        let Directory { core, lease, .. } = &*self.directory;
        let count = events.len();
        let appended = core.log.append_from(&lease.fence, events, progress).await;
        if appended.is_err() {
            return std::future::pending().await;
        }
        core.metrics.feed_events.inc_by(count as u64);
    }
}

fn header_state(header: &Header) -> FeedState {
    FeedState {
        name: HEADER.to_owned(),
        state: json!(header).to_string(),
    }
}
