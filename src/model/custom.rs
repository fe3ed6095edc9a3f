//! An event that a subscriber defines: a filter and a projection over another topic.

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::topic::TopicKey;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CustomEvent {
    /// The thing or the publisher that the source belongs to.
    pub sender: String,
    /// In hex. The same definition always has the same one.
    pub digest: String,
    /// The topic whose events it filters.
    pub source_url: String,
    /// In RQL. Without one, every event matches.
    pub filter: Option<String>,
    /// The places in an event that are passed on. Without any, the source's event is passed on as
    /// it is.
    pub paths: Vec<String>,
    /// Whether an event must also differ from the one before it.
    pub only_on_change: bool,
}

impl CustomEvent {
    pub fn new(
        sender: &str,
        source: &TopicKey,
        filter: Option<String>,
        paths: Vec<String>,
        only_on_change: bool,
    ) -> Self {
        // The digest is part of the event's URL, so what goes into it must never change.
        let definition = serde_json::json!([source.as_str(), filter, paths, only_on_change]);
        let digest = hex::encode(Md5::digest(definition.to_string()));
        Self {
            sender: sender.to_owned(),
            digest,
            source_url: source.to_url(),
            filter,
            paths,
            only_on_change,
        }
    }

    /// What its events' ids are mixed with. It takes the name or the digest.
    pub fn salt_of(name: &str) -> u128 {
        let digest = name.rsplit('.').next().unwrap_or_default();
        u128::from_str_radix(digest, 16).unwrap_or_default()
    }

    /// S3I's topic for it, and the last segment of its URL.
    pub fn name(&self) -> String {
        format!("{}.{}", self.sender, self.digest)
    }
}
