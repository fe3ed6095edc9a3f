//! What must never reach a log, a URL or an API reply.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Bytes, since a form field need not be UTF-8 and a signature needs the exact key.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(#[serde(with = "hex")] Vec<u8>);

impl Secret {
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    pub fn expose_text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    /// Compares digests in constant time, so that not even the length shows.
    pub fn matches(&self, offered: &[u8]) -> bool {
        let expected = Sha256::digest(&self.0);
        let offered = Sha256::digest(offered);
        expected.as_slice().ct_eq(offered.as_slice()).into()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.matches(&other.0)
    }
}

impl From<Vec<u8>> for Secret {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into_bytes())
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.into()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A client of OAuth 2's client credentials grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OAuth2Client {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    /// The API that the token is for, as Auth0 and others want it named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
    /// The same, as RFC 8707 names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
}

/// A subscription's secrets, or a key's for a publisher. They are stored together, sealed when the hub has a key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    /// The key with which deliveries are signed.
    pub secret: Option<Secret>,
    /// Sent to the callback as `Api-Key`.
    pub api_key: Option<Secret>,
    /// Sent to the callback as `X-Api-Key`.
    pub x_api_key: Option<Secret>,
    /// That header's value, as given or from a user and password in the callback URL.
    pub authorization: Option<Secret>,
    /// Gets the tokens for that header instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth2: Option<Box<OAuth2Client>>,
}

/// The value of an `Authorization` header. `login` is a user, a colon and a password.
pub fn basic_authorization(login: &[u8]) -> Secret {
    Secret::from(format!("Basic {}", BASE64_STANDARD.encode(login)))
}

/// An unguessable value that is safe in a URL.
pub fn random_token() -> String {
    hex::encode(rand::random::<[u8; 20]>())
}
