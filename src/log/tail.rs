//! The recent end of the log, in memory, for the topics that somebody on this node is reading.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::limit::ReadLimit;
use super::selector::{Selector, Span};
use crate::model::event::{Event, Page, Position};
use crate::model::topic::TopicKey;

pub struct Tail {
    capacity: usize,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    head: Position,
    channels_made: u64,
    by_topic: Channels,
    by_prefix: Channels,
    /// Oldest first.
    held: VecDeque<Held>,
    bytes: usize,
}

const HELD_BYTES: usize = size_of::<Held>() + size_of::<Arc<Event>>();

/// One event in one channel.
struct Held {
    position: Position,
    channel: Weak<Channel>,
    bytes: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Extended {
    Whole,
    /// Events before these have not come yet, so these were not taken.
    EarlierMissing,
}

/// Never used again, unlike an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelId(u64);

/// One selector's share of the tail. It lives as long as it has readers.
pub struct Channel {
    pub id: ChannelId,
    pub selector: Selector,
    /// Changes wake the readers.
    pub recent: watch::Sender<Recent>,
    /// Readers take turns at the store, so that what one learns can spare the others a query.
    pub catching_up: tokio::sync::Mutex<()>,
}

pub struct Recent {
    /// `events` holds every selected event after this position.
    floor: Position,
    events: VecDeque<Arc<Event>>,
    /// The latest position without an event that its readers are to read past.
    passed: Position,
}

impl Tail {
    pub fn new(head: Position, capacity: usize) -> Self {
        let inner = Inner {
            head,
            ..Inner::default()
        };
        Self {
            capacity,
            inner: Mutex::new(inner),
        }
    }

    pub fn head(&self) -> Position {
        self.inner.lock().head
    }

    /// Readers with equal selectors share one.
    pub fn channel(&self, selector: Selector) -> Arc<Channel> {
        let mut inner = self.inner.lock();
        let floor = inner.head;
        inner.channels_made += 1;
        let id = ChannelId(inner.channels_made);
        let (channels, key) = match &selector {
            Selector::Topic(topic) => (&mut inner.by_topic, topic.clone()),
            Selector::Prefix(prefix) => (&mut inner.by_prefix, prefix.clone()),
        };
        if let Some(shared) = channels.of(key.as_str()) {
            return shared;
        }
        let channel = Arc::new(Channel {
            id,
            selector,
            recent: watch::Sender::new(Recent::empty(floor)),
            catching_up: tokio::sync::Mutex::default(),
        });
        channels.add(key, &channel);
        channel
    }

    /// Takes the events that continue the tail, and passes over those that it already has.
    pub fn extend(&self, events: impl IntoIterator<Item = Event>) -> Extended {
        let mut inner = self.inner.lock();
        let mut to_wake = Vec::new();
        let mut extended = Extended::Whole;
        for event in events {
            if event.position > inner.head.next() {
                extended = Extended::EarlierMissing;
                break;
            }
            if event.position > inner.head {
                inner.head = event.position;
                inner.hold(event, &mut to_wake);
            }
        }
        while inner.bytes > self.capacity {
            inner.evict_oldest();
        }
        drop(inner);
        to_wake.dedup_by_key(|channel| Arc::as_ptr(channel));
        for channel in to_wake {
            channel.recent.send_modify(|_| {});
        }
        extended
    }

    /// Moves past the next positions, which have no events, and wakes the readers that this concerns.
    pub fn pass(&self, span: Span, concerns: impl Fn(&Selector) -> bool) {
        let mut inner = self.inner.lock();
        if span.after != inner.head {
            return;
        }
        inner.head = span.through;
        let channels: Vec<_> = inner.by_topic.all().collect();
        drop(inner);
        for channel in channels {
            if concerns(&channel.selector) {
                channel
                    .recent
                    .send_modify(|recent| recent.passed = span.through);
            }
        }
    }

    /// For events that retention has taken.
    pub fn forget_through(&self, position: Position) {
        let mut inner = self.inner.lock();
        while inner.held.front().is_some_and(|it| it.position <= position) {
            inner.evict_oldest();
        }
    }

    /// Moves on without the events in between, which readers then look for in the store.
    pub fn skip_to(&self, position: Position) {
        let mut inner = self.inner.lock();
        if position <= inner.head {
            return;
        }
        inner.head = position;
        inner.held = VecDeque::new();
        inner.bytes = 0;
        for channel in inner.by_topic.all().chain(inner.by_prefix.all()) {
            channel.recent.send_replace(Recent::empty(position));
        }
    }
}

impl Inner {
    fn hold(&mut self, event: Event, to_wake: &mut Vec<Arc<Channel>>) {
        let event = Arc::new(event);
        let key = event.topic.as_str();
        let by_prefix = prefixes(key).filter_map(|prefix| self.by_prefix.of(prefix));
        let held_before = self.held.len();
        for channel in self.by_topic.of(key).into_iter().chain(by_prefix) {
            channel.change_quietly(|recent| recent.events.push_back(Arc::clone(&event)));
            self.held.push_back(Held {
                position: event.position,
                channel: Arc::downgrade(&channel),
                bytes: HELD_BYTES,
            });
            self.bytes += HELD_BYTES;
            to_wake.push(channel);
        }
        // The event takes its room once, until the last channel lets go of it.
        if let Some(last) = self.held.range_mut(held_before..).next_back() {
            last.bytes += event.size();
            self.bytes += event.size();
        }
    }

