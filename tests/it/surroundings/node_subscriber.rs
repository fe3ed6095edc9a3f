//! The ways of the Node hub's own subscriber.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

const SECRET: &[(&str, &str)] = &[("hub.secret", "known to both")];

fn escaped_topic(world: &World) -> String {
    utf8_percent_encode(&world.topic(TOPIC), NON_ALPHANUMERIC).to_string()
}

#[tokio::test]
async fn a_topic_that_is_escaped_twice_is_echoed_so_and_only_then_with_the_secret() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, SECRET).await;
    let escaped = escaped_topic(&world);
    world.renew(&subscriber, &escaped, SECRET).await;
    let [usual, odd] = &subscriber.gets()[..] else {
        panic!("expected two challenges");
    };
    assert_eq!(usual.parameter("hub.secret"), "");
    assert_eq!(odd.parameter("hub.secret"), "known to both");
    assert_eq!(odd.parameter("hub.topic"), escaped);
    world.lists(1, "/ops/subscriptions").await;

    world.broker.publish(TOPIC, numbered(0..1)).await;
    let post = &subscriber.receives(1).await[0];
    assert!(post.is_signed_with("known to both"));
    assert_eq!(
        post.header("x-hub-notification-id"),
        post.header("webhook-id")
    );
}

#[tokio::test]
async fn an_operator_can_keep_the_secret_out_of_every_challenge() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("CALLBACK_ECHO_SECRET", "false")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(&escaped_topic(&world), SECRET).await;
    assert_eq!(subscriber.gets()[0].parameter("hub.secret"), "");
}

on_both_stores!(
    async fn a_renewal_just_after_the_end_of_the_lease_loses_nothing(world: World) {
        world.set(&[("HUB_MIN_LEASE_SECONDS", "1")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[("hub.lease_seconds", "1")]).await;
        let feed = world.broker.feed(TOPIC, 0).await;
        world.shows(&subscriber, "state", "expired").await;
        world.renew(&subscriber, TOPIC, &[]).await;
        subscriber.receives_numbers(0..feed.stop().await).await;
    }
);
