//! Brings what other nodes have appended into this node's tail.

use std::sync::Arc;

use super::selector::Span;
use super::shared::Shared;
use super::tail::Extended;
use crate::cluster::{Signal, Signals};
use crate::model::event::Position;
use crate::store::{self, retry_transient};

/// Further behind than this, readers do better to catch up by topic.
const MAX_BEHIND: u64 = 100_000;
const EVENTS_AT_ONCE: usize = 2000;

pub struct Follower {
    pub shared: Arc<Shared>,
    pub signals: Arc<Signals>,
}

impl Follower {
    pub async fn run(&self) {
        let shared = &self.shared;
        let mut signal = self.signals.listen(Signal::Events);
        loop {
            signal.wait().await;
            let known_head = shared.tail.head();
            let read_latest = || shared.tables().latest_commit();
            let latest = retry_transient("following the log", read_latest).await;
            if latest.head < known_head {
                shared.store.continuity().declare_broken();
                continue;
            }
            shared.historian.note(latest);
            retry_transient("following the log", || self.follow_to(latest.head)).await;
        }
    }

    async fn follow_to(&self, head: Position) -> store::Result<()> {
        let shared = &self.shared;
        while let after = shared.tail.head()
            && after < head
        {
            let span = Span {
                after,
                through: head,
            };
            let mut events = Vec::new();
            if span.len() <= MAX_BEHIND {
                events = shared.tables().all_events(span, EVENTS_AT_ONCE).await?;
            }
            let is_empty = events.is_empty();
            let events = events.into_iter().map(|event| shared.charged(event));
            if is_empty || shared.tail.extend(events) == Extended::EarlierMissing {
                self.cross_hole(head).await?;
            }
        }
        Ok(())
    }

    /// The next position has a note on missed events, or has been trimmed, or was lost in a
    /// failover. Only for a note can the tail keep its events.
    async fn cross_hole(&self, head: Position) -> store::Result<()> {
        let shared = &self.shared;
        shared.read_missed().await?;
        let next = shared.tail.head().next();
        if let Some(note) = shared.missed.at(next) {
            shared.tail.pass(next, |selector| note.concerns(selector));
        } else {
            shared.losses.set(shared.tables().losses().await?);
            shared.tail.skip_to(head);
        }
        Ok(())
    }
}
