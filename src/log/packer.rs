//! Makes the log small, a second or so behind its commits.
//!
//! A commit has to be quick, so it writes what it has: often one event, and seldom enough to
//! compress well. The packer joins commits into full blocks, writes postings for many blocks at once,
//! and merges the changes to what topics were sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::block;
use super::shared::Shared;
use super::tables::{Backlog, Tables};
use crate::store;

/// The last block of a step is not full, so a step should make several.
const PACK_AT_BYTES: usize = 4 * block::MOST_BYTES;
const PACK_AT_ROWS: usize = 1000;
/// Each topic among them gets a posting, and until then readers hold their positions in memory.
const INDEX_AT_EVENTS: usize = 500_000;
const MERGE_AT_BYTES: usize = 64 << 10;
const MERGE_AT_ROWS: usize = 200;
const FREE_AT_BYTES: usize = 2 << 20;
/// Under a flood there is always another step, and the rest of upkeep must have its turn.
const LONGEST_ROUND: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
enum Step {
    MergeSent,
    Index,
    Pack,
}

/// A closed segment is finished, however little it has, since retention can only drop it then.
fn next_step(backlog: &Backlog) -> Option<Step> {
    let (changes, blocks) = (backlog.sent_changes, backlog.blocks);
    let is_all_packed = backlog.segment_end == Some(backlog.packed_through);
    if changes.rows >= MERGE_AT_ROWS || changes.bytes >= MERGE_AT_BYTES {
        Some(Step::MergeSent)
    } else if is_all_packed || backlog.unindexed_events >= INDEX_AT_EVENTS {
        Some(Step::Index)
    } else if backlog.segment_end.is_some()
        || blocks.rows >= PACK_AT_ROWS
        || blocks.bytes >= PACK_AT_BYTES
    {
        Some(Step::Pack)
    } else {
        None
    }
}

/// Returns the bytes of the rows that it has deleted.
pub(super) async fn take_steps(tables: Tables<'_>) -> store::Result<usize> {
    let started = Instant::now();
    let mut deleted_bytes = 0;
    while started.elapsed() < LONGEST_ROUND {
        let backlog = tables.backlog().await?;
        match next_step(&backlog) {
            Some(Step::MergeSent) => deleted_bytes += tables.merge_sent(&backlog).await?,
            Some(Step::Index) => tables.index_blocks(&backlog).await?,
            Some(Step::Pack) => deleted_bytes += tables.pack_blocks(&backlog).await?,
            None => break,
        }
    }
    Ok(deleted_bytes)
}

/// One node runs it for all.
pub struct Packer {
    shared: Arc<Shared>,
    deleted_bytes: usize,
}

impl Packer {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            deleted_bytes: 0,
        }
    }

    /// It is safe to drop at any point.
    pub async fn round(&mut self) -> store::Result<()> {
        let tables = self.shared.tables();
        self.deleted_bytes += take_steps(tables).await?;
        if self.deleted_bytes >= FREE_AT_BYTES {
            self.deleted_bytes = 0;
            tables.free_packed_rows().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::Position;

    #[test]
    fn a_little_waits_unless_its_segment_is_closed() {
        let mut backlog = Backlog::default();
        backlog.blocks.rows = 3;
        assert_eq!(next_step(&backlog), None);
        backlog.segment_end = Some(Position(3));
        assert_eq!(next_step(&backlog), Some(Step::Pack));
        backlog.packed_through = Position(3);
        assert_eq!(next_step(&backlog), Some(Step::Index));
    }

    #[test]
    fn nothing_is_packed_while_postings_are_due() {
        let mut backlog = Backlog::default();
        backlog.blocks.bytes = PACK_AT_BYTES;
        backlog.unindexed_events = INDEX_AT_EVENTS;
        assert_eq!(next_step(&backlog), Some(Step::Index));
    }
}
