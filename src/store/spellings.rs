//! Subscriptions whose key was made from their callback as it was spelled.
//!
//! Format 1 did that, so a callback with `%7E` has another key there than it would get now. A key
//! cannot be changed, since it picks the shard and the secrets are sealed to it. No such subscription
//! is made any more, so they are read once, and a request for any spelling takes on the stored key.

use std::collections::HashMap;

use super::sql::sql;
use super::{Result, Store};
use crate::model::callback::Callback;
use crate::model::subscription::{SubscriptionKey, Terms};
use crate::settings::Settings;

/// By the key that each would get now. Two spellings may both have been subscribed.
pub struct OldKeys(HashMap<SubscriptionKey, Vec<(Callback, SubscriptionKey)>>);

impl OldKeys {
    pub async fn load(store: &Store, settings: &Settings) -> Result<Self> {
        // Upper-case escapes of reserved characters are by far the most, and are canonical already.
        let has_other_escape = if store.is_shared() {
            "callback ~ '%([a-f]|.[a-f]|2[DE]|3[0-9]|[46][1-9A-F]|[57][0-9A]|5F|7E)'"
        } else {
            "instr(callback, '%') > 0"
        };
        let statement = sql(format!(
            "SELECT pair, topic_url, callback FROM hub_subscriptions
             WHERE expires_at IS NOT NULL AND {has_other_escape}
             UNION SELECT pair, topic_url, callback FROM hub_requests
             WHERE status = 'pending' AND {has_other_escape}"
        ));
        let mut keys: HashMap<_, Vec<_>> = HashMap::new();
        for row in store.lanes.read.run(statement).await? {
            let callback = Callback::from_stored(row.get("callback")?);
            let (Ok(stored), Ok(topic)) =
                (row.array("pair"), settings.key_of(row.get("topic_url")?))
            else {
                continue;
            };
            let key = SubscriptionKey::of(&topic, &callback);
            if key.0 != stored {
                keys.entry(key)
                    .or_default()
                    .push((callback, SubscriptionKey(stored)));
            }
        }
        Ok(Self(keys))
    }

    /// The key under which these terms are subscribed, or else their own. The same spelling comes first.
    pub async fn key_for(&self, store: &Store, terms: &Terms) -> Result<SubscriptionKey> {
        let Some(old) = self.0.get(&terms.key) else {
            return Ok(terms.key);
        };
        let same_spelling = old
            .iter()
            .filter(|(callback, _)| *callback == terms.callback);
        let mut candidates: Vec<_> = same_spelling.map(|(_, key)| *key).collect();
        candidates.push(terms.key);
        candidates.extend(old.iter().map(|(_, key)| *key));
        for key in candidates {
            if store.subscriptions().existing(key).await?.is_some() {
                return Ok(key);
            }
        }
        Ok(terms.key)
    }
}
