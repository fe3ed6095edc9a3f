//! Trimming only the front of a segment that is large beside the size limit, as after that was lowered.

use std::sync::atomic::Ordering;

use super::segments::Segment;
use super::{ROW_BYTES, Tables};
use crate::model::event::Position;
use crate::model::time::Timestamp;
use crate::store::sql::{Rows, Sql, sql};
use crate::store::{Result, StoreError};

/// The position and size of each block and old event after `$1` and up to `$2`.
fn stored() -> String {
    format!(
        "(SELECT position, length(payload) + {ROW_BYTES} AS bytes
          FROM hub_old_events WHERE position > $1 AND position <= $2
          UNION ALL
          SELECT last_position, length(topics) + length(payload) + {ROW_BYTES}
          FROM hub_blocks WHERE last_position > $1 AND last_position <= $2) AS stored"
    )
}

/// The size of the postings of segment `$3`.
fn posting_bytes() -> String {
    format!(
        "(SELECT COALESCE(sum(length(inner_positions) + {ROW_BYTES}), 0)
          FROM hub_postings WHERE segment = $3)"
    )
}

fn about(segment: &Segment, statement: String) -> Sql {
    let span = segment.span;
    sql(statement)
        .bind(span.after)
        .bind(span.through)
        .bind(segment.id)
}

impl Tables<'_> {
    /// How far a packed and indexed segment must be trimmed for the rest to fit in a size. That is
    /// at least one block, and all of it if not even the last fits.
    pub async fn cut_to_fit(self, segment: &Segment, bytes: u64) -> Result<Position> {
        let (stored, posting_bytes) = (stored(), posting_bytes());
        // Each block is taken to have its share of the postings.
        let find = format!(
            "SELECT min(position) AS first, max(position) AS last,
                    max(CASE WHEN from_here * (1 + 1.0 * {posting_bytes} / total) > $4
                        THEN position END) AS last_beyond
             FROM (SELECT position, sum(bytes) OVER (ORDER BY position DESC) AS from_here,
                          sum(bytes) OVER () AS total FROM {stored}) AS sized"
        );
        let find = about(segment, find).bind(bytes as usize);
        let rows = self.long_read_lane().run(find).await?;
        let row = rows.one()?;
        let cut = row.get::<Option<i64>>("last_beyond")?.or(row.get("first")?);
        let last: Option<i64> = row.get("last")?;
        let inner = cut.filter(|_| cut < last);
        Ok(inner.map_or(segment.span.through, Position))
    }

    /// Gives back the disk of a deleted front, which Postgres would keep until the segment is dropped.
    /// Call it again and again, since it has to wait for transactions from before the delete.
    pub async fn free_dead_front(self) -> Result<()> {
        if !self.cache.has_dead_front.load(Ordering::Relaxed) {
            return Ok(());
        }
        let oldest = &self.segments().await?[0];
        if self.is_front_visible(oldest).await? {
            return Ok(());
        }
        let outcome = self.rewrite_partitions(oldest).await;
        // After any other failure, another try would only hold up the readers again.
        let has_given_way = outcome.as_ref().is_err_and(StoreError::is_lock_conflict);
        let has_dead_front = &self.cache.has_dead_front;
        has_dead_front.store(has_given_way, Ordering::Relaxed);
        outcome
    }

    /// A rewrite would then copy its rows too. The segment's row was written with the delete, and this
    /// statement's own snapshot stands for the transactions in other databases.
    async fn is_front_visible(self, segment: &Segment) -> Result<bool> {
        let find = sql("SELECT 1 FROM hub_segments AS segment, pg_stat_activity
             WHERE id = $1 AND age(backend_xmin) >= age(segment.xmin)
               AND (datname IS NULL OR datname = current_database())");
        let rows = self.store.lanes.upkeep.run(find.bind(segment.id)).await?;
        Ok(!rows.is_empty())
    }

    /// Readers of the store wait while the rest is copied. So it is done only where that frees more
    /// than it copies.
    async fn rewrite_partitions(self, segment: &Segment) -> Result<()> {
        let id = segment.id;
        let partitions = format!(
            "(to_regclass('hub_events_{id}'), to_regclass('hub_blocks_{id}'),
              to_regclass('hub_postings_{id}'))"
        );
        let find = sql(format!(
            "SELECT format('CLUSTER %s USING %s', indrelid::regclass,
                           min(indexrelid::regclass::text)) AS command
             FROM pg_index WHERE indrelid IN {partitions} AND indpred IS NULL
               AND (SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE oid IN {partitions}) > $1
             GROUP BY indrelid"
        ));
        let find = find.bind(2 * segment.bytes as usize);
        let rows = self.store.lanes.upkeep.run(find).await?;
        for command in rows.each(|row| row.get::<String>("command"))? {
            self.change_tables(&command).await?;
        }
        Ok(())
    }
}

/// Has a segment begin after its front, which has been deleted and was all received before a time.
pub(super) fn shorten(segment: &Segment, through: Position, before: Timestamp) -> Sql {
    let (stored, posting_bytes) = (stored(), posting_bytes());
    let update = format!(
        "UPDATE hub_segments SET after_position = $4, opened_at = $5,
             bytes_saved = (SELECT min(bytes_before) FROM hub_segments WHERE id > $3) - bytes_before
                 - (SELECT COALESCE(sum(bytes), 0) FROM {stored}) - {posting_bytes}
         WHERE id = $3"
    );
    about(segment, update).bind(through).bind(before)
}
