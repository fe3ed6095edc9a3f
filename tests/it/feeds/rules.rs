//! `edge`, `every` and `silent`.

use super::*;

on_both_stores!(
    async fn a_threshold_fires_once_for_each_crossing_also_across_a_crash(world: World) {
        let frost = frost(&mut world);
        let gauges = frost.station("west", 2).datastreams;
        let hub = world.start().await;
        let alarms = feed(&world, &[WEST, ("when", "gt(result,3)"), ("edge", "true")]);
        let subscriber = world.subscribe(&alarms, &[]).await;
        for (gauge, level) in [(0, 1), (0, 4), (0, 6), (1, 5)] {
            observe(&frost, &gauges[gauge], level).await;
        }
        until_result(&subscriber, 5).await;
        world.shows(&subscriber, "lag", 0).await;
        drop(hub);

        let _hub = world.start().await;
        for (gauge, level) in [(0, 7), (1, 9), (0, 2), (0, 8)] {
            observe(&frost, &gauges[gauge], level).await;
        }
        until_result(&subscriber, 8).await;
        assert_eq!(results(&subscriber), [4, 5, 8]);
    }
);

#[tokio::test]
async fn every_sends_the_latest_value_of_each_datastream_even_after_a_restart() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauges = frost.station("west", 2).datastreams;
    let mut hub = world.start().await;
    let subscriber = world
        .subscribe(&feed(&world, &[("every", "1h")]), &[])
        .await;
    for (gauge, level) in [(0, 1), (0, 2), (0, 3), (1, 10)] {
        observe(&frost, &gauges[gauge], level).await;
    }
    until_result(&subscriber, 10).await;
    hub.stop().await;
    assert_eq!(results(&subscriber), [1, 10]);

    // As if the hour had passed.
    world
        .query(r#"UPDATE hub_feed_states SET state = replace(state, '"sent_at":"20', '"sent_at":"19')"#)
        .await;
    let _hub = world.start().await;
    subscriber.receives(3).await;
    assert_eq!(results(&subscriber), [1, 10, 3]);
}

#[tokio::test]
async fn a_silent_sensor_is_reported_once_and_then_its_return() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost_with(&mut world, Options::default());
    let dead = frost.datastream("dead");
    let alive = frost.datastream("alive");
    let _hub = world.start().await;
    let subscriber = world
        .subscribe(&feed(&world, &[("silent", "4s")]), &[])
        .await;
    let keep_alive_until = async |notices| {
        observing_until("a notice has come", async || {
            observe(&frost, &alive, 1).await;
            subscriber.accepted().len() >= notices
        })
        .await;
    };
    keep_alive_until(1).await;
    observe(&frost, &dead, 1).await;
    keep_alive_until(2).await;
    assert_eq!(each(&subscriber, "/event")[..2], ["silent", "resumed"]);
    assert_eq!(
        each(&subscriber, "/Datastream/Thing/name")[..2],
        ["dead", "dead"]
    );
    let since = each(&subscriber, "/since");
    assert!(since[0].is_string() && since[0] == since[1]);
}

#[tokio::test]
async fn no_sensor_is_silent_while_the_broker_is_away() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world
        .subscribe(&feed(&world, &[("silent", "5s")]), &[])
        .await;
    world.broker.stop().await;
    let long_enough = jiff::Timestamp::now() + std::time::Duration::from_secs(7);
    let long_enough = format!("{long_enough:.3}");
    until(
        "the API has been checked for longer than that",
        async || {
            world.record(&subscriber).await["checked_through"].as_str() > Some(long_enough.as_str())
        },
    )
    .await;
    assert_eq!(subscriber.accepted().len(), 0);
    world.broker.start().await;
    subscriber.receives(1).await;
}

#[tokio::test]
async fn one_time_in_the_future_holds_back_no_later_value() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let paced = feed(&world, &[("every", "1s")]);
    let subscriber = world.subscribe(&paced, &[]).await;
    frost.observe_at(&gauge, 1, "2999-01-01T00:00:00Z");
    until_result(&subscriber, 1).await;
    frost.observe_at(&gauge, 2, &jiff::Timestamp::now().to_string());
    until_result(&subscriber, 2).await;
    assert_eq!(results(&subscriber), [1, 2]);
}
