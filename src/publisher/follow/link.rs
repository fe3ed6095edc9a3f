//! What the hub knows of its link to the broker.

use std::time::{Duration, Instant};

use crate::model::event::Position;
use crate::model::sent::Outage;
use crate::model::time::Timestamp;

/// For this long after an outage, a message may be from the broker's queue.
const BACKLOG_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Link {
    pub connected_at: Option<Timestamp>,
    heard_at: Option<Timestamp>,
    /// The log's head when the link was lost.
    lost_after: Option<Position>,
    last_outage: Option<(Outage, Instant)>,
}

impl Link {
    /// Returns the outage during which the broker may have queued the message.
    pub fn note_message(
        &mut self,
        now: Timestamp,
        head: impl FnOnce() -> Position,
    ) -> Option<Outage> {
        self.heard_at = Some(now);
        self.end_outage(head);
        self.last_outage
            .take_if(|(_, ended_at)| ended_at.elapsed() >= BACKLOG_FOR);
        Some(self.last_outage?.0)
    }

    pub fn note_connected(&mut self, head: Position) {
        self.connected_at = Some(Timestamp::now());
        self.end_outage(|| head);
    }

    pub fn note_lost(&mut self, head: Position) {
        if self.connected_at.take().is_some() {
            self.lost_after = Some(head);
        }
    }

    fn end_outage(&mut self, head: impl FnOnce() -> Position) {
        if let Some(after) = self.lost_after.take() {
            let through = head();
            self.last_outage = Some((Outage { after, through }, Instant::now()));
        }
    }

    /// `None` without a connection.
    pub fn quiet_since(&self) -> Option<Timestamp> {
        self.connected_at.and(self.connected_at.max(self.heard_at))
    }
}
