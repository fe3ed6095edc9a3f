//! Reading what a statement returns.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, Postgres, Row as _, Sqlite, Type};
use uuid::Uuid;

use crate::model::event::{EventId, Position};
use crate::model::key::KeyId;
use crate::model::subscription::{Shard, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::error::{Result, StoreError};

pub enum Row {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: &str) -> Result<T>
    where
        T: Decode<'r, Postgres> + Type<Postgres> + Decode<'r, Sqlite> + Type<Sqlite>,
    {
        Ok(match self {
            Self::Postgres(row) => row.try_get(column)?,
            Self::Sqlite(row) => row.try_get(column)?,
        })
    }

    pub fn count(&self, column: &str) -> Result<usize> {
        Ok(usize::try_from(self.get::<i64>(column)?).unwrap_or(0))
    }

    pub fn size(&self, column: &str) -> Result<u64> {
        Ok(self.count(column)? as u64)
    }

    pub fn position(&self, column: &str) -> Result<Position> {
        self.get(column).map(Position)
    }

    pub fn time(&self, column: &str) -> Result<Timestamp> {
        self.get(column).map(Timestamp)
    }

    pub fn optional_time(&self, column: &str) -> Result<Option<Timestamp>> {
        Ok(self.get::<Option<i64>>(column)?.map(Timestamp))
    }

    pub fn topic(&self) -> Result<TopicKey> {
        self.get("topic").map(TopicKey::from_stored)
    }

    pub fn shard(&self) -> Result<Shard> {
        Ok(Shard(self.count("shard")? as u8))
    }

    pub fn event_id(&self, column: &'static str) -> Result<EventId> {
        Ok(EventId(Uuid::from_bytes(self.array(column)?)))
    }

    pub fn optional_subscription_id(&self) -> Result<Option<SubscriptionId>> {
        let id: Option<i64> = self.get("subscription_id")?;
        Ok(id.map(SubscriptionId))
    }

    pub fn owner(&self) -> Result<Option<KeyId>> {
        Ok(self.get::<Option<i64>>("owner")?.map(KeyId))
    }

    pub fn array<const N: usize>(&self, column: &'static str) -> Result<[u8; N]> {
        let bytes: &[u8] = self.get(column)?;
        bytes.try_into().map_err(|_| StoreError::Unreadable(column))
    }

    pub fn word<T: FromStr>(&self, column: &'static str) -> Result<T> {
        let word: &str = self.get(column)?;
        word.parse().map_err(|_| StoreError::Unreadable(column))
    }

    /// SQL's NULL reads as JSON's null.
    pub fn json<T: DeserializeOwned>(&self, column: &'static str) -> Result<T> {
        let text = self.get::<Option<&str>>(column)?.unwrap_or("null");
        serde_json::from_str(text).map_err(|_| StoreError::Unreadable(column))
    }
}

/// Reads each row, or the only one.
pub trait Rows {
    fn each<T>(&self, read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>>;
    fn optional<T>(&self, read: impl FnOnce(&Row) -> Result<T>) -> Result<Option<T>>;
    fn one(&self) -> Result<&Row>;
}

impl Rows for [Row] {
    fn each<T>(&self, read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.iter().map(read).collect()
    }

    fn optional<T>(&self, read: impl FnOnce(&Row) -> Result<T>) -> Result<Option<T>> {
        self.first().map(read).transpose()
    }

    fn one(&self) -> Result<&Row> {
        self.first().ok_or(sqlx::Error::RowNotFound.into())
    }
}
