//! The events that a trace is about.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::TraceError;
use crate::core::Core;
use crate::log::ReadLimit;
use crate::model::custom::CustomEvent;
use crate::model::event::{Event, EventId, Position};
use crate::model::key::KeyId;
use crate::model::sensorthings::{Entity, Version};
use crate::model::subscription::{Options, Subscription};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::sensorthings::feed::Layout;
use crate::sensorthings::feed::notice::Notice;
use crate::sensorthings::odata::Path;
use crate::settings::Publisher;
use crate::store::StoreError;

/// The search for feeds' events is long, so it is made for an Observation's latest versions only.
const VERSIONS_IN_FEEDS: usize = 5;
/// The ledger has room for the positions of at least this many.
const VERSIONS_IN_LEDGER: usize = 20;
const MOST_BATCH_SUBSCRIPTIONS: usize = 1000;
const MOST_PAGES_FOR_BATCH: usize = 8;
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

pub struct Found {
    pub events: Vec<Event>,
    /// Whether the entity may have versions, or events in feeds, that were not looked for.
    pub is_truncated: bool,
}

impl From<Vec<Event>> for Found {
    fn from(events: Vec<Event>) -> Self {
        Self {
            events,
            is_truncated: false,
        }
    }
}

/// `name` is a URL, or such as `Observations(7)`, which is then looked for at every publisher.
pub async fn of_entity(core: &Core, name: &str) -> Result<Found, TraceError> {
    let mut publishers = Vec::from_iter(core.settings.publishers.iter());
    publishers.retain(|it| it.is_sensorthings);
    if name.contains("://") || publishers.is_empty() {
        return at_url(core, name).await;
    }
    let mut all = Found::from(Vec::new());
    for publisher in publishers {
        let found = at_url(
            core,
            &format!(
                "{}/{}/{name}",
                publisher.public_root,
                Version::V1_1.as_str()
            ),
        )
        .await?;
        all.events.extend(found.events);
        all.is_truncated |= found.is_truncated;
    }
    all.events.sort_by_key(|event| event.position);
    Ok(all)
}

/// Whether it is on the topic that the hub reads for its feeds.
pub fn is_for_feeds(core: &Core, event: &Event) -> bool {
    locate(core, &event.topic).is_some_and(|(_, topic)| Layout::is_source(&topic))
}

/// Such as `Observations(7)`.
pub async fn entity_of(core: &Core, event: Arc<Event>) -> Result<Option<String>, StoreError> {
    let (set, version) = match locate(core, &event.topic) {
        Some((_, path)) => (path.last().name.clone(), path.version()),
        None if event.topic.is_feed() => ("Observations".to_owned(), Version::V1_1),
        None => return Ok(None),
    };
    let reader = core.reader(&event.topic, &Options::default());
    let whole = reader.whole(event).await?;
    let id = whole.and_then(|it| {
        let own = Entity::parse(version, &it.payload)?.id();
        own.or_else(|| Notice::observation_in(&it.payload).filter(|_| it.topic.is_feed()))
    });
    Ok(id.map(|id| format!("{set}({id})")))
}

async fn at_url(core: &Core, url: &str) -> Result<Found, TraceError> {
    let settings = &core.settings;
    let publisher = settings.publishers.iter().find(|it| it.is_sensorthings);
    let root = &publisher.ok_or(TraceError::NoEntities)?.public_root;
    let not_an_entity = || TraceError::NotAnEntity {
        example: format!("{root}/"),
    };
    let entity = settings.key_of(url).map_err(|_| not_an_entity())?;
    let (publisher, path) = locate(core, &entity).ok_or_else(not_an_entity)?;
    let id = path.last().id.as_ref().ok_or_else(not_an_entity)?;

    let search = core.log.search();
    let mut events = search.at(&search.of_entity(id).await?).await?;
    events.retain(|event| {
        locate(core, &event.topic).is_some_and(|(of, topic)| {
            of.id == publisher.id && topic.last().name == path.last().name
        })
    });
    let is_for_feeds = |event: &&Event| is_for_feeds(core, event);
    let is_truncated = events.len() >= VERSIONS_IN_LEDGER
        || events.iter().filter(is_for_feeds).count() > VERSIONS_IN_FEEDS;
    let names_it = |event: &Event| {
        let is_of_publisher = || {
            settings
                .publishers
                .behind(&event.topic)
                .is_some_and(|it| it.id == publisher.id)
        };
        let observation = if event.is_delete() {
            Entity::parse(Version::V1_1, &event.payload).and_then(|it| it.id())
        } else {
            Notice::observation_in(&event.payload)
        };
        observation.as_ref() == Some(id) && is_of_publisher()
    };
    let mut in_feeds = BTreeSet::new();
    for event in events
        .iter()
        .rev()
        .filter(is_for_feeds)
        .take(VERSIONS_IN_FEEDS)
    {
        in_feeds.extend(search.referring_to(event, names_it).await?);
    }
    events.extend(search.at(&Vec::from_iter(in_feeds)).await?);
    events.sort_by_key(|event| event.position);
    Ok(Found {
        events,
        is_truncated,
    })
}

