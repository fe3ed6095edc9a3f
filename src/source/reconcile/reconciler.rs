//! One publisher's reconciler, as its source sees it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use super::abilities::Abilities;
use super::context::Context;
use super::coverage::{StoredProgress, place, stored_start};
use super::group::{Group, Job, Waiting};
use super::incidents::Incidents;
use super::members::Member;
use super::progress::{Problem, QueryProgress, ServedBy};
use super::query::{Placement, Query};
use super::repairs::Repairs;
use super::saving::Saved;
use super::senders::{Knowledge, SendersByVersion};
use super::sighting::{self, Heard, Sighted};
use super::starting::Starter;
use super::{comparing, confirming, fetching, frontier, loading, recounting};
use crate::cluster::Lease;
use crate::core::Core;
use crate::model::change::Change;
use crate::model::ledger::Outage;
use crate::model::sensorthings::Version;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::store::retry_transient;
use crate::store::senders::Senders;
use crate::store::topics::{TopicRow, TopicStatus};

const SAVE_EVERY: Duration = Duration::from_millis(500);
/// Topics that take longer stay wanted, so that they hold up no others.
const BEGIN_WITHIN: Duration = Duration::from_secs(1);
/// A start that fails this often counts as failed, although it is tried on.
const START_ATTEMPTS: usize = 3;

/// How far a topic has got with its start.
pub enum Beginning {
    Started,
    Pending,
    Failed(Problem),
}

/// How far a topic has been checked.
#[derive(Clone, Copy)]
pub struct Checked {
    pub through: Option<Timestamp>,
    /// Whether the broker or the API is away.
    pub is_interrupted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loaded {
    Nothing,
    Progress,
    Topics,
}

#[derive(Clone)]
struct Placed {
    group: Arc<Group>,
    topic_hash: i64,
    /// Of its row. A topic that is dropped and subscribed anew has a later one.
    created_at: Timestamp,
}

pub struct Reconciler {
    context: Context,
    abilities: Abilities,
    senders: SendersByVersion,
    saved: Saved,
    stored: OnceLock<Mutex<StoredProgress>>,
    loaded: watch::Sender<Loaded>,
    placed: RwLock<HashMap<TopicKey, Placed>>,
    resumed_at: Mutex<Option<Timestamp>>,
}

impl Reconciler {
    /// It works for as long as the lease lasts. With backfill off it only tells entities apart.
    pub fn start(core: &Arc<Core>, lease: &Arc<Lease>, client: &Arc<PublisherClient>) -> Arc<Self> {
        let reconciler = Arc::new(Self {
            context: Context {
                core: Arc::clone(core),
                lease: Arc::clone(lease),
                client: Arc::clone(client),
                state: Mutex::default(),
                repairs: Repairs::default(),
                claims: Mutex::default(),
                resumed: watch::Sender::new(()),
                started: watch::Sender::new(()),
                has_new_pace: Notify::new(),
            },
            abilities: Abilities::default(),
            senders: SendersByVersion::default(),
            saved: Saved::default(),
            stored: OnceLock::new(),
            loaded: watch::Sender::new(Loaded::Nothing),
            placed: RwLock::default(),
            resumed_at: Mutex::default(),
        });
        lease.spawn_until_resigning(Arc::clone(&reconciler).run());
        reconciler
    }

    async fn run(self: Arc<Self>) {
        let senders = Version::ALL.map(|version| self.senders.learn(&self.context, version));
        tokio::join!(join_all(senders), self.follow());
    }

    async fn follow(self: &Arc<Self>) {
        let context = &self.context;
        if !context.publisher().backfill {
            self.loaded.send_replace(Loaded::Topics);
            return loading::clear(context).await;
        }
        self.load().await;
        let frontiers = Version::ALL.map(|version| frontier::run(context, version));
        let recounts = Version::ALL.map(|version| recounting::run(context, version));
        tokio::join!(
            join_all(frontiers),
            join_all(recounts),
            confirming::run(context),
            self.keep_records()
        );
    }

