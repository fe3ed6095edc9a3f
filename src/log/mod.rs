//! The one ordered log. Everything that touches an event in the store goes through [`Log`].
//!
//! | To | Use |
//! |---|---|
//! | append | [`Log::append`], [`Log::append_from`] for a source, [`Log::append_once`] |
//! | tell readers of events that never came | [`Log::note_missed`] |
//! | read after a position | [`Log::reader`] |
//! | find the last event, or count | [`Log::last`], [`Log::count`] |
//! | find an event by its id or its entity | [`Log::search`] |
//! | find a position | [`Log::head`], [`Log::cursor_at`] |
//! | append entities, or see which it has | [`Log::append_entities`], [`Log::ledger`] |
//! | list, read and prune what outlasts retention | [`Log::archive`] |
//! | make it small | [`Log::packer`] |
//! | trim | [`Log::trim`], and [`Log::trimmed`] and [`Log::size`] for its effect |

mod archive;
mod block;
#[cfg(test)]
mod contract;
mod follower;
mod idempotency;
mod ledger;
mod limit;
mod losses;
mod missed;
mod packer;
mod page_cache;
mod reader;
pub mod reading;
mod refusals;
mod repeats;
mod resume;
mod retention;
mod search;
mod seen_commits;
mod selector;
mod shared;
mod tables;
mod tail;
mod timeline;
mod writer;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use archive::{Archive, ArchiveFilter, ArchivedEvent, Pruned};
use follower::Follower;
pub use idempotency::{IdempotencyKey, Receipt};
pub use ledger::Ledger;
pub use limit::{ReadLimit, WithoutRoom};
pub use packer::Packer;
pub use reader::Reader;
pub use resume::Resumption;
pub use retention::{left_for_events, trim_interval};
pub use search::Search;
pub use seen_commits::SeenCommits;
pub use selector::{Selector, Span};
use shared::Shared;
use tables::{Cache, Tables};
pub use tables::{LedgerWrite, PruneCursor, Unwritable, probe_commits, probe_database};
use tokio::sync::{mpsc, oneshot};
pub use writer::AppendError;
use writer::{Stored, Submission, Writer};

use crate::cluster::{Signal, Signals};
use crate::journal::Journal;
use crate::memory::Memory;
use crate::model::event::{Event, Gap, Missed, NewEvent, Position, Since};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::settings::Retention;
use crate::store::leases::Fence;
use crate::store::lineage::Lineage;
use crate::store::source_progress::SourceProgress;
use crate::store::{self, Store, retry_transient};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::warn_store_failed;

const SUBMISSIONS_QUEUED: usize = 1024;
const RECENT_EVENTS: usize = 2000;

/// What the log holds, as retention counts it.
pub struct Size {
    pub events: u64,
    pub bytes: u64,
    /// Of all else that grows with events, as last measured.
    pub bytes_beside: u64,
    /// When its oldest segment began.
    pub since: Timestamp,
}

pub struct Log {
    shared: Arc<Shared>,
    signals: Arc<Signals>,
    submissions: mpsc::Sender<Submission>,
}

/// The last position in a store, for use without a running log.
pub async fn stored_head(store: &Store) -> store::Result<Position> {
    Cache::default().tables(store).head().await
}

/// Makes sure that no position is given out again, whatever has become of the store. Returns the
/// positions among which a restore may have lost events.
pub async fn skip_to_present(store: &Store, lineage: &Lineage) -> store::Result<Option<Gap>> {
    Cache::default()
        .tables(store)
        .skip_to_present(lineage)
        .await
}

impl Log {
    /// Also returns the task that writes and follows it, which never ends.
    pub async fn open(
        store: &Arc<Store>,
        signals: &Arc<Signals>,
        metrics: &Arc<Metrics>,
        journal: &Arc<Journal>,
        memory: &Arc<Memory>,
        tail_bytes: usize,
    ) -> store::Result<(Self, impl Future<Output = ()> + use<>)> {
        let (submissions, inbox) = mpsc::channel(SUBMISSIONS_QUEUED);
        let log = Self {
            shared: Shared::open(store, memory, tail_bytes).await?,
            signals: Arc::clone(signals),
            submissions,
        };
        let writer = Writer {
            shared: Arc::clone(&log.shared),
            signals: Arc::clone(signals),
            metrics: Arc::clone(metrics),
            journal: Arc::clone(journal),
        };
        let follower = Follower {
            shared: Arc::clone(&log.shared),
            signals: Arc::clone(signals),
        };
        let task = async move {
            tokio::join!(writer.run(inbox), follower.run());
        };
        Ok((log, task))
    }

    /// The commits that this node has seen, for when the store turns out to have been rewound.
    pub fn seen_commits(&self) -> SeenCommits {
        self.shared.recorder.seen_commits()
    }

    /// Returns once the event is committed. Like the other appends it waits out an outage of the
    /// store, and if it is dropped meanwhile the event may or may not be in the log.
    pub async fn append(&self, event: NewEvent) -> Result<Position, AppendError> {
        Ok(self.append_once(event, None).await?.position)
    }

