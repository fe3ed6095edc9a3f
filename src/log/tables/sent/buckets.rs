//! What topics were sent of entities whose ids are numbers.
//!
//! A bucket has the entries of neighbouring ids, mostly in one row. Writing it anew for each commit would
//! cost more than the events. So a commit adds a row with its changes, and upkeep merges those.

use std::collections::BTreeMap;

use super::super::packing::{Backlog, Waiting};
use super::super::{ROW_BYTES, Tables};
use super::entries::{self, Entry, Expiry, Lives};
use crate::model::sent::{QueryId, SentAs};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::KeyRange;
use crate::store::Result;
use crate::store::compression::Effort;
use crate::store::lane::Lane;
use crate::store::sql::{Row, Rows, Sql, Value, sql, values};

/// A bucket has 256 ids. A correction makes upkeep write all of it again.
const BUCKET_BITS: u32 = 8;
/// Where many topics have the same entities, a bucket has several rows of about so many entries.
const ENTRIES_IN_ROW: usize = 512;
/// A smaller row is joined with its bucket's changes, whatever ids they have.
const SMALL_ROW_BYTES: usize = 6 << 10;
const ROWS_AT_ONCE: usize = 400;
const BYTES_AT_ONCE: usize = 512 << 10;
/// In the order of `change_values`.
pub const CHANGE_COLUMNS: &str = "query_id, bucket, first_number, last_number, entries";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BucketKey {
    query: QueryId,
    bucket: i64,
}

impl BucketKey {
    pub fn of(entry: &Entry) -> Self {
        Self {
            query: entry.sent.key.query,
            bucket: bucket_of(entry.number()),
        }
    }

    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            query: QueryId(row.get("query_id")?),
            bucket: row.get("bucket")?,
        })
    }

    fn numbers(self) -> (QueryId, KeyRange) {
        let first = self.bucket << BUCKET_BITS;
        let last = first | ((1 << BUCKET_BITS) - 1);
        (self.query, KeyRange::new(first, last))
    }
}

/// A row of `hub_sent`.
#[derive(Clone, Copy)]
pub struct RowKey {
    bucket: BucketKey,
    last_number: i64,
}

impl RowKey {
    pub const BEFORE_ALL: Self = Self {
        bucket: BucketKey {
            query: QueryId(i64::MIN),
            bucket: i64::MIN,
        },
        last_number: i64::MIN,
    };

    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            bucket: BucketKey::read(row)?,
            last_number: row.get("last_number")?,
        })
    }

    fn values(self) -> Vec<Value> {
        values![self.bucket.query.0, self.bucket.bucket, self.last_number]
    }
}

pub fn bucket_of(number: i64) -> i64 {
    number >> BUCKET_BITS
}

/// The entries are of that bucket, in the order of their ids, and not empty.
pub fn change_values(key: BucketKey, entries: &[Entry], effort: Effort) -> Vec<Value> {
    let (first, last) = (entries[0].number(), entries[entries.len() - 1].number());
    values![
        key.query.0,
        key.bucket,
        first,
        last,
        entries::pack(entries, effort)
    ]
}

/// `from` has the `CHANGE_COLUMNS`.
pub fn insert_changes(from: &str, base: &str) -> String {
    format!(
        "INSERT INTO hub_sent_changes ({CHANGE_COLUMNS}, base_position)
         SELECT {CHANGE_COLUMNS}, {base} FROM {from}"
    )
}

/// What lies in some ranges of ids, and perhaps beside them.
#[derive(Default)]
pub struct Layers {
    pub stored: Vec<Entry>,
    /// Oldest first.
    pub changes: Vec<Entry>,
}

/// What a follower still needs of its query's entries.
struct Needed {
    from_number: Option<i64>,
    after_time: Option<Timestamp>,
}

impl Needed {
    fn includes(&self, entry: &Entry, lives: &Lives) -> bool {
        let sent = &entry.sent;
        let is_subscribed = lives.0.contains_key(&sent.key.topic_hash) && lives.is_current(sent);
        is_subscribed
            && sent.state != SentAs::Delete
            && self.from_number.is_none_or(|it| entry.number() >= it)
            && self
                .after_time
                .is_none_or(|it| sent.phenomenon_time > Some(it))
    }
}