    async fn load(self: &Arc<Self>) {
        let context = &self.context;
        let stored = loading::progress(context).await;
        self.saved
            .note_stored(stored.0.keys().copied().collect())
            .await;
        context.state.lock().progress = stored.of_publisher(context.publisher());
        let stored = self.stored.get_or_init(|| Mutex::new(stored));
        self.loaded.send_replace(Loaded::Progress);

        for row in loading::topics(context).await {
            if row.status == TopicStatus::Subscribed || row.start.is_some() {
                self.adopt(&row);
            }
            tokio::task::consume_budget().await;
        }
        // What is left is of queries that have no topics any more.
        stored.lock().0.clear();
        loading::mend_frontiers(context);
        confirming::take_over(context).await;
        self.loaded.send_replace(Loaded::Topics);
    }

    pub fn is_loaded(&self) -> bool {
        *self.loaded.borrow() == Loaded::Topics
    }

    async fn until_loaded(&self, what: Loaded) {
        let _ = self.loaded.subscribe().wait_for(|it| *it >= what).await;
    }

    async fn keep_records(&self) {
        let mut incidents = Incidents::new(&self.context);
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            self.saved.save(&self.context).await;
            if let Some(at) = self.resumed_at.lock().take() {
                incidents.note_resumed(at);
            }
            incidents.update().await;
        }
    }

    /// Does nothing for a topic that it has.
    fn adopt(self: &Arc<Self>, row: &TopicRow) {
        let publisher = self.context.publisher();
        // So that the landing page is read before a message has to wait for it.
        self.senders_on(&row.topic);
        let known = self.placed.read().get(&row.topic).map(|it| it.created_at);
        // The drop of its old row went unnoticed. With that start, old entities would come as new.
        if known.is_some_and(|created_at| created_at < row.created_at) {
            self.remove(&row.topic);
        }
        let mut state = self.context.state.lock();
        if self.placed.read().contains_key(&row.topic) {
            return;
        }
        let Ok(Placement { query, slot }) = Placement::of(publisher, &row.topic) else {
            if publisher.backfill {
                state.unfollowable.insert(row.topic.clone());
            }
            return;
        };
        let group = state.groups.entry(query.id);
        let group = Arc::clone(group.or_insert_with(|| self.new_group(query)));
        let topic_hash = row.topic.hash64();
        let mut own = group.state.lock();
        match stored_start(row).filter(|_| publisher.backfill) {
            Some(start) => {
                own.add(Arc::new(Member::new(row, slot, Arc::new(start))));
                group.has_members.notify_one();
            }
            None => {
                let waiting = Waiting {
                    row: row.clone(),
                    slot,
                    is_flowing: row.status == TopicStatus::Subscribed,
                    failures: 0,
                };
                own.waiting.insert(topic_hash, waiting);
                group.has_waiting.notify_one();
            }
        }
        drop(own);
        let placed = Placed {
            group,
            topic_hash,
            created_at: row.created_at,
        };
        self.placed.write().insert(row.topic.clone(), placed);
    }

    fn new_group(self: &Arc<Self>, query: Query) -> Arc<Group> {
        let publisher = self.context.publisher();
        let stored = self.stored.get().and_then(|it| it.lock().get(query.id.0));
        let progress = stored.unwrap_or_else(|| match publisher.broker {
            Some(_) => QueryProgress::new(ServedBy::Mqtt),
            None => QueryProgress::new(ServedBy::Polling),
        });
        let group = Arc::new(Group::new(query, progress));
        if publisher.backfill {
            let jobs = Arc::clone(self).run_jobs(Arc::clone(&group));
            let jobs = group.ended.clone().run_until_cancelled_owned(jobs);
            self.context.lease.spawn_until_resigning(jobs.map(drop));
        }
        group
    }

    /// Not before all topics are loaded, since ids are fetched only once, for the topics of the time.
    async fn run_jobs(self: Arc<Self>, group: Arc<Group>) {
        self.until_loaded(Loaded::Topics).await;
        let context = &self.context;
        let starter = Starter {
            context,
            abilities: &self.abilities,
            saved: &self.saved,
            group: &group,
        };
        tokio::join!(
            starter.run(),
            fetching::run(context, &group),
            comparing::run(context, &group),
            comparing::watch(context, &group)
        );
    }

    pub async fn adopt_all(self: &Arc<Self>, rows: &[TopicRow]) {
        self.until_loaded(Loaded::Topics).await;
        for row in rows {
            self.adopt(row);
        }
    }

