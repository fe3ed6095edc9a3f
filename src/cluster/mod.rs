//! Shares the work among nodes through leases. A hub on SQLite is a cluster of one.
//!
//! Each duty has a row, which one node at a time holds and renews with its heartbeat. Two nodes at
//! one duty would deliver every event twice, and throw each other out of the broker's session. A
//! node cannot know that it has been cut off or frozen, so two things keep that from happening.
//!
//! In the store, each write names the lease's epoch (its fence), and fails once another node has
//! taken over. The outside world checks no fence, so there a node goes by time. The row runs out by
//! the database's clock, and the node stops acting a second earlier by its own, counted from before
//! it sent the renewal. No two clocks have to agree on the time of day.

mod lease;
mod share;
mod signals;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub use lease::{Duty, Lease, PUBLISHER_LEASES};
use rand::seq::SliceRandom;
use share::{DutyKind, Move};
pub use signals::{Signal, Signals};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::model::credentials::random_token;
use crate::model::subscription::{SHARDS, Shard};
use crate::model::time::Timestamp;
use crate::settings::Settings;
use crate::store::leases::{Census, Fence, LeaseRow, Node};
use crate::store::{self, OpenError, Store};
use crate::telemetry::warn_store_failed;

/// How long work gets to finish before its lease is given up anyway. Docker allows ten seconds.
const HANDOVER_TIME: Duration = Duration::from_secs(8);
/// Handovers come in groups, whose leases are then released together.
const RELEASE_AFTER: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_millis(500);

struct Timing {
    heartbeat: Duration,
    /// By the database's clock.
    term: Duration,
    /// By this node's clock, from before the renewal was sent.
    valid_for: Duration,
}

const SHARED: Timing = Timing {
    heartbeat: Duration::from_secs(1),
    term: Duration::from_secs(6),
    valid_for: Duration::from_secs(5),
};

