//! What topics were sent, with a row for each entity and topic.
//!
//! An id that is text has no neighbours to be packed with, and has the number 0 here. Format 2 also
//! had rows for numbers, which have no name. Those count until a bucket takes them over.

use super::super::Tables;
use super::entries::{Entry, Expiry};
use crate::model::event::Position;
use crate::model::sensorthings::{Digests, EntityId, Stream};
use crate::model::sent::{QueryId, Sent, SentAs, SentKey};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::KeyRange;
use crate::store::Result;
use crate::store::lane::Lane;
use crate::store::sql::{Row, Rows, Sql, Value, sql, values};

const KEY: &str = "query_id, entity_number, entity_name, topic_hash";
/// In the order of `entry_values`.
pub const ENTRY_COLUMNS: &str = "query_id, entity_number, entity_name, topic_hash,
    own_digest, whole_digest, phenomenon_time, seen_at, stream";

const HAS_WANTED_KEY: &str =
    "(e.query_id, e.entity_number, e.entity_name, e.topic_hash) = (w.q, w.n, w.s, w.t)";

/// Room for at least twenty positions.
const POSITIONS_BYTES: usize = 280;
const PRUNED_AT_ONCE: usize = 20_000;

fn entity_values(query: QueryId, entity: &EntityId) -> Vec<Value> {
    match entity {
        EntityId::Number(number) => values![query.0, *number, ""],
        EntityId::Text(name) => values![query.0, 0_i64, name.as_ref()],
    }
}

fn key_values(key: &SentKey) -> Vec<Value> {
    let mut row = entity_values(key.query, &key.entity);
    row.push(key.topic_hash.into());
    row
}

pub fn entry_values(entry: &Sent) -> Vec<Value> {
    let whole = match entry.state {
        SentAs::Event(digests) => Some(digests.whole),
        SentAs::Delete | SentAs::Withheld { .. } | SentAs::History { .. } => None,
    };
    let mut row = key_values(&entry.key);
    row.extend(values![
        entry.state.own(),
        whole,
        entry.phenomenon_time,
        entry.at
    ]);
    row.push(entry.stream.as_ref().map(Stream::to_string).into());
    row
}

/// `from` has the `ENTRY_COLUMNS`, and `position` is an expression for where an entry's event is,
/// or NULL. The order keeps two such statements from a deadlock.
pub fn store_entries_from(from: &str, position: &str) -> String {
    format!(
        "INSERT INTO hub_entities ({ENTRY_COLUMNS}, positions)
         SELECT {ENTRY_COLUMNS}, COALESCE(CAST({position} AS TEXT) || ' ', '')
         FROM {from} WHERE TRUE ORDER BY {KEY}
         ON CONFLICT ({KEY}) DO UPDATE SET
             own_digest = excluded.own_digest, whole_digest = excluded.whole_digest,
             phenomenon_time = excluded.phenomenon_time, seen_at = excluded.seen_at,
             stream = excluded.stream, is_from_history = FALSE,
             positions = substr(excluded.positions || hub_entities.positions, 1, {POSITIONS_BYTES})"
    )
}

/// A condition: there is no row for any of the keys in a table.
pub fn has_none_of(table: &str) -> String {
    format!(
        "NOT EXISTS (
             SELECT 1 FROM (SELECT {KEY} FROM {table}) AS w (q, n, s, t)
             WHERE (SELECT TRUE FROM hub_entities AS e WHERE {HAS_WANTED_KEY}))"
    )
}

pub fn delete(entries: &[Entry]) -> Sql {
    sql(format!(
        "WITH w (q, n, s, t) AS ({{rows}})
         DELETE FROM hub_entities WHERE ({KEY}) IN (SELECT q, n, s, t FROM w)"
    ))
    .rows(entries.iter().map(|entry| key_values(&entry.sent.key)))
}

/// The rule of `Sent::state_after`, for a topic that was subscribed at a time.
pub fn note_history(rows: &[&Sent], topic_since: Timestamp) -> Sql {
    let is_stale = "hub_entities.seen_at < $1";
    let is_same = "hub_entities.own_digest = excluded.own_digest
         AND COALESCE(hub_entities.stream, '') = COALESCE(excluded.stream, '')";
    let mixed = SentAs::MIXED;
    sql(format!(
        "WITH given ({ENTRY_COLUMNS}) AS ({{rows}})
         INSERT INTO hub_entities ({ENTRY_COLUMNS}, is_from_history)
         SELECT {ENTRY_COLUMNS}, TRUE FROM given WHERE TRUE ORDER BY {KEY}
         ON CONFLICT ({KEY}) DO UPDATE SET
             own_digest = CASE WHEN {is_stale} OR {is_same} THEN excluded.own_digest ELSE {mixed} END,
             whole_digest = CASE WHEN NOT {is_stale} AND {is_same} THEN hub_entities.whole_digest END,
             is_from_history = {is_stale} OR hub_entities.is_from_history OR hub_entities.own_digest IS NULL,
             phenomenon_time = excluded.phenomenon_time, stream = excluded.stream,
             seen_at = excluded.seen_at"
    ))
    .bind(topic_since)
    .rows(rows.iter().map(|row| entry_values(row)))
}

fn read_key(row: &Row) -> Result<SentKey> {
    let entity = match row.get("entity_name")? {
        "" => EntityId::Number(row.get("entity_number")?),
        name => EntityId::Text(name.into()),
    };
    Ok(SentKey {
        query: QueryId(row.get("query_id")?),
        entity,
        topic_hash: row.get("topic_hash")?,
    })
}

