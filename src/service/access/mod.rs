//! Who is asking, how often they may, and what they may reach.
//!
//! A token or a key becomes a proof, which only this module can make. A proof says which kind of
//! thing its holder may do. [`Grants`] says to which topics.

mod due;
mod grants;
mod proof;
mod session;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

pub(super) use due::{Depth, Due};
pub(super) use grants::Grants;
pub use proof::{Administrator, Identity, Inspector, Manager, Observer, Owner, Sender, Subscriber};
pub use session::{SESSION_LIFETIME, Session};

use super::rate_limit::{KeyRateLimit, RateLimit};
use crate::core::Core;
pub use crate::keys::Refusal;
use crate::model::credentials::Secret;
use crate::model::key::{Scope, TokenDigest, looks_like_token};
use crate::model::time::Timestamp;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("this route is off until {setting} is set")]
    RouteOff { setting: &'static str },
    #[error("the console is off until HUB_OPS_TOKEN is set")]
    ConsoleOff,
    #[error("send the value of {setting}, or a key, as `Authorization: Bearer …`")]
    WrongBearer { setting: &'static str },
    #[error(
        "hub.token is missing or wrong: this hub needs its subscribe token or a key, as that \
         parameter or as a bearer token"
    )]
    WrongSubscribeToken,
    #[error("send the key that owns the subscriptions as `Authorization: Bearer …`")]
    NoKey,
    #[error("this token is of no key; the key may have been revoked, or its token rotated")]
    UnknownKey,
    #[error("a key that is limited by grants cannot do this, since it could get around them")]
    Limited,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("too many requests from this address (HUB_RATE_LIMIT_PER_MINUTE)")]
    TooOften { retry_after: Duration },
    #[error("too many requests with this key (its quota requests_per_minute)")]
    KeyTooOften { retry_after: Duration },
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Whoever is asking, before anything is checked.
pub struct Caller {
    pub address: IpAddr,
    pub bearer: Option<Secret>,
}

impl Caller {
    pub fn offers_key(&self) -> bool {
        self.offers().is_some_and(looks_like_token)
    }

    fn offers(&self) -> Option<&[u8]> {
        self.bearer.as_ref().map(Secret::expose)
    }
}

pub struct Access {
    core: Arc<Core>,
    rate_limit: RateLimit,
    key_rate_limit: KeyRateLimit,
}

impl Access {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            rate_limit: RateLimit::new(core.settings.limits.requests_per_minute),
            key_rate_limit: KeyRateLimit::default(),
        }
    }

    /// Counts a request against its caller's rate limit.
    pub fn check_rate(&self, caller: &Caller) -> Result<(), AccessError> {
        match self.rate_limit.count(caller.address) {
            None => Ok(()),
            Some(retry_after) => Err(AccessError::TooOften { retry_after }),
        }
    }

    pub async fn observer(&self, caller: &Caller) -> Result<Observer, AccessError> {
        self.observer_with(caller.offers()).await
    }

    async fn observer_with(&self, offered: Option<&[u8]>) -> Result<Observer, AccessError> {
        let token = self.core.settings.ops_token.as_ref();
        Observer::of(self.require(offered, token, "HUB_OPS_TOKEN").await?)
    }

    pub async fn sender(&self, caller: &Caller) -> Result<Sender, AccessError> {
        let token = self.core.settings.publish_token.as_ref();
        Sender::of(
            self.require(caller.offers(), token, "HUB_PUBLISH_TOKEN")
                .await?,
        )
    }

    /// The token may also come as a parameter. An open hub needs none.
    pub async fn subscriber(
        &self,
        caller: &Caller,
        parameter: Option<&[u8]>,
    ) -> Result<Subscriber, AccessError> {
        let settings = &self.core.settings;
        let offered: Vec<_> = parameter.into_iter().chain(caller.offers()).collect();
        let identity = match self
            .identify(&offered, settings.subscribe_token.as_ref())
            .await?
        {
            Some(identity) => identity,
            None if settings.is_open() => Identity::UNLIMITED,
            None if settings.public_prefixes.is_empty() => {
                return Err(AccessError::WrongSubscribeToken);
            }
            None => Identity::PUBLIC,
        };
        Subscriber::of(identity)
    }

    pub async fn owner(&self, caller: &Caller) -> Result<Owner, AccessError> {
        let identity = self.identify(caller.offers().as_slice(), None).await?;
        Owner::of(identity.ok_or(AccessError::NoKey)?)
    }

    /// For the catalogue, which a subscribe token has never hidden. It is hidden from strangers
    /// once the operator keeps some topics from some readers, who could otherwise leave out their
    /// keys.
    pub async fn visitor(&self, caller: &Caller) -> Result<Identity, AccessError> {
        let settings = &self.core.settings;
        if settings
            .ops_token
            .as_ref()
            .zip(caller.offers())
            .is_some_and(|(token, it)| token.matches(it))
        {
            return Ok(Identity::UNLIMITED);
        }
        let token = settings.subscribe_token.as_ref();
        if let Some(identity) = self.identify(caller.offers().as_slice(), token).await? {
            return Ok(identity);
        }
        let has_limits =
            !settings.public_prefixes.is_empty() || self.core.keys.table().has_limited_key();
        if has_limits && !settings.is_open() {
            return Ok(Identity::PUBLIC);
        }
        Ok(Identity::UNLIMITED)
    }

    pub fn has_console(&self) -> bool {
        let keys = self.core.keys.table();
        self.core.settings.ops_token.is_some() || keys.iter().any(|it| it.has_scope(Scope::OpsRead))
    }

    /// For what is off until its token is set, except to keys.
    async fn require(
        &self,
        offered: Option<&[u8]>,
        token: Option<&Secret>,
        setting: &'static str,
    ) -> Result<Identity, AccessError> {
        match self.identify(offered.as_slice(), token).await? {
            Some(identity) => Ok(identity),
            None if token.is_none() => Err(AccessError::RouteOff { setting }),
            None => Err(AccessError::WrongBearer { setting }),
        }
    }

    /// `None` if what is offered is neither the token from the settings, nor meant as a key.
    async fn identify(
        &self,
        offered: &[&[u8]],
        token: Option<&Secret>,
    ) -> Result<Option<Identity>, AccessError> {
        let is_token = |it: &&[u8]| token.is_some_and(|token| token.matches(it));
        if let Some(key) = offered
            .iter()
            .find(|it| looks_like_token(it) && !is_token(it))
        {
            return self.identify_key(TokenDigest::of(key)).await.map(Some);
        }
        Ok(offered.iter().any(is_token).then_some(Identity::UNLIMITED))
    }

    async fn identify_key(&self, token: TokenDigest) -> Result<Identity, AccessError> {
        let mut keys = self.core.keys.table();
        if keys.with_token(token).is_none() {
            // It may have been made a moment ago, on another node.
            keys = self.core.keys.refresh().await?;
        }
        let key = keys.with_token(token).ok_or(AccessError::UnknownKey)?;
        if let Some(end) = key
            .definition
            .expires_at
            .filter(|end| *end <= Timestamp::now())
        {
            return Err(Refusal::Expired(end).into());
        }
        if let Some(retry_after) = self.key_rate_limit.count(key) {
            return Err(AccessError::KeyTooOften { retry_after });
        }
        Ok(Identity::of_key(key, token))
    }
}
