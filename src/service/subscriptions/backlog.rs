//! What lies after the cursors of some subscriptions.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::waiting;
use crate::core::Core;
use crate::log::{Selector, Span};
use crate::model::event::{Gap, Missed, Position, Since};
use crate::model::state::Standing;
use crate::model::subscription::{Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::publisher::history::overtaken::noted_through;
use crate::service::count::EventCount;
use crate::store::StoreError;
use crate::store::subscriptions::ListedSubscription;

/// For reading the events of all the subscriptions of one call.
const READ_WITHIN: Duration = Duration::from_secs(3);
/// A cursor that is younger than this is only waiting for its checkpoint.
const KEEPING_UP_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Exact,
    /// For all subscriptions at once. Those that are keeping up count as having no lag.
    Survey,
}

#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub lag: EventCount,
    /// When the first waiting event was received, if that is known.
    pub oldest_at: Option<Timestamp>,
    pub gap: Option<Missed>,
}

/// Leaves out those that have nothing after their cursors, which costs no query of its own.
pub async fn measure(
    core: &Core,
    rows: &[ListedSubscription],
    effort: Effort,
) -> Result<HashMap<SubscriptionId, Backlog>, StoreError> {
    let mut recent = Position::END;
    let now = Timestamp::now();
    if effort == Effort::Survey {
        recent = core
            .log
            .cursor_at(Some(Since::Time(now.minus(KEEPING_UP_WITHIN))))
            .await?;
    }
    let mut by_topic: HashMap<_, Vec<_>> = HashMap::new();
    for ListedSubscription { subscription, .. } in rows {
        let is_keeping_up =
            subscription.standing(now) == Standing::Active && subscription.waiting_after() > recent;
        if !is_keeping_up {
            by_topic
                .entry(&subscription.terms.topic)
                .or_default()
                .push(subscription);
        }
    }
    let selectors: Vec<_> = by_topic.keys().map(|topic| Selector::of(topic)).collect();
    let last_positions = core
        .log
        .last_positions(&selectors.iter().collect::<Vec<_>>())
        .await?;

    let deadline = Instant::now() + READ_WITHIN;
    let mut backlogs = HashMap::new();
    for ((mut behind, selector), last) in by_topic.into_values().zip(&selectors).zip(last_positions)
    {
        behind.retain(|subscription| subscription.waiting_after() < last);
        if !behind.is_empty() {
            backlogs.extend(of_topic(core, selector, behind, last, deadline).await?);
        }
    }
    Ok(backlogs)
}

/// Counts the topic's events once, from the last back through the cursors.
async fn of_topic(
    core: &Core,
    selector: &Selector,
    mut subscriptions: Vec<&Subscription>,
    last: Position,
    deadline: Instant,
) -> Result<Vec<(SubscriptionId, Backlog)>, StoreError> {
    let topic = &subscriptions[0].terms.topic;
    let dropped = core.log.dropped(selector).await?;
    let noted = noted_through(core, topic, dropped).await?;
    let lost_through = noted
        .map_or(dropped, |it| it.after)
        .max(core.log.rewound_through());
    subscriptions.sort_by_key(|subscription| Reverse(subscription.due_after()));
    let mut backlogs: Vec<(SubscriptionId, Backlog)> = Vec::new();
    let mut previous: Option<(&Subscription, Backlog)> = None;
    let mut stored = EventCount::default();
    for subscription in subscriptions {
        let after = subscription.due_after().min(last);
        let through = previous.map_or(last, |(it, _)| it.due_after().min(last));
        let backlog = match previous {
            Some((like, backlog))
                if after == through
                    && like.terms.options == subscription.terms.options
                    && like.passed_over() == subscription.passed_over()
                    && like.replay_through == subscription.replay_through
                    && like.waiting_after() == subscription.waiting_after()
                    && like.beyond_replay_through == subscription.beyond_replay_through =>
            {
                backlog
            }
            _ => {
                if after < through {
                    stored
                        .add(&core.log, selector, Span { after, through })
                        .await?;
                }
                let span = Span {
                    after,
                    through: last,
                };
                let due = waiting::count(core, subscription, span, stored, deadline).await?;
                let mut backlog = Backlog {
                    lag: due.events,
                    oldest_at: due.first.map(|event| event.received_at),
                    gap: None,
                };
                if let Some(passed_over) = subscription.passed_over() {
                    let span = Span {
                        after: passed_over.first.previous(),
                        through: passed_over.last,
                    };
                    let mut stored = EventCount::default();
                    stored.add(&core.log, selector, span).await?;
                    let not_due =
                        waiting::count(core, subscription, span, stored, deadline).await?;
                    backlog.lag.events = backlog.lag.events.saturating_sub(not_due.events.events);
                    // Until its own events are sent, a replay's lag is its count.
                    if after >= subscription.replay_through.max(dropped) {
                        backlog.lag.events +=
                            waiting::later_versions(core, subscription, span, deadline).await?;
                    }
                }
                let beyond_replay = subscription.beyond_replay_through;
                let untold_after = subscription.waiting_after().max(beyond_replay);
                if let Some(gap) = Gap::between(untold_after, lost_through) {
                    backlog.gap = Some(core.log.find_period_of(gap).await?);
                }
                let after = after.max(beyond_replay);
                if let Some(overtaken) = noted.and(Gap::between(after, dropped)) {
                    backlog.lag.add_overtaken(core, topic, after).await?;
                    backlog.oldest_at = Some(core.log.find_period_of(overtaken).await?.from);
                }
                backlog
            }
        };
        previous = Some((subscription, backlog));
        backlogs.push((subscription.id, backlog));
    }
    Ok(backlogs)
}
