//! Whether this node can commit events.

use std::time::Instant;

use tokio::sync::Mutex;

use crate::core::Core;
use crate::log::{Unwritable, probe_commits};
use crate::store::StoreError;
use crate::telemetry::warn_store_failed;

#[derive(Clone)]
pub enum Commits {
    Succeed,
    Fail(Unwritable),
    StoreUnreachable,
}

struct Probed {
    began: Instant,
    commits: Commits,
}

/// One probe runs at a time, and answers all who asked before it began. So a flood of checks waits
/// for two probes at most, and nobody gets an answer that is older than their question.
#[derive(Default)]
pub struct CommitProbe(Mutex<Option<Probed>>);

impl CommitProbe {
    pub async fn ask(&self, core: &Core) -> Commits {
        let asked = Instant::now();
        let mut latest = self.0.lock().await;
        if let Some(probed) = &*latest
            && probed.began > asked
        {
            return probed.commits.clone();
        }
        let began = Instant::now();
        let commits = match find_cause(core).await {
            Ok(None) => Commits::Succeed,
            Ok(Some(cause)) => Commits::Fail(cause),
            Err(error) => {
                warn_store_failed("checking that events can be committed", &error);
                Commits::StoreUnreachable
            }
        };
        *latest = Some(Probed {
            began,
            commits: commits.clone(),
        });
        commits
    }
}

/// The probe names a cause best. What it cannot see, such as Postgres's disk, shows in real commits.
async fn find_cause(core: &Core) -> Result<Option<Unwritable>, StoreError> {
    if let Some(cause) = probe_commits(&core.store).await? {
        return Ok(Some(cause));
    }
    let heartbeat_failure = core.store.leases().heartbeat_failure();
    let failure = core.store.latest_commit.error().or(heartbeat_failure);
    Ok(failure.map(Unwritable::Failing))
}
