//! A history while its callback, its publisher or the hub fails.

use super::site::*;
use crate::support::checks::assert_mentions;
use crate::support::frost::Options;
use crate::support::*;

on_both_stores!(
    async fn a_history_goes_on_after_a_crash_with_the_same_ids(world: World) {
        let site = Site::new(&mut world, Options::with_pages_of(4));
        let stored = site.observe_minutes(0..10);
        let mut hub = world.start().await;
        let subscriber = Subscriber::new().await;
        subscriber.on_post(|post| {
            let is_early = post.json()[0]["result"].as_u64().unwrap() < 6;
            Answer::status(if is_early { 200 } else { 503 })
        });
        let in_batches = [EVERYTHING, ("hub.batch_size", "3")];
        world.renew(&subscriber, ALL, &in_batches).await;
        world.shows(&subscriber, "state", "inactive").await;
        assert_eq!(
            world.record(&subscriber).await["history"]["observations"],
            6
        );
        hub.kill();
        let refused = subscriber.posts()[2].clone();

        site.frost.delete(&stored[0]);
        subscriber.answer(200);
        let _hub = world.start().await;
        site.observe_live(10, ALL).await;
        gets(&subscriber, 0..=10).await;
        let retried = &subscriber.accepted()[2];
        assert_eq!(retried.header("webhook-id"), refused.header("webhook-id"));
        assert_eq!(retried.body, refused.body);
    }

    async fn an_observation_that_the_callback_refuses_is_set_aside(world: World) {
        let site = Site::new(&mut world, Options::with_pages_of(2));
        site.observe_minutes(0..6);
        let _hub = world.start().await;
        let subscriber = Subscriber::new().await;
        subscriber.on_post(|post| {
            let is_poison = post.json()["result"] == 1;
            Answer::status(if is_poison { 422 } else { 200 })
        });
        world.renew(&subscriber, ALL, &[EVERYTHING]).await;
        site.observe_live(6, ALL).await;
        gets(&subscriber, [0, 2, 3, 4, 5, 6]).await;
        world.shows(&subscriber, "set_aside", 1).await;

        subscriber.answer(200);
        world.act(&subscriber, "set-aside/retry", None).await;
        gets(&subscriber, [0, 2, 3, 4, 5, 6, 1]).await;
        assert_eq!(subscriber.accepted()[6].header("x-hub-history"), "true");
    }
);

#[tokio::test]
async fn live_events_wait_for_a_history_whose_publisher_fails() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::with_pages_of(3));
    site.observe_minutes(0..20);
    let _hub = world.start().await;
    site.frost.fail(LATER_PAGE, 404);
    let subscriber = Subscriber::new().await;
    let several_at_once = [EVERYTHING, ("hub.max_in_flight", "4")];
    let request = world
        .ask("subscribe", &subscriber, ALL, &several_at_once)
        .await;
    until("the status says why it waits", async || {
        let status = world.status_of(&request).await;
        status["diagnosis"].to_string().contains("404")
    })
    .await;
    site.observe_live(20, ALL).await;
    world.shows(&subscriber, "lag", 1).await;
    world
        .act(&subscriber, "replay", Some(json!({"since": 0})))
        .await;
    assert_eq!(subscriber.receives(3).await.len(), 3);

    site.frost.recover();
    let mut results = results(&subscriber.receives(21).await);
    results[..20].sort_unstable();
    assert_eq!(results, (0..=20).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_publisher_that_keeps_refusing_ends_the_subscription_with_its_reason() {
    let mut world = World::new(Store::Sqlite).await;
    let site = Site::new(&mut world, Options::with_pages_of(3));
    site.observe_minutes(0..5);
    world.set(&[("HUB_VERIFY_FOR", "2s")]);
    let _hub = world.start().await;
    site.frost.fail(LATER_PAGE, 403);
    let subscriber = world.subscribe(ALL, &[EVERYTHING]).await;
    until("it is told", async || subscriber.gets().len() == 2).await;
    let reason = subscriber.gets()[1].parameter("hub.reason");
    assert_mentions(&reason, "the history cannot be read");
    assert_mentions(&reason, "403");
}
