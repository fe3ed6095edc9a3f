//! Recent events as parsed JSON, shared by all filters and kept within the memory budget.
//!
//! A small event is parsed without waiting, and its parse is charged. A large one reserves from the
//! budget's share for parsing, and its parse keeps what it needs of that for as long as it is
//! cached. Whoever finds the share taken therefore empties the cache, and nothing enters the cache
//! until they have their reservation. Otherwise they could wait for parses that nobody is using.

use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;

use super::cache::Cache;
use crate::memory::{Charge, Memory, SMALL};
use crate::model::event::{EventId, NewEvent};
use crate::model::json;

/// The parses of small events may take one part in this many of the budget. That must hold the
/// parses of a few pages, or each filter on a topic parses each event again.
const SMALL_PARSES_DIVISOR: usize = 12;
const BYTES_PER_PERMIT: usize = 1024;

pub struct Parse {
    json: Option<Value>,
    _charge: Option<Charge>,
    _reservation: Option<OwnedSemaphorePermit>,
}

impl Parse {
    /// `None` if the payload is not JSON.
    pub fn json(&self) -> Option<&Value> {
        self.json.as_ref()
    }
}

/// The parses of an event, and of the one before it if that was asked for.
pub struct Pair {
    pub event: Arc<Parse>,
    pub previous: Option<Arc<Parse>>,
}

pub struct Parses {
    memory: Arc<Memory>,
    runtime: Handle,
    small: RwLock<Cache<EventId, Arc<Parse>>>,
    large: Mutex<LargeParses>,
}

/// The cached parses of small events. Nothing can be parsed while it is held.
pub struct SmallParses<'p>(RwLockReadGuard<'p, Cache<EventId, Arc<Parse>>>);

impl SmallParses<'_> {
    pub fn of(&self, event: &NewEvent) -> Option<&Parse> {
        self.0.get(&event.id).map(Arc::as_ref)
    }
}

struct LargeParses {
    /// It is bounded by the reservations in it.
    cache: Cache<EventId, Arc<Parse>>,
    /// How many threads are waiting for a reservation.
    waiting: usize,
}

impl Parses {
    pub(super) fn new(memory: &Arc<Memory>) -> Self {
        Self {
            memory: Arc::clone(memory),
            runtime: Handle::current(),
            small: RwLock::new(Cache::short_lived(memory.budget() / SMALL_PARSES_DIVISOR)),
            large: Mutex::new(LargeParses {
                cache: Cache::new(usize::MAX),
                waiting: 0,
            }),
        }
    }

    /// Do not hold the result across an await.
    pub fn cached(&self, event: &NewEvent) -> Option<Arc<Parse>> {
        if is_small(event) {
            self.small.read().get(&event.id).cloned()
        } else {
            self.large.lock().cache.get(&event.id).cloned()
        }
    }

