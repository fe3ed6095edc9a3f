//! Finding blocks, and reading events from them.
//!
//! A block is in `hub_events` from its commit until it is packed, and its events are then in
//! `hub_blocks`. Each statement reads both tables, so that it finds every event exactly once.

use std::collections::HashMap;

use super::page::{Room, StoredPage};
use super::selection::segment_after;
use super::{ROW_BYTES, Tables};
use crate::log::block::{self, Directory, Item, Topic, Unpacked};
use crate::log::limit::ReadLimit;
use crate::log::selector::{Selector, Span};
use crate::model::event::{Gap, Position};
use crate::model::topic::TopicKey;
use crate::store::Result;
use crate::store::compression::Effort;
use crate::store::lane::Lane;
use crate::store::sql::{Row, Rows, Value, sql, values};

/// In the order of `NewBlock::values`.
pub const BLOCK_COLUMNS: &str =
    "last_position, first_position, received_at, bytes, last_id, topics, payload";
const BLOCKS_AT_ONCE: usize = 500;
const RANGES_AT_ONCE: usize = 128;
/// Positions so near each other are mostly in one block, and are looked up together.
const NEAR: usize = 16;

/// A block without its directory, before it is stored.
pub struct NewBlock {
    pub span: Span,
    last: [Value; 3],
    payload: Vec<u8>,
    effort: Effort,
}

impl NewBlock {
    /// The items follow each other, after a position.
    pub fn all_of(mut after: Position, mut items: &[Item<'_>], effort: Effort) -> Vec<Self> {
        let mut blocks = Vec::new();
        while let Some(some) = items.split_off(..block::fitting(items)) {
            let through = after.plus(some.len());
            let last = some[some.len() - 1];
            let bytes: usize = some.iter().map(Item::bytes).sum();
            blocks.push(Self {
                span: Span { after, through },
                last: [last.received_at.into(), bytes.into(), last.id.into()],
                payload: block::pack(some, effort),
                effort,
            });
            after = through;
        }
        blocks
    }

    /// With what its row will take up.
    pub fn values(self, directory: &Directory) -> (Vec<Value>, usize) {
        let topics = directory.pack(self.effort);
        let stored_bytes = ROW_BYTES + topics.len() + self.payload.len();
        let mut row = values![self.span.through, self.span.after.next()];
        row.extend(self.last);
        row.extend(values![topics, self.payload]);
        (row, stored_bytes)
    }
}

/// What a block has, without its events.
pub struct Outline {
    pub span: Span,
    /// `None` if it is damaged.
    pub directory: Option<Directory>,
    pub stored_bytes: usize,
}

impl Outline {
    pub fn of(row: &Row) -> Result<Self> {
        let span = span_of(row)?;
        let topics = row.get("topics").unwrap_or(&[][..]);
        Ok(Self {
            span,
            directory: Directory::unpack(topics, span.len()),
            stored_bytes: ROW_BYTES + topics.len() + row.count("payload_bytes")?,
        })
    }

    /// `None` for each if the directory is damaged.
    pub fn topics(&self) -> impl Iterator<Item = (Position, Option<&Topic>)> {
        let mut topics = self.directory.iter().flat_map(Directory::of_each_event);
        self.span.positions().map(move |it| (it, topics.next()))
    }
}

pub fn span_of(row: &Row) -> Result<Span> {
    let span = Span {
        after: row.position("first_position")?.previous(),
        through: row.position("last_position")?,
    };
    Ok(span.last(block::MOST_EVENTS))
}

/// `None` if it is damaged.
pub fn unpack(row: &Row) -> Option<Unpacked> {
    Unpacked::of(row.get("payload").ok()?)
}

/// A condition: the block has some of the positions from one to another.
pub fn overlaps(first: &str, last: &str) -> String {
    format!(
        "last_position BETWEEN {first} AND {last} + {} AND first_position <= {last}",
        block::MOST_EVENTS
    )
}

/// The keys of the topics that blocks know by number.
pub struct Names(HashMap<i64, TopicKey>);

impl Names {
    /// `None` if retention has since taken all its events.
    pub fn of<'n>(&'n self, topic: &'n Topic) -> Option<&'n TopicKey> {
        match topic {
            Topic::Named(key) => Some(key),
            Topic::Numbered(id) => self.0.get(id),
        }
    }
}

/// Which events of some blocks to read.
struct Picking<'p> {
    span: Span,
    /// All of the span, if there are none.
    positions: Option<&'p [Position]>,
    selector: Option<&'p Selector>,
    limit: ReadLimit,
}

