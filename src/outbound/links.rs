//! `Link` headers, and whether a link names a given topic.

use http::header::LINK;
use http::{HeaderMap, HeaderValue};
use nom_language::error::VerboseError;
use nom_rfc8288::complete::link_lenient;
use percent_encoding::percent_decode_str;
use url::{Origin, Url};

use crate::model::topic::{Root, split_origin};

struct Link {
    /// In lower case. A link with several relations is listed once for each.
    relation: String,
    url: String,
}

/// How the links of a reply show that its topic is not offered through this hub.
#[derive(Debug, thiserror::Error)]
pub enum NoOffer {
    #[error(
        "the publisher sent no Link with rel=\"hub\"; if it has no WebSub support, the hub's \
         operator can set STA_DISCOVERY=exists"
    )]
    NoHub,
    #[error("the publisher names {named} as its hub, and this hub is {own}")]
    OtherHub { named: String, own: Root },
    #[error("the publisher sent no Link with rel=\"self\", so it does not offer this topic")]
    NoSelf,
    #[error("the publisher's Link with rel=\"self\" is {0}, which is not the requested topic")]
    OtherSelf(String),
}

pub struct Links(Vec<Link>);

impl Links {
    /// `base` is the URL that was requested, which a relative link starts from.
    pub fn read(headers: &HeaderMap, base: &str) -> Self {
        let mut links = Vec::new();
        for value in headers.get_all(LINK) {
            let text = header_text(value);
            let Ok(parsed) = link_lenient::<VerboseError<&str>>(text.trim()) else {
                continue;
            };
            for link in parsed.into_iter().flatten() {
                let relations = link
                    .params
                    .iter()
                    .find(|param| param.key.eq_ignore_ascii_case("rel"))
                    .and_then(|param| param.val.as_deref())
                    .unwrap_or_default();
                for relation in relations.split_whitespace() {
                    links.push(Link {
                        relation: relation.to_ascii_lowercase(),
                        url: absolute(link.url.trim(), base),
                    });
                }
            }
        }
        Self(links)
    }

    /// The URLs of the links with this relation.
    /// The `self` link may be any of `topic_urls`: the public URL, or the one that the hub fetched.
    pub fn check_offer(&self, hub_url: &Root, topic_urls: &[&str]) -> Result<(), NoOffer> {
        let hubs = self.of("hub");
        if hubs.is_empty() {
            return Err(NoOffer::NoHub);
        }
        if !hubs.iter().any(|hub| hub.parse().as_ref() == Ok(hub_url)) {
            return Err(NoOffer::OtherHub {
                named: hubs.join(" and "),
                own: hub_url.clone(),
            });
        }

        let selves = self.of("self");
        if selves.is_empty() {
            return Err(NoOffer::NoSelf);
        }
        let is_topic = |link: &&str| topic_urls.iter().any(|url| names_topic(link, url));
        if !selves.iter().any(is_topic) {
            return Err(NoOffer::OtherSelf(selves.join(" and ")));
        }
        Ok(())
    }

    pub fn of(&self, relation: &str) -> Vec<&str> {
        self.0
            .iter()
            .filter(|link| link.relation == relation)
            .map(|link| link.url.as_str())
            .collect()
    }
}

/// Servlet containers write characters beyond ASCII as Latin-1.
fn header_text(value: &HeaderValue) -> String {
    let bytes = value.as_bytes();
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    }
}

/// A link that is absolute already keeps its spelling.
fn absolute(link: &str, base: &str) -> String {
    if Url::parse(link).is_err()
        && let Ok(base) = Url::parse(base)
        && let Ok(resolved) = base.join(link)
    {
        return resolved.into();
    }
    link.to_owned()
}

/// Whether a `self` link is the topic's URL, in any spelling.
///
/// FROST's plugin decodes the URL and escapes only commas and spaces again, so a `+` there may have
/// been either a space or a plus, and a `%` may be a literal one.
pub fn names_topic(link: &str, topic_url: &str) -> bool {
    let Some((link_origin, link_target)) = split_origin(link) else {
        return false;
    };
    let Some((topic_origin, topic_target)) = split_origin(topic_url) else {
        return false;
    };
    if parse_origin(link_origin) != parse_origin(topic_origin) {
        return false;
    }

    let topic = decode(topic_target);
    // Beyond Latin-1, a servlet container leaves a space or a question mark for each character.
    let spellings = [to_latin1(&topic, ' '), to_latin1(&topic, '?'), topic];
    let half_decoded = link_target
        .replace("%20", " ")
        .replace("%2C", ",")
        .replace('+', " ");
    spellings.contains(&decode(link_target)) || spellings.contains(&half_decoded)
}

fn parse_origin(origin: &str) -> Option<Origin> {
    Url::parse(origin).ok().map(|url| url.origin())
}

fn decode(target: &str) -> String {
    percent_decode_str(target)
        .decode_utf8_lossy()
        .replace('+', " ")
}

fn to_latin1(text: &str, filler: char) -> String {
    text.chars()
        .map(|character| if character > 'ÿ' { filler } else { character })
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::topic::link_header;

    fn read(values: &[&[u8]]) -> Links {
        let headers = values
            .iter()
            .map(|value| (LINK, http::HeaderValue::from_bytes(value).unwrap()))
            .collect();
        Links::read(&headers, "http://a.test/sta/Things")
    }

    #[test]
    fn links_are_read_in_every_legal_form() {
        let links = read(&[
            br#"<http://a.test/x?a=1,2;3> ; title="a, b" ; REL="Self alternate", </hub>;rel=hub"#,
            b"not a link",
            b"<K\xf6ln>; rel=help",
        ]);
        assert_eq!(links.of("self"), ["http://a.test/x?a=1,2;3"]);
        assert_eq!(links.of("hub"), ["http://a.test/hub"]);
        assert_eq!(links.of("help"), ["http://a.test/sta/K%C3%B6ln"]);
    }

    #[test]
    fn frosts_spelling_of_self_names_the_topic() {
        let topic = "http://a.test/O?$filter=t+gt+00:00%2B01:00%20and%20n%20eq%20'K%C3%B6ln%20%2541'&$select=a,b";
        assert!(names_topic(
            "http://A.test:80/O?$filter=t%20gt%2000:00+01:00%20and%20n%20eq%20'Köln%20%41'&$select=a%2Cb",
            topic
        ));
        assert!(!names_topic("http://a.test/O", topic));
        assert!(!names_topic(&topic.replace("http:", "https:"), topic));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_hubs_own_header_reads_back_as_one_self_and_one_hub(rest in r#"[a-c<>";, =é\\?]{0,24}z"#) {
            let topic = format!("http://a.test/{rest}");
            let links = read(&[link_header(&topic, "http://hub.test/").as_bytes()]);
            prop_assert_eq!(links.of("hub"), ["http://hub.test/"]);
            prop_assert!(matches!(links.of("self")[..], [link] if names_topic(link, &topic)));
        }
    }
}
