//! The stand-in for FROST, on which other tests rely.

mod against_frost;
mod benchmark;

use std::time::Duration;

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::Packet;
use rumqttc::v5::{AsyncClient, Event, EventLoop, MqttOptions};

use crate::support::frost::{Ids, Kind, Options, bodies};
use crate::support::wait::PATIENCE;
use crate::support::*;

fn results(page: &Value) -> Value {
    let entities = page["value"].as_array().unwrap();
    entities.iter().map(|it| it["result"].clone()).collect()
}

async fn next_packet(events: &mut EventLoop) -> Packet {
    loop {
        let event = tokio::time::timeout(PATIENCE, events.poll()).await.unwrap();
        if let Event::Incoming(packet) = event.unwrap() {
            return packet;
        }
    }
}

#[tokio::test]
async fn a_reserved_id_appears_in_its_place_once_it_is_committed() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::with_pages_of(3));
    let gauge = frost.datastream("gauge");
    let reserved = frost.reserve(Kind::Observation);
    frost.observe_many(&gauge, 1..=3);
    let by_id = "v1.1/Observations?$orderby=id&$top=100";
    assert_eq!(results(&frost.get(by_id)), json!([1, 2, 3]));

    frost.commit(&reserved, bodies::observation(&gauge, 0));
    let page = frost.get(by_id);
    assert_eq!(results(&page), json!([0, 1, 2]));
    let next = world.client.get(page["@iot.nextLink"].as_str().unwrap());
    assert_eq!(results(&reply::Reply::to(next).await.json()), json!([3]));
}

#[tokio::test]
async fn a_thing_takes_its_observations_with_it_but_not_a_shared_location() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::default());
    let station = frost.station("weir", 2);
    frost.observe(&station.datastreams[1], 1);
    frost.create(Kind::Thing, bodies::thing("lock", &station.location));
    let things = format!("v1.1/{}/Things?$select=name", station.location);
    assert_eq!(frost.get(&things)["value"][1], json!({"name": "lock"}));

    frost.delete(&station.thing);
    assert_eq!(frost.get(&things)["value"], json!([{"name": "lock"}]));
    assert_eq!(frost.get("v1.1/Observations")["value"], json!([]));
}

#[tokio::test]
async fn ids_that_are_text_work_in_paths_and_filters() {
    let mut world = World::new(Store::Sqlite).await;
    for ids in [Ids::Uuids, Ids::Text] {
        let frost = world.frost(Options {
            ids,
            ..Options::default()
        });
        let gauge = frost.datastream("gauge");
        let observations = frost.observe_many(&gauge, 0..3);
        let id = &observations[1].id;
        let page = frost.get(&format!("v1.1/{gauge}/Observations?$filter=id eq {id}"));
        assert_eq!(results(&page), json!([1]));
        assert_eq!(page["value"][0]["@iot.id"], id.json());
    }
}

#[tokio::test]
async fn version_2_has_its_own_names_and_says_what_kind_of_change() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::with_pages_of(1));
    let gauge = frost.datastream("gauge");
    let observation = frost.observe_at(&gauge, 1, "2020-01-01T00:00:00Z");
    frost.observe(&gauge, 2);
    let page = frost.get("v2.0/Observations?$count=true&$select=id,phenomenonTime");
    let first = json!({"id": 1, "phenomenonTime": {"start": "2020-01-01T00:00:00Z"}});
    assert_eq!(page["value"], json!([first]));
    assert_eq!(page["@count"], 2);
    assert!(page["@nextLink"].is_string());

    let options = MqttOptions::new("listener", "127.0.0.1", world.broker.port);
    let (client, mut events) = AsyncClient::new(options, 10);
    client.subscribe("#", QoS::AtMostOnce).await.unwrap();
    while !matches!(next_packet(&mut events).await, Packet::SubAck(_)) {}
    let topics = ["v2.0/Things", "v2.0/Observations"];
    frost.announce(&observation, &topics).await;
    frost.patch(&observation, json!({"result": 5}));
    frost.announce(&observation, &topics).await;
    frost.delete_and_announce(&observation, &topics).await;
    for change in ["create", "update", "delete"] {
        let Packet::Publish(publish) = next_packet(&mut events).await else {
            panic!("the broker sent something other than a message");
        };
        assert_eq!(publish.topic, "v2.0/Observations");
        let properties = publish.properties.unwrap().user_properties;
        assert_eq!(properties, [("type".to_owned(), change.to_owned())]);
    }
}

#[tokio::test]
async fn chosen_requests_fail_or_hang_and_all_are_recorded() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::default());
    let get = |path: &str| world.client.get(world.topic(path));
    frost.fail("id gt 1", 503);
    let release = frost.hang("Sensors");
    let failing = "v1.1/Things?$filter=id gt 1";
    assert_eq!(get(failing).send().await.unwrap().status(), 503);
    assert_eq!(get("v1.1/Things").send().await.unwrap().status(), 200);
    let hanging = get("v1.1/Sensors").timeout(Duration::from_millis(100));
    assert!(hanging.send().await.unwrap_err().is_timeout());

    release.cancel();
    assert_eq!(get("v1.1/Sensors").send().await.unwrap().status(), 200);
    frost.recover();
    assert_eq!(get(failing).send().await.unwrap().status(), 200);
    assert_eq!(frost.requests("Things").len(), 3);
}
