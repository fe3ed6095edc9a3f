//! Dropping a segment: archiving what is to be kept, marking what each topic loses, and giving the
//! space back.
//!
//! The marks are committed together with the removal of their events. Marked earlier, a trim that
//! a backup holds up would report a gap that has not happened. Marked later, it could hide one.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::cut::shorten;
use super::postings::{UNKNOWN_TOPIC, topic_id};
use super::segments::Segment;
use super::{GIVE_WAY, ROW_BYTES, Tables};
use crate::log::block::Topic;
use crate::log::selector::Span;
use crate::model::event::Position;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::Result;
use crate::store::lane::Transaction;
use crate::store::sql::{Rows, Sql, sql, values};

const OLD_EVENTS_AT_ONCE: usize = 5000;
const ARCHIVE_AT_ONCE: usize = 1000;
/// Of what is stored. Short transactions leave SQLite's one writer free for appends.
const STEP_BYTES: usize = 1 << 20;
/// What one step packs or deletes, and what one gives back, on a disk that is nearly full.
pub(super) const SMALL_STEP_BYTES: usize = 128 << 10;
const SMALL_STEP_PAGES: usize = 48;

/// Whether the operator archives all of a topic's events.
pub type IsArchived<'f> = &'f (dyn Fn(&TopicKey) -> bool + Sync);

/// An event that is about to leave the log.
struct Leaving {
    position: Position,
    topic_id: i64,
    /// Set for an old one that was sent for the archive. A later one has been there since its commit.
    is_flagged: bool,
}

/// The last positions of one topic.
#[derive(Clone, Copy, Default)]
struct Fate {
    dropped: Position,
    archived: Position,
}

/// By the ids of their topics.
type Fates = HashMap<i64, Fate>;

/// The way through one segment.
struct Walk<'w> {
    rest: Span,
    step_bytes: usize,
    is_archived: IsArchived<'w>,
    /// What that has said, by the ids of the topics.
    archives_all: HashMap<i64, bool>,
    fates: Fates,
}

impl<'w> Walk<'w> {
    fn through(span: Span, is_archived: IsArchived<'w>) -> Self {
        Self {
            rest: span,
            step_bytes: STEP_BYTES,
            is_archived,
            archives_all: HashMap::from([(UNKNOWN_TOPIC, false)]),
            fates: Fates::new(),
        }
    }
}

