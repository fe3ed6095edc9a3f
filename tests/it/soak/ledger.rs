//! What the soak knows apart from the subscribers: what the log has held, and which repeats the
//! faults so far can explain.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::time::Instant;

use crate::support::*;

/// A reason why events may be delivered again.
pub struct Excuse {
    /// `None` for all of them.
    pub subscriber: Option<usize>,
    /// It covers only the events that arrived in this time, and that lie after this position.
    pub window: RangeInclusive<Instant>,
    pub after: u64,
    /// How often each may come again.
    pub times: usize,
}

#[derive(Default)]
pub struct Ledger {
    /// The broker has acknowledged every event before this one.
    pub published: u64,
    /// By event. It has several if the broker sent it again. Those that were trimmed or lost stay.
    positions: BTreeMap<u64, Vec<u64>>,
    read_through: u64,
    pub excuses: Vec<Excuse>,
    /// For each fault that can break the MQTT session, the events that may have awaited a PUBACK.
    pub unacknowledged: Vec<Range<u64>>,
    /// The first event that was not yet stored, at the start of each round.
    pub backlogs: Vec<u64>,
}

/// One of the soak's events in the log.
pub struct Stored {
    pub position: u64,
    pub n: u64,
}

/// Leaves out the neighbour's events and the hub's own.
pub async fn stored_after(world: &World, position: u64) -> Vec<Stored> {
    let mut stored = Vec::new();
    let logged = world.logged_after(position).await;
    for logged in logged.iter().filter(|it| it.payload.len() < 40) {
        let event: Value = serde_json::from_slice(&logged.payload).unwrap();
        if let Some(n) = event["n"].as_u64() {
            let position = logged.position;
            stored.push(Stored { position, n });
        }
    }
    stored
}

impl Ledger {
    /// Call this before anything takes events out of the log.
    pub async fn read_log(&mut self, world: &World) {
        for Stored { position, n } in stored_after(world, self.read_through).await {
            let positions = self.positions.entry(n).or_default();
            if !positions.contains(&position) {
                positions.push(position);
            }
            self.read_through = position;
        }
    }

    /// After a failover. A node that saw none of the lost events may use their positions again,
    /// until another has recorded the loss.
    pub fn read_from_the_start_again(&mut self) {
        self.read_through = 0;
    }

    pub async fn wait_until_all_is_stored(&mut self, world: &World) {
        until("every published event has been stored", async || {
            self.read_log(world).await;
            self.first_not_stored() == self.published
        })
        .await;
    }

    pub fn first_not_stored(&self) -> u64 {
        let missing = (0..self.published).find(|n| !self.positions.contains_key(n));
        missing.unwrap_or(self.published)
    }

    pub fn positions_of(&self, n: u64) -> &[u64] {
        &self.positions[&n]
    }

    /// How often the broker may have sent this event again.
    pub fn resends_allowed(&self, n: u64) -> usize {
        let ranges = self.unacknowledged.iter();
        ranges.filter(|events| events.contains(&n)).count()
    }

    /// How often one copy of an event, which arrived at these times, may have been repeated.
    pub fn repeats_allowed(&self, subscriber: usize, n: u64, arrivals: &[Instant]) -> usize {
        let mut allowed = 0;
        for excuse in &self.excuses {
            let is_concerned = excuse.subscriber.is_none_or(|only| only == subscriber);
            let is_after = self.positions_of(n).iter().any(|at| *at > excuse.after);
            let is_in_window = arrivals.iter().any(|at| excuse.window.contains(at));
            if is_concerned && is_after && is_in_window {
                allowed += excuse.times;
            }
        }
        allowed
    }
}
