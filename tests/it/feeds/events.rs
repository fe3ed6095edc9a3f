//! Which Observations a feed has, and what they look like.

use super::*;
use crate::support::frost::{Ids, Kind, bodies};

on_both_stores!(
    async fn a_feed_follows_its_question(world: World) {
        let frost = frost(&mut world);
        let west = frost.station("west", 4);
        let gauge = &west.datastreams[3];
        let east = frost.datastream("east");
        frost.observe(gauge, 100);
        let _hub = world.start().await;
        let alarms = feed(&world, &[WEST, ("when", "gt(result,3)")]);
        let subscriber = world.subscribe(&alarms, &[]).await;
        observe(&frost, &east, 9).await;
        observe(&frost, gauge, 1).await;
        let alarm = observe(&frost, gauge, 4).await;

        let post = &subscriber.receives(1).await[0];
        let mut expected = frost.get(&format!("v1.1/{alarm}"));
        let described = "$select=id,name,unitOfMeasurement,properties\
                         &$expand=ObservedProperty,Thing($expand=Locations)";
        expected["Datastream"] = frost.get(&format!("v1.1/{gauge}?{described}"));
        for member in ["@iot.id", "result", "phenomenonTime", "Datastream"] {
            assert_eq!(post.json()[member], expected[member], "{member}");
        }
        assert_eq!(post.header("content-type"), "application/json");
        assert_eq!(post.header("x-hub-change"), "create");

        frost.observe(gauge, 5);
        until_result(&subscriber, 5).await;
        assert_eq!(results(&subscriber), [4, 5]);
        assert_eq!(subscriber.accepted()[1].header("x-hub-backfill"), "true");
        until("the feed says how far it is checked", async || {
            world.record(&subscriber).await["checked_through"].is_string()
        })
        .await;
    }
);

on_both_stores!(
    async fn a_crash_repeats_no_event_of_a_feed_whose_stored_cursor_is_behind(world: World) {
        let frost = frost(&mut world);
        let gauge = frost.datastream("west");
        let hub = world.start().await;
        let subscriber = world.subscribe(&feed(&world, &[WEST]), &[]).await;
        for level in 1..=3 {
            observe(&frost, &gauge, level).await;
        }
        until_result(&subscriber, 3).await;
        world.shows(&subscriber, "lag", 0).await;
        drop(hub);

        let _hub = world.start().await;
        observe(&frost, &gauge, 4).await;
        until_result(&subscriber, 4).await;
        assert_eq!(results(&subscriber), [1, 2, 3, 4]);
    }
);

