//! Where a replay starts, and what it would send.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::waiting;
use crate::core::Core;
use crate::log::{Selector, Span};
use crate::model::event::{Gap, Position, Since};
use crate::model::shortfall::Shortfall;
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::publisher::history::not_collected;
use crate::service::count::EventCount;
use crate::store::StoreError;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ReplayPlan {
    /// The position after which it starts.
    pub after: Position,
    /// Where it ends. A replay that is given this sends just the events that are counted here.
    pub through: Position,
    /// Those that are sent in addition to the ones that are waiting anyway.
    pub events: usize,
    /// Whether there may be more than were counted.
    pub events_capped: bool,
    /// When the first of them was received.
    pub from: Option<Timestamp>,
    /// Whether some are older than the subscription, which thus gets them for the first time.
    pub before_subscription: bool,
    /// Positions in its range whose events have been trimmed.
    pub gap: Option<Gap>,
    /// Whether it starts later than was asked, since its topic had no reader until then.
    pub starts_later: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Start {
    pub after: Position,
    asked: Position,
}

/// A replay never starts before a time when the topic had no reader: it would put back versions
/// whose successors the log lacks.
pub(super) async fn start(
    core: &Core,
    subscription: &Subscription,
    since: Since,
) -> Result<Start, StoreError> {
    let asked = core.log.cursor_at(Some(since)).await?;
    // It began that early, and was told of the gap.
    if let Some(Shortfall::NotCollected { .. }) = subscription.shortfall.as_deref() {
        return Ok(Start {
            after: asked,
            asked,
        });
    }
    let topic = &subscription.terms.topic;
    let after = match not_collected(core, topic, since, asked).await? {
        Some(Shortfall::NotCollected { gap: Some(gap), .. }) => gap.last,
        _ => asked,
    };
    Ok(Start { after, asked })
}

impl ReplayPlan {
    pub(super) async fn of(
        core: &Core,
        subscription: &Subscription,
        start: Start,
        span: Span,
    ) -> Result<Self, StoreError> {
        let through = span.through.min(subscription.waiting_after());
        let after = span.after.min(through);
        let due = waiting::in_span(core, subscription, Span { after, through }).await?;
        let from = due.first.map(|event| event.received_at);
        let selector = Selector::of(&subscription.terms.topic);
        let lost = core.log.lost_after(&selector, after).await?;
        Ok(Self {
            after,
            through,
            events: due.events.events,
            events_capped: due.events.is_capped,
            from,
            before_subscription: from.is_some_and(|from| from < subscription.created_at),
            gap: lost.and_then(|it| Gap::between(it.first.previous(), it.last.min(through))),
            starts_later: start.asked < start.after,
        })
    }

    pub fn count(&self) -> EventCount {
        EventCount {
            events: self.events,
            is_capped: self.events_capped,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.events == 0 && !self.events_capped
    }

    /// A clause.
    pub fn describe(&self) -> String {
        let mut text = format!("it sends {} event(s) again", self.count());
        if self.is_empty() {
            text =
                "it sends nothing again, since the log has no event that was delivered after that"
                    .to_owned();
        }
        if let Some(from) = self.from {
            text.push_str(&format!(", from {}", from.readable()));
        }
        if self.before_subscription {
            text.push_str("; some are from before the subscription began");
        }
        if self.starts_later {
            text.push_str("; it goes no further back, since the topic had no reader before");
        }
        if let Some(gap) = self.gap {
            text.push_str(&format!("; those among positions {gap} have been trimmed"));
        }
        text
    }
}
