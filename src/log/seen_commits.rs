//! The commits that this node has seen, by which it can tell that the store has lost some.

use std::sync::Arc;

use parking_lot::Mutex;

use super::tables::{Cache, SeenCommit};
use crate::model::event::{Gap, Position};
use crate::store::continuity::Subject;
use crate::store::{self, Store};

/// Beyond this many, every second one of the older half is forgotten.
const MAX_COMMITS: usize = 4096;

/// Oldest first, and sparser the older they are.
#[derive(Clone, Default)]
pub struct SeenCommits(Vec<SeenCommit>);

pub struct CommitRecorder {
    store: Arc<Store>,
    seen_commits: Mutex<SeenCommits>,
}

impl CommitRecorder {
    pub fn new(store: &Arc<Store>) -> Self {
        Self {
            store: Arc::clone(store),
            seen_commits: Mutex::default(),
        }
    }

    /// Call it before the commit's events are shown to any reader.
    pub fn note(&self, commit: SeenCommit) {
        let commits = &mut self.seen_commits.lock().0;
        if commits.last().is_some_and(|last| last.head >= commit.head) {
            return;
        }
        commits.push(commit);
        if commits.len() > MAX_COMMITS {
            let mut index = 0;
            commits.retain(|_| {
                index += 1;
                index % 2 == 1 || index > MAX_COMMITS / 2
            });
        }
        let continuity = self.store.continuity();
        continuity.set_witness(Subject::Events, commit);
    }

    pub fn seen_commits(&self) -> SeenCommits {
        self.seen_commits.lock().clone()
    }
}

impl SeenCommits {
    /// Records in a store that has been rewound which of these commits it lacks. Returns the
    /// positions among which their events were, or `None` if it has them all.
    pub async fn record_loss(&self, store: &Store) -> store::Result<Option<Gap>> {
        let cache = Cache::default();
        let tables = cache.tables(store);
        let commits = &self.0;
        // Commits are lost from the end, so bisection finds how many are left.
        let mut left = 0;
        let mut lost_from = commits.len();
        while left < lost_from {
            let middle = left.midpoint(lost_from);
            if tables.has_lost(commits[middle]).await? {
                lost_from = middle;
            } else {
                left = middle + 1;
            }
        }
        let (survivors, lost) = commits.split_at(left);
        let (Some(first_lost), Some(last_lost)) = (lost.first(), lost.last()) else {
            return Ok(None);
        };
        let first = match survivors.last() {
            Some(survivor) => survivor.head.next(),
            None => first_lost.head.max(Position::START.next()),
        };
        let last = last_lost.head;
        Ok(Some(tables.add_loss(Gap { first, last }).await?))
    }
}
