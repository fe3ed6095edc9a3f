//! Takes a feed from one source to another, as when its Observations gain their FeatureOfInterest.
//!
//! For a moment both have the same events. The feed reads the old one until that has been checked past
//! the start of the new one, and then leaves out what it has had.

use std::collections::HashSet;

use super::{EVENTS_AT_ONCE, Evaluator, Selected, read_after};
use crate::log::ReadLimit;
use crate::model::event::{Event, Position};
use crate::model::sensorthings::{Entity, Version};
use crate::model::time::Timestamp;
use crate::publisher::feed_queries::Header;
use crate::sensorthings::feed::{Feed, Layout};
use crate::store::retry_transient;

/// The digests of Observations' own properties.
#[derive(Default)]
pub struct Versions(HashSet<i64>);

fn version_of(event: &Event) -> Option<i64> {
    let entity = Entity::parse(Version::V1_1, &event.payload).filter(|_| !event.is_delete())?;
    Some(entity.digests("Observations").own)
}

impl Versions {
    pub(super) fn remove_from(&mut self, selected: &mut Vec<Selected>) {
        if !self.0.is_empty() {
            selected
                .retain(|it| !version_of(&it.event).is_some_and(|version| self.0.remove(&version)));
        }
    }
}

impl Evaluator {
    pub fn definition(&self) -> (Feed, Layout) {
        (self.feed.clone(), self.directory.layout)
    }

    pub(super) fn has_evaluated_through(&self, time: Timestamp) -> bool {
        let is_followed = self.directory.client.publisher.backfill;
        let through = if is_followed {
            self.header.checked_through
        } else {
            Some(Timestamp::now())
        };
        through >= Some(time) && self.header.undecided.is_empty()
    }

    /// The other source must have been flowing into the log since a position. Returns what goes on there.
    pub async fn hand_over(&mut self, layout: Layout, after: Position) -> (Header, Versions) {
        self.run_through(Timestamp::now()).await;
        self.commit(Vec::new()).await;
        let mut had = Versions::default();
        let mut cursor = after;
        while cursor < self.header.cursor {
            if let Some(page) =
                read_after(&mut self.reader, cursor, ReadLimit::events(EVENTS_AT_ONCE)).await
            {
                let evaluated = page
                    .events
                    .iter()
                    .filter(|it| it.position <= self.header.cursor);
                had.0.extend(evaluated.filter_map(|it| version_of(it)));
                cursor = page.scanned;
            }
        }
        let log = &self.directory.core.log;
        let header = Header {
            layout,
            cursor: after,
            moved_after: retry_transient("reading the log's head", || log.head()).await,
            ..self.header.clone()
        };
        (header, had)
    }
}
