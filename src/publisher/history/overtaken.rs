//! Retention trims bytes, not facts: before it takes events that a subscription has yet to get, this
//! notes which entities they were about. The subscription then gets those from the publisher.

use std::collections::HashMap;

use crate::core::Core;
use crate::log::{ReadLimit, Selector};
use crate::model::change::Change;
use crate::model::event::{Event, Gap, GapCause, Origin, Page, Position};
use crate::model::history::Joined;
use crate::model::reference::Reference;
use crate::model::sensorthings::{Entity, EntityId, Version};
use crate::model::subscription::Options;
use crate::model::topic::TopicKey;
use crate::store;
use crate::store::overtaken::{ChangedEntity, Noted};

const EVENTS_AT_ONCE: usize = 2000;
const TOPICS_AT_ONCE: usize = 1000;
/// Of all topics together. Each takes about a hundred bytes.
const MOST_ENTITIES: usize = 10_000_000;

/// The version whose names its events have, if the publisher can give their entities again.
fn version_if_followed(core: &Core, topic: &TopicKey) -> Option<Version> {
    let publisher = core
        .settings
        .publishers
        .behind(topic)
        .filter(|it| it.backfill)?;
    if let Some((_, feed)) = core.feed_of(topic) {
        return feed.is_plain().then_some(Version::V1_1);
    }
    let (placement, _) = publisher.place(topic).ok()?;
    placement
        .opacity
        .is_none()
        .then(|| placement.of_view.version())
}

/// What is noted of a topic's events, if that reaches up to the last that retention has dropped.
pub async fn noted_through(
    core: &Core,
    topic: &TopicKey,
    dropped: Position,
) -> store::Result<Option<Noted>> {
    if version_if_followed(core, topic).is_none() {
        return Ok(None);
    }
    let noted = core.store.overtaken().noted(topic).await?;
    Ok(noted.filter(|it| it.through >= dropped && it.after < dropped))
}

/// The last position up to which retention has taken a topic's events for good, or the start.
pub async fn lost_through(core: &Core, topic: &TopicKey) -> store::Result<Position> {
    let dropped = core.log.dropped(&Selector::of(topic)).await?;
    let noted = noted_through(core, topic, dropped).await?;
    Ok(noted.map_or(dropped, |it| it.after))
}

/// The part of a gap from retention that the publisher cannot make good.
pub fn remaining(gap: Gap, noted: Option<Noted>) -> Option<Gap> {
    Gap::between(gap.first.previous(), noted.map_or(gap.last, |it| it.after))
}

/// Call it before the log is trimmed through a position.
pub async fn note_before_trim(core: &Core, through: Position) -> store::Result<()> {
    let mut behind = core.store.progress().behind(Position::END).await?;
    behind.retain(|(topic, cursor)| *cursor < through || topic.is_feed());
    for some in behind.chunks(TOPICS_AT_ONCE) {
        let selectors: Vec<_> = some.iter().map(|(topic, _)| Selector::of(topic)).collect();
        let last_positions = core.log.last_positions(&Vec::from_iter(&selectors)).await?;
        for ((topic, cursor), last) in some.iter().zip(last_positions) {
            if let Some(version) = version_if_followed(core, topic).filter(|_| last > *cursor) {
                let through = last_affected(core, topic, *cursor, through).await?;
                note_topic(core, topic, version, *cursor, through).await?;
            }
        }
    }
    Ok(())
}

/// The last position whose event a trim takes from a topic. A feed's go with those that they refer to.
pub async fn last_affected(
    core: &Core,
    topic: &TopicKey,
    cursor: Position,
    trimmed: Position,
) -> store::Result<Position> {
    let mut last = trimmed;
    if !topic.is_feed() {
        return Ok(last);
    }
    let mut reader = core.log.reader(Selector::of(topic));
    let mut after = cursor.max(trimmed);
    loop {
        let page = reader
            .read_after(after, ReadLimit::events(EVENTS_AT_ONCE))
            .await?;
        let references = page
            .events
            .iter()
            .filter_map(|it| Some((it.position, Reference::of(it)?)));
        let (affected, later): (Vec<_>, Vec<_>) =
            references.partition(|(_, it)| it.observation <= trimmed);
        match affected.last() {
            Some((position, _)) => last = *position,
            None if !later.is_empty() || page.scanned == after => return Ok(last),
            None => {}
        }
        after = page.scanned;
    }
}

