//! Turns what format 1 had yet to repair into each topic's start, as format 2 has those.
//!
//! Format 1 had no ledger, and swept each topic by itself. Its next sweep would have fetched the ids
//! above a mark that the log does not have. A start can say just that: the ids above the highest
//! that the log has are new, and so are the holes below it.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Conversion, ROWS_AT_ONCE};
use crate::model::incident::{Incident, IncidentKind};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::error::{Result, StoreError};
use crate::store::sql::{Row, Rows, sql};
use crate::store::unreadable;

const EVENTS_AT_ONCE: usize = 200;
/// The topic's row holds them. Whatever the log has above the last is delivered again.
const MAX_HOLES: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sweeps {
    /// Oldest first. The next sweep would have started at the first.
    marks: Vec<Mark>,
}

/// What one sweep found. No higher id existed then, so any higher one is in the log after
/// `position`, or not at all.
#[derive(Clone, Copy, Deserialize)]
struct Mark {
    highest_id: i64,
    position: i64,
}

#[derive(Deserialize)]
struct Observation {
    #[serde(rename = "@iot.id", alias = "id")]
    id: i64,
}

#[derive(Debug, PartialEq, Serialize)]
struct Hole {
    first: i64,
    last: i64,
}

pub async fn turn_into_starts(conversion: &mut Conversion<'_, '_>) -> Result<()> {
    let find = sql("SELECT DISTINCT publisher FROM hub_following");
    let rows = conversion.run(find).await?;
    let followed = rows.each(|row| row.get::<String>("publisher"))?;
    let followed: HashSet<_> = followed.into_iter().collect();

    let mut next = Some(i64::MIN);
    while let Some(first) = next.take() {
        let find = sql("SELECT topic_hash, topic, created_at, start, progress
             FROM hub_old_sweeps JOIN hub_topics USING (topic_hash)
             WHERE topic_hash >= $1 ORDER BY topic_hash LIMIT $2");
        for row in conversion.run(find.bind(first).bind(ROWS_AT_ONCE)).await? {
            convert_topic(conversion, &row, &followed).await?;
            next = row.get::<i64>("topic_hash")?.checked_add(1);
        }
    }
    conversion.run(sql("DROP TABLE hub_old_sweeps")).await?;
    Ok(())
}

/// `followed` has the roots of the publishers whose reconciler has run in format 2.
async fn convert_topic(
    conversion: &mut Conversion<'_, '_>,
    row: &Row,
    followed: &HashSet<String>,
) -> Result<()> {
    let topic = row.topic()?;
    let publisher = conversion.settings.publishers.of(&topic);
    // Turning backfill on later gives the topic a start of that time.
    let Some(publisher) = publisher.filter(|publisher| publisher.backfill) else {
        return Ok(());
    };
    let marks = match row.json::<Sweeps>("progress") {
        Ok(sweeps) => sweeps.marks,
        Err(_) => {
            let outcome = "backfill starts anew, and cannot repair earlier gaps";
            let error = StoreError::Unreadable("backfill");
            let incident = unreadable::incident(&topic, outcome, &error);
            return conversion.record(&[incident]).await;
        }
    };
    let (Some(&first), Some(&last)) = (marks.first(), marks.last()) else {
        return Ok(());
    };

    let mut at = row.time("created_at")?;
    if followed.contains(publisher.root.as_str()) {
        // Its reconciler is past these ids. Going back would repeat what the ledger has forgotten
        // of other topics.
        let detail = format!(
            "possible gap from {at} on: the repairs of release 0.1 were not finished, and the hub \
             now makes up for those only as far back as it compares"
        );
        let incident = Incident::new(IncidentKind::Missed, &topic, &detail);
        conversion.record(&[incident]).await?;
        // The comparisons so far did not have the topic.
        at = Timestamp::now();
    }
    if row.get::<Option<&str>>("start")?.is_some() {
        return Ok(());
    }

    let (swept_through, logged) = logged_since(conversion, &topic, first, last).await?;
    let (highest_id, holes) = holes_above(swept_through, &logged);
    let start = json!({"at": at, "highest_id": highest_id, "holes": holes, "noted": "unknown"});
    let store = sql("UPDATE hub_topics SET start = $2 WHERE topic_hash = $1")
        .bind(row.get::<i64>("topic_hash")?)
        .bind(start.to_string());
    conversion.run(store).await?;
    Ok(())
}

/// The id up to which nothing is missing, and the ids that the log has got since the first mark.
async fn logged_since(
    conversion: &mut Conversion<'_, '_>,
    topic: &TopicKey,
    first: Mark,
    last: Mark,
) -> Result<(i64, BTreeSet<i64>)> {
    let mut logged = BTreeSet::new();
    let find = sql("SELECT id, dropped_through FROM hub_log_topics WHERE topic = $1");
    let rows = conversion.run(find.bind(topic)).await?;
    let Some(in_log) = rows.first() else {
        return Ok((first.highest_id, logged));
    };
    let topic_id: i64 = in_log.get("id")?;
    let mut after = first.position;
    for table in ["hub_archive", "hub_old_events"] {
        loop {
            let read = sql(format!(
                "SELECT position, payload FROM {table} WHERE topic_id = $1 AND position > $2
                 ORDER BY position LIMIT {EVENTS_AT_ONCE}"
            ));
            let events = conversion.run(read.bind(topic_id).bind(after)).await?;
            for event in &events {
                let observation = serde_json::from_slice::<Observation>(event.get("payload")?);
                logged.extend(observation.ok().map(|it| it.id));
                after = event.get("position")?;
            }
            if events.len() < EVENTS_AT_ONCE {
                break;
            }
        }
    }
    // The latest sweep is all there is to go by once retention has trimmed the log.
    let is_trimmed = in_log.get::<i64>("dropped_through")? > first.position;
    let mark = if is_trimmed { last } else { first };
    Ok((mark.highest_id, logged))
}

/// The highest id that is not new, and the ids between `swept_through` and that one which are.
fn holes_above(swept_through: i64, logged: &BTreeSet<i64>) -> (i64, Vec<Hole>) {
    let mut highest = swept_through;
    let mut holes = Vec::new();
    for &id in logged.iter().filter(|id| **id > swept_through) {
        let (first, last) = (highest + 1, id - 1);
        if first <= last {
            if holes.len() == MAX_HOLES {
                break;
            }
            holes.push(Hole { first, last });
        }
        highest = id;
    }
    (highest, holes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holes_are_the_ids_above_the_mark_that_the_log_lacks() {
        let hole = |first, last| Hole { first, last };
        assert_eq!(holes_above(5, &BTreeSet::from([2])), (5, vec![]));
        assert_eq!(
            holes_above(5, &BTreeSet::from([2, 6, 8, 9, 13])),
            (13, vec![hole(7, 7), hole(10, 12)])
        );
    }

    #[test]
    fn beyond_the_most_holes_every_id_counts_as_new() {
        let every_other = (1..).map(|n| 2 * n).take(MAX_HOLES + 5).collect();
        let (highest, holes) = holes_above(0, &every_other);
        assert_eq!(holes.len(), MAX_HOLES);
        assert_eq!(highest, holes[MAX_HOLES - 1].last + 1);
    }
}
