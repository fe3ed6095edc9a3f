//! The values that a statement can be given.

use std::time::Duration;

use bytes::Bytes;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{Postgres, Sqlite};

use crate::model::event::{EventId, Position};
use crate::model::key::{KeyId, TokenDigest, TokenMark};
use crate::model::request::RequestId;
use crate::model::subscription::{Shard, SubscriptionId, SubscriptionKey};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

type PostgresQuery<'q> = Query<'q, Postgres, PgArguments>;
type SqliteQuery<'q> = Query<'q, Sqlite, SqliteArguments>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Bool(Option<bool>),
    Int(Option<i64>),
    /// The bits of a float, which can be compared and sorted as the others can.
    Float(Option<u64>),
    Text(Option<String>),
    Bytes(Option<Bytes>),
    /// An array on Postgres, and a JSON array on SQLite. It cannot be a cell of a row.
    Texts(Vec<String>),
}

macro_rules! conversions {
    ($($from:ty => $variant:ident($convert:expr);)+) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$from>> for Value {
            fn from(value: Option<$from>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )+};
}

conversions! {
    bool => Bool(bool::from);
    i64 => Int(i64::from);
    f64 => Float(f64::to_bits);
    usize => Int(|count| i64::try_from(count).unwrap_or(i64::MAX));
    Duration => Int(|duration| i64::try_from(duration.as_millis()).unwrap_or(i64::MAX));
    Position => Int(|position| position.0);
    Timestamp => Int(|time| time.0);
    SubscriptionId => Int(|id| id.0);
    RequestId => Int(|id| id.0);
    KeyId => Int(|id| id.0);
    TokenMark => Int(|mark| i64::from(mark.0));
    Shard => Int(|shard| i64::from(shard.0));
    String => Text(String::from);
    &String => Text(String::from);
    &str => Text(String::from);
    &TopicKey => Text(|key| key.as_str().to_owned());
    Bytes => Bytes(Bytes::from);
    Vec<u8> => Bytes(Bytes::from);
    [u8; 32] => Bytes(|digest| Bytes::copy_from_slice(&digest));
    EventId => Bytes(|id| Bytes::copy_from_slice(id.0.as_bytes()));
    TokenDigest => Bytes(|digest| Bytes::copy_from_slice(&digest.0));
    SubscriptionKey => Bytes(|key| Bytes::copy_from_slice(&key.0));
}

pub fn json(value: &impl serde::Serialize) -> Value {
    serde_json::to_string(value).ok().into()
}

impl Value {
    pub(super) fn bind_on_postgres<'q>(&'q self, query: PostgresQuery<'q>) -> PostgresQuery<'q> {
        match self {
            Self::Bool(value) => query.bind(value),
            Self::Int(value) => query.bind(value),
            Self::Float(bits) => query.bind(bits.map(f64::from_bits)),
            Self::Text(value) => query.bind(value),
            Self::Bytes(value) => query.bind(value.as_deref()),
            Self::Texts(values) => query.bind(values),
        }
    }

    pub(super) fn bind_on_sqlite<'q>(&'q self, query: SqliteQuery<'q>) -> SqliteQuery<'q> {
        match self {
            Self::Bool(value) => query.bind(value),
            Self::Int(value) => query.bind(value),
            Self::Float(bits) => query.bind(bits.map(f64::from_bits)),
            Self::Text(value) => query.bind(value.as_deref()),
            Self::Bytes(value) => query.bind(value.as_deref()),
            Self::Texts(values) => query.bind(serde_json::to_string(values).ok()),
        }
    }
}

/// Binds one column of the rows as an array, whose type is that of the first row's cell.
pub(super) fn bind_column_on_postgres<'q>(
    query: PostgresQuery<'q>,
    rows: &'q [Vec<Value>],
    column: usize,
) -> PostgresQuery<'q> {
    macro_rules! bind_cells {
        ($variant:ident($value:ident) => $cell:expr) => {{
            let cells = rows.iter().map(|row| match &row[column] {
                Value::$variant($value) => $cell,
                _ => None,
            });
            query.bind(cells.collect::<Vec<_>>())
        }};
    }
    match rows[0][column] {
        Value::Bool(_) => bind_cells!(Bool(value) => *value),
        Value::Int(_) => bind_cells!(Int(value) => *value),
        Value::Float(_) => bind_cells!(Float(bits) => bits.map(f64::from_bits)),
        Value::Text(_) => bind_cells!(Text(value) => value.as_deref()),
        Value::Bytes(_) => bind_cells!(Bytes(value) => value.as_deref()),
        Value::Texts(_) => unreachable!("a list is never a cell of a row"),
    }
}
