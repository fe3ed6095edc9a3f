//! Callbacks that hang, reset, drip, cannot be found, or ask for a pause.

use std::time::{Duration, SystemTime};

use crate::support::proxy::{Mode, Trap};
use crate::support::*;

async fn fails_with(world: &World, subscriber: &Subscriber, text: &str) {
    let error = async || world.record(subscriber).await["last_error"].to_string();
    until(&format!("the last error says {text}"), async || {
        error().await.contains(text)
    })
    .await;
}

#[tokio::test]
async fn callbacks_that_hang_hold_up_no_other() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("CALLBACK_TIMEOUT", "1h")]);
    let _hub = world.start().await;
    let hanging = Subscriber::new().await;
    let gate = tokio_util::sync::CancellationToken::new();
    let held = gate.clone();
    hanging.on_post(move |_| Answer::status(200).after(&held));
    for index in 0..20 {
        world
            .renew(&hanging.at(format!("{}/{index}", hanging.url)), TOPIC, &[])
            .await;
    }
    let healthy = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..50)).await;
    healthy.receives_numbers(0..50).await;
    until("each has one POST open", async || {
        hanging.posts().len() == 20
    })
    .await;
    gate.cancel();
    assert_eq!(
        (hanging.receives(1000).await.len(), healthy.posts().len()),
        (1000, 50)
    );
}

#[tokio::test]
async fn a_callback_that_hangs_resets_drips_or_babbles_is_retried_and_loses_nothing() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("CALLBACK_TIMEOUT", "2s")]);
    let _hub = world.start().await;
    let mut broken = Vec::new();
    for (trap, error) in [
        (None, "did not answer within 2s"),
        (Some(Trap::Reset), "closed the connection"),
        (Some(Trap::HangUp), "closed the connection"),
        (
            Some(Trap::Drip(b"HTTP/1.1 200 OK\r\nslow: ")),
            "did not answer within 2s",
        ),
        (
            Some(Trap::Repeat(b"HTTP/1.1 100 Continue\r\n\r\n")),
            "did not answer in HTTP",
        ),
        (
            Some(Trap::Flood(b"HTTP/1.1 200 OK\r\nendless: ")),
            "did not answer in HTTP",
        ),
        (
            Some(Trap::Answer(b"220 ready\r\n\r\n")),
            "did not answer in HTTP",
        ),
    ] {
        let (subscriber, proxy) = Subscriber::new().await.behind_proxy().await;
        world.renew(&subscriber, TOPIC, &[]).await;
        match trap {
            Some(trap) => proxy.trap(b"POST ", trap),
            None => proxy.set(Mode::Stall),
        }
        broken.push((subscriber, proxy, error));
    }
    let healthy = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..20)).await;
    healthy.receives_numbers(0..20).await;
    for (subscriber, proxy, error) in &broken {
        fails_with(&world, subscriber, error).await;
        proxy.clear_trap();
        proxy.set(Mode::Pass);
    }
    for (subscriber, ..) in &broken {
        subscriber.receives_numbers(0..20).await;
    }
    assert_eq!(healthy.posts().len(), 20);
}

#[tokio::test]
async fn a_connection_carries_no_header_from_one_exchange_into_the_next() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world
        .subscribe(TOPIC, &[("hub.api_key", "first-key")])
        .await;
    world.renew(&subscriber, "v1.1/Things", &[]).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    subscriber.receives(1).await;
    world.broker.publish("v1.1/Things", numbered(1..2)).await;
    let posts = subscriber.receives(2).await;
    let keys: Vec<_> = posts.iter().map(|post| post.header("api-key")).collect();
    assert_eq!(keys, ["first-key", ""]);
    // The subscriber's replies have this one.
    assert_eq!(posts[1].header("date"), "");
}

#[tokio::test]
async fn a_2xx_counts_although_its_body_drips_for_ever() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let (subscriber, proxy) = Subscriber::new().await.behind_proxy().await;
    world.renew(&subscriber, TOPIC, &[]).await;
    proxy.trap(
        b"POST ",
        Trap::Drip(b"HTTP/1.1 200 OK\r\ncontent-length: 10000\r\n\r\n"),
    );
    world.broker.publish(TOPIC, numbered(0..3)).await;
    world.shows(&subscriber, "cursor", 3).await;
    assert_eq!(world.record(&subscriber).await["last_error"], Value::Null);
}

#[tokio::test]
async fn a_name_that_does_not_resolve_fails_a_challenge_and_delays_a_delivery() {
    let world = World::new(Store::Sqlite).await;
    let mut hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    // No DNS query can hold a label this long, so the resolver gives up without asking anyone.
    let lost = subscriber.at(subscriber
        .url
        .replace("127.0.0.1", &format!("{}.invalid", "x".repeat(64))));
    let outcome = world.settle("subscribe", &lost, TOPIC, &[]).await;
    assert!(
        outcome["status"] == "failed" && outcome["reason"].to_string().contains("does not resolve"),
        "{outcome}"
    );

    hub.stop().await;
    world
        .query(&format!(
            "UPDATE hub_subscriptions SET callback = '{}'",
            lost.url
        ))
        .await;
    hub = world.start().await;
    world.broker.publish(TOPIC, numbered(0..5)).await;
    fails_with(&world, &lost, "does not resolve").await;

    hub.stop().await;
    world
        .query(&format!(
            "UPDATE hub_subscriptions SET callback = '{}'",
            subscriber.url
        ))
        .await;
    let _hub = world.start().await;
    subscriber.receives_numbers(0..5).await;
}

/// Answers the first POST with a Retry-After.
async fn asking_for_a_pause(world: &World, status: u16, value: fn() -> String) -> Subscriber {
    let subscriber = world.subscribe(TOPIC, &[]).await;
    let mut first = Some(status);
    subscriber.on_post(move |_| match first.take() {
        Some(status) => Answer::status(status).header("retry-after", value()),
        None => Answer::status(200),
    });
    subscriber
}

async fn pause_of(subscriber: &Subscriber) -> Duration {
    subscriber.receives_numbers(0..2).await;
    let posts = subscriber.posts();
    posts[1].at - posts[0].at
}

#[tokio::test]
async fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let seconds = asking_for_a_pause(&world, 429, || "2".into()).await;
    let date = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    let date = asking_for_a_pause(&world, 503, date).await;
    world.broker.publish(TOPIC, numbered(0..2)).await;
    assert!(pause_of(&seconds).await >= Duration::from_secs(2));
    assert!(pause_of(&date).await >= Duration::from_secs(2));
}

#[tokio::test]
async fn retry_after_is_capped() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_MAX_RETRY_AFTER", "1s")]);
    let _hub = world.start().await;
    let subscriber = asking_for_a_pause(&world, 503, || u64::MAX.to_string()).await;
    world.broker.publish(TOPIC, numbered(0..2)).await;
    assert!(pause_of(&subscriber).await >= Duration::from_secs(1));
}
