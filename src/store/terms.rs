//! The columns that requests and subscriptions have in common.

use super::error::Result;
use super::keyring::Keyring;
use super::sql::{Row, Value, json, values};
use crate::model::callback::Callback;
use crate::model::key::{Admission, KeyId, TokenMark};
use crate::model::subscription::{Options, Shard, SubscriptionKey, Terms};

/// In the order of `terms_values`.
pub const TERMS_COLUMNS: &str = "pair, shard, topic_url, topic, topic_hash, callback, credentials, \
    key_id, options, owner, token_mark";

pub fn terms_values(terms: &Terms, keyring: &Keyring) -> Vec<Value> {
    let sealed = keyring.seal(&terms.credentials, terms.key);
    values![
        terms.key,
        terms.key.shard(),
        &terms.topic_url,
        &terms.topic,
        terms.topic.hash64(),
        terms.callback.as_str(),
        sealed.bytes,
        sealed.key_id,
        json(&terms.options),
        terms.owner(),
        terms.admission.token_mark(),
    ]
}

pub fn read_terms(row: &Row, keyring: &Keyring) -> Result<Terms> {
    let options: Options = row.json("options")?;
    let admission = match options.declared_in {
        Some(_) => Admission::Declared,
        None => read_admission(row, "")?,
    };
    Ok(Terms {
        key: SubscriptionKey(row.array("pair")?),
        topic_url: row.get("topic_url")?,
        topic: row.topic()?,
        callback: Callback::from_stored(row.get("callback")?),
        credentials: keyring.open(row)?,
        options,
        admission,
    })
}

/// For a row that is not of a declared subscription. Its two columns' names have a prefix.
pub fn read_admission(row: &Row, prefix: &str) -> Result<Admission> {
    let column = |name| row.get::<Option<i64>>(&format!("{prefix}{name}"));
    Ok(match (column("owner")?, column("token_mark")?) {
        (Some(owner), _) => Admission::Key(KeyId(owner)),
        (None, Some(mark)) => Admission::Token(TokenMark(mark as i32)),
        (None, None) => Admission::Stranger,
    })
}

/// One bit for each shard, which lets a set of them be bound as one value.
pub fn shard_mask(shards: &[Shard]) -> i64 {
    shards.iter().fold(0, |mask, shard| mask | 1 << shard.0)
}
