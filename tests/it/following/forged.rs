//! FROST's broker passes on whatever a client publishes, whether or not the server stores it.

use super::*;
use crate::support::checks::assert_mentions;
use crate::support::frost::Ids;

const RAW: &str = r#"{"result":666}"#;
const RETRACTED: &str = "/ops/incidents?kind=retracted";
const FEEDS_SOURCE: &str = "v1.1/Observations?$expand=Datastream($select=id),FeatureOfInterest($select=id,name,encodingType,feature)";

/// Comparisons would hide that a claim is not confirmed.
fn frost_without_comparisons(world: &mut World, options: Options) -> Frost {
    let frost = frost(world, options);
    world.set(&[("STA_COMPARE_INTERVAL", "1h")]);
    frost
}

/// The server's message for an Observation, but for its id and its result.
fn forgery(frost: &Frost, model: &Entity, topic: &str, id: Value) -> String {
    let mut message = frost.payload(model, topic).unwrap();
    message["@iot.id"] = id;
    message["result"] = json!(666);
    message["phenomenonTime"] = json!(now());
    message.to_string()
}

fn fail_landing_page(frost: &Frost) {
    frost.interfere(
        |request, answer| match request.target.trim_end_matches('/') {
            "/sta/v1.1" => Answer::status(500),
            _ => answer,
        },
    );
}

async fn observe(frost: &Frost, stream: &Entity, result: i64, topic: &str) -> Entity {
    let observation = frost.observe(stream, result);
    frost.announce(&observation, &[topic]).await;
    observation
}

#[tokio::test]
async fn a_sensors_message_is_dropped_where_the_landing_page_shows_that_it_can_send_one() {
    for (mqtt_creation, setting, expected) in [
        (true, "", vec![1]),
        (false, "", vec![666, 1]),
        (true, "keep", vec![666, 1]),
    ] {
        let mut world = World::new(Store::Sqlite).await;
        let options = Options {
            mqtt_creation,
            ..Options::default()
        };
        let frost = frost(&mut world, options);
        world.set(&[("STA_RAW_MESSAGES", setting)]);
        let gauge = frost.datastream("gauge");
        let _hub = world.start().await;
        for topic in [ALL, "v1.0/Datastreams(1)/Observations"] {
            let subscriber = world.subscribe(topic, &[]).await;
            world.broker.publish(topic, [RAW]).await;
            observe(&frost, &gauge, 1, topic).await;
            subscriber.receives(expected.len()).await;
            assert_eq!(results(&subscriber), expected, "{topic}");
        }
    }
}

#[tokio::test]
async fn a_doubtful_message_waits_for_the_landing_page_if_nothing_would_make_up_for_it() {
    for (mqtt_creation, expected) in [(true, vec![1, 2]), (false, vec![1, 666, 2])] {
        let mut world = World::new(Store::Sqlite).await;
        let options = Options {
            mqtt_creation,
            ..Options::default()
        };
        let frost = frost(&mut world, options);
        world.set(&[("STA_BACKFILL", "false")]);
        let gauge = frost.datastream("gauge");
        fail_landing_page(&frost);
        let mut hub = world.start().await;
        let subscriber = world.subscribe(ALL, &[]).await;
        observe(&frost, &gauge, 1, ALL).await;
        world.broker.publish(ALL, [RAW]).await;
        observe(&frost, &gauge, 2, ALL).await;
        subscriber.receives(1).await;
        world.shows(&subscriber, "lag", 0).await;
        hub.stop().await;

        let _hub = world.start().await;
        frost.recover();
        subscriber.receives(expected.len()).await;
        assert_eq!(results(&subscriber), expected);
    }
}

#[tokio::test]
async fn without_the_landing_page_a_followed_topic_goes_on() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    fail_landing_page(&frost);
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    look_no_further(&frost);
    world.broker.publish(ALL, [RAW]).await;
    observe(&frost, &gauge, 1, ALL).await;
    subscriber.receives(1).await;
    assert_eq!(results(&subscriber), [1]);
}

/// From now on only the broker can bring an Observation.
fn look_no_further(frost: &Frost) {
    frost.fail("Observations", 500);
}

