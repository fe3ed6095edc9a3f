//! Moves a stopped hub's store from SQLite to Postgres.
//!
//! Both have the same tables, so the copy goes by Postgres's own list of them. The table
//! `hub_moving` exists for as long as the copy is incomplete. No hub starts on it then, and another
//! move starts over. The file is left as it is.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, ConnectOptions, SqliteConnection};

use super::Schema;
use crate::settings::{Database, Settings};
use crate::store::error::{OpenError, Result};
use crate::store::lineage::Descent;
use crate::store::pool::Target;
use crate::store::sql::{Row, Rows, Value, sql};
use crate::store::{SQLITE_FILE, Store};

const ROWS_AT_ONCE: usize = 5000;
const BYTES_AT_ONCE: usize = 4 << 20;
/// Other tables refer to these.
const FIRST: [&str; 3] = ["hub_incidents", "hub_topics", "hub_subscriptions"];
/// Triggers fill the last two.
const NOT_COPIED: [&str; 4] = [
    "hub_migrations",
    "hub_moving",
    "hub_changes",
    "hub_topic_checks",
];
/// On Postgres these have a partition for each segment, whose name begins with the second word.
const PARTITIONED: [(&str, &str); 3] = [
    ("hub_old_events", "hub_events"),
    ("hub_blocks", "hub_blocks"),
    ("hub_postings", "hub_postings"),
];
/// SQLite's rows of old events do not name it.
const SEGMENT_OF_EVENT: &str = "COALESCE(
    (SELECT max(id) FROM hub_segments WHERE after_position < position),
    (SELECT min(id) FROM hub_segments)) AS segment";

pub enum Moved {
    Now,
    Earlier,
}

/// How far a move has got.
pub struct Copied<'c> {
    pub table: &'c str,
    pub rows: usize,
    pub of: usize,
}

struct Table {
    name: String,
    /// Each with its type in Postgres.
    columns: Vec<(String, String)>,
    has_identity: bool,
}

fn on(settings: &Settings, database: Database) -> Settings {
    let mut settings = settings.clone();
    settings.store.database = database;
    settings
}

fn on_file(settings: &Settings) -> Option<Settings> {
    let folder = &settings.store.data_folder;
    folder
        .join(SQLITE_FILE)
        .is_file()
        .then(|| on(settings, Database::Sqlite(folder.clone())))
}

