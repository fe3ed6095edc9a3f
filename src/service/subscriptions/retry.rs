//! What has to follow set-aside events that are retried, and whether the log still has it.

use crate::core::Core;
use crate::log::Selector;
use crate::model::event::{Event, Position, Since};
use crate::model::subscription::Subscription;
use crate::model::word::word_enum;
use crate::store::StoreError;
use crate::store::paging::Paging;

word_enum! {
    /// What a retry could bring back, since retention has taken events that followed.
    RetryRisk {
        OlderVersion = "older_version",
        /// Such a retry is refused.
        EndedAlarm = "ended_alarm",
    }
}

impl RetryRisk {
    /// A clause.
    pub fn describe(self) -> &'static str {
        match self {
            Self::OlderVersion => {
                "retention has taken events that followed, so a retry may put an older version or a \
                 deleted entity back, and counts as a gap"
            }
            Self::EndedAlarm => {
                "retention has taken later notices, so a retry could bring back a state that has \
                 ended; the feed's preview has the alarms that hold"
            }
        }
    }
}

#[derive(Default)]
pub(super) struct RetryPlan {
    /// The position after which the log may have later versions.
    pub later_versions_after: Option<Position>,
    pub risk: Option<RetryRisk>,
}

impl RetryPlan {
    /// For the event at a position, or all.
    pub async fn of(
        core: &Core,
        subscription: &Subscription,
        only: Option<Position>,
    ) -> Result<Self, StoreError> {
        let topic = &subscription.terms.topic;
        if topic.is_hosted() {
            return Ok(Self::default());
        }
        let mut starts = Vec::new();
        for event in oldest(core, subscription, only).await? {
            starts.push(start_after(core, subscription, &event).await?);
        }
        let later_versions_after = starts.into_iter().min();
        let trimmed = core.log.dropped(&Selector::of(topic)).await?;
        let risk = match core.feed_of(topic) {
            Some((_, feed)) if feed.alarm.is_some() || feed.silent.is_some() => {
                RetryRisk::EndedAlarm
            }
            _ => RetryRisk::OlderVersion,
        };
        Ok(Self {
            later_versions_after,
            risk: later_versions_after
                .filter(|it| *it < trimmed)
                .map(|_| risk),
        })
    }
}

/// Of all, that is the first of any history and the first of the log.
async fn oldest(
    core: &Core,
    subscription: &Subscription,
    only: Option<Position>,
) -> Result<Vec<Event>, StoreError> {
    let (set_aside, id) = (core.store.set_aside(), subscription.id);
    if let Some(position) = only {
        return Ok(Vec::from_iter(set_aside.get(id, position).await?));
    }
    let mut events = Vec::new();
    for past in [None, Some(Position::START.0)] {
        let first = set_aside.list(id, 0, Paging { past, limit: 1 }).await?;
        events.extend(first.into_iter().map(|row| row.event));
    }
    Ok(events)
}

async fn start_after(
    core: &Core,
    subscription: &Subscription,
    event: &Event,
) -> Result<Position, StoreError> {
    let progress = &subscription.progress;
    if event.position.is_in_history() {
        let began = core
            .log
            .cursor_at(Some(Since::Time(event.received_at)))
            .await?;
        let latest = progress.history.as_ref();
        return Ok(latest.map_or(began, |it| it.live_after.min(began)));
    }
    // Those that were skipped after it are not to be sent on the way.
    Ok(match event.position > progress.cursor {
        true => event.position.max(subscription.skipped_through),
        false => event.position,
    })
}
