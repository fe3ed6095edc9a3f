//! An open hub has no key that limits reading, since its holder could simply leave it out.

use crate::admission::has_refused_strangers;
use crate::core::Core;
use crate::model::key::{Key, Scope};
use crate::model::time::Timestamp;
use crate::store;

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
fn limits_reading(key: &Key) -> bool {
    key.is_limited() && key.has_scope(Scope::Subscribe) && !key.is_expired(Timestamp::now())
}

async fn strangers_have_everything(core: &Core) -> store::Result<bool> {
    if !core.settings.is_open() {
        return Ok(false);
    }
    for publisher in core.settings.publishers.iter() {
        if publisher.has_login() || has_refused_strangers(core, publisher).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) async fn is_undermined(key: &Key, core: &Core) -> store::Result<bool> {
    Ok(limits_reading(key) && strangers_have_everything(core).await?)
}

/// For a start, since the settings may have changed since the keys were made.
pub async fn check_stored_keys(core: &Core) -> anyhow::Result<()> {
    let keys = core.keys.table();
    if let Some(key) = keys.iter().find(|key| limits_reading(key))
        && strangers_have_everything(core).await?
    {
        let key = key.to_string();
        return Err(OpenHub { key }.into());
    }
    Ok(())
}
