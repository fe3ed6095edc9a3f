//! `hub.renew=auto`.

use super::*;

const AUTO: Pairs = &[("hub.renew", "auto"), ("hub.lease_seconds", "3")];

async fn has_challenges(subscriber: &Subscriber, count: usize) {
    until(&format!("{count} challenges have come"), async || {
        subscriber.gets().len() >= count
    })
    .await;
}

on_both_stores!(
    async fn the_hub_renews_through_an_outage_and_a_restart(world: World) {
        world.set(&[("HUB_MIN_LEASE_SECONDS", "1"), ("STA_BACKFILL", "false")]);
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, AUTO).await;
        has_challenges(&subscriber, 3).await;
        let renewal = &subscriber.gets()[2];
        assert_eq!(renewal.parameter("hub.mode"), "subscribe");
        assert_eq!(renewal.parameter("hub.lease_seconds"), "3");

        subscriber.on_get(|_| Answer::status(503));
        world.shows(&subscriber, "state", "expired").await;
        world.broker.publish(TOPIC, numbered(0..2)).await;
        subscriber.on_get(|get| Answer::status(200).body(get.parameter("hub.challenge")));
        subscriber.receives_numbers(0..2).await;

        hub.stop().await;
        let _hub = world.start().await;
        has_challenges(&subscriber, subscriber.gets().len() + 2).await;
        world.broker.publish(TOPIC, numbered(2..3)).await;
        subscriber.receives_numbers(0..3).await;
        assert_eq!(world.record(&subscriber).await["id"], 1);
    }
);

#[tokio::test]
async fn one_that_cannot_be_renewed_is_denied_with_the_reason() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_MIN_LEASE_SECONDS", "1"), ("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    let declining = world.subscribe(TOPIC, AUTO).await;
    declining.on_get(|_| Answer::status(404));
    let reason = declining.is_denied().await;
    assert_mentions(&reason, "could not be renewed");
    assert_mentions(&reason, "404");

    let withdrawn = world.subscribe(TOPIC, AUTO).await;
    world.publisher.on_get(|_| Answer::status(404));
    assert_mentions(withdrawn.is_denied().await, "publisher");
    world.lists(0, "/ops/subscriptions").await;
}

#[tokio::test]
async fn a_renewal_neither_resumes_a_paused_subscription_nor_outlives_a_plain_one() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_MIN_LEASE_SECONDS", "1"), ("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, AUTO).await;
    world.act(&subscriber, "pause", None).await;
    has_challenges(&subscriber, subscriber.gets().len() + 2).await;
    assert_eq!(
        fields(
            &world.record(&subscriber).await,
            &["state", "renewed_by_hub"]
        ),
        json!(["paused", true])
    );

    world.act(&subscriber, "resume", None).await;
    world
        .renew(&subscriber, TOPIC, &[("hub.lease_seconds", "2")])
        .await;
    world.lists(0, "/ops/subscriptions?state=active").await;
    world.lists(0, "/ops/subscriptions?state=updated").await;
}

#[tokio::test]
async fn a_renewal_by_the_hub_counts_as_made_with_the_token() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_MIN_LEASE_SECONDS", "1"), ("STA_BACKFILL", "false")]);
    world.close();
    let mut hub = world.start().await;
    let insider = world
        .subscribe(TOPIC, &[AUTO, &[("hub.token", SUBSCRIBE_TOKEN)]].concat())
        .await;
    has_challenges(&insider, 3).await;
    assert_eq!(insider.gets()[2].parameter("hub.mode"), "subscribe");
    hub.stop().await;
    world.set(&[("HUB_SUBSCRIBE_TOKEN", "another")]);
    let _hub = world.start().await;
    assert_mentions(insider.is_denied().await, "needs a token");
}
