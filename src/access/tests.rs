use super::{Condition, Party, Refusal, Use, Verdict, decide};
use crate::model::credentials::Credentials;
use crate::model::key::{DatastreamGrant, Definition, Key, KeyId, TokenDigest, TopicGrant};
use crate::model::time::Timestamp;
use crate::sensorthings::reach::Overreach;
use crate::settings::Settings;

const ROOT: &str = "http://frost/sta";
const HUB: &str = "http://localhost:4000";

fn settings() -> Settings {
    let public = format!("/topics/open, {ROOT}/v1.1/Locations");
    Settings::from_values(&[("STA_ROOT_URL", ROOT), ("HUB_PUBLIC_TOPICS", &public)]).unwrap()
}

fn url(topic: &str) -> String {
    match topic.strip_prefix('/') {
        Some(path) => format!("{HUB}/{path}"),
        None => format!("{ROOT}/{topic}"),
    }
}

fn key(definition: Definition) -> Key {
    Key {
        id: KeyId(7),
        revision: 1,
        created_at: Timestamp(0),
        token: TokenDigest::of(b""),
        previous_token: None,
        definition,
        login: None,
    }
}

fn with_prefix(prefix: &str) -> Key {
    let topics = Some(TopicGrant {
        urls: Vec::new(),
        prefixes: settings().prefixes_of(&url(prefix)).unwrap(),
    });
    key(Definition {
        topics,
        ..Definition::default()
    })
}

fn with_datastreams() -> Key {
    let datastreams = Some(DatastreamGrant {
        publisher: ROOT.to_owned(),
        filter: Some("name eq 'a'".to_owned()),
    });
    key(Definition {
        datastreams,
        ..Definition::default()
    })
}

fn read(party: Party<'_>, topic: &str) -> Result<Verdict, Refusal> {
    let settings = settings();
    let topic = settings.key_of(&url(topic)).unwrap();
    decide(&settings, party, Use::Read, &topic)
}

#[test]
fn a_prefix_covers_whole_segments_and_nothing_that_leads_out_of_them() {
    for (prefix, topic, is_covered) in [
        ("/topics/air", "/topics/air", true),
        ("/topics/air/", "/topics/air/no2", true),
        ("/topics/air", "/topics/airport", false),
        ("/topics/air", "/topics", false),
        ("/topics", "/topics/any", true),
        ("/topics", "v1.1/Things", false),
        ("/", "/topics/any", true),
        ("/", "/feeds/default", true),
        ("", "v1.1/Things?$expand=Datastreams/Observations", true),
        ("", "/feeds/default?every=1m", true),
        ("", "/topics/any", false),
        ("v1.1", "v1.0/Things", false),
        ("v1.1/Things", "v1.1/Things?$select=name", true),
        ("v1.1/Things", "v1.1/Things?$expand=Locations", true),
        ("v1.1/Things", "v1.1/Things?$expand=Datastreams", false),
        ("v1.1/Things", "v1.1/Things(1)", false),
        ("v1.1/Things", "/feeds/default", false),
        ("v1.1/Things(1)", "v1.1/Things(10)", false),
        ("v1.1/Things(1)", "v1.1/Things(1)/Projects(3)/Things", false),
        (
            "v1.1/Things(1)",
            "v1.1/Things(1)/Datastreams(2)/Observations",
            true,
        ),
        (
            "v1.1/Things(1)",
            "v1.1/Things(1)/Locations(2)/Things",
            false,
        ),
        (
            "v1.1/Datastreams(1)",
            "v1.1/Datastreams(1)/Thing/Datastreams",
            false,
        ),
        (
            "v1.1/Things?$expand=Datastreams",
            "v1.1/Things?$expand=Datastreams",
            true,
        ),
        (
            "v1.1/Things?$expand=Datastreams",
            "v1.1/Things?$expand=Datastreams/Thing",
            false,
        ),
        (
            "v1.1/Datastreams(1)",
            "v1.1/Datastreams(1)/ Thing/Datastreams(2)/Observations",
            false,
        ),
        (
            "v1.1/Datastreams(1)",
            "v1.1/Datastreams(1)/thing/datastreams(2)",
            false,
        ),
        (
            "v1.1/Datastreams(1)",
            "v1.1/Datastreams(1)/Thing/datastreams",
            false,
        ),
        (
            "v1.1/Datastreams(1)",
            "v1.1/Datastreams(1)/properties/a.Thing/Datastreams",
            false,
        ),
        (
            "v1.1/Datastreams(1)",
            "v1.1/Datastreams(1)/Thing/properties/Owner/$value",
            true,
        ),
        (
            "v1.1/Datastreams(a-b)",
            "v1.1/Datastreams(a-b)/Thing/Datastreams",
            false,
        ),
        ("v1.1/Datastreams(a-b)", "v1.1/Datastreams(a-b)", true),
        (
            "v1.1/Observations",
            "v1.1/Observations?$filter=id gt 0) or (id gt 0",
            false,
        ),
        (
            "v1.1/Observations",
            "v1.1/Observations?$select=id;$expand=Datastream/Thing/Datastreams",
            false,
        ),
        (
            "",
            "v1.1/Things?$filter=1 div (a has b) eq 1&$apply=x",
            true,
        ),
        (
            "/feeds/default",
            "/feeds/default?datastreams=Thing/Datastreams/name eq 'a'",
            true,
        ),
        (
            "/feeds/default",
            "/feeds/default?datastreams=Thing/Projects/name eq 'a'",
            false,
        ),
        ("/feeds/default", "/feeds/default?silent=1h", true),
        ("/feeds/default?every=1m", "/feeds/default?every=60s", true),
        ("/feeds/default?every=1m", "/feeds/default", false),
    ] {
        let verdict = read(Party::Key(&with_prefix(prefix)), topic);
        assert_eq!(verdict.is_ok(), is_covered, "{prefix} {topic}: {verdict:?}");
    }
}

