//! What following a publisher costs it, and what one failing topic costs the others.

use futures_util::future::join_all;

use super::*;
use crate::support::bulk::Subscriptions;

#[tokio::test]
async fn the_requests_for_a_repair_do_not_grow_with_the_topics() {
    let mut world = World::new(Store::Postgres).await;
    let frost = frost(&mut world, Options::default());
    look_rarely(&mut world);
    let datastreams = frost.station("station", 80).datastreams;
    let mut hub = world.start().await;
    let subscriber = Subscriber::new().await;
    for datastream in &datastreams {
        world
            .renew(&subscriber, &observations_of(datastream), &[])
            .await;
    }
    hub.stop().await;
    for datastream in &datastreams {
        frost.observe(datastream, 1);
    }

    let before = frost.requests("").len();
    let _hub = world.start().await;
    subscriber.receives(80).await;
    let requests = frost.requests("").len() - before;
    assert!(requests < 12, "{requests} requests");
}

#[tokio::test]
async fn a_few_datastreams_of_a_busy_publisher_are_asked_for_by_name() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::with_pages_of(100));
    let gauge = frost.datastream("gauge");
    let busy = frost.datastream("busy");
    look_rarely(&mut world);
    let mut hub = world.start().await;
    let subscriber = world.subscribe(&observations_of(&gauge), &[]).await;
    hub.stop().await;
    frost.observe(&gauge, 1);
    frost.observe_many(&busy, 0..5000);

    let before = frost.requests("").len();
    let _hub = world.start().await;
    subscriber.receives(1).await;
    // Listing the busy Datastream's ids alone would take fifty.
    let requests = frost.requests("").len() - before;
    assert!(requests < 12, "{requests} requests");
}

#[tokio::test]
async fn a_topic_that_fails_or_hangs_holds_up_no_other_and_is_caught_up_with() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let healthy = world.subscribe(ALL, &[]).await;
    let failing = world
        .subscribe(&format!("{ALL}?$filter=result gt 0"), &[])
        .await;
    let hanging = world
        .subscribe(&format!("{ALL}?$filter=result lt 9"), &[])
        .await;
    frost.fail("result gt 0", 500);
    let release = frost.hang("result lt 9");

    let before = now();
    for result in 1..=3 {
        frost.observe(&gauge, result);
        healthy.receives(result).await;
    }
    until("the topic says why", async || {
        world.record(&failing).await["backfill_limitation"].is_string()
    })
    .await;
    let record = world.record(&failing).await;
    checks::assert_mentions(&record["diagnosis"], "500");
    let first_stored = healthy.accepted()[0].json()["phenomenonTime"].clone();
    let first_stored: jiff::Timestamp = first_stored.as_str().unwrap().parse().unwrap();
    let checked: jiff::Timestamp = record["checked_through"].as_str().unwrap().parse().unwrap();
    assert!(
        checked <= first_stored,
        "{checked}, after a failure from {before}"
    );

    frost.recover();
    release.cancel();
    for subscriber in [&failing, &hanging] {
        subscriber.receives(3).await;
        assert_eq!(results(subscriber), [1, 2, 3]);
    }
}

#[tokio::test]
async fn a_publisher_that_keeps_failing_is_reported_and_then_caught_up_with() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    world.set(&[("HUB_VERIFY_FOR", "2s")]);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    frost.fail("", 503);
    frost.observe(&gauge, 1);
    let incidents = world.lists(1, "/ops/incidents?kind=missed").await;
    checks::assert_mentions(&incidents[0]["detail"], "503");
    checks::assert_mentions(&world.items("/ops/publishers").await[0]["problem"], "503");
    frost.recover();
    subscriber.receives(1).await;
}

#[tokio::test]
async fn a_topic_that_could_not_start_in_time_says_so() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    frost.fail("$select=id", 500);
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    assert_eq!(
        world.record(&subscriber).await["checked_through"],
        Value::Null
    );
    frost.recover();
    let incidents = world.lists(1, "/ops/incidents?kind=missed").await;
    checks::assert_mentions(&incidents[0]["detail"], "could not start until now");
    frost.observe(&gauge, 1);
    subscriber.receives(1).await;
}

#[tokio::test]
async fn thousands_of_topics_that_cannot_start_hold_up_no_new_one() {
    let mut world = World::new(Store::Postgres).await;
    let frost = frost(&mut world, Options::default());
    let datastreams = frost.station("station", 12).datastreams;
    world.start().await.stop().await;
    let topic = world.topic("v1.1/Datastreams(1000%s)/Observations");
    let without_start = Subscriptions {
        topic: &topic,
        topic_url: &topic,
        callback: &Subscriber::new().await.url,
        // Twice as many as are tried at once.
        count: 10_000,
    };
    without_start.add_to(world.database.as_ref().unwrap()).await;

    frost.fail("$select=id", 500);
    let _hub = world.start().await;
    let subscribe = async |datastream| world.subscribe(&observations_of(datastream), &[]).await;
    let subscribers = join_all(datastreams.iter().map(subscribe)).await;

    for (datastream, subscriber) in datastreams.iter().zip(&subscribers) {
        let observation = frost.observe(datastream, 1);
        frost
            .announce(&observation, &[&observations_of(datastream)])
            .await;
        subscriber.receives(1).await;
    }
}