on_both_stores!(
    async fn what_the_landing_page_showed_outlasts_a_restart(world: World) {
        let frost = frost(&mut world, Options::without_mqtt_creation());
        let mut hub = world.start().await;
        let subscriber = world.subscribe(ALL, &[]).await;
        world.holds(1, "hub_senders").await;
        hub.stop().await;

        frost.fail("", 500);
        let _hub = world.start().await;
        world.broker.publish(ALL, [RAW]).await;
        subscriber.receives(1).await;
    }

    async fn what_only_looks_like_the_servers_is_retracted(world: World) {
        let frost = frost_without_comparisons(&mut world, Options::default());
        let [gauge, other] = ["gauge", "other"].map(|name| frost.datastream(name));
        let old = frost.observe(&gauge, 1);
        let _hub = world.start().await;
        let topic = observations_of(&gauge);
        let mirror = world.subscribe(&topic, EVERY_CHANGE).await;
        let without_deletes = world.subscribe(&topic, &[]).await;
        until("the first comparison has ended", async || {
            world.record(&mirror).await["compared"].is_object()
        })
        .await;

        let new = observe(&frost, &gauge, 2, &topic).await;
        let elsewhere = frost.observe(&other, 3);
        let [old_id, new_id, foreign_id] = [&old, &new, &elsewhere].map(|it| it.id.json());
        let ids = [old_id, new_id, foreign_id, json!(i64::MAX), json!(-1)];
        let forged = ids.iter().cloned().chain([json!("of another type")]);
        let forged = forged.map(|id| forgery(&frost, &old, &topic, id));
        world.broker.publish(&topic, forged).await;
        world.lists(ids.len(), RETRACTED).await;
        frost.observe(&gauge, 4);

        mirror.receives(2 + 2 * ids.len()).await;
        assert_eq!(copy(&mirror), json!({"1": 1, "2": 2, "4": 4}));
        let has_concern = async |subscriber| {
            let record = world.record(subscriber).await;
            record["concerns"]
                .as_array()
                .unwrap()
                .contains(&json!("retracted"))
        };
        assert!(has_concern(&without_deletes).await);
        assert!(!has_concern(&mirror).await);
    }

    async fn a_claim_outlasts_a_crash(world: World) {
        let frost = frost_without_comparisons(&mut world, Options::default());
        let gauge = frost.datastream("gauge");
        let model = frost.observe(&gauge, 1);
        let hub = world.start().await;
        let mirror = world.subscribe(ALL, EVERY_CHANGE).await;
        look_no_further(&frost);
        let forged = forgery(&frost, &model, ALL, json!(1000));
        world.broker.publish(ALL, [forged]).await;
        mirror.receives(1).await;
        drop(hub);

        frost.recover();
        let _hub = world.start().await;
        let incidents = world.lists(1, RETRACTED).await;
        assert_mentions(incidents[0]["detail"].to_string(), "Observations(1000)");
        until("the delete arrives", async || {
            changes(&mirror).contains(&"delete 1000".to_owned())
        })
        .await;
    }
);

#[tokio::test]
async fn a_made_up_id_of_text_is_retracted_and_a_stored_one_is_not() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        ids: Ids::Uuids,
        ..Options::default()
    };
    let frost = frost_without_comparisons(&mut world, options);
    let gauge = frost.datastream("gauge");
    frost.observe(&gauge, 0);
    let _hub = world.start().await;
    let mirror = world.subscribe(ALL, EVERY_CHANGE).await;
    let stored = observe(&frost, &gauge, 1, ALL).await;
    let forged = forgery(&frost, &stored, ALL, json!("x"));
    world.broker.publish(ALL, [forged]).await;
    mirror.receives(3).await;
    assert_eq!(changes(&mirror)[2], r#"delete "x""#);
    world.lists(1, RETRACTED).await;
}