#[test]
fn a_datastreams_topic_may_follow_only_the_relations_that_describe_it() {
    let key = with_datastreams();
    let verdict = |query: &str| {
        let topic = format!("v1.1/Datastreams(1)/Observations?{query}");
        read(Party::Key(&key), &topic)
    };
    for query in [
        "$select=id,result",
        "$expand=Datastream($select=id;$expand=Thing/Locations),FeatureOfInterest",
        "$filter=result gt -1.5 and phenomenonTime gt 2026-01-31T12:00:00.000Z",
        "$filter=parameters/Unit eq 'Thing/Datastreams' or Datastream/Thing/name eq 'it''s'",
        "$filter=st_within(FeatureOfInterest/feature, geography'POINT(1 2)')",
    ] {
        assert!(
            matches!(verdict(query), Ok(Verdict::If(Condition::Granted(..)))),
            "{query}"
        );
    }
    for query in [
        "$expand=Datastream/Thing/Datastreams",
        "$expand=Datastream($expand=Thing($expand=Datastreams))",
        "$expand=FeatureOfInterest/Observations",
        "$expand=Datastream, FeatureOfInterest( $expand = Observations )",
        "$expand=*",
        "$expand=Datastream/Thing/Datastreams&$expand=Datastream",
        "$EXPAND=Datastream/Thing/Datastreams",
        "expand=Datastream/Thing/Datastreams",
        "$expand=Datastream%2FThing%2FDatastreams",
        "$expand=Datastream%252FThing",
        "$expand=parameters/owner.Thing",
        "$expand=Datastream($filter=Thing/Datastreams/name eq 'x')",
        "$expand=Datastream($levels=3)",
        "$select=id(&$expand=FeatureOfInterest/Observations",
        "$filter=name eq '&$expand=FeatureOfInterest/Observations&x='",
        "$filter=Datastream/Thing/Datastreams/Observations/result gt 3",
        "$filter=Datastream / Thing / Datastreams / name eq 'x'",
        "$filter=datastream/thing/datastreams/name eq 'x'",
        "$filter=parameters/owner.Thing/name eq 'x'",
        "$filter=Datastream/Thing/Locations/any(location: location/Things/name eq 'x')",
        "$orderby=FeatureOfInterest/Observations/result",
    ] {
        assert!(
            matches!(verdict(query), Err(Refusal::Overreach(_))),
            "{query}"
        );
    }
}

