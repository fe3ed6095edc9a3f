//! The same version of an entity is one event.

use super::*;
use crate::support::proxy::Mode;

fn version(id: u64, result: u64) -> String {
    json!({"@iot.id": id, "n": result, "result": result}).to_string()
}

on_both_stores!(
    async fn a_version_is_one_event_also_after_a_restart(world: World) {
        world.set(&[("STA_BACKFILL", "false")]);
        let mut hub = world.start().await;
        let subscriber = world.subscribe(ALL, &[]).await;
        let other_topic = world.subscribe(TOPIC, &[]).await;
        let versions = [1, 1, 2, 2, 1].map(|result| version(7, result));
        world.broker.publish(ALL, versions).await;
        subscriber.receives(3).await;
        hub.stop().await;

        let _hub = world.start().await;
        world.broker.publish(TOPIC, [version(7, 1)]).await;
        world
            .broker
            .publish(ALL, [version(7, 1), version(8, 3)])
            .await;
        subscriber.receives(4).await;
        assert_eq!(results(&subscriber), [1, 2, 1, 3]);
        // Without backfill the hub cannot know whether an entity is new.
        assert_eq!(changes(&subscriber), [" 7", "update 7", "update 7", " 8"]);
        other_topic.receives(1).await;
    }
);

#[tokio::test]
async fn a_repeat_and_an_update_are_recognised_after_a_run_of_new_entities() {
    let mut world = World::new(Store::Postgres).await;
    world.set(&[("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    let commits = [
        vec![version(1, 1)],
        vec![version(2, 2)],
        vec![version(1, 1), version(3, 3)],
        vec![version(4, 4)],
        vec![version(2, 5)],
    ];
    for (messages, deliveries) in commits.into_iter().zip(1..) {
        world.broker.publish(ALL, messages).await;
        subscriber.receives(deliveries).await;
    }
    assert_eq!(changes(&subscriber), [" 1", " 2", " 3", " 4", "update 2"]);
}

#[tokio::test]
async fn a_plain_brokers_repeats_and_those_without_an_id_stay_events() {
    for (discovery, payload) in [
        ("none", version(7, 1)),
        ("links", json!({"result": 1}).to_string()),
    ] {
        let mut world = World::new(Store::Sqlite).await;
        world.set(&[("STA_DISCOVERY", discovery), ("STA_BACKFILL", "false")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(ALL, &[]).await;
        world.broker.publish(ALL, [&payload; 3]).await;
        subscriber.receives(3).await;
        assert_eq!(results(&subscriber), [1, 1, 1]);
    }
}

#[tokio::test]
async fn a_late_message_for_what_was_fetched_is_dropped_but_no_update() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let old = frost.observe(&gauge, "old");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    let fetched = frost.observe(&gauge, "fetched");
    subscriber.receives(1).await;
    frost.announce(&fetched, &[ALL]).await;
    frost.patch(&old, json!({"result": "corrected"}));
    frost.announce(&old, &[ALL]).await;
    until_checked(&world, &subscriber).await;
    let expected = [change("create", &fetched), change("update", &old)];
    assert_eq!(changes(&subscriber), expected);
}

#[tokio::test]
async fn raw_messages_can_be_dropped_where_an_id_would_show() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_RAW_MESSAGES", "drop"), ("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    let without_id = format!("{ALL}?$select=result");
    for (topic, expected) in [(ALL, vec![2]), (&without_id, vec![1, 2])] {
        let subscriber = world.subscribe(topic, &[]).await;
        let raw = json!({"result": 1}).to_string();
        world.broker.publish(topic, [raw, version(7, 2)]).await;
        subscriber.receives(expected.len()).await;
        assert_eq!(results(&subscriber), expected);
    }
}

on_both_stores!(
    async fn what_was_sent_can_be_forgotten_once_the_ledger_says_the_same(world: World) {
        let frost = frost(&mut world, Options::with_pages_of(5));
        world.set(&[("STA_COMPARE_DEPTH", "10")]);
        let gauge = frost.datastream("gauge");
        let mut hub = world.start().await;
        let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
        let observations = frost.observe_many(&gauge, 0..25);
        subscriber.receives(25).await;
        until_checked(&world, &subscriber).await;
        let needed = format!(
            "hub_following WHERE COALESCE(keep_from_number, 0) < {}",
            i64::MAX
        );
        world.holds(0, &needed).await;
        hub.stop().await;

        // As pruning does, ten minutes later.
        assert!(world.count("hub_sent_changes").await > 0);
        world
            .query("DELETE FROM hub_sent_changes; DELETE FROM hub_sent")
            .await;
        let _hub = world.start().await;
        until_checked(&world, &subscriber).await;
        assert_eq!(subscriber.accepted().len(), 25);

        frost.delete(&observations[0]);
        subscriber.receives(26).await;
        assert_eq!(changes(&subscriber)[25], change("delete", &observations[0]));
    }
);

#[tokio::test]
async fn a_brokers_queue_brings_back_no_version_that_the_api_has_overtaken() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::without_mqtt_creation());
    let link = world.proxy_broker().await;
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
    until_checked(&world, &subscriber).await;

    link.set(Mode::Cut);
    let corrected = frost.observe(&gauge, 1);
    let deleted = frost.observe(&gauge, 2);
    frost.announce(&corrected, &[ALL]).await;
    frost.announce(&deleted, &[ALL]).await;
    subscriber.receives(2).await;
    frost.patch(&corrected, json!({"result": 3}));
    frost.announce(&corrected, &[ALL]).await;
    frost.delete(&deleted);
    subscriber.receives(4).await;

    // It has no id, so it is an event, and it stands last in the queue.
    world.broker.publish(ALL, [r#"{"result": "last"}"#]).await;
    link.set(Mode::Pass);
    let posts = subscriber.receives(5).await;
    assert_eq!(posts[4].json()["result"], "last");
}