impl Tables<'_> {
    /// The segment must be packed and indexed. It is safe to repeat after a failure at any point.
    pub async fn drop_segment(self, segment: &Segment, is_archived: IsArchived<'_>) -> Result<()> {
        let walk = Walk::through(segment.span, is_archived);
        if self.store.is_shared() {
            self.drop_partitions(segment, walk).await
        } else {
            self.delete_rows(segment, walk, forget_segment(segment))
                .await
        }
    }

    /// The same for its events up to the end of one of its blocks.
    pub async fn cut_segment(
        self,
        segment: &Segment,
        through: Position,
        is_archived: IsArchived<'_>,
    ) -> Result<()> {
        let walk = Walk::through(segment.span.until(through), is_archived);
        let last = self.next_end(through.previous()).await?;
        let before = last.map_or(segment.opened_at, |(_, at)| {
            at.plus(Duration::from_millis(1))
        });
        let shorten = shorten(segment, through, before);
        if !self.store.is_shared() {
            return self.delete_rows(segment, walk, shorten).await;
        }
        self.delete_from_partitions(segment, walk, shorten).await?;
        self.cache.has_dead_front.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn delete_from_partitions(
        self,
        segment: &Segment,
        mut walk: Walk<'_>,
        conclusion: Sql,
    ) -> Result<()> {
        while walk.rest.len() > 0 {
            self.archive_next(&mut walk).await?;
        }
        let (id, through) = (segment.id, walk.rest.through);
        let lane = &self.store.lanes.upkeep;
        let mut deletes = vec![
            format!("DELETE FROM hub_blocks WHERE segment = {id} AND last_position <= $1"),
            format!("DELETE FROM hub_postings WHERE segment = {id} AND last_position <= $1"),
        ];
        if segment.span.after < self.old_through().await? {
            // It has no key, so a publication would refuse the delete.
            let identify = format!("ALTER TABLE IF EXISTS hub_events_{id} REPLICA IDENTITY FULL");
            self.change_tables(&identify).await?;
            deletes.push(format!(
                "DELETE FROM hub_old_events WHERE segment = {id} AND position <= $1"
            ));
        }
        let mut transaction = lane.begin().await?;
        for delete in deletes {
            transaction.run(sql(delete).bind(through)).await?;
        }
        transaction.run(conclusion).await?;
        mark(&mut transaction, &walk.fates).await?;
        transaction.commit().await
    }

    async fn drop_partitions(self, segment: &Segment, mut walk: Walk<'_>) -> Result<()> {
        // Readers look in the archive only once the marks say so.
        while walk.rest.len() > 0 {
            self.archive_next(&mut walk).await?;
        }
        let mut transaction = self.store.lanes.upkeep.begin().await?;
        mark(&mut transaction, &walk.fates).await?;
        transaction.run(forget_segment(segment)).await?;
        // Last, since readers wait from here until the commit.
        let id = segment.id;
        let drop = format!(
            "{GIVE_WAY}; DROP TABLE IF EXISTS hub_events_{id}, hub_blocks_{id}, hub_postings_{id}"
        );
        transaction.script(&drop).await?;
        transaction.commit().await?;
        self.cache.has_dead_front.store(false, Ordering::Relaxed);
        Ok(())
    }

    async fn delete_rows(
        self,
        segment: &Segment,
        mut walk: Walk<'_>,
        conclusion: Sql,
    ) -> Result<()> {
        // Archiving and vacuuming can each write the segment's size to the WAL and to the file.
        let disk = self.store.disk();
        if disk.is_none_or(|disk| disk.has_room_for(4 * segment.bytes)) {
            while walk.rest.len() > 0 {
                let mut transaction = self.begin_deleting(&mut walk).await?;
                transaction.script("PRAGMA incremental_vacuum").await?;
                transaction.commit().await?;
            }
        } else {
            self.delete_in_little_room(walk).await?;
        }
        self.store.lanes.upkeep.execute(conclusion).await?;
        self.shrink_file().await
    }

    /// Takes small steps, with a checkpoint after each, so that the WAL uses the same room again.
    async fn delete_in_little_room(self, mut walk: Walk<'_>) -> Result<()> {
        let lane = &self.store.lanes.upkeep;
        walk.step_bytes = SMALL_STEP_BYTES;
        while walk.rest.len() > 0 {
            self.begin_deleting(&mut walk).await?.commit().await?;
            self.shrink_file().await?;
        }
        let free_pages = lane.run(sql("PRAGMA freelist_count")).await?;
        let free_pages = free_pages.one()?.count("freelist_count")?;
        for _ in 0..free_pages.div_ceil(SMALL_STEP_PAGES) {
            let mut transaction = lane.begin().await?;
            transaction
                .script(&format!("PRAGMA incremental_vacuum({SMALL_STEP_PAGES})"))
                .await?;
            transaction.commit().await?;
            self.shrink_file().await?;
        }
        Ok(())
    }

    /// Archives, marks and deletes the next events, and leaves the commit to the caller.
    async fn begin_deleting(&self, walk: &mut Walk<'_>) -> Result<Transaction<'_>> {
        self.archive_next(walk).await?;
        let fates = std::mem::take(&mut walk.fates);
        let mut transaction = self.store.lanes.upkeep.begin().await?;
        mark(&mut transaction, &fates).await?;
        for delete in [
            sql("DELETE FROM hub_old_events WHERE position <= $1"),
            sql("DELETE FROM hub_blocks WHERE last_position <= $1"),
            sql("DELETE FROM hub_postings WHERE topic_id IN ({rows}) AND last_position <= $1")
                .column(fates.into_keys()),
        ] {
            transaction.run(delete.bind(walk.rest.after)).await?;
        }
        Ok(transaction)
    }

    /// Archives what is to be kept of the next events, and notes their fates.
    async fn archive_next(self, walk: &mut Walk<'_>) -> Result<()> {
        let lane = self.long_read_lane();
        let (leaving, through) = self.next_leaving(walk).await?;
        let ids: HashSet<_> = leaving.iter().map(|event| event.topic_id).collect();
        let unknown = ids
            .into_iter()
            .filter(|id| !walk.archives_all.contains_key(id));
        let unknown: Vec<_> = unknown.collect();
        let topics: Vec<_> = unknown.iter().copied().map(Topic::Numbered).collect();
        let names = self.names(&topics, lane).await?;
        for (id, topic) in unknown.into_iter().zip(&topics) {
            let archives_all = names.of(topic).is_some_and(walk.is_archived);
            walk.archives_all.insert(id, archives_all);
        }

        let kept = leaving
            .iter()
            .filter(|it| it.is_flagged || walk.archives_all[&it.topic_id]);
        let kept: Vec<_> = kept.map(|event| event.position).collect();
        let mut rest = &kept[..];
        while !rest.is_empty() {
            let some = &rest[..rest.len().min(ARCHIVE_AT_ONCE)];
            let page = self.page_at(some, lane).await?;
            rest = &rest[rest.partition_point(|it| *it <= page.scanned)..];
            let events: Vec<_> = page.events.iter().map(|it| (it.position, &**it)).collect();
            let mut transaction = self.store.lanes.upkeep.begin().await?;
            self.add_to_archive(&mut transaction, &events).await?;
            transaction.commit().await?;
        }

        let find = sql("SELECT position FROM hub_archive WHERE position > $1 AND position <= $2");
        let rows = lane.run(find.bind(walk.rest.after).bind(through)).await?;
        let archived = HashSet::<_>::from_iter(rows.each(|row| row.position("position"))?);
        for event in leaving {
            let fate = walk.fates.entry(event.topic_id).or_default();
            if archived.contains(&event.position) {
                fate.archived = event.position;
            } else {
                fate.dropped = event.position;
            }
        }
        walk.rest.after = through;
        Ok(())
    }

    /// The events of one step, and how far that goes.
    async fn next_leaving(self, walk: &Walk<'_>) -> Result<(Vec<Leaving>, Position)> {
        let lane = self.long_read_lane();
        let mut leaving = Vec::new();
        let mut bytes = 0;
        let old = walk.rest.until(self.old_through().await?);
        if old.len() > 0 {
            let list = sql(format!(
                "SELECT position, topic_id, archive, length(payload) + CAST(0 AS BIGINT) AS bytes
                 FROM hub_old_events WHERE position > $1 AND position <= $2
                 ORDER BY position LIMIT {OLD_EVENTS_AT_ONCE}"
            ));
            for row in lane.run(list.bind(old.after).bind(old.through)).await? {
                leaving.push(Leaving {
                    position: row.position("position")?,
                    topic_id: row.get("topic_id")?,
                    is_flagged: row.get("archive")?,
                });
                bytes += ROW_BYTES + row.count("bytes")?;
                if bytes >= walk.step_bytes {
                    break;
                }
            }
            let through = leaving.last().map_or(old.through, |last| last.position);
            return Ok((leaving, through));
        }
        let (blocks, through) = self.outlines(walk.rest, lane).await?;
        for block in blocks {
            leaving.extend(block.topics().map(|(position, topic)| Leaving {
                position,
                topic_id: topic_id(topic),
                is_flagged: false,
            }));
            bytes += block.stored_bytes;
            if bytes >= walk.step_bytes {
                return Ok((leaving, block.span.through));
            }
        }
        Ok((leaving, through))
    }

    /// The file shrinks only with a whole checkpoint, and a reader cuts one short. Should readers
    /// outlast these tries, SQLite's own next checkpoint does it.
    pub(super) async fn shrink_file(self) -> Result<()> {
        for _ in 0..20 {
            let checkpoint = sql("PRAGMA wal_checkpoint(PASSIVE)");
            let rows = self.store.lanes.upkeep.run(checkpoint).await?;
            let row = rows.one()?;
            if row.count("busy")? == 0 && row.count("checkpointed")? == row.count("log")? {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

async fn mark(transaction: &mut Transaction<'_>, fates: &Fates) -> Result<()> {
    let rows = fates.iter();
    let rows = rows.map(|(id, fate)| values![*id, fate.dropped, fate.archived]);
    let mark = sql("WITH fates (topic_id, dropped, archived) AS ({rows})
         UPDATE hub_log_topics SET
             dropped_through =
                 CASE WHEN dropped > dropped_through THEN dropped ELSE dropped_through END,
             archived_through =
                 CASE WHEN archived > archived_through THEN archived ELSE archived_through END,
             trimmed_at = $1
         FROM fates WHERE id = topic_id");
    transaction
        .run(mark.bind(Timestamp::now()).rows(rows))
        .await?;
    if let Some(unknown) = fates.get(&UNKNOWN_TOPIC) {
        let mark_all =
            sql("UPDATE hub_log_topics SET dropped_through = $1 WHERE dropped_through < $1");
        transaction.run(mark_all.bind(unknown.dropped)).await?;
    }
    Ok(())
}

fn forget_segment(segment: &Segment) -> Sql {
    sql("DELETE FROM hub_segments WHERE id = $1").bind(segment.id)
}