#[tokio::test]
async fn a_new_datastreams_first_observation_is_not_missed() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        ids: Ids::Text,
        multi_datastreams: false,
        ..Options::default()
    };
    let frost = frost_with(&mut world, options);
    // No listing in the background can be in time for it.
    world.set(&[("STA_BACKFILL", "false"), ("STA_BACKFILL_INTERVAL", "1h")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(&feed(&world, &[WEST]), &[]).await;
    observe(&frost, &frost.datastream("east"), 1).await;
    observe(&frost, &frost.datastream("west"), 2).await;
    let raw = json!({"result": 3, "Datastream": {"@iot.id": 1}});
    world.broker.publish(SOURCE, [raw.to_string()]).await;
    observe(&frost, &frost.datastream("west"), 4).await;
    until_result(&subscriber, 4).await;
    assert_eq!(results(&subscriber), [2, 4]);
}

on_both_stores!(
    async fn datastreams_join_and_leave_and_a_replay_has_the_bytes_of_its_time(world: World) {
        let frost = frost(&mut world);
        let station = frost.station("west", 1);
        let gauge = &station.datastreams[0];
        let mut hub = world.start().await;
        let west = world.subscribe(&feed(&world, &[WEST]), &[]).await;
        let east = feed(&world, &[("datastreams", "Thing/name eq 'east'")]);
        let east = world.subscribe(&east, &[]).await;
        observe(&frost, gauge, 1).await;
        let first = west.receives(1).await.remove(0);

        frost.patch(&station.thing, json!({"name": "east"}));
        observing_until("it is in the east, under its new name", async || {
            observe(&frost, gauge, 2).await;
            each(&east, "/Datastream/Thing/name").contains(&json!("east"))
        })
        .await;
        let listings = || frost.requests("name eq 'west'").len();
        let before = listings();
        until("the west has been listed anew", async || {
            listings() >= before + 2
        })
        .await;
        observe(&frost, gauge, 3).await;
        until_result(&east, 3).await;
        hub.stop().await;
        assert!(!results(&west).contains(&json!(3)));

        let _hub = world.start().await;
        let before = west.accepted().len();
        world.act(&west, "replay", Some(json!({"since": 0}))).await;
        let again = west.receives(before + 1).await.remove(before);
        assert_eq!(again.body, first.body);
        assert_eq!(again.header("webhook-id"), first.header("webhook-id"));
    }
);

#[tokio::test]
async fn an_observation_is_stored_once_and_metadata_is_asked_for_once() {
    let mut world = World::new(Store::Postgres).await;
    let frost = frost(&mut world);
    world.set(&[("STA_BACKFILL_INTERVAL", "1h")]);
    let gauge = frost.datastream("west");
    let _hub = world.start().await;
    let mut subscribers = Vec::new();
    for level in 0..5 {
        let when = format!("and(ne(result,{level}),exists(Datastream/Thing/Locations/location))");
        let feed = feed(&world, &[("when", &when)]);
        subscribers.push(world.subscribe(&feed, &[]).await);
    }
    for _ in 0..10 {
        observe(&frost, &gauge, "x".repeat(10_000)).await;
    }
    for subscriber in &subscribers {
        subscriber.receives(10).await;
    }
    assert_eq!(world.metric("websub_events_stored_total").await, 10.0);
    assert_eq!(world.metric("websub_feed_events_total").await, 50.0);
    assert!(world.metric("websub_log_size_bytes").await < 140_000.0);
    assert_eq!(frost.requests("ObservedProperty").len(), 1);
}

#[tokio::test]
async fn multi_datastreams_are_selected_by_the_same_filter() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        multi_datastreams: true,
        ..Options::default()
    };
    let frost = frost_with(&mut world, options);
    let west = frost.station("west", 1);
    let east = frost.station("east", 0);
    let multi = |thing| frost.create(Kind::MultiDatastream, bodies::multi_datastream("m", thing));
    let multis = [multi(&east.thing), multi(&west.thing)];
    let _hub = world.start().await;
    let subscriber = world.subscribe(&feed(&world, &[WEST]), &[]).await;
    for (stream, result) in [
        (&multis[0], json!([1, 1])),
        (&multis[1], json!([2, 2])),
        (&west.datastreams[0], json!(3)),
    ] {
        let observation = frost.observe(stream, result);
        frost.announce(&observation, &[SOURCE_WITH_MULTI]).await;
    }
    let posts = subscriber.receives(2).await;
    assert_eq!(results(&subscriber), [json!([2, 2]), json!(3)]);
    assert!(posts[0].json()["MultiDatastream"]["unitOfMeasurements"].is_array());
    assert_eq!(posts[0].json().get("Datastream"), None);
    assert_eq!(posts[1].json().get("MultiDatastream"), None);
    assert_eq!(world.get(&path(&[WEST])).await.json()["count"], 2);
}

#[tokio::test]
async fn corrections_and_deletions_reach_only_the_feeds_of_their_datastream() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let west = frost.datastream("west");
    let corrected = frost.observe(&west, 1);
    let deleted = frost.observe(&west, 2);
    let elsewhere = frost.observe(&frost.datastream("east"), 3);
    let _hub = world.start().await;
    let every_change = [("hub.changes", "create,update,delete")];
    let subscriber = world.subscribe(&feed(&world, &[WEST]), &every_change).await;
    frost.patch(&corrected, json!({"result": 10}));
    subscriber.receives(1).await;
    frost.delete(&elsewhere);
    frost.delete(&deleted);
    let posts = subscriber.receives(2).await;
    observe(&frost, &west, 4).await;
    until_result(&subscriber, 4).await;
    assert_eq!(results(&subscriber), [json!(10), Value::Null, json!(4)]);
    assert_eq!(posts[0].header("x-hub-change"), "update");
    assert_eq!(posts[1].header("x-hub-change"), "delete");
    assert_eq!(posts[1].json()["@iot.id"], deleted.id.json());
}

