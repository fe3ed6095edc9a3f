//! Keeps the hub's own requests from filling a publisher's database with queries.
//!
//! While a table is locked, each request for it takes one of FROST's 20 connections, and keeps that
//! after the hub has given up. So a request stays open until it ends, and counts for that long.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::outbound::publisher::TIMEOUT;

/// With so many overdue for one entity set, further ones are not sent.
const MOST_OVERDUE: usize = 3;
/// Except for one in this time, in case the others only hang in the network.
const TRIES_EVERY: Duration = Duration::from_secs(120);

/// When each request began, by its entity set, oldest first.
#[derive(Default)]
pub struct Unanswered(HashMap<String, Requests>);

#[derive(Default)]
struct Requests {
    began_at: Vec<Instant>,
    /// When the latest that has ended began. Those before it hang for reasons of their own.
    overtaken_at: Option<Instant>,
}

impl Unanswered {
    /// False if it must not be sent.
    pub fn start(&mut self, set: &str, now: Instant) -> bool {
        let requests = self.0.entry(set.to_owned()).or_default();
        let overdue = requests.began_at.iter().filter(|it| now - **it >= TIMEOUT);
        let (all, since_overtaken) = (
            overdue.clone().count(),
            overdue
                .filter(|it| Some(**it) > requests.overtaken_at)
                .count(),
        );
        let is_blocked =
            since_overtaken >= MOST_OVERDUE || (since_overtaken > 0 && all >= 2 * MOST_OVERDUE);
        if is_blocked
            && requests
                .began_at
                .last()
                .is_some_and(|last| now - *last < TRIES_EVERY)
        {
            return false;
        }
        requests.began_at.push(now);
        true
    }

    pub fn end(&mut self, set: &str, began_at: Instant) {
        let Some(requests) = self.0.get_mut(set) else {
            return;
        };
        if let Some(place) = requests.began_at.iter().position(|it| *it == began_at) {
            requests.began_at.remove(place);
        }
        requests.overtaken_at = requests.overtaken_at.max(Some(began_at));
        if requests.began_at.is_empty() {
            self.0.remove(set);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locked_table_gets_a_few_requests_and_a_dead_connection_blocks_nothing_for_long() {
        let (mut unanswered, start) = (Unanswered::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let sent = (0..100)
            .step_by(20)
            .filter(|it| unanswered.start("Observations", at(*it)));
        assert_eq!(sent.count(), MOST_OVERDUE);
        assert!(unanswered.start("Things", at(100)));

        assert!(unanswered.start("Observations", at(160)));
        unanswered.end("Observations", at(160));
        assert!(unanswered.start("Observations", at(161)));
    }
}