    /// For a run of events, where a lock and a count for each would cost more than their filter.
    pub fn small(&self) -> SmallParses<'_> {
        SmallParses(self.small.read())
    }

    /// For an event of at most [`SMALL`] bytes.
    pub fn parse_small(&self, event: &NewEvent) -> Arc<Parse> {
        let json = json::parse(&event.payload);
        let bytes = bytes_of(json.as_ref());
        let parse = Arc::new(Parse {
            json,
            _charge: Some(self.memory.charge(bytes)),
            _reservation: None,
        });
        self.small
            .write()
            .insert(event.id, Arc::clone(&parse), bytes);
        parse
    }

    /// Blocks until there is memory for both, so it is only for a job that holds no other parse.
    pub fn wait_for(&self, event: &NewEvent, previous: Option<&NewEvent>) -> Pair {
        if let Some(pair) = self.cached_pair(event, previous) {
            return pair;
        }
        // One that is cached counts too, since making room may push it out.
        let mut large_bytes = 0;
        for event in [Some(event), previous].into_iter().flatten() {
            if !is_small(event) {
                large_bytes += event.payload.len();
            }
        }
        let mut reservation = None;
        if large_bytes > 0 {
            reservation = Some(self.reserve(large_bytes));
        }
        let mut parse = |event: &NewEvent| {
            if let Some(parse) = self.cached(event) {
                return parse;
            }
            match &mut reservation {
                Some(reservation) if !is_small(event) => self.parse_large(event, reservation),
                _ => self.parse_small(event),
            }
        };
        Pair {
            event: parse(event),
            previous: previous.map(parse),
        }
    }

    fn cached_pair(&self, event: &NewEvent, previous: Option<&NewEvent>) -> Option<Pair> {
        let event = self.cached(event)?;
        let previous = match previous {
            Some(previous) => Some(self.cached(previous)?),
            None => None,
        };
        Some(Pair { event, previous })
    }

    fn reserve(&self, json_bytes: usize) -> OwnedSemaphorePermit {
        loop {
            if let Some(reservation) = self.memory.reserve_for_parsing(json_bytes).now_or_never() {
                return reservation;
            }
            let mut large = self.large.lock();
            let Some(oldest) = large.cache.remove_oldest() else {
                large.waiting += 1;
                break;
            };
            // Freeing a large parse takes a while.
            drop(large);
            drop(oldest);
        }
        let reservation = self
            .runtime
            .block_on(self.memory.reserve_for_parsing(json_bytes));
        self.large.lock().waiting -= 1;
        reservation
    }

    fn parse_large(&self, event: &NewEvent, reservation: &mut OwnedSemaphorePermit) -> Arc<Parse> {
        let json = json::parse(&event.payload);
        let needed = bytes_of(json.as_ref()).div_ceil(BYTES_PER_PERMIT);
        let kept = needed.min(reservation.num_permits());
        let parse = Arc::new(Parse {
            json,
            _charge: None,
            _reservation: reservation.split(kept),
        });
        // One that exceeds the whole share is kept too, or each filter would parse it again. But it
        // must hold some of the share, or nothing would ever push it out.
        let mut large = self.large.lock();
        if large.waiting == 0 && kept > 0 {
            large.cache.insert(event.id, Arc::clone(&parse), 0);
        }
        parse
    }
}

fn is_small(event: &NewEvent) -> bool {
    event.payload.len() <= SMALL
}

fn bytes_of(json: Option<&Value>) -> usize {
    size_of::<Parse>() + json.map_or(0, json::heap_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::topic::TopicKey;

    fn event(items: usize) -> NewEvent {
        let payload = format!("[{}1]", r#"{"v":1},"#.repeat(items));
        NewEvent::new(TopicKey::from_stored("/a"), payload.into())
    }

    #[tokio::test(start_paused = true)]
    async fn small_parses_are_shared_for_a_moment_and_within_their_part_of_the_budget() {
        let memory = Memory::new(SMALL_PARSES_DIVISOR << 20, 0);
        let parses = Parses::new(&memory);
        for _ in 0..200 {
            let event = event(100);
            let parse = parses.parse_small(&event);
            assert!(Arc::ptr_eq(&parse, &parses.cached(&event).unwrap()));
        }
        assert!((1 << 19..=1 << 20).contains(&memory.charged()));

        tokio::time::advance(std::time::Duration::from_secs(2)).await;
        let only = parses.parse_small(&event(100));
        assert_eq!(memory.charged(), bytes_of(only.json()));
    }

    #[tokio::test]
    async fn large_parses_push_each_other_out_and_never_wait_for_the_cache() {
        let parses = Parses::new(&Memory::new(4 << 20, 0));
        let events: Vec<_> = (1..8).map(|size| event(size * 1100)).collect();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for pair in events.windows(2) {
                        let parsed = parses.wait_for(&pair[1], Some(&pair[0]));
                        assert!(parsed.previous.unwrap().json().is_some());
                    }
                });
            }
        });
        assert!(parses.cached(&events[0]).is_none());
        let last = event(2000);
        let first_parse = Arc::downgrade(&parses.wait_for(&last, None).event);
        let second_parse = Arc::downgrade(&parses.wait_for(&last, None).event);
        assert!(first_parse.ptr_eq(&second_parse));
    }
}
