//! The log's ledger of entities. The writer consults it for each event that is about one, and
//! writes it in that event's commit.

use std::collections::HashMap;
use std::time::Duration;

use super::tables::Tables;
use crate::model::ledger::{Among, Entry, EntryKey, QueryId};
use crate::model::time::Timestamp;
use crate::store;

/// However soon the log is trimmed, a broker's repeats are recognised for this long.
const KEPT_AT_LEAST: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Ledger<'l>(pub(super) Tables<'l>);

impl Ledger<'_> {
    pub async fn get(self, keys: &[EntryKey]) -> store::Result<HashMap<EntryKey, Entry>> {
        let entries = self.0.entries(keys.iter(), &self.0.0.lanes.control).await?;
        Ok(entries.into_iter().map(|it| (it.key.clone(), it)).collect())
    }

    /// Those of the keys whose entities it does not have, or has as gone.
    pub async fn lacking(self, keys: &[EntryKey]) -> store::Result<Vec<EntryKey>> {
        self.0.keys_without_entity(keys).await
    }

    /// A query's next entries, in the order of their keys.
    pub async fn among(
        self,
        query: QueryId,
        among: Among,
        after: Option<&EntryKey>,
        limit: usize,
    ) -> store::Result<Vec<Entry>> {
        self.0.entries_among(query, among, after, limit).await
    }

    /// Stores entries that have no event, except where one was seen later. Their keys must differ.
    pub async fn note(self, entries: &[Entry]) -> store::Result<()> {
        self.0.note_entries(entries).await
    }

    /// Entries from this time on are all kept. Older ones are kept while a comparison needs them.
    pub async fn horizon(self) -> store::Result<Timestamp> {
        let lately = Timestamp::now().minus(KEPT_AT_LEAST);
        let segments = self.0.segments().await?;
        Ok(segments
            .first()
            .map_or(lately, |it| it.opened_at.min(lately)))
    }

    /// One step of a walk through all entries. Returns where to go on, unless it is complete.
    pub async fn prune(self, after: Option<&EntryKey>) -> store::Result<Option<EntryKey>> {
        self.0.prune_entries(after, self.horizon().await?).await
    }
}
