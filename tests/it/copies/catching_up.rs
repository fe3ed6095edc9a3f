//! What the log cannot give a subscriber comes from the publisher.

use http::Method;

use super::*;
use crate::support::checks::assert_mentions;

on_both_stores!(
    async fn one_that_retention_overtakes_gets_the_latest_versions_and_no_gap(world: World) {
        let frost = frost(&mut world, Options::default());
        let gauge = frost.datastream("gauge");
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let mut hub = world.start().await;
        let subscriber = world
            .subscribe(ALL, &[("hub.changes", "create,update,delete")])
            .await;
        let witness = world.subscribe(ALL, MIRROR).await;
        let old = [1, 2, 3].map(|result| frost.observe(&gauge, result));
        until_equal(&subscriber, &frost, ALL).await;

        world.act(&subscriber, "pause", None).await;
        frost.delete(&old[0]);
        for result in [20, 21] {
            frost.patch(&old[1], json!({"result": result}));
            frost.observe(&gauge, result + 20);
            until_equal(&witness, &frost, ALL).await;
        }
        world.holds_events(0).await;
        hub.stop().await;
        let _hub = world.start().await;
        world.act(&subscriber, "resume", None).await;

        until_equal(&subscriber, &frost, ALL).await;
        let posts = subscriber.accepted().split_off(old.len());
        let mut changes: Vec<_> = posts.iter().map(|it| it.header("x-hub-change")).collect();
        changes.sort_unstable();
        assert_eq!(changes, ["create", "create", "delete", "update"]);
        frost.observe(&gauge, 5);
        until_equal(&subscriber, &frost, ALL).await;
        assert!(subscriber.accepted().iter().all(|it| it.gap().is_none()));
        assert_eq!(world.count("hub_incidents WHERE kind = 'gap'").await, 0);
    }
);

on_both_stores!(
    async fn a_replay_of_what_was_delivered_and_trimmed_sends_its_count_and_is_no_loss(
        world: World,
    ) {
        let frost = frost(&mut world, Options::default());
        let gauge = frost.datastream("gauge");
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let mut hub = world.start().await;
        let mirror = world.subscribe(ALL, MIRROR).await;
        // For this one, the hub notes what it trims.
        let behind = world.subscribe(ALL, &[]).await;
        world.act(&behind, "pause", None).await;
        frost.observe(&gauge, 1);
        mirror.receives(1).await;
        world.shows(&mirror, "lag", 0).await;
        world.holds_events(0).await;
        hub.stop().await;
        world.set(&[("HUB_RETENTION_AGE", "1h")]);
        let _hub = world.start().await;

        let replay = world
            .act(&mirror, "replay", Some(json!({"since": 0})))
            .await;
        assert_eq!(replay.json()["replay"]["events"], 0);
        assert!(!world.record(&mirror).await.to_string().contains("lost"));
        frost.observe(&gauge, 2);
        let post = &mirror.receives(2).await[1];
        assert_eq!(
            (&post.json()["result"], post.gap()),
            (&json!(2), Some(1..=1))
        );
        world.shows(&mirror, "lag", 0).await;
        assert_eq!(world.count("hub_incidents WHERE kind = 'gap'").await, 0);
    }
);

on_both_stores!(
    async fn a_catch_up_in_place_of_a_replay_makes_up_for_a_discarded_event(world: World) {
        let frost = frost(&mut world, Options::default());
        let gauge = frost.datastream("gauge");
        let mut hub = world.start().await;
        let subscriber = world.subscribe(ALL, &[]).await;
        subscriber
            .on_post(|post| Answer::status(if post.json()["result"] == 1 { 422 } else { 200 }));
        for result in [1, 2] {
            frost.announce(&frost.observe(&gauge, result), &[ALL]).await;
        }
        world.shows(&subscriber, "set_aside", 1).await;
        world.shows(&subscriber, "lag", 0).await;
        let set_aside = format!("{}/set-aside", world.path_of(&subscriber).await);
        world.ops(Method::DELETE, &set_aside, None).await;
        world.act(&subscriber, "pause", None).await;
        world
            .act(&subscriber, "replay", Some(json!({"since": 0})))
            .await;
        hub.stop().await;
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let _hub = world.start().await;
        world.holds_events(0).await;
        assert!(world.record(&subscriber).await.to_string().contains("lost"));

        subscriber.on_post(|_| Answer::status(200));
        world.act(&subscriber, "resume", None).await;
        until_equal(&subscriber, &frost, ALL).await;
        world.holds(0, "hub_discarded").await;
        let record = world.record(&subscriber).await;
        assert!(!record.to_string().contains("lost"), "{record}");
    }
);

