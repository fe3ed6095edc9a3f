//! SIGHUP.

use crate::support::checks::assert_mentions;
use crate::support::process::Process;
use crate::support::*;

const RELOADED: &str = "reloaded the settings";
const SPAN_OF_DEBUG_LEVEL: &str = "verification{";
const REFUSED: &str = "the old settings stay";

async fn reload(world: &World, hub: &Process, dotenv: &str, outcome: &str) {
    let times = || world.log().matches(outcome).count();
    let before = times();
    world.write(".env", dotenv);
    hub.signal("HUP");
    until(outcome, async || times() > before).await;
}

async fn status_with(world: &World, token: &str) -> u16 {
    let subscriber = Subscriber::new().await;
    world
        .ask("subscribe", &subscriber, "other", &[("hub.token", token)])
        .await
        .status
}

on_both_stores!(
    async fn a_reload_changes_tokens_and_neither_loses_nor_repeats_an_event(world: World) {
        world.write(".env", "HUB_SUBSCRIBE_TOKEN=the-first-token-of-two");
        let mut hub = world.start().await;
        let key = world.key("lasting", json!({})).await;
        let subscriber = world.subscribe(TOPIC, &[key.field()]).await;
        let with_token = world
            .subscribe(TOPIC, &[("hub.token", "the-first-token-of-two")])
            .await;
        let feed = world.broker.feed(TOPIC, 0).await;
        subscriber.receives(3).await;

        reload(
            &world,
            &hub,
            "HUB_SUBSCRIBE_TOKEN=the-second-token-of-two",
            RELOADED,
        )
        .await;
        assert_mentions(with_token.is_denied().await, "needs a token");
        assert_eq!(status_with(&world, "the-first-token-of-two").await, 401);
        assert_eq!(status_with(&world, "the-second-token-of-two").await, 202);

        for wrong in [
            "HUB_RETRY_FOR=soon",
            "CALLBACK_CA_FILE=missing.pem",
            "HUB_X=\"open",
        ] {
            reload(&world, &hub, wrong, REFUSED).await;
            assert_eq!(status_with(&world, "").await, 401);
        }
        assert_mentions(world.log(), "HUB_RETRY_FOR");

        let published = feed.stop().await;
        subscriber.receives_numbers(0..published).await;
        assert_eq!(subscriber.accepted().len() as u64, published);
        hub.stop().await;
    }
);

#[tokio::test]
async fn a_reload_adds_a_publisher_and_changes_the_log_level() {
    let world = World::new(Store::Sqlite).await;
    let hub = world.start().await;
    let root = format!("{}/second", world.publisher.origin());
    let broker = world.broker.url();
    world.write(
        "settings.toml",
        format!("[[publishers]]\nname = 'second'\nroot_url = '{root}'\nmqtt_url = '{broker}'\ndiscovery = 'none'"),
    );
    world.subscribe(TOPIC, &[]).await;
    assert!(!world.log().contains(SPAN_OF_DEBUG_LEVEL));
    reload(
        &world,
        &hub,
        "HUB_CONFIG=settings.toml\nHUB_LOG_LEVEL=debug",
        RELOADED,
    )
    .await;

    let subscriber = world.subscribe(&format!("{root}/lamps"), &[]).await;
    world.broker.publish("lamps", numbered(0..2)).await;
    subscriber.receives_numbers(0..2).await;
    assert_mentions(world.log(), SPAN_OF_DEBUG_LEVEL);
}

#[tokio::test]
async fn no_reload_opens_a_closed_hub() {
    let world = World::new(Store::Sqlite).await;
    world.write(".env", "HUB_SUBSCRIBE_TOKEN=the-token");
    let hub = world.start().await;
    for opening in ["HUB_SUBSCRIBE_TOKEN=", "HUB_SUBSCRIBER_TOKEN=the-token", ""] {
        reload(&world, &hub, opening, REFUSED).await;
        assert_eq!(status_with(&world, "").await, 401, "{opening}");
    }
    assert_mentions(world.log(), "opening it takes a restart");
    reload(&world, &hub, "HUB_SUBSCRIBE_TOKEN=another", RELOADED).await;
    assert_eq!(status_with(&world, "another").await, 202);
}
