//! Brings the schema up to date. sqlx's migrator needs a session lock, which a pooler breaks.

use super::lane::Dialect;
use super::sql::{Rows, sql};
use super::{OpenError, Store};

macro_rules! migration {
    ($file:literal) => {
        (
            include_str!(concat!("../../migrations/postgres/", $file)),
            include_str!(concat!("../../migrations/sqlite/", $file)),
        )
    };
}

/// A migration's version is its place in this list, from 1. Never edit one that was released.
const MIGRATIONS: &[(&str, &str)] = &[migration!("0001_core.sql")];

impl Store {
    pub(super) async fn migrate(&self) -> Result<(), OpenError> {
        let mut transaction = self.upkeep.begin().await?;
        if self.is_shared() {
            // Nodes that start together take turns. The number spells "websub".
            transaction.script("SELECT pg_advisory_xact_lock(131277179229538)").await?;
        }
        transaction.script("CREATE TABLE IF NOT EXISTS hub_migrations (version BIGINT PRIMARY KEY)").await?;
        let latest = sql("SELECT COALESCE(max(version), 0) AS version FROM hub_migrations");
        let applied: i64 = transaction.run(latest).await?.one()?.get("version")?;
        if applied > MIGRATIONS.len() as i64 {
            return Err(OpenError::NewerSchema(applied));
        }
        for (version, (postgres, sqlite)) in (1_i64..).zip(MIGRATIONS).filter(|(version, _)| *version > applied) {
            transaction.script(if self.dialect == Dialect::Sqlite { sqlite } else { postgres }).await?;
            transaction.run(sql("INSERT INTO hub_migrations VALUES ($1)").bind(version)).await?;
        }
        Ok(transaction.commit().await?)
    }
}
