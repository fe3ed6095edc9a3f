//! Segments: the ranges of positions that retention drops. On Postgres each has its partitions.

use super::Tables;
use super::milestones::mark_head;
use crate::log::selector::Span;
use crate::model::event::Position;
use crate::model::time::Timestamp;
use crate::store::Result;
use crate::store::sql::{Rows, sql};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub id: i64,
    pub span: Span,
    /// The positions in it that were given out.
    pub events: u64,
    pub bytes: u64,
    pub opened_at: Timestamp,
    /// `None` for the segment that takes new events.
    pub closed_at: Option<Timestamp>,
}

impl Tables<'_> {
    /// The position up to which retention has been.
    pub async fn start(self) -> Result<Position> {
        let statement = sql("SELECT min(after_position) AS start FROM hub_segments");
        self.store
            .lanes
            .read
            .run(statement)
            .await?
            .one()?
            .position("start")
    }

    /// Oldest first, and never empty.
    pub async fn segments(self) -> Result<Vec<Segment>> {
        let statement = sql("SELECT *, CAST(through - after_position - (
                 SELECT COALESCE(sum(skipped), 0) FROM hub_log_marks
                 WHERE position > after_position AND position <= through) AS BIGINT) AS events
             FROM (SELECT id, after_position, opened_at,
                    lead(after_position, 1, head) OVER (ORDER BY id) AS through,
                    lead(bytes_before, 1, bytes) OVER (ORDER BY id)
                        - bytes_before - bytes_saved AS bytes,
                    lead(opened_at) OVER (ORDER BY id) AS closed_at
             FROM hub_segments, hub_log) AS segments ORDER BY id");
        self.store.lanes.read.run(statement).await?.each(|row| {
            Ok(Segment {
                id: row.get("id")?,
                span: Span {
                    after: row.position("after_position")?,
                    through: row.position("through")?,
                },
                events: row.count("events")? as u64,
                bytes: row.count("bytes")? as u64,
                opened_at: row.time("opened_at")?,
                closed_at: row.optional_time("closed_at")?,
            })
        })
    }

    /// Closes the open segment and opens the next. Does nothing if another node just did.
    pub async fn close_segment(self, open: &Segment) -> Result<()> {
        let next = open.id + 1;
        if self.store.is_shared() {
            let create = format!(
                "CREATE TABLE IF NOT EXISTS hub_blocks_{next}
                     PARTITION OF hub_blocks FOR VALUES IN ({next});
                 CREATE TABLE IF NOT EXISTS hub_postings_{next}
                     PARTITION OF hub_postings FOR VALUES IN ({next})"
            );
            self.change_tables(&create).await?;
        }
        let advance = sql("UPDATE hub_log SET segment = $1 WHERE segment = $2 RETURNING head")
            .bind(next)
            .bind(open.id);
        let mut transaction = self.store.lanes.write.begin().await?;
        if !transaction.run(advance).await?.is_empty() {
            let insert = sql(
                "INSERT INTO hub_segments (id, after_position, bytes_before, opened_at)
                 SELECT segment, head, bytes, $1 FROM hub_log",
            );
            let now = Timestamp::now();
            transaction.run(insert.bind(now)).await?;
            transaction.run(mark_head(now)).await?;
        }
        transaction.commit().await
    }
}
