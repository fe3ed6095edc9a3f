//! The hub is killed or stopped, and requests outlast that and a publisher's outage.

use crate::support::proxy::{Mode, Proxy};
use crate::support::*;

on_both_stores!(
    async fn a_killed_hub_loses_nothing(world: World) {
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        let mut next = 0;
        for _ in 0..3 {
            world
                .broker
                .publish(TOPIC, numbered(next..next + 300))
                .await;
            let feed = world.broker.feed(TOPIC, next + 300).await;
            subscriber.receives(subscriber.accepted().len() + 20).await;
            hub.kill();
            hub = world.start().await;
            next = feed.stop().await;
        }
        subscriber.receives_numbers(0..next).await;
    }

    async fn a_clean_stop_under_load_repeats_no_delivery(world: World) {
        let mut hub = world.start().await;
        let ordered = world.subscribe(TOPIC, &[]).await;
        let parallel = world.subscribe(TOPIC, &[("hub.max_in_flight", "8")]).await;
        let batched = world.subscribe(TOPIC, &[("hub.batch_size", "10")]).await;
        let mut next = 0;
        for _ in 0..3 {
            let delivered = ordered.accepted().len();
            world
                .broker
                .publish(TOPIC, numbered(next..next + 400))
                .await;
            let feed = world.broker.feed(TOPIC, next + 400).await;
            ordered.receives(delivered + 20).await;
            hub.stop().await;
            hub = world.start().await;
            next = feed.stop().await;
        }
        ordered.receives_numbers(0..next).await;
        for subscriber in [ordered, parallel, batched] {
            until("every event arrives", async || {
                subscriber.numbers().len() as u64 == next
            })
            .await;
            assert_eq!(
                subscriber
                    .posts()
                    .iter()
                    .flat_map(|post| post.numbers())
                    .count() as u64,
                next
            );
        }
        assert_eq!(world.events().await, next);
    }

    async fn an_accepted_request_survives_a_kill(world: World) {
        let mut hub = world.start().await;
        let subscriber = Subscriber::new().await;
        let gate = subscriber.hold_challenges();
        let accepted = world
            .ask("subscribe", &subscriber, TOPIC, &[("hub.secret", "kept")])
            .await;
        until("the challenge is under way", async || {
            !subscriber.gets().is_empty()
        })
        .await;
        hub.kill();
        gate.cancel();
        let _hub = world.start().await;
        assert_eq!(world.outcome_of(&accepted).await["status"], "verified");
        world.broker.publish(TOPIC, numbered(0..1)).await;
        assert!(subscriber.receives(1).await[0].is_signed_with("kept"));
    }
);

#[tokio::test]
async fn a_publisher_that_is_briefly_down_means_a_retry() {
    let mut world = World::new(Store::Sqlite).await;
    let proxy = Proxy::to(world.publisher.port).await;
    world.set(&[(
        "PUBLISHER_URL",
        &format!("http://127.0.0.1:{}/sta", proxy.port),
    )]);
    world.set(&[("HUB_PUBLIC_TOPICS", &world.topic(""))]);
    let _hub = world.start().await;
    proxy.set(Mode::Cut);
    world.publisher.on_get(|_| Answer::status(503));
    let subscriber = Subscriber::new().await;
    let accepted = world.ask("subscribe", &subscriber, TOPIC, &[]).await;
    let says = async |text: &str| {
        world.status_of(&accepted).await["reason"]
            .to_string()
            .contains(text)
    };
    until("the status blames the connection", async || {
        says("retrying: the publisher cannot be reached").await
    })
    .await;
    proxy.set(Mode::Pass);
    until("the status blames the 503", async || {
        says("retrying: the publisher answered 503").await
    })
    .await;
    world.offer_every_topic(&world.publisher);
    assert_eq!(world.outcome_of(&accepted).await["status"], "verified");
    let gets = subscriber.gets();
    let modes: Vec<_> = gets.iter().map(|get| get.parameter("hub.mode")).collect();
    assert_eq!(modes, ["subscribe"]);
}

#[tokio::test]
async fn a_publisher_that_stays_down_means_a_denial_with_the_reason() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_VERIFY_FOR", "2s")]);
    let _hub = world.start().await;
    world.publisher.on_get(|_| Answer::status(503));
    let reason = world.denial(TOPIC, &[]).await;
    assert!(
        reason.contains("503") && reason.contains("the hub tried for 2s"),
        "{reason}"
    );
    assert!(world.publisher.gets().len() > 1);
}
