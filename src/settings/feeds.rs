//! The URLs of feeds.

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use super::Settings;
use crate::model::topic::{TopicError, TopicKey, escape};
use crate::sensorthings::feed::Feed;

impl Settings {
    /// The query is read as it was sent, where an escaped `&` is still part of a value.
    pub(super) fn key_of_feed(&self, url: &str) -> Result<TopicKey, TopicError> {
        let (resource, query) = url.split_once('?').unwrap_or((url, ""));
        let resource = TopicKey::of_url(resource)?;
        let name = self.feeds_root.below(&resource).unwrap_or_default();
        let name = percent_decode_str(name.trim_end_matches('/')).decode_utf8_lossy();
        let name: String = name.nfc().collect();
        let Some(publisher) = self.publishers.iter().find(|it| it.name == name) else {
            let names = self.feed_publishers();
            let problem = format!("names no publisher of this hub; the feeds are of {names}");
            return Err(TopicError::Feed(problem));
        };
        let feed = Feed::parse(query).map_err(|error| TopicError::Feed(error.to_string()))?;
        Ok(feed.key(&publisher.root))
    }

    /// A feed whose publisher has left the settings has only its key.
    pub(super) fn url_of_feed(&self, topic: &TopicKey) -> String {
        let Some((publisher, feed)) = self.publishers.of_feed(topic) else {
            return topic.to_url();
        };
        let url = format!("{}/{}", self.feeds_root, escape(&publisher.name));
        match feed.query() {
            query if query.is_empty() => url,
            query => format!("{url}?{query}"),
        }
    }

    /// Their names, for a message.
    pub fn feed_publishers(&self) -> String {
        let with_feeds = self.publishers.iter().filter(|it| it.has_feeds());
        let names: Vec<_> = with_feeds.map(|it| it.name.as_str()).collect();
        if names.is_empty() {
            return "none".to_owned();
        }
        names.join(", ")
    }
}
