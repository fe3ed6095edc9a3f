//! The positions of each topic among the newest events, which have no postings yet.
//!
//! A posting for each commit would cost more than its events. So postings are written for many
//! events at once, and until then a node that needs them reads the blocks' directories. It keeps
//! what it has read, and only adds the blocks that have come since.

use std::collections::BTreeMap;
use std::ops::Bound;

use tokio::sync::MutexGuard;

use super::Tables;
use crate::log::selector::{Selector, Span};
use crate::model::event::Position;
use crate::model::topic::TopicKey;
use crate::store::sql::{Rows, sql};
use crate::store::{Result, StoreError};

/// Sixteen times what upkeep leaves without postings. Only a fault there can lead to more.
const MOST_EVENTS: usize = 8_000_000;

#[derive(Default)]
pub struct Unindexed {
    /// Retention has been up to here.
    pub start: Position,
    /// Postings reach up to here.
    pub after: Position,
    through: Position,
    by_topic: BTreeMap<TopicKey, Vec<Position>>,
    /// In blocks whose directories are damaged.
    of_unknown_topics: Vec<Position>,
    events: usize,
}

impl Unindexed {
    /// A list for each topic, in rising order.
    pub fn of<'u>(
        &'u self,
        selector: &'u Selector,
        span: Span,
    ) -> impl Iterator<Item = &'u [Position]> {
        let stem = selector.stem();
        let most = match selector {
            Selector::Topic(_) => 1,
            Selector::Prefix(_) => usize::MAX,
        };
        let from_stem = (Bound::Included(stem), Bound::Unbounded);
        let topics = self.by_topic.range::<str, _>(from_stem).take(most);
        let topics = topics.take_while(move |(topic, _)| topic.as_str().starts_with(stem));
        let selected = topics.filter(|(topic, _)| selector.takes(topic));
        let lists = selected.map(|(_, list)| list);
        lists.chain([&self.of_unknown_topics]).map(move |list| {
            let list = &list[..list.partition_point(|it| *it <= span.through)];
            &list[list.partition_point(|it| *it <= span.after)..]
        })
    }

    pub fn last(&self, selector: &Selector, span: Span) -> Option<Position> {
        self.of(selector, span)
            .filter_map(<[_]>::last)
            .max()
            .copied()
    }

    fn add(&mut self, position: Position, topic: Option<&TopicKey>) {
        self.events += 1;
        let Some(topic) = topic else {
            return self.of_unknown_topics.push(position);
        };
        match self.by_topic.get_mut(topic) {
            Some(positions) => positions.push(position),
            None => drop(self.by_topic.insert(topic.clone(), vec![position])),
        }
    }

    fn forget_through(&mut self, indexed: Position) {
        if indexed <= self.after {
            return;
        }
        self.after = indexed;
        self.through = self.through.max(indexed);
        let mut events = 0;
        let mut keep_later = |positions: &mut Vec<Position>| {
            *positions = positions.split_off(positions.partition_point(|it| *it <= indexed));
            events += positions.len();
            !positions.is_empty()
        };
        self.by_topic.retain(|_, positions| keep_later(positions));
        keep_later(&mut self.of_unknown_topics);
        self.events = events;
    }
}

impl<'t> Tables<'t> {
    /// It is complete up to a position, or up to the head. Drop it before asking the store again.
    pub(super) async fn unindexed(self, needed: Position) -> Result<MutexGuard<'t, Unindexed>> {
        let mut unindexed = self.cache.unindexed.lock().await;
        if needed <= unindexed.through {
            return Ok(unindexed);
        }
        let lane = &self.store.lanes.catch_up;
        let bounds = sql("SELECT head, indexed_through,
                 (SELECT min(after_position) FROM hub_segments) AS start
             FROM hub_log, hub_packing");
        let rows = lane.run(bounds).await?;
        let bounds = rows.one()?;
        unindexed.start = bounds.position("start")?;
        unindexed.forget_through(bounds.position("indexed_through")?);
        let head = bounds.position("head")?;
        while unindexed.through < head && needed > unindexed.after {
            if unindexed.events > MOST_EVENTS {
                return Err(StoreError::NotIndexed);
            }
            let span = Span {
                after: unindexed.through,
                through: head,
            };
            let (blocks, through) = self.outlines(span, lane).await?;
            let directories = blocks.iter().filter_map(|it| it.directory.as_ref());
            let topics: Vec<_> = directories.flat_map(|it| it.topics()).collect();
            let names = self.names(topics, lane).await?;
            // The caller may give up at any wait, so each block is added whole.
            for block in &blocks {
                for (position, topic) in block.topics().filter(|(it, _)| span.contains(*it)) {
                    match topic.map(|it| names.of(it)) {
                        Some(None) => {}
                        topic => unindexed.add(position, topic.flatten()),
                    }
                }
                unindexed.through = block.span.through.min(head);
                tokio::task::consume_budget().await;
            }
            unindexed.through = through;
        }
        Ok(unindexed)
    }
}
