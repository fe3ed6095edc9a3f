//! What the parts of one publisher's reconciler share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::claims::Claims;
use super::group::Group;
use super::listing::{Detail, Listing};
use super::members::Members;
use super::mender::{Mender, Tally, Task};
use super::progress::{Frontier, Owed, PublisherProgress, ServedBy};
use super::repairs::Repairs;
use crate::cluster::Lease;
use crate::core::Core;
use crate::model::ledger::QueryId;
use crate::model::sensorthings::Version;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{Api, Purpose};
use crate::settings::Publisher;
use crate::store::source_progress::SourceProgress;

/// How often a topic is looked at for which the broker stays silent, at the least.
const PROMPT_POLL: Duration = Duration::from_secs(2);

pub struct Context {
    pub core: Arc<Core>,
    pub lease: Arc<Lease>,
    pub client: Arc<PublisherClient>,
    /// Lock it before a group's state.
    pub state: Mutex<State>,
    pub repairs: Repairs,
    /// Lock it last.
    pub claims: Mutex<Claims>,
    /// Changes when the broker or the API is back, after a time in which anything may have happened.
    pub resumed: watch::Sender<()>,
    /// Changes when topics have started, or failed to.
    pub started: watch::Sender<()>,
    pub has_new_pace: Notify,
}

#[derive(Default)]
pub struct State {
    pub groups: HashMap<QueryId, Arc<Group>>,
    pub progress: PublisherProgress,
    pub unfollowable: HashSet<TopicKey>,
}

impl State {
    pub fn frontier_mut(&mut self, version: Version) -> Option<&mut Frontier> {
        self.progress.frontiers.get_mut(version.as_str())
    }

    pub fn owe_all(&self, version: Version, owed: Option<Owed>) {
        if let Some(owed) = owed {
            for group in self.observation_groups(version) {
                group.owe(owed.clone());
            }
        }
    }

    /// Those that have started topics of Observations.
    pub fn observation_groups(&self, version: Version) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.values().filter(move |group| {
            let path = &group.query.path;
            path.version() == version
                && path.is_observations()
                && !group.state.lock().members.is_empty()
        })
    }
}

impl Context {
    pub fn publisher(&self) -> &Publisher {
        &self.client.publisher
    }

    pub fn api(&self, purpose: Purpose) -> Api<'_> {
        self.core.api(&self.client, purpose)
    }

    pub fn listing<'l>(
        &'l self,
        group: &'l Group,
        members: &'l Members,
        purpose: Purpose,
    ) -> Listing<'l> {
        Listing {
            core: &self.core,
            api: self.api(purpose),
            query: &group.query,
            members,
            detail: Detail::Entities,
        }
    }

    pub fn mender<'m>(&'m self, group: &'m Group) -> Mender<'m> {
        let state = group.state.lock();
        Mender {
            core: &self.core,
            publisher: self.publisher(),
            query: &group.query,
            task: Task::Follow(&self.lease.fence),
            served_by: state.served_by,
            baseline: state.baseline,
            claims: Some(&self.claims),
            leave_above: None,
            settle: Duration::ZERO,
            tally: Tally::default(),
        }
    }

    /// The time between two looks for what is new.
    pub fn poll_every(&self, served_by: ServedBy) -> Duration {
        let publisher = self.publisher();
        let chosen = publisher.following.poll_every;
        // Its subscribers have asked for a topic of a broker, and expect a broker's speed.
        if served_by == ServedBy::Polling && publisher.broker.is_some() {
            return chosen.min(PROMPT_POLL);
        }
        chosen
    }

    /// It does not return if the lease is lost, since all work under it is about to be dropped.
    pub async fn store(&self, progress: SourceProgress) {
        let log = &self.core.log;
        let stored = log.append_from(&self.lease.fence, Vec::new(), Some(progress));
        if stored.await.is_err() {
            std::future::pending().await
        }
    }
}
