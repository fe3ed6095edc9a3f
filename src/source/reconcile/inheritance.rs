//! Takes over a topic from format 1, which had no ledger and swept each topic by itself.
//!
//! Such a topic starts where its next sweep would have. What the log has from then on goes into the
//! ledger, and the rest is fetched once, so that an upgrade neither loses nor repeats anything.

use std::collections::HashMap;
use std::time::Duration;

use super::context::Context;
use super::query::Query;
use super::ranges::IdRanges;
use super::start::{Extent, Start};
use crate::log::{ReadLimit, Selector};
use crate::model::ledger::{Entry, EntryKey, Known};
use crate::model::sensorthings::Entity;
use crate::store::retry_transient;
use crate::store::topics::TopicRow;

const EVENTS_AT_ONCE: ReadLimit = ReadLimit::events(1000);

pub fn is_heir(row: &TopicRow) -> bool {
    !row.backfill.marks.is_empty()
}

/// `None` for a topic that format 1 did not repair.
pub async fn start(context: &Context, query: &Query, row: &TopicRow) -> Option<Start> {
    let first = row.backfill.marks.first()?;
    let last = row.backfill.marks.last()?;
    let log = &context.core.log;
    let mut reader = log.reader(Selector::of(&row.topic));
    let mut cursor = first.position;
    let mut highest_id = first.highest_id;
    loop {
        let page = match reader.read_after(cursor, EVENTS_AT_ONCE).await {
            Ok(page) if page.scanned == cursor => break,
            Ok(page) => page,
            Err(_) => {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        // The latest sweep is all there is to go by once retention has trimmed the log.
        if page.gap.is_some() {
            highest_id = last.highest_id;
        }
        let mut entries = HashMap::new();
        for event in &page.events {
            if let Some(entity) = Entity::parse(query.path.version(), &event.payload)
                && let Some(id) = entity.id()
            {
                let key = EntryKey {
                    query: query.id,
                    entity: id,
                    topic_hash: row.topic.hash64(),
                };
                let entry = Entry {
                    key: key.clone(),
                    known: Known::Logged(entity.digests(query.set())),
                    phenomenon_time: entity.phenomenon_time(),
                    stream: query.stream_of(&entity),
                    seen_at: event.received_at.max(row.created_at),
                };
                entries.insert(key, entry);
            }
        }
        let entries: Vec<_> = entries.into_values().collect();
        retry_transient("writing the ledger", || log.ledger().note(&entries)).await;
        cursor = page.scanned;
    }
    Some(Start {
        at: row.created_at,
        highest_id: Some(highest_id),
        holes: IdRanges::default(),
        noted: Extent::Unknown,
    })
}
