//! The tables that `websub-hub mirror` keeps in its user's own database.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};

use super::error::{Result, StoreError};
use super::pool::Connection;
use super::sql::{Row, Rows, Sql, Value, json, sql, values};
use crate::model::sensorthings::{EntityId, Stream, StreamKind};
use crate::settings::PostgresServers;

/// For another program's write to the same file.
const WAIT_FOR_LOCK: Duration = Duration::from_secs(60);
/// The end of a resync can delete millions of rows.
const LONGEST_STATEMENT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub enum Destination {
    Sqlite(PathBuf),
    Postgres(PostgresServers),
}

/// It is committed with the rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub topic: String,
    /// As its user wrote it.
    pub history: String,
    /// The secret part of the pull's URL.
    pub pull: Option<String>,
    /// Whether the pull's topic expands Datastreams that the user's does not.
    pub adds_streams: bool,
    pub offset: Option<String>,
    /// How many resyncs have begun. Each row has the number under which it last came.
    pub resync: i64,
}

impl State {
    /// A feed's URL ends with its publisher's name.
    pub fn is_of_feed(&self) -> bool {
        let resource = self.topic.split('?').next().unwrap_or_default();
        resource.trim_end_matches('/').rsplit('/').nth(1) == Some("feeds")
    }
}

pub struct Observation {
    pub stream: Option<Stream>,
    /// These three in UTC.
    pub start: Option<String>,
    pub end: Option<String>,
    pub result_time: Option<String>,
    pub result: Option<f64>,
    pub data: String,
}

pub struct Datastream {
    pub name: Option<String>,
    pub unit: Option<String>,
    pub observed_property: Option<String>,
    pub thing: Option<String>,
    pub data: String,
}

/// What some events come to.
#[derive(Default)]
pub struct Changes {
    /// `None` for one that is deleted.
    pub observations: HashMap<EntityId, Option<Observation>>,
    pub datastreams: HashMap<Stream, Datastream>,
    /// A resync has ended, so the rows that it did not bring go.
    pub ends_resync: bool,
}

/// The types of the columns that the dialects differ in.
#[derive(Clone, Copy)]
struct Types {
    /// In SQLite a column without a type keeps numbers and text as they are.
    id: &'static str,
    time: &'static str,
    /// Unlike JSONB, JSON takes every document.
    json: &'static str,
}

const OF_SQLITE: Types = Types {
    id: "",
    time: "TEXT",
    json: "TEXT",
};
const OF_POSTGRES: Types = Types {
    id: "BIGINT",
    time: "TIMESTAMPTZ",
    json: "JSON",
};

fn table_of(kind: StreamKind) -> (&'static str, &'static str) {
    match kind {
        StreamKind::Datastream => ("datastreams", "datastream_id"),
        StreamKind::MultiDatastream => ("multi_datastreams", "multi_datastream_id"),
    }
}

pub struct Mirror {
    connection: Connection,
    types: Types,
}

impl Mirror {
    pub async fn connect(destination: &Destination) -> Result<Self> {
        Ok(match destination {
            Destination::Sqlite(file) => {
                let options = SqliteConnectOptions::new()
                    .filename(file)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .busy_timeout(WAIT_FOR_LOCK);
                Self {
                    connection: Connection::Sqlite(options.connect().await?),
                    types: OF_SQLITE,
                }
            }
            Destination::Postgres(servers) => Self {
                connection: Connection::Postgres(super::primary::connect(servers).await?),
                types: OF_POSTGRES,
            },
        })
    }

    async fn run(&mut self, statement: Sql) -> Result<Vec<Row>> {
        let rows = tokio::time::timeout(LONGEST_STATEMENT, statement.run(&mut self.connection));
        Ok(rows.await.map_err(|_| StoreError::Stalled)??)
    }

    fn is_postgres(&self) -> bool {
        matches!(self.connection, Connection::Postgres(_))
    }

    pub async fn has_table(&mut self, name: &str) -> Result<bool> {
        let find = if self.is_postgres() {
            "SELECT 1 WHERE to_regclass($1) IS NOT NULL"
        } else {
            "SELECT 1 FROM sqlite_schema WHERE lower(name) = $1"
        };
        Ok(!self.run(sql(find).bind(name)).await?.is_empty())
    }

