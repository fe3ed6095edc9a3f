//! What each topic was sent of each entity.
//!
//! Rows are read before buckets. A merge moves entries only that way, so none is missed.

mod buckets;
mod entries;
mod new_entries;
mod rows;

use std::collections::{BTreeMap, HashSet};

use buckets::{Layers, RowKey, bucket_of};
use entries::{Entry, Expiry, Lives};
pub use new_entries::NewEntries;

use super::Tables;
use crate::model::event::Position;
use crate::model::sensorthings::EntityId;
use crate::model::sent::{QueryId, Sent, SentKey};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::{KeyRange, KeyRanges, Keying, Read};
use crate::store::Result;
use crate::store::lane::Lane;
use crate::store::sql::{Rows, sql};

pub struct FoundSent {
    pub sent: Vec<Sent>,
    /// Whether a commit could have told by itself that none of the keys has been sent.
    pub is_beyond_all: bool,
}

/// Where a walk through all that was sent goes on.
pub enum PruneCursor {
    Rows(SentKey),
    Buckets(RowKey),
}

/// Ids that are numbers, for each query.
#[derive(Default)]
struct Numbers(BTreeMap<QueryId, KeyRanges>);

impl Numbers {
    /// Ranges that have them all, and of which no two touch the same bucket.
    fn covering(&self) -> Vec<(QueryId, KeyRange)> {
        let mut covering = Vec::new();
        for (query, numbers) in &self.0 {
            let share_bucket = |a: &KeyRange, b: &KeyRange| bucket_of(a.last) == bucket_of(b.first);
            for near in numbers.ranges().chunk_by(share_bucket) {
                let range = KeyRange::new(near[0].first, near[near.len() - 1].last);
                covering.push((*query, range));
            }
        }
        covering
    }

    fn contains(&self, entry: &Entry) -> bool {
        let numbers = self.0.get(&entry.sent.key.query);
        numbers.is_some_and(|it| it.contains(entry.number()))
    }
}

impl Layers {
    fn retain(&mut self, is_wanted: impl Fn(&Entry) -> bool) {
        self.stored.retain(&is_wanted);
        self.changes.retain(&is_wanted);
    }
}

