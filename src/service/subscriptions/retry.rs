//! What has to follow set-aside events that are retried, and whether the log still has it.

use crate::core::Core;
use crate::delivery::successors::compared_through;
use crate::log::Selector;
use crate::model::event::Position;
use crate::model::subscription::Subscription;
use crate::model::word::word_enum;
use crate::store::StoreError;
use crate::store::successors::Earlier;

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
    pub events: Vec<Earlier>,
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
        let mut events = core.store.successors().earlier_of(subscription.id).await?;
        events.retain(|it| only.is_none_or(|position| it.position == position));
        let mut starts = Vec::new();
        for compared in compared_through(core, subscription, &events).await? {
            // Those that were skipped after it are not to be sent on the way.
            starts.push(match compared > subscription.progress.cursor {
                true => compared.max(subscription.skipped_through),
                false => compared,
            });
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
            events,
        })
    }
}