    /// `None` for a database that has no mirror.
    pub async fn state(&mut self) -> Result<Option<State>> {
        if !self.has_table("websub_mirror").await? {
            return Ok(None);
        }
        let text_ids = sql(
            "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass('observations')
             AND attname = 'id' AND atttypid = to_regtype('text')",
        );
        if self.is_postgres() && !self.run(text_ids).await?.is_empty() {
            self.types.id = "TEXT";
        }
        let rows = self.run(sql("SELECT state FROM websub_mirror")).await?;
        rows.optional(|row| row.json("state"))
    }

    /// Makes those of the tables that are missing, and puts the state in place of any other.
    pub async fn create(&mut self, state: &State) -> Result<()> {
        let Types {
            id,
            time,
            json: document,
        } = self.types;
        let mut statements = vec![
            "BEGIN".to_owned(),
            "CREATE TABLE IF NOT EXISTS websub_mirror (state TEXT NOT NULL)".to_owned(),
            format!(
                "CREATE TABLE IF NOT EXISTS observations (
                     id {id} NOT NULL PRIMARY KEY, datastream_id {id}, multi_datastream_id {id},
                     phenomenon_time {time}, phenomenon_time_end {time}, result_time {time},
                     result DOUBLE PRECISION, data {document} NOT NULL, resync BIGINT NOT NULL)"
            ),
        ];
        for (table, column) in StreamKind::ALL.map(table_of) {
            statements.push(format!(
                "CREATE INDEX IF NOT EXISTS observations_of_{table} ON observations ({column}, phenomenon_time)
                 WHERE {column} IS NOT NULL"
            ));
        }
        for (table, _) in StreamKind::ALL
            .map(table_of)
            .into_iter()
            .filter(|_| state.is_of_feed())
        {
            statements.push(format!(
                "CREATE TABLE IF NOT EXISTS {table} (id {id} NOT NULL PRIMARY KEY, name TEXT, unit TEXT,
                     observed_property TEXT, thing TEXT, data {document} NOT NULL)"
            ));
        }
        statements.push("DELETE FROM websub_mirror".to_owned());
        for statement in statements {
            self.run(sql(statement)).await?;
        }
        self.run(sql("INSERT INTO websub_mirror VALUES ($1)").bind(json(state)))
            .await?;
        self.run(sql("COMMIT")).await.map(drop)
    }

    pub async fn count(&mut self) -> Result<usize> {
        let rows = self
            .run(sql("SELECT count(*) AS observations FROM observations"))
            .await?;
        rows.one()?.count("observations")
    }

    /// In one transaction. False, and nothing changes, if the stored state is not `before`.
    pub async fn apply(&mut self, changes: Changes, before: &State, after: &State) -> Result<bool> {
        let begin = if self.is_postgres() {
            "BEGIN"
        } else {
            "BEGIN IMMEDIATE"
        };
        self.run(sql(begin)).await?;
        let advance = sql("UPDATE websub_mirror SET state = $2 WHERE state = $1 RETURNING state");
        if self
            .run(advance.bind(json(before)).bind(json(after)))
            .await?
            .is_empty()
        {
            self.run(sql("ROLLBACK")).await?;
            return Ok(false);
        }
        self.make_room_for_text_ids(&changes).await?;
        let has_deletes = changes.ends_resync || changes.observations.values().any(Option::is_none);
        self.write_observations(changes.observations, after.resync)
            .await?;
        if changes.ends_resync {
            self.run(sql("DELETE FROM observations WHERE resync < $1").bind(after.resync))
                .await?;
        }
        for kind in StreamKind::ALL {
            self.write_datastreams(kind, &changes.datastreams).await?;
            let (table, column) = table_of(kind);
            if has_deletes && after.is_of_feed() {
                self.run(sql(format!(
                    "DELETE FROM {table} WHERE NOT EXISTS (SELECT 1 FROM observations WHERE {column} = {table}.id)"
                )))
                .await?;
            }
        }
        self.run(sql("COMMIT")).await?;
        Ok(true)
    }

    async fn make_room_for_text_ids(&mut self, changes: &Changes) -> Result<()> {
        let streams = changes
            .observations
            .values()
            .flatten()
            .filter_map(|it| it.stream.as_ref());
        let mut ids = changes.observations.keys().chain(streams.map(|it| &it.id));
        if self.types.id != OF_POSTGRES.id || ids.all(|id| id.number().is_some()) {
            return Ok(());
        }
        self.types.id = "TEXT";
        self.run(sql("ALTER TABLE observations ALTER id TYPE TEXT"))
            .await?;
        for (table, column) in StreamKind::ALL.map(table_of) {
            self.run(sql(format!(
                "ALTER TABLE observations ALTER {column} TYPE TEXT"
            )))
            .await?;
            self.run(sql(format!(
                "ALTER TABLE IF EXISTS {table} ALTER id TYPE TEXT"
            )))
            .await?;
        }
        Ok(())
    }

    fn id(&self, id: Option<&EntityId>) -> Value {
        match id {
            Some(EntityId::Text(text)) => text.as_ref().into(),
            _ if self.types.id == "TEXT" => id.map(EntityId::to_string).into(),
            _ => id.and_then(EntityId::number).into(),
        }
    }

    async fn write_observations(
        &mut self,
        rows: HashMap<EntityId, Option<Observation>>,
        resync: i64,
    ) -> Result<()> {
        let mut rows = Vec::from_iter(rows);
        rows.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        let (mut stored, mut deleted) = (Vec::new(), Vec::new());
        for (id, row) in rows {
            let id = self.id(Some(&id));
            let Some(row) = row else {
                deleted.push(id);
                continue;
            };
            let id_of = |kind| {
                self.id(row
                    .stream
                    .as_ref()
                    .filter(|it| it.kind == kind)
                    .map(|it| &it.id))
            };
            let [datastream, multi_datastream] = StreamKind::ALL.map(id_of);
            stored.push(values![
                id,
                datastream,
                multi_datastream,
                row.start,
                row.end,
                row.result_time,
                row.result,
                row.data
            ]);
        }
        let Types { time, json, .. } = self.types;
        let store = sql(format!(
            "WITH given (i, d, m, first, last, at, number, entity) AS ({{rows}})
             INSERT INTO observations (id, datastream_id, multi_datastream_id, phenomenon_time,
                 phenomenon_time_end, result_time, result, data, resync)
             SELECT i, d, m, CAST(first AS {time}), CAST(last AS {time}), CAST(at AS {time}), number,
                    CAST(entity AS {json}), $1
             FROM given WHERE TRUE ON CONFLICT (id) DO UPDATE SET
                 datastream_id = excluded.datastream_id, multi_datastream_id = excluded.multi_datastream_id,
                 phenomenon_time = excluded.phenomenon_time, phenomenon_time_end = excluded.phenomenon_time_end,
                 result_time = excluded.result_time, result = excluded.result, data = excluded.data,
                 resync = excluded.resync"
        ));
        self.run(store.bind(resync).rows(stored)).await?;
        self.run(sql("DELETE FROM observations WHERE id IN ({rows})").column(deleted))
            .await
            .map(drop)
    }

    async fn write_datastreams(
        &mut self,
        kind: StreamKind,
        all: &HashMap<Stream, Datastream>,
    ) -> Result<()> {
        let rows = all
            .iter()
            .filter(|(stream, _)| stream.kind == kind)
            .map(|(stream, it)| {
                let id = self.id(Some(&stream.id));
                values![
                    id,
                    it.name.as_ref(),
                    it.unit.as_ref(),
                    it.observed_property.as_ref(),
                    it.thing.as_ref(),
                    &it.data
                ]
            });
        let (table, json) = (table_of(kind).0, self.types.json);
        let store = sql(format!(
            "WITH given (i, n, u, p, t, entity) AS ({{rows}})
             INSERT INTO {table} (id, name, unit, observed_property, thing, data)
             SELECT i, n, u, p, t, CAST(entity AS {json}) FROM given WHERE TRUE
             ON CONFLICT (id) DO UPDATE SET name = excluded.name, unit = excluded.unit,
                 observed_property = excluded.observed_property, thing = excluded.thing, data = excluded.data"
        ));
        let store = store.rows(rows);
        self.run(store).await.map(drop)
    }
}
