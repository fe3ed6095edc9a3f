//! One statement, written once for Postgres and SQLite.
//!
//! Values are always bound. Three placeholders stand for what the dialects spell differently:
//!
//! - `{now}` is the database's clock, in milliseconds.
//! - `{rows}` is a table of the rows given to [`Sql::rows`]. It cannot follow `NOT IN`.
//! - `{lock}` ends a SELECT whose rows must keep their keys until the commit. SQLite needs nothing
//!   for that, since it has one writer.

mod row;
mod value;

use std::borrow::Cow;

pub use row::{Row, Rows};
use sqlx::{AssertSqlSafe, PgConnection, SqliteConnection};
pub use value::{Value, json};

use super::pool::Connection;

/// SQLite takes rows as literal lists. A few fixed lengths keep its statement cache small.
const SQLITE_CHUNKS: [usize; 4] = [128, 24, 4, 1];

/// One row for [`Sql::rows`], from values of any types that can be bound.
macro_rules! values {
    ($($value:expr),+ $(,)?) => {
        vec![$($crate::store::sql::Value::from($value)),+]
    };
}
pub(crate) use values;

#[derive(Clone)]
pub struct Sql {
    text: Cow<'static, str>,
    values: Vec<Value>,
    rows: Option<Vec<Vec<Value>>>,
    /// Each with its placeholder.
    further_rows: Vec<(&'static str, Vec<Vec<Value>>)>,
}

/// `text` must be built from literals and numbers only.
pub fn sql(text: impl Into<Cow<'static, str>>) -> Sql {
    Sql {
        text: text.into(),
        values: Vec::new(),
        rows: None,
        further_rows: Vec::new(),
    }
}

impl Sql {
    /// Gives the next of `$1`, `$2` and so on its value.
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// With no rows the statement is not run. SQLite may run it several times, with some rows each.
    pub fn rows(mut self, rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        self.rows = Some(rows.into_iter().collect());
        self
    }

    /// Another table, for a placeholder of its own. Only Postgres takes one, and it must have rows.
    pub fn further_rows(mut self, placeholder: &'static str, rows: Vec<Vec<Value>>) -> Self {
        self.further_rows.push((placeholder, rows));
        self
    }

    /// Rows of one column.
    pub fn column(self, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        self.rows(values.into_iter().map(|value| vec![value.into()]))
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// Takes on the rows of a statement that differs in nothing else. False if it does.
    pub(super) fn absorb(&mut self, other: &Self) -> bool {
        let (Some(rows), Some(more)) = (&mut self.rows, &other.rows) else {
            return false;
        };
        if self.text != other.text || self.values != other.values {
            return false;
        }
        rows.extend(more.iter().cloned());
        true
    }

    pub(super) fn has_nothing_to_do(&self) -> bool {
        self.rows.as_ref().is_some_and(Vec::is_empty)
    }

    pub(super) fn takes_rows(&self) -> bool {
        self.rows.is_some()
    }

    pub(super) async fn run(&self, connection: &mut Connection) -> sqlx::Result<Vec<Row>> {
        if self.has_nothing_to_do() {
            return Ok(Vec::new());
        }
        match connection {
            Connection::Postgres(connection) => self.on_postgres(connection).await,
            Connection::Sqlite(connection) => self.on_sqlite(connection).await,
        }
    }

    /// The rows go as one array for each column, so the text is the same for any number of them.
    async fn on_postgres(&self, connection: &mut PgConnection) -> sqlx::Result<Vec<Row>> {
        let rows = self.rows.as_deref().unwrap_or_default();
        let columns = rows.first().map_or(0, Vec::len);
        let arrays = parameter_list('$', self.values.len(), columns);
        let mut text = Cow::Borrowed(&*self.text);
        if columns == 1 {
            // As a join, it would be planned for a small table as a pass over all of it.
            text = text
                .replace("IN ({rows})", &format!("= ANY{arrays}"))
                .into();
        }
        let mut text = text
            .replace(
                "{now}",
                "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
            )
            .replace("{lock}", "FOR KEY SHARE")
            .replace("{rows}", &format!("SELECT * FROM unnest{arrays}"));
        let mut bound = self.values.len() + columns;
        for (placeholder, rows) in &self.further_rows {
            let arrays = parameter_list('$', bound, rows[0].len());
            text = text.replace(placeholder, &format!("SELECT * FROM unnest{arrays}"));
            bound += rows[0].len();
        }

        let mut query = sqlx::query(AssertSqlSafe(text));
        for value in &self.values {
            query = value.bind_on_postgres(query);
        }
        let further = self.further_rows.iter().map(|(_, rows)| rows.as_slice());
        for rows in [rows].into_iter().chain(further) {
            for column in 0..rows.first().map_or(0, Vec::len) {
                query = value::bind_column_on_postgres(query, rows, column);
            }
        }
        let found = query.fetch_all(connection).await?;
        Ok(found.into_iter().map(Row::Postgres).collect())
    }

    async fn on_sqlite(&self, connection: &mut SqliteConnection) -> sqlx::Result<Vec<Row>> {
        let Some(mut rest) = self.rows.as_deref() else {
            return self.chunk_on_sqlite(&[], connection).await;
        };
        let mut found = Vec::new();
        for length in SQLITE_CHUNKS {
            while let Some(chunk) = rest.split_off(..length) {
                found.extend(self.chunk_on_sqlite(chunk, connection).await?);
            }
        }
        Ok(found)
    }

    async fn chunk_on_sqlite(
        &self,
        rows: &[Vec<Value>],
        connection: &mut SqliteConnection,
    ) -> sqlx::Result<Vec<Row>> {
        let mut lists = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let before = self.values.len() + index * row.len();
            lists.push(parameter_list('?', before, row.len()));
        }
        // "?1" is positional. "$1" would be a name, which SQLite looks up in linear time.
        let text = self
            .text
            .replace('$', "?")
            .replace("{now}", "CAST(unixepoch('subsec') * 1000 AS INTEGER)")
            .replace("{lock}", "")
            .replace("{rows}", &format!("VALUES {}", lists.join(",")));

        let mut query = sqlx::query(AssertSqlSafe(text));
        for value in self.values.iter().chain(rows.iter().flatten()) {
            query = value.bind_on_sqlite(query);
        }
        let found = query.fetch_all(connection).await?;
        Ok(found.into_iter().map(Row::Sqlite).collect())
    }
}

/// `($4,$5)` for two values after three others.
fn parameter_list(sigil: char, before: usize, count: usize) -> String {
    use std::fmt::Write;
    let mut list = String::from("(");
    for number in before + 1..=before + count {
        let _ = write!(list, "{sigil}{number},");
    }
    list.pop();
    list + ")"
}
