//! Moving stored credentials to the current secret key.

use super::Store;
use super::error::{Result, StoreError};
use super::keyring::Keyring;
use super::sql::{Row, Rows, Value, sql, values};
use crate::model::subscription::SubscriptionKey;

pub async fn check_key(store: &Store) -> Result<()> {
    let statement = sql("SELECT value FROM hub_meta WHERE name = 'key_id'");
    let rows = store.lanes.read.run(statement).await?;
    match rows.optional(|row| row.get::<String>("value"))? {
        Some(last_used) if !store.keyring.has(&last_used) => Err(StoreError::UnknownKey),
        _ => Ok(()),
    }
}

/// Seals everything that is not yet under the current key.
pub async fn adopt_current_key(store: &Store) -> Result<()> {
    check_key(store).await?;
    for table in ["hub_subscriptions", "hub_requests", "hub_keys"] {
        let mut after = 0;
        while let Some(last) = reseal_some(store, table, after).await? {
            after = last;
        }
    }
    let note = match store.keyring.current_id() {
        Some(key_id) => sql("INSERT INTO hub_meta VALUES ('key_id', $1)
             ON CONFLICT (name) DO UPDATE SET value = $1")
        .bind(key_id),
        None => sql("DELETE FROM hub_meta WHERE name = 'key_id'"),
    };
    store.lanes.write.execute(note).await
}

/// Returns the id of the last row that it found under another key.
async fn reseal_some(store: &Store, table: &str, after: i64) -> Result<Option<i64>> {
    let keyring = &store.keyring;
    let find_stale = sql(format!(
        "SELECT id, pair, credentials, key_id FROM {table}
         WHERE credentials IS NOT NULL AND COALESCE(key_id, '') <> $1 AND id > $2
         ORDER BY id LIMIT 5000"
    ))
    .bind(keyring.current_id().unwrap_or_default())
    .bind(after);
    let stale = store.lanes.upkeep.run(find_stale).await?;
    // A row that does not open stays as it is, and is reported when its work comes up.
    let resealed = stale.iter().filter_map(|row| reseal(keyring, row).ok());
    // Comparing with the old value spares a row that another node renewed meanwhile.
    let update = sql(format!(
        "WITH fresh (id, old, credentials, key_id) AS ({{rows}})
         UPDATE {table} SET credentials = fresh.credentials, key_id = fresh.key_id
         FROM fresh WHERE {table}.id = fresh.id AND {table}.credentials = fresh.old"
    ));
    store.lanes.upkeep.execute(update.rows(resealed)).await?;
    stale.last().map(|row| row.get("id")).transpose()
}

fn reseal(keyring: &Keyring, row: &Row) -> Result<Vec<Value>> {
    let id: i64 = row.get("id")?;
    let old: Vec<u8> = row.get("credentials")?;
    let new = keyring.seal(&keyring.open(row)?, SubscriptionKey(row.array("pair")?));
    Ok(values![id, old, new.bytes, new.key_id])
}
