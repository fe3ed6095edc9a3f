//! How much of a callback's URL a caller sees.
//!
//! Its path and query often hold a token, so an operator's key with grants sees only the origin of
//! the callbacks outside them.

use super::access::{Grants, Identity, Inspector};
use crate::access::{self, Party, Use};
use crate::core::Core;
use crate::model::callback::Callback;
use crate::model::key::Key;
use crate::model::topic::TopicKey;

#[derive(Clone, Copy)]
pub struct CallbackView<'v> {
    core: &'v Core,
    /// `None` for a caller that sees every callback whole.
    limits: Option<Limits<'v>>,
}

#[derive(Clone, Copy)]
struct Limits<'v> {
    grants: &'v Grants,
    who: &'v Identity,
    key: &'v Key,
}

impl<'v> CallbackView<'v> {
    /// For a caller that is shown only subscriptions of its own.
    pub fn whole(core: &'v Core) -> Self {
        Self { core, limits: None }
    }

    pub fn of_operator(core: &'v Core, grants: &'v Grants, who: &'v Identity) -> Self {
        let key = who.key().filter(|key| key.is_limited());
        let limits = key.map(|key| Limits { grants, who, key });
        Self { core, limits }
    }

    pub fn of(core: &'v Core, grants: &'v Grants, inspector: &'v Inspector) -> Self {
        match inspector {
            Inspector::Observer(observer) => Self::of_operator(core, grants, observer),
            Inspector::Owner(_) => Self::whole(core),
        }
    }

    /// `topic` is that of the callback's subscription or request.
    pub fn show<'c>(self, callback: &'c Callback, topic: &TopicKey) -> &'c str {
        let Some(Limits { grants, who, key }) = self.limits else {
            return callback.as_str();
        };
        // A public topic's callbacks are not public, and only reading counts such topics as granted.
        let is_own_grant =
            access::decide(&self.core.settings, Party::Key(key), Use::Publish, topic);
        if grants.shows(who, topic) && is_own_grant.is_ok() {
            callback.as_str()
        } else {
            callback.origin()
        }
    }

    /// Whether the caller may learn anything of a topic's events.
    pub fn shows_events(self, topic: &TopicKey) -> bool {
        self.limits.is_none_or(|it| it.grants.shows(it.who, topic))
    }
}
