//! What an operator says about a key, and the key that comes of it.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::model::callback::Callback;
use crate::model::credentials::{Credentials, OAuth2Client, Secret, basic_authorization};
use crate::model::key::{DatastreamGrant, Key, KeyQuotas, Scope, TopicGrant};
use crate::model::moment::Moment;
use crate::model::time::Timestamp;
use crate::sensorthings::odata;
use crate::settings::Settings;

const MAX_NAME_CHARACTERS: usize = 200;
const MAX_PREFIXES: usize = 1000;
/// It goes into a URL, with a feed's own filter.
const MAX_FILTER_BYTES: usize = 2000;

/// A member that is left out stays as it is, and one that is null is taken away.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KeyChange {
    /// That of the key as it was read. The change is refused if the key has another by now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// Required for a new key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Required for a new key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<Vec<Scope>>,
    /// True gives it every topic, in place of the grants that it has. A key needs either this or
    /// a grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_topics: Option<bool>,
    /// URL prefixes, by whole segments. An empty list grants no topic.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub topics: Option<Option<Vec<String>>>,
    /// An OData filter over the publisher's Datastreams.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub datastreams: Option<Option<String>>,
    /// With these, the publisher decides which Datastreams the key has.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub publisher_credentials: Option<Option<Login>>,
    /// The name of the publisher that those two are for, if the hub has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publisher: Option<String>,
    /// A time, which is in UTC unless it has an offset, or a span from now such as `90d`.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Option<String>>,
    /// They are replaced as a whole.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub quotas: Option<Option<KeyQuotas>>,
}

/// Tells null from a member that is left out.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    member: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(member).map(Some)
}

/// One of: a username and a password; an `Authorization` header; or OAuth 2 client credentials.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    pub authorization: Option<String>,
    pub oauth2_token_url: Option<String>,
    pub oauth2_client_id: Option<String>,
    pub oauth2_client_secret: Option<String>,
    pub oauth2_scope: Option<String>,
    pub oauth2_audience: Option<String>,
    pub oauth2_resource: Option<String>,
}

/// It names the member that is wrong.
#[derive(Debug, thiserror::Error)]
#[error("{member} {problem}")]
pub struct BadChange {
    member: &'static str,
    problem: String,
}

pub(super) fn bad(member: &'static str, problem: impl ToString) -> BadChange {
    let problem = problem.to_string();
    BadChange { member, problem }
}

impl KeyChange {
    /// Defines a new key.
    pub(super) fn fill_in(mut self, key: &mut Key, settings: &Settings) -> Result<(), BadChange> {
        self.all_topics.get_or_insert(false);
        self.apply_to(key, settings)
    }

    pub(super) fn apply_to(mut self, key: &mut Key, settings: &Settings) -> Result<(), BadChange> {
        let may_have_all = self.all_topics.unwrap_or(!key.is_limited());
        if self.all_topics == Some(true) {
            self.take_grants_away()?;
        }
        self.set_members(key, settings)?;
        if !key.is_limited() && !may_have_all {
            let problem = "must be true (--all-topics) for a key that is left without a grant; \
                           otherwise give it topics, datastreams or publisher_credentials, or \
                           \"topics\": [] (--topic) for no topic";
            return Err(bad("all_topics", problem));
        }
        Ok(())
    }

    fn take_grants_away(&mut self) -> Result<(), BadChange> {
        let is_given = [
            self.topics.replace(None).flatten().is_some(),
            self.datastreams.replace(None).flatten().is_some(),
            self.publisher_credentials.replace(None).flatten().is_some(),
        ];
        if is_given.contains(&true) {
            let problem = "must not be true beside topics, datastreams or publisher_credentials";
            return Err(bad("all_topics", problem));
        }
        Ok(())
    }

