//! What a feed may read of the publisher: all that the hub may, or what the key that it is narrowed to may.

use std::sync::Arc;

use super::stream_filter::{StreamFilter, StreamGrant};
use crate::core::Core;
use crate::model::key::{Key, Viewer};
use crate::model::topic::Root;
use crate::outbound::Account;
use crate::outbound::sensorthings::{Api, ApiError};
use crate::sensorthings::feed::{Feed, Layout};
use crate::sensorthings::odata::Expression;
use crate::sensorthings::reach::NamedStreams;
use crate::settings::feeds_have_publisher;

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

    /// What picks a feed's Datastreams among the key's.
    pub fn filter(&self, publisher: &Root, feed: &Feed) -> StreamFilter {
        let granted = self
            .0
            .as_ref()
            .and_then(|key| granted(key, publisher, feed));
        StreamFilter {
            granted,
            wanted: feed.filter(),
        }
    }

    /// What picks those that the key has by its `datastreams`, whatever its prefixes are.
    pub fn datastreams_grant(&self) -> StreamFilter {
        let grant = self
            .0
            .as_ref()
            .and_then(|key| key.definition.datastreams.as_ref());
        let granted = match grant {
            Some(grant) => grant.filter.as_deref().map(|filter| StreamGrant {
                filter: Some(Expression::of_tidy(filter)),
                ..StreamGrant::default()
            }),
            None => Some(StreamGrant::default()),
        };
        StreamFilter {
            granted,
            wanted: None,
        }
    }
}

/// `None` if it has all that its account sees.
fn granted(key: &Key, publisher: &Root, feed: &Feed) -> Option<StreamGrant> {
    if !key.is_limited() || feeds_have_publisher(key, publisher) {
        return None;
    }
    let mut granted = StreamGrant::default();
    let grant = key.definition.datastreams.as_ref();
    if let Some(grant) = grant.filter(|it| it.publisher == publisher.as_str()) {
        granted.filter = Some(Expression::of_tidy(grant.filter.as_deref()?));
    }
    if feed.granted {
        granted.named = NamedStreams::of(key.prefixes_in_feeds(), publisher);
    }
    Some(granted)
}
