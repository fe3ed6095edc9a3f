//! A key: a token with a name, the things that it may do, and the topics that it may do them to.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::credentials::{Credentials, Secret, random_token};
use super::time::Timestamp;
use super::topic::TopicKey;
use super::word::word_enum;

/// Tells a key's token from the three in the settings, and lets secret scanners find one.
const TOKEN_PREFIX: &str = "whk_";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
pub struct KeyId(pub i64);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

word_enum! {
    Scope {
        Subscribe = "subscribe",
        Publish = "publish",
        OpsRead = "ops:read",
        /// It includes `ops:read`.
        Ops = "ops",
    }
}

/// All that the hub keeps of a token. Tokens are random and long, so a fast hash will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TokenDigest(pub [u8; 32]);

impl TokenDigest {
    pub fn of(token: &[u8]) -> Self {
        Self(Sha256::digest(token).into())
    }
}

/// Tells one subscribe token from another. It is too short to stand for the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TokenMark(pub i32);

impl TokenMark {
    pub fn of(token: &Secret) -> Self {
        let TokenDigest([a, b, c, d, ..]) = TokenDigest::of(&[b"mark ", token.expose()].concat());
        Self(i32::from_be_bytes([a, b, c, d]))
    }
}

/// What let a subscription or a stream in. It goes on only while that still would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Admission {
    /// An operator declared it.
    Declared,
    Token(TokenMark),
    Key(KeyId),
    /// It came with neither.
    Stranger,
}

impl Admission {
    pub fn key(self) -> Option<KeyId> {
        match self {
            Self::Key(id) => Some(id),
            _ => None,
        }
    }

    pub fn token_mark(self) -> Option<TokenMark> {
        match self {
            Self::Token(mark) => Some(mark),
            _ => None,
        }
    }

    /// Whether it may renew or end a subscription that `other` admitted. `present` is the mark of the
    /// hub's subscribe token.
    pub fn may_act_on(self, other: Self, present: Option<TokenMark>) -> bool {
        match (self, other) {
            (Self::Key(own), Self::Key(other)) => own == other,
            (Self::Token(_), Self::Token(_) | Self::Stranger) => true,
            (Self::Stranger, Self::Token(_)) => present.is_none(),
            (Self::Stranger, Self::Stranger) => true,
            _ => false,
        }
    }

    /// Whether they are known to be one party, which strangers never are.
    pub fn is_same_party_as(self, other: Self) -> bool {
        self == other && self != Self::Stranger
    }
}

pub fn new_token() -> String {
    format!("{TOKEN_PREFIX}{}", random_token())
}

pub fn looks_like_token(offered: &[u8]) -> bool {
    offered.starts_with(TOKEN_PREFIX.as_bytes())
}

/// A token that has been rotated, and works for a while longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreviousToken {
    pub digest: TokenDigest,
    pub until: Timestamp,
}

/// Limits for one key, on top of the hub's. One that is null does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KeyQuotas {
    pub subscriptions: Option<u32>,
    /// On each node.
    pub streams: Option<u32>,
    /// On each node.
    pub requests_per_minute: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicGrant {
    /// As the operator spelled them.
    pub urls: Vec<String>,
    pub prefixes: Vec<TopicKey>,
}

/// The Datastreams that a filter selects, among those that the key's credentials can see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatastreamGrant {
    /// The publisher's root, which outlasts a new name.
    pub publisher: String,
    pub filter: Option<String>,
}

/// What an operator decides about a key, apart from its secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub scopes: BTreeSet<Scope>,
    pub topics: Option<TopicGrant>,
    pub datastreams: Option<DatastreamGrant>,
    pub expires_at: Option<Timestamp>,
    pub quotas: KeyQuotas,
    /// As in a [`Viewer`].
    pub epoch: i64,
}

/// Whose feed it is, for one that is narrowed to a key's Datastreams.
///
/// A feed's stored events can be replayed, so a key that is narrowed must get new feeds. Its epoch
/// then rises, and that makes them other topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Viewer {
    pub key: KeyId,
    pub epoch: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub id: KeyId,
    /// Rises with every change.
    pub revision: i64,
    pub created_at: Timestamp,
    pub token: TokenDigest,
    pub previous_token: Option<PreviousToken>,
    pub definition: Definition,
    /// Its own credentials for the publisher of its Datastreams.
    pub login: Option<Credentials>,
}

impl Key {
    pub fn has_scope(&self, scope: Scope) -> bool {
        let scopes = &self.definition.scopes;
        scopes.contains(&scope) || (scope == Scope::OpsRead && scopes.contains(&Scope::Ops))
    }

    /// A key without any grant has every topic.
    pub fn is_limited(&self) -> bool {
        self.definition.topics.is_some() || self.definition.datastreams.is_some()
    }

    pub fn prefixes(&self) -> &[TopicKey] {
        let topics = self.definition.topics.as_ref();
        topics.map_or(&[], |grant| &grant.prefixes)
    }

    /// Those that count in a feed which is narrowed for it. With an account of its own, that alone decides.
    pub fn prefixes_in_feeds(&self) -> &[TopicKey] {
        match self.login {
            Some(_) => &[],
            None => self.prefixes(),
        }
    }

    /// Grants limit the other scopes on an open hub too, since nobody has those without a token.
    pub fn limits_reading(&self, now: Timestamp) -> bool {
        self.is_limited() && self.has_scope(Scope::Subscribe) && !self.is_expired(now)
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.definition.expires_at.is_some_and(|end| end <= now)
    }

    pub fn has_token(&self, digest: TokenDigest, now: Timestamp) -> bool {
        let is_previous = |token: PreviousToken| token.digest == digest && now < token.until;
        self.token == digest || self.previous_token.is_some_and(is_previous)
    }

    pub fn viewer(&self) -> Viewer {
        Viewer {
            key: self.id,
            epoch: self.definition.epoch,
        }
    }
}

/// For a history line.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {} ({})", self.id, self.definition.name)
    }
}
