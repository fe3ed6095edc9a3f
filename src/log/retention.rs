//! Keeps the log within its age and its size, a segment at a time.

use std::collections::HashSet;
use std::time::Duration;

use super::tables::{IsArchived, Segment, Tables};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::settings::Retention;
use crate::store::{self, Store};

/// Each limit is cut into about this many segments, which sets how closely it is kept.
const SEGMENTS: u32 = 16;
/// Keeps the scan before a drop short, however large the log may grow.
const MAX_SEGMENT_BYTES: u64 = 2 << 30;
/// How long a topic without events remembers that it was trimmed, if no subscription is behind.
const KEEP_TOPICS_FOR: Duration = Duration::from_secs(90 * 86_400);
const FORGET_AT_ONCE: usize = 500;

#[derive(Debug, PartialEq, Eq)]
enum Step<'s> {
    Close(&'s Segment),
    Drop(&'s Segment),
}

fn next_step(segments: &[Segment], limits: Retention, now: Timestamp) -> Option<Step<'_>> {
    let oldest = segments.first()?;
    let total_bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
    if let Some(closed_at) = oldest.closed_at
        && (total_bytes > limits.bytes || now.since(closed_at) > limits.age)
    {
        return Some(Step::Drop(oldest));
    }
    let open = segments.last()?;
    let is_full = open.bytes > (limits.bytes / u64::from(SEGMENTS)).min(MAX_SEGMENT_BYTES);
    let is_old = now.since(open.opened_at) > limits.age / SEGMENTS;
    (open.span.len() > 0 && (is_full || is_old)).then_some(Step::Close(open))
}

/// How often to trim: about once for each segment, at the least.
pub fn trim_interval(limits: Retention) -> Duration {
    (limits.age / SEGMENTS).clamp(Duration::from_millis(200), Duration::from_secs(1))
}

pub async fn trim(
    store: &Store,
    limits: Retention,
    is_archived: IsArchived<'_>,
) -> store::Result<bool> {
    let tables = Tables(store);
    let mut has_dropped = false;
    loop {
        match next_step(&tables.segments().await?, limits, Timestamp::now()) {
            None => return Ok(has_dropped),
            Some(Step::Close(open)) => {
                tables.close_segment(open).await?;
                return Ok(has_dropped);
            }
            Some(Step::Drop(oldest)) => {
                tables.drop_segment(oldest, is_archived).await?;
                has_dropped = true;
                let through = oldest.span.through;
                tracing::info!(%through, bytes = oldest.bytes, "trimmed the log");

                let trimmed_before = Timestamp::now().minus(KEEP_TOPICS_FOR);
                forget_topics(store, trimmed_before).await?;
            }
        }
    }
}

/// Deletes the topics that have long had no events, unless a subscription has yet to learn from
/// one's mark that it has a gap.
pub async fn forget_topics(store: &Store, trimmed_before: Timestamp) -> store::Result<()> {
    let tables = Tables(store);
    let mut after_id = i64::MIN;
    loop {
        let mut topics = tables
            .empty_topics(trimmed_before, after_id, FORGET_AT_ONCE)
            .await?;
        let Some(last) = topics.last() else {
            return Ok(());
        };
        after_id = last.id;
        let subscribable = topics.iter().flat_map(|it| it.topic.with_ancestors());
        let subscribable: HashSet<_> = subscribable.map(TopicKey::from_stored).collect();
        let cursors = store.progress().oldest_cursors(subscribable.iter()).await?;
        topics.retain(|empty| {
            let mut cursors = empty
                .topic
                .with_ancestors()
                .filter_map(|key| cursors.get(key));
            cursors.all(|cursor| *cursor >= empty.dropped_through)
        });
        tables.forget_topics(&topics).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::selector::Span;
    use crate::model::event::Position;

    const LIMITS: Retention = Retention {
        age: Duration::from_secs(1600),
        bytes: 1600,
    };

    /// Opened and closed at these seconds, with one event for each byte.
    fn segment(bytes: u64, opened: i64, closed: Option<i64>) -> Segment {
        Segment {
            id: opened,
            span: Span {
                after: Position::START,
                through: Position(bytes as i64),
            },
            bytes,
            opened_at: Timestamp(opened * 1000),
            closed_at: closed.map(|closed| Timestamp(closed * 1000)),
        }
    }

    #[test]
    fn a_segment_goes_only_when_its_newest_event_is_too_old() {
        let log = [segment(50, 0, Some(100)), segment(0, 100, None)];
        assert_eq!(next_step(&log, LIMITS, Timestamp(1_700_000)), None);
        let step = next_step(&log, LIMITS, Timestamp(1_700_001));
        assert_eq!(step, Some(Step::Drop(&log[0])));
    }

    #[test]
    fn size_drops_the_oldest_and_closes_a_full_segment() {
        let log = [
            segment(800, 0, Some(1)),
            segment(700, 1, Some(2)),
            segment(101, 2, None),
        ];
        let now = Timestamp(3000);
        assert_eq!(next_step(&log, LIMITS, now), Some(Step::Drop(&log[0])));
        assert_eq!(
            next_step(&log[1..], LIMITS, now),
            Some(Step::Close(&log[2]))
        );
    }
}