    /// Call it once the broker has granted the topics, and before anyone is told that they flow.
    /// It says how far each has got after a short wait, and can be called again.
    pub async fn begin(self: &Arc<Self>, rows: &[TopicRow]) -> Vec<Beginning> {
        let mut started = self.context.started.subscribe();
        self.adopt_all(rows).await;
        let deadline = Instant::now() + BEGIN_WITHIN;
        loop {
            let beginnings: Vec<_> = rows.iter().map(|it| self.beginning(&it.topic)).collect();
            let mut topics = rows.iter().zip(&beginnings);
            let is_awaited = topics.any(|(row, beginning)| {
                row.status != TopicStatus::Subscribed && matches!(beginning, Beginning::Pending)
            });
            if !is_awaited || timeout_at(deadline, started.changed()).await.is_err() {
                return beginnings;
            }
        }
    }

    fn beginning(&self, topic: &TopicKey) -> Beginning {
        let publisher = self.context.publisher();
        let placed = self.placed.read().get(topic).cloned();
        let Some(Placed {
            group, topic_hash, ..
        }) = placed.filter(|_| publisher.backfill)
        else {
            return match place(publisher, topic) {
                Err(reason) => Beginning::Failed(Problem::permanent(&reason)),
                Ok(_) => Beginning::Pending,
            };
        };
        let state = group.state.lock();
        let Some(waiting) = state.waiting.get(&topic_hash) else {
            return Beginning::Started;
        };
        match state.problem_of(Job::Start) {
            Some(problem) if waiting.failures >= START_ATTEMPTS => {
                Beginning::Failed(problem.clone())
            }
            Some(problem) if waiting.failures > 0 && problem.is_permanent => {
                Beginning::Failed(problem.clone())
            }
            _ => Beginning::Pending,
        }
    }

    /// For a topic that gets its subscribers although it could not start.
    pub fn go_on_without_start(&self, topic: &TopicKey) {
        let placed = self.placed.read().get(topic).cloned();
        if let Some(Placed {
            group, topic_hash, ..
        }) = placed
            && let Some(waiting) = group.state.lock().waiting.get_mut(&topic_hash)
        {
            waiting.is_flowing = true;
        }
    }

    pub async fn forget(&self, topic: &TopicKey) {
        self.until_loaded(Loaded::Topics).await;
        self.remove(topic);
    }

    fn remove(&self, topic: &TopicKey) {
        let mut state = self.context.state.lock();
        state.unfollowable.remove(topic);
        let Some(Placed {
            group, topic_hash, ..
        }) = self.placed.write().remove(topic)
        else {
            return;
        };
        let mut own = group.state.lock();
        own.remove(topic_hash);
        if own.is_empty() {
            group.ended.cancel();
            state.groups.remove(&group.query.id);
            self.context.claims.lock().drop_query(group.query.id);
        }
    }

    /// Why what the broker has missed on a topic will not be repaired, or `None` if it will.
    pub async fn limitation(&self, topic: &TopicKey) -> Option<String> {
        self.until_loaded(Loaded::Topics).await;
        let publisher = self.context.publisher();
        let placed = self.placed.read().get(topic).cloned();
        let Some(Placed {
            group, topic_hash, ..
        }) = placed.filter(|_| publisher.backfill)
        else {
            return place(publisher, topic).err().map(|it| it.to_string());
        };
        let state = group.state.lock();
        let has_start = state.members.get(topic_hash).is_some();
        match state.problem() {
            Some(problem) if problem.is_permanent || !has_start => Some(problem.reason.clone()),
            _ if has_start => None,
            _ => Some("it had not started".to_owned()),
        }
    }

    /// Call it before `sight`. Queued messages arrive long before many topics are loaded, and what
    /// kind of change they are depends on their topic's start.
    pub async fn look_up(self: &Arc<Self>, topic: &TopicKey) {
        if self.is_loaded() || self.placed.read().contains_key(topic) {
            return;
        }
        if place(self.context.publisher(), topic).is_err() {
            return;
        }
        self.until_loaded(Loaded::Progress).await;
        let read = || self.context.core.store.topics().get(topic);
        if let Some(row) = retry_transient("looking up a topic", read).await
            && row.start.is_some()
        {
            self.adopt(&row);
        }
    }

    fn senders_on(&self, topic: &TopicKey) -> Knowledge {
        let publisher = self.context.publisher();
        let name = publisher.root.below(topic).unwrap_or_default();
        match name.split('/').next().and_then(Version::parse) {
            Some(version) if publisher.is_sensorthings => self.senders.ask(version),
            _ => Knowledge::Known(Senders::Server),
        }
    }

