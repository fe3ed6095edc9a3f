//! Roots, and the part of a topic that lies below one.

use std::fmt;
use std::str::FromStr;

use super::error::TopicError;
use super::key::TopicKey;

/// The URL under which a publisher's topics live, without a trailing slash.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Root(TopicKey);

impl Root {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The part of a key below this root, which is also its MQTT topic. A root counts by whole
    /// segments, so `/sta-other` is not below `/sta`.
    pub fn below<'k>(&self, key: &'k TopicKey) -> Option<&'k str> {
        let rest = key.as_str().strip_prefix(self.as_str())?;
        if rest.is_empty() {
            return Some(rest);
        }
        rest.strip_prefix('/')
    }

    /// The key of what lies at `rest` below this root. `rest` is spelled as in a key.
    pub fn join(&self, rest: &str) -> TopicKey {
        TopicKey::from_stored(&format!("{}/{rest}", self.0))
    }

    /// The key that lies below another root as this one does below this root.
    pub fn transplant(&self, key: &TopicKey, onto: &Root) -> Option<TopicKey> {
        self.below(key)?;
        let rest = &key.as_str()[self.as_str().len()..];
        Some(TopicKey::from_stored(&format!("{}{rest}", onto.as_str())))
    }

    /// Moves a URL from this root to another, and keeps the sender's spelling of the rest.
    pub fn rebase(&self, url: &str, onto: &Root) -> Option<String> {
        // The URL may spell this root with other letters and escapes, but with as many slashes.
        let slashes_in_root = self.as_str().matches('/').count();
        let (root_end, _) = url.match_indices('/').nth(slashes_in_root)?;
        let (root, rest) = url.split_at(root_end);
        if TopicKey::of_url(root).ok()? != self.0 {
            return None;
        }
        Some(format!("{onto}{rest}"))
    }
}

impl FromStr for Root {
    type Err = TopicError;

    fn from_str(url: &str) -> Result<Self, TopicError> {
        if url.contains('?') {
            return Err(TopicError::Query);
        }
        let key = TopicKey::of_url(url.trim_end_matches('/'))?;
        Ok(Self(key))
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_url())
    }
}

impl TopicKey {
    /// Turns the key of a URL under `hosted_root` into a hosted one, and leaves any other as it is.
    pub fn hosted_under(self, hosted_root: &Root) -> Result<Self, TopicError> {
        match hosted_root.below(&self) {
            Some(path) => Self::hosted_from_canonical(path),
            None => Ok(self),
        }
    }
}

/// Refuses a part below a root that a broker would not take as a plain topic.
pub fn check_mqtt_topic(topic: &str) -> Result<(), TopicError> {
    if topic.is_empty() {
        return Err(TopicError::Empty);
    }
    if topic.starts_with('$') {
        return Err(TopicError::Reserved);
    }
    Ok(())
}
