//! The servers whose topics the hub offers: `STA_*` for one, `[[publishers]]` for any number.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::broker::Broker;
use super::error::SettingsError;
use super::following::Following;
use super::pace::PaceOverrides;
use super::parse::{self, ValueError};
use super::raw::RawSettings;
use crate::model::credentials::OAuth2Client;
use crate::model::topic::{Root, TopicKey};
use crate::model::word::word_enum;
use crate::sensorthings::feed::Feed;
use crate::sensorthings::follow::{Parent, Placement, Unfollowable, place};
use crate::sensorthings::odata::Path;

const DEFAULT_ROOT: &str = "http://localhost:8080/FROST-Server";
const DEFAULT_DENIED_OPTIONS: [&str; 4] = ["$top", "$skip", "$orderby", "$count"];
/// These say nothing of who is asking. Any other header may be a login.
const PLAIN_HEADERS: [&str; 7] = [
    "accept",
    "accept-language",
    "cache-control",
    "host",
    "user-agent",
    "x-forwarded-host",
    "x-forwarded-proto",
];
/// As often as the Datastreams of feeds are listed.
const RECHECK_EVERY: Duration = Duration::from_secs(15);
const MAX_NAME_BYTES: usize = 64;

word_enum! {
    /// How the hub asks a publisher whether it offers a topic.
    Discovery {
        Links = "links",
        Exists = "exists",
        None = "none",
    }
}

word_enum! {
    /// Which payloads are passed on.
    Content {
        Json = "json",
        Any = "any",
    }
}

word_enum! {
    /// How a publisher tells of its events.
    PublisherKind {
        Mqtt = "mqtt",
        Ping = "ping",
        /// It does not, so the hub asks its SensorThings API.
        Poll = "poll",
    }
}

/// Tells this node's publishers apart. It is a place in the settings, so it is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PublisherId(usize);

#[derive(Clone, Debug)]
pub struct Publisher {
    pub id: PublisherId,
    pub name: String,
    pub kind: PublisherKind,
    /// What its topics' keys start with. It is the first public root that the store has known it by.
    pub root: Root,
    /// What its topics' URLs start with.
    pub public_root: Root,
    /// URLs under these still name its topics.
    pub former_roots: Vec<Root>,
    /// Where the hub itself reaches the publisher's HTTP API.
    pub http_root: Root,
    /// Sent with each of the hub's HTTP requests to it.
    pub headers: HeaderMap,
    /// Gets the hub a token for those requests.
    pub oauth2: Option<OAuth2Client>,
    pub tls: TlsFiles,
    /// Only for the kind MQTT.
    pub broker: Option<Broker>,
    /// The least time between two fetches of a pinged topic.
    pub ping_interval: Duration,
    pub discovery: Discovery,
    /// OData options for which the broker would stay silent, in lower case and with their `$`.
    pub denied_options: Vec<String>,
    /// Whether its topics are those of a SensorThings server, and its payloads entities.
    pub is_sensorthings: bool,
    /// Whether the hub reads from its API what the broker has not brought.
    pub backfill: bool,
    pub following: Following,
    pub content: Content,
    /// Whether subscribers may define custom events over its topics.
    pub custom_events: bool,
    allows_feeds: bool,
    pub max_content_size: usize,
    pub max_topics: Option<usize>,
    pub max_subscriptions: Option<usize>,
    pub pace: PaceOverrides,
}

