//! Each migration's row names the oldest binary that can read the store after it, and holds a
//! checksum of the migration.

use crate::support::checks::assert_mentions;
use crate::support::*;

/// Records a migration of a later release, as that release would.
async fn record_format_4(world: &World, oldest_reader_format: u32, oldest_reader_version: &str) {
    let insert = format!(
        "INSERT INTO hub_migrations (version, checksum, oldest_reader_format, oldest_reader_version)
         VALUES (4, 'x', {oldest_reader_format}, '{oldest_reader_version}')"
    );
    world.query(&insert).await;
}

on_both_stores!(
    async fn a_later_format_that_this_version_may_read_is_served(world: World) {
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        hub.stop().await;
        record_format_4(&world, 3, "0.3.0").await;

        let _hub = world.start().await;
        world.broker.publish(TOPIC, numbered(0..3)).await;
        subscriber.receives_numbers(0..3).await;
    }

    async fn a_later_format_that_needs_a_newer_version_stops_the_start(world: World) {
        world.start().await.stop().await;
        record_format_4(&world, 4, "0.9.0").await;

        let error = world.run_failing(&[]).await;
        assert_mentions(&error, "newer version of the hub");
        assert_mentions(&error, "0.9.0");
    }

    async fn a_migration_with_another_checksum_stops_the_start(world: World) {
        world.start().await.stop().await;
        world
            .query("UPDATE hub_migrations SET checksum = 'x' WHERE version = 1")
            .await;
        assert_mentions(world.run_failing(&[]).await, "checksum");
    }
);

#[tokio::test]
async fn a_running_node_exits_when_the_store_comes_to_need_a_newer_version() {
    let world = World::new(Store::Postgres).await;
    let mut hub = world.start().await;
    record_format_4(&world, 4, "0.9.0").await;

    assert_eq!(hub.exits().await.code(), Some(1));
    assert_mentions(world.log(), "newer version of the hub");
    assert_mentions(world.log(), "0.9.0");
}
