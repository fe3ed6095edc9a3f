//! What the follower has checked, as any node can read it from the store.

use super::records::{Records, Summary, compared, publishers_row};
use crate::core::Core;
use crate::model::doubt::Unjudged;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::feed_queries::Header;
use crate::sensorthings::follow::{
    Compared, Hold, Placement, Record, ServedBy, Start, Unfollowable,
};
use crate::settings::{Publisher, PublisherKind};
use crate::store;
use crate::store::topics::TopicRow;

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// `None` for a topic that is hosted or pinged.
    pub served_by: Option<ServedBy>,
    pub checked_through: Option<Timestamp>,
    pub compared: Option<Compared>,
    /// Why what the broker misses cannot be repaired, for now or for good.
    pub limitation: Option<String>,
    /// Whether that is only for now.
    pub is_held_up: bool,
    /// Why no deletes are sent.
    pub hold: Option<Hold>,
    /// For a feed: the topic that it reads.
    pub source: Option<TopicKey>,
    /// For a feed: why it is held up, or out of date.
    pub obstacle: Option<String>,
    /// For a feed.
    pub unjudged: Option<Unjudged>,
}

pub fn stored_start(row: &TopicRow) -> Option<Start> {
    serde_json::from_str(row.start.as_ref()?).ok()
}

fn place(publisher: &Publisher, topic: &TopicKey) -> Result<Placement, Unfollowable> {
    if !publisher.backfill {
        return Err(Unfollowable::TurnedOff);
    }
    Ok(publisher.place(topic)?.0)
}

pub async fn summaries(core: &Core) -> store::Result<Vec<Summary>> {
    let publishers = core.settings.publishers.iter();
    let ids = publishers.clone().map(|it| publishers_row(&it.root));
    let records = Records::of(core.store.following().get(ids.collect()).await?);
    let summary = |root| Some(records.of_publisher(root)?.summary.clone());
    Ok(publishers
        .map(|it| summary(&it.root).unwrap_or_default())
        .collect())
}

/// In the order of the rows.
pub async fn of_topics(core: &Core, rows: &[TopicRow]) -> store::Result<Vec<Coverage>> {
    let mut coverages = of_publishers_topics(core, rows).await?;
    for (row, coverage) in rows.iter().zip(&mut coverages) {
        if let Some(of_feed) = of_feed(core, &row.topic).await? {
            *coverage = of_feed;
        }
    }
    Ok(coverages)
}

/// `None` unless the topic is open.
pub async fn of_open_topic(core: &Core, topic: &TopicKey) -> store::Result<Option<Coverage>> {
    let row = core.store.topics().get(topic).await?;
    Ok(of_topics(core, row.as_slice()).await?.pop())
}

/// That of its source, as far as the feed has evaluated that.
async fn of_feed(core: &Core, topic: &TopicKey) -> store::Result<Option<Coverage>> {
    let Some((client, _)) = core.feed_of(topic) else {
        return Ok(None);
    };
    let Some(header) = Header::load(core, topic).await? else {
        return Ok(None);
    };
    let source = header.layout.source(&client.publisher.root);
    let source = core.store.topics().get(&source).await?;
    let of_source = of_publishers_topics(core, source.as_slice()).await?.pop();
    Ok(of_source.map(|coverage| Coverage {
        checked_through: header.checked_through,
        obstacle: header.problem,
        unjudged: Some(header.unjudged),
        source: source.map(|row| row.topic),
        ..coverage
    }))
}

async fn of_publishers_topics(core: &Core, rows: &[TopicRow]) -> store::Result<Vec<Coverage>> {
    let publishers = &core.settings.publishers;
    let placed = rows.iter().map(|row| {
        let publisher = publishers.of(&row.topic)?;
        Some((publisher, place(publisher, &row.topic)))
    });
    let placed: Vec<_> = placed.collect();
    let placements = placed
        .iter()
        .flatten()
        .filter_map(|(_, it)| it.as_ref().ok());
    let mut ids: Vec<_> = placements.map(|it| it.view.id.0).collect();
    ids.sort_unstable();
    ids.dedup();
    let records = Records::of(core.store.following().get(ids).await?);
    let coverage = rows.iter().zip(placed).map(|(row, placed)| {
        placed.map_or_else(Coverage::default, |(publisher, it)| {
            of_topic(publisher, row, it, &records)
        })
    });
    Ok(coverage.collect())
}

fn of_topic(
    publisher: &Publisher,
    row: &TopicRow,
    placement: Result<Placement, Unfollowable>,
    records: &Records,
) -> Coverage {
    let mut coverage = Coverage {
        served_by: match publisher.kind {
            PublisherKind::Mqtt => Some(ServedBy::Mqtt),
            PublisherKind::Poll => Some(ServedBy::Polling),
            PublisherKind::Ping => None,
        },
        ..Coverage::default()
    };
    let Placement { view, opacity, .. } = match placement {
        Ok(placement) => placement,
        Err(reason) => {
            coverage.limitation = Some(reason.to_string());
            return coverage;
        }
    };
    let record = match records.0.get(&view.id.0) {
        Some(Record::View(record)) => record,
        Some(Record::Opaque) => {
            coverage.limitation = opacity.map(|reason| reason.to_string());
            return coverage;
        }
        _ => return coverage,
    };
    coverage.served_by = Some(record.served_by);
    coverage.limitation = record
        .problem
        .as_ref()
        .map(|problem| problem.reason.clone());
    coverage.is_held_up = record.problem.as_ref().is_some_and(|it| !it.is_permanent);
    coverage.hold = record.hold;
    if let Some(start) = stored_start(row) {
        let checked = &record.progress.checked;
        let has_topic = checked
            .compared
            .as_ref()
            .is_some_and(|it| it.revision >= start.revision);
        coverage.checked_through = checked.through.max(Some(start.at));
        coverage.compared = compared(checked, view).filter(|_| has_topic);
    }
    coverage
}
