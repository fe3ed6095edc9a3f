//! Keeps the log within its age and its size, a segment at a time.

use std::collections::HashSet;
use std::time::Duration;

use super::tables::{IsArchived, Segment, Tables};
use crate::model::event::Position;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::settings::Retention;
use crate::store;

/// Each limit is cut into about this many segments, which sets how closely it is kept.
const SEGMENTS: u32 = 16;
/// Dropping a whole segment may leave the log below its size by one part in this many.
const MOST_UNDERSHOOT: u64 = 4;
/// Keeps the scan before a drop short, however large the log may grow.
const MAX_SEGMENT_BYTES: u64 = 2 << 30;
/// How long a topic without events remembers that it was trimmed, if no subscription is behind.
const KEEP_TOPICS_FOR: Duration = Duration::from_secs(90 * 86_400);
/// A ledger cannot be trimmed, and must not leave the events without room.
const LEAST_SHARE_OF_EVENTS: u64 = 4;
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
    (open.events > 0 && (is_full || is_old)).then_some(Step::Close(open))
}

/// How often to trim: about once for each segment, at the least.
pub fn trim_interval(limits: Retention) -> Duration {
    (limits.age / SEGMENTS).clamp(Duration::from_millis(200), Duration::from_secs(1))
}

/// What the events may take up, when so much else has grown with them.
pub fn left_for_events(limits: Retention, bytes_beside: u64) -> Retention {
    let least = limits.bytes / LEAST_SHARE_OF_EVENTS;
    Retention {
        bytes: limits.bytes.saturating_sub(bytes_beside).max(least),
        ..limits
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Due<'s> {
    /// All before it go too.
    segment: &'s Segment,
    /// How much of its end stays, where dropping it whole would take far more than the limit asks.
    kept_bytes: Option<u64>,
}

fn last_due(segments: &[Segment], limits: Retention, now: Timestamp) -> Option<Due<'_>> {
    let is_due = |index: &usize| {
        matches!(
            next_step(&segments[*index..], limits, now),
            Some(Step::Drop(_))
        )
    };
    let index = (0..segments.len()).take_while(is_due).last()?;
    let segment = &segments[index];
    let later_bytes: u64 = segments[index + 1..].iter().map(|it| it.bytes).sum();
    let is_too_old = segment
        .closed_at
        .is_some_and(|at| now.since(at) > limits.age);
    let is_cut = !is_too_old && later_bytes < limits.bytes - limits.bytes / MOST_UNDERSHOOT;
    let after_cut = limits.bytes - limits.bytes / u64::from(SEGMENTS);
    Some(Due {
        segment,
        kept_bytes: is_cut.then(|| after_cut - later_bytes),
    })
}

/// How far the log is to be trimmed now, or its start.
pub async fn due_through(tables: Tables<'_>, limits: Retention) -> store::Result<Position> {
    let segments = tables.segments().await?;
    let Some(due) = last_due(&segments, limits, Timestamp::now()) else {
        return Ok(Position::START);
    };
    let indexed_through = tables.backlog().await?.indexed_through;
    if due.segment.span.through > indexed_through {
        let ends = segments.iter().map(|segment| segment.span.through);
        let indexed = ends.take_while(|end| *end <= indexed_through);
        return Ok(indexed.last().unwrap_or(Position::START));
    }
    match due.kept_bytes {
        Some(bytes) => tables.cut_to_fit(due.segment, bytes).await,
        None => Ok(due.segment.span.through),
    }
}

/// `at_most_through` comes from [`due_through`].
pub async fn trim(
    tables: Tables<'_>,
    limits: Retention,
    at_most_through: Position,
    is_archived: IsArchived<'_>,
) -> store::Result<bool> {
    let mut has_dropped = false;
    loop {
        match next_step(&tables.segments().await?, limits, Timestamp::now()) {
            None => return Ok(has_dropped),
            Some(Step::Drop(oldest)) if oldest.span.through > at_most_through => {
                if at_most_through <= oldest.span.after {
                    return Ok(has_dropped);
                }
                tables
                    .cut_segment(oldest, at_most_through, is_archived)
                    .await?;
                tracing::info!(through = %at_most_through, "trimmed the log");
                return Ok(true);
            }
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
                forget_topics(tables, trimmed_before).await?;
                tables.prune_milestones().await?;
            }
        }
    }
}

/// Deletes the topics that have long had no events, unless a subscription has yet to learn from
/// one's mark that it has a gap.
pub async fn forget_topics(tables: Tables<'_>, trimmed_before: Timestamp) -> store::Result<()> {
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
        let cursors = tables
            .store
            .progress()
            .oldest_cursors(subscribable.iter())
            .await?;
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

    const LIMITS: Retention = Retention {
        age: Duration::from_secs(1600),
        bytes: 1600,
    };

    /// Opened and closed at these seconds, with one event for each byte.
    fn segment(bytes: u64, opened: i64, closed: Option<i64>) -> Segment {
        Segment {
            events: bytes,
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
    fn a_segment_that_has_most_of_the_log_is_cut_unless_it_is_too_old() {
        let kept_of = |oldest, later, now| {
            let log = [segment(oldest, 0, Some(1)), segment(later, 1, None)];
            last_due(&log, LIMITS, Timestamp(now)).map(|due| due.kept_bytes)
        };
        assert_eq!(kept_of(1500, 100, 2000), None);
        assert_eq!(kept_of(1501, 100, 2000), Some(Some(1400)));
        assert_eq!(kept_of(401, 1200, 2000), Some(None));
        assert_eq!(kept_of(1501, 100, 1_601_001), Some(None));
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
