//! The log keeps within its age and size, and says who lost what.

use crate::support::bulk::{self, Events};
use crate::support::process::Memory;
use crate::support::*;

/// Events that compress to 20 kB.
fn bulky(range: std::ops::Range<u64>) -> Vec<String> {
    range
        .map(|n| json!({"n": n, "noise": checks::noise(20_000)}).to_string())
        .collect()
}

/// What the log takes up on disk. For SQLite that is the whole file.
async fn disk_bytes(world: &World) -> u64 {
    if world.database.is_none() {
        return world
            .folder
            .path()
            .join("data/hub.sqlite")
            .metadata()
            .unwrap()
            .len();
    }
    let sizes = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname ~ '^hub_(events|blocks_[0-9]+|postings_[0-9]+)$'";
    world.query(sizes).await[0].parse().unwrap()
}

/// Postgres keeps deleted rows for as long as it lasts.
async fn long_transaction(world: &World) -> Option<sqlx::PgConnection> {
    let mut connection = world.database.as_ref()?.connect().await;
    let begin = sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    begin.execute(&mut connection).await.unwrap();
    Some(connection)
}

/// Leaves its event at position 1, and the announcement of its disabling at position 2.
async fn disabled(world: &World) -> Subscriber {
    let subscriber = world.subscribe(TOPIC, &[]).await;
    subscriber.answer(500);
    world.broker.publish(TOPIC, numbered(0..1)).await;
    world.shows(&subscriber, "state", "disabled").await;
    world.holds_events(2).await;
    subscriber.answer(200);
    subscriber
}

