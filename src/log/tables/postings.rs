//! The index from topics to positions. A posting has some positions of one topic.
//!
//! The cost of a look-up follows the number of selected topics, whatever else the log holds.

use super::selection::{bind_selection, bind_selector, is_selected, segment_after};
use super::{ROW_BYTES, Tables};
use crate::log::block::Topic;
use crate::log::selector::{Selector, Span};
use crate::model::deltas::Deltas;
use crate::model::event::Position;
use crate::store::Result;
use crate::store::compression::{self, Effort};
use crate::store::lane::Lane;
use crate::store::sql::{Row, Rows, Value, sql, values};

/// Stands for the topics of a block whose directory is damaged. Every selector takes it.
pub const UNKNOWN_TOPIC: i64 = 0;
pub const POSTING_COLUMNS: &str =
    "segment, topic_id, last_position, first_position, events, inner_positions";
const POSITIONS_IN_POSTING: usize = 256;
const POSTINGS_AT_ONCE: usize = 4096;

/// For an event of a packed block.
pub fn topic_id(topic: Option<&Topic>) -> i64 {
    match topic {
        Some(Topic::Numbered(id)) => *id,
        Some(Topic::Named(_)) | None => UNKNOWN_TOPIC,
    }
}

/// A topic's rows, each with what it will take up. The positions rise.
pub fn postings_of(
    segment: i64,
    topic: i64,
    positions: &[Position],
) -> impl Iterator<Item = (Vec<Value>, usize)> {
    positions.chunks(POSITIONS_IN_POSTING).map(move |some| {
        let (first, last) = (some[0], some[some.len() - 1]);
        let mut inner = Vec::new();
        if let [_, between @ .., _] = some
            && !between.is_empty()
        {
            let mut deltas = Deltas(first.0);
            let between = Vec::from_iter(between.iter().map(|it| deltas.to(it.0)));
            inner = compression::pack(&between, Effort::Usual);
        }
        let stored_bytes = ROW_BYTES + inner.len();
        let row = values![segment, topic, last, first, some.len(), inner];
        (row, stored_bytes)
    })
}

struct Posting {
    topic: i64,
    first: Position,
    last: Position,
    /// `None` if it is damaged.
    inner: Option<Vec<i64>>,
}

impl Posting {
    fn of(row: &Row) -> Result<Self> {
        let inner = match row.count("events")? {
            ..=2 => Some(Vec::new()),
            _ => (row.get("inner_positions").ok()).and_then(compression::unpack),
        };
        Ok(Self {
            topic: row.get("topic_id")?,
            first: row.position("first_position")?,
            last: row.position("last_position")?,
            inner,
        })
    }

    fn positions(&self) -> impl Iterator<Item = Position> {
        let mut deltas = Deltas(self.first.0);
        let inner = self.inner.iter().flatten();
        let inner = inner.map(move |it| Position(deltas.by(*it)));
        let last = Some(self.last).filter(|last| *last != self.first);
        [self.first].into_iter().chain(inner).chain(last)
    }
}

/// The first positions of a selector in a span.
pub struct FirstPositions {
    pub positions: Vec<Position>,
    /// It has no others up to here. That may be where the span starts, if the index cannot tell.
    pub through: Position,
}

fn selected_topics(selector: &Selector) -> String {
    let is_selected = is_selected(selector);
    format!(
        "(SELECT id FROM hub_log_topics WHERE {is_selected}
          UNION ALL SELECT {UNKNOWN_TOPIC}) AS t"
    )
}

