//! The periods in which events of some topics may not have reached the log.

use super::Tables;
use crate::log::missed::MissedNote;
use crate::model::event::{Gap, Missed, Position};
use crate::model::time::Timestamp;
use crate::store::Result;
use crate::store::lane::Transaction;
use crate::store::sql::{Row, Rows, Sql, sql};

const MAX_NOTES: usize = 1000;
/// For the topics of all notes together, which every node holds in memory.
const MAX_BYTES: usize = 8 << 20;

impl Tables<'_> {
    /// Gives the note the next position. `topics` are hashes, in rising order.
    pub async fn add_missed(self, topics: &[i64], from: Timestamp, until: Timestamp) -> Result<()> {
        let mut transaction = self.store.lanes.append.begin().await?;
        let advance = sql("UPDATE hub_log SET head = head + 1 RETURNING head");
        let position = transaction.run(advance).await?.one()?.position("head")?;
        let missed = Missed {
            positions: Gap {
                first: position,
                last: position,
            },
            from,
            until,
        };
        transaction.run(insert(missed, topics)).await?;
        while is_over_limits(&mut transaction).await? {
            join_oldest(&mut transaction).await?;
        }
        transaction.commit().await
    }

    /// Oldest first. The oldest of all is always among them, since it takes in others.
    pub async fn missed_after(self, position: Position) -> Result<Vec<MissedNote>> {
        let statement = sql("SELECT * FROM hub_log_missed
             WHERE last_position > $1
                OR last_position = (SELECT min(last_position) FROM hub_log_missed)
             ORDER BY last_position");
        let rows = self.store.lanes.read.run(statement.bind(position)).await?;
        rows.each(read_note)
    }
}

async fn is_over_limits(transaction: &mut Transaction<'_>) -> Result<bool> {
    let measure = sql(
        "SELECT count(*) AS notes, COALESCE(sum(length(topics)), 0) AS bytes FROM hub_log_missed",
    );
    let rows = transaction.run(measure).await?;
    let row = rows.one()?;
    let notes = row.count("notes")?;
    Ok(notes > MAX_NOTES || notes > 1 && row.count("bytes")? > MAX_BYTES)
}

/// A reader that is so far behind is better told of too much than of nothing. Only when the two
/// would take up most of the room is the older one forgotten.
async fn join_oldest(transaction: &mut Transaction<'_>) -> Result<()> {
    let oldest = sql("SELECT * FROM hub_log_missed ORDER BY last_position LIMIT 2");
    let notes = transaction.run(oldest).await?.each(read_note)?;
    let [older, newer] = &notes[..] else {
        return Ok(());
    };
    let delete_through = |note: &MissedNote| {
        sql("DELETE FROM hub_log_missed WHERE last_position <= $1").bind(note.position())
    };
    let mut topics = [&older.topics[..], &newer.topics[..]].concat();
    topics.sort();
    topics.dedup();
    if size_of_val(&topics[..]) > MAX_BYTES / 2 {
        transaction.run(delete_through(older)).await?;
        return Ok(());
    }
    transaction.run(delete_through(newer)).await?;
    let joined = older.missed.join(newer.missed);
    transaction.run(insert(joined, &topics)).await?;
    Ok(())
}

fn insert(missed: Missed, topics: &[i64]) -> Sql {
    let topics: Vec<u8> = topics.iter().flat_map(|hash| hash.to_be_bytes()).collect();
    sql("INSERT INTO hub_log_missed
             (first_position, last_position, missed_from, missed_until, topics)
         VALUES ($1, $2, $3, $4, $5)")
    .bind(missed.positions.first)
    .bind(missed.positions.last)
    .bind(missed.from)
    .bind(missed.until)
    .bind(topics)
}

fn read_note(row: &Row) -> Result<MissedNote> {
    let (hashes, _) = row.get::<&[u8]>("topics")?.as_chunks();
    Ok(MissedNote {
        missed: Missed {
            positions: Gap {
                first: row.position("first_position")?,
                last: row.position("last_position")?,
            },
            from: row.time("missed_from")?,
            until: row.time("missed_until")?,
        },
        topics: hashes.iter().copied().map(i64::from_be_bytes).collect(),
    })
}