impl Tables<'_> {
    /// No two of the ranges may touch the same bucket.
    pub(super) async fn buckets_and_changes(
        self,
        ranges: &[(QueryId, KeyRange)],
        lane: &Lane,
    ) -> Result<Layers> {
        let overlaps = "e.query_id = q AND bucket BETWEEN low_bucket AND high_bucket
             AND last_number >= low AND first_number <= high";
        let statement = sql(format!(
            "WITH w (q, low_bucket, high_bucket, low, high) AS ({{rows}})
             SELECT query_id, bucket, entries, CAST(NULL AS BIGINT) AS id,
                    CAST(0 AS BIGINT) AS base_position FROM {}
             UNION ALL SELECT query_id, bucket, entries, id, base_position FROM {}",
            self.for_each_wanted("hub_sent", overlaps),
            self.for_each_wanted("hub_sent_changes", overlaps),
        ));
        let ranges = ranges.iter().map(|&(query, KeyRange { first, last })| {
            values![query.0, bucket_of(first), bucket_of(last), first, last]
        });
        let mut layers = Layers::default();
        let mut changes = BTreeMap::new();
        for row in lane.run(statement.rows(ranges)).await? {
            let entries = self.entries_of(&row).await?;
            match row.get::<Option<i64>>("id")? {
                Some(id) => drop(changes.insert(id, entries)),
                None => layers.stored.extend(entries),
            }
        }
        layers.changes = changes.into_values().flatten().collect();
        Ok(layers)
    }

    /// A damaged row has none. Its entities then count as not sent, so they may come again.
    async fn entries_of(self, row: &Row) -> Result<Vec<Entry>> {
        let key = BucketKey::read(row)?;
        let base = row.position("base_position")?;
        let packed = row.get("entries").ok();
        if let Some(entries) = packed.and_then(|it| entries::unpack(it, key.query, base)) {
            return Ok(entries);
        }
        let KeyRange { first, last } = key.numbers().1;
        let outcome = format!(
            "what was sent of the ids {first} to {last} is forgotten, so they may be sent again"
        );
        self.report_damage(&outcome, "entries").await;
        Ok(Vec::new())
    }

    /// Merges the oldest changes into their buckets. Returns the bytes that it has deleted.
    pub async fn merge_sent(self, backlog: &Backlog) -> Result<usize> {
        let lane = &self.store.lanes.control;
        let Waiting { rows, bytes } = backlog.sent_changes;
        let at_once = (BYTES_AT_ONCE * rows / bytes.max(1)).clamp(1, ROWS_AT_ONCE);
        let oldest = sql("SELECT * FROM hub_sent_changes ORDER BY id LIMIT $1");
        let rows = lane.run(oldest.bind(at_once)).await?;
        let mut changed: BTreeMap<BucketKey, KeyRange> = BTreeMap::new();
        let mut changes = Vec::new();
        let mut deleted_bytes = 0;
        for row in &rows {
            changes.extend(self.entries_of(row).await?);
            let own = KeyRange::new(row.get("first_number")?, row.get("last_number")?);
            let all = changed.entry(BucketKey::read(row)?).or_insert(own);
            *all = KeyRange::new(all.first.min(own.first), all.last.max(own.last));
            deleted_bytes += ROW_BYTES + row.get("entries").map_or(0, <[u8]>::len);
        }

        let ranges = Vec::from_iter(changed.iter().map(|(key, it)| (key.query, *it)));
        let mut stored = self.rows_within(&ranges, lane).await?;
        stored.retain(|entry| entry.sent.key.entity.number().is_some());
        let taken_over = super::rows::delete(&stored);
        let is_affected = format!(
            "query_id = q AND bucket = b
             AND (last_number >= low AND first_number <= high OR length(entries) < {SMALL_ROW_BYTES})"
        );
        let affected = sql(format!(
            "WITH w (q, b, low, high) AS ({{rows}})
             SELECT query_id, bucket, last_number, entries, CAST(0 AS BIGINT) AS base_position FROM {}",
            self.for_each_wanted("hub_sent", &is_affected)
        ));
        let wanted = changed.iter();
        let wanted = wanted.map(|(key, it)| values![key.query.0, key.bucket, it.first, it.last]);
        let affected = lane.run(affected.rows(wanted)).await?;
        for row in &affected {
            stored.extend(self.entries_of(row).await?);
        }
        let histories = changes.iter().filter(|entry| entry.is_from_history());
        let lives = self.lives(histories.collect(), lane).await?;
        let merged = entries::latest(stored, changes, &lives);

        let delete = sql("DELETE FROM hub_sent_changes WHERE id IN ({rows})");
        let delete = delete.column(rows.each(|row| row.get::<i64>("id"))?);
        let statements = [
            delete,
            taken_over,
            delete_rows(affected.each(RowKey::read)?),
            store_rows(merged.chunk_by(share_bucket)),
        ];
        self.in_turn(backlog.turn, statements).await?;
        Ok(deleted_bytes)
    }

    /// Looks at the next buckets, and drops the old entries that no follower needs. Returns where to
    /// go on, unless it has reached the end.
    pub(super) async fn prune_buckets(
        self,
        after: RowKey,
        expiry: Expiry,
    ) -> Result<Option<RowKey>> {
        let lane = self.long_read_lane();
        let turn = self.backlog().await?.turn;
        let find = sql(format!(
            "SELECT query_id, bucket, last_number, entries, CAST(0 AS BIGINT) AS base_position,
                    f.id AS follower, keep_from_number, keep_after_time
             FROM (SELECT * FROM hub_sent
                   WHERE (query_id, bucket, last_number) > ($1, $2, $3)
                     AND (seen_at < $4 OR history_seen_at < $5)
                   ORDER BY query_id, bucket, last_number LIMIT {ROWS_AT_ONCE}) AS due
             LEFT JOIN hub_following AS f ON f.id = query_id
             ORDER BY query_id, bucket, last_number"
        ));
        let find = after.values().into_iter().fold(find, Sql::bind);
        let find = find.bind(expiry.seen_before).bind(expiry.histories_before);
        let rows = lane.run(find).await?;
        let mut buckets = Vec::new();
        for row in &rows {
            buckets.push(self.entries_of(row).await?);
        }
        let lives = self.lives(buckets.iter().flatten().collect(), lane).await?;

        let mut changed = Vec::new();
        let mut kept = Vec::new();
        for (row, mut entries) in rows.iter().zip(buckets) {
            let needed = Needed {
                from_number: row.get("keep_from_number")?,
                after_time: row.optional_time("keep_after_time")?,
            };
            let is_followed = row.get::<Option<i64>>("follower")?.is_some();
            let before = entries.len();
            entries.retain(|entry| {
                let at = entry.sent.at;
                let is_old = at < expiry.seen_before
                    || (entry.is_from_history() && at < expiry.histories_before);
                !is_old || (is_followed && needed.includes(entry, &lives))
            });
            if entries.len() < before || before == 0 {
                changed.push(RowKey::read(row)?);
                kept.push(entries);
            }
        }
        if !changed.is_empty() {
            let statements = [
                delete_rows(changed),
                store_rows(kept.iter().map(Vec::as_slice)),
            ];
            self.in_turn(turn, statements).await?;
        }
        rows.get(ROWS_AT_ONCE - 1).map(RowKey::read).transpose()
    }
}

