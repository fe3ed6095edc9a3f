//! Settings: defaults, then the TOML file, then `.env`, then the environment.
//!
//! `gather` collects them as text in a `RawSettings`. Each group of settings then has a `read`,
//! which asks for its own by name, with their defaults and their parsers.

mod broker;
mod callbacks;
mod closing;
mod compose;
mod cover;
mod delivery;
pub mod dotenv;
mod error;
mod feeds;
mod following;
mod gather;
mod limits;
mod map_tiles;
mod moves;
mod open_files;
mod pace;
mod parse;
mod postgres;
mod prefixes;
mod publisher;
mod raw;
mod store;
#[cfg(test)]
mod tests;
pub mod text;
mod toml_file;
mod topic_rule;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

pub use broker::{Broker, BrokerAddress, MqttVersion};
pub use callbacks::{CallbackSettings, PlainHttp};
pub use compose::{Source, names_this_machine, on_docker_host};
pub use cover::{Cover, covers_publisher, feeds_have_publisher, is_at_or_below};
pub use delivery::DeliverySettings;
pub use error::SettingsError;
pub use following::RawMessages;
use http::HeaderValue;
pub use limits::Limits;
pub use map_tiles::MapTiles;
pub use moves::KnownPublisher;
pub use pace::PaceOverrides;
pub use postgres::PostgresServers;
pub use publisher::{
    Content, Discovery, Publisher, PublisherId, PublisherKind, Publishers, TlsFiles,
};
use raw::RawSettings;
pub use store::{Database, Retention, SecretKey, StoreSettings};
pub use topic_rule::TopicRule;
use tracing::level_filters::LevelFilter;

use crate::model::credentials::Secret;
use crate::model::event::Event;
use crate::model::subscription::{Options, Pace, Terms};
use crate::model::topic::{Root, TopicError, TopicKey, TopicKind, split_origin};
use crate::model::word::word_enum;

/// The path of the hub endpoint.
pub const HUB_PATH: &str = "/api/subscriptions";

