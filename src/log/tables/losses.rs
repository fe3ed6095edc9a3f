//! Events that were committed, and that the database has since lost.

use super::Tables;
use super::blocks::{overlaps, span_of, unpack};
use crate::model::event::{EventId, Gap, Position};
use crate::store::Result;
use crate::store::continuity::Witness;
use crate::store::sql::{Row, Rows, Sql, sql};

/// The log as one commit left it.
#[derive(Clone, Copy, Debug)]
pub struct SeenCommit {
    pub head: Position,
    /// Of the event at the head, if there is one.
    pub id: Option<EventId>,
}

/// The commit is lost if the log has ended before it, or has gone on without it. That includes a
/// hole, left by a node that had not seen the commit. An event that is merely missing has been
/// trimmed, unless another node has recorded its loss.
impl Witness for SeenCommit {
    fn statement(&self) -> Sql {
        let has_it = overlaps("$1", "$1");
        let columns = "first_position, last_position, last_id,
             CASE WHEN last_position > $1 THEN payload END AS payload";
        sql(format!(
            "SELECT head < $1 AS has_ended_before, block.*,
                    EXISTS (SELECT 1 FROM hub_log_marks
                            WHERE position > $1 AND position - skipped < $1) AS is_in_hole,
                    EXISTS (SELECT 1 FROM hub_log_losses
                            WHERE $1 BETWEEN first_position AND last_position) AS is_recorded
             FROM hub_log LEFT JOIN (
                 SELECT {columns} FROM hub_events WHERE {has_it}
                 UNION ALL SELECT {columns} FROM hub_blocks WHERE {has_it}
             ) AS block ON TRUE"
        ))
        .bind(self.head)
    }

    fn finds_loss(&self, rows: &[Row]) -> Result<bool> {
        let row = rows.one()?;
        if row.get("has_ended_before")? || row.get("is_in_hole")? {
            return Ok(true);
        }
        match (self.id, id_at(self.head, row)) {
            (None, _) => Ok(false),
            (Some(seen), Some(stored)) => Ok(seen != stored),
            (Some(_), None) => row.get("is_recorded"),
        }
    }
}

/// `None` if the row is of no block, or of a damaged one.
fn id_at(position: Position, block: &Row) -> Option<EventId> {
    let span = span_of(block).ok()?;
    if span.through == position {
        return block.event_id("last_id").ok();
    }
    let unpacked = unpack(block)?;
    let mut items = span.positions().zip(unpacked.items(span.len())?);
    items.find(|(it, _)| *it == position).map(|(_, it)| it.id)
}

impl Tables<'_> {
    pub async fn latest_commit(self) -> Result<SeenCommit> {
        // Right after a segment is closed, the head is in the one before.
        let statement = sql("SELECT head, COALESCE(
                 (SELECT last_id FROM hub_events WHERE last_position = head),
                 (SELECT last_id FROM hub_blocks
                  WHERE last_position = head AND segment >= l.segment - 1)) AS id
             FROM hub_log AS l");
        let rows = self.store.lanes.read.run(statement).await?;
        let row = rows.one()?;
        Ok(SeenCommit {
            head: row.position("head")?,
            id: row.event_id("id").ok(),
        })
    }

    pub async fn has_lost(self, commit: SeenCommit) -> Result<bool> {
        commit.finds_loss(&self.store.lanes.read.run(commit.statement()).await?)
    }

    /// Moves the head past the lost positions, so that no further one is given to a second event,
    /// and so that every cursor is before the loss's end. Returns the loss as it is stored, which
    /// may be by another node that saw the same.
    pub async fn add_loss(self, seen: Gap) -> Result<Gap> {
        let mut transaction = self.store.lanes.append.begin().await?;
        let lock = sql("UPDATE hub_log SET head = head RETURNING head");
        let head = transaction.run(lock).await?.one()?.position("head")?;
        let find = sql("SELECT * FROM hub_log_losses
             WHERE last_position > $1 ORDER BY last_position LIMIT 1");
        let known = transaction.run(find.bind(seen.last)).await?;
        if let Some(known) = known.optional(read_loss)? {
            transaction.roll_back().await?;
            return Ok(known);
        }
        let loss = Gap {
            first: seen.first.min(head.next()),
            last: seen.last.max(head).next(),
        };
        let advance = sql("UPDATE hub_log SET head = $1").bind(loss.last);
        transaction.run(advance).await?;
        transaction.run(insert_loss(loss)).await?;
        transaction.commit().await?;
        Ok(loss)
    }

    /// False if it is known.
    pub async fn take_for_lost(self, hole: Gap) -> Result<bool> {
        Ok(!self
            .store
            .lanes
            .write
            .run(insert_loss(hole))
            .await?
            .is_empty())
    }

    /// Oldest first. There is one for each restore, and each failover that lost events.
    pub async fn losses(self) -> Result<Vec<Gap>> {
        let statement = sql("SELECT * FROM hub_log_losses ORDER BY last_position");
        self.store.lanes.read.run(statement).await?.each(read_loss)
    }
}

pub(super) fn insert_loss(loss: Gap) -> Sql {
    sql(
        "INSERT INTO hub_log_losses (first_position, last_position) VALUES ($1, $2)
         ON CONFLICT DO NOTHING RETURNING last_position",
    )
    .bind(loss.first)
    .bind(loss.last)
}

fn read_loss(row: &Row) -> Result<Gap> {
    Ok(Gap {
        first: row.position("first_position")?,
        last: row.position("last_position")?,
    })
}
