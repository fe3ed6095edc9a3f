//! A subscriber's URL.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};

use super::credentials::{Secret, basic_authorization};
use super::topic::{escape, split_origin};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallbackError {
    #[error("must be an absolute http or https URL")]
    NotHttp,
    #[error("must not hold control characters")]
    Control,
}

/// An http or https URL without user, password or fragment. Its path and query are as they were
/// sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callback(Box<str>);

impl Callback {
    /// Also returns the `Authorization` header for a user and password in the URL, which are
    /// secret.
    pub fn parse(text: &str) -> Result<(Self, Option<Secret>), CallbackError> {
        if text.contains(char::is_control) {
            return Err(CallbackError::Control);
        }
        let without_fragment = text.split('#').next().unwrap_or_default();
        let (origin, target) = split_origin(without_fragment).ok_or(CallbackError::NotHttp)?;
        let url = Url::parse(origin).map_err(|_| CallbackError::NotHttp)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(CallbackError::NotHttp);
        }
        let authorization = if origin.contains('@') {
            Some(authorization_in(&url))
        } else {
            None
        };

        let mut normalised = url.origin().ascii_serialization();
        // A request's target has to start with a slash.
        if target.starts_with(['?', '\\']) {
            normalised.push('/');
        }
        normalised.push_str(&escape(target));
        Ok((Self(normalised.into()), authorization))
    }

    /// What a pull has in place of one.
    pub fn none() -> Self {
        Self::from_stored("")
    }

    /// For text that was a callback before it was stored.
    pub fn from_stored(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Scheme, host and port. Unlike the path and query, which often hold a token, it is fit for
    /// logs.
    pub fn origin(&self) -> &str {
        let (origin, _target) = split_origin(&self.0).unwrap_or_default();
        origin
    }

    /// Without a trailing dot, which would make a second name for the same host.
    pub fn host(&self) -> &str {
        let (_scheme, authority) = self.origin().split_once("://").unwrap_or_default();
        let host = match authority.rsplit_once(':') {
            // In `[::1]` the last colon is part of the address.
            Some((host, port)) if !port.ends_with(']') => host,
            _ => authority,
        };
        host.trim_end_matches('.')
    }

    /// The same for all spellings of one URL, by RFC 3986 §6.2.2: an unreserved character stands bare,
    /// and every other escape in upper case. The hub calls the URL as it was spelled.
    pub fn canonical(&self) -> Self {
        let mut parts = self.0.split('%');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let digits = part
                .get(..2)
                .filter(|it| it.bytes().all(|digit| digit.is_ascii_hexdigit()));
            match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
                Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                    text.push(byte.into());
                    text.push_str(&part[2..]);
                }
                Some(byte) => text.push_str(&format!("%{byte:02X}{}", &part[2..])),
                None => text.push_str(&format!("%{part}")),
            }
        }
        Self(text.into())
    }

    /// The URL with more parameters after its own query.
    pub fn with_parameters(&self, parameters: &[(&str, &str)]) -> String {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .finish();
        let separator = if self.0.contains('?') { '&' } else { '?' };
        format!("{self}{separator}{query}")
    }
}

impl fmt::Display for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a page has in a callback's place, given as much of its URL as the reader may see.
pub fn receiver_of(callback: &str) -> &str {
    if callback.is_empty() {
        "a pull"
    } else {
        callback
    }
}

fn authorization_in(url: &Url) -> Secret {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let login: Vec<u8> = percent_decode_str(&login).collect();
    basic_authorization(&login)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_moves_out_of_the_url() {
        let (callback, login) =
            Callback::parse("HTTPS://me:p%40ss@Example.org:8443/a b?x='%2B'#top").unwrap();
        assert_eq!(callback.as_str(), "https://example.org:8443/a%20b?x='%2B'");
        assert_eq!(login.unwrap().expose(), b"Basic bWU6cEBzcw==");
        assert_eq!(callback.origin(), "https://example.org:8443");
        assert_eq!(callback.host(), "example.org");
    }

    #[test]
    fn every_spelling_of_an_address_gives_one_host() {
        for (url, host) in [
            ("http://2130706433/", "127.0.0.1"),
            ("http://0x7f.1:81", "127.0.0.1"),
            ("http://[0::1]/", "[::1]"),
        ] {
            let (callback, _login) = Callback::parse(url).unwrap();
            assert_eq!(callback.host(), host);
        }
    }

    #[test]
    fn other_schemes_and_header_breaks_are_refused() {
        assert_eq!(
            Callback::parse("ftp://example.org/").unwrap_err(),
            CallbackError::NotHttp
        );
        assert_eq!(
            Callback::parse("http://example.org/\r\nX: y").unwrap_err(),
            CallbackError::Control
        );
    }
}
