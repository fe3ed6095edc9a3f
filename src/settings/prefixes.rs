//! URL prefixes, as keys and `HUB_PUBLIC_TOPICS` grant them.

use super::{Cover, Settings};
use crate::model::key::TokenMark;
use crate::model::topic::{FEED_PREFIX, Root, TopicError, TopicKey};

#[derive(Debug, thiserror::Error)]
pub enum PrefixError {
    #[error(transparent)]
    Malformed(#[from] TopicError),
    #[error("is a custom event; grant its source")]
    CustomEvent,
    #[error("covers no topic, since those start with {}", .roots.join(" or "))]
    CoversNothing { roots: Vec<String> },
}

impl Settings {
    /// What the keys of the topics below a URL start with. The hub's own can be given as a path.
    pub fn prefixes_of(&self, url: &str) -> Result<Vec<TopicKey>, PrefixError> {
        let mut url = url.trim().to_owned();
        if url.starts_with('/') {
            url = format!("{}{url}", self.base_url());
        }
        if url.contains('?') {
            return self.prefix_below_a_root(&url).map(|prefix| vec![prefix]);
        }
        let above: Root = url.parse()?;
        let is_below = |root: &Root| above.below(&root.join("")).is_some();
        let mut prefixes = Vec::new();
        if is_below(&self.hosted_root) {
            prefixes.push(TopicKey::from_stored("/"));
        }
        if is_below(&self.feeds_root) {
            prefixes.push(TopicKey::from_stored(FEED_PREFIX));
        }
        if self
            .publishers
            .iter()
            .any(|it| it.public_roots().any(is_below))
        {
            prefixes.extend(self.stored_prefixes(&TopicKey::from_stored(above.as_str())));
        }
        if prefixes.is_empty() {
            prefixes.push(self.prefix_below_a_root(url.trim_end_matches('/'))?);
        }
        Ok(prefixes)
    }

    fn prefix_below_a_root(&self, url: &str) -> Result<TopicKey, PrefixError> {
        let prefix = self.key_of(url)?;
        if self.custom_root.below(&prefix).is_some() {
            return Err(PrefixError::CustomEvent);
        }
        if !prefix.is_hosted() && self.publishers.behind(&prefix).is_none() {
            let roots = self.topic_roots();
            return Err(PrefixError::CoversNothing { roots });
        }
        Ok(prefix)
    }

    /// Whether the hub keeps no topic to those with a token. A publisher may still keep its own.
    pub fn is_open(&self) -> bool {
        self.subscribe_token.is_none() && self.public_prefixes.is_empty()
    }

    pub fn token_mark(&self) -> Option<TokenMark> {
        self.subscribe_token.as_ref().map(TokenMark::of)
    }

    /// For a subscription that is taken over with no word on what admitted it. Below a public
    /// prefix it may well be a stranger's, and must not gain the token's rights.
    pub fn presumed_token_mark(&self, topic: &TopicKey) -> Option<TokenMark> {
        let is_below = |prefix| !matches!(self.cover(prefix, topic), Cover::None);
        let is_public = self.public_prefixes.iter().any(is_below);
        self.token_mark().filter(|_| !is_public)
    }
}
