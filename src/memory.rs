//! The node's memory budget, for the events, bodies and parsed JSON that its readers hold.
//!
//! A plain semaphore over the bytes would deadlock, since a reader that holds a page may need more
//! for a body. It would also let a few slow readers of large events stop everyone else. So bytes
//! are *charged* without waiting, and it is the amount charged that changes what readers do:
//!
//! - Past half the budget, memory is *tight*. Pages and batches shrink to [`SMALL`], a subscription
//!   keeps one POST in flight, and one that is waiting lets go of what it has read.
//! - Past three quarters, there is no *room*. A reader whose next event is larger than `SMALL`
//!   waits, and holds nothing meanwhile. Small events always flow.
//!
//! The last quarter is for parsed JSON, which is reserved and given back within one piece of work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// An event, page or body of at most this size never waits for memory.
pub const SMALL: usize = 8 << 10;

/// Measured on arrays of tiny objects, which are the worst case.
const PARSED_BYTES_PER_BYTE: usize = 64;
const KIB: usize = 1024;

pub struct Memory {
    budget: usize,
    charged: AtomicUsize,
    tight_from: usize,
    full_from: usize,
    /// Those who wait for room take turns, so that they do not all take it at once.
    waiting: tokio::sync::Mutex<()>,
    has_room_again: Notify,
    parsing_kib: Arc<Semaphore>,
    /// For the metadata of each publisher's live feeds.
    pub for_metadata: EvenShare,
    /// For other caches of metadata, of which there can be many.
    pub for_more_metadata: EvenShare,
}

/// Bytes that count against the budget until this is dropped.
pub struct Charge {
    memory: Arc<Memory>,
    bytes: usize,
}

/// A part of the budget that is divided evenly among all clones of this, but for the first.
#[derive(Clone)]
pub struct EvenShare(Arc<usize>);

impl EvenShare {
    pub fn of(bytes: usize) -> Self {
        Self(Arc::new(bytes))
    }

    pub fn bytes(&self) -> usize {
        let clones = Arc::strong_count(&self.0) - 1;
        *self.0 / clones.max(1)
    }
}

struct ChargedBytes {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Memory {
    /// The tail's events are charged too, and have `tail_bytes` on top of the budget.
    pub fn new(budget: usize, tail_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            budget,
            charged: AtomicUsize::new(0),
            tight_from: tail_bytes + budget / 2,
            full_from: tail_bytes + budget / 4 * 3,
            waiting: tokio::sync::Mutex::default(),
            has_room_again: Notify::new(),
            parsing_kib: Arc::new(Semaphore::new(parsing_kib(budget))),
            for_metadata: EvenShare::of(budget / 4),
            for_more_metadata: EvenShare::of(budget / 8),
        })
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn charged(&self) -> usize {
        self.charged.load(Ordering::SeqCst)
    }

    pub fn is_tight(&self) -> bool {
        self.charged() >= self.tight_from
    }

    pub fn has_room(&self) -> bool {
        self.charged() < self.full_from
    }

    /// Returns once there is room. Others who wait go on waiting until the result is dropped, which
    /// should be after the new bytes are charged. Hold no charge while waiting.
    pub async fn room(&self) -> impl Send + use<'_> {
        let turn = self.waiting.lock().await;
        loop {
            let freed = self.has_room_again.notified();
            if self.has_room() {
                return turn;
            }
            freed.await;
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.charged.fetch_add(bytes, Ordering::SeqCst);
        Charge {
            memory: Arc::clone(self),
            bytes,
        }
    }

    fn release(&self, bytes: usize) {
        let before = self.charged.fetch_sub(bytes, Ordering::SeqCst);
        if before >= self.full_from && before - bytes < self.full_from {
            self.has_room_again.notify_waiters();
        }
    }

    /// The same bytes, charged for as long as any clone or slice of them lives. `size` may count
    /// what goes with them too.
    pub fn attach(self: &Arc<Self>, bytes: Bytes, size: usize) -> Bytes {
        let _charge = self.charge(size);
        Bytes::from_owner(ChargedBytes { bytes, _charge })
    }

    /// Waits until JSON of this size can be parsed. One that would take more than the whole share
    /// is parsed alone.
    pub async fn reserve_for_parsing(&self, json_bytes: usize) -> OwnedSemaphorePermit {
        let kib = (json_bytes * PARSED_BYTES_PER_BYTE).div_ceil(KIB);
        let kib = kib.min(parsing_kib(self.budget)) as u32;
        let permit = Arc::clone(&self.parsing_kib).acquire_many_owned(kib).await;
        permit.expect("the semaphore is never closed")
    }
}

fn parsing_kib(budget: usize) -> usize {
    (budget / 4 / KIB).clamp(1, u32::MAX as usize)
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        let more = bytes.saturating_sub(before);
        self.memory.charged.fetch_add(more, Ordering::SeqCst);
        self.memory.release(before.saturating_sub(bytes));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.release(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn bytes_stay_charged_while_a_slice_of_them_lives() {
        let memory = Memory::new(1000, 100);
        let bytes = memory.attach(vec![0; 600].into(), 600);
        let slice = bytes.slice(..1);
        drop(bytes);
        assert!(memory.is_tight() && memory.has_room());
        drop(slice);
        assert_eq!(memory.charged(), 0);
    }

    #[tokio::test]
    async fn room_comes_when_a_charge_ends_and_goes_to_one_at_a_time() {
        let memory = Memory::new(1000, 0);
        let charge = memory.charge(750);
        let mut first = Box::pin(memory.room());
        let mut second = Box::pin(memory.room());
        assert!(first.as_mut().now_or_never().is_none());
        assert!(second.as_mut().now_or_never().is_none());
        drop(charge);
        let turn = first.await;
        assert!(second.as_mut().now_or_never().is_none());
        drop(turn);
        second.await;
    }
}
