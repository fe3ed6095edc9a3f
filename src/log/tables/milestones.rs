//! The milestones, and moving the head past a hole.

use super::Tables;
use super::losses::insert_loss;
use crate::log::timeline::{Milestone, position_by_clock};
use crate::model::event::Gap;
use crate::model::time::Timestamp;
use crate::store::Result;
use crate::store::lineage::{Descent, Lineage};
use crate::store::sql::{Rows, Sql, sql};

/// Besides those among the stored events.
const MILESTONES_KEPT: usize = 2000;

/// Every event up to the head was received by `at`, and every later one will be after it.
pub(super) fn mark_head(at: Timestamp) -> Sql {
    sql("INSERT INTO hub_log_marks (position, marked_at, skipped)
         SELECT head, $1, 0 FROM hub_log WHERE TRUE ON CONFLICT DO NOTHING")
    .bind(at)
}

impl Tables<'_> {
    pub async fn milestones(self) -> Result<Vec<Milestone>> {
        let statement = sql("SELECT * FROM hub_log_marks ORDER BY position");
        self.store.lanes.read.run(statement).await?.each(|row| {
            Ok(Milestone {
                position: row.position("position")?,
                at: row.time("marked_at")?,
                skipped: row.count("skipped")?,
            })
        })
    }

    /// Returns the hole if it is a loss, which only one of the nodes that start on a restored store
    /// finds.
    pub async fn skip_to_present(self, lineage: &Lineage) -> Result<Option<Gap>> {
        let last_event = self.next_end(self.head().await?.previous()).await?;
        let mut transaction = self.store.lanes.append.begin().await?;
        let lock = sql("UPDATE hub_log SET head = head RETURNING head");
        let head = transaction.run(lock).await?.one()?.position("head")?;
        let is_first = !transaction.run(lineage.claim()).await?.is_empty();
        let is_loss = is_first && lineage.descent == Descent::Restored;
        let now = Timestamp::now();
        let mut end = position_by_clock(now);
        if is_loss {
            end = end.max(head.next());
        }
        let is_unused = lineage.descent == Descent::Unknown && head.0 == 0;
        let hole = Gap::between(head, end).filter(|_| !is_unused);
        if let Some(hole) = hole {
            if let Some((_, received_at)) = last_event.filter(|(it, _)| *it == head) {
                transaction.run(mark_head(received_at)).await?;
            }
            let mark = sql("INSERT INTO hub_log_marks (position, marked_at, skipped)
                 VALUES ($1, $2, $3)");
            transaction
                .run(mark.bind(end).bind(now).bind(end.0 - head.0))
                .await?;
            transaction
                .run(sql("UPDATE hub_log SET head = $1").bind(end))
                .await?;
            if is_loss {
                transaction.run(insert_loss(hole)).await?;
            }
        }
        transaction.commit().await?;
        Ok(hole.filter(|_| is_loss))
    }

    pub async fn prune_milestones(self) -> Result<()> {
        let statement = sql("DELETE FROM hub_log_marks WHERE position <= (
             SELECT position FROM hub_log_marks
             WHERE position < (SELECT min(after_position) FROM hub_segments)
             ORDER BY position DESC LIMIT 1 OFFSET $1)");
        self.store
            .lanes
            .upkeep
            .execute(statement.bind(MILESTONES_KEPT))
            .await
    }
}