/// Nobody can take over, so there is no need to write to the disk every second.
const ALONE: Timing = Timing {
    heartbeat: Duration::from_secs(60),
    term: Duration::from_secs(86_400),
    valid_for: Duration::from_secs(86_000),
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Membership {
    Working,
    Leaving,
}

/// What a node does about leases that have run out.
#[derive(Clone, Copy)]
enum LapsedLeases {
    Take,
    WaitForDatabase,
    WaitUntil(Instant),
}

pub struct Cluster {
    store: Arc<Store>,
    node: Node,
    membership: Membership,
    timing: Timing,
    /// By the names of their leases, as is `held`.
    duties: HashMap<String, Duty>,
    held: HashMap<String, Arc<Lease>>,
    /// Leases whose work has ended, and which the store does not yet know to be free.
    to_release: Vec<Fence>,
    lapsed_leases: LapsedLeases,
    pub signals: Arc<Signals>,
}

impl Cluster {
    pub fn new(store: Arc<Store>, settings: &Settings) -> Self {
        let node = Node {
            id: random_token(),
            name: settings.node_name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: Timestamp::now(),
        };
        let shards = (0..SHARDS).map(Shard).map(Duty::Shard);
        let publishers = settings.publishers.iter().cloned().map(Duty::Publisher);
        let duties = shards.chain(publishers).chain([Duty::Upkeep]);
        let duties: HashMap<_, _> = duties.map(|duty| (duty.lease_name(), duty)).collect();
        Self {
            signals: Signals::new(Arc::clone(&store), node.id.clone()),
            timing: if store.is_shared() { SHARED } else { ALONE },
            store,
            node,
            membership: Membership::Working,
            duties,
            held: HashMap::new(),
            to_release: Vec::new(),
            lapsed_leases: LapsedLeases::Take,
        }
    }

    pub async fn join(&self) -> store::Result<()> {
        let mut names: Vec<_> = self.duties.keys().cloned().collect();
        // Nodes that start together then lock the rows in one order.
        names.sort();
        self.store.leases().join(&self.node, &names).await
    }

    /// For when the database has been away. All leases have then run out, with their holders alive. After
    /// a failover only those know of renewals that it lost, so they get a term to come back.
    pub fn wait_for_other_holders(&mut self) {
        self.lapsed_leases = LapsedLeases::WaitForDatabase;
    }

    /// Holds this node's share until `stop`, then hands everything over. `start` is given each new
    /// lease. If a newer hub makes the store unfit for this one, it cancels `stop` itself and fails.
    pub async fn run(
        mut self,
        start: impl Fn(Arc<Lease>),
        stop: CancellationToken,
    ) -> Result<(), OpenError> {
        let mut handovers = FuturesUnordered::new();
        let mut next_beat = Instant::now();
        let mut outcome = Ok(());
        while self.membership == Membership::Working || !handovers.is_empty() {
            let mut to_hand_over = Vec::new();
            tokio::select! {
                biased;
                () = stop.cancelled(), if self.membership == Membership::Working => {
                    self.membership = Membership::Leaving;
                    to_hand_over = self.working_leases().cloned().collect();
                }
                Some(lease) = handovers.next() => {
                    self.finish_handover(lease);
                    next_beat = next_beat.min(Instant::now() + RELEASE_AFTER);
                }
                () = sleep_until(next_beat) => {
                    next_beat = Instant::now() + self.timing.heartbeat;
                    match self.beat(&start).await {
                        Ok(surplus) => to_hand_over = surplus,
                        Err(OpenError::Store(error)) => {
                            warn_store_failed("renewing this node's leases", &error);
                            self.wait_for_other_holders();
                            next_beat = Instant::now() + RETRY_AFTER;
                        }
                        Err(outdated) => {
                            outcome = Err(outdated);
                            stop.cancel();
                        }
                    }
                }
            }
            for lease in to_hand_over {
                handovers.push(lease.hand_over(HANDOVER_TIME));
            }
        }
        self.leave().await;
        outcome
    }

    /// The node goes first and its leases last, so that the others take all of them.
    async fn leave(&self) {
        let leave = async {
            self.store.leases().leave(&self.node).await?;
            self.store.leases().release(&self.to_release).await
        };
        if !matches!(timeout(Duration::from_secs(1), leave).await, Ok(Ok(()))) {
            tracing::warn!("could not give up this node's leases; they run out by themselves");
        }
    }

    fn working_leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.held.values().filter(|lease| !lease.is_resigning())
    }

    fn finish_handover(&mut self, lease: Arc<Lease>) {
        lease.end();
        self.held.retain(|_, held| held.fence != lease.fence);
        self.to_release.push(lease.fence.clone());
    }

    /// Renews, takes what is free up to a fair share, and returns what exceeds it.
    async fn beat(&mut self, start: &impl Fn(Arc<Lease>)) -> Result<Vec<Arc<Lease>>, OpenError> {
        let store = Arc::clone(&self.store);
        let leases = store.leases();
        store.schema().check_not_outdated().await?;
        if self.membership == Membership::Working {
            leases.release(&self.to_release).await?;
            self.to_release.clear();
        }
        let valid_until = Instant::now() + self.timing.valid_for;
        let renewed = leases.heartbeat(&self.node, self.timing.term).await?;
        self.keep_only(&renewed, valid_until);
        if self.membership == Membership::Leaving {
            return Ok(Vec::new());
        }
        // Any that it did not know of were taken by a statement whose reply was lost.
        self.start_new(renewed, valid_until, start);

        let now = Instant::now();
        self.lapsed_leases = match self.lapsed_leases {
            LapsedLeases::WaitForDatabase => LapsedLeases::WaitUntil(now + SHARED.term),
            LapsedLeases::WaitUntil(end) if now < end => LapsedLeases::WaitUntil(end),
            _ => LapsedLeases::Take,
        };
        let census = leases.census().await?;
        self.signals.set_has_peers(census.nodes.len() > 1);
        let plan = self.plan(&census);
        let taken = leases.take(&self.node, &plan.take, self.timing.term);
        self.start_new(taken.await?, valid_until, start);
        Ok(plan.give_up)
    }

    fn keep_only(&mut self, renewed: &[LeaseRow], valid_until: Instant) {
        let is_renewed = |lease: &Lease| renewed.iter().any(|row| row.fence == lease.fence);
        let mut lost = 0;
        for (_, lease) in self.held.extract_if(|_, lease| !is_renewed(lease)) {
            lease.end();
            lost += 1;
        }
        for lease in self.held.values() {
            lease.extend(valid_until);
        }
        if lost > 0 {
            tracing::warn!(
                leases = lost,
                "other nodes took over work while this one was out of touch"
            );
        }
    }

    fn start_new(
        &mut self,
        rows: Vec<LeaseRow>,
        valid_until: Instant,
        start: &impl Fn(Arc<Lease>),
    ) {
        for row in rows {
            let name = row.fence.name.clone();
            if let Some(duty) = self.duties.get(&name)
                && !self.held.contains_key(&name)
            {
                let lease = Lease::new(duty.clone(), row, valid_until);
                self.held.insert(name, Arc::clone(&lease));
                start(lease);
            }
        }
    }

    fn plan<'c>(&self, census: &'c Census) -> Plan<'c> {
        let mut plan = Plan::default();
        let Some(rank) = census.nodes.iter().position(|node| node.id == self.node.id) else {
            return plan;
        };
        for kind in DutyKind::ALL {
            let is_of_kind = |duty: &Duty| DutyKind::of(duty) == kind;
            let total = self.duties.values().filter(|duty| is_of_kind(duty)).count();
            let held = self
                .working_leases()
                .filter(|lease| is_of_kind(&lease.duty));
            let held: Vec<_> = held.cloned().collect();
            let share = kind.share(total, census.nodes.len(), rank);
            match Move::towards(share, held.len()) {
                Move::Take(count) => plan.take.extend(self.free(census, kind).take(count)),
                Move::GiveUp(count) => plan.give_up.extend(held.into_iter().take(count)),
            }
        }
        plan
    }

    /// Shuffled, so that nodes seldom reach for the same ones.
    fn free<'c>(&self, census: &'c Census, kind: DutyKind) -> impl Iterator<Item = &'c str> {
        let mut free = Vec::new();
        let takes_lapsed = matches!(self.lapsed_leases, LapsedLeases::Take);
        let is_free = |row: &&LeaseRow| row.holder.is_none() && (takes_lapsed || !row.has_lapsed);
        for row in census.leases.iter().filter(is_free) {
            let name = row.fence.name.as_str();
            if self.duties.get(name).map(DutyKind::of) == Some(kind) {
                free.push(name);
            }
        }
        free.shuffle(&mut rand::rng());
        free.into_iter()
    }
}

/// A node that stops short must not go on working under its leases.
impl Drop for Cluster {
    fn drop(&mut self) {
        for lease in self.held.values() {
            lease.end();
        }
    }
}

#[derive(Default)]
struct Plan<'c> {
    take: Vec<&'c str>,
    give_up: Vec<Arc<Lease>>,
}
