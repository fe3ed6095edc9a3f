//! A GET below a publisher's root. It is built from plain text, and does its own escaping.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::sensorthings::Version;

/// Punctuation that means nothing to a URL stays, since servers limit a request's length.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'$')
    .remove(b'(')
    .remove(b')')
    .remove(b',')
    .remove(b'-')
    .remove(b'.')
    .remove(b'/')
    .remove(b':')
    .remove(b'_');

#[derive(Clone, Debug)]
pub struct ApiRequest {
    path: String,
    /// Each is escaped, with its name.
    options: Vec<String>,
    top: Option<usize>,
}

impl ApiRequest {
    /// `resource` is as in `Datastreams(7)/Observations`, or empty for the landing page.
    pub fn new(version: Version, resource: &str) -> Self {
        let mut path = version.as_str().to_owned();
        if !resource.is_empty() {
            path.push('/');
            path.extend(utf8_percent_encode(resource, ESCAPED));
        }
        Self {
            path,
            options: Vec::new(),
            top: None,
        }
    }

    /// An empty value leaves the option out.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        if !value.is_empty() {
            let value = utf8_percent_encode(value, ESCAPED);
            self.options.push(format!("{name}={value}"));
        }
        self
    }

    /// Also for an option that came with a next link.
    pub fn with_other(mut self, name: &'static str, value: &str) -> Self {
        let is_it = |option: &str| option.split_once('=').is_some_and(|(own, _)| own == name);
        self.options.retain(|option| !is_it(option));
        self.with(name, value)
    }

    /// All of the conditions must hold.
    pub fn filter<'c>(self, conditions: impl IntoIterator<Item = &'c str>) -> Self {
        let enclosed: Vec<_> = conditions.into_iter().map(|it| format!("({it})")).collect();
        self.with("$filter", &enclosed.join(" and "))
    }

    pub fn top(mut self, entities: usize) -> Self {
        self.top = Some(entities);
        self
    }

    pub(super) fn wants_none(&self) -> bool {
        self.top == Some(0)
    }

    /// `None` if it cannot ask for fewer.
    pub(super) fn for_fewer(self) -> Option<Self> {
        match self.top? {
            0 | 1 => None,
            top => Some(self.top(top.div_ceil(10))),
        }
    }

    /// Only the link's query is used, so that it cannot lead anywhere else.
    pub(super) fn continued_by(&self, next_link: &str) -> Self {
        let (_, query) = next_link.split_once('?').unwrap_or_default();
        let mut next = Self {
            path: self.path.clone(),
            options: Vec::new(),
            top: None,
        };
        for option in query.split('&') {
            match option.strip_prefix("$top=").map(str::parse) {
                Some(Ok(top)) if next.top.is_none() => next.top = Some(top),
                _ => next.options.push(option.to_owned()),
            }
        }
        next
    }
}

impl fmt::Display for ApiRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        let top = self.top.map(|top| format!("$top={top}"));
        for (index, option) in self.options.iter().chain(&top).enumerate() {
            let separator = if index == 0 { '?' } else { '&' };
            write!(f, "{separator}{option}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_add_an_option_and_a_link_cannot_change_the_path() {
        let request = ApiRequest::new(Version::V1_1, "Things('a?b')/Locations")
            .filter(["id gt 1", "name eq 'x&$top=9+#'"])
            .top(5);
        let path = "v1.1/Things(%27a%3Fb%27)/Locations";
        let filter = "(id%20gt%201)%20and%20(name%20eq%20%27x%26$top%3D9%2B%23%27)";
        assert_eq!(
            request.to_string(),
            format!("{path}?$filter={filter}&$top=5")
        );

        let next = request.continued_by("http://elsewhere.invalid/x?$top=50&$skip=5");
        let fewer = next.for_fewer().unwrap();
        assert_eq!(fewer.to_string(), format!("{path}?$skip=5&$top=5"));
    }
}
