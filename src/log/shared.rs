//! What the writer, the follower and the readers of one node have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use tokio::sync::Semaphore;

use super::losses::Losses;
use super::missed::MissedNotes;
use super::page_cache::PageCache;
use super::seen_commits::CommitRecorder;
use super::tables::{Cache, Tables};
use super::tail::Tail;
use super::timeline::Timeline;
use crate::memory::Memory;
use crate::model::event::Event;
use crate::model::event::Position;
use crate::store::{self, Store};

/// One fewer than the lane has connections.
const QUIET_READERS_AT_ONCE: usize = 2;
/// The share of the memory budget for pages that several readers may want.
const PAGE_CACHE_SHARE: usize = 16;

pub struct Shared {
    pub store: Arc<Store>,
    cache: Cache,
    pub memory: Arc<Memory>,
    pub tail: Tail,
    /// The last position that this node has committed. The tail may not have got there yet.
    pub own_head: AtomicI64,
    pub pages: PageCache,
    pub losses: Losses,
    pub timeline: Timeline,
    pub missed: MissedNotes,
    pub recorder: CommitRecorder,
    /// Turns at the store for readers that no live event is waiting for.
    pub quiet_turns: Semaphore,
}

impl Shared {
    /// What retention has reported as lost must not be delivered from memory after all.
    pub fn forget_through(&self, position: Position) {
        self.tail.forget_through(position);
        self.pages.forget_through(position);
    }

    pub async fn open(
        store: &Arc<Store>,
        memory: &Arc<Memory>,
        tail_bytes: usize,
    ) -> store::Result<Arc<Self>> {
        let cache = Cache::default();
        let latest = cache.tables(store).latest_commit().await?;
        let milestones = cache.tables(store).milestones().await?;
        let shared = Self {
            store: Arc::clone(store),
            cache,
            memory: Arc::clone(memory),
            tail: Tail::new(latest.head, tail_bytes),
            own_head: AtomicI64::new(0),
            pages: PageCache::new(memory.budget() / PAGE_CACHE_SHARE),
            losses: Losses::default(),
            timeline: Timeline::of(milestones),
            missed: MissedNotes::default(),
            recorder: CommitRecorder::new(store),
            quiet_turns: Semaphore::new(QUIET_READERS_AT_ONCE),
        };
        shared.recorder.note(latest);
        shared.losses.set(shared.tables().losses().await?);
        shared.read_missed().await?;
        Ok(Arc::new(shared))
    }

    /// Only one task at a time may call this.
    pub async fn read_missed(&self) -> store::Result<()> {
        let stored = self.tables().missed_after(self.missed.latest()).await?;
        self.missed.update(stored);
        Ok(())
    }

    pub async fn read_timeline(&self) -> store::Result<()> {
        self.timeline.update(self.tables().milestones().await?);
        Ok(())
    }

    pub fn tables(&self) -> Tables<'_> {
        self.cache.tables(&self.store)
    }

    /// Every event that a reader can get passes through here.
    pub fn charged(&self, event: Event) -> Event {
        let size = event.size();
        event.map_payload(|payload| self.memory.attach(payload, size))
    }
}