impl Publisher {
    /// `None` if the topic is not this publisher's, or it has no broker.
    pub fn mqtt_topic<'t>(&self, topic: &'t TopicKey) -> Option<&'t str> {
        match self.broker {
            Some(_) => self.root.below(topic),
            None => None,
        }
    }

    pub fn public_roots(&self) -> impl Iterator<Item = &Root> {
        [&self.public_root].into_iter().chain(&self.former_roots)
    }

    /// Moves the URL of one of its topics to a root, and keeps the sender's spelling of the rest.
    pub fn rebase(&self, url: &str, onto: &Root) -> Option<String> {
        let mut roots: Vec<_> = self.public_roots().collect();
        roots.sort_by_key(|root| std::cmp::Reverse(root.as_str().len()));
        roots.into_iter().find_map(|root| root.rebase(url, onto))
    }

    /// For one of its topics.
    pub fn url_of(&self, topic: &TopicKey) -> String {
        self.root
            .transplant(topic, &self.public_root)
            .unwrap_or_else(|| topic.clone())
            .to_url()
    }

    pub fn has_api_login(&self) -> bool {
        let mut headers = self.headers.keys();
        headers.any(|name| !PLAIN_HEADERS.contains(&name.as_str()))
            || self.oauth2.is_some()
            || self.tls.identity.is_some()
    }

    /// At its API or at its broker.
    pub fn has_login(&self) -> bool {
        self.has_api_login() || self.broker.as_ref().is_some_and(Broker::has_login)
    }

    /// Whether the hub may get from it what strangers do not. Otherwise discovery, which asks as a
    /// stranger would, shows that they do.
    pub fn may_be_guarded(&self) -> bool {
        let skips_discovery = self.is_sensorthings && self.discovery == Discovery::None;
        self.has_login() || self.http_root != self.public_root || skips_discovery
    }

    pub fn has_feeds(&self) -> bool {
        self.allows_feeds && self.is_sensorthings
    }

    /// Also gives the parent by which the topic is routed.
    pub fn place(&self, topic: &TopicKey) -> Result<(Placement, Option<Parent>), Unfollowable> {
        place(
            &self.root,
            self.path_of(topic).ok_or(Unfollowable::NoEntities)?,
        )
    }

    /// The headers that are no login.
    pub fn plain_headers(&self) -> HeaderMap {
        let plain = self
            .headers
            .iter()
            .filter(|(name, _)| PLAIN_HEADERS.contains(&name.as_str()));
        plain
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// `None` unless it is a SensorThings topic of this publisher.
    pub fn path_of(&self, topic: &TopicKey) -> Option<Path> {
        if !self.is_sensorthings {
            return None;
        }
        Path::of(&self.root, topic)
    }

    /// `prefix` is `STA_` for the short form, and empty for a table.
    fn read(
        id: PublisherId,
        raw: &RawSettings,
        prefix: &str,
        default_content_size: usize,
    ) -> Result<Self, SettingsError> {
        let key = |name: &str| format!("{prefix}{name}");
        let root: Root = raw.value_or(&key("ROOT_URL"), DEFAULT_ROOT, str::parse)?;
        // This is the one setting that has no prefix in the short form either.
        let http_root = raw.optional("PUBLISHER_URL", str::parse)?;
        let kind = raw.value_or(&key("KIND"), "mqtt", str::parse)?;
        if kind != PublisherKind::Mqtt && raw.has(&key("MQTT_URL")) {
            let problem = format!("a publisher of the kind {kind} has no broker");
            return Err(raw.invalid(&key("MQTT_URL"), problem));
        }
        let default_discovery = match kind {
            PublisherKind::Mqtt => "links",
            // A feed often has its links in its body only.
            PublisherKind::Ping => "exists",
            // A server without MQTT hardly has the WebSub plugin.
            PublisherKind::Poll => "exists",
        };
        let discovery = raw.value_or(&key("DISCOVERY"), default_discovery, str::parse)?;

        // Those of the broker and of backfill are read for either kind, so that they are known.
        let broker = Broker::read(raw, prefix)?;
        // Without discovery it may be a bare broker, with no HTTP API to ask.
        let has_api = discovery != Discovery::None;
        let backfill = raw.optional(&key("BACKFILL"), parse::flag)?;
        if kind == PublisherKind::Poll && backfill == Some(false) {
            let problem = "a publisher of the kind poll has no other way to bring its events";
            return Err(raw.invalid(&key("BACKFILL"), problem));
        }
        let backfill = backfill.unwrap_or(has_api || kind == PublisherKind::Poll);
        let headers = raw.list(&key("HEADERS"), '\n', parse::headers)?;
        let max_content_size = raw.optional(&key("MAX_CONTENT_SIZE"), parse::buffer_size)?;
        let mut publisher = Self {
            id,
            name: raw.value_or(&key("NAME"), "default", parse_name)?,
            kind,
            http_root: http_root.unwrap_or_else(|| root.clone()),
            public_root: root.clone(),
            former_roots: Vec::new(),
            root,
            headers: headers.into_iter().flatten().collect(),
            oauth2: read_oauth2(raw, prefix)?,
            tls: TlsFiles::read(raw, prefix)?,
            broker: Some(broker),
            ping_interval: raw.value_or(&key("PING_INTERVAL"), "1s", parse::duration)?,
            discovery,
            is_sensorthings: has_api || backfill,
            backfill,
            following: Following::read(raw, prefix)?,
            custom_events: raw.value_or(&key("CUSTOM_EVENTS"), "true", parse::flag)?,
            allows_feeds: raw.value_or(&key("FEEDS"), "true", parse::flag)?,
            content: raw.value_or(&key("CONTENT"), "json", str::parse)?,
            denied_options: read_denied_options(raw, &key("DENIED_OPTIONS"))?,
            max_content_size: max_content_size.unwrap_or(default_content_size),
            max_topics: raw.optional(&key("MAX_TOPICS"), parse::count)?,
            max_subscriptions: raw.optional(&key("MAX_SUBSCRIPTIONS"), parse::count)?,
            pace: PaceOverrides::read(raw, prefix)?,
        };
        if publisher.oauth2.is_some() && publisher.headers.contains_key(AUTHORIZATION) {
            let problem = "must not have an Authorization header beside OAuth 2";
            return Err(raw.invalid(&key("HEADERS"), problem));
        }
        if kind != PublisherKind::Mqtt {
            publisher.broker = None;
        }
        if kind == PublisherKind::Ping {
            publisher.is_sensorthings = false;
            publisher.backfill = false;
        }
        Ok(publisher)
    }
}

