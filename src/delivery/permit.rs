//! Keeps a worker from sending once its subscription's key no longer covers it.
//!
//! Such a subscription is denied anyway. But that takes a commit for each, and a key can have
//! thousands, so this is what holds back the events that are waiting.

use std::sync::Arc;

use super::handle::WorkerHandle;
use crate::core::Core;
use crate::keys::{KeyTable, Refusal};
use crate::model::key::{Key, KeyId};
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::store::retry_transient;

pub struct Permit {
    owner: KeyId,
    /// The key as it was when it last covered the subscription.
    checked: Option<Arc<Key>>,
}

impl Permit {
    pub fn of(subscription: &Subscription) -> Option<Self> {
        Some(Self {
            owner: subscription.terms.owner?,
            checked: None,
        })
    }

    /// Quick, for before each POST.
    pub fn is_unchanged(&self, core: &Core) -> bool {
        let table = core.keys.table();
        let (Some(checked), Some(key)) = (&self.checked, table.get(self.owner)) else {
            return false;
        };
        Arc::ptr_eq(checked, key) && !key.is_expired(Timestamp::now())
    }

    /// False once it has denied the subscription.
    pub async fn check(&mut self, core: &Arc<Core>, handle: &WorkerHandle) -> bool {
        let subscription = handle.machine.lock().subscription().clone();
        if self.judge(core, &core.keys.table(), &subscription).is_ok() {
            return true;
        }
        // This node may not have heard of the key yet.
        let table = retry_transient("reading the keys", || core.keys.refresh()).await;
        let Err(refusal) = self.judge(core, &table, &subscription) else {
            return true;
        };
        deny(core, subscription, refusal.to_string()).await;
        false
    }

    fn judge(&mut self, core: &Core, table: &KeyTable, of: &Subscription) -> Result<(), Refusal> {
        table.may_go_on(&core.settings, self.owner, &of.terms.topic)?;
        self.checked = table.get(self.owner).cloned();
        Ok(())
    }
}

/// For a worker's own subscription.
pub async fn deny(core: &Arc<Core>, subscription: Subscription, reason: String) {
    let core = Arc::clone(core);
    // A task of its own, since the removal ends this worker.
    let task = tokio::spawn(async move {
        let deny = || core.deny(&subscription, &reason);
        tokio::select! {
            _ = retry_transient("ending a subscription", deny) => {}
            () = core.store.continuity().broken() => {}
        }
    });
    let _ = task.await;
}
