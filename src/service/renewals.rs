//! Makes the requests for subscriptions with `hub.renew=auto`. They are verified as others are.

use std::time::Duration;

use crate::cluster::Signal;
use crate::core::Core;
use crate::model::time::Timestamp;
use crate::store::{self, retry_transient};

const AT_ONCE: usize = 100;
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Every node runs it. It never returns.
pub async fn request_when_due(core: &Core) {
    loop {
        let wait = retry_transient("renewing subscriptions", || request_due(core)).await;
        tokio::time::sleep(wait).await;
    }
}

/// Returns how long it may be until more are due.
async fn request_due(core: &Core) -> store::Result<Duration> {
    let renewals = core.store.renewals();
    let (next, due) = renewals.due(AT_ONCE).await?;
    if !due.is_empty() {
        let subscriptions = core.store.subscriptions().get_many(&due).await?;
        renewals.queue(&subscriptions).await?;
        core.signals.raise(Signal::Requests);
    }
    if due.len() == AT_ONCE {
        return Ok(Duration::ZERO);
    }
    Ok(next.map_or(LOOK_EVERY, |at| at.since(Timestamp::now()).min(LOOK_EVERY)))
}
