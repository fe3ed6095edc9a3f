//! Pages that were read from the store, kept for a while for the other readers of their channel.
//!
//! After a restart, thousands of subscriptions may resume on the same events. Each would otherwise
//! read and hold its own copy of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::limit::ReadLimit;
use super::tail::ChannelId;
use crate::model::event::{Event, Page, Position};

/// What a page takes up besides its events.
const OVERHEAD_BYTES: usize = 200;

pub struct PageCache {
    capacity: usize,
    inner: Mutex<Inner>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    channel: ChannelId,
    after: Position,
}

struct Cached {
    events: Vec<Arc<Event>>,
    scanned: Position,
    bytes: usize,
}

#[derive(Default)]
struct Inner {
    pages: BTreeMap<Key, Cached>,
    oldest_first: VecDeque<Key>,
    bytes: usize,
}

impl PageCache {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            inner: Mutex::default(),
        }
    }

    pub fn page_after(
        &self,
        channel: ChannelId,
        after: Position,
        limit: ReadLimit,
    ) -> Option<Page> {
        let inner = self.inner.lock();
        let (key, cached) = inner.pages.range(..=Key { channel, after }).next_back()?;
        if key.channel != channel || cached.scanned <= after {
            return None;
        }
        let start = cached.events.partition_point(|it| it.position <= after);
        Some(limit.page_of(cached.events[start..].iter(), cached.scanned))
    }

    /// For events that retention has taken.
    pub fn forget_through(&self, position: Position) {
        let Inner {
            pages,
            oldest_first,
            bytes,
        } = &mut *self.inner.lock();
        for (_, cached) in pages.extract_if(.., |key, _| key.after < position) {
            *bytes -= cached.bytes;
        }
        oldest_first.retain(|key| key.after >= position);
    }

    /// A page with a gap is not kept, since a gap depends on the cursor.
    pub fn keep(&self, channel: ChannelId, after: Position, page: &Page) {
        let key = Key { channel, after };
        let mut inner = self.inner.lock();
        if page.gap.is_some() || inner.pages.contains_key(&key) {
            return;
        }
        let cached = Cached {
            events: page.events.clone(),
            scanned: page.scanned,
            bytes: OVERHEAD_BYTES + page.events.iter().map(|it| it.size()).sum::<usize>(),
        };
        inner.bytes += cached.bytes;
        inner.pages.insert(key, cached);
        inner.oldest_first.push_back(key);
        while inner.bytes > self.capacity
            && let Some(oldest) = inner.oldest_first.pop_front()
        {
            inner.bytes -= inner.pages.remove(&oldest).map_or(0, |it| it.bytes);
        }
    }
}
