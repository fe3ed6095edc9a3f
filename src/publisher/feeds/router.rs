//! Reads the source once for all feeds, and hands each only the events that may concern it.
//!
//! Were every feed to look at every Observation, the work would be their product: five million
//! looks a second in a city. The router only saves work, and the log stays the truth. An inbox has
//! all that may concern its feed after some position. Whenever that would not be simple to keep up,
//! as at a gap or when the inbox is full, that position moves on, and the feed reads the log itself.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::snapshot::Snapshot;
use crate::memory::SMALL;
use crate::model::event::{Event, Page, Position};
use crate::model::sensorthings::{Stream, StreamKind};
use crate::model::time::Timestamp;

/// A feed that waits for its publisher must not hold on to much.
const INBOX_BYTES: usize = 16 * SMALL;

type InboxId = u64;

/// An Observation on the source.
pub struct Sorted<'s> {
    pub event: &'s Arc<Event>,
    pub stream: &'s Stream,
    pub stream_existed_at: Timestamp,
}

struct Inbox {
    listed: Arc<Snapshot>,
    /// `events` has all that may concern the feed after this.
    after: Position,
    events: Vec<Arc<Event>>,
    bytes: usize,
    has_news: Arc<Notify>,
}

struct State {
    /// How far the source has been routed. It is the end until the router has begun.
    through: Position,
    last_id: InboxId,
    inboxes: FxHashMap<InboxId, Inbox>,
    by_stream: FxHashMap<Stream, Vec<InboxId>>,
}

#[derive(Clone)]
pub struct Router(Arc<Mutex<State>>);

/// One feed's way to its inbox.
pub struct Route {
    router: Router,
    id: InboxId,
    pub has_news: Arc<Notify>,
}

impl Default for Router {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State {
            through: Position::END,
            last_id: 0,
            inboxes: FxHashMap::default(),
            by_stream: FxHashMap::default(),
        })))
    }
}

impl Router {
    pub fn route_for(&self, listed: &Arc<Snapshot>) -> Route {
        let mut state = self.0.lock();
        state.last_id += 1;
        let id = state.last_id;
        let has_news = Arc::new(Notify::new());
        let inbox = Inbox {
            listed: Arc::clone(listed),
            after: state.through,
            events: Vec::new(),
            bytes: 0,
            has_news: Arc::clone(&has_news),
        };
        state.inboxes.insert(id, inbox);
        state.index(id, listed);
        Route {
            router: self.clone(),
            id,
            has_news,
        }
    }

    /// How many Datastreams belong to some feed.
    pub fn streams(&self) -> usize {
        self.0.lock().by_stream.len()
    }

    /// Leaves all up to a position for the feeds to read themselves.
    pub fn skip_to(&self, position: Position) {
        let mut state = self.0.lock();
        state.through = position;
        for inbox in state.inboxes.values_mut() {
            inbox.skip_to(position);
        }
    }

    /// Takes the Observations of the page that follows the last one.
    pub fn route<'s>(&self, observations: impl Iterator<Item = Sorted<'s>>, through: Position) {
        let state = &mut *self.0.lock();
        let listings = state.inboxes.values();
        let oldest_listing = listings.map(|it| it.listed.selection.asked_at).min();
        for observation in observations {
            let is_known_to_all = observation.stream.kind == StreamKind::Datastream
                && Some(observation.stream_existed_at) < oldest_listing;
            // A deletion also concerns the feeds that its Datastream has left.
            if is_known_to_all && !observation.event.is_delete() {
                for id in state
                    .by_stream
                    .get(observation.stream)
                    .into_iter()
                    .flatten()
                {
                    if let Some(inbox) = state.inboxes.get_mut(id) {
                        inbox.add(observation.event);
                    }
                }
                continue;
            }
            for inbox in state.inboxes.values_mut() {
                if inbox.may_concern(&observation) {
                    inbox.add(observation.event);
                }
            }
        }
        state.through = through;
    }
}

impl State {
    fn index(&mut self, id: InboxId, listed: &Snapshot) {
        for stream in &listed.selection.streams {
            let ids = self.by_stream.entry(stream.clone()).or_default();
            // Most are in one feed.
            ids.reserve_exact(1);
            ids.push(id);
        }
    }

    fn unindex(&mut self, id: InboxId, listed: &Snapshot) {
        for stream in &listed.selection.streams {
            if let Some(ids) = self.by_stream.get_mut(stream) {
                ids.retain(|other| *other != id);
                if ids.is_empty() {
                    self.by_stream.remove(stream);
                }
            }
        }
    }
}

impl Inbox {
    fn may_concern(&self, observation: &Sorted<'_>) -> bool {
        let membership = self
            .listed
            .membership(observation.stream, observation.stream_existed_at);
        membership != Some(false) || observation.event.is_delete()
    }

    fn add(&mut self, event: &Arc<Event>) {
        self.bytes += event.size();
        if self.bytes > INBOX_BYTES {
            return self.skip_to(event.position);
        }
        self.events.push(Arc::clone(event));
        self.has_news.notify_one();
    }

