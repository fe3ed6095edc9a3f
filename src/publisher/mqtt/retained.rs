//! Tells a retained message that is replayed from a live one that has the same flag.
//!
//! By the standard, only the replay that follows a SUBSCRIBE has the retain flag, and that is old
//! news. But some brokers and bridges leave the flag on live messages. So only a topic's first
//! message can be the replay, and only just after its SUBACK. A replay that comes later than that is
//! delivered, since a repeat is better than a loss.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

const REPLAY_WITHIN: Duration = Duration::from_secs(1);

/// For each topic's name, when its SUBACK came, if it has.
#[derive(Default)]
pub struct Replays(HashMap<Vec<u8>, Option<Instant>>);

impl Replays {
    pub fn note_subscribe(&mut self, name: &str) {
        self.0.insert(name.into(), None);
    }

    pub fn note_answer(&mut self, name: &str) {
        if let Some(answered_at) = self.0.get_mut(name.as_bytes()) {
            *answered_at = Some(Instant::now());
        }
    }

    /// For a message that has the flag.
    pub fn is_replay(&mut self, name: &[u8]) -> bool {
        self.0.remove(name).is_some_and(is_recent)
    }

    pub fn forget_old(&mut self) {
        self.0.retain(|_, answered_at| is_recent(*answered_at));
        self.0.shrink_to_fit();
    }
}

fn is_recent(answered_at: Option<Instant>) -> bool {
    answered_at.is_none_or(|at| at.elapsed() < REPLAY_WITHIN)
}
