//! Ends a worker's subscription from within.

use std::sync::Arc;

use super::handle::WorkerHandle;
use crate::core::Core;
use crate::store::retry_transient;

pub async fn deny(core: &Arc<Core>, handle: &WorkerHandle, reason: String) {
    let subscription = handle.machine.lock().subscription().clone();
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
