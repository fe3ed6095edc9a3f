//! Which callbacks may be called, and by what route.

use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use url::Url;

use super::error::SettingsError;
use super::parse;
use super::raw::RawSettings;

/// What may go to a callback without TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlainHttp {
    Nothing,
    /// And anything else inside the allowed private networks.
    WhatIsPublic,
    Anything,
}

#[derive(Clone, Debug)]
pub struct CallbackSettings {
    pub allow_private_nets: bool,
    /// Ranges that may be called even though private ones may not.
    pub allowed_nets: Vec<IpNet>,
    pub plain_http: PlainHttp,
    /// Trusted in addition to the system's roots.
    pub ca_file: Option<PathBuf>,
    pub proxy: Option<Url>,
    pub timeout: Duration,
    /// Whether a request in the manner of the Node hub's subscriber has its secret in its challenge.
    pub echoes_secret: bool,
    pub max_connections: usize,
}

impl CallbackSettings {
    pub(super) fn read(raw: &RawSettings) -> Result<Self, SettingsError> {
        let mut allow_private_nets = false;
        let mut allowed_nets = Vec::new();
        match raw.value_or("CALLBACK_ALLOW_PRIVATE_NETS", "false", parse::flag) {
            Ok(flag) => allow_private_nets = flag,
            // People also put their ranges where the flag goes.
            Err(not_a_flag) => match raw.list("CALLBACK_ALLOW_PRIVATE_NETS", ',', parse::network) {
                Ok(ranges) => allowed_nets = ranges,
                Err(_) => return Err(not_a_flag),
            },
        }
        allowed_nets.extend(raw.list("CALLBACK_ALLOWED_NETS", ',', parse::network)?);
        let plain_http = match raw.optional("CALLBACK_ALLOW_INSECURE_HTTP", parse::flag)? {
            Some(false) => PlainHttp::Nothing,
            None => PlainHttp::WhatIsPublic,
            Some(true) => PlainHttp::Anything,
        };
        Ok(Self {
            allow_private_nets,
            allowed_nets,
            plain_http,
            ca_file: raw.optional("CALLBACK_CA_FILE", parse::readable_file)?,
            proxy: raw.optional("CALLBACK_PROXY_URL", parse::http_url)?,
            echoes_secret: raw.value_or("CALLBACK_ECHO_SECRET", "true", parse::flag)?,
            timeout: raw.value_or("CALLBACK_TIMEOUT", "30s", parse::nonzero_duration)?,
            max_connections: raw.value_or(
                "CALLBACK_MAX_CONNECTIONS",
                "8192",
                parse::number(16..=1_000_000),
            )?,
        })
    }
}
