//! Asking a subscription's worker, on whichever node, to go back in the log.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::cluster::Signal;
use crate::core::Core;
use crate::model::event::Position;
use crate::model::subscription::SubscriptionId;
use crate::store;
use crate::store::subscriptions::ReplayState;

/// A worker answers between two POSTs. If it takes longer than this it is held up by one, and its
/// stored cursor has caught up meanwhile.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// Returns the position after which the replay starts: the one asked for, unless the subscription
/// has not got that far. `None` if the subscription is gone.
pub async fn replay(
    core: &Core,
    id: SubscriptionId,
    asked: Position,
    through: Position,
    trimmed_through: Position,
) -> store::Result<Option<Position>> {
    let subscriptions = core.store.subscriptions();
    let mut answers = core.signals.listen(Signal::ReplayStarted);
    subscriptions
        .request_replay(id, asked, through, trimmed_through)
        .await?;
    core.signals.raise(Signal::Subscriptions);

    let deadline = Instant::now() + ANSWER_WITHIN;
    loop {
        match subscriptions.replay_state(id).await? {
            None => return Ok(None),
            Some(ReplayState::Started { after }) => return Ok(Some(after)),
            Some(ReplayState::Asked { at_earliest }) => {
                if at_earliest == asked || timeout_at(deadline, answers.wait()).await.is_err() {
                    return Ok(Some(at_earliest));
                }
            }
        }
    }
}
