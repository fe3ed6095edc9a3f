//! Postgres crashes, stalls, fills its disk, or commits without saying so.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::blocks::Logged;
use crate::support::broker::Broker;
use crate::support::database::Database;
use crate::support::postgres::Postgres;
use crate::support::proxy::{Mode, Trap};
use crate::support::*;

/// Its broker logs every packet.
async fn watched_world(store: Store) -> World {
    let mut world = World::new(store).await;
    world.broker = Broker::with("log_type all").await;
    world.set(&[("STA_MQTT_URL", &world.broker.url())]);
    world
}

async fn world_with_own_postgres() -> (World, Postgres) {
    let mut world = watched_world(Store::Sqlite).await;
    let postgres = Postgres::new();
    world.use_database(Database::create(postgres.port).await);
    (world, postgres)
}

fn acknowledged(world: &World) -> usize {
    world
        .broker
        .log()
        .matches("Received PUBACK from websub")
        .count()
}

/// Publishes during an outage, and checks that the hub takes on nothing that it cannot store.
async fn nothing_is_taken_on(world: &World, events: std::ops::Range<u64>) {
    let before = acknowledged(world);
    world.broker.publish(TOPIC, numbered(events)).await;
    let latecomer = Subscriber::new().await;
    let (refusal, ready) = tokio::join!(
        world.ask("subscribe", &latecomer, TOPIC, &[]),
        world.get("/readyz")
    );
    assert_eq!(
        (
            refusal.status,
            ready.status,
            world.get("/healthz").await.status
        ),
        (503, 503, 200),
        "{refusal:?}"
    );
    assert_eq!(world.metric("websub_store_up").await, 0.0);
    assert_eq!(acknowledged(world), before);
}

async fn has_recovered(world: &World, subscriber: &Subscriber, events: u64) {
    subscriber.receives_numbers(0..events).await;
    until("the hub is ready", async || {
        world.get("/readyz").await.status == 200
    })
    .await;
    let newcomer = world.subscribe(TOPIC, &[]).await;
    world
        .broker
        .publish(TOPIC, numbered(events..events + 1))
        .await;
    newcomer.receives_numbers([events]).await;
}

/// What each compressed block begins with.
const COMMIT: &[u8] = b"\x28\xb5\x2f\xfd";

#[tokio::test]
async fn while_postgres_is_down_nothing_is_acknowledged_and_the_hub_recovers_unaided() {
    let (world, postgres) = world_with_own_postgres().await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..100)).await;
    until("the hub acknowledges", async || acknowledged(&world) == 100).await;
    assert!(postgres.crash());
    nothing_is_taken_on(&world, 100..200).await;
    postgres.start();
    has_recovered(&world, &subscriber, 200).await;
    assert_eq!(world.events().await, 201);
}

#[tokio::test]
async fn postgres_and_then_the_hub_crashing_under_load_loses_nothing() {
    let (world, postgres) = world_with_own_postgres().await;
    let mut hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..500)).await;
    assert!(postgres.crash());
    world.broker.publish(TOPIC, numbered(500..600)).await;
    hub.kill();
    postgres.start();
    let _hub = world.start().await;
    has_recovered(&world, &subscriber, 600).await;
}

#[tokio::test]
async fn while_postgres_stalls_nothing_is_acknowledged_and_the_hub_recovers_unaided() {
    let mut world = watched_world(Store::Postgres).await;
    let proxy = world.proxy_database().await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..10)).await;
    until("the hub acknowledges", async || acknowledged(&world) == 10).await;
    proxy.set(Mode::Stall);
    nothing_is_taken_on(&world, 10..100).await;
    proxy.set(Mode::Pass);
    has_recovered(&world, &subscriber, 100).await;
}

#[tokio::test]
async fn a_hub_that_starts_before_postgres_waits_for_it() {
    let mut world = World::new(Store::Postgres).await;
    let proxy = world.proxy_database().await;
    proxy.set(Mode::Cut);
    let (_hub, ()) = tokio::join!(world.start(), async {
        until("the hub says that it waits", async || {
            world.log().contains("retrying")
        })
        .await;
        proxy.set(Mode::Pass);
    });
    world.subscribe(TOPIC, &[]).await;
}

#[tokio::test]
async fn a_full_disk_acknowledges_nothing_and_loses_nothing() {
    let (world, postgres) = world_with_own_postgres().await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    let file = &world
        .query("SELECT pg_relation_filepath('hub_events')")
        .await[0];
    let file = postgres.folder.path().join("data").join(file);
    let spare = file.with_extension("spare");
    postgres.stop();
    fs::rename(&file, &spare).unwrap();
    symlink("/dev/full", &file).unwrap();
    postgres.start();

    world.broker.publish(TOPIC, numbered(0..100)).await;
    until("several commits fail", async || {
        postgres.log().matches("No space left on device").count() >= 3
    })
    .await;
    assert_eq!((acknowledged(&world), subscriber.posts().len()), (0, 0));

    postgres.stop();
    fs::rename(&spare, &file).unwrap();
    postgres.start();
    has_recovered(&world, &subscriber, 100).await;
    assert_eq!(world.events().await, 101);
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_in_the_log_once() {
    let mut world = World::new(Store::Postgres).await;
    let proxy = world.proxy_database().await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    for first in [0, 20, 40] {
        proxy.trap(COMMIT, Trap::LoseReply);
        world
            .broker
            .publish(TOPIC, numbered(first..first + 20))
            .await;
        subscriber.receives_numbers(0..first + 20).await;
        assert!(!proxy.trap_is_set());
    }
    let logged = world.logged_after(0).await;
    assert_eq!(
        Vec::from_iter(logged.iter().map(Logged::text)),
        numbered(0..60)
    );
    assert_eq!(subscriber.posts().len(), 60);
}

#[tokio::test]
async fn a_commit_that_never_reached_postgres_is_made_again() {
    let mut world = World::new(Store::Postgres).await;
    let proxy = world.proxy_database().await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    proxy.trap(br#"{"n":0}"#, Trap::HangUp);
    world.broker.publish(TOPIC, numbered(0..20)).await;
    until("the commit fails", async || {
        world.log().contains("committing events")
    })
    .await;
    proxy.clear_trap();
    subscriber.receives_numbers(0..20).await;
    assert_eq!(world.events().await, 20);
}