#[test]
fn a_key_with_datastreams_has_no_topic_of_several() {
    let key = with_datastreams();
    for topic in [
        "v1.1/Observations",
        "v1.1/Observations(1)",
        "v1.1/Observations?$filter=Datastream/id eq 1",
        "v1.1/Datastreams",
        "v1.1/Datastreams(1)/Observations(2)",
        "v1.1/Datastreams(1)/Thing/Datastreams",
        "v1.1/Things(1)/Datastreams(1)/Observations",
        "other",
    ] {
        let verdict = read(Party::Key(&key), topic);
        assert_eq!(verdict, Err(Refusal::NotOneDatastream), "{topic}");
    }
    assert_eq!(
        read(Party::Key(&key), "/topics/a"),
        Err(Refusal::NotGranted)
    );
}

#[test]
fn a_key_with_its_own_account_expands_no_metadata_on_a_topic() {
    let mut key = with_datastreams();
    key.login = Some(Credentials::default());
    let topic = "v1.1/Datastreams(1)/Observations?$expand=Datastream";
    assert!(read(Party::Key(&key), topic).is_ok());
    assert!(read(Party::Key(&key), &format!("{topic}/Thing")).is_err());
}

#[test]
fn a_narrowed_feed_is_the_keys_own_until_its_epoch_rises() {
    let settings = settings();
    let mut key = with_datastreams();
    let Ok(Verdict::Narrowed(feed)) = read(Party::Key(&key), "/feeds/default?every=1m") else {
        panic!("the feed is not narrowed");
    };
    assert_eq!(settings.url_of(&feed), url("/feeds/default?every=60s"));
    assert!(
        settings
            .key_of(&url("/feeds/default?every=1m&key=7.0"))
            .is_err()
    );
    let verdict = |key: &Key| decide(&settings, Party::Key(key), Use::Read, &feed);
    assert_eq!(verdict(&key), Ok(Verdict::Allowed));
    key.definition.epoch += 1;
    assert_eq!(verdict(&key), Err(Refusal::Narrowed));

    let own = "/feeds/default?datastreams=Observations/result gt 3";
    assert!(read(Party::Key(&key), own).is_ok());
    let others = "/feeds/default?datastreams=Thing/Datastreams/Observations/result gt 3";
    assert!(read(Party::Key(&key), others).is_err());
}

#[test]
fn public_topics_are_for_reading_by_all() {
    let key = with_prefix("/topics/air");
    for party in [Party::Stranger, Party::Key(&key)] {
        assert_eq!(read(party, "/topics/open/a"), Ok(Verdict::Allowed));
        assert_eq!(read(party, "v1.1/Locations"), Ok(Verdict::Allowed));
        assert!(read(party, "v1.1/Locations?$expand=Things").is_err());
    }
    assert_eq!(
        read(Party::Stranger, "/topics/air"),
        Err(Refusal::NotPublic)
    );
    let settings = settings();
    let open = settings.key_of(&url("/topics/open")).unwrap();
    let verdict = decide(&settings, Party::Key(&key), Use::Publish, &open);
    assert_eq!(verdict, Err(Refusal::NotGranted));
}

