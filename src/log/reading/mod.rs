//! Reads a topic as one subscriber sees it: the log's events, through the subscriber's view.

mod page;
mod references;
mod views;

use std::sync::Arc;

use references::Resolver;
use views::SharedView;
pub use views::Views;

use crate::log::{self, Log, ReadLimit, Selector};
use crate::model::change::Changes;
use crate::model::event::{Event, Origin, Page, Position};
use crate::model::subscription::Options;
use crate::model::topic::TopicKey;
use crate::store;

/// Behind more deletes than this, an event counts as having none before it, and so as a change.
const DELETES_LOOKED_PAST: usize = 16;

pub struct Reader {
    log: log::Reader,
    /// For a feed.
    resolver: Option<Box<Resolver>>,
    view: Option<Arc<SharedView>>,
    /// The only part of a reader that a renewal can change.
    pub changes: Changes,
    /// Only an export does.
    pub includes_uploads: bool,
    /// Whether it is told to delete what it has of a Datastream that has left its feed.
    pub is_mirror: bool,
}

impl Reader {
    pub fn new(log: &Log, views: &Arc<Views>, topic: &TopicKey, options: &Options) -> Self {
        Self {
            log: log.reader(Selector::of(topic)),
            resolver: topic
                .is_feed()
                .then(|| Box::new(Resolver::new(&views.references))),
            view: views.share(topic, options),
            changes: options.changes,
            includes_uploads: false,
            is_mirror: false,
        }
    }

    /// Returns when there may be more than the last read found.
    pub async fn woken(&mut self) {
        self.log.woken().await;
    }

    pub fn has_nothing_after(&self, cursor: Position) -> bool {
        self.log.has_nothing_after(cursor)
    }

    /// The limit is on what is read, of which the view may leave nothing.
    pub async fn read_after(&mut self, cursor: Position, limit: ReadLimit) -> store::Result<Page> {
        let page = self.read_all_after(cursor, limit).await?;
        self.pick(page, cursor, limit).await
    }

    /// The first half of `read_after`: the topic's events as they are stored.
    pub async fn read_all_after(
        &mut self,
        cursor: Position,
        limit: ReadLimit,
    ) -> store::Result<Page> {
        let page = self.log.read_after(cursor, limit).await?;
        match &mut self.resolver {
            Some(resolver) => Box::pin(resolver.resolve(&self.log, page, limit.bytes)).await,
            None => Ok(page),
        }
    }

    /// One of the topic's events as its readers get it. `None` for a feed's, if its Observation has
    /// been trimmed.
    pub async fn whole(&self, event: Arc<Event>) -> store::Result<Option<Arc<Event>>> {
        let Some(resolver) = &self.resolver else {
            return Ok(Some(event));
        };
        let position = event.position;
        let page = Page::of(vec![event], position);
        let mut page = resolver
            .fresh()
            .resolve(&self.log, page, usize::MAX)
            .await?;
        Ok(page.events.pop())
    }

    /// The second half: what this reader gets of the page after a cursor.
    pub async fn pick(
        &self,
        mut page: Page,
        cursor: Position,
        limit: ReadLimit,
    ) -> store::Result<Page> {
        page.keep(|event| match event.origin {
            Origin::Live | Origin::Backfill => true,
            Origin::Upload => self.includes_uploads,
            Origin::Membership => self.is_mirror && event.is_delete(),
        });
        if let Some(view) = &self.view {
            let mut previous = None;
            if view.needs_previous() && !page.events.is_empty() {
                previous = Box::pin(self.last_data_until(cursor)).await?;
            }
            page = page::through(view, page, previous, limit.bytes).await;
        }
        // After the view, which compares an event with the one before whatever kind that is.
        page.keep(|event| self.changes.includes(event.change));
        Ok(page)
    }

    /// For a page that is not from the log. `previous` is the event before it.
    pub async fn through_view(
        &self,
        page: Page,
        previous: Option<Arc<Event>>,
        limit: ReadLimit,
    ) -> Page {
        let Some(view) = &self.view else {
            return page;
        };
        let mut page = page::through(view, page, previous, limit.bytes).await;
        page.keep(|event| !event.is_delete() || self.changes.includes(event.change));
        page
    }

    /// The last event at or before a position that is no delete, and is for all readers.
    async fn last_data_until(&self, mut position: Position) -> store::Result<Option<Arc<Event>>> {
        for _ in 0..=DELETES_LOOKED_PAST {
            match self.log.last_until(position).await? {
                Some(event) if event.is_delete() || !event.origin.is_for_all() => {
                    position = event.position.previous()
                }
                Some(data) => return self.whole(data).await,
                None => break,
            }
        }
        Ok(None)
    }
}
