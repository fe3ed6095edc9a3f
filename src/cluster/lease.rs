//! A lease that this node holds, and the work that depends on it.
//!
//! It ends in one of two ways. When the node *resigns* it, the work finishes what it has begun and
//! stores its progress, so that the next holder repeats nothing. When it is *lost*, another node
//! already has it, and the work is dropped where it stands.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::model::subscription::Shard;
use crate::model::time::Timestamp;
use crate::settings::Publisher;
use crate::store::leases::{Fence, LeaseRow};

/// How the names of publishers' leases start.
pub const PUBLISHER_LEASES: &str = "publisher ";

/// `EX_SOFTWARE` of sysexits.h.
const EXIT_AFTER_PANIC: i32 = 70;

/// What a lease is for.
#[derive(Clone, Debug)]
pub enum Duty {
    Shard(Shard),
    Publisher(Arc<Publisher>),
    /// Retention and pruning.
    Upkeep,
}

impl Duty {
    /// A publisher goes by its root, like its topics, so that renaming it changes nothing.
    pub fn lease_name(&self) -> String {
        match self {
            Self::Shard(shard) => format!("shard {:02}", shard.0),
            Self::Publisher(publisher) => format!("{PUBLISHER_LEASES}{}", publisher.root),
            Self::Upkeep => "upkeep".to_owned(),
        }
    }
}

pub struct Lease {
    pub duty: Duty,
    pub fence: Fence,
    /// When its previous holder was last heard of.
    pub vacant_since: Option<Timestamp>,
    /// Earlier than the moment at which another node could take over.
    valid_until: watch::Sender<Instant>,
    /// Cancelled with `ended` too.
    resigning: CancellationToken,
    ended: CancellationToken,
    work: TaskTracker,
}

impl Lease {
    pub(super) fn new(duty: Duty, row: LeaseRow, valid_until: Instant) -> Arc<Self> {
        let ended = CancellationToken::new();
        Arc::new(Self {
            duty,
            fence: row.fence,
            vacant_since: row.vacant_since,
            valid_until: watch::Sender::new(valid_until),
            resigning: ended.child_token(),
            ended,
            work: TaskTracker::new(),
        })
    }

    /// Check this before anything that the outside world can see.
    pub fn is_valid(&self) -> bool {
        Instant::now() < *self.valid_until.borrow()
    }

    /// Waits out a time in which the lease could not be renewed.
    pub async fn until_valid(&self) {
        if !self.is_valid() {
            let mut renewals = self.valid_until.subscribe();
            let _ = renewals.wait_for(|until| Instant::now() < *until).await;
        }
    }

    /// Whether the work is to finish what it has begun, and start nothing new.
    pub fn is_resigning(&self) -> bool {
        self.resigning.is_cancelled()
    }

    pub async fn resigning(&self) {
        self.resigning.cancelled().await;
    }

    /// For waits and for work that is safe to drop halfway.
    pub async fn unless_resigning<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.resigning.run_until_cancelled(work).await
    }

    /// The lease is handed over once all such work has returned.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let until_ended = self.ended.clone().run_until_cancelled_owned(Box::pin(work));
        self.work.spawn(exit_on_panic(until_ended));
    }

    /// For work that is safe to drop halfway.
    pub fn spawn_until_resigning(&self, work: impl Future<Output = ()> + Send + 'static) {
        let until_resigning = self
            .resigning
            .clone()
            .run_until_cancelled_owned(Box::pin(work));
        self.work.spawn(exit_on_panic(until_resigning));
    }

    pub(super) fn extend(&self, valid_until: Instant) {
        self.valid_until.send_replace(valid_until);
    }

    /// Tells the work at once, and returns a future that waits for it.
    pub(super) fn hand_over(
        self: Arc<Self>,
        time_limit: Duration,
    ) -> impl Future<Output = Arc<Self>> {
        self.resigning.cancel();
        self.work.close();
        let deadline = Instant::now() + time_limit;
        async move {
            let _ = timeout_at(deadline, self.work.wait()).await;
            self
        }
    }

    pub(super) fn end(&self) {
        self.extend(Instant::now());
        self.ended.cancel();
    }
}

/// A node that carried on would renew the lease for work that nobody does. Once it has exited, the
/// other nodes take over, or its supervisor starts it again.
async fn exit_on_panic(work: impl Future) {
    if AssertUnwindSafe(work).catch_unwind().await.is_err() {
        tracing::error!("the work under a lease has panicked, so this node exits");
        std::process::exit(EXIT_AFTER_PANIC);
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Tells a run of the test that it is the child process, and how to spawn the work.
    const SPAWN_WITH: &str = "TEST_SPAWN_WITH";

    async fn panic_under_a_lease(method: &str) {
        let row = LeaseRow {
            fence: Fence {
                name: "upkeep".to_owned(),
                epoch: 1,
            },
            holder: None,
            has_lapsed: false,
            vacant_since: None,
            source_status: None,
        };
        let lease = Lease::new(Duty::Upkeep, row, Instant::now());
        let work = async { panic!("a bug") };
        match method {
            "spawn" => lease.spawn(work),
            _ => lease.spawn_until_resigning(work),
        }
        lease.work.close();
        lease.work.wait().await;
    }

    #[tokio::test]
    async fn a_panic_under_a_lease_ends_the_process() {
        if let Ok(method) = std::env::var(SPAWN_WITH) {
            return panic_under_a_lease(&method).await;
        }
        for method in ["spawn", "spawn_until_resigning"] {
            let child = Command::new(std::env::current_exe().unwrap())
                .arg("a_panic_under_a_lease_ends_the_process")
                .env(SPAWN_WITH, method)
                .output()
                .unwrap();
            assert_eq!(child.status.code(), Some(EXIT_AFTER_PANIC), "{method}");
        }
    }
}