impl Tables<'_> {
    pub async fn sent(self, keys: HashSet<&SentKey>, lane: &Lane) -> Result<FoundSent> {
        let mut by_query: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut named = Vec::new();
        for key in &keys {
            match key.entity.number() {
                Some(number) => by_query.entry(key.query).or_default().push(number),
                None => named.push(*key),
            }
        }
        let ranges = |(query, numbers)| (query, KeyRanges::from_iter::<Vec<i64>>(numbers));
        let numbers = Numbers(by_query.into_iter().map(ranges).collect());
        let mut layers = self.layers(&numbers, lane).await?;
        layers.stored.extend(self.rows_of_keys(&named, lane).await?);
        let is_beyond_all = layers.stored.is_empty() && layers.changes.is_empty();
        layers.retain(|entry| keys.contains(&entry.sent.key));
        Ok(FoundSent {
            sent: self.current(layers, lane).await?,
            is_beyond_all,
        })
    }

    pub async fn sent_within(self, read: &Read) -> Result<Vec<Sent>> {
        let lane = self.long_read_lane();
        let of_each_view =
            |keys: &KeyRanges| Numbers(read.views.iter().map(|it| (*it, keys.clone())).collect());
        let mut layers = Layers::default();
        match read.keying {
            Keying::Id | Keying::Same => {
                let numbers = match read.keying {
                    Keying::Same => of_each_view(&read.keys.within(KeyRange::only(0))),
                    _ => of_each_view(&read.keys),
                };
                layers = self.layers(&numbers, lane).await?;
                layers.retain(|entry| numbers.contains(entry));
            }
            Keying::Time => {
                let mut times = Vec::new();
                for seconds in read.keys.ranges() {
                    let last = seconds.last.saturating_mul(1000).saturating_add(999);
                    let range = KeyRange::new(seconds.first.saturating_mul(1000), last);
                    times.extend(read.views.iter().map(|view| (*view, range)));
                }
                layers.stored = self.rows_during(&times, lane).await?;
            }
        }
        self.current(layers, lane).await
    }

    pub async fn sent_of_entities(self, views: &[QueryId], ids: &[&EntityId]) -> Result<Vec<Sent>> {
        let lane = self.long_read_lane();
        self.current(self.layers_of(views, ids, lane).await?, lane)
            .await
    }

    /// The latest events of whatever has this id, in any entity set and at any publisher.
    pub async fn positions_of(self, entity: &EntityId) -> Result<Vec<Position>> {
        let lane = &self.store.lanes.report;
        let mut queries = Vec::new();
        for table in ["hub_entities", "hub_sent_changes", "hub_sent"] {
            // The key begins with the query, so this jumps from each query to the next.
            let list = sql(format!(
                "WITH RECURSIVE queries (id) AS (
                     SELECT min(query_id) FROM {table}
                     UNION ALL
                     SELECT (SELECT min(query_id) FROM {table} WHERE query_id > queries.id)
                     FROM queries WHERE queries.id IS NOT NULL
                 ) SELECT id FROM queries WHERE id IS NOT NULL"
            ));
            queries.extend(
                lane.run(list)
                    .await?
                    .each(|row| row.get("id").map(QueryId))?,
            );
        }
        queries.sort_unstable();
        queries.dedup();
        let Layers { stored, changes } = self.layers_of(&queries, &[entity], lane).await?;
        let entries = entries::latest(stored, changes, &Lives(Default::default()));
        Ok(entries.iter().flat_map(Entry::positions).collect())
    }

    pub async fn note_withheld(self, withheld: &[Sent]) -> Result<()> {
        self.store
            .make_room_for_events(size_of_val(withheld))
            .await?;
        let entries = NewEntries::of(withheld.iter().map(|sent| (sent, None)));
        for statement in entries.statements(Position::START) {
            self.store.lanes.write.execute(statement).await?;
        }
        Ok(())
    }

    /// They must be of one topic. Where that was sent another version, its readers now differ, and
    /// no digest is right.
    pub async fn note_history(self, mut history: Vec<Sent>) -> Result<()> {
        self.store
            .make_room_for_events(size_of_val(&history[..]))
            .await?;
        let lane = &self.store.lanes.write;
        let find = sql("SELECT created_at FROM hub_topics
             WHERE topic_hash IN ({rows}) AND start IS NOT NULL");
        let topic = history.first().map(|sent| sent.key.topic_hash);
        let found = self.store.lanes.read.run(find.column(topic)).await?;
        let Some(topic_since) = found.optional(|row| row.time("created_at"))? else {
            return Ok(());
        };
        for sent in &mut history {
            sent.at = sent.at.max(topic_since);
        }
        let (numbered, named): (Vec<_>, Vec<_>) =
            (history.iter()).partition(|sent| sent.key.entity.number().is_some());
        let numbered = NewEntries::of(numbered.into_iter().map(|sent| (sent, None)));
        for statement in numbered.statements(Position::START) {
            lane.execute(statement).await?;
        }
        lane.execute(rows::note_history(&named, topic_since)).await
    }

    /// One step of dropping the old entries that no follower needs. Returns where to go on, unless
    /// it has reached the end.
    pub async fn prune_sent(
        self,
        after: Option<&PruneCursor>,
        seen_before: Timestamp,
        histories_before: Timestamp,
    ) -> Result<Option<PruneCursor>> {
        let expiry = Expiry {
            seen_before,
            histories_before,
        };
        let after_row = match after {
            None => None,
            Some(PruneCursor::Rows(key)) => Some(key),
            Some(PruneCursor::Buckets(key)) => {
                return Ok(self
                    .prune_buckets(*key, expiry)
                    .await?
                    .map(PruneCursor::Buckets));
            }
        };
        if let Some(key) = self.prune_rows(after_row, expiry).await? {
            return Ok(Some(PruneCursor::Rows(key)));
        }
        // Too few changes for the packer would otherwise stay for ever.
        let backlog = self.backlog().await?;
        if backlog.sent_changes.rows > 0 {
            self.merge_sent(&backlog).await?;
        }
        Ok(Some(PruneCursor::Buckets(RowKey::BEFORE_ALL)))
    }

    async fn layers(self, numbers: &Numbers, lane: &Lane) -> Result<Layers> {
        let ranges = numbers.covering();
        let mut stored = self.rows_within(&ranges, lane).await?;
        let packed = self.buckets_and_changes(&ranges, lane).await?;
        stored.extend(packed.stored);
        Ok(Layers { stored, ..packed })
    }

    /// On any topic.
    async fn layers_of(self, views: &[QueryId], ids: &[&EntityId], lane: &Lane) -> Result<Layers> {
        let keys: KeyRanges = ids.iter().filter_map(|id| id.number()).collect();
        let numbers = Numbers(views.iter().map(|it| (*it, keys.clone())).collect());
        let mut layers = self.layers(&numbers, lane).await?;
        layers.retain(|it| it.sent.key.entity.number().is_some() && numbers.contains(it));
        let named = Vec::from_iter(ids.iter().copied().filter(|id| id.number().is_none()));
        layers
            .stored
            .extend(self.rows_of_entities(views, &named, lane).await?);
        Ok(layers)
    }

    async fn current(self, Layers { stored, changes }: Layers, lane: &Lane) -> Result<Vec<Sent>> {
        let lives = self
            .lives(stored.iter().chain(&changes).collect(), lane)
            .await?;
        let latest = entries::latest(stored, changes, &lives).into_iter();
        let latest = latest.map(|entry| entry.sent);
        Ok(latest.filter(|sent| lives.is_current(sent)).collect())
    }

    /// Of the entries' topics.
    async fn lives(self, entries: Vec<&Entry>, lane: &Lane) -> Result<Lives> {
        let mut topics = Vec::from_iter(entries.iter().map(|entry| entry.sent.key.topic_hash));
        topics.sort_unstable();
        topics.dedup();
        let find =
            sql("SELECT topic_hash, created_at FROM hub_topics WHERE topic_hash IN ({rows})");
        let rows = lane.run(find.column(topics)).await?;
        let lives = rows.each(|row| Ok((row.get("topic_hash")?, row.time("created_at")?)))?;
        Ok(Lives(lives.into_iter().collect()))
    }
}
