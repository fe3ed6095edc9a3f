//! Waits a little for what an action has set off on whichever node, so that the reply can tell of it.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::core::Core;
use crate::model::event::Position;
use crate::model::request::RequestStatus;
use crate::model::subscription::Subscription;
use crate::store::successors::Earlier;
use crate::store::{Paging, StoreError};

const WAIT_AT_MOST: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Retried {
    pub delivered: usize,
    /// Those that were kept from retention to follow the delivered ones. The next two include them.
    pub later_versions: usize,
    pub refused: usize,
    pub last_error: String,
    pub untried: usize,
}

/// Of set-aside events that have just been marked for a retry.
pub async fn of_retry(
    core: &Core,
    subscription: &Subscription,
    marked: &[Position],
    planned: &[Earlier],
) -> Result<Retried, StoreError> {
    let deadline = Instant::now() + WAIT_AT_MOST;
    let all = Paging {
        past: None,
        limit: core.settings.delivery.max_set_aside.max(marked.len()),
    };
    loop {
        let mut retried = Retried::default();
        let mut left = core.store.set_aside().list(subscription.id, 0, all).await?;
        let is_left = |position| left.iter().any(|row| row.event.position == position);
        retried.delivered = marked.iter().filter(|it| !is_left(**it)).count();
        let accepted = planned.iter().filter(|it| !is_left(it.position));
        let successors: HashSet<_> = accepted.filter_map(|it| it.successor).collect();
        retried.later_versions = successors.iter().filter(|it| !marked.contains(it)).count();
        left.retain(|row| {
            marked.contains(&row.event.position) || successors.contains(&row.event.position)
        });
        for row in left {
            if row.retrying {
                retried.untried += 1;
            } else {
                retried.refused += 1;
                retried.last_error = row.error;
            }
        }
        if retried.untried == 0 || subscription.paused || Instant::now() >= deadline {
            return Ok(retried);
        }
        sleep(LOOK_EVERY).await;
    }
}

impl Retried {
    /// A clause.
    pub fn describe(&self) -> String {
        let mut parts = vec![format!("{} delivered", self.delivered)];
        if self.later_versions > 0 {
            parts.push(format!(
                "followed by {} later version(s) kept from retention",
                self.later_versions
            ));
        }
        if self.refused > 0 {
            parts.push(format!(
                "{} failed again ({})",
                self.refused, self.last_error
            ));
        }
        if self.untried > 0 {
            parts.push(format!("{} still to be tried", self.untried));
        }
        parts.join(", ")
    }
}

/// A clause on the notice for a subscription that has just been removed.
pub async fn of_notice(core: &Core, subscription: &Subscription) -> Result<String, StoreError> {
    let deadline = Instant::now() + WAIT_AT_MOST;
    let tries_for = humantime::format_duration(core.settings.limits.verify_for);
    loop {
        let notice = core
            .store
            .requests()
            .latest_notice(subscription.terms.key)
            .await?;
        match notice.map(|it| (it.status, it.reason)) {
            Some((RequestStatus::Denied, _)) => {
                return Ok("its subscriber has been told".to_owned());
            }
            Some((RequestStatus::Failed, _)) => {
                return Ok("its subscriber could not be told".to_owned());
            }
            Some((_, Some(reason))) => {
                let error = reason.trim_start_matches("retrying: ");
                return Ok(format!(
                    "its subscriber could not be told ({error}), and the hub tries for {tries_for}"
                ));
            }
            _ if Instant::now() >= deadline => {
                return Ok(format!(
                    "its subscriber has not answered the notice, and the hub tries for {tries_for}"
                ));
            }
            _ => sleep(LOOK_EVERY).await,
        }
    }
}