fn read_oauth2(raw: &RawSettings, prefix: &str) -> Result<Option<OAuth2Client>, SettingsError> {
    let key = |name: &str| format!("{prefix}OAUTH2_{name}");
    let token_url = raw.optional(&key("TOKEN_URL"), parse::http_url)?;
    let client_id = raw.optional(&key("CLIENT_ID"), str::parse)?;
    let client_secret = raw.optional(&key("CLIENT_SECRET"), str::parse)?;
    let scope = raw.optional(&key("SCOPE"), str::parse)?;
    let audience = raw.optional(&key("AUDIENCE"), str::parse)?;
    let resource = raw.optional(&key("RESOURCE"), str::parse)?;
    let names = [
        "TOKEN_URL",
        "CLIENT_ID",
        "CLIENT_SECRET",
        "SCOPE",
        "AUDIENCE",
        "RESOURCE",
    ];
    if !names.iter().any(|name| raw.has(&key(name))) {
        return Ok(None);
    }
    let missing = |name| raw.invalid(&key(name), "OAuth 2 needs this setting too");
    Ok(Some(OAuth2Client {
        token_url: token_url.ok_or_else(|| missing("TOKEN_URL"))?.into(),
        client_id: client_id.ok_or_else(|| missing("CLIENT_ID"))?,
        client_secret: client_secret.ok_or_else(|| missing("CLIENT_SECRET"))?,
        scope,
        audience,
        resource,
    }))
}

/// Composed, since some keyboards and file systems write an accent as a character of its own.
fn parse_name(text: &str) -> Result<String, ValueError> {
    let name: String = text.nfc().collect();
    let is_allowed = |character: char| {
        character.is_alphanumeric() || is_combining_mark(character) || "-_.: ".contains(character)
    };
    if name.len() > MAX_NAME_BYTES || !name.chars().all(is_allowed) {
        return Err(ValueError::PublisherName);
    }
    Ok(name)
}

/// An empty list counts as unset, so the word `none` stands for one.
fn read_denied_options(raw: &RawSettings, key: &str) -> Result<Vec<String>, SettingsError> {
    let given = raw.list(key, ',', parse::odata_option)?;
    if given.is_empty() {
        return Ok(DEFAULT_DENIED_OPTIONS.map(String::from).to_vec());
    }
    Ok(given
        .into_iter()
        .filter(|option| option != "$none")
        .collect())
}

