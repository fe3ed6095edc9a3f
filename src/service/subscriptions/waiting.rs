//! The events that a subscription has yet to get.

use std::sync::Arc;

use crate::core::Core;
use crate::log::ReadLimit;
use crate::model::event::Event;
use crate::model::subscription::Subscription;
use crate::store::StoreError;

const EVENTS_AT_ONCE: usize = 256;
/// A worker that is held up has stored a cursor just before the event at fault.
const MOST_PAGES: usize = 40;

/// The one that is being sent, as its callback gets it.
pub async fn first(
    core: &Core,
    subscription: &Subscription,
) -> Result<Option<Arc<Event>>, StoreError> {
    let terms = &subscription.terms;
    let mut reader = core.reader(&terms.topic, &terms.options);
    let mut cursor = subscription.waiting_after();
    for _ in 0..MOST_PAGES {
        let page = reader
            .read_after(cursor, ReadLimit::events(EVENTS_AT_ONCE))
            .await?;
        let mut events = page.events.into_iter();
        let first = events.find(|event| core.settings.allows_in_webhooks(event));
        if first.is_some() || page.scanned == cursor {
            return Ok(first);
        }
        cursor = page.scanned;
    }
    Ok(None)
}
