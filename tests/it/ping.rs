//! Classic WebSub publishers, and what the websub.rocks hub tests 100 to 106 ask.

use tokio_util::sync::CancellationToken;

use crate::support::checks::assert_mentions;
use crate::support::process::Process;
use crate::support::*;

const HTML: &str = "text/html; charset=UTF-8";

async fn start(world: &mut World, content: &str) -> Process {
    world.set(&[
        ("STA_KIND", "ping"),
        ("STA_MQTT_URL", ""),
        ("STA_PING_INTERVAL", "50ms"),
        ("STA_CONTENT", content),
    ]);
    world.start().await
}

async fn any_content() -> (World, Process) {
    let mut world = World::new(Store::Sqlite).await;
    let hub = start(&mut world, "any").await;
    (world, hub)
}

async fn ping(world: &World) {
    let reply = world
        .post_form(&[("hub.mode", "publish"), ("hub.topic", &world.topic("feed"))])
        .await;
    assert_eq!(reply.status, 202, "{reply:?}");
}

/// Changes the feed, pings, and waits until the hub has dealt with it.
async fn publish(world: &World, content_type: &'static str, body: &str) {
    let body = body.to_owned();
    world.publisher.on_get(move |_| {
        Answer::status(200)
            .header("content-type", content_type)
            .body(body.clone())
    });
    ping(world).await;
    world.holds(0, "hub_topics WHERE pings > 0").await;
}

async fn is_distributed(
    world: &World,
    subscriber: &Subscriber,
    content_type: &'static str,
    body: &str,
) {
    publish(world, content_type, body).await;
    let post = &subscriber.receives(1).await[0];
    assert_eq!(
        (post.header("content-type"), &post.body[..]),
        (content_type, body.as_bytes())
    );
    assert_eq!(
        post.header("link"),
        format!(
            "<{}>; rel=\"self\", <{}>; rel=\"hub\"",
            world.topic("feed"),
            world.hub_url
        )
    );
}

#[tokio::test]
async fn rocks_100_a_typical_subscriber_is_verified_and_gets_the_content_unsigned() {
    let (world, _hub) = any_content().await;
    let subscriber = world.subscribe("feed", &[]).await;
    let challenge = &subscriber.gets()[0];
    assert_eq!(
        ["hub.mode", "hub.topic"].map(|name| challenge.parameter(name)),
        ["subscribe", &world.topic("feed")]
    );
    assert!(
        challenge
            .parameter("hub.lease_seconds")
            .parse::<u64>()
            .unwrap()
            > 0
    );
    is_distributed(&world, &subscriber, HTML, "<p>One</p>").await;
    assert_eq!(subscriber.posts()[0].header("x-hub-signature"), "");
}

#[tokio::test]
async fn rocks_101_a_subscriber_with_a_secret_gets_a_signature() {
    let (world, _hub) = any_content().await;
    let subscriber = world.subscribe("feed", &[("hub.secret", "s3cret")]).await;
    is_distributed(&world, &subscriber, HTML, "<p>One</p>").await;
    assert!(subscriber.posts()[0].is_signed_with("s3cret"));
}

#[tokio::test]
async fn rocks_102_extra_parameters_are_ignored() {
    let (world, _hub) = any_content().await;
    let subscriber = world
        .subscribe("feed", &[("foo", "bar"), ("hub.foo", "hub.bar")])
        .await;
    assert!(!subscriber.gets()[0].target.contains("foo"));
    is_distributed(&world, &subscriber, HTML, "<p>One</p>").await;
}

#[tokio::test]
async fn rocks_103_subscribing_again_brings_each_update_once() {
    let (world, _hub) = any_content().await;
    let subscriber = world.subscribe("feed", &[]).await;
    world.renew(&subscriber, "feed", &[]).await;
    for event in numbered(0..2) {
        publish(&world, HTML, &event).await;
    }
    subscriber.receives_numbers(0..2).await;
    assert_eq!(
        (
            subscriber.gets().len(),
            subscriber.posts().len(),
            world.count("hub_subscriptions").await
        ),
        (2, 2, 1)
    );
}

#[tokio::test]
async fn rocks_104_unsubscribing_is_verified_and_ends_the_updates() {
    let (world, _hub) = any_content().await;
    let leaving = world.subscribe("feed", &[]).await;
    let witness = world.subscribe("feed", &[]).await;
    assert_eq!(
        world.settle("unsubscribe", &leaving, "feed", &[]).await["status"],
        "verified"
    );
    assert_eq!(leaving.gets()[1].parameter("hub.mode"), "unsubscribe");
    is_distributed(&world, &witness, HTML, "<p>One</p>").await;
    assert!(leaving.posts().is_empty());
}

