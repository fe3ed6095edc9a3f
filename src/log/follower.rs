//! Brings what other nodes have appended into this node's tail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::limit::ReadLimit;
use super::selector::Span;
use super::shared::Shared;
use super::tail::Extended;
use crate::cluster::{Signal, Signals};
use crate::model::event::Position;
use crate::store::{self, retry_transient};

/// Further behind than this, readers do better to catch up by topic.
const MAX_BEHIND: u64 = 100_000;
const EVENTS_AT_ONCE: usize = 2000;

const LOOK_AT_START_EVERY: Duration = Duration::from_secs(2);

pub struct Follower {
    pub shared: Arc<Shared>,
    pub signals: Arc<Signals>,
}

impl Follower {
    pub async fn run(&self) {
        let shared = &self.shared;
        let mut signal = self.signals.listen(Signal::Events);
        let mut looked_at_start = Instant::now();
        loop {
            signal.wait().await;
            // Another node may have trimmed.
            if shared.store.is_shared() && looked_at_start.elapsed() >= LOOK_AT_START_EVERY {
                looked_at_start = Instant::now();
                if let Ok(start) = shared.tables().start().await {
                    shared.forget_through(start);
                }
            }
            let known_head = shared.tail.head();
            let read_latest = || shared.tables().latest_commit();
            let latest = retry_transient("following the log", read_latest).await;
            if latest.head < known_head {
                shared.store.continuity().declare_broken();
                continue;
            }
            shared.recorder.note(latest);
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
            if span.len() > MAX_BEHIND {
                shared.read_timeline().await?;
            }
            let stretches = shared.timeline.stretches(span);
            if stretches.iter().map(|it| it.len()).sum::<u64>() <= MAX_BEHIND {
                // This is live work, and must not queue behind readers that are catching up.
                let lane = &shared.store.lanes.read;
                let limit = ReadLimit::events(EVENTS_AT_ONCE);
                events = shared.tables().scan(span, limit, lane).await?.events;
            }
            let is_empty = events.is_empty();
            let events = events.into_iter().map(|event| shared.charged(event));
            if is_empty || shared.tail.extend(events) == Extended::EarlierMissing {
                self.cross_hole(head).await?;
            }
        }
        Ok(())
    }

    /// The next position has a note on missed events, was skipped by a node that started, has been
    /// trimmed or damaged, or was lost. Only for the first two can the tail keep its events.
    async fn cross_hole(&self, head: Position) -> store::Result<()> {
        let shared = &self.shared;
        shared.read_missed().await?;
        let after = shared.tail.head();
        if let Some(note) = shared.missed.at(after.next()) {
            let through = after.next();
            shared
                .tail
                .pass(Span { after, through }, |it| note.concerns(it));
            return Ok(());
        }
        shared.read_timeline().await?;
        shared.losses.set(shared.tables().losses().await?);
        match shared.timeline.hole_at(after.next()) {
            Some(hole) if shared.losses.end() <= after => {
                let through = hole.last;
                shared.tail.pass(Span { after, through }, |_| false);
            }
            _ => shared.tail.skip_to(head),
        }
        Ok(())
    }
}
