//! The hub gets another store, or its publisher another URL.

use super::*;
use crate::support::checks::assert_mentions;
use crate::support::database::Database;

#[tokio::test]
async fn a_store_moves_to_postgres_whole_and_no_hub_starts_on_less() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_SECRET_KEY", &"5e".repeat(32))]);
    let mut hub = world.start().await;
    let key = world.key("Owner", json!({})).await;
    let subscriber = world
        .subscribe(TOPIC, &[("hub.secret", "s"), key.field()])
        .await;
    subscriber.answer(503);
    world.broker.publish(TOPIC, numbered(0..5)).await;
    world.shows(&subscriber, "lag", 5).await;
    let choosy = world.subscribe("other", &[]).await;
    world.set_aside(&choosy, "other", "7").await;
    let set_aside = format!("{}/set-aside", world.path_of(&choosy).await);
    world.ops(http::Method::DELETE, &set_aside, None).await;
    let target = Database::on_shared_server().await;
    let url = target.url();
    let move_store = ["move-store", "--to", &url];
    world.run_failing(&move_store).await;
    hub.stop().await;

    world.use_database(target);
    assert_mentions(world.run_failing(&[]).await, "move-store");
    world.run_ok(&move_store).await;
    // As a kill in the middle leaves it.
    world
        .query("CREATE TABLE hub_moving (); DELETE FROM hub_events WHERE last_position > 2")
        .await;
    assert_mentions(world.run_failing(&[]).await, "move-store");
    world.run_ok(&move_store).await;

    subscriber.answer(200);
    world.broker.publish(TOPIC, numbered(5..7)).await;
    let mut hub = world.start().await;
    subscriber.receives_numbers(0..7).await;
    let posts = subscriber.accepted();
    assert!(
        posts
            .iter()
            .all(|it| it.is_signed_with("s") && it.gap().is_none())
    );
    world.renew(&subscriber, TOPIC, &[key.field()]).await;
    assert!(world.key("Another", json!({})).await.id > key.id);
    assert_mentions(world.run_ok(&move_store).await, "nothing was copied");
    assert_eq!(world.count("hub_keys").await, 2);
    assert_eq!(world.count("hub_discarded").await, 1);

    hub.stop().await;
    world.set(&[("DATABASE_URL", "")]);
    world.start().await.stop().await;
    assert_mentions(
        world.run_failing(&move_store).await,
        "has run on the file since",
    );
}

#[tokio::test]
async fn subscriptions_and_grants_follow_their_publisher_to_a_new_root() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    world.close();
    let [old, new] = ["old", "new"].map(|host| format!("http://{host}.invalid/sta"));
    world.set(&[("STA_ROOT_URL", &old), ("PUBLISHER_URL", &world.topic(""))]);
    let mut hub = world.start().await;
    let topic = |root| format!("{root}/v1.1/{gauge}/Observations");
    let key = world.key("Owner", json!({"topics": [&old]})).await;
    let plain = world.subscribe(&topic(&old), &[key.field()]).await;
    let of_feed = world
        .subscribe(&world.url("/feeds/default"), &[key.field()])
        .await;
    hub.stop().await;

    world.set(&[("STA_ROOT_URL", &new)]);
    frost.observe(&gauge, 1);
    let _hub = world.start().await;
    for subscriber in [&plain, &of_feed] {
        until_equal(subscriber, &frost, ALL).await;
    }
    world.renew(&plain, &topic(&old), &[key.field()]).await;
    let newcomer = world.subscribe(&topic(&new), &[key.field()]).await;
    frost.observe(&gauge, 2);
    assert_mentions(plain.receives(2).await[1].header("link"), &old);
    assert_mentions(newcomer.receives(1).await[0].header("link"), &new);
    assert_eq!(world.items("/ops/subscriptions").await.len(), 3);
}