pub fn share_bucket(one: &Entry, other: &Entry) -> bool {
    BucketKey::of(one) == BucketKey::of(other)
}

fn delete_rows(keys: Vec<RowKey>) -> Sql {
    sql("WITH w (q, b, n) AS ({rows})
         DELETE FROM hub_sent WHERE (query_id, bucket, last_number) IN (SELECT q, b, n FROM w)")
    .rows(keys.into_iter().map(RowKey::values))
}

/// The next entries that make a row. Those of one entity stay together.
fn next_row<'e>(entries: &mut &'e [Entry]) -> Option<&'e [Entry]> {
    let last = entries.get(ENTRIES_IN_ROW - 1).or(entries.last())?.number();
    entries.split_off(..entries.partition_point(|it| it.number() <= last))
}

/// Each list is of one bucket, and in the order of the ids.
fn store_rows<'e>(lists: impl Iterator<Item = &'e [Entry]>) -> Sql {
    let rows = lists.flat_map(|mut list| std::iter::from_fn(move || next_row(&mut list)));
    let rows = rows.map(|entries| {
        let of_histories = entries.iter().filter(|entry| entry.is_from_history());
        let mut row = change_values(BucketKey::of(&entries[0]), entries, Effort::Usual);
        row.push(entries.iter().map(|entry| entry.sent.at).min().into());
        row.push(of_histories.map(|entry| entry.sent.at).min().into());
        row
    });
    sql(format!(
        "INSERT INTO hub_sent ({CHANGE_COLUMNS}, seen_at, history_seen_at) {{rows}}"
    ))
    .rows(rows)
}
