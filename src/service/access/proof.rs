//! Proofs of what a caller may do. A use case takes one, so no route can reach it without the check.

use std::ops::Deref;
use std::sync::Arc;

use super::AccessError;
use crate::access::{Party, Refusal};
use crate::model::key::{Admission, Key, KeyId, Scope, TokenDigest};
use crate::settings::Settings;

#[derive(Clone)]
enum Kind {
    Unlimited,
    Stranger,
    Key(Arc<Key>, TokenDigest),
}

/// Who a caller has shown to be.
#[derive(Clone)]
pub struct Identity(Kind);

impl Identity {
    pub(super) const UNLIMITED: Self = Self(Kind::Unlimited);
    pub(super) const STRANGER: Self = Self(Kind::Stranger);

    pub(super) fn of_key(key: &Arc<Key>, token: TokenDigest) -> Self {
        Self(Kind::Key(Arc::clone(key), token))
    }

    pub fn key(&self) -> Option<&Arc<Key>> {
        match &self.0 {
            Kind::Key(key, _) => Some(key),
            Kind::Unlimited | Kind::Stranger => None,
        }
    }

    pub fn key_id(&self) -> Option<KeyId> {
        self.key().map(|key| key.id)
    }

    /// Which of its key's tokens it has used.
    pub fn token(&self) -> Option<TokenDigest> {
        match &self.0 {
            Kind::Key(_, token) => Some(*token),
            Kind::Unlimited | Kind::Stranger => None,
        }
    }

    pub(super) fn party(&self) -> Party<'_> {
        match &self.0 {
            Kind::Unlimited => Party::Unlimited,
            Kind::Stranger => Party::Stranger,
            Kind::Key(key, _) => Party::Key(key),
        }
    }

    /// A history line, with the key behind what it tells of.
    pub fn sign(&self, line: &str) -> String {
        match self.key() {
            Some(key) => format!("{line}, with {key}"),
            None => line.to_owned(),
        }
    }

    /// One of the tokens in the settings has been checked for the very scope that is asked for.
    fn with_scope(self, scope: Scope) -> Result<Self, Refusal> {
        if self.key().is_some_and(|key| !key.has_scope(scope)) {
            return Err(Refusal::LacksScope(scope));
        }
        Ok(self)
    }
}

/// Declares a proof that is an identity with a scope.
macro_rules! proof {
    ($(#[$doc:meta])* $name:ident, $scope:ident) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(Identity);

        impl $name {
            pub(super) fn of(identity: Identity) -> Result<Self, AccessError> {
                Ok(Self(identity.with_scope(Scope::$scope)?))
            }
        }

        impl Deref for $name {
            type Target = Identity;

            fn deref(&self) -> &Identity {
                &self.0
            }
        }
    };
}

proof! {
    /// May subscribe, and read events.
    Subscriber, Subscribe
}
proof! {
    /// May publish to hosted topics.
    Sender, Publish
}
proof! {
    /// May see what an operator does.
    Observer, OpsRead
}
proof! {
    /// May see and change the subscriptions that its key owns.
    Owner, Subscribe
}

impl Subscriber {
    pub fn admission(&self, settings: &Settings) -> Admission {
        match (&self.0.0, settings.token_mark()) {
            (Kind::Key(key, _), _) => Admission::Key(key.id),
            (Kind::Unlimited, Some(mark)) => Admission::Token(mark),
            (Kind::Unlimited, None) | (Kind::Stranger, _) => Admission::Stranger,
        }
    }
}

/// An operator with every topic. It may also change what others can reach.
pub struct Administrator(Observer);

impl Observer {
    /// On the subscriptions to its topics.
    pub fn may_act(&self) -> bool {
        self.key().is_none_or(|key| key.has_scope(Scope::Ops))
    }

    pub fn administrator(&self) -> Result<Administrator, AccessError> {
        let identity = self.0.clone().with_scope(Scope::Ops)?;
        if identity.key().is_some_and(|key| key.is_limited()) {
            return Err(AccessError::Limited);
        }
        Ok(Administrator(Self(identity)))
    }
}

impl Deref for Administrator {
    type Target = Observer;

    fn deref(&self) -> &Observer {
        &self.0
    }
}

/// May look at subscriptions: at all of them, or at its own.
pub enum Inspector {
    Observer(Observer),
    Owner(Owner),
}

impl Inspector {
    pub fn identity(&self) -> &Identity {
        match self {
            Self::Observer(observer) => observer,
            Self::Owner(owner) => owner,
        }
    }

    /// Set if it sees only the subscriptions of this key.
    pub fn only_of(&self) -> Option<KeyId> {
        match self {
            Self::Observer(_) => None,
            Self::Owner(owner) => owner.key_id(),
        }
    }

    pub fn manager(self) -> Result<Manager, AccessError> {
        if let Self::Observer(observer) = &self {
            observer.0.clone().with_scope(Scope::Ops)?;
        }
        Ok(Manager(self))
    }
}

/// May also act on those subscriptions.
pub struct Manager(Inspector);

impl Deref for Manager {
    type Target = Inspector;

    fn deref(&self) -> &Inspector {
        &self.0
    }
}
