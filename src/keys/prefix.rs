//! Whether a granted prefix covers a topic.

use super::relations::{self, Overreach, Relations};
use crate::model::feed::Feed;
use crate::model::sensorthings::{Path, Version};
use crate::model::topic::{FEED_PREFIX, TopicKey};
use crate::settings::{Discovery, Publisher, Settings};

pub enum Cover {
    Whole,
    /// Its URL lies below the prefix, and what it asks the publisher for need not.
    Exceeded(Overreach),
    None,
}

pub fn cover(settings: &Settings, prefix: &TopicKey, topic: &TopicKey) -> Cover {
    if let Some((publisher, feed)) = settings.publishers.of_feed(topic) {
        if covers_feed(prefix, publisher, feed) {
            return Cover::Whole;
        }
        return Cover::None;
    }
    if !is_at_or_below(prefix, topic.as_str()) {
        return Cover::None;
    }
    let Some(publisher) = settings.publishers.of(topic) else {
        return Cover::Whole;
    };
    // Only a prefix that names some entities has anything beyond it.
    let Some(granted) = Path::of(&publisher.root, prefix).filter(|_| prefix != topic) else {
        return Cover::Whole;
    };
    let Some(asked) = Path::of(&publisher.root, topic) else {
        return Cover::Exceeded(Overreach::Unreadable);
    };
    let beyond = asked.segments.get(granted.segments.len()..);
    let beyond = beyond.unwrap_or_default();
    // A broker goes by the last id alone. Only discovery shows that it belongs to those before it.
    if publisher.discovery == Discovery::None && beyond.iter().any(|it| it.id.is_some()) {
        return Cover::Exceeded(Overreach::Unreadable);
    }
    let checked = relations::check_path(beyond)
        .and_then(|()| relations::check_options(topic, Relations::Describing));
    checked.map_or_else(Cover::Exceeded, |()| Cover::Whole)
}

/// By whole segments. A prefix with a query is one topic.
fn is_at_or_below(prefix: &TopicKey, topic: &str) -> bool {
    if topic == prefix.as_str() {
        return true;
    }
    let has_query = prefix.resource() != prefix.as_str();
    match topic.strip_prefix(prefix.as_str().trim_end_matches('/')) {
        Some(rest) if prefix.is_hosted() => rest.starts_with('/'),
        Some(rest) => !has_query && rest.starts_with(['/', '?']),
        None => false,
    }
}

/// A feed holds nothing that is not the publisher's, so all of the publisher includes it.
fn covers_feed(prefix: &TopicKey, publisher: &Publisher, mut feed: Feed) -> bool {
    let root = &publisher.root;
    feed.viewer = None;
    let is_below = |version: Version| is_at_or_below(prefix, root.join(version.as_str()).as_str());
    prefix.as_str() == FEED_PREFIX
        || prefix.as_str() == Feed::key_prefix(root)
        || *prefix == feed.key(root)
        || Version::ALL.into_iter().any(is_below)
}
