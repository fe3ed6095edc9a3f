//! New Observations that the broker has missed.

use super::*;
use crate::support::frost::{Kind, bodies};

on_both_stores!(
    async fn what_an_outage_missed_arrives_once_and_marked(world: World) {
        let frost = frost(&mut world, Options::with_pages_of(3));
        let gauge = frost.datastream("gauge");
        let other = frost.datastream("other");
        let topic = observations_of(&gauge);
        frost.observe(&gauge, "before");
        look_rarely(&mut world);
        let hub = world.start().await;
        let subscriber = world.subscribe(&topic, &[]).await;
        frost.announce(&frost.observe(&gauge, 0), &[&topic]).await;
        subscriber.receives(1).await;
        world.shows(&subscriber, "lag", 0).await;
        drop(hub);

        let mut last = None;
        for result in 1..=8 {
            frost.observe(&other, "other");
            last = Some(frost.observe(&gauge, result));
        }
        restart_broker(&mut world).await;
        let _hub = world.start().await;
        let posts = subscriber.receives(9).await;
        assert_eq!(
            results(&subscriber),
            (0..=8).map(Value::from).collect::<Vec<_>>()
        );
        let marks: Vec<_> = posts.iter().map(|it| it.header("x-hub-backfill")).collect();
        assert_eq!(marks[..2], ["", "true"]);
        assert!(posts.iter().all(|it| it.header("x-hub-change") == "create"));
        assert_eq!(Some(posts[8].json()), frost.payload(&last.unwrap(), &topic));
        assert_eq!(world.metric("websub_events_backfilled_total").await, 8.0);
    }
);

on_both_stores!(
    async fn a_transaction_that_commits_after_a_restart_is_found(world: World) {
        let frost = frost(&mut world, Options::default());
        let gauge = frost.datastream("gauge");
        let before_subscribing = frost.reserve(Kind::Observation);
        frost.observe(&gauge, "before");
        // Comparisons fail, so only the holes can find them.
        frost.fail("Observations?$orderby=id desc", 500);
        let mut hub = world.start().await;
        let subscriber = world.subscribe(ALL, &[]).await;
        let slow = frost.reserve(Kind::Observation);
        frost.observe(&gauge, "quick");
        subscriber.receives(1).await;
        hub.stop().await;

        let _hub = world.start().await;
        frost.commit(&slow, bodies::observation(&gauge, "slow"));
        subscriber.receives(2).await;
        frost.commit(&before_subscribing, bodies::observation(&gauge, "slower"));
        subscriber.receives(3).await;
        assert_eq!(results(&subscriber), ["quick", "slow", "slower"]);
        assert_eq!(
            changes(&subscriber)[2],
            change("create", &before_subscribing)
        );
    }
);

#[tokio::test]
async fn a_late_commit_is_found_among_more_holes_than_are_kept_apart() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::with_pages_of(100));
    world.set(&[("STA_COMPARE_INTERVAL", "1h")]);
    let gauge = frost.datastream("gauge");
    let busy = frost.datastream("busy");
    let _hub = world.start().await;
    let subscriber = world.subscribe(&observations_of(&gauge), &[]).await;
    let mut holes = Vec::new();
    for _ in 0..400 {
        holes.push(frost.reserve(Kind::Observation));
        frost.observe(&busy, 0);
    }
    frost.observe(&gauge, "last");
    subscriber.receives(1).await;
    for (count, index) in [0, 217, 399].into_iter().enumerate() {
        frost.commit(&holes[index], bodies::observation(&gauge, index));
        subscriber.receives(count + 2).await;
    }
    assert_eq!(
        results(&subscriber),
        [json!("last"), json!(0), json!(217), json!(399)]
    );
}

/// With `$expand`, FROST leaves some navigation links out of its messages.
fn without_links(mut entity: Value) -> Value {
    if let Some(members) = entity.as_object_mut() {
        members.retain(|name, _| !name.ends_with("navigationLink"));
        for value in members.values_mut() {
            *value = without_links(value.take());
        }
    }
    entity
}