async fn note_topic(
    core: &Core,
    topic: &TopicKey,
    version: Version,
    cursor: Position,
    through: Position,
) -> store::Result<()> {
    let overtaken = core.store.overtaken();
    let known = overtaken
        .noted(topic)
        .await?
        .filter(|it| it.through >= cursor);
    let mut noted = known.unwrap_or(Noted {
        after: cursor,
        through: cursor,
        joined: Position::START,
    });
    let mut reader = core.reader(topic, &Options::default());
    core.log.wait_for(through).await;
    while noted.through < through {
        let page = reader
            .read_all_after(noted.through, ReadLimit::events(EVENTS_AT_ONCE))
            .await?;
        let is_at_head = page.scanned == noted.through;
        let mut page = page;
        page.keep(|event| event.position <= through);
        noted.through = if is_at_head {
            through
        } else {
            page.scanned.min(through)
        };
        let entities = entities_in(&page, version, &mut noted);
        overtaken.note(topic, noted, &entities).await?;
    }
    Ok(())
}

/// What cannot be noted ends what is.
fn entities_in(page: &Page, version: Version, noted: &mut Noted) -> Vec<ChangedEntity> {
    if let Some(gap) = page.gap.filter(|_| page.gap_cause != GapCause::Rewind) {
        noted.after = noted.after.max(gap.last);
    }
    let mut entities = HashMap::new();
    for event in &page.events {
        if Joined::of(event).is_some() {
            noted.joined = event.position;
            continue;
        }
        match Entity::parse(version, &event.payload).and_then(|entity| entity.id()) {
            Some(id) => add(&mut entities, id, event),
            None => noted.after = noted.after.max(event.position),
        }
    }
    entities.into_values().collect()
}

fn add(entities: &mut HashMap<EntityId, ChangedEntity>, id: EntityId, event: &Event) {
    let entity = entities.entry(id.clone()).or_insert(ChangedEntity {
        id,
        last: event.position,
        changed: Position::START,
        created: Position::START,
        unknown: Position::START,
        deletion: None,
    });
    entity.last = event.position;
    entity.deletion = event.is_delete().then(|| event.payload.clone());
    if event.origin != Origin::Membership {
        entity.changed = event.position;
    }
    match event.change {
        Some(Change::Create) => entity.created = event.position,
        None => entity.unknown = event.position,
        Some(_) => {}
    }
}

/// Forgets what no subscription needs any more. Beyond the limit, the topic with the most entities
/// is given up. Returns whether one was.
pub async fn prune(core: &Core) -> store::Result<bool> {
    let overtaken = core.store.overtaken();
    let all = overtaken.all_noted().await?;
    let cursors = core
        .store
        .progress()
        .oldest_cursors(all.iter().map(|(topic, _)| topic))
        .await?;
    let mut counts = Vec::new();
    for (topic, noted) in &all {
        let cursor = cursors.get(topic).copied().unwrap_or(Position::END);
        overtaken
            .forget_through(topic, cursor.max(noted.after))
            .await?;
        counts.push((
            overtaken.count_after(topic, cursor, MOST_ENTITIES).await?,
            topic,
        ));
    }
    let is_over_limit = counts.iter().map(|(count, _)| count).sum::<usize>() >= MOST_ENTITIES;
    if let Some((_, largest)) = counts.into_iter().max().filter(|_| is_over_limit) {
        overtaken.forget_through(largest, Position::END).await?;
    }
    Ok(is_over_limit)
}
