//! Whether to believe that the publisher lacks a row.
//!
//! An empty answer can also come from a server that is starting, or that no longer knows the hub's
//! account. The follower finds that out, so an absence waits for its word.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::error::HistoryError;
use crate::core::Core;
use crate::model::incident::IncidentKind;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::follow::coverage;
use crate::store::incidents::IncidentFilter;
use crate::store::{self, Paging};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// On top of two of the follower's polls.
const PATIENCE: Duration = Duration::from_secs(15);
/// Accepting a loss asks for resyncs, which can get here before the follower has ended its hold.
const PATIENCE_WITH_HOLD: Duration = Duration::from_secs(3);

/// Returns once the follower has found the publisher in order after a time, and at once for a topic
/// that is not followed. For a feed, the topic is the one that it reads.
pub async fn until_checked(
    core: &Core,
    topic: &TopicKey,
    time: Timestamp,
) -> Result<(), HistoryError> {
    let publisher = core.settings.publishers.of(topic);
    let polls = publisher.map_or(Duration::ZERO, |it| it.following.poll_every * 2);
    let began = Instant::now();
    loop {
        let coverage = coverage::of_open_topic(core, topic).await?;
        let Some(coverage) = coverage.filter(|it| it.limitation.is_none() || it.is_held_up) else {
            return Ok(());
        };
        if let Some(hold) = coverage.hold {
            if began.elapsed() >= PATIENCE_WITH_HOLD {
                return Err(HistoryError::Unconfirmed(hold.to_string()));
            }
        } else if coverage.checked_through >= Some(time) {
            return Ok(());
        } else if began.elapsed() >= polls + PATIENCE {
            let reason = coverage
                .limitation
                .unwrap_or_else(|| "it is still checking".to_owned());
            return Err(HistoryError::Unconfirmed(reason));
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Whether the publisher's entities have vanished, or come back, since a time.
pub async fn has_wavered(core: &Core, topic: &TopicKey, since: Timestamp) -> store::Result<bool> {
    let root = core
        .settings
        .publishers
        .of(topic)
        .map(|it| it.root.join(""));
    let filter = IncidentFilter {
        kind: Some(IncidentKind::Vanished),
        topic: root.as_ref(),
        subscription: None,
    };
    let latest = Paging {
        past: None,
        limit: 1,
    };
    let latest = core.store.incidents().list(filter, latest).await?;
    Ok(latest.first().is_some_and(|it| it.incident.at >= since))
}
