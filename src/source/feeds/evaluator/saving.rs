//! What an evaluator commits.

use serde_json::json;
use tokio::time::Instant;

use super::Evaluator;
use crate::feed::Header;
use crate::model::event::NewEvent;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::ApiError;
use crate::source::feeds::attempts::Attempts;
use crate::source::feeds::directory::Directory;
use crate::store::feeds::{self, FeedState, HEADER};

impl Evaluator {
    /// The feed waits for the publisher, since going on without its answer would lose events. Only
    /// the reason is stored, as the rules may be halfway through a page.
    pub(super) async fn wait_after(&mut self, error: &ApiError, attempts: &mut Attempts) {
        let problem = Some(format!("it is waiting for the publisher: {error}"));
        if let Some(saved) = self.saved.as_mut().filter(|it| it.problem != problem) {
            saved.problem = problem;
            let states = [header_state(saved)];
            self.append(Vec::new(), &states).await;
        }
        attempts.wait_after_failure().await;
        self.clock.interrupt(Timestamp::now());
    }

    /// The events go into one commit with all that the feed then remembers.
    pub async fn commit(&mut self, events: Vec<NewEvent>) {
        self.saved_at = Instant::now();
        let is_saved = self.saved.as_ref() == Some(&self.header) && !self.rules.has_changed();
        if is_saved && events.is_empty() {
            return;
        }
        let mut states = vec![header_state(&self.header)];
        for (stream, state) in self.rules.take_changed() {
            states.push(FeedState {
                name: stream.to_string(),
                state: json!(state).to_string(),
            });
        }
        self.append(events, &states).await;
        self.saved = Some(self.header.clone());
    }

    /// It does not return if the lease is lost, since this work is then about to be dropped.
    async fn append(&self, events: Vec<NewEvent>, states: &[FeedState]) {
        let Directory { core, lease, .. } = &*self.directory;
        let count = events.len();
        let progress = Some(feeds::save(&self.topic, states));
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
