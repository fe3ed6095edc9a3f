//! An open hub has no key that limits reading, since its holder could simply leave it out.

use crate::core::Core;
use crate::model::key::Key;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::admission::is_guarded;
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

/// Whether strangers have all that the key has, or all of a part that it has only some of.
pub(super) async fn is_undermined(key: &Key, core: &Core) -> store::Result<bool> {
    let settings = &core.settings;
    if !settings.is_open() || !key.limits_reading(Timestamp::now()) {
        return Ok(false);
    }
    let definition = &key.definition;
    let prefixes: Vec<_> = definition
        .topics
        .iter()
        .flat_map(|it| &it.prefixes)
        .collect();
    if prefixes
        .iter()
        .any(|it| it.is_hosted() && it.as_str() != "/")
    {
        return Ok(true);
    }
    let mut has_guarded_publisher = false;
    for publisher in settings.publishers.iter() {
        let root = publisher.root.as_str();
        let is_within = |it: &&TopicKey| {
            it.as_str() != root
                && settings
                    .publishers
                    .behind(it)
                    .is_some_and(|of| of.id == publisher.id)
        };
        let has_some_of_it = prefixes.iter().any(is_within)
            || definition
                .datastreams
                .as_ref()
                .is_some_and(|it| it.publisher == root);
        if is_guarded(core, publisher).await? {
            has_guarded_publisher = true;
        } else if has_some_of_it {
            return Ok(true);
        }
    }
    Ok(!has_guarded_publisher)
}

/// For a start, since the settings may have changed since the keys were made.
pub async fn check_stored_keys(core: &Core) -> anyhow::Result<()> {
    for key in core.keys.table().iter() {
        if is_undermined(key, core).await? {
            let key = key.to_string();
            return Err(OpenHub { key }.into());
        }
    }
    Ok(())
}