impl Tables<'_> {
    pub(super) async fn first_posted(
        self,
        selector: &Selector,
        span: Span,
        postings_of_each: usize,
        lane: &Lane,
    ) -> Result<FirstPositions> {
        let postings = self.postings(selector, span, postings_of_each, lane);
        let mut postings = postings.await?;
        let mut through = span.through;
        if let Some(last_read) = postings.get(POSTINGS_AT_ONCE - 1) {
            through = through.min(last_read.first);
        }
        postings.sort_by_key(|posting| posting.topic);
        for of_topic in postings.chunk_by(|one, other| one.topic == other.topic) {
            if let Some(last_read) = of_topic.get(postings_of_each - 1) {
                through = through.min(last_read.last);
            }
        }
        for damaged in postings.iter().filter(|it| it.inner.is_none()) {
            through = through.min(damaged.first);
        }
        let known = span.until(through.max(span.after));
        let positions = postings.iter().flat_map(Posting::positions);
        let mut positions: Vec<_> = positions.filter(|it| known.contains(*it)).collect();
        positions.sort_unstable();
        Ok(FirstPositions {
            positions,
            through: known.through,
        })
    }

    pub(super) async fn last_posted(
        self,
        selector: &Selector,
        span: Span,
        lane: &Lane,
    ) -> Result<Option<Position>> {
        let is_selected = is_selected(selector);
        let statement = sql(format!(
            "SELECT max((SELECT last_position FROM hub_postings
                         WHERE topic_id = t.id AND last_position > $2 AND last_position <= $3
                         ORDER BY last_position DESC LIMIT 1)) AS position
             FROM hub_log_topics AS t WHERE {is_selected}"
        ));
        let rows = lane.run(bind_selection(statement, selector, span)).await?;
        let in_whole = rows.one()?.get::<Option<i64>>("position")?.map(Position);
        let in_cut = self.before_cut(selector, span.through, lane).await?;
        let last = in_cut.into_iter().chain(in_whole).max();
        Ok(last.filter(|it| span.contains(*it)))
    }

    /// It may stop counting at `limit`.
    pub(super) async fn count_posted(
        self,
        selector: &Selector,
        span: Span,
        limit: usize,
        lane: &Lane,
    ) -> Result<usize> {
        let topics = selected_topics(selector);
        let postings = self.postings_of_each("last_position > $2 AND last_position <= $3", limit);
        let statement = sql(format!(
            "SELECT CAST(COALESCE(sum(events), 0) AS BIGINT) AS events
             FROM (SELECT events FROM {topics} CROSS JOIN {postings} LIMIT {limit}) AS some_of"
        ));
        let rows = lane.run(bind_selection(statement, selector, span)).await?;
        let ending_within = rows.one()?.count("events")?;
        let too_early = self.before_cut(selector, span.after, lane).await?;
        let ending_later = self.before_cut(selector, span.through, lane).await?;
        Ok((ending_within + ending_later.len()).saturating_sub(too_early.len()))
    }

    /// The positions up to this one, of the postings that go on after it.
    async fn before_cut(
        self,
        selector: &Selector,
        cut: Position,
        lane: &Lane,
    ) -> Result<Vec<Position>> {
        let topics = selected_topics(selector);
        let postings = self.postings_of_each("last_position > $2", 1);
        let statement = sql(format!(
            "SELECT p.* FROM {topics} CROSS JOIN {postings} WHERE first_position <= $2"
        ));
        let statement = bind_selector(statement, selector).bind(cut);
        let postings = lane.run(statement).await?.each(Posting::of)?;
        let positions = postings.iter().flat_map(Posting::positions);
        Ok(positions.filter(|it| *it <= cut).collect())
    }

    /// Those that reach into the span, in the order of their first positions.
    async fn postings(
        self,
        selector: &Selector,
        span: Span,
        of_each: usize,
        lane: &Lane,
    ) -> Result<Vec<Posting>> {
        let topics = selected_topics(selector);
        let postings = self.postings_of_each("last_position > $2", of_each);
        let statement = sql(format!(
            "SELECT p.* FROM {topics} CROSS JOIN {postings} WHERE first_position <= $3
             ORDER BY first_position LIMIT {POSTINGS_AT_ONCE}"
        ));
        let rows = lane.run(bind_selection(statement, selector, span)).await?;
        rows.each(Posting::of)
    }

    /// The first postings `p` of each topic `t` that meet a condition. None may end before `$2`.
    fn postings_of_each(self, condition: &str, limit: usize) -> String {
        let first = format!("topic_id = t.id AND {condition} ORDER BY last_position LIMIT {limit}");
        if self.store.is_shared() {
            let segment = segment_after("$2");
            format!(
                "LATERAL (SELECT * FROM hub_postings WHERE segment >= {segment} AND {first}) AS p"
            )
        } else {
            format!(
                "hub_postings AS p ON p.topic_id = t.id
                 AND p.last_position IN (SELECT last_position FROM hub_postings WHERE {first})"
            )
        }
    }
}
