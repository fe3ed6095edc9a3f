//! A map of bounded size, which forgets its oldest entries first. Events are read in the order in
//! which they came, so that serves as well as forgetting the least used, and a look-up writes
//! nothing.

use std::collections::VecDeque;
use std::hash::Hash;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

/// Readers of one topic come for an event's value at about the same time.
const SHARED_FOR: Duration = Duration::from_secs(1);

pub struct Cache<K, V> {
    /// The keys are random ids that the hub chose, so a cheap hash is safe.
    values: FxHashMap<K, V>,
    /// Oldest first.
    entries: VecDeque<Entry<K>>,
    bytes: usize,
    max_bytes: usize,
    max_age: Duration,
}

struct Entry<K> {
    key: K,
    bytes: usize,
    added_at: Instant,
}

impl<K: Copy + Eq + Hash, V> Cache<K, V> {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            values: FxHashMap::default(),
            entries: VecDeque::new(),
            bytes: 0,
            max_bytes,
            max_age: Duration::MAX,
        }
    }

    /// For what is quick to make again. A steady flow of events then does not fill it.
    pub fn short_lived(max_bytes: usize) -> Self {
        Self {
            max_age: SHARED_FOR,
            ..Self::new(max_bytes)
        }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    /// `bytes` is what the value holds on to. Does nothing if the key is known, or the value is
    /// larger than the whole cache.
    pub fn insert(&mut self, key: K, value: V, bytes: usize) {
        // Twice, for the spare capacity of the two collections.
        let bytes = bytes + 2 * (size_of::<(K, V)>() + size_of::<Entry<K>>());
        if bytes > self.max_bytes || self.values.contains_key(&key) {
            return;
        }
        let now = Instant::now();
        while let Some(oldest) = self.entries.front()
            && (self.bytes + bytes > self.max_bytes || now - oldest.added_at > self.max_age)
        {
            self.remove_oldest();
        }
        self.bytes += bytes;
        self.values.insert(key, value);
        self.entries.push_back(Entry {
            key,
            bytes,
            added_at: now,
        });
    }

    pub fn remove_oldest(&mut self) -> Option<V> {
        let oldest = self.entries.pop_front()?;
        self.bytes -= oldest.bytes;
        self.values.remove(&oldest.key)
    }
}
