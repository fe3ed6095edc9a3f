//! The ledger's table. An id that is text has the number 0, and one that is a number has no name.

use super::Tables;
use crate::model::event::Position;
use crate::model::ledger::{Among, Entry, EntryKey, Known, QueryId};
use crate::model::sensorthings::{Digests, EntityId, Stream};
use crate::model::time::Timestamp;
use crate::store::Result;
use crate::store::lane::Lane;
use crate::store::sql::{Row, Rows, Sql, Value, sql, values};

const KEY: &str = "query_id, entity_number, entity_name, topic_hash";
/// In the order of `entry_values`.
pub const ENTRY_COLUMNS: &str = "query_id, entity_number, entity_name, topic_hash,
    own_digest, whole_digest, phenomenon_time, seen_at, stream";

/// What a topic had before it was dropped and subscribed anew says nothing about the present.
const IS_CURRENT: &str = "e.seen_at >=
    COALESCE((SELECT created_at FROM hub_topics WHERE topic_hash = e.topic_hash), 0)";

const HAS_WANTED_KEY: &str =
    "(e.query_id, e.entity_number, e.entity_name, e.topic_hash) = (w.q, w.n, w.s, w.t)";

/// Room for at least twenty positions.
const POSITIONS_BYTES: usize = 280;
const PRUNED_AT_ONCE: usize = 20_000;

fn key_values(key: &EntryKey) -> Vec<Value> {
    match &key.entity {
        EntityId::Number(number) => values![key.query.0, *number, "", key.topic_hash],
        EntityId::Text(name) => values![key.query.0, 0_i64, name.as_ref(), key.topic_hash],
    }
}

/// Nulls of the same types, if there is no entry.
pub fn entry_values(entry: Option<&Entry>) -> Vec<Value> {
    let Some(entry) = entry else {
        let mut nulls = vec![Value::Int(None); 8];
        nulls[2] = Value::Text(None);
        nulls.push(Value::Text(None));
        return nulls;
    };
    let whole = match entry.known {
        Known::Logged(digests) => Some(digests.whole),
        Known::Noted { .. } | Known::Gone => None,
    };
    let mut row = key_values(&entry.key);
    let own = entry.known.own();
    row.extend(values![own, whole, entry.phenomenon_time, entry.seen_at]);
    row.push(entry.stream.as_ref().map(Stream::to_string).into());
    row
}

/// `from` has the `ENTRY_COLUMNS`, and `position` is an expression for where an entry's event is,
/// or NULL. The order keeps two such statements from a deadlock.
pub fn store_entries_from(from: &str, position: &str) -> String {
    format!(
        "INSERT INTO hub_entities ({ENTRY_COLUMNS}, positions)
         SELECT {ENTRY_COLUMNS}, COALESCE(CAST({position} AS TEXT) || ' ', '')
         FROM {from} WHERE query_id IS NOT NULL ORDER BY {KEY}
         ON CONFLICT ({KEY}) DO UPDATE SET
             own_digest = excluded.own_digest, whole_digest = excluded.whole_digest,
             phenomenon_time = excluded.phenomenon_time, seen_at = excluded.seen_at,
             stream = excluded.stream,
             positions = substr(excluded.positions || hub_entities.positions, 1, {POSITIONS_BYTES})"
    )
}

/// A condition: the ledger has no entry for any of the keys in a table.
pub fn has_none_of(table: &str) -> String {
    format!(
        "NOT EXISTS (
             SELECT 1 FROM (SELECT {KEY} FROM {table}) AS w (q, n, s, t)
             WHERE q IS NOT NULL
               AND (SELECT TRUE FROM hub_entities AS e WHERE {HAS_WANTED_KEY}))"
    )
}

pub fn store_entries<'e>(
    entries: impl Iterator<Item = (&'e Entry, Option<Position>)>,
    condition: &str,
) -> Sql {
    let store = store_entries_from("entries", "position");
    let rows = entries.map(|(entry, position)| {
        let mut row = entry_values(Some(entry));
        row.push(position.into());
        row
    });
    sql(format!(
        "WITH entries ({ENTRY_COLUMNS}, position) AS ({{rows}}) {store} {condition}"
    ))
    .rows(rows)
}

fn read_key(row: &Row) -> Result<EntryKey> {
    let entity = match row.get("entity_name")? {
        "" => EntityId::Number(row.get("entity_number")?),
        name => EntityId::Text(name.into()),
    };
    Ok(EntryKey {
        query: QueryId(row.get("query_id")?),
        entity,
        topic_hash: row.get("topic_hash")?,
    })
}

fn read_entry(row: &Row) -> Result<Entry> {
    let known = match (row.get("own_digest")?, row.get("whole_digest")?) {
        (Some(own), Some(whole)) => Known::Logged(Digests { own, whole }),
        (Some(own), None) => Known::Noted { own },
        (None, _) => Known::Gone,
    };
    Ok(Entry {
        key: read_key(row)?,
        known,
        phenomenon_time: row.optional_time("phenomenon_time")?,
        stream: row.get::<Option<&str>>("stream")?.and_then(Stream::parse),
        seen_at: row.time("seen_at")?,
    })
}

fn bind_key(statement: Sql, key: &EntryKey) -> Sql {
    key_values(key).into_iter().fold(statement, Sql::bind)
}

/// Before every key of the query that has at least this number.
fn key_before(query: QueryId, number: i64) -> EntryKey {
    EntryKey {
        query,
        entity: EntityId::Number(number),
        topic_hash: i64::MIN,
    }
}

