//! An open hub has no key that limits reading, since its holder could simply leave it out.

use crate::keys::KeyTable;
use crate::model::key::{Key, Scope};
use crate::model::time::Timestamp;
use crate::settings::Settings;

#[derive(Debug, thiserror::Error)]
#[error(
    "{key} may subscribe to only some topics, but the hub would be open, so that anyone could read \
     them all; set HUB_SUBSCRIBE_TOKEN or HUB_PUBLIC_TOPICS, and before you open the hub, revoke \
     such keys or give them every topic"
)]
pub struct OpenHub {
    key: String,
}

/// Grants limit the other scopes on an open hub too, since nobody has those without a token.
pub(super) fn is_undermined(key: &Key, settings: &Settings) -> bool {
    settings.is_open()
        && key.is_limited()
        && key.has_scope(Scope::Subscribe)
        && !key.is_expired(Timestamp::now())
}

/// For a start, since the settings may have changed since the keys were made.
pub fn check_stored_keys(keys: &KeyTable, settings: &Settings) -> Result<(), OpenHub> {
    match keys.iter().find(|key| is_undermined(key, settings)) {
        Some(key) => Err(OpenHub {
            key: key.to_string(),
        }),
        None => Ok(()),
    }
}