#[tokio::test]
async fn rocks_105_plain_text_arrives_as_it_is() {
    let (world, _hub) = any_content().await;
    is_distributed(
        &world,
        &world.subscribe("feed", &[]).await,
        "text/plain",
        "One\r\nTwö\n",
    )
    .await;
}

#[tokio::test]
async fn rocks_106_json_arrives_as_it_is_and_by_default_nothing_else_does() {
    let mut world = World::new(Store::Sqlite).await;
    let _hub = start(&mut world, "").await;
    let subscriber = world.subscribe("feed", &[]).await;
    publish(&world, "application/json", "not JSON").await;
    is_distributed(
        &world,
        &subscriber,
        "application/feed+json;charset=utf-8",
        "{ \"items\": [1.10] }\n",
    )
    .await;
    assert_eq!(
        world
            .metric("websub_events_rejected_total{reason=\"not_json\"")
            .await,
        1.0
    );
}

on_both_stores!(
    async fn unchanged_content_is_not_distributed_again_even_after_a_restart(world: World) {
        let mut hub = start(&mut world, "").await;
        world.subscribe("feed", &[]).await;
        for (body, events) in [("1", 1), ("1", 1), ("2", 2), ("1", 3)] {
            publish(&world, "application/json", body).await;
            assert_eq!(world.events().await, events);
        }
        hub.stop().await;
        let _hub = world.start().await;
        publish(&world, "application/json", "1").await;
        assert_eq!(world.events().await, 3);
    }

    async fn pings_during_a_fetch_share_the_next_one(world: World) {
        let _hub = start(&mut world, "").await;
        let subscriber = world.subscribe("feed", &[]).await;
        let gate = CancellationToken::new();
        let before = world.publisher.gets().len();
        let held = gate.clone();
        let mut events = numbered(0..30).into_iter();
        world.publisher.on_get(move |_| {
            Answer::status(200)
                .body(events.next().unwrap())
                .after(&held)
        });
        ping(&world).await;
        until("the fetch begins", async || {
            world.publisher.gets().len() > before
        })
        .await;
        for _ in 0..20 {
            ping(&world).await;
        }
        gate.cancel();
        subscriber.receives_numbers(0..2).await;
        world.holds(0, "hub_topics WHERE pings > 0").await;
        assert_eq!(world.publisher.gets().len(), before + 2);
    }
);

#[tokio::test]
async fn only_a_subscribed_topic_under_the_root_is_fetched() {
    let (world, _hub) = any_content().await;
    let subscriber = world.subscribe("feed", &[]).await;
    let origin = world.publisher.origin();
    for (url, status) in [
        (format!("{origin}/private"), 400),
        (format!("{origin}/sta-private/feed"), 400),
        (format!("{origin}/sta/%2e%2e/private"), 400),
        (world.hosted("/db"), 400),
        (world.topic("unwanted"), 202),
    ] {
        assert_eq!(
            world
                .post_form(&[("hub.mode", "publish"), ("hub.url", &url)])
                .await
                .status,
            status,
            "{url}"
        );
    }
    assert_mentions(
        world.post_form(&[("hub.mode", "publish")]).await.text,
        "hub.url or hub.topic is required",
    );
    world
        .publisher
        .on_get(|_| Answer::status(302).header("location", "/private"));
    ping(&world).await;
    world
        .holds(1, "hub_incidents WHERE detail LIKE '%302%'")
        .await;
    is_distributed(&world, &subscriber, HTML, "<p>One</p>").await;
    assert!(
        world
            .publisher
            .gets()
            .iter()
            .all(|get| get.target == "/sta/feed")
    );
}

#[tokio::test]
async fn content_that_is_too_large_is_rejected() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_MAX_CONTENT_SIZE", "1000")]);
    let _hub = start(&mut world, "any").await;
    let subscriber = world.subscribe("feed", &[]).await;
    publish(&world, HTML, &"x".repeat(1001)).await;
    is_distributed(&world, &subscriber, HTML, &"x".repeat(1000)).await;
    assert_eq!(
        world
            .metric("websub_events_rejected_total{reason=\"too_large\"")
            .await,
        1.0
    );
}
