//! A publisher's MQTT broker.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use super::error::SettingsError;
use super::parse::{self, ValueError};
use super::raw::RawSettings;
use crate::model::credentials::Secret;
use crate::model::word::word_enum;

word_enum! {
    MqttVersion {
        Auto = "auto",
        V5 = "5",
        V311 = "3.1.1",
    }
}

#[derive(Clone, Debug)]
pub struct Broker {
    pub address: BrokerAddress,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub client_id: Option<String>,
    pub version: MqttVersion,
    /// How many connections share the publisher's topics.
    pub connections: usize,
    /// How many unacknowledged messages an MQTT 5 broker may send on one connection.
    pub receive_maximum: u16,
}

impl Broker {
    /// A WebSocket's query may hold a token.
    pub(super) fn has_login(&self) -> bool {
        let websocket = self.address.websocket.as_ref();
        self.user.is_some()
            || self.password.is_some()
            || websocket.is_some_and(|it| it.contains('?'))
    }

    pub(super) fn read(raw: &RawSettings, prefix: &str) -> Result<Self, SettingsError> {
        let key = |name: &str| format!("{prefix}MQTT_{name}");
        let url = raw.value_or(&key("URL"), "mqtt://localhost:1883", BrokerUrl::parse)?;
        let user = raw.optional(&key("USER"), str::parse)?;
        let password = raw.optional(&key("PASSWORD"), str::parse)?;
        Ok(Self {
            address: url.address,
            user: user.or(url.user),
            password: password.or(url.password),
            client_id: raw.optional(&key("CLIENT_ID"), str::parse)?,
            version: raw.value_or(&key("VERSION"), "auto", str::parse)?,
            connections: raw.value_or(&key("CONNECTIONS"), "1", parse::number(1..=64))?,
            receive_maximum: raw.value_or(
                &key("RECEIVE_MAXIMUM"),
                "4096",
                parse::number(1..=u16::MAX),
            )?,
        })
    }
}

/// Where a broker listens. It holds no credentials, so it can be shown.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerAddress {
    pub host: Host,
    pub port: u16,
    pub tls: bool,
    /// The path and query, for MQTT over WebSocket.
    pub websocket: Option<String>,
}

/// Leaves out a WebSocket's query, which may hold a token.
impl fmt::Display for BrokerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secure = if self.tls { "s" } else { "" };
        let Some(target) = &self.websocket else {
            return write!(f, "mqtt{secure}://{}:{}", self.host, self.port);
        };
        let path = target.split('?').next().unwrap_or_default();
        write!(f, "ws{secure}://{}:{}{path}", self.host, self.port)
    }
}

/// What the `MQTT_URL` setting says.
struct BrokerUrl {
    address: BrokerAddress,
    user: Option<String>,
    password: Option<Secret>,
}

impl BrokerUrl {
    fn parse(text: &str) -> Result<Self, ValueError> {
        let url = Url::parse(text).map_err(|_| ValueError::BrokerUrl)?;
        let default_port = match url.scheme() {
            "mqtt" | "tcp" => 1883,
            "mqtts" | "ssl" | "tls" => 8883,
            "ws" => 80,
            "wss" => 443,
            _ => return Err(ValueError::BrokerUrl),
        };
        // For a scheme that it does not know, `Url::host` takes an IPv4 address for a name.
        let host = url.host_str().ok_or(ValueError::BrokerUrl)?;
        let host = Host::parse(host).map_err(|_| ValueError::BrokerUrl)?;
        let websocket = match url.scheme() {
            "ws" | "wss" => Some(url[Position::BeforePath..Position::AfterQuery].to_owned()),
            _ => None,
        };
        let address = BrokerAddress {
            host,
            port: url.port().unwrap_or(default_port),
            tls: matches!(url.scheme(), "mqtts" | "ssl" | "tls" | "wss"),
            websocket,
        };
        Ok(Self {
            address,
            user: decode_login_part(url.username()),
            password: url.password().and_then(decode_login_part).map(Secret::from),
        })
    }
}

fn decode_login_part(part: &str) -> Option<String> {
    if part.is_empty() {
        return None;
    }
    Some(percent_decode_str(part).decode_utf8_lossy().into_owned())
}