    fn set_members(self, key: &mut Key, settings: &Settings) -> Result<(), BadChange> {
        let definition = &mut key.definition;
        if let Some(name) = self.name {
            name.trim().clone_into(&mut definition.name);
        }
        let length = definition.name.chars().count();
        if !(1..=MAX_NAME_CHARACTERS).contains(&length)
            || definition.name.contains(char::is_control)
        {
            let problem = format!("must be one line of 1 to {MAX_NAME_CHARACTERS} characters");
            return Err(bad("name", problem));
        }
        if let Some(scopes) = self.scopes {
            definition.scopes = BTreeSet::from_iter(scopes);
        }
        if definition.scopes.is_empty() {
            let problem = "must have one or more of subscribe, publish, ops:read and ops";
            return Err(bad("scopes", problem));
        }
        if let Some(urls) = self.topics {
            definition.topics = urls.map(|urls| read_topics(urls, settings)).transpose()?;
        }
        if let Some(text) = self.expires_at {
            let moment = text.map(|text| text.parse::<Moment>()).transpose();
            let moment =
                moment.map_err(|problem| bad("expires_at", format!("is not valid: {problem}")))?;
            let end = moment.map(|it| it.in_future(&TimeZone::UTC));
            if let Some(past) =
                end.filter(|it| *it <= Timestamp::now() && end != definition.expires_at)
            {
                let problem = format!(
                    "is {}, which is in the past; to end a key now, revoke it",
                    past.readable()
                );
                return Err(bad("expires_at", problem));
            }
            definition.expires_at = end;
        }
        if let Some(quotas) = self.quotas {
            definition.quotas = quotas.unwrap_or_default();
        }
        if definition.quotas.requests_per_minute == Some(0) {
            return Err(bad(
                "quotas.requests_per_minute",
                "must be at least 1, or null",
            ));
        }

        let earlier = definition.datastreams.take();
        let filter = match self.datastreams {
            Some(filter) => filter.as_deref().map(read_filter).transpose()?,
            None => earlier.as_ref().and_then(|grant| grant.filter.clone()),
        };
        let keeps_login = key.login.is_some() && self.publisher_credentials.is_none();
        if let Some(login) = self.publisher_credentials {
            key.login = login.map(Login::into_credentials).transpose()?;
        }
        if filter.is_none() && key.login.is_none() {
            if self.publisher.is_some() {
                return Err(bad(
                    "publisher",
                    "needs datastreams or publisher_credentials",
                ));
            }
            return Ok(());
        }
        let earlier = earlier.map(|grant| grant.publisher);
        let publisher = match (self.publisher, &earlier) {
            (None, Some(root)) => root.clone(),
            (name, _) => find_publisher(name.as_deref(), settings)?,
        };
        if keeps_login && earlier.as_ref() != Some(&publisher) {
            let problem = "must be given anew, or as null, for another publisher";
            return Err(bad("publisher_credentials", problem));
        }
        definition.datastreams = Some(DatastreamGrant { publisher, filter });
        Ok(())
    }
}

fn read_topics(urls: Vec<String>, settings: &Settings) -> Result<TopicGrant, BadChange> {
    if urls.len() > MAX_PREFIXES {
        return Err(bad(
            "topics",
            format!("must not have more than {MAX_PREFIXES} prefixes"),
        ));
    }
    let urls: Vec<_> = urls.iter().map(|url| url.trim().to_owned()).collect();
    let mut prefixes = Vec::new();
    for url in &urls {
        let of_url = settings.prefixes_of(url);
        prefixes.extend(
            of_url.map_err(|problem| bad("topics", format!("has {url:?}, which {problem}")))?,
        );
    }
    Ok(TopicGrant { urls, prefixes })
}

fn read_filter(text: &str) -> Result<String, BadChange> {
    if text.trim().is_empty() || text.len() > MAX_FILTER_BYTES {
        let problem = format!("must be an OData filter of 1 to {MAX_FILTER_BYTES} bytes, or null");
        return Err(bad("datastreams", problem));
    }
    let filter = odata::tidy(text);
    filter.ok_or_else(|| bad("datastreams", "has quotes or parentheses that do not match"))
}

/// Returns its root.
fn find_publisher(name: Option<&str>, settings: &Settings) -> Result<String, BadChange> {
    let all: Vec<_> = settings
        .publishers
        .iter()
        .filter(|it| it.is_sensorthings)
        .collect();
    let mut named = all
        .iter()
        .filter(|it| name.is_none_or(|name| it.name == name.trim()));
    if let (Some(publisher), None) = (named.next(), named.next()) {
        return Ok(publisher.root.as_str().to_owned());
    }
    if all.is_empty() {
        return Err(bad(
            "datastreams",
            "need a SensorThings publisher, and this hub has none",
        ));
    }
    let names: Vec<_> = all.iter().map(|it| it.name.as_str()).collect();
    Err(bad(
        "publisher",
        format!("must be one of {}", names.join(", ")),
    ))
}

impl Login {
    fn into_credentials(self) -> Result<Credentials, BadChange> {
        const MEMBER: &str = "publisher_credentials";
        let oauth2 = (
            self.oauth2_token_url,
            self.oauth2_client_id,
            self.oauth2_client_secret,
        );
        let mut credentials = Credentials::default();
        match (self.username, self.password, self.authorization, oauth2) {
            (Some(user), Some(password), None, (None, None, None)) => {
                let login = format!("{user}:{password}");
                credentials.authorization = Some(basic_authorization(login.as_bytes()));
            }
            (None, None, Some(value), (None, None, None))
                if !value.trim().is_empty() && !value.contains(char::is_control) =>
            {
                credentials.authorization = Some(Secret::from(value.trim().to_owned()));
            }
            (None, None, None, (Some(url), Some(client_id), Some(secret))) => {
                let url = Callback::parse(url.trim());
                let (url, _) = url.map_err(|problem| bad("oauth2_token_url", problem))?;
                credentials.oauth2 = Some(Box::new(OAuth2Client {
                    token_url: url.to_string(),
                    client_id,
                    client_secret: Secret::from(secret),
                    scope: self.oauth2_scope,
                    audience: self.oauth2_audience,
                    resource: self.oauth2_resource,
                }));
            }
            _ => {
                let problem = "must have a username and a password; or an authorization of one \
                               line; or an oauth2_token_url, oauth2_client_id and \
                               oauth2_client_secret";
                return Err(bad(MEMBER, problem));
            }
        }
        Ok(credentials)
    }
}
