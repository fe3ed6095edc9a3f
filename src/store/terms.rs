//! The columns that requests and subscriptions have in common.

use super::error::Result;
use super::keyring::Keyring;
use super::sql::{Row, Sql, json};
use crate::model::callback::Callback;
use crate::model::subscription::{Shard, SubscriptionKey, Terms};

/// In the order in which `bind_terms` binds them, as `$1` to `$10`.
pub const TERMS_COLUMNS: &str =
    "pair, shard, topic_url, topic, topic_hash, callback, credentials, key_id, options, owner";

pub fn bind_terms(statement: Sql, terms: &Terms, keyring: &Keyring) -> Sql {
    let sealed = keyring.seal(&terms.credentials, terms.key);
    statement
        .bind(terms.key)
        .bind(terms.key.shard())
        .bind(&terms.topic_url)
        .bind(&terms.topic)
        .bind(terms.topic.hash64())
        .bind(terms.callback.as_str())
        .bind(sealed.bytes)
        .bind(sealed.key_id)
        .bind(json(&terms.options))
        .bind(terms.owner)
}

pub fn read_terms(row: &Row, keyring: &Keyring) -> Result<Terms> {
    Ok(Terms {
        key: SubscriptionKey(row.array("pair")?),
        topic_url: row.get("topic_url")?,
        topic: row.topic()?,
        callback: Callback::from_stored(row.get("callback")?),
        credentials: keyring.open(row)?,
        options: row.json("options")?,
        owner: row.owner()?,
    })
}

/// One bit for each shard, which lets a set of them be bound as one value.
pub fn shard_mask(shards: &[Shard]) -> i64 {
    shards.iter().fold(0, |mask, shard| mask | 1 << shard.0)
}
