//! The events of a span that a subscription is due, which its filter and its `hub.changes` decide.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::core::Core;
use crate::log::{ReadLimit, Span};
use crate::model::change::Change;
use crate::model::event::{Event, Position};
use crate::model::subscription::Subscription;
use crate::service::count::EventCount;
use crate::store::StoreError;

const EVENTS_AT_ONCE: usize = 256;
/// Without a filter, more events than this are counted in the index, deletes and all.
const MOST_READ_UNFILTERED: usize = 256;
const MOST_PAGES: usize = 400;
const READ_WITHIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Due {
    /// It is capped where time ran out.
    pub events: EventCount,
    /// As the callback gets it.
    pub first: Option<Arc<Event>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    First,
    End,
    /// Of those that may take the place of an earlier event.
    EndOfVersions,
}

/// The one that is being sent.
pub async fn first(
    core: &Core,
    subscription: &Subscription,
) -> Result<Option<Arc<Event>>, StoreError> {
    let span = Span {
        after: subscription.due_after(),
        through: core.log.head().await?,
    };
    let deadline = Instant::now() + READ_WITHIN;
    Ok(read(core, subscription, span, Until::First, deadline)
        .await?
        .first)
}

/// It reads every event, so the count is exact or capped.
pub async fn in_span(
    core: &Core,
    subscription: &Subscription,
    span: Span,
) -> Result<Due, StoreError> {
    read(
        core,
        subscription,
        span,
        Until::End,
        Instant::now() + READ_WITHIN,
    )
    .await
}

/// The most that can follow older versions again.
pub async fn later_versions(
    core: &Core,
    subscription: &Subscription,
    span: Span,
    deadline: Instant,
) -> Result<usize, StoreError> {
    let due = read(core, subscription, span, Until::EndOfVersions, deadline).await?;
    Ok(due.events.events)
}

/// `stored` is how many events its topic has in the span.
pub async fn count(
    core: &Core,
    subscription: &Subscription,
    span: Span,
    stored: EventCount,
    deadline: Instant,
) -> Result<Due, StoreError> {
    if stored.events == 0 {
        return Ok(Due::default());
    }
    if subscription.terms.options.has_filter() {
        return read(core, subscription, span, Until::End, deadline).await;
    }
    let until = if stored.events > MOST_READ_UNFILTERED {
        Until::First
    } else {
        Until::End
    };
    let mut due = read(core, subscription, span, until, deadline).await?;
    if due.events.is_capped {
        due.events = stored;
    }
    Ok(due)
}

async fn read(
    core: &Core,
    subscription: &Subscription,
    span: Span,
    until: Until,
    deadline: Instant,
) -> Result<Due, StoreError> {
    let mut due = Due::default();
    let mut reader = core.reader_for(subscription);
    let mut cursor: Position = span.after;
    let mut limit = ReadLimit::events(if until == Until::First {
        1
    } else {
        EVENTS_AT_ONCE
    });
    for _ in 0..MOST_PAGES {
        if cursor >= span.through || Instant::now() >= deadline {
            break;
        }
        let reading = async {
            core.log.wait_for(span.through).await;
            reader.read_after(cursor, limit).await
        };
        let Ok(page) = timeout_at(deadline, reading).await else {
            break;
        };
        let mut page = page?;
        cursor = if page.scanned == cursor {
            span.through
        } else {
            page.scanned
        };
        page.keep(|event| {
            event.position <= span.through && core.settings.allows_in_webhooks(event)
        });
        if until == Until::EndOfVersions {
            page.keep(|event| event.change != Some(Change::Create) && !event.topic.is_hosted());
        }
        due.events.events += page.events.len();
        due.first = due.first.or(page.events.into_iter().next());
        if until == Until::First && due.first.is_some() {
            break;
        }
        limit = ReadLimit::events(EVENTS_AT_ONCE);
    }
    due.events.is_capped = cursor < span.through;
    Ok(due)
}
