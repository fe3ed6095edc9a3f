//! What the hub accepts from subscribers.

use std::time::Duration;

use ipnet::IpNet;

use super::error::SettingsError;
use super::parse::{self, ValueError};
use super::raw::RawSettings;
use crate::model::history::MAX_OBSERVATIONS;

const CENTURY_SECONDS: u64 = 3_155_760_000;
const LINE_CONNECTIONS: usize = 1024;

/// Sizes are in bytes. Each size and each count is the most that is allowed.
#[derive(Clone, Debug)]
pub struct Limits {
    pub request_size: usize,
    /// Of a callback's URL.
    pub callback_size: usize,
    /// Of a topic's URL.
    pub topic_size: usize,
    pub secret_size: usize,
    /// Of an event's payload.
    pub content_size: usize,
    /// The shortest lifetime that a subscription is granted.
    pub min_lease_seconds: u64,
    /// The lifetime of a subscription that asks for none.
    pub default_lease_seconds: u64,
    /// The longest lifetime that a subscription is granted.
    pub max_lease_seconds: u64,
    /// Zero turns the rate limit off.
    pub requests_per_minute: u32,
    /// Peers that are believed when they forward a client's address.
    pub trusted_proxies: Vec<IpNet>,
    pub connections: usize,
    /// Of the line protocol.
    pub line_connections: usize,
    pub request_timeout: Duration,
    pub subscriptions: usize,
    pub topics: usize,
    pub streams: usize,
    /// Observations in one history. Zero turns histories off.
    pub history: u64,
    pub custom_events: usize,
    /// How long a custom event outlives its last subscriber.
    pub custom_event_linger: Duration,
    pub feeds: usize,
    /// How long a feed outlives its last subscriber.
    pub feed_linger: Duration,
    /// Subscription requests that wait for their verification.
    pub pending_requests: usize,
    /// The same, for one callback server: a scheme, host and port.
    pub pending_per_host: usize,
    /// Challenges in flight to one callback server.
    pub verifications_per_host: usize,
    /// For one callback server.
    pub failed_verifications_per_minute: usize,
    /// How long a request waits for an unreachable publisher or broker before it is denied.
    pub verify_for: Duration,
}

impl Limits {
    /// How long a client may take nothing of what is written to it.
    pub fn stall_timeout(&self) -> Duration {
        self.request_timeout.saturating_mul(3)
    }

    /// How long a line client without a subscription may wait between its commands.
    pub fn line_idle_timeout(&self) -> Duration {
        self.request_timeout.saturating_mul(30)
    }

    pub(super) fn read(raw: &RawSettings) -> Result<Self, SettingsError> {
        let max_lifetime = raw.value_or("HUB_MAX_LEASE_SECONDS", "86400", parse_lifetime)?;
        // A maximum below a minute pulls the default minimum down with it.
        let default_min = max_lifetime.min(60).to_string();
        let min_lifetime = raw.value_or("HUB_MIN_LEASE_SECONDS", &default_min, parse_lifetime)?;
        if min_lifetime > max_lifetime {
            let problem = format!("must not be above HUB_MAX_LEASE_SECONDS ({max_lifetime})");
            return Err(raw.invalid("HUB_MIN_LEASE_SECONDS", problem));
        }
        Ok(Self {
            request_size: raw.value_or("HUB_MAX_REQUEST_SIZE", "32768", parse::buffer_size)?,
            callback_size: raw.value_or("HUB_MAX_CALLBACK_SIZE", "2024", parse::buffer_size)?,
            topic_size: raw.value_or("HUB_MAX_TOPIC_SIZE", "4096", parse::buffer_size)?,
            secret_size: raw.value_or("HUB_MAX_SECRET_SIZE", "199", parse::buffer_size)?,
            content_size: raw.value_or("HUB_MAX_CONTENT_SIZE", "1MiB", parse::buffer_size)?,
            min_lease_seconds: min_lifetime,
            default_lease_seconds: raw.value_or(
                "HUB_DEFAULT_LEASE_SECONDS",
                "1800",
                parse_lifetime,
            )?,
            max_lease_seconds: max_lifetime,
            requests_per_minute: raw.value_or(
                "HUB_RATE_LIMIT_PER_MINUTE",
                "6000",
                parse::number(0..=100_000_000),
            )?,
            trusted_proxies: raw.list("HUB_TRUSTED_PROXIES", ',', parse::network)?,
            connections: raw.value_or(
                "HUB_MAX_CONNECTIONS",
                "16384",
                parse::number(1..=10_000_000),
            )?,
            line_connections: LINE_CONNECTIONS,
            request_timeout: raw.value_or("HUB_REQUEST_TIMEOUT", "10s", parse::nonzero_duration)?,
            subscriptions: raw.value_or("HUB_MAX_SUBSCRIPTIONS", "1000000", parse::count)?,
            topics: raw.value_or("HUB_MAX_TOPICS", "200000", parse::count)?,
            streams: raw.value_or("HUB_MAX_STREAMS", "12000", parse::number(0..=10_000_000))?,
            history: raw.value_or(
                "HUB_MAX_HISTORY",
                "1000000",
                parse::number(0..=MAX_OBSERVATIONS),
            )?,
            custom_events: raw.value_or(
                "HUB_MAX_CUSTOM_EVENTS",
                "10000",
                parse::number(0..=10_000_000),
            )?,
            feeds: raw.value_or("HUB_MAX_FEEDS", "2000", parse::count)?,
            feed_linger: raw.value_or("HUB_FEED_LINGER", "10m", parse::nonzero_duration)?,
            custom_event_linger: raw.value_or(
                "HUB_CUSTOM_EVENT_LINGER",
                "10m",
                parse::nonzero_duration,
            )?,
            pending_requests: raw.value_or("HUB_MAX_PENDING_REQUESTS", "50000", parse::count)?,
            pending_per_host: raw.value_or(
                "CALLBACK_MAX_PENDING_PER_HOST",
                "10000",
                parse::count,
            )?,
            verifications_per_host: raw.value_or(
                "CALLBACK_MAX_VERIFICATIONS_PER_HOST",
                "32",
                parse::number(1..=10_000),
            )?,
            failed_verifications_per_minute: raw.value_or(
                "CALLBACK_MAX_FAILED_VERIFICATIONS_PER_MINUTE",
                "60",
                parse::count,
            )?,
            verify_for: raw.value_or("HUB_VERIFY_FOR", "5m", parse::duration)?,
        })
    }
}

/// In seconds.
fn parse_lifetime(text: &str) -> Result<u64, ValueError> {
    parse::number(1..=CENTURY_SECONDS)(text)
}
