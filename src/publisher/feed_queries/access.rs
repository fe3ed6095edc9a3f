//! What a feed may read of the publisher: all that the hub may, or what the key that it is narrowed to may.

use std::sync::Arc;

use super::StreamFilter;
use crate::core::Core;
use crate::model::key::{Key, Viewer};
use crate::model::topic::Root;
use crate::outbound::Account;
use crate::outbound::sensorthings::{Api, ApiError};
use crate::sensorthings::feed::Layout;
use crate::sensorthings::odata::{Expression, Literal, Operator};
use crate::sensorthings::reach::datastreams_below;

/// A key can be widened while its feeds run, so take a new one for each request.
pub struct FeedAccess(Option<Arc<Key>>);

impl FeedAccess {
    pub const OF_HUB: Self = Self(None);

    pub fn of(core: &Core, viewer: Option<Viewer>) -> Result<Self, ApiError> {
        let Some(viewer) = viewer else {
            return Ok(Self::OF_HUB);
        };
        let key = core.keys.table().of_viewer(viewer).cloned();
        Ok(Self::of_key(key.ok_or(ApiError::KeyWithdrawn)?))
    }

    pub fn of_key(key: Arc<Key>) -> Self {
        Self(Some(key))
    }

    /// It differs once the key has been changed.
    pub fn revision(&self) -> Option<i64> {
        self.0.as_ref().map(|key| key.revision)
    }

    pub fn has_own_account(&self) -> bool {
        self.0.as_ref().is_some_and(|key| key.login.is_some())
    }

    /// Observations are read with the hub's account, which may see places that the key's does not.
    pub fn within(&self, layout: Layout) -> Layout {
        Layout {
            has_features: layout.has_features && !self.has_own_account(),
            ..layout
        }
    }

    pub fn api<'a>(&'a self, api: Api<'a>) -> Api<'a> {
        let login = self.0.as_ref().and_then(|key| key.login.as_ref());
        Api {
            account: login.map_or(Account::Hub, Account::Key),
            ..api
        }
    }

    /// What picks those of the key's Datastreams that a feed's own filter does.
    pub fn filter(&self, publisher: &Root, own: Option<&str>) -> StreamFilter {
        StreamFilter {
            granted: self.0.as_ref().and_then(|key| granted(key, publisher)),
            wanted: own.map(Expression::of_tidy),
        }
    }
}

fn granted(key: &Key, publisher: &Root) -> Option<Expression> {
    if let Some(grant) = &key.definition.datastreams {
        return grant.filter.as_deref().map(Expression::of_tidy);
    }
    let prefixes = &key.definition.topics.as_ref()?.prefixes;
    let none = || Expression::compare("id", Operator::Eq, Literal::Null);
    Some(datastreams_below(prefixes, publisher).unwrap_or_else(none))
}