    /// Returns how many of the events were no repeats, and so were stored.
    pub async fn append_entities(
        &self,
        fence: Option<&Fence>,
        events: Vec<NewEvent>,
    ) -> Result<usize, AppendError> {
        if events.is_empty() {
            return Ok(0);
        }
        Ok(self
            .submit(events, fence.cloned(), None, None)
            .await?
            .events)
    }

    pub fn ledger(&self) -> Ledger<'_> {
        Ledger(self.tables())
    }

    pub fn archive(&self) -> Archive<'_> {
        Archive(self.tables())
    }

    pub fn search(&self) -> Search<'_> {
        Search(self.tables())
    }

    /// Commits a source's events and its progress together, if it still holds its lease. Progress that
    /// the database refuses holds up only this caller.
    pub async fn append_from(
        &self,
        fence: &Fence,
        events: Vec<NewEvent>,
        mut progress: Option<SourceProgress>,
    ) -> Result<(), AppendError> {
        if !events.is_empty() {
            let fence = Some(fence.clone());
            progress = self.submit(events, fence, progress, None).await?.unsaved;
        }
        if let Some(progress) = progress {
            let save = || self.tables().save_progress(fence, &progress);
            if !retry_transient("storing a source's progress", save).await {
                return Err(AppendError::Fenced);
            }
        }
        Ok(())
    }

    /// Appends the event unless the key has been used, and then gives the first event's receipt.
    pub async fn append_once(
        &self,
        event: NewEvent,
        key: Option<IdempotencyKey>,
    ) -> Result<Receipt, AppendError> {
        let id = event.id;
        let appended = self.submit(vec![event], None, None, key).await;
        let (Err(AppendError::KeyReused), Some(key)) = (&appended, key) else {
            let stored = appended?;
            if stored.events == 0 {
                return Err(AppendError::Refused);
            }
            let position = stored.through;
            return Ok(Receipt { id, position });
        };
        let keys = [key];
        let look_up = || self.tables().used_keys(&keys);
        match retry_transient("reading a receipt", look_up).await.pop() {
            Some(used) if used.key == key => Ok(used.receipt),
            Some(_) => Err(AppendError::KeyReused),
            // Its first use has been pruned since, or was given up before its commit.
            None => Err(AppendError::Interrupted),
        }
    }

    async fn submit(
        &self,
        events: Vec<NewEvent>,
        fence: Option<Fence>,
        progress: Option<SourceProgress>,
        key: Option<IdempotencyKey>,
    ) -> Result<Stored, AppendError> {
        let (done, outcome) = oneshot::channel();
        let submission = Submission {
            events,
            fence,
            progress,
            refused_progress: None,
            departures: Default::default(),
            key,
            done,
        };
        let queued = self.submissions.send(submission).await;
        queued.map_err(|_| AppendError::Interrupted)?;
        outcome.await.unwrap_or(Err(AppendError::Interrupted))
    }

    /// Notes that events of these publishers' topics may never reach the log. Each reader that is
    /// at or before the head finds the note in a page. It waits out an outage of the store.
    pub async fn note_missed(&self, topics: &[TopicKey], from: Timestamp, until: Timestamp) {
        if topics.is_empty() {
            return;
        }
        let mut hashes: Vec<_> = topics.iter().map(TopicKey::hash64).collect();
        hashes.sort_unstable();
        let add = || self.tables().add_missed(&hashes, from, until);
        retry_transient("noting missed events", add).await;
        self.signals.raise(Signal::Events);
    }

    /// The reader is woken for every event from now on, so make it before finding its cursor.
    pub fn reader(&self, selector: Selector) -> Reader {
        Reader::new(&self.shared, self.shared.tail.channel(selector))
    }

    /// Call it before making many readers, most of which have nothing after their cursors.
    pub async fn prepare_readers(
        &self,
        readers: Vec<(Selector, Position)>,
    ) -> store::Result<Resumption> {
        resume::prepare(&self.shared, readers).await
    }

    /// The topics of the latest events after a position, and the head that those lead up to.
    pub async fn recent_topics(&self, after: Position) -> store::Result<(Vec<TopicKey>, Position)> {
        let through = self.shared.tail.head();
        let span = Span { after, through }.last(RECENT_EVENTS);
        if span.len() == 0 {
            return Ok((Vec::new(), after));
        }
        Ok((self.tables().topics_in(span).await?, through))
    }

    /// The last selected event that is still stored. An archived one does not count if retention
    /// has dropped a later one.
    pub async fn last(&self, selector: Selector) -> store::Result<Option<Arc<Event>>> {
        self.reader(selector).last_until(Position::END).await
    }

    /// The selected events in a span, archived ones included. It stops counting at `limit`.
    pub async fn count(
        &self,
        selector: &Selector,
        span: Span,
        limit: usize,
    ) -> store::Result<usize> {
        self.tables().count(selector, span, limit).await
    }

    /// For each selector, a position after which it has no event, stored, trimmed or lost.
    pub async fn last_positions(&self, selectors: &[&Selector]) -> store::Result<Vec<Position>> {
        let lost_through = self.shared.losses.end();
        let positions = self.tables().last_positions_to_show(selectors).await?;
        Ok(positions
            .into_iter()
            .map(|it| it.max(lost_through))
            .collect())
    }

    /// The last position that this node's readers see.
    pub fn seen_head(&self) -> Position {
        self.shared.tail.head()
    }

    /// The last position that any node has committed.
    pub async fn head(&self) -> store::Result<Position> {
        self.tables().head().await
    }

    /// The cursor at which to start: the head, or earlier if `since` says so.
    pub async fn cursor_at(&self, since: Option<Since>) -> store::Result<Position> {
        match since {
            None => self.head().await,
            Some(Since::Position(position)) => Ok(position.min(self.head().await?)),
            Some(Since::Time(time)) => self.tables().position_before(time).await,
        }
    }

    /// Waits until readers on this node see everything up to a committed position.
    pub async fn wait_for(&self, position: Position) {
        while self.shared.tail.head() < position {
            self.signals.raise_here(Signal::Events);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn wait_for_own_commits(&self) {
        let own_head = self.shared.own_head.load(Ordering::Acquire);
        self.wait_for(Position(own_head)).await;
    }

    pub fn packer(&self) -> Packer {
        Packer::new(&self.shared)
    }

    /// The size of all else that grows with events: ledgers, and what was sent to whom.
    pub async fn measure_bytes_beside(&self) -> store::Result<u64> {
        self.tables().measure_bytes_beside().await
    }

    /// How far `trim` would drop events now.
    pub async fn due_through(&self, limits: Retention) -> store::Result<Position> {
        retention::due_through(self.tables(), limits).await
    }

    /// Keeps the log within its limits. Events of a topic that `is_archived` move to the archive.
    /// Returns whether it dropped any.
    pub async fn trim(
        &self,
        limits: Retention,
        at_most_through: Position,
        is_archived: impl Fn(&TopicKey) -> bool + Sync,
    ) -> store::Result<bool> {
        let has_trimmed =
            retention::trim(self.tables(), limits, at_most_through, &is_archived).await?;
        if has_trimmed {
            self.shared.forget_through(self.tables().start().await?);
        }
        if let Err(error) = self.tables().free_dead_front().await {
            warn_store_failed("giving back the disk of trimmed events", &error);
        }
        Ok(has_trimmed)
    }

    pub async fn forget_old_idempotency_keys(&self) -> store::Result<()> {
        self.tables().prune_keys().await
    }

    /// One gap that covers what the selected topics have lost after a cursor.
    pub async fn lost_after(
        &self,
        selector: &Selector,
        cursor: Position,
    ) -> store::Result<Option<Gap>> {
        let dropped = Gap::between(cursor, self.dropped(selector).await?);
        let rewound = self.shared.losses.after(cursor);
        Ok(dropped.into_iter().chain(rewound).reduce(Gap::join))
    }

    /// The last position among which the selected topics have lost events, or the start.
    pub async fn trimmed(&self, selector: &Selector) -> store::Result<Position> {
        Ok(self.dropped(selector).await?.max(self.shared.losses.end()))
    }

    /// The same, for failovers and restores alone.
    pub fn rewound_through(&self) -> Position {
        self.shared.losses.end()
    }

    /// The same, for retention alone.
    pub async fn dropped(&self, selector: &Selector) -> store::Result<Position> {
        Ok(self.tables().trim_marks_to_show(selector).await?.dropped)
    }

    /// For a hole that turns out to have had events before a restore. False if that is known.
    pub async fn take_for_lost(&self, hole: Gap) -> store::Result<bool> {
        let is_new = self.tables().take_for_lost(hole).await?;
        self.shared.losses.set(self.tables().losses().await?);
        Ok(is_new)
    }

    /// For a gap that a read has found.
    pub fn period_of(&self, gap: Gap) -> Missed {
        self.shared.timeline.period_of(gap)
    }

    /// The same for one that was found in another way.
    pub async fn find_period_of(&self, gap: Gap) -> store::Result<Missed> {
        self.shared.read_timeline().await?;
        Ok(self.period_of(gap))
    }

    /// How many events lie in a span. Its length would count the holes too.
    pub fn events_in(&self, span: Span) -> u64 {
        let stretches = self.shared.timeline.stretches(span);
        stretches.iter().map(|stretch| stretch.len()).sum()
    }

    pub async fn size(&self) -> store::Result<Size> {
        let segments = self.tables().segments().await?;
        Ok(Size {
            events: segments.iter().map(|segment| segment.events).sum(),
            bytes: segments.iter().map(|segment| segment.bytes).sum(),
            bytes_beside: self.tables().bytes_beside().await?,
            since: segments[0].opened_at,
        })
    }

    fn tables(&self) -> Tables<'_> {
        self.shared.tables()
    }
}
