//! A diagnosis does not say that all is well when it is not, and an action says what it did.

use http::Method;

use crate::support::checks::{assert_mentions, column};
use crate::support::*;

/// Waits for a concern, and returns the record that has it.
async fn has_concern(world: &World, subscriber: &Subscriber, concern: &str) -> Value {
    until(&format!("a concern is {concern}"), async || {
        let record = world.record(subscriber).await;
        record["concerns"]
            .as_array()
            .unwrap()
            .contains(&json!(concern))
    })
    .await;
    world.record(subscriber).await
}

on_both_stores!(
    async fn a_discarded_event_is_a_loss_until_it_is_marked_as_seen(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.set_aside(&subscriber, TOPIC, "7").await;
        let record = has_concern(&world, &subscriber, "set_aside").await;
        assert_eq!(record["health"], "warning");

        let set_aside = format!("{}/set-aside", world.path_of(&subscriber).await);
        assert_eq!(
            world.ops(Method::GET, &set_aside, None).await.json()["total"],
            1
        );
        let event = format!("{set_aside}/1");
        assert_eq!(world.ops(Method::GET, &event, None).await.text, "7");
        let retried = world.act(&subscriber, "set-aside/1/retry", None).await;
        assert_mentions(&retried.text, "1 failed again (the callback answered 422");
        assert_eq!(world.ops(Method::DELETE, &event, None).await.status, 200);
        has_concern(&world, &subscriber, "lost").await;

        let as_of_long_ago = "acknowledge?through=2020-01-01T00:00:00Z";
        assert_eq!(
            world.act(&subscriber, as_of_long_ago, None).await.status,
            200
        );
        assert_eq!(world.record(&subscriber).await["health"], "warning");
        world.act(&subscriber, "acknowledge", None).await;
        let record = world.record(&subscriber).await;
        assert_ne!(record["health"], "warning");
        assert_mentions(&record["diagnosis"], "Some were lost");
    }

    async fn discarded_events_are_no_loss_once_replays_have_delivered_all_of_them(world: World) {
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.set_aside(&subscriber, TOPIC, "7").await;
        world.broker.publish(TOPIC, ["7", "8"]).await;
        world.shows(&subscriber, "set_aside", 2).await;
        world.shows(&subscriber, "lag", 0).await;
        let set_aside = format!("{}/set-aside", world.path_of(&subscriber).await);
        world.ops(Method::DELETE, &set_aside, None).await;
        hub.stop().await;
        let _hub = world.start().await;

        subscriber.on_post(|_| Answer::status(200));
        let replay = |after: i64| world.act(&subscriber, "replay", Some(json!({"since": after})));
        replay(2).await;
        world.holds(1, "hub_discarded").await;
        has_concern(&world, &subscriber, "lost").await;

        replay(0).await;
        world.shows(&subscriber, "lag", 0).await;
        world.holds(0, "hub_discarded").await;
        let record = world.record(&subscriber).await;
        assert!(!record.to_string().contains("lost"), "{record}");
        let incident = &world.lists(1, "/ops/incidents?kind=gap").await[0];
        assert_mentions(&incident["detail"], "closed, since a replay");
    }

    async fn rejected_events_are_not_taken_for_silence(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, ["not JSON"]).await;
        let record = has_concern(&world, &subscriber, "rejected").await;
        assert!(!record["diagnosis"].to_string().contains("sent nothing"));
    }

    async fn a_paused_subscription_hears_of_what_retention_takes(world: World) {
        world.set(&[("HUB_RETENTION_AGE", "1s")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        world.act(&subscriber, "pause", None).await;
        world.broker.publish(TOPIC, numbered(0..3)).await;
        has_concern(&world, &subscriber, "lost").await;
        world.lists(1, "/ops/incidents?kind=gap").await;
    }

    async fn lag_leaves_out_what_a_filter_excludes_and_lists_sort_by_it(world: World) {
        let _hub = world.start().await;
        let filtered = world
            .subscribe(&world.filtered(TOPIC, "gt(n,6)").await, &[])
            .await;
        let whole = world.subscribe(TOPIC, &[]).await;
        world.subscribe("quiet", &[]).await;
        for subscriber in [&filtered, &whole] {
            world.act(subscriber, "pause", None).await;
        }
        world.broker.publish(TOPIC, numbered(0..10)).await;
        until("both are listed by lag", async || {
            let listed = world
                .items("/ops/subscriptions?attention=true&sort=lag")
                .await;
            column(&listed, "lag") == json!([10, 3])
        })
        .await;
    }

    async fn a_removed_subscriber_that_is_away_is_told_later(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        subscriber.on_get(|_| Answer::status(503));
        let removed = world.act(&subscriber, "remove", None).await;
        assert_mentions(&removed.text, "could not be told");
        let tries = subscriber.gets().len();
        subscriber.on_get(|_| Answer::status(200));
        until("it is tried again", async || {
            subscriber.gets().len() > tries
        })
        .await;
        assert_eq!(subscriber.gets()[tries].parameter("hub.mode"), "denied");
    }
);

#[tokio::test]
async fn a_hanging_callback_is_stuck_and_a_failing_one_has_its_times() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let hanging = world.subscribe(TOPIC, &[]).await;
    let never = tokio_util::sync::CancellationToken::new();
    hanging.on_post(move |_| Answer::status(200).after(&never));
    let failing = world.subscribe(TOPIC, &[]).await;
    failing.answer(500);
    world.broker.publish(TOPIC, numbered(0..1)).await;
    assert_eq!(
        has_concern(&world, &hanging, "stuck").await["health"],
        "failing"
    );

    let record = has_concern(&world, &failing, "retrying").await;
    let time = |name: &str| {
        record[name]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    assert!(time("last_error_at") < time("next_attempt_at"), "{record}");
    assert!(time("next_attempt_at") < time("gives_up_at"), "{record}");
}

#[tokio::test]
async fn an_unsubscribe_says_that_it_matched_nothing() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let outcome = world
        .settle("unsubscribe", &Subscriber::new().await, TOPIC, &[])
        .await;
    assert_mentions(outcome, "nothing was ended");
}

#[tokio::test]
async fn the_command_line_counts_a_replay_from_a_span_or_a_local_time() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("TZ", "JST-9")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..2)).await;
    subscriber.receives(2).await;
    world.shows(&subscriber, "lag", 0).await;
    let an_hour_ago = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(9 - 1);
    let local = an_hour_ago.strftime("%Y-%m-%d %H:%M").to_string();
    for (since, events) in [("2h", 2), (local.as_str(), 2), ("1134", 0)] {
        let replay = [
            "subscriptions",
            "replay",
            "1",
            "--dry-run",
            "--since",
            since,
        ];
        assert_eq!(
            world.run_json(0, &replay).await["events"],
            events,
            "{since}"
        );
    }
    assert_eq!(subscriber.numbers(), [0, 1]);
}
