//! Topics. The URL as sent, its canonical key and its MQTT topic are three different values.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};
use url::Url;

/// Mosquitto drops the connection at 200 levels, which would hurt every other topic on it.
const MAX_LEVELS: usize = 100;

/// What may not stand bare in a URL inside a header.
const UNSAFE_IN_LINK: &AsciiSet = &CONTROLS.add(b'<').add(b'>').add(b'"');
const UNSAFE_IN_URL: &AsciiSet = &UNSAFE_IN_LINK.add(b' ').add(b'\\').add(b'`').add(b'{').add(b'}');

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("must be an absolute http or https URL")]
    NotHttp,
    #[error("must not hold a user name or password")]
    UserInfo,
    #[error("must not have a fragment; write %23 for a # that belongs to the topic")]
    Fragment,
    #[error("must be UTF-8 once its % escapes are decoded")]
    Encoding,
    #[error("must not hold control characters")]
    Control,
    #[error("must not have . or .. as a path segment, nor a backslash in its path")]
    Traversal,
    #[error("must not have more than {MAX_LEVELS} levels")]
    TooDeep,
    #[error("must name something below the publisher's root")]
    Empty,
    #[error("must not start with $ after the publisher's root: brokers reserve those topics")]
    Reserved,
    #[error("must not have a query")]
    Query,
}

/// A topic's identity: two URLs are the same topic when their keys are equal.
///
/// It is the URL with a normalised origin and with all escapes decoded but `%25`, `%2B` and `%23`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicKey(Arc<str>);

impl TopicKey {
    pub fn of_url(url: &str) -> Result<Self, TopicError> {
        if url.contains('#') {
            return Err(TopicError::Fragment);
        }
        let (origin, target) = split_origin(url).ok_or(TopicError::NotHttp)?;
        let decoded = decode(target)?;
        let path = decoded.split('?').next().unwrap_or_default();
        if path.contains('\\') || path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(TopicError::Traversal);
        }
        if decoded.matches('/').count() > MAX_LEVELS {
            return Err(TopicError::TooDeep);
        }
        Ok(Self(format!("{}{decoded}", normal_origin(origin)?).into()))
    }

    /// For text that was a key before it was stored.
    pub fn from_stored(key: &str) -> Self {
        Self(key.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Stands in for the key in indexes, whose entries are smaller than a key may be.
    pub fn hash64(&self) -> i64 {
        let [a, b, c, d, e, f, g, h, ..]: [u8; 32] = Sha256::digest(self.0.as_bytes()).into();
        i64::from_be_bytes([a, b, c, d, e, f, g, h])
    }

    /// A URL whose key this is.
    pub fn to_url(&self) -> String {
        escape(&self.0)
    }

    /// The names and values of the query's top-level options, without those nested in `$expand(…)`.
    pub fn options(&self) -> Vec<(&str, &str)> {
        let Some((_, query)) = self.0.split_once('?') else { return Vec::new() };
        let (mut depth, mut quoted) = (0_i32, false);
        let separates = |character| {
            match character {
                '\'' => quoted = !quoted,
                '(' if !quoted => depth += 1,
                ')' if !quoted => depth -= 1,
                _ => {}
            }
            character == '&' && !quoted && depth <= 0
        };
        let options = query.split(separates).filter(|option| !option.is_empty());
        options.map(|option| option.split_once('=').unwrap_or((option, ""))).collect()
    }

    /// The key without its query.
    pub fn resource(&self) -> &str {
        self.0.split('?').next().unwrap_or_default()
    }
}

impl fmt::Display for TopicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The URL under which a publisher's topics live, without a trailing slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root(TopicKey);

impl FromStr for Root {
    type Err = TopicError;

    fn from_str(url: &str) -> Result<Self, TopicError> {
        if url.contains('?') {
            return Err(TopicError::Query);
        }
        TopicKey::of_url(url.trim_end_matches('/')).map(Self)
    }
}

impl Root {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The part of a key below this root, which is also its MQTT topic.
    pub fn below<'k>(&self, key: &'k TopicKey) -> Option<&'k str> {
        let rest = key.as_str().strip_prefix(self.as_str())?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    /// The key of what lies at `rest` below this root.
    pub fn join(&self, rest: &str) -> TopicKey {
        TopicKey(format!("{}/{rest}", self.0).into())
    }

    /// Moves a URL from this root to another, and keeps the sender's spelling of the rest.
    pub fn rebase(&self, url: &str, onto: &Root) -> Option<String> {
        let slashes = self.as_str().matches('/').count();
        let (at, _) = url.match_indices('/').nth(slashes)?;
        let (root, rest) = url.split_at(at);
        (TopicKey::of_url(root).ok()? == self.0).then(|| format!("{onto}{rest}"))
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_url())
    }
}

/// Refuses what a broker would not take as a plain topic.
pub fn check_mqtt_topic(topic: &str) -> Result<(), TopicError> {
    match topic.chars().next() {
        None => Err(TopicError::Empty),
        Some('$') => Err(TopicError::Reserved),
        Some(_) => Ok(()),
    }
}

/// Escapes what may not stand in a URL, and leaves existing escapes alone.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, UNSAFE_IN_URL).to_string()
}

