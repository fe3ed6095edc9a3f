//! An upgrade that is killed halfway is finished by the next start.
//!
//! The upgrade first fills `hub_log_topics` in commits of 5,000 topics, while the store stays in
//! format 1. One last transaction then changes the tables and records format 2.

use sqlx::{Connection, Executor};

use super::fixture::{Fixture, OBSERVATIONS, export};
use crate::support::checks::column;
use crate::support::database::Database;
use crate::support::*;

const BULK_EVENTS: u64 = 60_000;
/// The last position in the fixture.
const FIXTURE_HEAD: u64 = 8;

/// The topic of bulk event `n`, in SQL. A hundred topics share each prefix.
fn bulk_topic(n: &str) -> String {
    format!("'/bulk/' || (({n}) / 100) || '/' || ({n})")
}

/// Appends events 1 to `BULK_EVENTS` in format 1, each on a topic of its own.
async fn append_bulk_events(world: &World) {
    // Multiplying by an odd number modulo 2^32 keeps the numbers distinct, and the last factor
    // spreads them over the range of a real hash.
    let hash = "(n * 2654435761 % 4294967296 - 2147483648) * 4294967291";
    let topic = bulk_topic("n");
    let json = r#"'{"n":' || n || '}'"#;
    let now = jiff::Timestamp::now().as_millisecond();
    let insert = if world.database.is_some() {
        format!(
            "INSERT INTO hub_events
                 (segment, position, topic_hash, received_at, id, topic, origin, payload)
             SELECT 1, {FIXTURE_HEAD} + n, {hash}, {now}, int8send(n) || int8send(n), {topic},
                    'live', convert_to({json}, 'UTF8')
             FROM generate_series(1::bigint, {BULK_EVENTS}) AS n"
        )
    } else {
        format!(
            "WITH RECURSIVE numbers (n) AS
                 (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {BULK_EVENTS})
             INSERT INTO hub_events (position, topic_hash, received_at, id, topic, origin, payload)
             SELECT {FIXTURE_HEAD} + n, {hash}, {now}, randomblob(16), {topic},
                    'live', CAST({json} AS BLOB)
             FROM numbers"
        )
    };
    world.query(&insert).await;
    let advance = format!(
        "UPDATE hub_log SET head = head + {BULK_EVENTS}, bytes = bytes + {BULK_EVENTS} * 200"
    );
    world.query(&advance).await;
}

async fn reports_progress(world: &World) {
    let is_progress = |line: &str| line.contains("upgrading the store") && line.contains('%');
    until("the hub reports the upgrade's progress", async || {
        world.log().lines().any(is_progress)
    })
    .await;
}

async fn kill_at_the_first_progress(world: &World) {
    let mut hub = world.spawn_node(world.port);
    reports_progress(world).await;
    hub.kill();
}

/// An open transaction that has read `hub_events` keeps the last step from altering that table.
async fn kill_before_the_last_step(world: &World, database: &Database) {
    let mut reader = database.connect().await;
    let read = "BEGIN; SELECT count(*) FROM hub_events";
    reader.execute(read).await.unwrap();

    let mut hub = world.spawn_node(world.port);
    reports_progress(world).await;
    let filled = format!("SELECT count(*) >= {BULK_EVENTS} FROM hub_log_topics");
    until("the topics have their rows", async || {
        let answer = database.try_query(&filled).await;
        answer.is_ok_and(|answer| answer == ["t"])
    })
    .await;
    hub.kill();
    reader.close().await.unwrap();
}

async fn stored_format(world: &World) -> String {
    let versions = world.query("SELECT max(version) FROM hub_migrations").await;
    versions[0].clone()
}

async fn assert_bulk_events_keep_their_topics(world: &World) {
    let expected_topic = bulk_topic(&format!("position - {FIXTURE_HEAD}"));
    let rightly_placed = format!(
        "hub_old_events AS e JOIN hub_log_topics AS t ON t.id = e.topic_id
         WHERE t.topic = {expected_topic}"
    );
    assert_eq!(world.count(&rightly_placed).await, BULK_EVENTS);

    for prefix in [1, 300, 599] {
        let events = export(world, &world.hosted(&format!("/bulk/{prefix}"))).await;
        let numbers = prefix * 100..(prefix + 1) * 100;
        let expected: Value = numbers.map(|n| json!({"n": n})).collect();
        assert_eq!(column(&events, "data"), expected, "/bulk/{prefix}");
    }
}

on_both_stores!(
    async fn the_next_start_finishes_the_upgrade_and_loses_nothing(world: World) {
        let fixture = Fixture::load(&mut world, "fresh").await;
        append_bulk_events(&world).await;
        match &world.database {
            Some(database) => kill_before_the_last_step(&world, database).await,
            None => kill_at_the_first_progress(&world).await,
        }
        assert_eq!(stored_format(&world).await, "1", "the kill came too late");

        let _hub = world.start().await;
        assert_eq!(stored_format(&world).await, "3");
        assert_eq!(world.events().await, FIXTURE_HEAD + BULK_EVENTS);
        assert_bulk_events_keep_their_topics(&world).await;

        let subscriber = &fixture.subscribers["paused"];
        world.act(subscriber, "resume", None).await;
        world.broker.publish(OBSERVATIONS, numbered(5..6)).await;
        subscriber.receives_numbers(0..6).await;
        assert!(subscriber.accepted()[5].position() > FIXTURE_HEAD + BULK_EVENTS);
        assert_eq!(subscriber.accepted()[5].gap(), None);
    }
);