on_both_stores!(
    async fn old_events_go_and_their_space_comes_back(world: World) {
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, bulky(0..200)).await;
        subscriber.receives(200).await;
        hub.stop().await;
        assert!(disk_bytes(&world).await > 4_000_000);
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let _hub = world.start().await;
        world.holds(0, "hub_segments WHERE id = 1").await;
        assert_eq!(world.events().await, 0);
        until("the space is back", async || {
            disk_bytes(&world).await < 500_000
        })
        .await;
        world.broker.publish(TOPIC, numbered(200..201)).await;
        let next = &subscriber.receives(201).await[200];
        assert_eq!(
            [next.header("x-hub-sequence"), next.header("x-hub-gap")],
            [&world.head().await.to_string(), ""]
        );
    }

    async fn a_log_that_is_too_large_loses_its_oldest_events_only(world: World) {
        world.set(&[("HUB_RETENTION_SIZE", "1MB")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        for first in (0..120).step_by(20) {
            world.broker.publish(TOPIC, bulky(first..first + 20)).await;
            world
                .holds(
                    1,
                    &format!("hub_segments WHERE after_position = {}", first + 20),
                )
                .await;
        }
        until("the log fits", async || {
            world.metric("websub_log_size_bytes").await <= 1e6
        })
        .await;
        let kept = world.events().await;
        assert!((40..50).contains(&kept), "{kept}");
        assert_eq!(world.logged_after(120 - kept).await.len() as u64, kept);
        until("the space is back", async || {
            disk_bytes(&world).await < 1_700_000
        })
        .await;
        assert_eq!(subscriber.receives(120).await.len(), 120);
    }

    async fn a_lower_size_keeps_the_newest_events_that_fit(world: World) {
        world.set(&[("HUB_RETRY_FOR", "0")]);
        let mut hub = world.start().await;
        let subscriber = disabled(&world).await;
        world.broker.publish(TOPIC, bulky(1..301)).await;
        world.holds_events(302).await;
        hub.stop().await;
        assert!(disk_bytes(&world).await > 6_000_000);
        let report = long_transaction(&world).await;
        world.set(&[("HUB_RETENTION_SIZE", "2MB")]);
        let _hub = world.start().await;
        until("the log fits", async || {
            world.metric("websub_log_size_bytes").await <= 2e6
        })
        .await;
        world.holds(1, "hub_incidents WHERE kind = 'gap'").await;
        drop(report);
        until("the space is back", async || {
            disk_bytes(&world).await < 3_000_000
        })
        .await;
        let kept = world.events().await;
        assert!((85..100).contains(&kept), "{kept}");
        assert_eq!(world.metric("websub_log_events").await, kept as f64);
        world.shows(&subscriber, "lag", kept).await;

        world.act(&subscriber, "resume", None).await;
        subscriber.receives_numbers(301 - kept..301).await;
        let gap = format!("1-{}", 302 - kept);
        assert_eq!(subscriber.receives(1).await[0].header("x-hub-gap"), gap);
    }

    async fn a_subscriber_whose_events_were_trimmed_is_told_and_an_idle_one_is_not(world: World) {
        world.set(&[("HUB_RETRY_FOR", "0")]);
        let mut hub = world.start().await;
        let idle = world.subscribe("quiet", &[]).await;
        let behind = disabled(&world).await;
        world.broker.publish(TOPIC, numbered(1..5)).await;
        world.holds_events(6).await;
        hub.stop().await;
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        hub = world.start().await;
        world.holds_events(0).await;
        world.holds(1, "hub_incidents WHERE kind = 'gap'").await;
        assert_eq!(world.metric("websub_gaps_total").await, 1.0);
        hub.stop().await;
        world.set(&[("HUB_RETENTION_AGE", "7d")]);
        let _hub = world.start().await;
        assert_eq!(
            world.record(&behind).await["gap"],
            json!({"first": 1, "last": 6})
        );
        assert_eq!(world.record(&idle).await["gap"], Value::Null);

        world.broker.publish(TOPIC, numbered(5..7)).await;
        world.broker.publish("quiet", numbered(0..1)).await;
        assert_eq!(idle.receives(1).await[0].header("x-hub-gap"), "");
        world.renew(&behind, TOPIC, &[]).await;
        behind.receives_numbers(5..7).await;
        let posts = behind.accepted();
        let gaps: Vec<_> = posts.iter().map(|post| post.header("x-hub-gap")).collect();
        assert_eq!(gaps, ["1-6", ""]);
        world.shows(&behind, "gap", Value::Null).await;
        world.holds(1, "hub_incidents WHERE kind = 'gap'").await;

        for since in ["0", "2001-01-01T00:00:00Z"] {
            let latecomer = world.subscribe(TOPIC, &[("hub.since", since)]).await;
            assert_eq!(
                latecomer.receives(2).await[0].header("x-hub-gap"),
                "1-6",
                "since {since}"
            );
        }
    }
);

#[tokio::test]
async fn a_backlog_of_a_million_events_costs_no_memory() {
    let mut world = World::new(Store::Postgres).await;
    // The pages that a topic's readers share take up to a sixteenth of the budget.
    world.set(&[("HUB_RETRY_FOR", "0"), ("HUB_MEMORY_BUDGET", "32MiB")]);
    let mut hub = world.start().await;
    let subscriber = disabled(&world).await;
    let before = hub.memory_mb(Memory::Peak);
    hub.stop().await;
    let backlog = Events {
        topic: &world.topic(TOPIC),
        topics: 1,
        count: 1_000_000,
        padding: 0,
    };
    let database = world.database.as_ref().unwrap();
    backlog.append_to(database).await;
    // A running hub packs and indexes events as they come.
    bulk::open_segment(database).await;
    let mut hub = world.start().await;
    bulk::until_packed(database).await;
    hub.stop().await;

    let mut hub = world.start().await;
    world.shows(&subscriber, "lag", 100_000).await;
    world.shows(&subscriber, "lag_capped", true).await;
    let witness = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    witness.receives(1).await;
    let waiting = hub.memory_mb(Memory::Peak);

    hub.stop().await;
    let hub = world.start().await;
    world.renew(&subscriber, TOPIC, &[]).await;
    let first = subscriber.receives(1000).await;
    // The event that disabled it comes before the backlog.
    assert_eq!(first[999].numbers(), [998]);
    let draining = hub.memory_mb(Memory::Peak);
    println!(
        "peak memory: {before:.1} MB before, {waiting:.1} MB with the backlog, {draining:.1} MB while it drains"
    );
    // Holding the events would take some 200 MB.
    assert!(waiting.max(draining) < before + 20.0);
}