#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// Trusted in addition to the system's roots.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    fn read(raw: &RawSettings, prefix: &str) -> Result<Self, SettingsError> {
        let certificate_setting = format!("{prefix}CERT_FILE");
        let key_setting = format!("{prefix}KEY_FILE");
        let certificate = raw.optional(&certificate_setting, parse::readable_file)?;
        let key = raw.optional(&key_setting, parse::readable_file)?;
        if certificate.is_some() && key.is_none() {
            return Err(raw.invalid(&key_setting, "a client certificate needs its key"));
        }
        if key.is_some() && certificate.is_none() {
            return Err(raw.invalid(&certificate_setting, "a client key needs its certificate"));
        }
        Ok(Self {
            ca: raw.optional(&format!("{prefix}CA_FILE"), parse::readable_file)?,
            identity: certificate.zip(key),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Publishers(pub(super) Vec<Arc<Publisher>>);

impl Publishers {
    pub(super) fn read(
        raw: &RawSettings,
        default_content_size: usize,
    ) -> Result<Self, SettingsError> {
        let short_form = Publisher::read(PublisherId(0), raw, "STA_", default_content_size)?;
        let tables = raw.tables("PUBLISHERS")?;
        let enabled_by_default = tables.is_empty() || raw.has("STA_ROOT_URL");
        let enabled = raw.optional("STA_ENABLED", parse::flag)?;

        let mut publishers = Self(Vec::new());
        if enabled.unwrap_or(enabled_by_default) {
            publishers.0.push(Arc::new(short_form));
        }
        for table in tables {
            publishers.add_table(table, default_content_size)?;
        }
        Ok(publishers)
    }

    fn add_table(
        &mut self,
        table: &RawSettings,
        default_content_size: usize,
    ) -> Result<(), SettingsError> {
        let id = PublisherId(self.0.len());
        let publisher = Publisher::read(id, table, "", default_content_size)?;
        // This comes first, so that a misspelled key is reported as that and not as missing.
        table.reject_unknown_keys()?;
        // Only the short form has defaults for these.
        for key in ["NAME", "ROOT_URL"] {
            if !table.has(key) {
                return Err(table.missing(key));
            }
        }
        if publisher.broker.is_some() && !table.has("MQTT_URL") {
            return Err(table.missing("MQTT_URL"));
        }
        if self.iter().any(|other| other.name == publisher.name) {
            return Err(table.invalid("NAME", "another publisher has the same name"));
        }
        if self.iter().any(|other| other.root == publisher.root) {
            return Err(table.invalid("ROOT_URL", "another publisher has the same root"));
        }
        self.0.push(Arc::new(publisher));
        Ok(())
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Arc<Publisher>> {
        self.0.iter()
    }

    /// How often publishers are asked again about access. Sooner for an operator who has the hub look
    /// at them more often.
    pub fn recheck_every(&self) -> Duration {
        let intervals = self.iter().map(|it| it.following.poll_every * 3);
        intervals.fold(RECHECK_EVERY, Duration::min)
    }

    pub fn of_feed(&self, topic: &TopicKey) -> Option<(&Arc<Publisher>, Feed)> {
        if !topic.is_feed() {
            return None;
        }
        self.iter()
            .find_map(|publisher| Some((publisher, Feed::of_key(&publisher.root, topic)?)))
    }

    pub fn has_alarm(&self, topic: &TopicKey) -> bool {
        self.of_feed(topic)
            .is_some_and(|(_, feed)| feed.alarm.is_some())
    }

    /// The one whose topic it is, or whose feed.
    pub fn behind(&self, topic: &TopicKey) -> Option<&Arc<Publisher>> {
        self.of(topic).or_else(|| Some(self.of_feed(topic)?.0))
    }

    /// The one with the longest root above the topic.
    pub fn of(&self, topic: &TopicKey) -> Option<&Arc<Publisher>> {
        self.iter()
            .filter(|publisher| publisher.root.below(topic).is_some())
            .max_by_key(|publisher| publisher.root.as_str().len())
    }
}
