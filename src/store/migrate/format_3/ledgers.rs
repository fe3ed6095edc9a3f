//! Begins a ledger for each collection from what format 2 had made sure of.
//!
//! Format 2 kept what each topic had, and that stays. It also knew at which keys an entity that a
//! topic lacks is new: above its frontier, in its holes, and as far back as it had compared. A ledger
//! says the same with blocks that have been seen, and are empty. So what was stored during the
//! upgrade arrives, and nothing older does.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use super::{Conversion, ROWS_AT_ONCE};
use crate::model::sent::{CollectionId, QueryId};
use crate::model::time::Timestamp;
use crate::model::topic::Root;
use crate::sensorthings::follow::{
    Block, CollectionProgress, Key, KeyRange, KeyRanges, Keying, Placement, Record, ServedBy,
    Start, ViewProgress, ViewRecord, pack,
};
use crate::store::error::Result;
use crate::store::following::{self, FollowingRow, TopicStart, to_json};
use crate::store::sql::{Row, Rows, sql, values};

/// Beyond so many, the Observations between the holes count as new unless the topic has them.
const MOST_RANGES: usize = 10_000;

#[derive(Deserialize)]
struct OldStart {
    at: Timestamp,
    highest_id: Option<Key>,
    holes: KeyRanges,
    noted: Extent,
}

/// Within it, a topic's rows had all its entities.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Extent {
    Whole,
    FromId(Key),
    After(Timestamp),
    Unknown,
}

#[derive(Deserialize)]
struct OldPublisher {
    /// By version.
    frontiers: HashMap<String, Frontier>,
}

#[derive(Deserialize)]
struct Frontier {
    through: Key,
    holes: Vec<Ids>,
    is_text: bool,
}

#[derive(Deserialize)]
struct Ids {
    ids: KeyRange,
}

#[derive(Deserialize)]
struct OldQuery {
    served_by: ServedBy,
    owed: Option<Owed>,
    baseline: Option<Baseline>,
}

#[derive(Deserialize)]
struct Owed {
    ids: KeyRanges,
}

#[derive(Deserialize)]
struct Baseline {
    began: Timestamp,
    extent: Extent,
}

struct OldTopic {
    hash: i64,
    created_at: Timestamp,
    started_at: Timestamp,
    /// The ids at which a new Observation was still looked for.
    awaited: KeyRanges,
    extent: Extent,
}

struct OldCollection {
    root: Root,
    progress: CollectionProgress,
    views: BTreeMap<QueryId, ServedBy>,
    topics: Vec<OldTopic>,
}

/// The rows of format 2's reconciler, by their ids.
struct OldRows(HashMap<i64, String>);

impl OldRows {
    fn get<T: for<'de> Deserialize<'de>>(&self, id: i64) -> Option<T> {
        serde_json::from_str(self.0.get(&id)?).ok()
    }
}

