//! Reads the Observations that MQTT missed from the publisher's HTTP API.

mod collection;
mod echoes;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

use collection::{Collection, ReadError, is_observations};
use echoes::Echoes;
use sweep::{Sweep, starting_point};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cluster::Lease;
use crate::core::Core;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::time::{Backoff, Timestamp};
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::store::backfill::BackfillProgress;
use crate::store::retry_transient;
use crate::store::topics::TopicRow;

pub const TURNED_OFF: &str = "it is turned off";

/// Between the topics of a periodic round, which thus starts at most five a second.
const PAUSE: Duration = Duration::from_millis(200);
const TOPICS_AT_ONCE: usize = 4;
/// An outage is recorded for this many topics one by one.
const GAPS_LISTED: usize = 1000;
const BEGIN_WITHIN: Duration = Duration::from_secs(3);
/// For this long, the request that brought a new topic is about to set its starting point.
const NEW_TOPIC_FOR: Duration = Duration::from_secs(10);

/// Sets the point from which a new topic is repaired. If that fails, the first sweep does it.
pub async fn begin(core: &Core, client: &PublisherClient, topic: &TopicKey) {
    if client.publisher.backfill
        && let Ok(collection) = Collection::of(client, topic)
        && let Ok(Ok(progress)) = timeout(BEGIN_WITHIN, starting_point(core, &collection)).await
    {
        let _ = core.store.backfill().begin(topic, &progress).await;
    }
}

