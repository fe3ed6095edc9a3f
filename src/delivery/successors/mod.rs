//! A set-aside event outlasts the log, so its retry would put an older version back for good. Before
//! retention takes a later version, the last one is therefore kept as that event's *successor*, and
//! follows its retry.

mod search;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use search::Search;

use super::machine::Unnamed;
use crate::core::Core;
use crate::log::reading::Reader;
use crate::log::{ReadLimit, Selector};
use crate::model::event::{Event, Page, Position, Since};
use crate::model::subscription::{Options, Subscription, SubscriptionId};
use crate::model::topic::TopicKey;
use crate::publisher::history::overtaken::last_affected;
use crate::sensorthings::odata::Path;
use crate::store;
use crate::store::successors::Earlier;

const EVENTS_AT_ONCE: usize = 2000;

pub(super) fn unnamed_events_of(core: &Core, topic: &TopicKey) -> Unnamed {
    let is_one_thing = match core.settings.publishers.of(topic) {
        Some(publisher) => {
            Path::of(&publisher.root, topic).is_some_and(|path| !path.is_collection())
        }
        None => !topic.is_hosted(),
    };
    match is_one_thing {
        true => Unnamed::Version,
        false => Unnamed::Occurrence,
    }
}

/// For each of a subscription's set-aside events, the position after which the log may have later
/// versions than its successor.
pub async fn compared_through(
    core: &Core,
    subscription: &Subscription,
    events: &[Earlier],
) -> store::Result<Vec<Position>> {
    let mut positions = Vec::new();
    let mut histories = BTreeMap::new();
    for event in events {
        let began_at = event.received_at;
        positions.push(match (event.compared_through, histories.get(&began_at)) {
            (Some(compared), _) => compared,
            _ if !event.position.is_in_history() => event.position,
            (None, Some(began)) => *began,
            (None, None) => {
                let began = core.log.cursor_at(Some(Since::Time(began_at))).await?;
                let latest = subscription.progress.history.as_ref();
                let began = latest.map_or(began, |it| it.live_after.min(began));
                *histories.entry(began_at).or_insert(began)
            }
        });
    }
    Ok(positions)
}

/// Call it before the log is trimmed through a position.
pub async fn keep_before_trim(core: &Core, trimmed: Position) -> store::Result<()> {
    let ids = core.store.successors().subscriptions().await?;
    let mut by_topic: HashMap<_, Vec<_>> = HashMap::new();
    for subscription in core.store.subscriptions().get_many(&ids).await? {
        let topic = subscription.terms.topic.clone();
        by_topic.entry(topic).or_default().push(subscription);
    }
    by_topic.retain(|topic, _| !topic.is_hosted());
    for (topic, subscriptions) in by_topic {
        let through = last_affected(core, &topic, Position::START, trimmed).await?;
        keep_for_topic(core, &topic, &subscriptions, through).await?;
    }
    Ok(())
}

/// The topic is read once for all its subscriptions, and as it is stored: a view may drop the ids.
async fn keep_for_topic(
    core: &Core,
    topic: &TopicKey,
    subscriptions: &[Subscription],
    through: Position,
) -> store::Result<()> {
    let successors = core.store.successors();
    let mut reader = core.reader(topic, &Options::default());
    let mut search = Search::new(topic, unnamed_events_of(core, topic));
    let dropped = core.log.dropped(&Selector::of(topic)).await?;
    for subscription in subscriptions {
        let events = successors.earlier_of(subscription.id).await?;
        let starts = compared_through(core, subscription, &events).await?;
        for (mut event, after) in events.into_iter().zip(starts) {
            // Its own event may be the last to go, and only that shows its subject.
            if after < dropped || after > through || event.compared_through == Some(through) {
                continue;
            }
            let is_new = event.compared_through.is_none() || event.position.is_in_history();
            if is_new && event.subject.is_none() {
                let whole = unviewed(core, &mut reader, &event).await?;
                event.subject = whole.and_then(|it| search.subject_of(&it));
            }
            search.add(event, after);
        }
    }
    let Some(mut cursor) = search.start() else {
        return Ok(());
    };
    let views = Views::of(core, subscriptions);
    core.log.wait_for(through).await;
    while cursor < through {
        let limit = ReadLimit::events(EVENTS_AT_ONCE);
        let mut page = reader.read_all_after(cursor, limit).await?;
        if page.scanned == cursor {
            break;
        }
        cursor = page.scanned;
        page.keep(|event| event.position <= through);
        for (index, versions) in search.take(&page) {
            let earlier = search.earlier(index);
            if let Some(last) = views.last_shown(earlier.subscription, &versions).await? {
                successors.keep(earlier, &last).await?;
                search.note_successor(index, &last);
            }
        }
    }
    successors.note_compared(&search.settled(), through).await
}

/// As the log has it, or else as it was set aside.
async fn unviewed(
    core: &Core,
    reader: &mut Reader,
    event: &Earlier,
) -> store::Result<Option<Arc<Event>>> {
    if !event.position.is_in_history() {
        let before = event.position.previous();
        let page = reader.read_all_after(before, ReadLimit::events(1)).await?;
        let stored = page.events.first();
        if let Some(stored) = stored.filter(|it| it.position == event.position) {
            return Ok(Some(Arc::clone(stored)));
        }
    }
    let set_aside = core.store.set_aside();
    let copy = set_aside.get(event.subscription, event.position).await?;
    Ok(copy.map(Arc::new))
}

struct Views<'c> {
    core: &'c Core,
    readers: HashMap<SubscriptionId, Reader>,
}

impl<'c> Views<'c> {
    fn of(core: &'c Core, subscriptions: &[Subscription]) -> Self {
        let readers = subscriptions.iter().map(|it| (it.id, core.reader_for(it)));
        Self {
            core,
            readers: readers.collect(),
        }
    }

    /// The last of the events that a subscription takes, as its callback gets it.
    async fn last_shown(
        &self,
        id: SubscriptionId,
        events: &[Arc<Event>],
    ) -> store::Result<Option<Arc<Event>>> {
        for event in events.iter().rev() {
            let page = Page::of(vec![Arc::clone(event)], event.position);
            let before = event.position.previous();
            let mut page = self.readers[&id]
                .pick(page, before, ReadLimit::events(1))
                .await?;
            page.keep(|event| self.core.settings.allows_in_webhooks(event));
            if let Some(shown) = page.events.pop() {
                return Ok(Some(shown));
            }
        }
        Ok(None)
    }
}