fn locate<'c>(core: &'c Core, topic: &TopicKey) -> Option<(&'c Publisher, Path)> {
    let publisher = core.settings.publishers.of(topic)?;
    Some((publisher, publisher.path_of(topic)?))
}

/// A `Webhook-Id` is that of an event, of a batch, or of what a custom event made of an event.
pub async fn with_id(
    core: &Core,
    id: EventId,
    owner: Option<KeyId>,
) -> Result<Vec<Event>, StoreError> {
    let search = core.log.search();
    let horizon = core.log.ledger().horizon().await?;
    let in_log = horizon.minus(CLOCK_SKEW)..Timestamp::now().plus(CLOCK_SKEW);
    let names = core.store.custom_events().names().await?;
    let unsalted = names
        .iter()
        .map(|name| id.unsalted(CustomEvent::salt_of(name)));

    for candidate in [id].into_iter().chain(unsalted) {
        if !in_log.contains(&candidate.time()) {
            continue;
        }
        let mut events = search.at(&search.with_time_of(candidate).await?).await?;
        if let Some(index) = events.iter().position(|event| event.id == candidate) {
            return Ok(vec![events.swap_remove(index)]);
        }
        if let Some(batch) = find_batch(core, candidate, &events, owner).await? {
            return search.at(&batch).await;
        }
    }
    search.at(&search.without_time(id).await?).await
}

/// A batch has the time of its first event, so it begins with one of `firsts`.
async fn find_batch(
    core: &Core,
    id: EventId,
    firsts: &[Event],
    owner: Option<KeyId>,
) -> Result<Option<Vec<Position>>, StoreError> {
    let Some(earliest) = firsts.first() else {
        return Ok(None);
    };
    let topics: BTreeSet<_> = firsts
        .iter()
        .flat_map(|it| it.topic.with_ancestors())
        .collect();
    for topic in topics.into_iter().map(TopicKey::from_stored) {
        let subscriptions = core.store.subscriptions();
        let mut tried = HashSet::new();
        for subscription in subscriptions
            .first_to_topic(&topic, owner, MOST_BATCH_SUBSCRIPTIONS)
            .await?
        {
            let options = serde_json::json!(subscription.terms.options).to_string();
            let batch_size = core.settings.pace(&subscription.terms).batch_size;
            if batch_size == 1 || !tried.insert(options) {
                continue;
            }
            let wanted = firsts.len() + batch_size;
            let due = read_due(core, &subscription, earliest.position.previous(), wanted).await?;
            if let Some(batch) = run_with_id(&due, id) {
                return Ok(Some(batch.iter().map(|(position, _)| *position).collect()));
            }
        }
    }
    Ok(None)
}

async fn read_due(
    core: &Core,
    subscription: &Subscription,
    mut cursor: Position,
    wanted: usize,
) -> Result<Vec<(Position, EventId)>, StoreError> {
    let terms = &subscription.terms;
    let mut reader = core.reader(&terms.topic, &terms.options);
    let mut due = Vec::new();
    for _ in 0..MOST_PAGES_FOR_BATCH {
        let page = reader.read_after(cursor, ReadLimit::events(wanted)).await?;
        let sent = page
            .events
            .iter()
            .filter(|it| core.settings.allows_in_webhooks(it));
        due.extend(sent.map(|event| (event.position, event.id)));
        if due.len() >= wanted || page.scanned == cursor {
            break;
        }
        cursor = page.scanned;
    }
    Ok(due)
}

fn run_with_id(due: &[(Position, EventId)], id: EventId) -> Option<&[(Position, EventId)]> {
    let starts = (0..due.len()).filter(|start| due[*start].1.time() == id.time());
    for start in starts {
        let mut so_far = due[start].1;
        for end in start + 1..due.len() {
            so_far = so_far.joined_by(due[end].1);
            if so_far == id {
                return Some(&due[start..=end]);
            }
        }
    }
    None
}
