//! The long step of the migration to format 2: listing the topics of a format-1 log.
//!
//! Format 1 stored a topic's text and its hash with each event. Format 2 stores an id, and the text
//! once. Writing every event again would take minutes and double the disk, so an old topic's id is
//! its hash, and the column is only renamed. That leaves the list of topics to be filled.
//!
//! It is read from the index on the hash, by jumping from each hash to the next, so its cost
//! follows the topics and not the events. The hashes come in rising order, in short commits: the
//! highest id listed is where a killed migration goes on, and since hashes are spread evenly it
//! also tells how far the work has got. Until the last step format-1 nodes can go on working. That
//! step adds the topics of the events that they have appended since the listing began.

use std::time::{Duration, Instant};

use crate::store::error::Result;
use crate::store::lane::Transaction;
use crate::store::sql::{Rows, sql};

const TOPICS_AT_ONCE: usize = 5000;
/// The last step reads the events since the listing began, with the log locked. A listing that was
/// broken off longer ago than this many events is begun again.
const MAX_EVENTS_SINCE: i64 = 500_000;

pub enum ListingProgress {
    Some { percent: u8 },
    All,
}

/// Notes the head, unless a recent attempt has.
pub async fn begin_listing(transaction: &mut Transaction<'_>) -> Result<()> {
    let recent_attempt = sql(
        "SELECT 1 FROM hub_meta, hub_log
         WHERE CASE WHEN name = 'topics_listed_through' THEN head - CAST(value AS BIGINT) END < $1",
    );
    let attempts = transaction.run(recent_attempt.bind(MAX_EVENTS_SINCE));
    if !attempts.await?.is_empty() {
        return Ok(());
    }
    let begin = "DELETE FROM hub_log_topics;
        DELETE FROM hub_meta WHERE name = 'topics_listed_through';
        INSERT INTO hub_meta SELECT 'topics_listed_through', CAST(head AS TEXT) FROM hub_log";
    transaction.script(begin).await
}

pub async fn list_more_topics(transaction: &mut Transaction<'_>) -> Result<ListingProgress> {
    let highest = sql("SELECT max(id) AS id FROM hub_log_topics");
    let highest: Option<i64> = transaction.run(highest).await?.one()?.get("id")?;
    let Some(next) = highest.map_or(Some(i64::MIN), |id| id.checked_add(1)) else {
        return Ok(ListingProgress::All);
    };
    let list = sql("WITH RECURSIVE hashes (hash) AS (
             SELECT min(topic_hash) FROM hub_events WHERE topic_hash >= $1
             UNION ALL
             SELECT (SELECT min(topic_hash) FROM hub_events WHERE topic_hash > hash)
             FROM hashes WHERE hash IS NOT NULL
         )
         INSERT INTO hub_log_topics (id, topic)
         SELECT hash, (SELECT topic FROM hub_events WHERE topic_hash = hash LIMIT 1)
         FROM hashes WHERE hash IS NOT NULL LIMIT $2
         RETURNING id");
    let rows = transaction
        .run(list.bind(next).bind(TOPICS_AT_ONCE))
        .await?;
    let ids = rows.each(|row| row.get::<i64>("id"))?;
    Ok(match ids.iter().max() {
        Some(highest) if ids.len() == TOPICS_AT_ONCE => {
            let share = highest.abs_diff(i64::MIN) as f64 / u64::MAX as f64;
            ListingProgress::Some {
                percent: (share * 100.0) as u8,
            }
        }
        _ => ListingProgress::All,
    })
}

/// Logs the progress about once a second.
#[derive(Default)]
pub struct ProgressLog {
    shown_at: Option<Instant>,
}

impl ProgressLog {
    pub fn show(&mut self, percent: u8) {
        let is_due = |shown_at: Instant| shown_at.elapsed() >= Duration::from_secs(1);
        if self.shown_at.is_none_or(is_due) {
            tracing::info!("upgrading the store: {percent}% of the log's topics are listed");
            self.shown_at = Some(Instant::now());
        }
    }
}