/// Why backfill cannot be relied on for a topic, or `None` if it can.
pub fn limitation(client: &PublisherClient, row: &TopicRow) -> Option<String> {
    if !client.publisher.backfill {
        return Some(TURNED_OFF.to_owned());
    }
    if let Err(reason) = Collection::of(client, &row.topic) {
        return Some(reason.to_string());
    }
    if row.backfill.saw_old_ids {
        return Some("the topic has had updates, or ids that do not rise".to_owned());
    }
    row.backfill.problem.clone()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Periodic,
    /// It does not pause between topics.
    AfterReconnect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Swept {
    Done,
    /// The publisher or the store was away.
    TryAgainSoon,
}

pub struct Backfill {
    core: Arc<Core>,
    lease: Arc<Lease>,
    client: Arc<PublisherClient>,
    pub echoes: Echoes,
    reconnected: Notify,
}

impl Backfill {
    pub fn new(core: &Arc<Core>, lease: &Arc<Lease>, client: &Arc<PublisherClient>) -> Arc<Self> {
        Arc::new(Self {
            core: Arc::clone(core),
            lease: Arc::clone(lease),
            client: Arc::clone(client),
            echoes: Echoes::default(),
            reconnected: Notify::new(),
        })
    }

    pub fn sweep_now(&self) {
        self.reconnected.notify_one();
    }

    pub async fn run(self: Arc<Self>) {
        if !self.client.publisher.backfill {
            return;
        }
        let interval = self.client.publisher.following.poll_every;
        let mut backoff = Backoff::new(Duration::from_secs(1).min(interval), interval);
        let mut wait = interval;
        let mut round = Round::Periodic;
        loop {
            if self.reconnects_within(wait).await {
                round = Round::AfterReconnect;
            }
            match self.sweep_all(round).await {
                Swept::Done => {
                    backoff.reset();
                    wait = interval;
                    round = Round::Periodic;
                }
                Swept::TryAgainSoon => wait = backoff.next_wait(),
            }
            self.echoes.forget_old();
        }
    }

    async fn reconnects_within(&self, time: Duration) -> bool {
        timeout(time, self.reconnected.notified()).await.is_ok()
    }

    async fn sweep_all(self: &Arc<Self>, round: Round) -> Swept {
        let mut rows = retry_transient("reading topics", || self.core.store.topics().all()).await;
        let publisher = &self.client.publisher;
        rows.retain(|row| {
            is_observations(&row.topic) && self.core.is_topic_of(&row.topic, publisher)
        });

        let mut sweeps = JoinSet::new();
        let mut outcomes = Vec::new();
        for row in rows {
            if round == Round::Periodic && self.reconnects_within(PAUSE).await {
                // The topics before this one need another pass too.
                self.sweep_now();
                break;
            }
            if sweeps.len() == TOPICS_AT_ONCE
                && let Some(finished) = sweeps.join_next().await
            {
                outcomes.push(finished.unwrap_or(Swept::TryAgainSoon));
            }
            let backfill = Arc::clone(self);
            sweeps.spawn(async move { backfill.sweep_topic(row).await });
        }
        outcomes.extend(sweeps.join_all().await);
        if outcomes.contains(&Swept::TryAgainSoon) {
            Swept::TryAgainSoon
        } else {
            Swept::Done
        }
    }

    async fn sweep_topic(&self, row: TopicRow) -> Swept {
        let Ok(collection) = Collection::of(&self.client, &row.topic) else {
            return Swept::Done;
        };
        let is_new = Timestamp::now().since(row.created_at) < NEW_TOPIC_FOR;
        if is_new && row.backfill.marks.is_empty() {
            return Swept::Done;
        }
        let sweep = Sweep {
            core: &self.core,
            fence: &self.lease.fence,
            echoes: &self.echoes,
            topic: &row.topic,
            collection: &collection,
        };
        let (progress, swept) = match sweep.run(&row.backfill).await {
            Ok(progress) => (with_problem(progress, None), Swept::Done),
            Err(error) => self.after_failure(&row, error).await,
        };
        self.record_new_gap(&row, &progress);
        if progress != row.backfill {
            let progress = Some(progress.for_topic(&row.topic, row.created_at));
            let save = self
                .core
                .log
                .append_from(&self.lease.fence, Vec::new(), progress);
            if save.await.is_err() {
                return Swept::TryAgainSoon;
            }
        }
        swept
    }

    /// A transient failure counts as the topic's problem once it has lasted as long as a request
    /// would wait for the publisher.
    async fn after_failure(&self, row: &TopicRow, error: ReadError) -> (BackfillProgress, Swept) {
        let mut progress = row.backfill.clone();
        let problem = error.to_string();
        if !matches!(error, ReadError::Transient(_)) {
            return (with_problem(progress, Some(problem)), Swept::Done);
        }
        let failing_since = *progress.failing_since.get_or_insert_with(Timestamp::now);
        if Timestamp::now().since(failing_since) >= self.core.settings.limits.verify_for {
            progress.problem = Some(problem);
            return (progress, Swept::Done);
        }
        tracing::debug!(
            topic = row.topic.as_str(),
            problem,
            "backfill will try again"
        );
        // Holds its slot, so that a publisher in trouble is not asked for every topic at full speed.
        sleep(PAUSE).await;
        (progress, Swept::TryAgainSoon)
    }

    fn record_new_gap(&self, row: &TopicRow, progress: &BackfillProgress) {
        let stored = &row.backfill;
        let since = stored.marks.last().map_or(row.created_at, |mark| mark.at);
        if let Some(problem) = &progress.problem {
            if progress.problem != stored.problem {
                self.record_gap(&row.topic, since, problem);
            }
        } else if stored.marks.is_empty() && !progress.marks.is_empty() {
            self.record_gap(&row.topic, since, "it could not start until now");
        }
    }

    /// Records an outage for each of the topics in which it may leave a gap.
    pub fn record_outage(&self, topics: &[TopicRow], since: Timestamp) {
        if !self.client.publisher.backfill {
            return;
        }
        let limited = topics.iter().filter_map(|row| {
            let reason = limitation(&self.client, row)?;
            Some((&row.topic, reason))
        });
        for (topic, reason) in limited.take(GAPS_LISTED) {
            self.record_gap(topic, since, &reason);
        }
    }

    fn record_gap(&self, topic: &TopicKey, since: Timestamp, reason: &str) {
        let now = Timestamp::now();
        let detail =
            format!("possible gap from {since} to {now}, which backfill cannot repair: {reason}");
        let incident = Incident::new(IncidentKind::Missed, topic, &detail);
        self.core.journal.record(incident);
    }
}

/// The progress after a sweep in which the publisher answered.
fn with_problem(progress: BackfillProgress, problem: Option<String>) -> BackfillProgress {
    BackfillProgress {
        failing_since: None,
        problem,
        ..progress
    }
}
