//! This node's one writer of the log. It commits whatever is waiting, and never waits to fill a
//! batch, so a lone event is quick and a flood shares its commits.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use super::idempotency::IdempotencyKey;
use super::refusals::{self, Refusals};
use super::repeats::{Sifted, departure, sift};
use super::shared::Shared;
use super::tables::{Appended, Commit, KeyedEvent, Lookup, SeenCommit};
use super::tail::Extended;
use crate::cluster::{Signal, Signals};
use crate::journal::Journal;
use crate::model::event::{EventId, NewEvent, Position};
use crate::model::outcome::Rejection;
use crate::model::sensorthings::Stream;
use crate::model::time::Backoff;
use crate::store::leases::Fence;
use crate::store::retry_transient;
use crate::store::source_progress::SourceProgress;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::warn_store_failed;

/// A commit takes no further submission once it has this many bytes.
const COMMIT_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error("another node has taken over")]
    Fenced,
    #[error("the idempotency key was used with another body")]
    KeyReused,
    #[error("the hub's database refuses it")]
    Refused,
    /// As when the hub stops. The events may or may not be in the log.
    #[error("the append was interrupted")]
    Interrupted,
}

pub struct Submission {
    pub events: Vec<NewEvent>,
    pub fence: Option<Fence>,
    pub progress: Option<SourceProgress>,
    /// Its progress, once the database has refused that.
    pub refused_progress: Option<SourceProgress>,
    /// For its first event.
    pub key: Option<IdempotencyKey>,
    /// Those of its events that the writer has added.
    pub departures: HashSet<EventId>,
    pub done: oneshot::Sender<Result<Stored, AppendError>>,
}

/// What became of a submission.
pub struct Stored {
    /// No event of it is later.
    pub through: Position,
    /// Without those that repeat a version of an entity, and those that the database refuses.
    pub events: usize,
    /// It is left to the sender, since no event was left to commit it with, or since it is refused.
    pub unsaved: Option<SourceProgress>,
}

impl Submission {
    fn size(&self) -> usize {
        self.events.iter().map(NewEvent::size).sum()
    }

    /// Each goes just before the event that it is for.
    fn add_departures(&mut self, left: &HashMap<EventId, Stream>) {
        for event in std::mem::take(&mut self.events) {
            let added = left
                .get(&event.id)
                .and_then(|stream| departure(&event, stream));
            self.departures.extend(added.as_ref().map(|it| it.id));
            self.events.extend(added.into_iter().chain([event]));
        }
    }

    fn remove_departures(&mut self) {
        let added = std::mem::take(&mut self.departures);
        self.events.retain(|event| !added.contains(&event.id));
    }

    fn refuse(self, error: AppendError) {
        let _ = self.done.send(Err(error));
    }
}

struct Outcome {
    /// `None` if nothing was left to commit.
    last: Option<Position>,
    /// The events that repeat a version of an entity.
    left_out: HashSet<EventId>,
}

pub struct Writer {
    pub shared: Arc<Shared>,
    pub signals: Arc<Signals>,
    pub metrics: Arc<Metrics>,
    pub journal: Arc<Journal>,
}

impl Writer {
    pub async fn run(&self, mut inbox: mpsc::Receiver<Submission>) {
        let mut lookup = Lookup::BeforeCommit;
        while let Some(first) = inbox.recv().await {
            // One commit wakes many feeds, and the first to submit would otherwise commit alone.
            tokio::task::yield_now().await;
            let mut submissions = take_waiting(first, &mut inbox);
            let known_head = self.shared.tail.head();
            let mut repeats = Vec::new();
            let outcome = self.commit(&mut submissions, &mut repeats, known_head, &mut lookup);
            let outcome = outcome.await;
            for submission in &mut submissions {
                let events = &mut submission.events;
                events.retain(|event| !outcome.left_out.contains(&event.id));
            }
            if let Some(last) = outcome.last {
                let count = submissions.iter().map(|each| each.events.len()).sum();
                let before = last.minus(count);
                if before < known_head {
                    self.shared.store.continuity().declare_broken();
                }
                self.shared.store.latest_commit.succeeded();
                self.publish(submissions, before, count);
            } else {
                for submission in submissions {
                    let _ = submission.done.send(Ok(Stored {
                        through: known_head,
                        events: 0,
                        unsaved: submission.progress.or(submission.refused_progress),
                    }));
                }
            }
            // Only now, since a key's first use may have been in this very commit.
            for repeat in repeats {
                repeat.refuse(AppendError::KeyReused);
            }
        }
    }

