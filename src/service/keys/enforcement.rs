//! Denies the subscriptions that would no longer be admitted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use crate::core::Core;
use crate::model::key::{Admission, KeyId};
use crate::model::subscription::{SHARDS, Shard};
use crate::model::topic::TopicKey;
use crate::service::access::{Depth, Due, Grants};
use crate::store::{self, retry_transient};

const KEYS_AT_ONCE: usize = 8;

pub struct Enforcement {
    core: Arc<Core>,
    grants: Arc<Grants>,
}

impl Enforcement {
    pub(in crate::service) fn new(core: &Arc<Core>, grants: &Arc<Grants>) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
        }
    }

    /// One node does this for all. It never returns.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(
            self.check_owners(),
            self.check_those_without_keys(),
            self.check_when_due(Depth::Key),
            self.check_when_due(Depth::Publisher)
        );
    }

    /// For keys that were revoked while no node was looking.
    async fn check_owners(&self) {
        let count = || self.core.store.subscriptions().count_by_owner();
        let owners = retry_transient("checking keys", count).await;
        retry_transient("checking keys", || self.core.keys.refresh()).await;
        self.check_all(owners.into_keys().collect(), Depth::Key)
            .await;
    }

    /// For them only the settings count, which do not change while a node runs. What a publisher
    /// takes away later, their workers find before they send anything.
    async fn check_those_without_keys(&self) {
        let settings = &self.core.settings;
        if settings.is_open() && !settings.publishers.iter().any(|it| it.may_be_guarded()) {
            return;
        }
        let subscriptions = self.core.store.subscriptions();
        let mut admitted: HashMap<_, HashSet<_>> = HashMap::new();
        for shard in (0..SHARDS).map(Shard) {
            let read = || subscriptions.topics_without_proof(shard, settings.token_mark());
            for (admission, topic) in retry_transient("checking subscriptions", read).await {
                admitted.entry(admission).or_default().insert(topic);
            }
        }
        for (admission, topics) in admitted {
            let topics = topics.into_iter().collect();
            for (topic, refusal) in self
                .grants
                .uncovered(admission, topics, Depth::Publisher)
                .await
            {
                let reason = refusal.to_string();
                let deny = || self.deny(admission, &topic, &reason);
                retry_transient("denying subscriptions", deny).await;
            }
        }
    }

    async fn check_when_due(&self, depth: Depth) {
        let mut due = Due::new(&self.core, depth);
        loop {
            self.check_all(due.next().await, depth).await;
        }
    }

    async fn check_all(&self, owners: Vec<KeyId>, depth: Depth) {
        let check = |owner| retry_transient("checking a key", move || self.check(owner, depth));
        stream::iter(owners)
            .for_each_concurrent(KEYS_AT_ONCE, check)
            .await;
    }

    pub(in crate::service) async fn check(&self, owner: KeyId, depth: Depth) -> store::Result<()> {
        let topics = self.core.store.subscriptions().topics_of(owner).await?;
        if topics.is_empty() {
            return Ok(());
        }
        // A subscription can be newer than this node's copy of its key.
        self.core.keys.refresh().await?;
        let admission = Admission::Key(owner);
        for (topic, refusal) in self.grants.uncovered(admission, topics, depth).await {
            self.deny(admission, &topic, &refusal.to_string()).await?;
        }
        Ok(())
    }

    pub(in crate::service) async fn deny(
        &self,
        admission: Admission,
        topic: &TopicKey,
        reason: &str,
    ) -> store::Result<()> {
        for subscription in self
            .core
            .store
            .subscriptions()
            .admitted_to(admission, topic)
            .await?
        {
            self.core.deny(&subscription, reason).await?;
        }
        Ok(())
    }
}
