//! A topic's identity.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::canonical;
use super::error::TopicError;
use super::url_text::{escape, without_query};

/// What a feed's key starts with. No URL that the hub takes has this scheme.
pub const FEED_PREFIX: &str = "feed:";

/// Whose topic it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TopicKind {
    /// The hub's own. Its subscribers also get the events of the paths below it.
    Hosted,
    /// One that lives at another server's URL.
    Publisher,
    /// The hub makes its events from those of a publisher.
    Feed,
}

/// A topic's identity: two URLs are the same topic when their keys are equal.
///
/// It is the URL with a normalised origin and with all escapes decoded but `%25`, `%2B` and `%23`.
/// For a topic that the hub hosts it is only the path, so that it outlasts a change of `HUB_URL`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopicKey(Arc<str>);

impl TopicKey {
    pub fn of_url(url: &str) -> Result<Self, TopicError> {
        let key = canonical::url(url)?;
        Ok(Self(key.into()))
    }

    /// A topic that the hub hosts. Empty segments do not count, so `a//b/` is `/a/b`.
    pub fn hosted(path: &str) -> Result<Self, TopicError> {
        let path = canonical::plain_path(path)?;
        Self::hosted_from_canonical(&path)
    }

    pub(super) fn hosted_from_canonical(path: &str) -> Result<Self, TopicError> {
        if path.contains('?') {
            return Err(TopicError::Query);
        }
        let segments: Vec<_> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let key = format!("/{}", segments.join("/"));
        Ok(Self(key.into()))
    }

    /// For text that was a key before it was stored.
    pub fn from_stored(key: &str) -> Self {
        Self(key.into())
    }

    /// A hosted key is a path, and any other starts with its scheme.
    pub fn kind(&self) -> TopicKind {
        if self.0.starts_with('/') {
            TopicKind::Hosted
        } else if self.0.starts_with(FEED_PREFIX) {
            TopicKind::Feed
        } else {
            TopicKind::Publisher
        }
    }

    pub fn is_hosted(&self) -> bool {
        self.kind() == TopicKind::Hosted
    }

    pub fn is_feed(&self) -> bool {
        self.kind() == TopicKind::Feed
    }

    /// The keys whose subscribers get this topic's events: for a hosted one each path above it,
    /// from `/` down, and then the key itself.
    pub fn with_ancestors(&self) -> impl Iterator<Item = &str> {
        let key = self.as_str();
        let has_ancestors = self.is_hosted() && key != "/";
        // An ancestor ends before each slash. Searching nothing finds none, without allocating.
        let searched = if has_ancestors { key } else { "" };
        let ancestors = searched.match_indices('/').map(|(index, _)| match index {
            0 => "/",
            _ => &key[..index],
        });
        ancestors.chain([key])
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Stands in for the key in indexes, whose entries are smaller than a key may be.
    pub fn hash64(&self) -> i64 {
        let digest = Sha256::digest(self.0.as_bytes());
        let mut first_bytes = [0; 8];
        first_bytes.copy_from_slice(&digest[..8]);
        i64::from_be_bytes(first_bytes)
    }

    /// A URL whose key this is.
    pub fn to_url(&self) -> String {
        escape(&self.0)
    }

    /// Empty if it has none.
    pub fn query(&self) -> &str {
        self.0.split_once('?').map_or("", |(_, query)| query)
    }

    /// The key without its query.
    pub fn resource(&self) -> &str {
        without_query(&self.0)
    }
}

impl Borrow<str> for TopicKey {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TopicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
