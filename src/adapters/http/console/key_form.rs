//! The fields of the form that makes or changes a key, as they were typed.

use std::collections::BTreeSet;

use crate::adapters::http::ops::filters;
use crate::adapters::http::problem::{Problem, Reply};
use crate::model::key::{KeyQuotas, Scope};
use crate::service::keys::{KeyChange, KeyRecord, Login};
use crate::websub::form::Form;

#[derive(Default)]
pub struct KeyForm {
    /// That of the key when the form was filled in.
    pub revision: Option<i64>,
    pub name: String,
    pub scopes: BTreeSet<Scope>,
    /// Without it the key has every topic, and the grants below must be empty.
    pub is_limited: bool,
    /// One on each line.
    pub topics: String,
    pub datastreams: String,
    pub publisher: String,
    pub username: String,
    password: String,
    pub has_login: bool,
    pub drops_login: bool,
    pub expires: String,
    pub subscriptions: String,
    pub streams: String,
    pub requests_per_minute: String,
}

fn text_of(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

fn unless_empty(text: &str) -> Option<String> {
    Some(text.to_owned()).filter(|text| !text.is_empty())
}

impl KeyForm {
    pub fn for_new_key() -> Self {
        Self {
            scopes: [Scope::Subscribe].into(),
            is_limited: true,
            ..Self::default()
        }
    }

    pub fn of(key: &KeyRecord) -> Self {
        Self {
            revision: Some(key.revision),
            name: key.name.clone(),
            scopes: key.scopes.iter().copied().collect(),
            is_limited: key.limited,
            topics: key.topics.as_deref().unwrap_or_default().join("\n"),
            datastreams: text_of(key.datastreams.as_ref()),
            publisher: text_of(key.publisher.as_ref()),
            has_login: key.has_publisher_credentials,
            expires: text_of(key.expires_at),
            subscriptions: text_of(key.quotas.subscriptions),
            streams: text_of(key.quotas.streams),
            requests_per_minute: text_of(key.quotas.requests_per_minute),
            ..Self::default()
        }
    }

    pub fn read(form: &Form) -> Reply<Self> {
        let text = |name| {
            form.text(name)
                .map(|it| it.unwrap_or_default().trim().to_owned())
        };
        let is_ticked = |scope: &Scope| form.all("scope").any(|it| it == scope.as_str().as_bytes());
        Ok(Self {
            revision: form.parsed("revision")?,
            name: text("name")?,
            scopes: Scope::ALL.iter().copied().filter(is_ticked).collect(),
            is_limited: text("reach")? != "all",
            topics: text("topics")?,
            datastreams: text("datastreams")?,
            publisher: text("publisher")?,
            username: text("username")?,
            password: form.text("password")?.unwrap_or_default().to_owned(),
            has_login: !text("has_login")?.is_empty(),
            drops_login: !text("drop_login")?.is_empty(),
            expires: text("expires")?,
            subscriptions: text("subscriptions")?,
            streams: text("streams")?,
            requests_per_minute: text("requests_per_minute")?,
        })
    }

    pub fn change(&self) -> Reply<KeyChange> {
        let lines = self.topics.lines().map(str::trim);
        let topics: Vec<_> = lines.filter_map(unless_empty).collect();
        let login = self.login();
        let will_have_login = login.as_ref().map_or(self.has_login, Option::is_some);
        let has_datastreams = !self.datastreams.is_empty() || will_have_login;
        if !self.is_limited && (has_datastreams || !topics.is_empty()) {
            return Err(Problem::bad(
                "a key with every topic has no grants; choose “Only these”, or empty them",
            ));
        }
        // An empty list limits a key that has no other grant.
        let needs_topics = !topics.is_empty() || (self.is_limited && !has_datastreams);
        Ok(KeyChange {
            revision: self.revision,
            name: Some(self.name.clone()),
            scopes: Some(self.scopes.iter().copied().collect()),
            all_topics: Some(!self.is_limited),
            topics: Some(needs_topics.then_some(topics)),
            datastreams: Some(unless_empty(&self.datastreams)),
            publisher_credentials: login,
            publisher: unless_empty(&self.publisher).filter(|_| has_datastreams),
            expires_at: Some(unless_empty(&self.expires)),
            quotas: Some(Some(KeyQuotas {
                subscriptions: filters::parse("subscriptions", Some(&self.subscriptions))?,
                streams: filters::parse("streams", Some(&self.streams))?,
                requests_per_minute: filters::parse(
                    "requests a minute",
                    Some(&self.requests_per_minute),
                )?,
            })),
        })
    }

    /// As in a `KeyChange`.
    fn login(&self) -> Option<Option<Login>> {
        if self.username.is_empty() && self.password.is_empty() {
            return self.drops_login.then_some(None);
        }
        Some(Some(Login {
            username: unless_empty(&self.username),
            password: unless_empty(&self.password),
            ..Login::default()
        }))
    }
}