pub async fn begin(conversion: &mut Conversion<'_, '_>) -> Result<()> {
    let rows = conversion
        .run(sql("DELETE FROM hub_following RETURNING id, progress"))
        .await?;
    let old = rows.each(|row| Ok((row.get("id")?, row.get("progress")?)))?;
    let old = OldRows(old.into_iter().collect());

    let mut collections = BTreeMap::new();
    let mut next = Some(i64::MIN);
    while let Some(first) = next.take() {
        let find = sql("SELECT topic_hash, topic, created_at, start FROM hub_topics
             WHERE start IS NOT NULL AND topic_hash >= $1 ORDER BY topic_hash LIMIT $2");
        for row in conversion.run(find.bind(first).bind(ROWS_AT_ONCE)).await? {
            add_topic(conversion, &old, &row, &mut collections)?;
            next = row.get::<i64>("topic_hash")?.checked_add(1);
        }
    }
    conversion
        .run(sql(
            "UPDATE hub_topics SET start = NULL WHERE start IS NOT NULL",
        ))
        .await?;
    for (id, collection) in collections {
        store(conversion, id, collection).await?;
    }
    Ok(())
}

/// A topic that is left out starts anew.
fn add_topic(
    conversion: &Conversion<'_, '_>,
    old: &OldRows,
    row: &Row,
    collections: &mut BTreeMap<CollectionId, OldCollection>,
) -> Result<()> {
    let topic = row.topic()?;
    let publisher = conversion.settings.publishers.of(&topic);
    let placed = publisher.and_then(|it| Some((it, it.place(&topic).ok()?)));
    let (Some((publisher, (placement, parent))), Ok(start)) =
        (placed, row.json::<OldStart>("start"))
    else {
        return Ok(());
    };
    let Placement {
        view,
        collection: spec,
        of_collection,
        ..
    } = placement;
    let query = old.get::<OldQuery>(view.id.0);
    let frontiers = old.get::<OldPublisher>(publisher.root.join("").hash64());
    let frontier =
        frontiers.and_then(|mut it| it.frontiers.remove(of_collection.version().as_str()));
    let frontier = frontier.filter(|it| spec.is_observations && !it.is_text);
    let baseline = query.as_ref().and_then(|it| it.baseline.as_ref());
    let extent = baseline
        .filter(|it| start.at <= it.began)
        .map_or(start.noted, |it| it.extent);

    let collection = collections.entry(spec.id).or_insert_with(|| OldCollection {
        root: publisher.root.clone(),
        progress: CollectionProgress::new(Timestamp::now()),
        views: BTreeMap::new(),
        topics: Vec::new(),
    });
    let progress = &mut collection.progress;
    progress.scope.include(parent.as_ref());
    progress.highest = progress
        .highest
        .max(start.highest_id)
        .max(frontier.as_ref().map(|it| it.through));
    if let Extent::After(_) = extent {
        progress.keying = Keying::Time;
    }
    let served_by = query.as_ref().map_or(ServedBy::Mqtt, |it| it.served_by);
    collection.views.insert(view.id, served_by);
    collection.topics.push(OldTopic {
        hash: row.get("topic_hash")?,
        created_at: row.time("created_at")?,
        started_at: start.at,
        awaited: awaited(&start, frontier.as_ref(), query.and_then(|it| it.owed)),
        extent,
    });
    Ok(())
}

fn above(key: Key) -> KeyRanges {
    key.checked_add(1).into_iter().map(KeyRange::from).collect()
}

fn awaited(start: &OldStart, frontier: Option<&Frontier>, owed: Option<Owed>) -> KeyRanges {
    let mut awaited = start.highest_id.map(above).unwrap_or_default();
    awaited.add_all(&start.holes);
    if let Some(frontier) = frontier {
        let mut handled = KeyRanges::from(KeyRange::through(frontier.through));
        handled.remove_all(&frontier.holes.iter().map(|hole| hole.ids).collect());
        handled.remove_all(&owed.map(|it| it.ids).unwrap_or_default());
        awaited.remove_all(&handled);
    }
    awaited
}

impl Extent {
    /// `None` if it has no keys.
    fn lowest(self) -> Option<Key> {
        match self {
            Self::Whole => Some(Key::MIN),
            Self::FromId(id) => Some(id),
            Self::After(time) => Some(time.0.div_euclid(1000) + 1),
            Self::Unknown => None,
        }
    }
}

impl OldTopic {
    /// Where an entity that it was not sent is new.
    fn open_keys(&self) -> KeyRanges {
        let mut keys = self.awaited.clone();
        keys.add_all(
            &self
                .extent
                .lowest()
                .into_iter()
                .map(KeyRange::from)
                .collect(),
        );
        keys
    }
}

/// What every topic has compared, and what any awaits.
fn seen_keys(topics: &[OldTopic]) -> KeyRanges {
    let lowest: Option<Vec<_>> = topics.iter().map(|it| it.extent.lowest()).collect();
    let compared_by_all = lowest.and_then(|all| all.into_iter().max());
    let mut seen: KeyRanges = compared_by_all.into_iter().map(KeyRange::from).collect();
    for topic in topics {
        seen.add_all(&topic.awaited);
    }
    seen.widen_to(MOST_RANGES);
    seen
}

async fn store(
    conversion: &mut Conversion<'_, '_>,
    id: CollectionId,
    old: OldCollection,
) -> Result<()> {
    let OldCollection {
        root,
        mut progress,
        views,
        topics,
    } = old;
    let seen = seen_keys(&topics);
    let Some(newest) = seen.ranges().last().filter(|it| it.last == Key::MAX) else {
        return Ok(());
    };
    progress.opened = progress.scope.level();
    progress.anchor = newest.first;
    // The poll has the newest range.
    progress.due.ids = seen.clone();
    progress.due.ids.remove(*newest);

    let blocks = seen.ranges().iter().map(|range| {
        let block = Block::new(*range, progress.opened, Vec::new());
        values![
            id.0,
            range.last,
            range.first,
            to_json(&block.summary),
            pack(&block.entries)
        ]
    });
    let insert =
        sql("INSERT INTO hub_ledger (collection, last_key, first_key, summary, entries) {rows}");
    conversion.run(insert.rows(blocks)).await?;

    for topics in topics.chunks(ROWS_AT_ONCE) {
        let starts = topics.iter().map(|topic| {
            let mut earlier_keys = seen.clone();
            earlier_keys.remove_all(&topic.open_keys());
            let start = Start {
                at: topic.started_at,
                ledger: progress.began_at,
                revision: 0,
                earlier_keys,
            };
            TopicStart {
                topic_hash: topic.hash,
                created_at: topic.created_at,
                start: to_json(&start),
            }
        });
        let set_starts = following::set_starts(&starts.collect::<Vec<_>>());
        conversion.run(set_starts.statement()).await?;
    }

    let views = views.into_iter().map(|(id, served_by)| {
        let record = ViewRecord {
            served_by,
            progress: ViewProgress::default(),
            problem: None,
            hold: None,
        };
        (id.0, Record::View(Box::new(record)))
    });
    let records = views.chain([(id.0, Record::Collection(Box::new(progress)))]);
    let rows = records.map(|(id, record)| FollowingRow {
        id,
        keep_from_number: None,
        keep_after_time: None,
        progress: to_json(&record),
    });
    conversion
        .run(following::save(&root, &rows.collect::<Vec<_>>()).statement())
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn keys(ranges: &[(Key, Key)]) -> KeyRanges {
        ranges
            .iter()
            .map(|&(first, last)| KeyRange::new(first, last))
            .collect()
    }

    #[test]
    fn a_topic_awaits_what_is_after_its_start_and_has_not_been_handled() {
        let range = |first, last| json!({"first": first, "last": last});
        let at = Timestamp(0);
        let start = json!({"at": at, "highest_id": 10, "holes": [range(8, 8)], "noted": "whole"});
        let start = from_value(start).unwrap();
        assert_eq!(awaited(&start, None, None), keys(&[(8, 8), (11, Key::MAX)]));

        let holes = [json!({"ids": range(3, 4)}), json!({"ids": range(20, 21)})];
        let frontier =
            from_value(json!({"through": 50, "holes": holes, "is_text": false})).unwrap();
        let owed = from_value(json!({"ids": [range(7, 12)]})).unwrap();
        let expected = keys(&[(8, 8), (11, 12), (20, 21), (51, Key::MAX)]);
        assert_eq!(awaited(&start, Some(&frontier), Some(owed)), expected);
    }
}