    /// Tries until the submissions are committed. Those that must not be are taken out.
    ///
    /// After an error the commit may have happened all the same, with only its reply lost. Simply
    /// trying again would then log every event twice. So the last event is first looked up by its
    /// random id.
    async fn commit(
        &self,
        submissions: &mut Vec<Submission>,
        repeats: &mut Vec<Submission>,
        known_head: Position,
        next_lookup: &mut Lookup,
    ) -> Outcome {
        let tables = self.shared.tables();
        let mut backoff = Backoff::quick();
        let mut lookup = *next_lookup;
        loop {
            // Whoever gave up waiting has told its sender that the event was not taken.
            submissions.retain(|submission| !submission.done.is_closed());
            repeats.extend(self.take_repeats(submissions).await);
            // Anew for each try, since an event may repeat one that has just been taken out.
            submissions
                .iter_mut()
                .for_each(Submission::remove_departures);
            let events = submissions.iter_mut().flat_map(|each| &mut each.events);
            let sifted = sift(tables, events.collect(), lookup).await;
            if !sifted.departures.is_empty() {
                submissions
                    .iter_mut()
                    .for_each(|it| it.add_departures(&sifted.departures));
            }
            *next_lookup = sifted.next_lookup;
            let left_out = sifted.repeats.clone();
            let outcome = |last| Outcome { last, left_out };
            let commit = combine(submissions, sifted, lookup);
            let Some(&last_event) = commit.events.last() else {
                return outcome(None);
            };

            let started = Instant::now();
            match tables.append(&commit).await {
                Ok(Appended::Through(last)) => {
                    let seconds = started.elapsed().as_secs_f64();
                    self.metrics.commit_seconds.observe(seconds);
                    return outcome(Some(last));
                }
                Ok(Appended::Nothing) if lookup == Lookup::AssumeNone => {
                    lookup = Lookup::BeforeCommit;
                }
                Ok(Appended::Nothing) => self.refuse_fenced(submissions).await,
                Err(error) => {
                    if error.is_refusal()
                        && let Ok(refusals) = Box::pin(refusals::find(tables, &commit)).await
                        && !refusals.is_empty()
                    {
                        self.take_out(submissions, &refusals);
                        continue;
                    }
                    self.shared.store.latest_commit.failed(error.to_string());
                    warn_store_failed("committing events", &error);
                    tokio::time::sleep(backoff.next_wait()).await;
                    let look_up = || tables.find_appended(last_event, known_head);
                    if let Some(last) = retry_transient("checking on a commit", look_up).await {
                        return outcome(Some(last));
                    }
                }
            }
        }
    }

    fn take_out(&self, submissions: &mut [Submission], refusals: &Refusals) {
        // The rehearsals have shown that the database takes events.
        self.shared.store.latest_commit.succeeded();
        for submission in submissions.iter_mut() {
            submission.events.retain(|event| {
                let Some(reason) = refusals.events.get(&event.id) else {
                    return true;
                };
                let detail = format!("the database refuses it, and takes others: {reason}");
                self.journal.reject(&event.topic, Rejection::Store, &detail);
                false
            });
            if submission.events.is_empty() {
                submission.key = None;
            }
        }
        let with_progress = submissions.iter_mut().filter(|it| it.progress.is_some());
        for (place, submission) in with_progress.enumerate() {
            if refusals.progress.contains(&place) {
                submission.refused_progress = submission.progress.take();
            }
        }
    }