#[tokio::test]
async fn each_topic_gets_its_own_selection_and_shape() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        mqtt_filter: true,
        ..Options::with_pages_of(3)
    };
    let frost = frost(&mut world, options);
    let station = frost.station("station", 2);
    let own = observations_of(&station.datastreams[0]);
    let topics = [
        format!("{own}?$filter=result gt 1&$select=id,result"),
        format!("{own}?$expand=Datastream($select=id,name)"),
        format!("{own}?$expand=Datastream($select=name)"),
        format!("{own}?$expand=FeatureOfInterest"),
        "v1.0/Observations?$select=id".to_owned(),
    ];
    let _hub = world.start().await;
    let mut subscribers = Vec::new();
    for topic in &topics {
        subscribers.push(world.subscribe(topic, &[]).await);
    }
    let mut observations = Vec::new();
    for result in 1..=4 {
        for datastream in &station.datastreams {
            observations.push(frost.observe(datastream, result));
        }
    }
    for (topic, subscriber) in topics.iter().zip(&subscribers) {
        let expected = observations
            .iter()
            .filter_map(|it| frost.payload(it, topic));
        let expected: Vec<_> = expected.map(without_links).collect();
        assert!(expected.len() >= 3, "{topic}");
        until_checked(&world, subscriber).await;
        let got: Vec<_> = subscriber
            .accepted()
            .iter()
            .map(|it| without_links(it.json()))
            .collect();
        assert_eq!(got, expected, "{topic}");
        let served_by = &world.record(subscriber).await["served_by"];
        assert_eq!(served_by == "polling", topic.contains("$expand"), "{topic}");
    }
}

#[tokio::test]
async fn ids_that_are_given_out_again_are_not_passed_over() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, EVERY_CHANGE).await;
    let first = frost.observe(&gauge, "first");
    subscriber.receives(1).await;
    frost.delete(&first);
    subscriber.receives(2).await;
    frost.commit(&first, bodies::observation(&gauge, "second"));
    subscriber.receives(3).await;
    let expected = ["create", "delete", "create"].map(|kind| change(kind, &first));
    assert_eq!(changes(&subscriber), expected);
}

#[tokio::test]
async fn an_observation_that_is_rejected_is_counted_once() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    world.set(&[("STA_MAX_CONTENT_SIZE", "2KiB")]);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    frost.observe(&gauge, "x".repeat(3000));
    frost.observe(&gauge, 1);
    until_checked(&world, &subscriber).await;
    until_checked(&world, &subscriber).await;
    assert_eq!(results(&subscriber), [1]);
    assert_eq!(world.metric("websub_events_rejected_total").await, 1.0);
}

#[tokio::test]
async fn turned_off_it_asks_for_no_entity_and_then_starts_anew() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let mut hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    hub.stop().await;

    world.set(&[("STA_BACKFILL", "false")]);
    let requests = frost.requests("Observations").len();
    let mut hub = world.start().await;
    frost.observe(&gauge, "missed");
    frost.announce(&frost.observe(&gauge, "live"), &[ALL]).await;
    subscriber.receives(1).await;
    world.holds(0, "hub_following").await;
    assert_eq!(frost.requests("Observations").len(), requests);
    hub.stop().await;

    world.set(&[("STA_BACKFILL", "")]);
    let _hub = world.start().await;
    until_checked(&world, &subscriber).await;
    assert_eq!(results(&subscriber), ["live"]);
}

#[tokio::test]
async fn an_observation_too_large_for_a_reply_is_rejected_and_holds_up_no_other() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    look_rarely(&mut world);
    let mut hub = world.start().await;
    let subscriber = world.subscribe(&observations_of(&gauge), &[]).await;
    hub.stop().await;
    frost.observe_many(&gauge, [json!(1), json!("huge"), json!(2)]);
    let too_large = bytes::Bytes::from(vec![b' '; 17 << 20]);
    frost.interfere(move |_, answer| {
        if answer.mentions("huge") {
            return answer.body(too_large.clone());
        }
        answer
    });

    let _hub = world.start().await;
    subscriber.receives(2).await;
    assert_eq!(results(&subscriber), [1, 2]);
    let incidents = world.lists(1, "/ops/incidents?kind=rejected").await;
    checks::assert_mentions(&incidents[0]["detail"], "at least 16777216 bytes");
}