impl Picking<'_> {
    fn among<'o>(&self, block: &'o Outline) -> Vec<(Position, Option<&'o Topic>)> {
        let Some(positions) = self.positions else {
            let all = block.topics();
            return all.filter(|(it, _)| self.span.contains(*it)).collect();
        };
        let before = positions.partition_point(|it| *it <= block.span.after);
        let mut wanted = positions[before..].iter().peekable();
        let all = block.topics();
        all.filter(|(it, _)| wanted.next_if_eq(&it).is_some())
            .collect()
    }
}

impl Tables<'_> {
    /// The first selected events of a span, by going through all its blocks. One call reads no more
    /// of those than would fill the page.
    pub(super) async fn scan_blocks(
        self,
        selector: Option<&Selector>,
        span: Span,
        limit: ReadLimit,
        lane: &Lane,
    ) -> Result<StoredPage> {
        let found = first_in_span(self.columns_to_sort());
        let statement = sql(self.within_bytes(&found, "bytes", "$3"));
        let statement = statement.bind(span.after).bind(last_end(span));
        let rows = lane.run(statement.bind(limit.bytes)).await?;
        let picking = Picking {
            span: reached(&rows, span)?,
            positions: None,
            selector,
            limit,
        };
        self.pick(&rows, picking, lane).await
    }

    /// The first selected events among some positions, which rise and are not empty.
    pub(super) async fn blocks_at(
        self,
        selector: Option<&Selector>,
        positions: &[Position],
        limit: ReadLimit,
        lane: &Lane,
    ) -> Result<StoredPage> {
        let mut span = Span {
            after: positions[0].previous(),
            through: Position::START,
        };
        let mut ranges = Vec::new();
        let near = positions.chunk_by(|one, next| *next <= one.plus(NEAR));
        for range in near.take(RANGES_AT_ONCE) {
            let last = range[range.len() - 1];
            ranges.push(values![span.through, range[0], last]);
            span.through = last;
        }
        // A block that two ranges touch comes with the first.
        let is_new = format!("{} AND first_position > earlier", overlaps("low", "high"));
        let is_new_and_near = format!(
            "{is_new} AND segment BETWEEN {} AND {}",
            segment_after("low - 1"),
            segment_after("high - 1")
        );
        let columns = self.columns_to_sort();
        let found = format!(
            "WITH w (earlier, low, high) AS ({{rows}})
             SELECT {columns} FROM {} UNION ALL SELECT {columns} FROM {}",
            self.for_each_wanted("hub_events", &is_new),
            self.for_each_wanted("hub_blocks", &is_new_and_near)
        );
        let statement = sql(self.within_bytes(&found, "payload_bytes", "$1"));
        let rows = lane.run(statement.bind(limit.bytes).rows(ranges)).await?;
        let picking = Picking {
            span,
            positions: Some(positions),
            selector,
            limit,
        };
        self.pick(&rows, picking, lane).await
    }

    /// The first blocks that reach into a span, and how far into it they are all there are.
    pub(super) async fn outlines(
        self,
        span: Span,
        lane: &Lane,
    ) -> Result<(Vec<Outline>, Position)> {
        let columns = "last_position, first_position, topics,
             length(payload) + CAST(0 AS BIGINT) AS payload_bytes";
        let statement = sql(first_in_span(columns));
        let rows = lane.run(statement.bind(span.after).bind(last_end(span)));
        let rows = rows.await?;
        let mut outlines = Vec::with_capacity(rows.len());
        for row in &rows {
            outlines.push(Outline::of(row)?);
            tokio::task::consume_budget().await;
        }
        outlines.retain(|block| block.span.after < span.through);
        Ok((outlines, reached(&rows, span)?.through))
    }

    pub(super) async fn names<'t>(
        self,
        topics: impl IntoIterator<Item = &'t Topic>,
        lane: &Lane,
    ) -> Result<Names> {
        let numbered = topics.into_iter().filter_map(|topic| match topic {
            Topic::Named(_) => None,
            Topic::Numbered(id) => Some(*id),
        });
        let mut ids: Vec<_> = numbered.collect();
        ids.sort_unstable();
        ids.dedup();
        let statement = sql("SELECT id, topic FROM hub_log_topics WHERE id IN ({rows})");
        let rows = lane.run(statement.column(ids)).await?;
        let names = rows.each(|row| Ok((row.get("id")?, row.topic()?)))?;
        Ok(Names(names.into_iter().collect()))
    }

    pub(super) async fn report_damaged_block(self, block: Span) {
        let (first, last) = (block.after.next(), block.through);
        let outcome = format!(
            "the log's block with positions {first}-{last} is damaged, and its readers are told of a gap"
        );
        self.report_damage(&outcome, "payload").await;
    }

    /// Postgres sorts a large value as a pointer. SQLite would copy it, and looks it up afterwards.
    fn columns_to_sort(self) -> &'static str {
        if self.store.is_shared() {
            "last_position, first_position, bytes, topics, payload,
             length(payload) + CAST(0 AS BIGINT) AS payload_bytes"
        } else {
            "last_position, first_position, bytes, topics, length(payload) AS payload_bytes"
        }
    }

    /// The blocks in order, with their payloads until the sum of a column has passed a size.
    fn within_bytes(self, blocks: &str, column: &str, bytes: &str) -> String {
        let payload = if self.store.is_shared() {
            "payload"
        } else {
            "COALESCE((SELECT payload FROM hub_blocks WHERE last_position = sized.last_position),
                      (SELECT payload FROM hub_events WHERE last_position = sized.last_position))"
        };
        format!(
            "SELECT last_position, first_position, payload_bytes, is_within,
                    CASE WHEN is_within THEN topics END AS topics,
                    CASE WHEN is_within THEN {payload} END AS payload
             FROM (SELECT *, sum({column}) OVER (ORDER BY last_position) - {column} <= {bytes}
                       AS is_within
                   FROM ({blocks}) AS found) AS sized
             ORDER BY last_position"
        )
    }

    async fn pick(self, rows: &[Row], picking: Picking<'_>, lane: &Lane) -> Result<StoredPage> {
        let mut page = StoredPage::empty(picking.span.through);
        let mut outlines = Vec::new();
        for row in rows {
            if !row.get::<bool>("is_within")? {
                page.end_at(span_of(row)?.after);
                break;
            }
            outlines.push(Outline::of(row)?);
        }
        let picked: Vec<_> = outlines.iter().map(|it| picking.among(it)).collect();
        let topics: Vec<_> = picked.iter().flatten().filter_map(|it| it.1).collect();
        let names = self.names(topics, lane).await?;
        let is_selected = |key: &TopicKey| picking.selector.is_none_or(|it| it.takes(key));

        let mut room = Room::of(picking.limit);
        for ((row, block), mut picked) in rows.iter().zip(&outlines).zip(picked) {
            picked
                .retain(|(_, topic)| topic.is_none_or(|it| names.of(it).is_some_and(is_selected)));
            if picked.is_empty() {
                continue;
            }
            let unpacked = unpack(row);
            let items = unpacked.as_ref().and_then(|it| it.items(block.span.len()));
            for (position, topic) in picked {
                let place = (position.0 - block.span.after.0 - 1) as usize;
                let item = items.as_ref().map(|items| items[place]);
                if !room.take(item.map_or(0, |it| it.payload.len())) {
                    page.end_at(position.previous());
                    return Ok(page);
                }
                let topic = topic.and_then(|it| names.of(it)).cloned();
                let Some(event) = item.zip(topic).and_then(|(item, topic)| item.on(topic)) else {
                    self.report_damaged_block(block.span).await;
                    // A reader hears of a gap before a page's events, so it gets a page of its own.
                    if page.events.is_empty() {
                        page.end_at(block.span.through);
                        page.damaged = Gap::between(position.previous(), page.scanned);
                    } else {
                        page.end_at(position.previous());
                    }
                    return Ok(page);
                };
                page.events.push(event.committed_at(position));
            }
            tokio::task::consume_budget().await;
        }
        Ok(page)
    }
}

/// The first blocks that end after `$1`, and by `$2`.
fn first_in_span(columns: &str) -> String {
    let is_in_span = "last_position > $1 AND last_position <= $2";
    let first = format!("ORDER BY last_position LIMIT {BLOCKS_AT_ONCE}");
    let segment = segment_after("$1");
    format!(
        "SELECT * FROM (SELECT {columns} FROM hub_events WHERE {is_in_span} {first}) AS fresh
         UNION ALL
         SELECT * FROM (SELECT {columns} FROM hub_blocks
                        WHERE {is_in_span} AND segment >= {segment} {first}) AS packed
         {first}"
    )
}

/// No block that reaches into the span ends later.
fn last_end(span: Span) -> Position {
    span.through.plus(block::MOST_EVENTS)
}

/// The part of the span that `first_in_span` has covered.
fn reached(rows: &[Row], span: Span) -> Result<Span> {
    let last = rows.get(BLOCKS_AT_ONCE - 1).map(span_of).transpose()?;
    Ok(last.map_or(span, |block| span.until(block.through)))
}
