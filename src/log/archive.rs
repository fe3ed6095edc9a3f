//! The events that outlast retention, for those who list, read and prune them.
//!
//! One that was sent for the archive is there from its commit on, besides being in the log.

use super::tables::Tables;
pub use super::tables::{ArchiveFilter, ArchivedEvent, Pruned};
use crate::model::event::{Event, Position};
use crate::model::topic::TopicKey;
use crate::store::Result;

const PRUNED_AT_ONCE: usize = 1000;

#[derive(Clone, Copy)]
pub struct Archive<'l>(pub(super) Tables<'l>);

impl Archive<'_> {
    /// Those at or below a hosted path that the log has had events of, or all.
    pub async fn topics(self, below: Option<&TopicKey>) -> Result<Vec<TopicKey>> {
        self.0.topics_below(below).await
    }

    /// Oldest first.
    pub async fn list(
        self,
        filter: &ArchiveFilter,
        after: Position,
        limit: usize,
    ) -> Result<Vec<ArchivedEvent>> {
        self.0.archived(filter, after, limit).await
    }

    pub async fn get(self, position: Position) -> Result<Option<Event>> {
        self.0.archived_at(position).await
    }

    /// An event that is still in the log goes when retention comes to it.
    pub async fn prune(self, filter: &ArchiveFilter) -> Result<Pruned> {
        let mut pruned = Pruned::default();
        let mut after = Position::START;
        loop {
            let events = self.list(filter, after, PRUNED_AT_ONCE).await?;
            let Some(last) = events.last() else {
                return Ok(pruned);
            };
            after = last.position;
            self.remove(&events, &mut pruned).await?;
        }
    }

    /// Drops the oldest events, until the rest fit.
    pub async fn keep_within(self, bytes: u64) -> Result<Pruned> {
        let size = self.0.archive_bytes().await?;
        let mut pruned = Pruned::default();
        while size > bytes + pruned.bytes {
            let mut oldest = self.0.oldest_archived(PRUNED_AT_ONCE).await?;
            let mut excess = size - bytes - pruned.bytes;
            oldest.retain(|event| {
                let is_too_much = excess > 0;
                excess = excess.saturating_sub(event.bytes);
                is_too_much
            });
            if oldest.is_empty() {
                break;
            }
            self.remove(&oldest, &mut pruned).await?;
        }
        Ok(pruned)
    }

    async fn remove(self, events: &[ArchivedEvent], pruned: &mut Pruned) -> Result<()> {
        self.0.remove_archived(events).await?;
        pruned.events += events.len();
        pruned.bytes += events.iter().map(|event| event.bytes).sum::<u64>();
        Ok(())
    }
}
