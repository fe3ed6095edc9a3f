//! The table of what topics were sent. An id that is text has the number 0, and one that is a number has no name.

use super::Tables;
use crate::model::event::Position;
use crate::model::sensorthings::{Digests, EntityId, Stream};
use crate::model::sent::{QueryId, Sent, SentAs, SentKey};
use crate::model::time::Timestamp;
use crate::sensorthings::follow::{Keying, Read};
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

/// Nulls of the same types, if there is no entry.
pub fn entry_values(entry: Option<&Sent>) -> Vec<Value> {
    let Some(entry) = entry else {
        let mut nulls = vec![Value::Int(None); 8];
        nulls[2] = Value::Text(None);
        nulls.push(Value::Text(None));
        return nulls;
    };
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
         FROM {from} WHERE query_id IS NOT NULL ORDER BY {KEY}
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
             WHERE q IS NOT NULL
               AND (SELECT TRUE FROM hub_entities AS e WHERE {HAS_WANTED_KEY}))"
    )
}

pub fn store_entries<'e>(entries: impl Iterator<Item = (&'e Sent, Option<Position>)>) -> Sql {
    let store = store_entries_from("entries", "position");
    let rows = entries.map(|(entry, position)| {
        let mut row = entry_values(Some(entry));
        row.push(position.into());
        row
    });
    sql(format!(
        "WITH entries ({ENTRY_COLUMNS}, position) AS ({{rows}}) {store}"
    ))
    .rows(rows)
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

fn read_entry(row: &Row) -> Result<Sent> {
    let state = match (row.get("own_digest")?, row.get("whole_digest")?) {
        (Some(own), Some(whole)) => SentAs::Event(Digests { own, whole }),
        (Some(own), None) if row.get("is_from_history")? => SentAs::History { own },
        (Some(own), None) => SentAs::Withheld { own },
        (None, _) => SentAs::Delete,
    };
    let latest = row.get::<&str>("positions")?.split(' ').next();
    Ok(Sent {
        key: read_key(row)?,
        state,
        phenomenon_time: row.optional_time("phenomenon_time")?,
        stream: row.get::<Option<&str>>("stream")?.and_then(Stream::parse),
        at: row.time("seen_at")?,
        position: latest.and_then(|text| text.parse().ok()).map(Position),
    })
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
    /// For each of the rows `w`, those `e` that meet a condition. Either form goes by the index,
    /// whatever the statistics say.
    fn for_each_wanted(self, columns: &str, condition: &str) -> Sql {
        let condition = format!("{condition} AND {IS_CURRENT}");
        let found = if self.0.is_shared() {
            format!("LATERAL (SELECT * FROM hub_entities AS e WHERE {condition} OFFSET 0) AS e")
        } else {
            format!("hub_entities AS e WHERE {condition}")
        };
        sql(format!(
            "WITH w ({columns}) AS ({{rows}}) SELECT e.* FROM w CROSS JOIN {found}"
        ))
    }

    pub async fn sent<'k>(
        self,
        keys: impl Iterator<Item = &'k SentKey>,
        lane: &Lane,
    ) -> Result<Vec<Sent>> {
        let statement = self.for_each_wanted("q, n, s, t", HAS_WANTED_KEY);
        lane.run(statement.rows(keys.map(key_values)))
            .await?
            .each(read_entry)
    }

    pub async fn sent_within(self, read: &Read) -> Result<Vec<Sent>> {
        let (condition, scale) = match read.keying {
            Keying::Id => ("e.entity_number BETWEEN w.low AND w.high", 1),
            Keying::Time => (
                "e.entity_name <> '' AND e.phenomenon_time BETWEEN w.low AND w.high",
                1000,
            ),
            Keying::Same => ("e.entity_number = 0 AND 0 BETWEEN w.low AND w.high", 1),
        };
        let rows = read.views.iter().flat_map(|view| {
            read.keys.ranges().iter().map(move |range| {
                let high = range.last.saturating_mul(scale).saturating_add(scale - 1);
                values![view.0, range.first.saturating_mul(scale), high]
            })
        });
        let statement =
            self.for_each_wanted("q, low, high", &format!("e.query_id = w.q AND {condition}"));
        self.long_read_lane()
            .run(statement.rows(rows))
            .await?
            .each(read_entry)
    }

    pub async fn sent_of_entities(self, views: &[QueryId], ids: &[&EntityId]) -> Result<Vec<Sent>> {
        let condition = "(e.query_id, e.entity_number, e.entity_name) = (w.q, w.n, w.s)";
        let rows = views
            .iter()
            .flat_map(|view| ids.iter().map(|id| entity_values(*view, id)));
        let statement = self.for_each_wanted("q, n, s", condition);
        self.long_read_lane()
            .run(statement.rows(rows))
            .await?
            .each(read_entry)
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

    pub async fn note_withheld(self, withheld: &[Sent]) -> Result<()> {
        self.0.make_room_for_events(size_of_val(withheld)).await?;
        let statement = store_entries(withheld.iter().map(|entry| (entry, None)));
        self.0.lanes.write.execute(statement).await
    }

    /// Where the topic was sent another version, its readers now differ, and no digest is right.
    pub async fn note_history(self, rows: &[Sent]) -> Result<()> {
        self.0.make_room_for_events(size_of_val(rows)).await?;
        let is_stale = "hub_entities.seen_at < (SELECT created_at FROM hub_topics WHERE topic_hash = excluded.topic_hash)";
        let is_same = "hub_entities.own_digest = excluded.own_digest
             AND COALESCE(hub_entities.stream, '') = COALESCE(excluded.stream, '')";
        let mixed = SentAs::MIXED;
        let statement = sql(format!(
            "WITH given ({ENTRY_COLUMNS}) AS ({{rows}})
             INSERT INTO hub_entities ({ENTRY_COLUMNS}, is_from_history)
             SELECT query_id, entity_number, entity_name, given.topic_hash, own_digest, whole_digest,
                    phenomenon_time, CASE WHEN seen_at > created_at THEN seen_at ELSE created_at END,
                    stream, TRUE
             FROM given JOIN hub_topics ON hub_topics.topic_hash = given.topic_hash
             WHERE start IS NOT NULL ORDER BY 1, 2, 3, 4
             ON CONFLICT ({KEY}) DO UPDATE SET
                 own_digest = CASE WHEN {is_stale} OR {is_same} THEN excluded.own_digest ELSE {mixed} END,
                 whole_digest = CASE WHEN NOT {is_stale} AND {is_same} THEN hub_entities.whole_digest END,
                 is_from_history = {is_stale} OR hub_entities.is_from_history OR hub_entities.own_digest IS NULL,
                 phenomenon_time = excluded.phenomenon_time, stream = excluded.stream,
                 seen_at = excluded.seen_at"
        ));
        let rows = rows.iter().map(|row| entry_values(Some(row)));
        self.0.lanes.write.execute(statement.rows(rows)).await
    }

    /// Looks at the next rows, and deletes the old ones that no follower needs. Returns where
    /// to go on, unless it has reached the end.
    pub async fn prune_sent(
        self,
        after: Option<&SentKey>,
        seen_before: Timestamp,
        histories_before: Timestamp,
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
        self.0
            .lanes
            .upkeep
            .execute(delete.bind(seen_before).bind(histories_before))
            .await?;
        Ok(end)
    }
}
