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
//! | trim | [`Log::trim`], and [`Log::trimmed`] and [`Log::size`] for its effect |

mod archive;
#[cfg(test)]
mod contract;
mod follower;
mod history;
mod idempotency;
mod ledger;
mod limit;
mod losses;
mod missed;
mod page_cache;
mod reader;
mod refusals;
mod repeats;
mod resume;
mod retention;
mod search;
mod selector;
mod shared;
mod tables;
mod tail;
mod writer;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use archive::{Archive, ArchiveFilter, ArchivedEvent, Pruned};
use follower::Follower;
pub use history::History;
pub use idempotency::{IdempotencyKey, Receipt};
pub use ledger::Ledger;
pub use limit::{ReadLimit, WithoutRoom};
pub use reader::Reader;
pub use resume::Resumption;
pub use retention::trim_interval;
pub use search::Search;
pub use selector::{Selector, Span};
use shared::Shared;
use tables::Tables;
pub use tables::{LedgerWrite, Unwritable, probe_commits, probe_database};
use tokio::sync::{mpsc, oneshot};
pub use writer::AppendError;
use writer::{Stored, Submission, Writer};

use crate::cluster::{Signal, Signals};
use crate::journal::Journal;
use crate::memory::Memory;
use crate::model::event::{Event, NewEvent, Position, Since};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::settings::Retention;
use crate::store::leases::Fence;
use crate::store::source_progress::SourceProgress;
use crate::store::{self, Store, retry_transient};
use crate::telemetry::metrics::Metrics;

const SUBMISSIONS_QUEUED: usize = 1024;
const RECENT_EVENTS: usize = 2000;

/// What the log holds, as retention counts it.
pub struct Size {
    pub events: u64,
    pub bytes: u64,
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
    Tables(store).head().await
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
    pub fn history(&self) -> History {
        self.shared.historian.history()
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

    /// Keeps the log within its limits. Events of a topic that `is_archived` move to the archive.
    /// Returns whether it dropped any.
    pub async fn trim(
        &self,
        limits: Retention,
        is_archived: impl Fn(&TopicKey) -> bool + Sync,
    ) -> store::Result<bool> {
        retention::trim(&self.shared.store, limits, &is_archived).await
    }

    pub async fn forget_old_idempotency_keys(&self) -> store::Result<()> {
        self.tables().prune_keys().await
    }

    /// The last position among which the selected topics have lost events, or the start.
    pub async fn trimmed(&self, selector: &Selector) -> store::Result<Position> {
        Ok(self.dropped(selector).await?.max(self.shared.losses.end()))
    }

    /// The same, for retention alone.
    pub async fn dropped(&self, selector: &Selector) -> store::Result<Position> {
        Ok(self.tables().trim_marks_to_show(selector).await?.dropped)
    }

    pub async fn size(&self) -> store::Result<Size> {
        let segments = self.tables().segments().await?;
        Ok(Size {
            events: segments.iter().map(|segment| segment.span.len()).sum(),
            bytes: segments.iter().map(|segment| segment.bytes).sum(),
            since: segments[0].opened_at,
        })
    }

    fn tables(&self) -> Tables<'_> {
        self.shared.tables()
    }
}