    /// Changes when `must_wait` may have another answer.
    pub fn senders_changes(&self) -> watch::Receiver<impl Sized + use<>> {
        self.senders.changes()
    }

    /// Call it before `sight`. Until the landing page has been read, a message that does not look
    /// like the server's own can be neither passed on nor dropped, unless the API would make up for it.
    pub fn must_wait(&self, topic: &TopicKey, payload: &[u8]) -> bool {
        match self.senders_on(topic) {
            Knowledge::Known(_) => return false,
            Knowledge::Unreadable if self.is_followed(topic) => return false,
            Knowledge::Unreadable | Knowledge::Unread => {}
        }
        let heard = Heard {
            payload,
            stated: None,
            senders: Senders::Anyone,
        };
        matches!(self.read(topic, heard, None), Sighted::Foreign)
    }

    /// Whether the API would bring what the broker misses on the topic.
    fn is_followed(&self, topic: &TopicKey) -> bool {
        let placed = self.placed.read().get(topic).cloned();
        placed.is_some_and(
            |Placed {
                 group, topic_hash, ..
             }| {
                let state = group.state.lock();
                state.members.get(topic_hash).is_some() && !state.served_by.hides_ids(&group.query)
            },
        )
    }

    /// What a message from the broker says of an entity.
    pub fn sight(&self, topic: &TopicKey, payload: &[u8], stated: Option<Change>) -> Sighted {
        if !self.context.publisher().is_sensorthings {
            return Sighted::Other;
        }
        let senders = match self.senders_on(topic) {
            Knowledge::Known(senders) => senders,
            Knowledge::Unread | Knowledge::Unreadable => Senders::Anyone,
        };
        let heard = Heard {
            payload,
            stated,
            senders,
        };
        let sighted = self.read(topic, heard, self.context.repairs.note_message());
        if let Sighted::Entity(sighting) = &sighted
            && senders == Senders::Anyone
            && self.is_followed(topic)
        {
            let mut claims = self.context.claims.lock();
            claims.hear(sighting.key.clone(), Timestamp::now());
        }
        sighted
    }

    fn read(&self, topic: &TopicKey, heard: Heard<'_>, queued_during: Option<Outage>) -> Sighted {
        let publisher = self.context.publisher();
        let placed = self.placed.read().get(topic).cloned();
        if let Some(placed) = placed {
            return sighting::on_group(&placed.group, placed.topic_hash, heard, queued_during);
        }
        if let Ok(placement) = Placement::of(publisher, topic) {
            return sighting::on_query(&placement.query, topic.hash64(), heard);
        }
        match publisher.path_of(topic) {
            Some(path) => sighting::on_path(&path, heard),
            None => Sighted::Other,
        }
    }

    /// The broker has every topic again, after a time in which anything may have been missed.
    pub async fn connected(&self) {
        let now = Timestamp::now();
        self.context.repairs.set_connected(Some(now));
        *self.resumed_at.lock() = Some(now);
        self.abilities.doubt().await;
        self.context.resumed.send_replace(());
    }

    pub fn disconnected(&self) {
        self.context.repairs.set_connected(None);
    }

    pub fn checked(&self, topic: &TopicKey) -> Checked {
        let mut checked = Checked {
            through: None,
            is_interrupted: true,
        };
        let placed = self.placed.read().get(topic).cloned();
        let Some(Placed {
            group, topic_hash, ..
        }) = placed
        else {
            return checked;
        };
        let state = self.context.state.lock();
        let own = group.state.lock();
        if own.members.get(topic_hash).is_some() {
            let progress = own.progress();
            let has_broker = self.context.publisher().broker.is_some();
            checked.through = state.progress.checked_through(&group.query, &progress);
            checked.is_interrupted = state.progress.problem(&group.query, &progress).is_some()
                || (has_broker && !self.context.repairs.is_connected());
        }
        checked
    }

    /// Why the publisher's API cannot be read at the moment.
    pub fn problem(&self) -> Option<String> {
        let state = self.context.state.lock();
        let of_frontiers = state.progress.frontiers.values();
        let mut problems = of_frontiers.filter_map(|frontier| frontier.problem.as_ref());
        if let Some(problem) = problems.next() {
            return Some(problem.reason.clone());
        }
        // One query that fails says nothing about the publisher.
        let mut reason = None;
        for group in state.groups.values() {
            reason = Some(group.state.lock().problem()?.reason.clone());
        }
        reason
    }
}
