//! What becomes of a renewal by the hub itself that has stopped short.

use std::time::Duration;

use super::attempt::{Attempt, Halt};
use crate::core::Core;
use crate::model::request::RequestStatus;
use crate::model::time::Timestamp;
use crate::service::obstacle::Obstacle;
use crate::store;

const TRIES_PER_LIFETIME: u32 = 20;
const LEAST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Has it tried again later, or denies the subscription. `extended` is when that ends.
///
/// Even a callback that declines is asked again until then, since a proxy answers 404 for a server
/// that is being replaced. One that is out of reach is tried until its worker removes it.
pub async fn fall_short(
    core: &Core,
    attempt: &Attempt<'_>,
    extended: Timestamp,
    halt: &Halt,
) -> store::Result<()> {
    let lifetime = Duration::from_secs(attempt.request.params.lease_seconds);
    let now = Timestamp::now();
    let give_up_at = match halt {
        Halt::Obstacle(Obstacle::Refused(_)) => now,
        Halt::Obstacle(Obstacle::Permanent(_)) => extended,
        Halt::Unconfirmed(error) if error.is_refusal() => extended,
        _ => Timestamp(i64::MAX),
    };
    let store = &core.store;
    let reason = halt.to_string();
    if now < give_up_at {
        let pause = (lifetime.max(now.since(extended)) / TRIES_PER_LIFETIME)
            .clamp(LEAST_PAUSE, LONGEST_PAUSE);
        let at = now.plus(pause).min(give_up_at);
        let terms = &attempt.request.terms;
        return store
            .renewals()
            .try_again(attempt.id, terms, extended, &reason, at)
            .await;
    }
    if let Some(existing) = &attempt.existing
        && let Some(stored) = store.subscriptions().get_stored(existing.id).await?
    {
        let reason = format!("it could not be renewed: {reason}");
        core.deny(&stored.subscription, &reason).await?;
    }
    store
        .requests()
        .settle(attempt.id, RequestStatus::Failed, &reason)
        .await
}
