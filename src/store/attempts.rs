//! What was sent to whom, and how it went.
//!
//! A row for each delivery would cost more than the log itself. So a row has the spans of up to a
//! thousand subscriptions, for one second and one outcome, and is found by the range that they lie
//! in. That range has to be narrow, which is why spans are sorted, and why those that are far
//! behind the others get rows of their own.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::{Buf, BufMut};

use super::Store;
use super::compression::{self, Effort};
use super::error::{Result, StoreError};
use super::sql::{Row, Rows, Value, sql, values};
use crate::model::attempt::{Attempt, TaggedAttempt, TopicTag};
use crate::model::change::Changes;
use crate::model::event::Position;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;

/// A subscription's id, a topic's tag, its kinds of change, and the first and last position.
const SPAN_BYTES: usize = 8 + 4 + 1 + 8 + 8;
/// What a row and its index entries take up besides the spans.
const ROW_BYTES: usize = 150;
const SPANS_IN_ROW: usize = 1000;
/// A span that starts this many positions after a row's range begins another row.
const FAR_APART: usize = 20_000;
const ROWS_AT_ONCE: usize = 100;

/// Where a search goes on.
#[derive(Clone, Copy)]
pub struct AttemptCursor {
    pub at: Timestamp,
    id: i64,
}

impl AttemptCursor {
    pub fn from(at: Timestamp) -> Self {
        Self { at, id: 0 }
    }
}

pub struct FoundAttempts {
    /// Oldest first.
    pub attempts: Vec<TaggedAttempt>,
    /// `None` at the end.
    pub next: Option<AttemptCursor>,
}

#[derive(Clone, Copy)]
pub struct Attempts<'s>(pub(super) &'s Store);

impl Attempts<'_> {
    pub async fn add(self, attempts: &[TaggedAttempt]) -> Result<()> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for tagged in attempts {
            let Attempt { at, error, .. } = &tagged.attempt;
            groups.entry((at.0 / 1000, error)).or_default().push(tagged);
        }
        let mut rows = Vec::new();
        for mut group in groups.into_values() {
            group.sort_unstable_by_key(|it| it.attempt.first);
            let near =
                group.chunk_by(|one, next| next.attempt.first < one.attempt.last.plus(FAR_APART));
            rows.extend(near.flat_map(|run| run.chunks(SPANS_IN_ROW)).map(pack));
        }
        let statement = sql(
            "INSERT INTO hub_attempts (attempted_at, low, high, error, spans, is_compressed) {rows}",
        );
        self.0.lanes.write.execute(statement.rows(rows)).await
    }

    /// The next of those that reach into a range of positions.
    pub async fn touching(
        self,
        first: Position,
        last: Position,
        cursor: AttemptCursor,
    ) -> Result<FoundAttempts> {
        let statement = sql(format!(
            "SELECT * FROM hub_attempts
             WHERE (attempted_at, id) > ($1, $2) AND low <= $4 AND high >= $3
             ORDER BY attempted_at, id LIMIT {ROWS_AT_ONCE}"
        ))
        .bind(cursor.at)
        .bind(cursor.id)
        .bind(first)
        .bind(last);
        let rows = self.0.lanes.report.run(statement).await?;
        let mut attempts: Vec<_> = rows.each(unpack)?.concat();
        attempts.retain(|it| it.attempt.first <= last && it.attempt.last >= first);
        let mut next = None;
        if let Some(row) = rows.get(ROWS_AT_ONCE - 1) {
            next = Some(AttemptCursor {
                at: row.time("attempted_at")?,
                id: row.get("id")?,
            });
        }
        Ok(FoundAttempts { attempts, next })
    }

    /// Drops those from before a time, and then the oldest beyond a size.
    pub async fn prune(self, before: Timestamp, max_bytes: u64) -> Result<()> {
        let lanes = &self.0.lanes;
        let measure = sql(format!(
            "SELECT COALESCE(max(attempted_at), 0) AS attempted_at FROM (
                 SELECT attempted_at, sum(length(spans) + {ROW_BYTES})
                     OVER (ORDER BY attempted_at DESC, id DESC) AS bytes
                 FROM hub_attempts
             ) AS sized WHERE bytes > $1"
        ));
        let measure = measure.bind(i64::try_from(max_bytes).unwrap_or(i64::MAX));
        let newest_beyond = lanes
            .report
            .run(measure)
            .await?
            .one()?
            .time("attempted_at")?;
        let delete = sql("DELETE FROM hub_attempts WHERE attempted_at <= $1");
        lanes
            .upkeep
            .execute(delete.bind(before.max(newest_beyond)))
            .await
    }
}

/// `spans` is not empty, and is sorted by first positions.
fn pack(spans: &[&TaggedAttempt]) -> Vec<Value> {
    let first = &spans[0].attempt;
    let mut at = first.at;
    let mut high = first.last;
    let mut bytes = Vec::with_capacity(spans.len() * SPAN_BYTES);
    for span in spans {
        at = at.max(span.attempt.at);
        high = high.max(span.attempt.last);
        bytes.put_i64(span.subscription.0);
        bytes.put_u32(span.topic.0);
        bytes.put_u8(span.changes.to_bits());
        bytes.put_i64(span.attempt.first.0);
        bytes.put_i64(span.attempt.last.0);
    }
    let bytes = compression::compress(&bytes, Effort::Usual);
    values![at, first.first, high, first.error.as_deref(), bytes, true]
}

fn unpack(row: &Row) -> Result<Vec<TaggedAttempt>> {
    let at = row.time("attempted_at")?;
    let error: Option<String> = row.get("error")?;
    let mut bytes = Cow::Borrowed(row.get::<&[u8]>("spans")?);
    if row.get("is_compressed")? {
        // Without the row, a trace would say that an event was never sent.
        let damaged = StoreError::Unreadable("hub_attempts.spans");
        bytes = compression::decompress(&bytes).ok_or(damaged)?.into();
    }
    let (spans, _) = bytes.as_chunks::<SPAN_BYTES>();
    let mut attempts = Vec::new();
    for span in spans {
        let mut bytes = span.as_slice();
        attempts.push(TaggedAttempt {
            subscription: SubscriptionId(bytes.get_i64()),
            topic: TopicTag(bytes.get_u32()),
            changes: Changes::from_bits(bytes.get_u8()),
            attempt: Attempt {
                at,
                first: Position(bytes.get_i64()),
                last: Position(bytes.get_i64()),
                error: error.clone(),
            },
        });
    }
    Ok(attempts)
}