    fn skip_to(&mut self, position: Position) {
        self.after = position;
        self.events = Vec::new();
        self.bytes = 0;
        self.has_news.notify_one();
    }
}

impl Route {
    /// It holds for the events from now on. After a change of the key it holds for all that the feed
    /// has yet to read, since the key may have been widened.
    pub fn set_listing(&self, listed: &Arc<Snapshot>) {
        let state = &mut *self.router.0.lock();
        let inbox = state.inboxes.get_mut(&self.id);
        let inbox = inbox.expect("an inbox lasts as long as its route");
        let earlier = std::mem::replace(&mut inbox.listed, Arc::clone(listed));
        if earlier.revision != listed.revision {
            inbox.skip_to(state.through);
        }
        if earlier.selection.streams != listed.selection.streams {
            state.unindex(self.id, &earlier);
            state.index(self.id, listed);
        }
    }

    /// Whether `has_news` tells of all that may concern a feed with this cursor.
    pub fn covers(&self, cursor: Position) -> bool {
        self.router.0.lock().inboxes[&self.id].after <= cursor
    }

    /// What has been routed after a cursor. It scans nothing for a cursor that is not covered.
    pub fn take_after(&self, cursor: Position) -> Page {
        let state = &mut *self.router.0.lock();
        let inbox = state.inboxes.get_mut(&self.id);
        let Some(inbox) = inbox.filter(|inbox| inbox.after <= cursor) else {
            return Page::of(Vec::new(), cursor);
        };
        let mut events = std::mem::take(&mut inbox.events);
        events.retain(|event| event.position > cursor);
        inbox.bytes = 0;
        inbox.after = state.through;
        Page::of(events, state.through.max(cursor))
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        let mut state = self.router.0.lock();
        if let Some(inbox) = state.inboxes.remove(&self.id) {
            state.unindex(self.id, &inbox.listed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::change::Change;
    use crate::model::event::NewEvent;
    use crate::model::topic::TopicKey;
    use crate::publisher::feed_queries::Selection;

    const OLD: Timestamp = Timestamp(1);
    const LISTED_AT: Timestamp = Timestamp(2);
    const NEW: Timestamp = Timestamp(3);

    fn stream(id: u32) -> Stream {
        Stream::parse(&format!("Datastreams({id})")).unwrap()
    }

    fn listing(ids: &[u32]) -> Arc<Snapshot> {
        Snapshot::of(Selection::of(ids.iter().copied().map(stream), LISTED_AT))
    }

    fn begun() -> Router {
        let router = Router::default();
        router.skip_to(Position::START);
        router
    }

    fn observation(bytes: usize) -> NewEvent {
        let topic = TopicKey::from_stored("v1.1/Observations");
        NewEvent::new(topic, vec![b' '; bytes].into())
    }

    /// Routes it at the next position.
    fn send(router: &Router, event: NewEvent, datastream: u32, stream_existed_at: Timestamp) {
        let position = router.0.lock().through.next();
        let sorted = Sorted {
            event: &Arc::new(event.committed_at(position)),
            stream: &stream(datastream),
            stream_existed_at,
        };
        router.route([sorted].into_iter(), position);
    }

    fn taken(route: &Route, cursor: i64) -> (Vec<i64>, i64) {
        let page = route.take_after(Position(cursor));
        let positions = page.events.iter().map(|event| event.position.0);
        (positions.collect(), page.scanned.0)
    }

    #[test]
    fn a_feed_gets_its_members_the_unlisted_and_all_deletions() {
        let router = begun();
        let first = router.route_for(&listing(&[1]));
        let second = router.route_for(&listing(&[1, 2]));
        send(&router, observation(1), 1, OLD);
        send(&router, observation(1), 2, OLD);
        send(&router, observation(1), 3, NEW);
        let mut deletion = observation(1);
        deletion.change = Some(Change::Delete);
        send(&router, deletion, 4, OLD);
        send(&router, observation(1), 4, OLD);
        assert_eq!(taken(&first, 0), (vec![1, 3, 4], 5));
        assert_eq!(taken(&second, 1), (vec![2, 3, 4], 5));
    }

    #[test]
    fn a_new_listing_holds_from_the_next_event() {
        let router = begun();
        let route = router.route_for(&listing(&[1]));
        send(&router, observation(1), 1, OLD);
        route.set_listing(&listing(&[2]));
        send(&router, observation(1), 1, OLD);
        send(&router, observation(1), 2, OLD);
        assert_eq!(taken(&route, 0), (vec![1, 3], 3));
        drop(route);
        assert!(router.0.lock().by_stream.is_empty());
    }

    #[test]
    fn a_feed_that_joins_late_or_overflows_has_to_read_the_log() {
        let router = begun();
        send(&router, observation(1), 1, OLD);
        let route = router.route_for(&listing(&[1]));
        assert!(!route.covers(Position(0)));
        assert!(route.covers(Position(1)));

        send(&router, observation(1), 1, OLD);
        send(&router, observation(INBOX_BYTES), 1, OLD);
        send(&router, observation(1), 1, OLD);
        assert_eq!(taken(&route, 1), (vec![], 1));
        assert_eq!(taken(&route, 3), (vec![4], 4));
    }
}