/// The `Link` header of a topic. Some libraries need `self` first, and spelled as they subscribed.
pub fn link_header(topic_url: &str, hub_url: &str) -> String {
    let [topic, hub] = [topic_url, hub_url].map(|url| utf8_percent_encode(url, UNSAFE_IN_LINK));
    format!("<{topic}>; rel=\"self\", <{hub}>; rel=\"hub\"")
}

/// Splits a URL where its authority ends. `Url` would rewrite the path and the query.
pub fn split_origin(url: &str) -> Option<(&str, &str)> {
    let authority = url.find("://")? + 3;
    let end = url[authority..].find(['/', '?', '\\']).map_or(url.len(), |at| authority + at);
    Some(url.split_at(end))
}

fn normal_origin(origin: &str) -> Result<String, TopicError> {
    if origin.contains(char::is_control) {
        return Err(TopicError::Control);
    }
    let url = Url::parse(origin).map_err(|_| TopicError::NotHttp)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(TopicError::NotHttp);
    }
    if origin.contains('@') {
        return Err(TopicError::UserInfo);
    }
    Ok(url.origin().ascii_serialization())
}

fn decode(target: &str) -> Result<String, TopicError> {
    let spaced = match target.split_once('?') {
        Some((path, query)) => format!("{path}?{}", query.replace('+', " ")),
        None => target.to_owned(),
    };
    let decoded = percent_decode_str(&spaced).decode_utf8().map_err(|_| TopicError::Encoding)?;
    if decoded.chars().any(|character| character.is_control() || is_noncharacter(character)) {
        return Err(TopicError::Control);
    }
    Ok(decoded.replace('%', "%25").replace('+', "%2B").replace('#', "%23"))
}

/// MQTT lets a broker close the connection over these.
fn is_noncharacter(character: char) -> bool {
    let code = u32::from(character);
    (0xFDD0..=0xFDEF).contains(&code) || code & 0xFFFE == 0xFFFE
}

#[cfg(test)]
mod tests {
    use percent_encoding::NON_ALPHANUMERIC;
    use proptest::prelude::*;

    use super::*;

    fn root() -> Root {
        "HTTP://Example.org:80/sta/".parse().unwrap()
    }

    fn mqtt(rest: &str) -> Result<String, TopicError> {
        let key = TopicKey::of_url(&format!("http://example.org/sta/{rest}"))?;
        Ok(root().below(&key).unwrap().to_owned())
    }

    #[test]
    fn urls_map_to_mqtt_topics() {
        for (rest, topic) in [
            ("v1.1/Things?%24select=id%2cname", "v1.1/Things?$select=id,name"),
            ("Things?$filter=name+eq+'Room%20%234'", "Things?$filter=name eq 'Room %234'"),
            ("Obs?$filter=t gt 00:00%2b01:00", "Obs?$filter=t gt 00:00%2B01:00"),
            ("Things('K%C3%B6ln')/a+b", "Things('Köln')/a%2Bb"),
            ("100%", "100%25"),
        ] {
            assert_eq!(mqtt(rest).unwrap(), topic);
        }
    }

    #[test]
    fn what_could_hurt_a_broker_or_leave_the_root_is_refused() {
        for (rest, error) in [
            ("a#", TopicError::Fragment),
            ("a%00", TopicError::Control),
            ("a%EF%BF%BF", TopicError::Control),
            ("a%FF", TopicError::Encoding),
            ("%2e%2E/admin", TopicError::Traversal),
            ("..\\admin", TopicError::Traversal),
            (&"a/".repeat(150), TopicError::TooDeep),
        ] {
            assert_eq!(mqtt(rest), Err(error), "{rest}");
        }
        assert_eq!(TopicKey::of_url("http://example.org@evil.test/"), Err(TopicError::UserInfo));
        assert_eq!(check_mqtt_topic("$SYS/load"), Err(TopicError::Reserved));
    }

    #[test]
    fn a_root_matches_by_whole_segments() {
        assert_eq!(root().below(&TopicKey::of_url("http://example.org/sta-other/x").unwrap()), None);
        let inner = "http://frost:8080/a/b".parse().unwrap();
        let moved = root().rebase("http://EXAMPLE.org/st%61/x?y=%26", &inner);
        assert_eq!(moved.unwrap(), "http://frost:8080/a/b/x?y=%26");
    }

    #[test]
    fn options_are_split_at_the_top_level_only() {
        let key = root().join("Obs?$expand=D($top=1&$skip=2)&$filter=n eq 'a&$top=('&x");
        let names: Vec<_> = key.options().into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["$expand", "$filter", "x"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_url_becomes_a_wildcard_and_every_key_has_a_url(rest in "([a-c/?+ é'<>]|%[0-3][0-9A-F]|%){1,20}") {
            if let Ok(topic) = mqtt(&rest) {
                prop_assert!(!topic.contains(['+', '#', '\0']));
                let key = root().join(&topic);
                prop_assert_eq!(TopicKey::of_url(&key.to_url()), Ok(key));
            }
        }

        #[test]
        fn escaping_more_does_not_change_the_topic(name in "[a-z][a-z (),'$=é]{0,20}") {
            let escaped = utf8_percent_encode(&name, NON_ALPHANUMERIC).to_string();
            prop_assert_eq!(mqtt(&escaped), Ok(name));
        }
    }
}