    /// Takes out those whose key has been used, whether in the store or by an earlier one here.
    async fn take_repeats(&self, submissions: &mut Vec<Submission>) -> Vec<Submission> {
        let keys: Vec<_> = submissions.iter().filter_map(|each| each.key).collect();
        if keys.is_empty() {
            return Vec::new();
        }
        let look_up = || self.shared.tables().used_keys(&keys);
        let stored = retry_transient("checking idempotency keys", look_up).await;
        let mut used: HashSet<_> = stored.iter().map(|used| used.key.name).collect();
        let is_repeat = |each: &mut Submission| each.key.is_some_and(|key| !used.insert(key.name));
        submissions.extract_if(.., is_repeat).collect()
    }

    async fn refuse_fenced(&self, submissions: &mut Vec<Submission>) {
        for submission in std::mem::take(submissions) {
            if let Some(fence) = &submission.fence {
                let check = || self.shared.store.leases().holds(fence);
                if !retry_transient("checking a lease", check).await {
                    submission.refuse(AppendError::Fenced);
                    continue;
                }
            }
            submissions.push(submission);
        }
    }

    /// Tells the readers, the other nodes and the senders of what was committed after `before`.
    fn publish(&self, submissions: Vec<Submission>, before: Position, count: usize) {
        // A feed's events are made from those that were received.
        let events = submissions.iter().flat_map(|submission| &submission.events);
        let received = events.filter(|event| !event.topic.is_feed()).count();
        self.metrics.received.inc_by(received as u64);
        self.metrics.stored.inc_by(received as u64);

        let mut position = before;
        let mut committed = Vec::with_capacity(count);
        let mut replies = Vec::with_capacity(submissions.len());
        for submission in submissions {
            let events = submission.events.len() - submission.departures.len();
            for event in submission.events {
                position = position.next();
                committed.push(self.shared.charged(event.committed_at(position)));
            }
            let stored = Stored {
                through: position,
                events,
                unsaved: submission.refused_progress,
            };
            replies.push((submission.done, stored));
        }
        self.shared.own_head.store(position.0, Ordering::Release);
        self.shared.recorder.note(SeenCommit {
            head: position,
            id: committed.last().map(|event| event.id),
        });
        if self.shared.tail.extend(committed) == Extended::EarlierMissing {
            // Another node appended first, so the follower has to bring both.
            self.signals.raise_here(Signal::Events);
        }
        self.signals.raise_elsewhere(Signal::Events);
        for (done, stored) in replies {
            let _ = done.send(Ok(stored));
        }
    }
}

fn take_waiting(first: Submission, inbox: &mut mpsc::Receiver<Submission>) -> Vec<Submission> {
    let mut bytes = first.size();
    let mut submissions = vec![first];
    while bytes < COMMIT_BYTES
        && let Ok(next) = inbox.try_recv()
    {
        bytes += next.size();
        submissions.push(next);
    }
    submissions
}

fn combine(submissions: &[Submission], sifted: Sifted, lookup: Lookup) -> Commit<'_> {
    let mut commit = Commit {
        events: Vec::new(),
        entries: sifted.entries,
        lookup,
        fences: BTreeSet::new(),
        progress: Vec::new(),
        keys: Vec::new(),
    };
    for submission in submissions {
        if let Some(key) = submission.key {
            let index = commit.events.len();
            commit.keys.push(KeyedEvent { key, index });
        }
        let events = submission.events.iter();
        commit
            .events
            .extend(events.filter(|event| !sifted.repeats.contains(&event.id)));
        commit.fences.extend(&submission.fence);
        commit.progress.extend(&submission.progress);
    }
    commit
}