fn read_entry(row: &Row) -> Result<Entry> {
    let state = match (row.get("own_digest")?, row.get("whole_digest")?) {
        (Some(own), Some(whole)) => SentAs::Event(Digests { own, whole }),
        (Some(own), None) if row.get("is_from_history")? => SentAs::History { own },
        (Some(own), None) => SentAs::Withheld { own },
        (None, _) => SentAs::Delete,
    };
    // A number that no space ends was cut off.
    let positions = row.get::<&str>("positions")?.split_inclusive(' ');
    let mut positions = positions.filter_map(|it| it.strip_suffix(' ')?.parse().ok().map(Position));
    let sent = Sent {
        key: read_key(row)?,
        state,
        phenomenon_time: row.optional_time("phenomenon_time")?,
        stream: row.get::<Option<&str>>("stream")?.and_then(Stream::parse),
        at: row.time("seen_at")?,
        position: positions.next(),
    };
    let earlier = positions.collect();
    Ok(Entry { sent, earlier })
}

fn range_values((query, range): &(QueryId, KeyRange)) -> Vec<Value> {
    values![query.0, range.first, range.last]
}

fn bind_key(statement: Sql, key: &SentKey) -> Sql {
    key_values(key).into_iter().fold(statement, Sql::bind)
}

/// Before every key of the query that has at least this number.
fn key_before(query: QueryId, number: i64) -> SentKey {
    SentKey {
        query,
        entity: EntityId::Number(number),
        topic_hash: i64::MIN,
    }
}

impl Tables<'_> {
    pub(super) async fn rows_of_keys(self, keys: &[&SentKey], lane: &Lane) -> Result<Vec<Entry>> {
        let keys = keys.iter().map(|key| key_values(key)).collect();
        self.rows_where("q, n, s, t", HAS_WANTED_KEY, keys, lane)
            .await
    }

    /// On any topic.
    pub(super) async fn rows_of_entities(
        self,
        views: &[QueryId],
        ids: &[&EntityId],
        lane: &Lane,
    ) -> Result<Vec<Entry>> {
        let condition = "(e.query_id, e.entity_number, e.entity_name) = (w.q, w.n, w.s)";
        let of_view =
            |view: &QueryId| Vec::from_iter(ids.iter().map(|id| entity_values(*view, id)));
        let wanted = views.iter().flat_map(of_view).collect();
        self.rows_where("q, n, s", condition, wanted, lane).await
    }

    pub(super) async fn rows_within(
        self,
        numbers: &[(QueryId, KeyRange)],
        lane: &Lane,
    ) -> Result<Vec<Entry>> {
        let condition = "e.query_id = w.q AND e.entity_number BETWEEN w.low AND w.high";
        let wanted = numbers.iter().map(range_values).collect();
        self.rows_where("q, low, high", condition, wanted, lane)
            .await
    }

    /// Of the Observations whose ids are text, and whose times lie in ranges of milliseconds.
    pub(super) async fn rows_during(
        self,
        times: &[(QueryId, KeyRange)],
        lane: &Lane,
    ) -> Result<Vec<Entry>> {
        let condition = "e.query_id = w.q AND e.entity_name <> ''
             AND e.phenomenon_time BETWEEN w.low AND w.high";
        let wanted = times.iter().map(range_values).collect();
        self.rows_where("q, low, high", condition, wanted, lane)
            .await
    }

    async fn rows_where(
        self,
        columns: &str,
        condition: &str,
        wanted: Vec<Vec<Value>>,
        lane: &Lane,
    ) -> Result<Vec<Entry>> {
        let found = self.for_each_wanted("hub_entities", condition);
        let statement = sql(format!(
            "WITH w ({columns}) AS ({{rows}}) SELECT e.* FROM {found}"
        ));
        lane.run(statement.rows(wanted)).await?.each(read_entry)
    }

    /// Looks at the next rows, and deletes the old ones that no follower needs. Returns where
    /// to go on, unless it has reached the end.
    pub(super) async fn prune_rows(
        self,
        after: Option<&SentKey>,
        expiry: Expiry,
    ) -> Result<Option<SentKey>> {
        let first = key_before(QueryId(i64::MIN), i64::MIN);
        let after = after.unwrap_or(&first);
        let find_end = sql(format!(
            "SELECT {KEY} FROM hub_entities WHERE ({KEY}) > ($1, $2, $3, $4)
             ORDER BY {KEY} LIMIT 1 OFFSET {PRUNED_AT_ONCE}"
        ));
        let rows = self.long_read_lane().run(bind_key(find_end, after)).await?;
        let end = rows.optional(read_key)?;

        let delete = sql(format!(
            "DELETE FROM hub_entities AS e
             WHERE ({KEY}) > ($1, $2, $3, $4) AND ({KEY}) <= ($5, $6, $7, $8) 
               AND (seen_at < $9 OR (is_from_history AND seen_at < $10))
               AND NOT EXISTS (
                   SELECT 1 FROM hub_following AS f, hub_topics AS t
                   WHERE f.id = e.query_id AND t.topic_hash = e.topic_hash
                     AND e.own_digest IS NOT NULL AND e.seen_at >= t.created_at
                     AND (f.keep_from_number IS NULL OR e.entity_number >= f.keep_from_number)
                     AND (f.keep_after_time IS NULL OR e.phenomenon_time > f.keep_after_time))"
        ));
        let last = key_before(QueryId(i64::MAX), i64::MAX);
        let delete = bind_key(bind_key(delete, after), end.as_ref().unwrap_or(&last));
        self.store
            .lanes
            .upkeep
            .execute(
                delete
                    .bind(expiry.seen_before)
                    .bind(expiry.histories_before),
            )
            .await?;
        Ok(end)
    }
}
