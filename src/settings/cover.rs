//! Whether a granted prefix covers a topic.

use super::{Publisher, Settings};
use crate::model::key::Key;
use crate::model::sensorthings::Version;
use crate::model::topic::{FEED_PREFIX, Root, TopicKey};
use crate::sensorthings::feed::Feed;
use crate::sensorthings::odata::{Path, Resource};
use crate::sensorthings::reach::{self, Overreach, Relations};

pub enum Cover {
    Whole,
    /// A broker goes by a path's last id alone. So the topic is covered only while that entity, which
    /// this resource names, belongs to those before it.
    WhileLinked(Resource),
    /// Its URL lies below the prefix, and what it asks the publisher for need not.
    Exceeded(Overreach),
    None,
}

impl Settings {
    pub fn cover(&self, prefix: &TopicKey, topic: &TopicKey) -> Cover {
        let covered = match self.publishers.of_feed(topic) {
            Some((publisher, feed)) => cover_of_feed(prefix, publisher, feed),
            None if !is_at_or_below(prefix, topic.as_str()) => Ok(Cover::None),
            None => match self.publishers.of(topic) {
                Some(publisher) => cover_below(prefix, publisher, topic),
                None => Ok(Cover::Whole),
            },
        };
        covered.unwrap_or_else(Cover::Exceeded)
    }
}

fn cover_below(
    prefix: &TopicKey,
    publisher: &Publisher,
    topic: &TopicKey,
) -> Result<Cover, Overreach> {
    let paths = Path::of(&publisher.root, prefix).zip(Path::of(&publisher.root, topic));
    let Some((granted, asked)) = paths else {
        if prefix != topic && names_entities(prefix, publisher) {
            return Err(Overreach::UnknownPath);
        }
        return Ok(Cover::Whole);
    };
    let beyond = &asked.segments()[granted.segments().len()..];
    if prefix != topic {
        reach::check_segments(beyond)?;
        reach::check_options(&asked.options, Relations::Describing)?;
    }
    if !publisher.is_sensorthings {
        // It has no API that could be asked.
        if beyond.iter().any(|segment| segment.id.is_some()) {
            return Err(Overreach::UnknownPath);
        }
        return Ok(Cover::Whole);
    }
    let mut link = asked.resource;
    while link.segments.pop_if(|last| last.id.is_none()).is_some() {}
    if link.segments.len() > 1 {
        return Ok(Cover::WhileLinked(link));
    }
    Ok(Cover::Whole)
}

/// Only such a prefix has anything beyond it. A bare broker's topics may merely look alike.
fn names_entities(prefix: &TopicKey, publisher: &Publisher) -> bool {
    let below_root = publisher.root.below(prefix).unwrap_or_default();
    let Some((version, resource)) = below_root.split_once('/') else {
        return false;
    };
    let is_like_a_path = resource.starts_with(char::is_uppercase);
    Version::parse(version).is_some() && (publisher.is_sensorthings || is_like_a_path)
}

/// By whole segments. A prefix with a query is one topic.
pub fn is_at_or_below(prefix: &TopicKey, topic: &str) -> bool {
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

/// Its root does, and so does a version below that.
pub fn covers_publisher(prefix: &TopicKey, root: &Root) -> bool {
    let is_below = |version: Version| is_at_or_below(prefix, root.join(version.as_str()).as_str());
    Version::ALL.into_iter().any(is_below)
}

/// Whether a key's prefixes give the feeds that were narrowed for it all of a publisher.
pub fn feeds_have_publisher(key: &Key, root: &Root) -> bool {
    let prefixes = key.prefixes_in_feeds();
    prefixes.iter().any(|it| covers_publisher(it, root))
}

/// A feed holds nothing that is not the publisher's, so all of the publisher includes it.
fn cover_of_feed(
    prefix: &TopicKey,
    publisher: &Publisher,
    mut feed: Feed,
) -> Result<Cover, Overreach> {
    let root = &publisher.root;
    feed.viewer = None;
    if *prefix == feed.key(root) || covers_publisher(prefix, root) {
        return Ok(Cover::Whole);
    }
    if prefix.as_str() != FEED_PREFIX && prefix.as_str() != Feed::key_prefix(root) {
        return Ok(Cover::None);
    }
    if let Some(filter) = feed.filter() {
        reach::check_datastream_filter(&filter, Relations::OfAllFeeds)?;
    }
    Ok(Cover::Whole)
}