#[tokio::test]
async fn a_gap_that_remains_is_told_as_a_period_too() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETENTION_AGE", "1s")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe("plain", &[]).await;
    world.act(&subscriber, "pause", None).await;
    let before = jiff::Timestamp::now();
    world.broker.publish("plain", numbered(0..3)).await;
    world.holds(1, "hub_incidents WHERE kind = 'gap'").await;
    world.holds_events(0).await;
    world.act(&subscriber, "resume", None).await;
    world.broker.publish("plain", numbered(3..4)).await;

    let post = &subscriber.receives(1).await[0];
    assert_eq!(post.gap(), Some(1..=3));
    let (from, until) = post.header("x-hub-missed").split_once('/').unwrap();
    let [from, until] = [from, until].map(|it| it.parse::<jiff::Timestamp>().unwrap());
    assert!(from <= before && before < until && until <= jiff::Timestamp::now());
}

#[tokio::test]
async fn only_a_mirror_gets_the_past_of_a_datastream_that_joins_and_loses_one_that_leaves() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let [first, second] = ["in", "out"].map(|name| frost.datastream(name));
    frost.observe(&first, 1);
    frost.observe(&second, 2);
    let _hub = world.start().await;
    let feed = world.url("/feeds/default?datastreams=name%20eq%20'in%200'");
    let mirror = world.subscribe(&feed, MIRROR).await;
    let other = world
        .subscribe(&feed, &[("hub.changes", "create,update,delete")])
        .await;
    frost.observe(&first, 3);
    until_equal(&mirror, &frost, &format!("v1.1/{first}/Observations")).await;

    frost.patch(&first, json!({"name": "out 0"}));
    frost.patch(&second, json!({"name": "in 0"}));
    let of_second = format!("v1.1/{second}/Observations");
    until_equal(&mirror, &frost, &of_second).await;
    frost.observe(&second, 4);
    until_equal(&mirror, &frost, &of_second).await;
    let posts = other.receives(2).await;
    let results: Vec<_> = posts.iter().map(|it| it.json()["result"].clone()).collect();
    assert_eq!(results, [3, 4]);
}

#[tokio::test]
async fn catching_up_brings_what_came_before_a_datastream_left_and_came_back() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("in");
    frost.observe(&gauge, 1);
    let mut hub = world.start().await;
    let feed = world.url("/feeds/default?datastreams=name%20eq%20'in%200'");
    let mirror = world.subscribe(&feed, MIRROR).await;
    let other = world.subscribe(&feed, &[]).await;
    world.act(&other, "pause", None).await;
    let of_gauge = format!("v1.1/{gauge}/Observations");
    frost.observe(&gauge, 2);
    until_equal(&mirror, &frost, &of_gauge).await;
    frost.patch(&gauge, json!({"name": "out 0"}));
    until("the mirror is empty", async || copy(&mirror).is_empty()).await;
    frost.patch(&gauge, json!({"name": "in 0"}));
    until_equal(&mirror, &frost, &of_gauge).await;

    hub.stop().await;
    world.set(&[("HUB_RETENTION_AGE", "1s")]);
    let _hub = world.start().await;
    world.holds_events(0).await;
    world.act(&other, "resume", None).await;
    other.receives(1).await;
    frost.observe(&gauge, 3);
    let posts = other.receives(2).await;
    let results: Vec<_> = posts.iter().map(|it| it.json()["result"].clone()).collect();
    assert_eq!(results, [2, 3]);
}

#[tokio::test]
async fn an_end_with_events_waiting_is_an_incident_and_is_told() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_MIN_LEASE_SECONDS", "1"), ("HUB_EXPIRY_GRACE", "1s")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[("hub.lease_seconds", "3")]).await;
    subscriber.answer(503);
    world.broker.publish(TOPIC, numbered(0..2)).await;
    assert_mentions(subscriber.is_denied().await, "never delivered");
    world.lists(1, "/ops/incidents?kind=gap").await;
}