word_enum! {
    LogFormat {
        Text = "text",
        Json = "json",
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    /// Where subscribers reach the hub endpoint.
    pub hub_url: Root,
    /// Where the topics live that the hub itself hosts.
    pub hosted_root: Root,
    /// Where custom events are, as topics.
    pub custom_root: Root,
    /// Feeds are at `<feeds_root>/<publisher>`.
    pub feeds_root: Root,
    /// For the line protocol, if it is on.
    pub line_listen: Option<SocketAddr>,
    pub cors_origins: Vec<HeaderValue>,
    pub node_name: String,
    pub log_level: LevelFilter,
    pub log_format: LogFormat,
    pub ops_token: Option<Secret>,
    pub subscribe_token: Option<Secret>,
    pub publish_token: Option<Secret>,
    /// If there are any, these are open to all and the other topics are not.
    pub public_prefixes: Vec<TopicKey>,
    pub store: StoreSettings,
    pub retention: Retention,
    /// For the payloads that retention has moved to the archive.
    pub archive_bytes: Option<u64>,
    pub map_tiles: MapTiles,
    /// Only the demo sets it.
    pub sample_callback: Option<SampleCallback>,
    /// How much of the log's recent end a node holds in memory.
    pub tail_bytes: usize,
    /// What a node may hold besides that, for its readers.
    pub memory_budget: usize,
    pub limits: Limits,
    pub delivery: DeliverySettings,
    pub callbacks: CallbackSettings,
    pub publishers: Publishers,
    /// Where the first publisher's settings come from.
    pub source: Source,
    /// Longest prefix first.
    pub topic_rules: Vec<TopicRule>,
    /// Likely mistakes that do not stop the hub.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct SampleCallback {
    pub url: String,
    pub secret: &'static str,
}

impl Settings {
    pub fn load() -> Result<Self, SettingsError> {
        Self::load_with(&[])
    }

    /// With what has been found out about the publisher.
    pub fn load_with(findings: &[(&str, &str)]) -> Result<Self, SettingsError> {
        let raw = gather::gather(Path::new(".env"), &gather::environment())?;
        Self::complete(raw, findings)
    }

    fn complete(mut raw: RawSettings, findings: &[(&str, &str)]) -> Result<Self, SettingsError> {
        let source = compose::add_defaults(&mut raw, findings)?;
        Ok(Self {
            source,
            ..Self::read(&raw)?
        })
    }

    /// From these values alone, whatever the environment holds.
    pub fn from_values(values: &[(&str, &str)]) -> Result<Self, SettingsError> {
        let mut raw = RawSettings::default();
        for (name, value) in values {
            raw.set_variable(name, value, name);
        }
        Self::read(&raw)
    }

    /// Keeps what cannot change while the process runs, and warns if it should have.
    pub fn keep_fixed_ones(&mut self, running: &Self) {
        let fixed = |it: &Self| {
            (
                it.listen,
                it.line_listen,
                it.log_format,
                it.memory_budget,
                it.tail_bytes,
            )
        };
        if fixed(self) != fixed(running) {
            let warning =
                "a change of the ports, HUB_LOG_FORMAT or the sizes of memory takes a restart";
            self.warnings.push(warning.to_owned());
        }
        (
            self.listen,
            self.line_listen,
            self.log_format,
            self.memory_budget,
            self.tail_bytes,
        ) = fixed(running);
    }

    fn read(raw: &RawSettings) -> Result<Self, SettingsError> {
        let port = raw.value_or("HUB_PORT", "4000", parse::port)?;
        let limits = Limits::read(raw)?;
        let default_hub_url = format!("http://localhost:{port}{HUB_PATH}");
        let hub_url = raw.value_or("HUB_URL", &default_hub_url, str::parse)?;
        let hosted_root = own_root(raw, &hub_url, "/topics")?;
        let custom_root = own_root(raw, &hub_url, "/api/custom-events")?;
        let feeds_root = own_root(raw, &hub_url, "/feeds")?;
        let topic_rules = TopicRule::read_all(raw, &hosted_root)?;
        let line_listen = read_line_address(raw)?;
        let address = raw.value_or("HUB_BIND", "0.0.0.0", parse::address)?;
        let host_name = gethostname::gethostname();
        let default_node_name = format!("{}:{port}", host_name.to_string_lossy());
        let mut settings = Self {
            listen: SocketAddr::new(address, port),
            hub_url,
            hosted_root,
            custom_root,
            feeds_root,
            line_listen,
            cors_origins: raw.list("HUB_CORS_ORIGINS", ',', parse::cors_origin)?,
            publish_token: raw.optional("HUB_PUBLISH_TOKEN", str::parse)?,
            node_name: raw.value_or("HUB_NODE_NAME", &default_node_name, str::parse)?,
            log_level: raw.value_or("HUB_LOG_LEVEL", "INFO", parse::log_level)?,
            log_format: raw.value_or("HUB_LOG_FORMAT", "text", str::parse)?,
            ops_token: raw.optional("HUB_OPS_TOKEN", str::parse)?,
            subscribe_token: raw.optional("HUB_SUBSCRIBE_TOKEN", str::parse)?,
            public_prefixes: Vec::new(),
            store: StoreSettings::read(raw)?,
            retention: Retention::read(raw)?,
            archive_bytes: raw.optional("HUB_ARCHIVE_SIZE", parse::size)?,
            map_tiles: MapTiles::read(raw)?,
            sample_callback: None,
            tail_bytes: raw.value_or("HUB_TAIL_SIZE", "16MiB", parse::buffer_size)?,
            memory_budget: raw.value_or("HUB_MEMORY_BUDGET", "256MiB", parse::memory_size)?,
            delivery: DeliverySettings::read(raw)?,
            callbacks: CallbackSettings::read(raw)?,
            publishers: Publishers::read(raw, limits.content_size)?,
            limits,
            source: Source::Given,
            topic_rules,
            warnings: Vec::new(),
        };

        let public = raw.list("HUB_PUBLIC_TOPICS", ',', |url| {
            anyhow::Ok(settings.prefixes_of(parse::one_url(url)?)?)
        })?;
        settings.public_prefixes = public.concat();

        // Unknown names can only be told once every setting has been asked for.
        raw.reject_unknown_keys()?;
        closing::reject_mistakes(raw, &settings)?;
        settings.warnings = raw.typo_warnings();
        settings.warnings.extend(postgres::ignored_url_options(raw));
        settings.warnings.extend(settings.unused_rule_warnings());
        Ok(settings)
    }

    /// A rule with the wrong host would let retention drop what it was meant to archive.
    fn unused_rule_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for rule in &self.topic_rules {
            if !self.can_have_topics(&rule.prefix) {
                warnings.push(format!(
                    "the [[topics]] prefix {} covers no topic, since those start with {}",
                    rule.prefix.to_url(),
                    self.topic_roots().join(" or ")
                ));
            }
        }
        warnings
    }

    /// Whether a prefix is hosted, or lies below or above some publisher's root.
    fn can_have_topics(&self, prefix: &TopicKey) -> bool {
        if prefix.is_hosted() {
            return true;
        }
        self.publishers.iter().any(|publisher| {
            let root = &publisher.root;
            root.below(prefix).is_some() || root.as_str().starts_with(prefix.as_str())
        })
    }

    /// The public URL of the hub's other routes, without a trailing slash.
    pub fn base_url(&self) -> String {
        base_url(&self.hub_url)
    }

    /// Where a hub with these settings answers on this machine.
    pub fn local_url(&self) -> String {
        let port = self.listen.port();
        if !self.listen.ip().is_unspecified() {
            format!("http://{}", self.listen)
        } else if self.listen.is_ipv4() {
            format!("http://127.0.0.1:{port}")
        } else {
            format!("http://[::1]:{port}")
        }
    }

    /// What a topic's URL can start with.
    pub fn topic_roots(&self) -> Vec<String> {
        let mut roots = Vec::new();
        for publisher in self.publishers.iter() {
            roots.push(format!("{}/", publisher.public_root));
        }
        roots.push(format!("{}/", self.hosted_root));
        roots
    }

    /// A URL for a topic.
    pub fn url_of(&self, topic: &TopicKey) -> String {
        match topic.kind() {
            TopicKind::Hosted => format!("{}{}", self.hosted_root, topic.to_url()),
            TopicKind::Publisher => {
                let publisher = self.publishers.of(topic);
                publisher.map_or_else(|| topic.to_url(), |it| it.url_of(topic))
            }
            TopicKind::Feed => self.url_of_feed(topic),
        }
    }

    /// The topic that a URL names, whether it is a publisher's or hosted.
    pub fn key_of(&self, url: &str) -> Result<TopicKey, TopicError> {
        let key = TopicKey::of_url(url.trim())?;
        let is_own = [&self.hosted_root, &self.custom_root]
            .iter()
            .any(|it| it.below(&key).is_some());
        let key = if is_own { key } else { self.stored_key(key) };
        // A publisher's root may lie there too, as it could before there were feeds.
        if self.feeds_root.below(&key).is_some() && self.publishers.of(&key).is_none() {
            return self.key_of_feed(url.trim());
        }
        key.hosted_under(&self.hosted_root)
    }

    /// Whether a topic's events outlast retention.
    pub fn archives(&self, topic: &TopicKey) -> bool {
        self.rules_for(topic)
            .find_map(|rule| rule.archive)
            .unwrap_or(false)
    }

    /// A publisher's events were judged on their way in. A hosted topic takes anything, so its
    /// events are judged here.
    pub fn allows_in_webhooks(&self, event: &Event) -> bool {
        if !event.topic.is_hosted() {
            return true;
        }
        let content = self.rules_for(&event.topic).find_map(|rule| rule.content);
        content == Some(Content::Any) || event.is_json()
    }

    /// The rules that cover a topic, the closest first.
    pub fn rules_for<'s>(&'s self, topic: &'s TopicKey) -> impl Iterator<Item = &'s TopicRule> {
        self.topic_rules.iter().filter(|rule| rule.covers(topic))
    }

    /// How long a subscription that has expired keeps its place.
    pub fn expiry_grace(&self, options: &Options) -> Duration {
        match options.renewed_for {
            Some(_) => self.retention.age,
            None => self.delivery.expiry_grace,
        }
    }

    /// POSTs in flight and events in a batch: as asked, or else the closest default, within the
    /// limits.
    pub fn pace(&self, terms: &Terms) -> Pace {
        let mut pace = PaceOverrides {
            max_in_flight: terms.options.max_in_flight,
            batch_size: terms.options.batch_size,
        };
        for rule in self.rules_for(&terms.topic) {
            pace = pace.or(rule.pace);
        }
        if let Some(publisher) = self.publishers.behind(&terms.topic) {
            pace = pace.or(publisher.pace);
        }
        let millis = terms.options.min_interval_millis.unwrap_or(0);
        let min_interval = Duration::from_millis(millis.into());
        let mut max_in_flight = pace.max_in_flight.unwrap_or(1);
        if !min_interval.is_zero() {
            max_in_flight = 1;
        }
        let batch_size = pace.batch_size.unwrap_or(1);
        Pace {
            max_in_flight: max_in_flight.clamp(1, self.delivery.in_flight_limit),
            batch_size: batch_size.clamp(1, self.delivery.batch_limit),
            min_interval,
        }
    }
}

fn read_line_address(raw: &RawSettings) -> Result<Option<SocketAddr>, SettingsError> {
    let address = raw.value_or("HUB_LINE_BIND", "127.0.0.1", parse::address)?;
    let port = raw.optional("HUB_LINE_PORT", parse::port)?;
    Ok(port.map(|port| SocketAddr::new(address, port)))
}

/// The public URL of one of the hub's own routes.
fn own_root(raw: &RawSettings, hub_url: &Root, path: &str) -> Result<Root, SettingsError> {
    let url = format!("{}{path}", base_url(hub_url));
    url.parse().map_err(|error| raw.invalid("HUB_URL", error))
}

/// What precedes the endpoint's usual path. If a proxy gives it another path, the other routes are
/// taken to be at the origin.
fn base_url(hub_url: &Root) -> String {
    let hub_url = hub_url.to_string();
    if let Some(base) = hub_url.strip_suffix(HUB_PATH) {
        return base.to_owned();
    }
    let (origin, _path) = split_origin(&hub_url).unwrap_or_default();
    origin.to_owned()
}