impl Schema<'_> {
    pub(in crate::store) async fn check_no_move_is_due(
        self,
        settings: &Settings,
    ) -> Result<(), OpenError> {
        if !self.0.is_shared() {
            return Ok(());
        }
        if self.is_being_moved_to().await? {
            return Err(OpenError::MoveUnfinished);
        }
        if self.format().await? == 0
            && let Some(on_file) = on_file(settings)
        {
            let file = Store::connect(&on_file.store).await?;
            let has_data = file.schema().has_data().await;
            file.close().await;
            if has_data? {
                return Err(OpenError::EmptyBesideFile(
                    settings.store.data_folder.join(SQLITE_FILE),
                ));
            }
        }
        Ok(())
    }

    async fn is_being_moved_to(self) -> Result<bool> {
        let find = sql("SELECT 1 WHERE to_regclass('hub_moving') IS NOT NULL");
        Ok(!self.0.lanes.read.run(find).await?.is_empty())
    }

    async fn has_data(self) -> Result<bool> {
        // Each with the format that brought it.
        let tables = [
            ("hub_subscriptions", 1),
            ("hub_events", 1),
            ("hub_archive", 1),
            ("hub_named_events", 1),
            ("hub_keys", 2),
            ("hub_old_events", 3),
            ("hub_blocks", 3),
        ];
        let format = self.format().await?;
        for (table, _) in tables.iter().filter(|(_, since)| *since <= format) {
            let any = sql(format!("SELECT 1 FROM {table} LIMIT 1"));
            if !self.0.lanes.read.run(any).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub async fn move_store(
    settings: &Settings,
    to: Database,
    mut show: impl FnMut(Copied<'_>),
) -> Result<Moved, OpenError> {
    let Some(on_file) = on_file(settings) else {
        let file = settings.store.data_folder.join(SQLITE_FILE);
        return Err(OpenError::Other(format!(
            "there is no {} (HUB_DATA_DIR)",
            file.display()
        )));
    };
    let source = Store::open(&on_file).await?;
    let on_server = on(settings, to);
    let target = Store::connect(&on_server.store).await?;
    if !target.schema().is_being_moved_to().await? && target.schema().format().await? > 0 {
        if target.hub_id().await? == source.hub_id().await? {
            if meta(&target, "moved_from").await? != meta(&source, "home").await? {
                return Err(OpenError::Other(
                    "the hub was moved there before, and has run on the file since; move it to an empty database, or give up what the file has gained".to_owned(),
                ));
            }
            return Ok(Moved::Earlier);
        }
        if target.schema().has_data().await? {
            return Err(OpenError::Other(
                "it has the data of another hub".to_owned(),
            ));
        }
    }
    script(&target, "CREATE TABLE IF NOT EXISTS hub_moving ()").await?;
    target.schema().migrate(&on_server).await?;

    let tables = tables_of(&target).await?;
    let names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
    script(
        &target,
        &format!(
            "TRUNCATE {}, hub_changes, hub_topic_checks",
            names.join(", ")
        ),
    )
    .await?;
    make_partitions(&source, &target).await?;
    for table in &tables {
        copy(&source, &target, table, &mut show).await?;
    }
    // The move is no restore, unless the file itself has just been restored.
    let mut finish = "DROP TABLE hub_moving;
        INSERT INTO hub_meta SELECT 'moved_from', value FROM hub_meta WHERE name = 'home'"
        .to_owned();
    if source.lineage().await?.descent != Descent::Restored {
        finish += "; DELETE FROM hub_meta WHERE name = 'home'";
    }
    script(&target, &finish).await?;
    source.close().await;
    target.close().await;
    Ok(Moved::Now)
}

async fn meta(store: &Store, name: &str) -> Result<Option<String>> {
    let find = sql("SELECT value FROM hub_meta WHERE name = $1").bind(name);
    store
        .lanes
        .read
        .run(find)
        .await?
        .optional(|row| row.get("value"))
}

async fn script(target: &Store, text: &str) -> Result<()> {
    let mut transaction = target.lanes.upkeep.begin().await?;
    transaction.script(text).await?;
    transaction.commit().await
}

async fn tables_of(target: &Store) -> Result<Vec<Table>> {
    let list = sql("SELECT CAST(relname AS TEXT) AS name, CAST(attname AS TEXT) AS column_name,
             format_type(atttypid, NULL) AS type, attidentity <> '' AS is_identity
         FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
         WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('hub_meta'))
           AND relkind IN ('r', 'p') AND NOT relispartition AND relname LIKE 'hub\\_%'
           AND attnum > 0 AND NOT attisdropped
         ORDER BY relname, attnum");
    let mut tables: Vec<Table> = Vec::new();
    for row in target.lanes.control.run(list).await? {
        let name: String = row.get("name")?;
        if tables.last().is_none_or(|last| last.name != name) {
            tables.push(Table {
                name,
                columns: Vec::new(),
                has_identity: false,
            });
        }
        let table = tables.last_mut().expect("one has just been added");
        table
            .columns
            .push((row.get("column_name")?, row.get("type")?));
        table.has_identity |= row.get::<bool>("is_identity")?;
    }
    tables.retain(|table| !NOT_COPIED.contains(&table.name.as_str()));
    tables.sort_by_key(|table| !FIRST.contains(&table.name.as_str()));
    Ok(tables)
}

async fn make_partitions(source: &Store, target: &Store) -> Result<()> {
    let segments = sql("SELECT id FROM hub_segments");
    let segments = source.lanes.read.run(segments).await?;
    for (table, prefix) in PARTITIONED {
        let earlier = sql(
            "SELECT CAST(CAST(inhrelid AS REGCLASS) AS TEXT) AS name FROM pg_inherits
             WHERE inhparent = to_regclass($1)",
        );
        for row in target.lanes.read.run(earlier.bind(table)).await? {
            script(target, &format!("DROP TABLE {}", row.get::<&str>("name")?)).await?;
        }
        for id in segments.each(|row| row.get::<i64>("id"))? {
            let create =
                format!("CREATE TABLE {prefix}_{id} PARTITION OF {table} FOR VALUES IN ({id})");
            script(target, &create).await?;
        }
    }
    Ok(())
}

async fn copy(
    source: &Store,
    target: &Store,
    table: &Table,
    show: &mut impl FnMut(Copied<'_>),
) -> Result<()> {
    let Table { name, columns, .. } = table;
    let Target::Sqlite(options) = &source.target else {
        unreachable!("the source is a file");
    };
    let mut connection: SqliteConnection = options.connect().await?;
    let count = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {name}")));
    let count: i64 = count.fetch_one(&mut connection).await?;

    let quoted: Vec<_> = columns
        .iter()
        .map(|(column, _)| format!("\"{column}\""))
        .collect();
    let insert = format!(
        "INSERT INTO {name} ({}) OVERRIDING SYSTEM VALUE {{rows}}",
        quoted.join(", ")
    );
    let selected = if name == "hub_old_events" {
        format!("*, {SEGMENT_OF_EVENT}")
    } else {
        "*".to_owned()
    };
    let select = sqlx::query(AssertSqlSafe(format!("SELECT {selected} FROM {name}")));
    let mut rows = select.fetch(&mut connection);
    let mut copied = 0;
    loop {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < ROWS_AT_ONCE
            && bytes < BYTES_AT_ONCE
            && let Some(row) = rows.try_next().await?
        {
            let cells = cells_of(&Row::Sqlite(row), columns)?;
            bytes += cells.iter().map(size_of_cell).sum::<usize>();
            batch.push(cells);
        }
        if batch.is_empty() {
            break;
        }
        copied += batch.len();
        target
            .lanes
            .upkeep
            .execute(sql(insert.clone()).rows(batch))
            .await?;
        show(Copied {
            table: name,
            rows: copied,
            of: count as usize,
        });
    }
    if table.has_identity {
        go_on_counting(source, target, name).await?;
    }
    Ok(())
}

fn cells_of(row: &Row, columns: &[(String, String)]) -> Result<Vec<Value>> {
    let cell = |(column, kind): &(String, String)| {
        Ok(match kind.as_str() {
            "bigint" => row.get::<Option<i64>>(column)?.into(),
            "boolean" => row.get::<Option<bool>>(column)?.into(),
            "bytea" => row.get::<Option<Vec<u8>>>(column)?.into(),
            _ => row.get::<Option<String>>(column)?.into(),
        })
    };
    columns.iter().map(cell).collect()
}

fn size_of_cell(cell: &Value) -> usize {
    match cell {
        Value::Text(Some(text)) => text.len(),
        Value::Bytes(Some(bytes)) => bytes.len(),
        _ => size_of::<i64>(),
    }
}

/// The id of a key that was revoked must not be given to another.
async fn go_on_counting(source: &Store, target: &Store, table: &str) -> Result<()> {
    let highest = sql(format!(
        "SELECT max(COALESCE((SELECT seq FROM sqlite_sequence WHERE name = $1), 0),
                    COALESCE((SELECT max(id) FROM {table}), 0), 0) AS id"
    ));
    let highest: i64 = source
        .lanes
        .read
        .run(highest.bind(table))
        .await?
        .one()?
        .get("id")?;
    let set = sql("SELECT setval(pg_get_serial_sequence($1, 'id'), $2, FALSE)");
    target
        .lanes
        .write
        .execute(set.bind(table).bind(highest.saturating_add(1)))
        .await
}
