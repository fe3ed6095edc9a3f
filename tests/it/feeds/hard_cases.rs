//! Filters that are too slow, Datastreams that are gone, and states that cannot be stored.

use super::*;
use crate::support::checks::assert_mentions;

#[tokio::test]
async fn slow_filters_run_once_are_refused_or_suspended_and_hold_up_no_other_feed() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    world.set(&[("STA_DISCOVERY", "exists")]);
    for _ in 0..11 {
        frost.station("east", 0);
    }
    let _hub = world.start().await;
    let running = feed(&world, &[("datastreams", "name eq 'slow before'")]);
    let running = world.subscribe(&running, &[]).await;

    let release = frost.hang("slow");
    let mut refused = Vec::new();
    for number in 0..12 {
        let filter = format!("name eq 'slow {}'", number / 2);
        let silent = format!("{}h", number + 1);
        let topic = feed(&world, &[("datastreams", &filter), ("silent", &silent)]);
        // The last filter is that of topics, which discovery asks for.
        let topic = match number {
            ..10 => topic,
            _ => format!(
                "v1.1/Things({number})/Datastreams?$filter={}",
                filter.replace(' ', "%20")
            ),
        };
        let subscriber = Subscriber::new().await;
        world.ask("subscribe", &subscriber, &topic, &[]).await;
        refused.push(subscriber);
    }
    let quick = world.subscribe(&feed(&world, &[WEST]), &[]).await;
    observe(&frost, &frost.datastream("west"), 1).await;
    until_result(&quick, 1).await;
    assert!(refused.iter().all(|it| it.gets().is_empty()));

    for subscriber in &refused {
        until("it is denied", async || !subscriber.gets().is_empty()).await;
        assert_mentions(subscriber.gets()[0].parameter("hub.reason"), "too slow");
    }
    until("the running feed says why it waits", async || {
        let record = world.record(&running).await;
        record["diagnosis"].to_string().contains("too slow")
    })
    .await;
    for number in 0..6 {
        assert_eq!(frost.requests(&format!("slow {number}")).len(), 1);
    }
    release.cancel();
}

#[tokio::test]
async fn a_deleted_datastream_leaves_no_state_and_is_no_longer_asked_about() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world);
    let [staying, going] = ["west"; 2].map(|name| frost.datastream(name));
    let _hub = world.start().await;
    let alarms = feed(&world, &[("when", "gt(result,3)"), ("edge", "true")]);
    let subscriber = world.subscribe(&alarms, &[]).await;
    observe(&frost, &staying, 4).await;
    observe(&frost, &going, 5).await;
    until_result(&subscriber, 5).await;
    world.holds(2, "hub_feed_states WHERE stream <> ''").await;

    frost.delete(&going);
    world.holds(1, "hub_feed_states WHERE stream <> ''").await;
    let before = frost.requests("ObservedProperty").len();
    until("only the other one is refreshed", async || {
        let later = frost.requests("ObservedProperty").split_off(before);
        later
            .iter()
            .any(|it| it.target.contains("$filter=(id%20eq%201)"))
    })
    .await;
}

#[tokio::test]
async fn a_feed_whose_state_the_database_refuses_waits_alone() {
    let mut world = World::new(Store::Postgres).await;
    let frost = frost(&mut world);
    let gauge = frost.datastream("west");
    let _hub = world.start().await;
    let alarms = feed(&world, &[("when", "gt(result,3)"), ("edge", "true")]);
    let alarms = world.subscribe(&alarms, &[]).await;
    let plain = world.subscribe(&feed(&world, &[]), &[]).await;
    let table = "ALTER TABLE hub_feed_states";
    world
        .query(&format!(
            "{table} ADD CONSTRAINT trial CHECK (stream = '') NOT VALID"
        ))
        .await;
    for level in [4, 1, 5] {
        observe(&frost, &gauge, level).await;
        until_result(&plain, level).await;
    }
    world.query(&format!("{table} DROP CONSTRAINT trial")).await;
    until_result(&alarms, 5).await;
    assert_eq!(results(&alarms), [4, 5]);
}
