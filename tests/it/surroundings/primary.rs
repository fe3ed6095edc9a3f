//! A `DATABASE_URL` with several hosts.

use crate::support::database::Database;
use crate::support::postgres::Postgres;
use crate::support::process::free_port;
use crate::support::replica::Replica;
use crate::support::*;

#[tokio::test]
async fn the_hub_finds_the_primary_among_its_hosts_and_follows_a_failover() {
    let mut world = World::new(Store::Sqlite).await;
    let mut primary = Postgres::new();
    let database = Database::create(primary.port).await;
    let replica = Replica::of(&primary).await;
    replica.make_synchronous(&primary).await;
    let hosts = [free_port(), replica.port(), primary.port].map(|port| format!("127.0.0.1:{port}"));
    let url = format!(
        "postgres://websub@{}/{}?target_session_attrs=read-write",
        hosts.join(","),
        database.name
    );
    world.set(&[("DATABASE_URL", &url)]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..3)).await;
    subscriber.receives_numbers(0..3).await;

    replica.take_over_from(&mut primary);
    world.broker.publish(TOPIC, numbered(3..6)).await;
    subscriber.receives_numbers(0..6).await;
    assert!(!world.log().contains("is ignored"), "{}", world.log());
}
