//! Ends a worker's subscription from within.

use std::sync::Arc;

use super::handle::WorkerHandle;
use super::machine::Removal;
use crate::cluster::Signal;
use crate::core::Core;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::subscription::Subscription;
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

/// Does nothing if a renewal has overtaken the reason. Either way the dispatcher then finds a change.
pub async fn remove(core: &Arc<Core>, handle: &WorkerHandle, removal: Removal) {
    let subscription = handle.machine.lock().subscription().clone();
    let core = Arc::clone(core);
    let task = tokio::spawn(async move {
        let notice = notice_of(&subscription, &removal);
        let progress = core.store.progress();
        let remove = || progress.remove(&subscription, notice.as_deref());
        let is_removed = tokio::select! {
            is_removed = retry_transient("removing a subscription", remove) => is_removed,
            () = core.store.continuity().broken() => false,
        };
        if is_removed {
            record(&core, &subscription, removal).await;
            core.signals.raise(Signal::Requests);
        }
        core.signals.raise_here(Signal::Subscriptions);
    });
    let _ = task.await;
}

/// A subscriber that has let an idle subscription run out expects none.
fn notice_of(subscription: &Subscription, removal: &Removal) -> Option<String> {
    let Removal::Expired { loss } = removal else {
        return None;
    };
    let is_kept = subscription.terms.options.is_kept_by_hub();
    let unrenewed = || is_kept.then(|| "the hub could not renew it in time".to_owned());
    loss.clone().or_else(unrenewed)
}

async fn record(core: &Core, subscription: &Subscription, removal: Removal) {
    let reason = match removal {
        Removal::Gone(answer) => {
            core.note_events_left(subscription).await;
            answer
        }
        Removal::Expired { loss } => {
            if let Some(loss) = loss {
                let gap = Incident::new(IncidentKind::Gap, &subscription.terms.topic, &loss);
                core.journal.record(gap.about(subscription.id));
            }
            "the lease ended".to_owned()
        }
    };
    core.journal
        .note_history(subscription, &format!("removed: {reason}"));
}
