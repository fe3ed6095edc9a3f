//! What the reconciler has checked, as any node can read it from the store.

use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::progress::{Compared, PublisherProgress, QueryProgress, ServedBy, Summary};
use super::query::{Placement, Unfollowable};
use super::start::Start;
use crate::core::Core;
use crate::feed::Header;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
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
    /// For a feed: the topic that it reads.
    pub source: Option<TopicKey>,
    /// For a feed: why it is held up, or out of date.
    pub obstacle: Option<String>,
}

/// The stored progress of publishers and queries, by the id of its row.
pub struct StoredProgress(pub HashMap<i64, String>);

impl StoredProgress {
    /// What cannot be read counts as absent, and is written anew.
    pub fn get<T: DeserializeOwned>(&self, id: i64) -> Option<T> {
        serde_json::from_str(self.0.get(&id)?).ok()
    }

    pub fn of_publisher(&self, publisher: &Publisher) -> PublisherProgress {
        let id = PublisherProgress::row_id(&publisher.root);
        self.get(id).unwrap_or_default()
    }
}

pub fn stored_start(row: &TopicRow) -> Option<Start> {
    serde_json::from_str(row.start.as_ref()?).ok()
}

pub fn place(publisher: &Publisher, topic: &TopicKey) -> Result<Placement, Unfollowable> {
    if !publisher.backfill {
        return Err(Unfollowable::TurnedOff);
    }
    Placement::of(publisher, topic)
}

pub async fn summaries(core: &Core) -> store::Result<Vec<Summary>> {
    let publishers = core.settings.publishers.iter();
    let ids = publishers
        .clone()
        .map(|it| PublisherProgress::row_id(&it.root));
    let stored = StoredProgress(core.store.following().get(ids.collect()).await?);
    Ok(publishers
        .map(|it| stored.of_publisher(it).summary)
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
        source: source.map(|row| row.topic),
        ..coverage
    }))
}

async fn of_publishers_topics(core: &Core, rows: &[TopicRow]) -> store::Result<Vec<Coverage>> {
    let publishers = &core.settings.publishers;
    let mut ids = Vec::new();
    for row in rows {
        if let Some(publisher) = publishers.of(&row.topic)
            && let Ok(placement) = place(publisher, &row.topic)
        {
            ids.push(PublisherProgress::row_id(&publisher.root));
            ids.push(placement.query.id.0);
        }
    }
    ids.sort_unstable();
    ids.dedup();
    let stored = StoredProgress(core.store.following().get(ids).await?);
    let of_publisher = publishers.iter().map(|it| (it.id, stored.of_publisher(it)));
    let of_publisher: HashMap<_, _> = of_publisher.collect();
    let coverage = rows.iter().map(|row| match publishers.of(&row.topic) {
        Some(publisher) => of_topic(publisher, row, &of_publisher[&publisher.id], &stored),
        None => Coverage::default(),
    });
    Ok(coverage.collect())
}

fn of_topic(
    publisher: &Publisher,
    row: &TopicRow,
    of_publisher: &PublisherProgress,
    stored: &StoredProgress,
) -> Coverage {
    let mut coverage = Coverage {
        served_by: match publisher.kind {
            PublisherKind::Mqtt => Some(ServedBy::Mqtt),
            PublisherKind::Poll => Some(ServedBy::Polling),
            PublisherKind::Ping => None,
        },
        ..Coverage::default()
    };
    let query = match place(publisher, &row.topic) {
        Ok(placement) => placement.query,
        Err(reason) => {
            coverage.limitation = Some(reason.to_string());
            return coverage;
        }
    };
    let Some(progress) = stored.get::<QueryProgress>(query.id.0) else {
        return coverage;
    };
    coverage.served_by = Some(progress.served_by);
    let problem = of_publisher.problem(&query, &progress);
    coverage.limitation = problem.map(|problem| problem.reason.clone());
    coverage.is_held_up = problem.is_some_and(|problem| !problem.is_permanent);
    if let Some(start) = stored_start(row) {
        let checked_through = of_publisher.checked_through(&query, &progress);
        coverage.checked_through = checked_through.max(Some(start.at));
        coverage.compared = progress.compared.filter(|it| it.at >= start.at);
    }
    coverage
}
