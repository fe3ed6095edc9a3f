//! The log's SQL.
//!
//! | Table | Has |
//! |---|---|
//! | `hub_log` | the head, in one row |
//! | `hub_events`, `hub_blocks` | the events in blocks: as they were committed, and once they are packed |
//! | `hub_postings` | the positions of each topic in `hub_log_topics` |
//! | `hub_packing` | how far those are, in one row |
//! | `hub_archive`, `hub_old_events` | events in rows: those that outlast retention, and those of earlier formats |
//! | `hub_segments` | the ranges of positions that retention drops |
//! | `hub_log_marks`, `hub_log_losses`, `hub_log_missed` | milestones; what a failover lost; notes on events that never came |
//! | `hub_claims` | the idempotency keys |
//! | `hub_sent`, `hub_sent_changes`, `hub_entities` | what each topic was sent |
//! | `hub_ledger`, `hub_ledger_ids` | the publishers' ledgers |

mod activity;
mod append;
mod archive;
mod blocks;
mod cut;
mod ledger;
mod losses;
mod milestones;
mod missed;
mod packing;
mod page;
mod postings;
mod probe;
mod read;
mod rows;
mod search;
mod segments;
mod selection;
mod sent;
mod size;
mod topics;
mod trim;
mod unindexed;

pub use append::{Appended, Commit, KeyedEvent, Lookup};
pub use archive::{ArchiveFilter, ArchivedEvent, Pruned};
pub use ledger::LedgerWrite;
pub use losses::SeenCommit;
pub use packing::Backlog;
pub use probe::{Unwritable, probe_commits, probe_database};
pub use segments::Segment;
pub use sent::{FoundSent, PruneCursor};
use std::sync::atomic::AtomicBool;

use tokio::sync::{Mutex, OnceCell};
pub use topics::TrimMarks;
pub use trim::IsArchived;

use crate::model::event::Position;
use crate::model::topic::TopicKey;
use crate::store::sql::{Rows, sql};
use crate::store::{Result, Store, StoreError};
use crate::telemetry::warn_store_failed;

/// Changing the log's tables gives way to a backup, instead of queueing every read behind it.
const GIVE_WAY: &str = "SET LOCAL lock_timeout = 250";

/// What a row and its entry in an index take up besides its values.
const ROW_BYTES: usize = 120;

#[derive(Clone, Copy)]
pub struct Tables<'s> {
    pub store: &'s Store,
    cache: &'s Cache,
}

/// What a node remembers of the tables. It holds unless the store is rewound.
#[derive(Default)]
pub struct Cache {
    old_through: OnceCell<Position>,
    unindexed: Mutex<unindexed::Unindexed>,
    /// The oldest segment still has the disk of a front that this node has deleted.
    has_dead_front: AtomicBool,
}

impl Cache {
    pub fn tables<'s>(&'s self, store: &'s Store) -> Tables<'s> {
        Tables { store, cache: self }
    }
}

impl Tables<'_> {
    pub async fn head(self) -> Result<Position> {
        let statement = sql("WITH asked (asked_for) AS ({rows})
             SELECT asked_for, head FROM asked, hub_log");
        let lane = &self.store.lanes.read;
        let found = lane.run_together(statement, vec![0_i64.into()]).await?;
        found.ok_or(sqlx::Error::RowNotFound)?.position("head")
    }

    /// In a commit of its own, so that appends do not wait for its locks.
    async fn change_tables(self, script: &str) -> Result<()> {
        let mut transaction = self.store.lanes.upkeep.begin().await?;
        transaction.script(&format!("{GIVE_WAY}; {script}")).await?;
        transaction.commit().await
    }

    /// Up to here the events are in rows, as earlier formats wrote them.
    async fn old_through(self) -> Result<Position> {
        let read = async || {
            let statement = sql("SELECT old_through FROM hub_packing");
            let rows = self.store.lanes.read.run(statement).await?;
            rows.one()?.position("old_through")
        };
        self.cache.old_through.get_or_try_init(read).await.copied()
    }

    /// The rows `e` of a table that meet a condition, for each of the rows `w`. Either form goes by
    /// the index, whatever the statistics say.
    fn for_each_wanted(self, table: &str, condition: &str) -> String {
        if self.store.is_shared() {
            format!(
                "w CROSS JOIN LATERAL (SELECT * FROM {table} AS e WHERE {condition} OFFSET 0) AS e"
            )
        } else {
            format!("w CROSS JOIN {table} AS e WHERE {condition}")
        }
    }

    /// Leaves one incident, however often it is found. A store that cannot take that must not
    /// stop the reader.
    async fn report_damage(self, outcome: &str, column: &'static str) {
        let whole_hub = TopicKey::from_stored("/");
        let error = StoreError::Unreadable(column);
        let reported = self.store.report_unreadable(&whole_hub, outcome, &error);
        if let Err(error) = reported.await {
            warn_store_failed("recording damage", &error);
        }
    }
}
