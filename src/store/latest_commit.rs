//! Whether this node's commits of events are failing. Its heartbeat tells the other nodes.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// While events are waiting, a commit is tried more often than this. An older failure is of events
/// whose senders have given up, and says nothing about the present.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15);
/// A shorter run of failures, as at a failover, loses nothing and needs nobody.
const LASTING: Duration = Duration::from_secs(5);

struct Failures {
    first_at: Instant,
    last_at: Instant,
    error: String,
}

#[derive(Default)]
pub struct LatestCommit(Mutex<Option<Failures>>);

impl LatestCommit {
    pub fn succeeded(&self) {
        *self.0.lock() = None;
    }

    pub fn failed(&self, error: String) {
        let now = Instant::now();
        let mut failures = self.0.lock();
        let earlier = failures.take().filter(Failures::is_current);
        *failures = Some(Failures {
            first_at: earlier.map_or(now, |it| it.first_at),
            last_at: now,
            error,
        });
    }

    pub fn error(&self) -> Option<String> {
        let failures = self.0.lock();
        let failures = failures.as_ref().filter(|it| it.is_current())?;
        Some(failures.error.clone())
    }

    pub fn keeps_failing(&self) -> bool {
        let is_lasting = |it: &Failures| it.is_current() && it.last_at - it.first_at >= LASTING;
        self.0.lock().as_ref().is_some_and(is_lasting)
    }
}

impl Failures {
    fn is_current(&self) -> bool {
        self.last_at.elapsed() < FORGOTTEN_AFTER
    }
}
