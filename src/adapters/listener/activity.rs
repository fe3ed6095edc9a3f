//! What each open connection is doing, and which of them the hub would miss least.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Shared by a connection's socket, its protocol and the accept loop.
pub struct Activity {
    state: Mutex<State>,
    /// Cancelling it drops the connection where it stands.
    pub(super) close: CancellationToken,
}

struct State {
    /// Bytes that come in do not count, or a client could keep its place by trickling them.
    progress_at: Instant,
    /// How many [`Serving`] there are.
    serving: usize,
    is_write_blocked: bool,
}

/// While this lives, the hub is working for the client or has a stream open to it.
pub struct Serving(Arc<Activity>);

/// The connection that ranks lowest is the first to be closed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// False if the hub is only waiting for the client to ask or to read.
    is_in_use: bool,
    progress_at: Instant,
}

impl Activity {
    pub fn serve(self: &Arc<Self>) -> Serving {
        let mut state = self.state.lock();
        state.serving += 1;
        state.progress_at = Instant::now();
        Serving(Arc::clone(self))
    }

    pub(super) fn note_written(&self) {
        let mut state = self.state.lock();
        state.is_write_blocked = false;
        state.progress_at = Instant::now();
    }

    pub(super) fn note_write_blocked(&self) {
        self.state.lock().is_write_blocked = true;
    }

    fn rank(&self) -> Rank {
        let state = self.state.lock();
        Rank {
            is_in_use: state.serving > 0 && !state.is_write_blocked,
            progress_at: state.progress_at,
        }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.serving -= 1;
        state.progress_at = Instant::now();
    }
}

/// The open connections of one port.
#[derive(Default)]
pub(super) struct Connections(Mutex<HashMap<u64, Arc<Activity>>>);

/// Keeps a connection on the list.
pub(super) struct Registration {
    pub activity: Arc<Activity>,
    connections: Arc<Connections>,
    number: u64,
}

impl Connections {
    /// `number` must be a new one.
    pub fn add(self: &Arc<Self>, number: u64) -> Registration {
        let state = State {
            progress_at: Instant::now(),
            serving: 0,
            is_write_blocked: false,
        };
        let activity = Arc::new(Activity {
            state: Mutex::new(state),
            close: CancellationToken::new(),
        });
        self.0.lock().insert(number, Arc::clone(&activity));
        Registration {
            activity,
            connections: Arc::clone(self),
            number,
        }
    }

    /// The one that has waited longest for its client, if it has waited at least this long.
    pub fn idle_for(&self, time: Duration) -> Option<Arc<Activity>> {
        let activity = self.least_needed()?;
        let rank = activity.rank();
        if rank.is_in_use || rank.progress_at.elapsed() < time {
            return None;
        }
        Some(activity)
    }

    pub fn least_needed(&self) -> Option<Arc<Activity>> {
        let open = self.0.lock();
        open.values().min_by_key(|it| it.rank()).cloned()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections.0.lock().remove(&self.number);
    }
}
