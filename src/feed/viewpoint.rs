//! Whose eyes a feed sees the publisher with: the hub's, or those of the key that it is narrowed to.

use std::sync::Arc;

use super::StreamFilter;
use crate::core::Core;
use crate::model::key::{Key, Viewer};
use crate::outbound::Account;
use crate::outbound::sensorthings::{Api, ApiError};
use crate::sensorthings::odata::Expression;

/// A key can be widened while its feeds run, so take a new one for each request.
pub struct Viewpoint(Option<Arc<Key>>);

impl Viewpoint {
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

    pub fn api<'a>(&'a self, api: Api<'a>) -> Api<'a> {
        let login = self.0.as_ref().and_then(|key| key.login.as_ref());
        Api {
            account: login.map_or(Account::Hub, Account::Key),
            ..api
        }
    }

    /// What picks those of the key's Datastreams that a feed's own filter does.
    pub fn filter(&self, own: Option<&str>) -> StreamFilter {
        let key = self.0.as_ref();
        let grant = key.and_then(|it| it.definition.datastreams.as_ref());
        let granted = grant.and_then(|grant| grant.filter.as_deref());
        StreamFilter {
            granted: granted.map(Expression::of_tidy),
            wanted: own.map(Expression::of_tidy),
        }
    }
}
