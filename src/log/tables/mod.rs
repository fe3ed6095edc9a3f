//! The log's SQL.
//!
//! `hub_log` is one row with the head. `hub_events` has the events, and `hub_archive` those that
//! retention kept. Both name their topic by its id in `hub_log_topics`. `hub_segments` cuts the
//! positions into the ranges that retention drops, and `hub_claims` has the idempotency keys.
//! `hub_log_losses` has the positions that a failover lost, and `hub_log_missed` the notes on
//! events that never came. `hub_entities` has what each topic was sent, and `hub_ledger` the
//! publishers' ledgers.

mod activity;
mod append;
mod archive;
mod blocks;
mod losses;
mod missed;
mod probe;
mod read;
mod search;
mod segments;
mod selection;
mod sent;
mod topics;
mod trim;

pub use append::{Appended, Commit, KeyedEvent, Lookup};
pub use archive::{ArchiveFilter, ArchivedEvent, Pruned};
pub use blocks::LedgerWrite;
pub use losses::SeenCommit;
pub use probe::{Unwritable, probe_commits, probe_database};
pub use read::StoredPage;
pub use segments::Segment;
pub use selection::Table;
pub use topics::TrimMarks;
pub use trim::IsArchived;

use crate::model::event::Position;
use crate::store::sql::sql;
use crate::store::{Result, Store};

/// Changing the log's tables gives way to a backup, instead of queueing every append behind it.
const GIVE_WAY: &str = "SET LOCAL lock_timeout = 250";

#[derive(Clone, Copy)]
pub struct Tables<'s>(pub &'s Store);

impl Tables<'_> {
    pub async fn head(self) -> Result<Position> {
        let statement = sql("WITH asked (asked_for) AS ({rows})
             SELECT asked_for, head FROM asked, hub_log");
        let found = self
            .0
            .lanes
            .read
            .run_together(statement, vec![0_i64.into()]);
        found
            .await?
            .ok_or(sqlx::Error::RowNotFound)?
            .position("head")
    }
}