    fn evict_oldest(&mut self) {
        let Some(held) = self.held.pop_front() else {
            return;
        };
        self.bytes -= held.bytes;
        if let Some(channel) = held.channel.upgrade() {
            channel.change_quietly(Recent::evict_oldest);
        }
    }
}

/// `/`, `/a` and `/a/b` for `/a/b`.
fn prefixes(key: &str) -> impl Iterator<Item = &str> {
    let above = key.match_indices('/').map(|(at, _)| &key[..at.max(1)]);
    above.filter(move |prefix| *prefix != key).chain([key])
}

/// Those whose readers have all gone are swept out now and then.
#[derive(Default)]
struct Channels(HashMap<TopicKey, Weak<Channel>>);

impl Channels {
    fn of(&self, key: &str) -> Option<Arc<Channel>> {
        self.0.get(key)?.upgrade()
    }

    fn all(&self) -> impl Iterator<Item = Arc<Channel>> {
        self.0.values().filter_map(Weak::upgrade)
    }

    fn add(&mut self, key: TopicKey, channel: &Arc<Channel>) {
        // Sweeping only when the map would grow keeps the cost for each channel constant.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, channel| channel.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.insert(key, Arc::downgrade(channel));
    }
}

impl Channel {
    /// Notes that the store has nothing selected from `to` up to `from`, which readers with a
    /// cursor in between then need not ask again. Does nothing if the floor has moved meanwhile.
    pub fn lower_floor(&self, from: Position, to: Position) {
        self.change_quietly(|recent| {
            if recent.floor == from {
                recent.floor = to;
            }
        });
    }

    /// Wakes no reader.
    fn change_quietly(&self, change: impl FnOnce(&mut Recent)) {
        self.recent.send_if_modified(|recent| {
            change(recent);
            false
        });
    }
}

impl Recent {
    fn empty(floor: Position) -> Self {
        Self {
            floor,
            events: VecDeque::new(),
            passed: Position::START,
        }
    }

    pub fn floor(&self) -> Position {
        self.floor
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// `None` if the cursor is before the floor.
    pub fn page_after(&self, cursor: Position, limit: ReadLimit) -> Option<Page> {
        if cursor < self.floor {
            return None;
        }
        let last = self.events.back().map_or(cursor, |event| event.position);
        let after_cursor = self.events.range(self.index_after(cursor)..);
        Some(limit.page_of(after_cursor, last.max(cursor).max(self.passed)))
    }

    pub fn last_until(&self, position: Position) -> Option<Arc<Event>> {
        let index = self.index_after(position).checked_sub(1)?;
        Some(Arc::clone(&self.events[index]))
    }

    fn index_after(&self, cursor: Position) -> usize {
        // Most readers are at the end, and bisecting would touch an event far away at each step.
        let mut last_few = self.events.iter().enumerate().rev().take(8);
        match last_few.find(|(_, event)| event.position <= cursor) {
            Some((index, _)) => index + 1,
            None => self
                .events
                .partition_point(|event| event.position <= cursor),
        }
    }

    fn evict_oldest(&mut self) {
        if let Some(evicted) = self.events.pop_front() {
            self.floor = evicted.position;
        }
        if self.events.len() < self.events.capacity() / 4 {
            self.events.shrink_to(self.events.len() * 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::NewEvent;

    fn key(topic: &str) -> TopicKey {
        TopicKey::from_stored(topic)
    }

    /// With a topic of one letter, it takes up 1,000 bytes.
    fn event(topic: &str, position: i64) -> Event {
        NewEvent::new(key(topic), vec![0; 849].into()).committed_at(Position(position))
    }

    fn floor(channel: &Channel) -> i64 {
        channel.recent.borrow().floor.0
    }

    fn held(channel: &Channel) -> Vec<i64> {
        let recent = channel.recent.borrow();
        recent.events.iter().map(|event| event.position.0).collect()
    }

    #[test]
    fn the_oldest_events_make_room_and_only_their_topic_has_to_use_the_store() {
        let tail = Tail::new(Position(10), 3 * (1000 + HELD_BYTES));
        let a = tail.channel(Selector::Topic(key("a")));
        let b = tail.channel(Selector::Topic(key("b")));
        let events = ["a", "unread", "b", "a", "a"].into_iter().zip(11..);
        let extended = tail.extend(events.map(|(topic, position)| event(topic, position)));
        assert_eq!(extended, Extended::Whole);
        assert_eq!((floor(&a), held(&a)), (11, vec![14, 15]));
        assert_eq!((floor(&b), held(&b)), (10, vec![13]));
    }

    #[test]
    fn repeats_are_ignored_and_holes_are_refused() {
        let tail = Tail::new(Position(10), 1 << 20);
        let a = tail.channel(Selector::Topic(key("a")));
        let extended = tail.extend([event("a", 10), event("a", 11), event("a", 13)]);
        assert_eq!(extended, Extended::EarlierMissing);
        assert_eq!((tail.head(), held(&a)), (Position(11), vec![11]));
    }

    #[test]
    fn each_selector_holds_its_own_topics_once() {
        let tail = Tail::new(Position(0), 1 << 20);
        let root = tail.channel(Selector::Prefix(key("/")));
        let below = tail.channel(Selector::Prefix(key("/a")));
        let exact = tail.channel(Selector::Topic(key("/a")));
        let events = ["/a", "/a/b", "/ab", "x", "/"].into_iter().zip(1..);
        tail.extend(events.map(|(topic, position)| event(topic, position)));
        assert_eq!(held(&root), [1, 2, 3, 5]);
        assert_eq!(held(&below), [1, 2]);
        assert_eq!(held(&exact), [1]);
    }
}