impl Tables<'_> {
    pub async fn entries<'k>(
        self,
        keys: impl Iterator<Item = &'k EntryKey>,
        lane: &Lane,
    ) -> Result<Vec<Entry>> {
        let is_wanted = format!("{HAS_WANTED_KEY} AND {IS_CURRENT}");
        // Either form makes it one look-up for each key, whatever the statistics say.
        let found = if self.0.is_shared() {
            format!("LATERAL (SELECT * FROM hub_entities AS e WHERE {is_wanted} LIMIT 1) AS e")
        } else {
            format!("hub_entities AS e WHERE {is_wanted}")
        };
        let statement = sql(format!(
            "WITH w (q, n, s, t) AS ({{rows}}) SELECT e.* FROM w CROSS JOIN {found}"
        ));
        let rows = lane.run(statement.rows(keys.map(key_values))).await?;
        rows.each(read_entry)
    }

    /// Those that have no entry, or one that says that the entity is gone.
    pub async fn keys_without_entity(self, keys: &[EntryKey]) -> Result<Vec<EntryKey>> {
        let statement = sql(format!(
            "WITH w (q, n, s, t) AS ({{rows}})
             SELECT q AS query_id, n AS entity_number, s AS entity_name, t AS topic_hash FROM w
             WHERE (SELECT own_digest FROM hub_entities AS e
                    WHERE {HAS_WANTED_KEY} AND {IS_CURRENT}) IS NULL"
        ));
        let statement = statement.rows(keys.iter().map(key_values));
        self.0.lanes.control.run(statement).await?.each(read_key)
    }

    pub async fn entries_among(
        self,
        query: QueryId,
        among: Among,
        after: Option<&EntryKey>,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let (lowest, condition, bound) = match among {
            Among::Numbers { first, last } => (first, "entity_number <= $5", last),
            Among::Names => (0, "entity_number <= $5", 0),
            Among::NamesAfter(time) => (0, "entity_name <> '' AND phenomenon_time > $5", time.0),
        };
        let statement = sql(format!(
            "SELECT * FROM hub_entities AS e
             WHERE query_id = $1 AND (entity_number, entity_name, topic_hash) > ($2, $3, $4)
               AND {condition} AND {IS_CURRENT}
             ORDER BY {KEY} LIMIT $6"
        ));
        let first = key_before(query, lowest);
        let statement = bind_key(statement, after.unwrap_or(&first))
            .bind(bound)
            .bind(limit);
        self.0.lanes.control.run(statement).await?.each(read_entry)
    }

    /// The latest events of whatever has this id, in any entity set and at any publisher.
    ///
    /// The key begins with the query, so it jumps from each query to the next.
    pub async fn positions_of(self, entity: &EntityId) -> Result<Vec<Position>> {
        let statement = sql("WITH RECURSIVE queries (id) AS (
                 SELECT min(query_id) FROM hub_entities
                 UNION ALL
                 SELECT (SELECT min(query_id) FROM hub_entities WHERE query_id > queries.id)
                 FROM queries WHERE id IS NOT NULL
             )
             SELECT positions FROM hub_entities
             WHERE query_id IN (SELECT id FROM queries) AND entity_number = $1 AND entity_name = $2");
        let statement = match entity {
            EntityId::Number(number) => statement.bind(*number).bind(""),
            EntityId::Text(name) => statement.bind(0_i64).bind(name.as_ref()),
        };
        let mut positions = Vec::new();
        for row in self.0.lanes.report.run(statement).await? {
            // A number that no space ends was cut off.
            for text in row.get::<&str>("positions")?.split_inclusive(' ') {
                let number = text.strip_suffix(' ').and_then(|it| it.parse().ok());
                positions.extend(number.map(Position));
            }
        }
        Ok(positions)
    }

    pub async fn note_entries(self, entries: &[Entry]) -> Result<()> {
        let bytes = size_of_val(entries);
        self.0.make_room_for_events(bytes).await?;
        let statement = store_entries(
            entries.iter().map(|entry| (entry, None)),
            "WHERE hub_entities.seen_at < excluded.seen_at",
        );
        self.0.lanes.write.execute(statement).await
    }

    /// Looks at the next entries, and deletes the old ones that no comparison needs. Returns where
    /// to go on, unless it has reached the end.
    pub async fn prune_entries(
        self,
        after: Option<&EntryKey>,
        seen_before: Timestamp,
    ) -> Result<Option<EntryKey>> {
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
             WHERE ({KEY}) > ($1, $2, $3, $4) AND ({KEY}) <= ($5, $6, $7, $8) AND seen_at < $9
               AND NOT EXISTS (
                   SELECT 1 FROM hub_following AS f, hub_topics AS t
                   WHERE f.id = e.query_id AND t.topic_hash = e.topic_hash
                     AND e.own_digest IS NOT NULL AND e.seen_at >= t.created_at
                     AND (f.keep_from_number IS NULL OR e.entity_number >= f.keep_from_number)
                     AND (f.keep_after_time IS NULL OR e.phenomenon_time > f.keep_after_time))"
        ));
        let last = key_before(QueryId(i64::MAX), i64::MAX);
        let delete = bind_key(bind_key(delete, after), end.as_ref().unwrap_or(&last));
        self.0
            .lanes
            .upkeep
            .execute(delete.bind(seen_before))
            .await?;
        Ok(end)
    }
}
