//! A feed is an ordinary topic.

use super::*;
use crate::support::process::free_port;

#[tokio::test]
async fn history_and_latest_have_the_shape_of_the_live_events() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauges = frost.station("west", 2).datastreams;
    let east = frost.datastream("east");
    let streams = [&gauges[0], &east, &gauges[1]].into_iter().cycle();
    for (day, stream) in (1..=9).zip(streams) {
        frost.observe_at(stream, day, &format!("2026-01-0{day}T00:00:00Z"));
    }
    let _hub = world.start().await;
    let west = feed(&world, &[WEST, ("when", "ne(result,6)")]);
    let since = [("hub.history", "2026-01-02T00:00:00Z")];
    let from = world.subscribe(&west, &since).await;
    let latest = world.subscribe(&west, &[("hub.history", "latest")]).await;
    observe(&frost, &gauges[0], 10).await;
    for (subscriber, expected) in [(&from, vec![3, 4, 7, 9, 10]), (&latest, vec![7, 9, 10])] {
        until_result(subscriber, 10).await;
        assert_eq!(results(subscriber), expected);
    }
    let datastreams = each(&latest, "/Datastream");
    assert_eq!(datastreams[0], datastreams[2]);

    let edges = feed(&world, &[("when", "gt(result,1)"), ("edge", "true")]);
    let reply = world.ask("subscribe", &from, &edges, &since).await;
    assert_eq!(reply.status, 400);
}

#[tokio::test]
async fn the_history_of_many_datastreams_is_picked_from_all() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        multi_datastreams: false,
        ..Options::with_pages_of(50)
    };
    let frost = frost_with(&mut world, options);
    world.set(&[("HUB_MAX_HISTORY", "5")]);
    let gauges = frost.station("west", 90).datastreams;
    frost.observe(&gauges[0], 1);
    frost.observe_many(&frost.datastream("east"), 100..220);
    frost.observe(&gauges[89], 2);
    let _hub = world.start().await;
    let since = [("hub.history", "2020-01-01T00:00:00Z")];
    let subscriber = world.subscribe(&feed(&world, &[WEST]), &since).await;
    until_result(&subscriber, 2).await;
    assert_eq!(results(&subscriber), [1, 2]);
}

#[tokio::test]
async fn another_node_an_export_and_a_custom_event_read_it_too() {
    let mut world = World::new(Store::Postgres).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("west");
    let _hub = world.start().await;
    let _second = world.start_node(free_port(), "/readyz").await;
    let west = feed(&world, &[WEST]);
    let mut subscribers = Vec::new();
    for _ in 0..6 {
        subscribers.push(world.subscribe(&west, &[]).await);
    }
    let narrower = world.filtered(
        &west,
        r#"and(gt(result,1),eq(Datastream/Thing/name,"west"))"#,
    );
    let narrower = world.subscribe(&narrower.await, &[]).await;
    observe(&frost, &gauge, 1).await;
    observe(&frost, &gauge, 2).await;

    let posts = subscribers[0].receives(2).await;
    for subscriber in &subscribers {
        assert_eq!(subscriber.receives(2).await[1].body, posts[1].body);
    }
    assert_eq!(narrower.receives(1).await[0].body, posts[1].body);
    let exported = world.run_ok(&["export", &west]).await;
    let last: Value = serde_json::from_str(exported.lines().last().unwrap()).unwrap();
    assert_eq!(last["data"], posts[1].json());
    let listed = &world.items("/ops/topics?q=feed:").await[0];
    checks::assert_mentions(&listed["last_event"]["payload"], "unitOfMeasurement");
    checks::assert_mentions(&listed["topic"], &world.url("/feeds/default?datastreams="));
}

#[tokio::test]
async fn a_delete_passes_the_filter_of_a_custom_event() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("west");
    let _hub = world.start().await;
    let high = world.filtered(&feed(&world, &[WEST]), "gt(result,1)").await;
    let changes = [("hub.changes", "create,update,delete")];
    let subscriber = world.subscribe(&high, &changes).await;
    let observation = observe(&frost, &gauge, 2).await;
    subscriber.receives(1).await;
    frost.delete(&observation);
    let delete = &subscriber.receives(2).await[1];
    assert_eq!(delete.header("x-hub-change"), "delete");
    assert_eq!(delete.json()["@iot.id"], observation.id.json());
}

#[tokio::test]
async fn a_publisher_without_a_broker_has_feeds() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    world.set(&[("STA_KIND", "poll"), ("STA_MQTT_URL", "")]);
    let gauge = frost.datastream("west");
    let _hub = world.start().await;
    let subscriber = world.subscribe(&feed(&world, &[]), &[]).await;
    frost.observe(&gauge, 1);
    subscriber.receives(1).await;
    assert_eq!(each(&subscriber, "/Datastream/Thing/name"), ["west"]);
}
