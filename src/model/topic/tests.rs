use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;

use super::*;

fn root() -> Root {
    "HTTP://Example.org:80/sta/".parse().unwrap()
}

fn mqtt_topic(rest: &str) -> Result<String, TopicError> {
    let key = TopicKey::of_url(&format!("http://example.org/sta/{rest}"))?;
    Ok(root().below(&key).unwrap().to_owned())
}

#[test]
fn urls_map_to_mqtt_topics() {
    for (rest, topic) in [
        (
            "v1.1/Things?%24select=id%2cname",
            "v1.1/Things?$select=id,name",
        ),
        (
            "Things?$filter=name+eq+'Room%20%234'",
            "Things?$filter=name eq 'Room %234'",
        ),
        (
            "Obs?$filter=t gt 00:00%2b01:00",
            "Obs?$filter=t gt 00:00%2B01:00",
        ),
        ("Things('K%C3%B6ln')/a+b", "Things('Köln')/a%2Bb"),
        ("100%", "100%25"),
    ] {
        assert_eq!(mqtt_topic(rest).unwrap(), topic);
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
        assert_eq!(mqtt_topic(rest), Err(error), "{rest}");
    }
    assert_eq!(
        TopicKey::of_url("http://example.org@evil.test/"),
        Err(TopicError::UserInfo)
    );
    assert_eq!(check_mqtt_topic("$SYS/load"), Err(TopicError::Reserved));
}

#[test]
fn a_root_matches_by_whole_segments() {
    assert_eq!(
        root().below(&TopicKey::of_url("http://example.org/sta-other/x").unwrap()),
        None
    );
    let inner = "http://frost:8080/a/b".parse().unwrap();
    let moved = root().rebase("http://EXAMPLE.org/st%61/x?y=%26", &inner);
    assert_eq!(moved.unwrap(), "http://frost:8080/a/b/x?y=%26");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_url_becomes_a_wildcard_and_every_key_has_a_url(
        rest in "([a-c/?+ é'<>]|%[0-3][0-9A-F]|%){1,20}",
    ) {
        if let Ok(topic) = mqtt_topic(&rest) {
            prop_assert!(!topic.contains(['+', '#', '\0']));
            let key = root().join(&topic);
            prop_assert_eq!(TopicKey::of_url(&key.to_url()), Ok(key));
        }
    }

    #[test]
    fn escaping_more_does_not_change_the_topic(name in "[a-z][a-z (),'$=é]{0,20}") {
        let escaped = utf8_percent_encode(&name, NON_ALPHANUMERIC).to_string();
        prop_assert_eq!(mqtt_topic(&escaped), Ok(name));
    }
}

#[test]
fn a_hosted_topic_lies_below_its_whole_segments() {
    let key = TopicKey::hosted("db//sql/100% +/").unwrap();
    let keys: Vec<_> = key.with_ancestors().collect();
    assert_eq!(keys, ["/", "/db", "/db/sql", "/db/sql/100%25 %2B"]);

    let url = format!("{}{}", root(), key.to_url());
    let from_url = TopicKey::of_url(&url).unwrap().hosted_under(&root());
    assert_eq!(from_url, Ok(key));

    let top = TopicKey::hosted("").unwrap();
    let keys: Vec<_> = top.with_ancestors().collect();
    assert_eq!(keys, ["/"]);

    assert_eq!(TopicKey::hosted("a/../b"), Err(TopicError::Traversal));
    assert_eq!(TopicKey::hosted("a?b"), Err(TopicError::Query));
}

#[test]
fn a_url_is_a_hosted_topic_only_under_the_hosted_root() {
    let kind = |url| {
        let key = TopicKey::of_url(url).unwrap();
        key.hosted_under(&root()).unwrap().kind()
    };
    assert_eq!(kind("http://example.org/sta"), TopicKind::Hosted);
    assert_eq!(kind("http://example.org/sta/a"), TopicKind::Hosted);
    assert_eq!(kind("http://example.org/other/a"), TopicKind::Publisher);
}