#[tokio::test]
async fn a_feed_whose_filter_fails_waits_and_holds_up_no_other() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let _hub = world.start().await;
    let failing = world.subscribe(&feed(&world, &[WEST]), &[]).await;
    let other = feed(&world, &[("datastreams", "id gt 0")]);
    let other = world.subscribe(&other, &[]).await;
    frost.fail("name eq 'west'", 500);
    observe(&frost, &frost.datastream("west"), 1).await;
    other.receives(1).await;
    until("it says why", async || {
        let diagnosis = world.record(&failing).await["diagnosis"].to_string();
        diagnosis.contains("The feed may be behind") && diagnosis.contains("500")
    })
    .await;
    frost.recover();
    failing.receives(1).await;
}

on_both_stores!(
    async fn a_question_about_a_new_datastream_holds_up_no_other_and_outlasts_a_crash(
        world: World,
    ) {
        let frost = frost(&mut world);
        world.set(&[("STA_BACKFILL", "false"), ("STA_BACKFILL_INTERVAL", "1h")]);
        let old = frost.datastream("west");
        let hub = world.start().await;
        let subscriber = world.subscribe(&feed(&world, &[WEST]), &[]).await;
        let listings = frost.requests("name eq 'west'").len();
        let _never = frost.hang("name eq 'west'");
        let new = frost.datastream("west");
        for (gauge, level) in [(&new, 1), (&old, 2), (&new, 3), (&old, 4)] {
            observe(&frost, gauge, level).await;
        }
        until_result(&subscriber, 4).await;
        world.shows(&subscriber, "lag", 0).await;
        assert_eq!(results(&subscriber), [2, 4]);
        assert_eq!(frost.requests("name eq 'west'").len(), listings + 1);
        assert_eq!(frost.requests("'west') and (id eq 2)").len(), 1);
        drop(hub);

        frost.recover();
        let _hub = world.start().await;
        observe(&frost, &new, 5).await;
        until_result(&subscriber, 5).await;
        assert_eq!(results(&subscriber), [2, 4, 1, 3, 5]);
    }
);

#[tokio::test]
async fn the_first_multi_datastream_joins_although_none_were_being_listed() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        multi_datastreams: true,
        ..Options::default()
    };
    let frost = frost_with(&mut world, options);
    let thing = frost.station("west", 1).thing;
    let _hub = world.start().await;
    let subscriber = world.subscribe(&feed(&world, &[WEST]), &[]).await;
    let listings = |set: &str| {
        let requests = frost.requests("$select=id&$orderby").into_iter();
        requests.filter(|it| it.target.contains(set)).count()
    };
    until("it has been listed again and again", async || {
        listings("/Datastreams?") > 4
    })
    .await;
    assert_eq!(listings("/MultiDatastreams?"), 2);
    let multi = frost.create(Kind::MultiDatastream, bodies::multi_datastream("m", &thing));
    frost.observe(&multi, json!([1, 1]));
    subscriber.receives(1).await;
}

#[tokio::test]
async fn a_correction_that_fails_the_condition_takes_the_observation_out_of_a_mirror() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("west");
    let _hub = world.start().await;
    let high = feed(&world, &[("when", "gt(result,3)")]);
    let every_change = [("hub.changes", "create,update,delete")];
    let mirror = world.subscribe(&high, &every_change).await;
    let alarms = world.subscribe(&high, &[]).await;
    let observation = observe(&frost, &gauge, 9).await;
    mirror.receives(1).await;
    frost.patch(&observation, json!({"result": 1}));
    let delete = mirror.receives(2).await.remove(1);
    assert_eq!(delete.header("x-hub-change"), "delete");
    assert_eq!(delete.json()["@iot.id"], observation.id.json());
    assert_eq!(delete.json().get("result"), None);
    observe(&frost, &gauge, 5).await;
    until_result(&alarms, 5).await;
    assert_eq!(results(&alarms), [9, 5]);
}
