//! Who is asking, how often they may, and what they may reach.
//!
//! A token or a key becomes a proof, which only this module can make. A proof says which kind of
//! thing its holder may do. [`Grants`] says to which topics.

mod due;
mod grants;
mod guesses;
mod proof;
mod session;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use due::{Depth, Due};
pub(super) use grants::Grants;
use guesses::Guesses;
pub use proof::{Administrator, Identity, Inspector, Manager, Observer, Owner, Sender, Subscriber};
pub use session::{SESSION_LIFETIME, Session};

use super::rate_limit::{KeyRateLimit, RateLimit};
pub use crate::access::Refusal;
use crate::core::Core;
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
    #[error("this is neither a key, nor the hub's subscribe or publish token")]
    WrongLineToken,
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
    #[error("too many wrong tokens have come from this address; wait a minute, or use a key")]
    Guessing { retry_after: Duration },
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
    guesses: Guesses,
}

impl Access {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            rate_limit: RateLimit::new(core.settings.limits.requests_per_minute),
            key_rate_limit: KeyRateLimit::default(),
            guesses: Guesses::default(),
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
        self.observer_with(caller.address, caller.offers()).await
    }

    async fn observer_with(
        &self,
        address: IpAddr,
        offered: Option<&[u8]>,
    ) -> Result<Observer, AccessError> {
        let token = self.core.settings.ops_token.as_ref();
        Observer::of(
            self.require(address, offered, token, "HUB_OPS_TOKEN")
                .await?,
        )
    }

    pub async fn sender(&self, caller: &Caller) -> Result<Sender, AccessError> {
        let token = self.core.settings.publish_token.as_ref();
        Sender::of(
            self.require(caller.address, caller.offers(), token, "HUB_PUBLISH_TOKEN")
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
        let token = settings.subscribe_token.as_ref();
        let identity = match self
            .identify(caller.address, &offered, token.as_slice())
            .await?
        {
            Some(identity) => identity,
            None if settings.is_open() || !settings.public_prefixes.is_empty() => {
                Identity::STRANGER
            }
            None => return Err(AccessError::WrongSubscribeToken),
        };
        Subscriber::of(identity)
    }

    pub async fn owner(&self, caller: &Caller) -> Result<Owner, AccessError> {
        let identity = self
            .identify(caller.address, caller.offers().as_slice(), &[])
            .await?;
        Owner::of(identity.ok_or(AccessError::NoKey)?)
    }

    /// For the catalogue, which shows each caller what it may read.
    pub async fn visitor(&self, caller: &Caller) -> Result<Identity, AccessError> {
        let settings = &self.core.settings;
        let tokens = [&settings.ops_token, &settings.subscribe_token];
        let tokens: Vec<_> = tokens.into_iter().flatten().collect();
        let offered = caller.offers();
        let identity = self
            .identify(caller.address, offered.as_slice(), &tokens)
            .await?;
        Ok(identity.unwrap_or(Identity::STRANGER))
    }

    /// For the line protocol, which needs no token on an open hub.
    pub async fn line_sender(&self, caller: &Caller) -> Result<Sender, AccessError> {
        if self.core.settings.is_open() && !caller.offers_key() {
            return Sender::of(Identity::UNLIMITED);
        }
        self.sender(caller).await
    }

    /// What a line client's token is for. A key may be for both.
    pub async fn line_scopes(&self, caller: &Caller) -> Result<Vec<Scope>, AccessError> {
        let settings = &self.core.settings;
        let tokens = [
            (Scope::Subscribe, &settings.subscribe_token),
            (Scope::Publish, &settings.publish_token),
        ];
        let known: Vec<_> = tokens
            .iter()
            .filter_map(|(_, token)| token.as_ref())
            .collect();
        let offered = caller.offers().unwrap_or_default();
        let identity = self.identify(caller.address, &[offered], &known).await?;
        let identity = identity.ok_or(AccessError::WrongLineToken)?;
        let opens = |(scope, token): &(Scope, &Option<Secret>)| match identity.key() {
            Some(key) => key.has_scope(*scope),
            None => token.as_ref().is_some_and(|token| token.matches(offered)),
        };
        Ok(tokens
            .into_iter()
            .filter(opens)
            .map(|(scope, _)| scope)
            .collect())
    }

    pub fn has_console(&self) -> bool {
        let keys = self.core.keys.table();
        self.core.settings.ops_token.is_some() || keys.iter().any(|it| it.has_scope(Scope::OpsRead))
    }

    /// For what is off until its token is set, except to keys.
    async fn require(
        &self,
        address: IpAddr,
        offered: Option<&[u8]>,
        token: Option<&Secret>,
        setting: &'static str,
    ) -> Result<Identity, AccessError> {
        match self
            .identify(address, offered.as_slice(), token.as_slice())
            .await?
        {
            Some(identity) => Ok(identity),
            None if token.is_none() => Err(AccessError::RouteOff { setting }),
            None => Err(AccessError::WrongBearer { setting }),
        }
    }

    /// `None` if what is offered is neither one of these tokens from the settings, nor meant as a key.
    async fn identify(
        &self,
        address: IpAddr,
        offered: &[&[u8]],
        tokens: &[&Secret],
    ) -> Result<Option<Identity>, AccessError> {
        let is_token = |it: &[u8]| tokens.iter().any(|token| token.matches(it));
        let key = offered
            .iter()
            .find(|it| looks_like_token(it) && !is_token(it));
        let key = key.map(|it| TokenDigest::of(it));
        // Keys cannot be guessed, so their holders get in whoever shares their address.
        let is_known_key = key.is_some_and(|it| self.core.keys.table().with_token(it).is_some());
        if !is_known_key && !offered.is_empty() && !tokens.is_empty() {
            let wrong = offered.iter().filter(|it| !is_token(it));
            let wrong = wrong.map(|it| TokenDigest::of(it));
            let counted = self.guesses.count(address, wrong, Instant::now());
            counted.map_err(|retry_after| AccessError::Guessing { retry_after })?;
        }
        if let Some(key) = key {
            return self.identify_key(key).await.map(Some);
        }
        Ok(offered
            .iter()
            .any(|it| is_token(it))
            .then_some(Identity::UNLIMITED))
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
