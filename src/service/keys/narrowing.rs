//! Whether a change of a key takes something away that its feeds may hold.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::credentials::Credentials;
use crate::model::key::Key;
use crate::model::topic::{Root, TopicKey, TopicKind};
use crate::sensorthings::reach::NamedStreams;
use crate::settings::{Settings, feeds_have_publisher, is_at_or_below};

pub enum Effect {
    /// Its feeds go on.
    KeepsAll,
    /// So they do, if the new grant has every Datastream that the old one has now.
    DependsOnPublisher,
    Narrows,
}

pub fn effect(settings: &Settings, old: &Key, new: &Key) -> Effect {
    if !new.is_limited() && old.login.is_none() {
        return Effect::KeepsAll;
    }
    // Feeds from before a key lost its limits run on, and have collected everything since.
    if !old.is_limited() || !keeps_prefixes(settings, old, new) {
        return Effect::Narrows;
    }
    let Some(before) = &old.definition.datastreams else {
        // An account would take the place of its prefixes.
        return match new.login {
            Some(_) => Effect::Narrows,
            None => Effect::KeepsAll,
        };
    };
    let mut roots = settings.publishers.iter().map(|it| &it.root);
    let root = roots.find(|it| it.as_str() == before.publisher);
    if old.login.is_none() && root.is_some_and(|root| feeds_have_publisher(new, root)) {
        return Effect::KeepsAll;
    }
    let Some(after) = &new.definition.datastreams else {
        return Effect::Narrows;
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

/// Whether its feeds can still have all that the old prefixes gave them.
fn keeps_prefixes(settings: &Settings, old: &Key, new: &Key) -> bool {
    let (before, after) = (old.prefixes_in_feeds(), new.prefixes_in_feeds());
    let is_kept = |prefix: &&TopicKey| after.iter().any(|it| is_at_or_below(it, prefix.as_str()));
    let lost = Vec::from_iter(before.iter().filter(|it| !is_kept(it)).cloned());
    // Its publisher may come back into the settings, and its feeds with it.
    let is_of_unknown = |prefix: &TopicKey| {
        prefix.kind() == TopicKind::Publisher && settings.publishers.of(prefix).is_none()
    };
    let keeps_streams = |root: &Root| {
        let fit = |prefixes| NamedStreams::of(prefixes, root).fit_in_a_request();
        let keeps_named = NamedStreams::of(&lost, root).is_empty() && (fit(after) || !fit(before));
        feeds_have_publisher(new, root) || (keeps_named && !feeds_have_publisher(old, root))
    };
    !lost.iter().any(is_of_unknown) && settings.publishers.iter().all(|it| keeps_streams(&it.root))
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
