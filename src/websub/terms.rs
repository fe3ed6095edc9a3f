//! The one place where terms are checked and built, whether they come from a request, from a
//! declared file or from the Node hub's database.
//!
//! `build` takes only parts that have passed their checks. The parts are separate because each
//! caller reports the first fault in the order of its own fields, and under its own names for them.

use crate::delivery::signature::{NotBase64, StandardSigner};
use crate::model::callback::{Callback, CallbackError};
use crate::model::credentials::{Credentials, Secret};
use crate::model::key::Admission;
use crate::model::subscription::{Options, SubscriptionKey, Terms};
use crate::model::topic::{TopicError, TopicKey, check_mqtt_topic};
use crate::outbound::guard::{Confidential, Guard, Reach, Refusal};
use crate::publisher::feed_queries::FeedRules;
use crate::settings::Settings;

/// Why this hub cannot serve a topic URL. It continues a sentence about the URL.
#[derive(Debug, thiserror::Error)]
pub enum UnservedTopic {
    #[error(transparent)]
    Malformed(#[from] TopicError),
    #[error("must start with {}", .roots.join(" or "))]
    OutsideRoots { roots: Vec<String> },
    #[error("{0}")]
    Rule(String),
}

/// Each continues a sentence about its field, which `describe` begins.
#[derive(Debug, thiserror::Error)]
pub enum TermsError {
    #[error(transparent)]
    Topic(#[from] UnservedTopic),
    #[error(transparent)]
    Callback(#[from] CallbackError),
    #[error(transparent)]
    Address(#[from] Refusal),
    #[error(transparent)]
    Secret(#[from] NotBase64),
    #[error("must not have a user and password beside an authorization or OAuth 2")]
    TwoAuthorizations,
    #[error(transparent)]
    TokenAddress(Refusal),
}

/// What a caller's users know the fields as.
pub struct FieldNames {
    pub topic: &'static str,
    pub callback: &'static str,
    pub secret: &'static str,
}

impl TermsError {
    pub fn describe(&self, names: &FieldNames) -> String {
        let field = match self {
            Self::Topic(_) => names.topic,
            Self::Callback(_) | Self::Address(_) | Self::TwoAuthorizations => names.callback,
            Self::TokenAddress(_) => "hub.oauth2_token_url",
            Self::Secret(_) => names.secret,
        };
        format!("{field} {self}")
    }
}

/// The key of a topic URL that this hub could serve.
pub fn served_topic(url: &str, settings: &Settings) -> Result<TopicKey, UnservedTopic> {
    let key = settings.key_of(url)?;
    if let Some((_, feed)) = settings.publishers.of_feed(&key) {
        FeedRules::of(&feed).map_err(UnservedTopic::Rule)?;
        return Ok(key);
    }
    if key.is_hosted() || settings.custom_root.below(&key).is_some() {
        return Ok(key);
    }
    let outside_roots = || UnservedTopic::OutsideRoots {
        roots: settings.topic_roots(),
    };
    let publisher = settings.publishers.of(&key).ok_or_else(outside_roots)?;
    if let Some(mqtt_topic) = publisher.mqtt_topic(&key) {
        check_mqtt_topic(mqtt_topic)?;
    }
    // Discovery uses the URL as it was spelled, so that too has to start with the root.
    if publisher.rebase(url, &publisher.public_root).is_none() {
        return Err(outside_roots());
    }
    Ok(key)
}

pub struct CheckedTopic {
    url: String,
    key: TopicKey,
}

impl CheckedTopic {
    pub fn parse(url: &str, settings: &Settings) -> Result<Self, TermsError> {
        let key = served_topic(url, settings)?;
        let url = url.to_owned();
        Ok(Self { url, key })
    }
}

pub struct CheckedCallback {
    url: Callback,
    /// From a user and password in the URL.
    authorization: Option<Secret>,
}

impl CheckedCallback {
    /// Checks only the URL's form. The terms have to pass `check_addresses` before they are stored.
    pub fn parse(text: &str) -> Result<Self, TermsError> {
        let (url, authorization) = Callback::parse(text.trim())?;
        Ok(Self { url, authorization })
    }
}

/// A URL that the hub would call for some terms, and that has passed the guard so far.
pub struct Destination {
    pub url: Callback,
    pub reach: Reach,
    /// Names its field, if the addresses that its host resolves to are refused.
    pub refused: fn(Refusal) -> TermsError,
}

/// Whether the operator lets the hub call the callback and the token URL, as far as that shows
/// without a DNS lookup. `carried` is what the callback would be sent.
pub fn check_addresses(
    terms: &Terms,
    carried: Option<Confidential>,
    guard: &Guard,
) -> Result<Vec<Destination>, TermsError> {
    let check = |url: Callback, carried, refused: fn(Refusal) -> TermsError| {
        let reach = guard.check(&url, carried).map_err(refused)?;
        Ok::<_, TermsError>(Destination {
            url,
            reach,
            refused,
        })
    };
    let mut destinations = vec![check(terms.callback.clone(), carried, TermsError::Address)?];
    if let Some(client) = &terms.credentials.oauth2 {
        let url = Callback::from_stored(&client.token_url);
        let carried = Some(Confidential::Credentials);
        destinations.push(check(url, carried, TermsError::TokenAddress)?);
    }
    Ok(destinations)
}

/// What deliveries are signed or sent with.
#[derive(Default)]
pub struct CheckedSecrets(Credentials);

impl CheckedSecrets {
    /// A secret that starts with `whsec_` has to be a key for Standard Webhooks.
    pub fn new(credentials: Credentials, callback: &CheckedCallback) -> Result<Self, TermsError> {
        let has_own = credentials.authorization.is_some() || credentials.oauth2.is_some();
        if has_own && callback.authorization.is_some() {
            return Err(TermsError::TwoAuthorizations);
        }
        if let Some(secret) = &credentials.secret
            && let Some(Err(problem)) = StandardSigner::new(secret)
        {
            return Err(problem.into());
        }
        Ok(Self(credentials))
    }

    /// The Node hub gives `whsec_` no meaning, so a secret that works there is taken as it is.
    pub fn imported(secret: Option<Secret>) -> Self {
        Self(Credentials {
            secret,
            ..Credentials::default()
        })
    }
}

/// Those of a request are a stranger's, until it is authorised.
pub fn build(
    topic: CheckedTopic,
    callback: CheckedCallback,
    secrets: CheckedSecrets,
    options: Options,
) -> Terms {
    let (key, admission) = if options.declared_in.is_some() {
        let key = SubscriptionKey::declared(&topic.key, &callback.url, options.matching.as_deref());
        (key, Admission::Declared)
    } else {
        (
            SubscriptionKey::of(&topic.key, &callback.url),
            Admission::Stranger,
        )
    };
    let mut credentials = secrets.0;
    credentials.authorization = credentials.authorization.or(callback.authorization);
    Terms {
        key,
        topic_url: topic.url,
        topic: topic.key,
        callback: callback.url,
        credentials,
        options,
        admission,
    }
}
