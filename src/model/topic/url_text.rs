//! URLs as text. `Url` would rewrite their paths and queries, which have to stay as they were sent.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What may not stand bare in a URL inside a header.
const UNSAFE_IN_LINK: &AsciiSet = &CONTROLS.add(b'<').add(b'>').add(b'"');
const UNSAFE_IN_URL: &AsciiSet = &UNSAFE_IN_LINK
    .add(b' ')
    .add(b'\\')
    .add(b'`')
    .add(b'{')
    .add(b'}');

/// Escapes what may not stand in a URL, and leaves existing escapes alone.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, UNSAFE_IN_URL).to_string()
}

/// The `Link` header of a topic. Some libraries need `self` first, and spelled as they subscribed.
pub fn link_header(topic_url: &str, hub_url: &str) -> String {
    let topic = utf8_percent_encode(topic_url, UNSAFE_IN_LINK);
    let hub = utf8_percent_encode(hub_url, UNSAFE_IN_LINK);
    format!("<{topic}>; rel=\"self\", <{hub}>; rel=\"hub\"")
}

/// Splits a URL where its authority ends: into its origin, and its path with its query.
pub fn split_origin(url: &str) -> Option<(&str, &str)> {
    let authority_start = url.find("://")? + "://".len();
    // `Url` ends the authority at a backslash too, and the two must agree on the host.
    let authority_end = match url[authority_start..].find(['/', '?', '\\']) {
        Some(length) => authority_start + length,
        None => url.len(),
    };
    Some(url.split_at(authority_end))
}

pub fn without_query(url: &str) -> &str {
    match url.split_once('?') {
        Some((resource, _query)) => resource,
        None => url,
    }
}
