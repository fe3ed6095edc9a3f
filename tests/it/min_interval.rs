//! `hub.min_interval`.

use std::time::Duration;

use crate::support::checks::assert_mentions;
use crate::support::*;

#[tokio::test]
async fn posts_are_that_far_apart_and_nothing_is_dropped() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let options = [
        ("hub.min_interval", "300ms"),
        ("hub.batch_size", "4"),
        ("hub.max_in_flight", "8"),
    ];
    let subscriber = world.subscribe(TOPIC, &options).await;
    world.broker.publish(TOPIC, numbered(0..12)).await;
    subscriber.receives_numbers(0..12).await;
    for pair in subscriber.posts().windows(2) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(299));
    }
}

on_both_stores!(
    async fn a_digest_waits_through_a_restart_until_a_renewal_shortens_it(world: World) {
        let mut hub = world.start().await;
        let daily = [("hub.min_interval", "1d"), ("hub.batch_size", "100")];
        let subscriber = world.subscribe(TOPIC, &daily).await;
        let other = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..1)).await;
        subscriber.receives_numbers(0..1).await;
        world.shows(&subscriber, "lag", 0).await;
        hub.signal("TERM");
        assert!(hub.exits().await.success());

        let _hub = world.start().await;
        world.broker.publish(TOPIC, numbered(1..6)).await;
        other.receives_numbers(0..6).await;
        world.shows(&subscriber, "lag", 5).await;
        assert_eq!(subscriber.posts().len(), 1);
        let record = world.record(&subscriber).await;
        assert_mentions(record["diagnosis"].as_str().unwrap(), "one POST in 1day");

        world.renew(&subscriber, TOPIC, &daily[1..]).await;
        subscriber.receives_numbers(0..6).await;
        assert_eq!(subscriber.posts().len(), 2);
    }
);

#[tokio::test]
async fn a_wrong_interval_or_format_is_refused_by_name() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    for (name, value) in [
        ("hub.min_interval", "soon"),
        ("hub.min_interval", "-1s"),
        ("hub.min_interval", "25h"),
        ("hub.format", "xml"),
    ] {
        let reply = world
            .ask("subscribe", &subscriber, TOPIC, &[(name, value)])
            .await;
        assert_eq!(reply.status, 400, "{value}");
        assert_mentions(reply.text, name);
    }
}
