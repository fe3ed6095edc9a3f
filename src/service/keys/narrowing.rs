//! Whether a change of a key takes something away that its feeds may hold.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::credentials::Credentials;
use crate::model::key::Key;
use crate::model::topic::TopicKey;

pub enum Effect {
    /// Its feeds go on.
    KeepsAll,
    /// So they do, if the new grant has every Datastream that the old one has now.
    DependsOnPublisher,
    Narrows,
}

pub fn effect(old: &Key, new: &Key) -> Effect {
    if !new.is_limited() && old.login.is_none() {
        return Effect::KeepsAll;
    }
    let (Some(before), Some(after)) = (&old.definition.datastreams, &new.definition.datastreams)
    else {
        // Feeds from before a key lost its limits run on, and have collected everything since.
        let is_same = old.definition.datastreams == new.definition.datastreams
            && old.is_limited() == new.is_limited()
            && prefixes(old).all(|prefix| prefixes(new).any(|it| it == prefix));
        return if is_same {
            Effect::KeepsAll
        } else {
            Effect::Narrows
        };
    };
    let has_same_account = old.login.as_ref().map(account) == new.login.as_ref().map(account);
    if before.publisher != after.publisher || !has_same_account {
        return Effect::Narrows;
    }
    if before.filter == after.filter || after.filter.is_none() {
        return Effect::KeepsAll;
    }
    Effect::DependsOnPublisher
}

fn prefixes(key: &Key) -> impl Iterator<Item = &TopicKey> {
    key.definition.topics.iter().flat_map(|it| &it.prefixes)
}

/// Who the credentials are of, which a new password does not change.
fn account(login: &Credentials) -> Vec<u8> {
    if let Some(client) = &login.oauth2 {
        let mut account = format!(
            "{:?}",
            (&client.token_url, &client.client_id, &client.scope)
        );
        for (name, value) in [
            ("audience", &client.audience),
            ("resource", &client.resource),
        ] {
            account.extend(value.iter().map(|value| format!(" {name} {value:?}")));
        }
        return account.into_bytes();
    }
    let header = login
        .authorization
        .as_ref()
        .map_or(&[][..], |it| it.expose());
    let basic = header
        .strip_prefix(b"Basic ")
        .and_then(|it| BASE64_STANDARD.decode(it).ok());
    match basic {
        Some(login) => login.into_iter().take_while(|byte| *byte != b':').collect(),
        None => header.to_vec(),
    }
}