#[tokio::test]
async fn new_observations_are_confirmed_without_being_read_again() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost_without_comparisons(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let model = frost.observe(&gauge, 0);
    let _hub = world.start().await;
    let mirror = world.subscribe(ALL, EVERY_CHANGE).await;
    for result in 1..=20 {
        observe(&frost, &gauge, result, ALL).await;
    }
    // Its claim is the youngest, so any other would be due by the time that it is retracted.
    let forged = forgery(&frost, &model, ALL, json!(1000));
    world.broker.publish(ALL, [forged]).await;
    world.lists(1, RETRACTED).await;
    mirror.receives(22).await;
    let mut by_id = frost.requests("id eq ");
    by_id.retain(|request| request.parameter("$select").is_empty());
    // One confirms its absence, and one is the topic's own.
    assert_eq!(by_id.len(), 2);
    for request in by_id {
        assert_mentions(request.parameter("$filter"), "id eq 1000");
    }
}

#[tokio::test]
async fn a_retracted_alarm_does_not_swallow_the_next_crossing() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost_without_comparisons(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let alarms = world.url("/feeds/default?when=gt(result,3)&edge=true");
    let alarms = world.subscribe(&alarms, &[]).await;
    let mirror = world.url("/feeds/default");
    let mirror = world.subscribe(&mirror, EVERY_CHANGE).await;
    let calm = observe(&frost, &gauge, 1, FEEDS_SOURCE).await;
    let forged = forgery(&frost, &calm, FEEDS_SOURCE, json!(1000));
    let raw = json!({"result": 667, "Datastream": gauge.reference()}).to_string();
    world.broker.publish(FEEDS_SOURCE, [raw, forged]).await;
    mirror.receives(3).await;
    assert_eq!(changes(&mirror), ["create 1", "create 1000", "delete 1000"]);

    observe(&frost, &gauge, 5, FEEDS_SOURCE).await;
    alarms.receives(2).await;
    assert_eq!(results(&alarms), [666, 5]);
}

#[tokio::test]
async fn a_message_that_names_no_entity_only_makes_the_hub_ask() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost_without_comparisons(&mut world, Options::default());
    let station = frost.station("station", 1);
    let _hub = world.start().await;
    let name = format!("v1.1/{}/name", station.thing);
    let values = format!("{ALL}?$select=result");
    let names = world.subscribe(&name, &[]).await;
    let results = world.subscribe(&values, &[]).await;

    world.broker.publish(&name, [r#"{"name":"forged"}"#]).await;
    world.broker.publish(&values, [RAW]).await;
    frost.patch(&station.thing, json!({"name": "renamed"}));
    frost.announce(&station.thing, &[&name]).await;
    observe(&frost, &station.datastreams[0], 1, &values).await;

    for (subscriber, expected) in [
        (names, json!({"name": "renamed"})),
        (results, json!({"result": 1})),
    ] {
        assert_eq!(subscriber.receives(1).await[0].json(), expected);
    }
}

#[tokio::test]
async fn a_forgery_on_a_single_relation_is_followed_by_the_stored_version() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost_without_comparisons(&mut world, Options::default());
    let station = frost.station("station", 1);
    let gauge = &station.datastreams[0];
    let _hub = world.start().await;
    let relation = format!("v1.1/{gauge}/Thing");
    let things = world.subscribe(&relation, &[]).await;
    let mut forged = frost.payload(&station.thing, &relation).unwrap();
    forged["name"] = json!("forged");
    world.broker.publish(&relation, [forged.to_string()]).await;
    assert_eq!(things.receives(2).await[1].json()["name"], "station");
    world.lists(1, RETRACTED).await;
}

#[tokio::test]
async fn a_forged_expansion_is_never_sent_and_a_correction_needs_no_comparison() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost_without_comparisons(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let old = frost.observe(&gauge, 0);
    let _hub = world.start().await;
    let expanded = format!("{ALL}?$expand=Datastream");
    let subscriber = world.subscribe(&expanded, &[]).await;

    // The server's own message is dropped.
    let stored = frost.observe(&gauge, 1);
    let mut forged = frost.payload(&stored, &expanded).unwrap();
    forged["Datastream"]["name"] = json!("forged");
    world.broker.publish(&expanded, [forged.to_string()]).await;
    let first = subscriber.receives(1).await[0].json();
    assert_eq!(first["Datastream"]["name"], "gauge 0");

    frost.patch(&old, json!({"result": 7}));
    frost.announce(&old, &[&expanded]).await;
    subscriber.receives(2).await;
    assert_eq!(changes(&subscriber), ["create 2", "update 1"]);
}
