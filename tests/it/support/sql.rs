//! Looking into the hub's store, whichever it is.

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};

use super::blocks::{Logged, insert_block, on_postgres, read_block};
use super::wait::until;
use super::world::World;

/// Relative to the hub's working directory.
pub const SQLITE_FILE: &str = "data/hub.sqlite";

impl World {
    /// Asks the store directly. Returns the first column of each row as text, with NULL as "".
    pub async fn query(&self, sql: &str) -> Vec<String> {
        match &self.database {
            Some(database) => database.query(sql).await,
            None => self.query_file(SQLITE_FILE, sql).await,
        }
    }

    /// Asks an SQLite file in the hub's working directory.
    pub async fn query_file(&self, name: &str, sql: &str) -> Vec<String> {
        let file = self.folder.path().join(name);
        let options = SqliteConnectOptions::new().filename(file);
        let mut connection = options.connect().await.unwrap();
        let statement = sqlx::raw_sql(AssertSqlSafe(sql));
        let rows = statement.fetch_all(&mut connection).await.unwrap();
        connection.close().await.unwrap();

        let mut values = Vec::new();
        for row in rows {
            let value: Option<String> = row.try_get_unchecked(0).unwrap();
            values.push(value.unwrap_or_default());
        }
        values
    }

    /// The log's last position. Each start moves it far on.
    pub async fn head(&self) -> u64 {
        self.query("SELECT head FROM hub_log").await[0]
            .parse()
            .unwrap()
    }

    /// How many the log has.
    pub async fn events(&self) -> u64 {
        let in_blocks = "SELECT COALESCE(sum(last_position - first_position + 1), 0) FROM";
        let count = format!(
            "SELECT ({in_blocks} hub_events) + ({in_blocks} hub_blocks)
                  + (SELECT count(*) FROM hub_old_events)"
        );
        self.query(&count).await[0].parse().unwrap()
    }

    pub async fn holds_events(&self, count: u64) {
        let what = format!("the log has {count} events");
        until(&what, async || self.events().await == count).await;
    }

    /// Leaves the set-aside events as format 2 did, which kept no later versions.
    pub async fn forget_successors(&self) {
        self.query("UPDATE hub_set_aside SET subject = NULL, compared_through = NULL")
            .await;
        self.query("DELETE FROM hub_successors").await;
    }

    /// The events in the log's blocks after a position.
    pub async fn logged_after(&self, position: u64) -> Vec<Logged> {
        let columns = match self.database {
            Some(_) => "encode(topics, 'hex') || ' ' || encode(payload, 'hex')",
            None => "hex(topics) || ' ' || hex(payload)",
        };
        let from = |table| {
            format!(
                "SELECT first_position || ' ' || {columns} FROM {table}
                 WHERE last_position > {position}"
            )
        };
        let blocks = format!("{} UNION ALL {}", from("hub_events"), from("hub_blocks"));
        let mut events = Vec::new();
        for block in self.query(&blocks).await {
            let cells: Vec<_> = block.split(' ').collect();
            let [topics, payload] = [1, 2].map(|it| hex::decode(cells[it]).unwrap());
            events.extend(read_block(cells[0].parse().unwrap(), &topics, &payload));
        }
        events.retain(|event| event.position > position);
        events.sort_by_key(|event| event.position);
        events
    }

    /// Gives the events of a short log these kinds of change. No node may be running.
    pub async fn set_changes(&self, changes: &[&str]) {
        let mut script = "DELETE FROM hub_events;".to_owned();
        let events = self.logged_after(0).await;
        assert_eq!(events.len(), changes.len());
        for (mut event, change) in events.into_iter().zip(changes) {
            event.kind.change = Some(change.to_string()).filter(|it| !it.is_empty());
            script += &insert_block(&[event], |bytes| self.bytes(bytes)).0;
        }
        self.query(&script).await;
    }

    /// As a literal of SQL.
    pub fn bytes(&self, bytes: &[u8]) -> String {
        match self.database {
            Some(_) => on_postgres(bytes),
            None => format!("x'{}'", hex::encode(bytes)),
        }
    }

    /// `rows` is a table, perhaps with a WHERE clause.
    pub async fn count(&self, rows: &str) -> u64 {
        let counts = self.query(&format!("SELECT count(*) FROM {rows}")).await;
        counts[0].parse().unwrap()
    }

    /// Waits until there are exactly that many rows.
    pub async fn holds(&self, count: u64, rows: &str) {
        let what = format!("there are {count} of {rows}");
        until(&what, async || self.count(rows).await == count).await;
    }
}
