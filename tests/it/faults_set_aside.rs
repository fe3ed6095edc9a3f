//! An event that a callback can never take is set aside. A callback that is broken loses nothing.

use tokio_util::sync::CancellationToken;

use crate::support::*;

/// Answers any POST that holds one of these events.
fn choke_on(subscriber: &Subscriber, poison: &'static [u64], answer: Answer) {
    subscriber.on_post(move |post| {
        if post.numbers().iter().any(|n| poison.contains(n)) {
            answer.clone()
        } else {
            Answer::status(200)
        }
    });
}

fn attempts(subscriber: &Subscriber) -> Vec<u64> {
    subscriber
        .posts()
        .iter()
        .flat_map(|post| post.numbers())
        .collect()
}

on_both_stores!(
    async fn a_refused_event_is_set_aside_once_the_next_is_accepted(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        choke_on(&subscriber, &[1], Answer::status(422));
        world.broker.publish(TOPIC, numbered(0..4)).await;
        subscriber.receives_numbers([0, 2, 3]).await;
        assert_eq!(attempts(&subscriber), [0, 1, 1, 1, 2, 1, 3]);
        world.shows(&subscriber, "lag", 0).await;
        let record = world.record(&subscriber).await;
        assert_eq!(
            (&record["set_aside"], &record["state"]),
            (&json!(1), &json!("active"))
        );
        assert_eq!(world.metric("websub_events_set_aside_total").await, 1.0);
        let payload = world.bytes(&world.logged_after(1).await[0].payload);
        let same = format!("hub_set_aside WHERE position = 2 AND payload = {payload}");
        world.holds(1, &same).await;
        world
            .holds(1, "hub_incidents WHERE kind = 'set_aside'")
            .await;
    }

    async fn no_more_than_the_cap_is_set_aside_and_the_rest_is_kept(world: World) {
        world.set(&[("HUB_MAX_SET_ASIDE", "1")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        choke_on(&subscriber, &[0, 2], Answer::status(400));
        world.broker.publish(TOPIC, numbered(0..4)).await;
        let record = async || world.record(&subscriber).await;
        until("the cap is named", async || {
            record().await["failures"]
                .to_string()
                .contains("HUB_MAX_SET_ASIDE")
        })
        .await;
        assert_eq!(record().await["set_aside"], 1);
        subscriber.answer(200);
        subscriber.receives_numbers([1, 3, 2]).await;
    }
);

#[tokio::test]
async fn only_the_bad_event_of_a_batch_is_set_aside() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..8)).await;
    world.holds_events(8).await;
    let subscriber = Subscriber::new().await;
    choke_on(&subscriber, &[5], Answer::status(400));
    world
        .renew(
            &subscriber,
            TOPIC,
            &[("hub.batch_size", "8"), ("hub.since", "0")],
        )
        .await;
    subscriber.receives_numbers([0, 1, 2, 3, 4, 6, 7]).await;
    world.shows(&subscriber, "set_aside", 1).await;
}

#[tokio::test]
async fn an_event_that_brings_a_500_is_set_aside_at_the_last_attempt() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETRY_FOR", "3s")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    choke_on(&subscriber, &[0], Answer::status(500));
    world.broker.publish(TOPIC, numbered(0..3)).await;
    subscriber.receives_numbers(1..3).await;
    assert!(
        subscriber.accepted()[0].at - subscriber.posts()[0].at
            >= std::time::Duration::from_millis(2990)
    );
    assert!(attempts(&subscriber).ends_with(&[0, 0, 1, 0, 2]));
    world.shows(&subscriber, "set_aside", 1).await;
    world.shows(&subscriber, "state", "active").await;
}

#[tokio::test]
async fn renewals_do_not_keep_an_event_that_brings_a_500_in_the_way_for_ever() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETRY_FOR", "4s")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    choke_on(&subscriber, &[0], Answer::status(500));
    world.broker.publish(TOPIC, numbered(0..3)).await;
    until("the hub moves on", async || {
        let before = subscriber.posts().len();
        world.renew(&subscriber, TOPIC, &[]).await;
        let moved_on = || subscriber.numbers().contains(&2);
        until("it has tried again", async || {
            moved_on() || subscriber.posts().len() >= before + 3
        })
        .await;
        moved_on()
    })
    .await;
    world.shows(&subscriber, "set_aside", 1).await;
}

#[tokio::test]
async fn a_410_for_a_retried_event_ends_the_subscription() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.set_aside(&subscriber, TOPIC, "0").await;
    subscriber.answer(410);
    world.act(&subscriber, "set-aside/retry", None).await;
    world.holds(0, "hub_subscriptions").await;
}

#[tokio::test]
async fn an_event_that_hangs_the_callback_is_set_aside_although_time_runs_out_during_an_attempt() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETRY_FOR", "2s"), ("CALLBACK_TIMEOUT", "2s")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    choke_on(
        &subscriber,
        &[0],
        Answer::status(500).after(&CancellationToken::new()),
    );
    world.broker.publish(TOPIC, numbered(0..3)).await;
    let disabled = async || world.record(&subscriber).await["state"] == "disabled";
    until("the hub moves on or gives up", async || {
        subscriber.numbers().contains(&2) || disabled().await
    })
    .await;
    assert_eq!(subscriber.numbers(), [1, 2]);
    world.shows(&subscriber, "set_aside", 1).await;
}

#[tokio::test]
async fn a_callback_that_refuses_everything_loses_nothing() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETRY_FOR", "3s")]);
    let _hub = world.start().await;
    let refusing = world.subscribe(TOPIC, &[]).await;
    let crashing = world.subscribe(TOPIC, &[]).await;
    refusing.answer(404);
    crashing.answer(500);
    world.broker.publish(TOPIC, numbered(0..10)).await;
    for subscriber in [refusing, crashing] {
        world.shows(&subscriber, "state", "disabled").await;
        assert!(
            attempts(&subscriber).contains(&1),
            "a later event was tried"
        );
        subscriber.answer(200);
        world.renew(&subscriber, TOPIC, &[]).await;
        subscriber.receives_numbers(0..10).await;
        assert_eq!(world.record(&subscriber).await["set_aside"], 0);
    }
}