#[test]
fn a_caller_with_limits_gets_only_expressions_that_cannot_fail() {
    let key = with_datastreams();
    let verdicts = |filter: &str| {
        let topic = format!("v1.1/Datastreams(1)/Observations?$filter={filter}");
        let feed = format!("/feeds/default?datastreams={filter}");
        [topic, feed].map(|it| read(Party::Key(&key), &it))
    };
    for filter in [
        "result mul 1.8 add 32 gt 90 and id mod 2 eq 0 and result div -1000 lt 1",
        "result[0] sub result[1] gt 2 mul (3 add 4)",
        "resultTime sub phenomenonTime gt duration'PT86400S'",
        "phenomenonTime gt now() sub duration'P10Y'",
        "substring(tolower(name),0,3) eq 'abc' and round(result mul 10) eq 5",
        "st_within(observedArea,geography'POLYGON((0 0,1 0,1 1,0 0))')",
    ] {
        assert!(verdicts(filter).iter().all(Result::is_ok), "{filter}");
    }
    for filter in [
        "1 div (result sub 17) eq 5",
        "id eq 3 and id mod 0 eq 1",
        "id div (2 sub 2) eq 1",
        "(result sub 17) mul 1e308 gt 0",
        "result mul 1000 mul 1000 mul 1000 gt 0",
        "round(result mul 1000000) mul 1000000 gt 0",
        "result mul 1e-200 gt 0",
        "result mul result gt 0",
        "id add 9223372036854775800 gt 0",
        "phenomenonTime add duration'P292250Y' gt now()",
        "now() add (resultTime sub phenomenonTime) mul 1000000 gt now()",
        "substring(name,1,length(name) sub 7) eq 'a'",
        "substring(name,1,-1) eq 'a'",
        "st_relate(observedArea,geography'POINT(1 1)','x')",
        "st_within(observedArea,geography'POLYGON((1 1,2 2,2 1,1 2,1 1))')",
        "cast(name) eq 1",
    ] {
        for verdict in verdicts(filter) {
            let is_refused = matches!(verdict, Err(Refusal::Overreach(Overreach::Fallible { .. })));
            assert!(is_refused, "{filter}: {verdict:?}");
        }
    }
}

#[test]
fn a_topic_that_names_an_entity_below_another_is_granted_while_they_are_linked() {
    let link = |prefix, topic| match read(Party::Key(&with_prefix(prefix)), topic).unwrap() {
        Verdict::If(Condition::Linked(link)) => Some(link.below_version()),
        _ => None,
    };
    let topic = "v1.1/Things(1)/Datastreams(2)/Observations";
    for prefix in ["v1.1/Things(1)", "v1.1/Things(1)/Datastreams(2)", topic] {
        assert_eq!(link(prefix, topic).unwrap(), "Things(1)/Datastreams(2)");
    }
    assert_eq!(link("v1.1", topic), None);
    assert_eq!(link("v1.1/Things(1)", "v1.1/Things(1)/Datastreams"), None);
}

#[test]
fn on_an_open_hub_each_kind_of_login_leaves_strangers_to_the_publisher() {
    let verdict = |setting: (&str, &str), topic: &str| {
        let settings = Settings::from_values(&[("STA_ROOT_URL", ROOT), setting]).unwrap();
        let topic = settings.key_of(&url(topic)).unwrap();
        decide(&settings, Party::Stranger, Use::Read, &topic)
    };
    let offered = |topic| Ok(Verdict::If(Condition::Offered(url(topic).into())));
    let topic = "v1.1/Things(1)/Datastreams";
    for login in [
        ("STA_HEADERS", "X-Api-Key: a"),
        ("STA_MQTT_USER", "hub"),
        ("STA_MQTT_URL", "mqtt://hub:secret@broker"),
        ("STA_MQTT_URL", "ws://broker/mqtt?token=a"),
    ] {
        assert_eq!(verdict(login, topic), offered(topic), "{login:?}");
        assert_eq!(verdict(login, "/topics/air"), Ok(Verdict::Allowed));
    }
    let feed = verdict(("STA_HEADERS", "X-Api-Key: a"), "/feeds/default");
    assert_eq!(feed, Err(Refusal::ReadWithLogin));
    let inner = verdict(("PUBLISHER_URL", "http://inner/sta"), topic);
    assert_eq!(inner, offered("v1.1/Things(1)/Datastreams?$top=1"));
    let plain = verdict(("STA_HEADERS", "Accept-Language: de"), topic);
    assert_eq!(plain, Ok(Verdict::Allowed));
}
