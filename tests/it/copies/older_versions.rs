//! What is sent out of log order never leaves a subscriber with an older version.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::support::checks::assert_mentions;
use crate::support::frost::Entity;
use crate::support::received::Received;

pub fn results(posts: &[Received]) -> Value {
    posts.iter().map(|it| it.json()["result"].clone()).collect()
}

pub async fn correct(frost: &Frost, observation: &Entity, result: u32) {
    frost.patch(observation, json!({"result": result}));
    frost.announce(observation, &[ALL]).await;
}

/// Its version 1 is set aside, and 2 of another Observation is delivered.
pub async fn set_first_version_aside(
    world: &World,
    frost: &Frost,
    subscriber: &Subscriber,
) -> Entity {
    subscriber.on_post(|post| Answer::status(if post.json()["result"] == 1 { 422 } else { 200 }));
    let gauge = frost.datastream("gauge");
    let refused = frost.observe(&gauge, 1);
    frost.announce(&refused, &[ALL]).await;
    frost.announce(&frost.observe(&gauge, 2), &[ALL]).await;
    world.shows(subscriber, "set_aside", 1).await;
    refused
}

#[tokio::test]
async fn a_version_that_came_after_a_replays_count_follows_the_older_one_again() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    let corrected = frost.observe(&gauge, 1);
    frost.announce(&corrected, &[ALL]).await;
    let through = subscriber.receives(1).await[0].position();
    frost.announce(&frost.observe(&gauge, 2), &[ALL]).await;
    frost.patch(&corrected, json!({"result": 3}));
    frost.announce(&corrected, &[ALL]).await;
    subscriber.receives(3).await;
    world.shows(&subscriber, "lag", 0).await;

    let replay = json!({"since": 0, "through": through});
    world.act(&subscriber, "replay", Some(replay)).await;
    let again = subscriber.receives(5).await.split_off(3);
    assert_eq!(results(&again), json!([1, 3]));
}

on_both_stores!(
    async fn a_retried_event_is_followed_by_its_later_version_and_no_other(world: World) {
        let frost = frost(&mut world, Options::default());
        let _hub = world.start().await;
        let subscriber = world.subscribe(ALL, &[]).await;
        let refused = set_first_version_aside(&world, &frost, &subscriber).await;
        correct(&frost, &refused, 3).await;
        subscriber.receives(2).await;

        subscriber.answer(200);
        world.act(&subscriber, "set-aside/retry", None).await;
        assert_eq!(results(&subscriber.receives(4).await), json!([2, 3, 1, 3]));
        world.shows(&subscriber, "health", "fine").await;
    }
);

#[tokio::test]
async fn a_trial_that_was_accepted_follows_the_older_version_again() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    let is_mended = AtomicBool::new(false);
    subscriber.on_post(move |post| {
        is_mended.fetch_or(post.json()["result"] == 2, Relaxed);
        Answer::status(if is_mended.load(Relaxed) { 200 } else { 422 })
    });
    let observation = frost.observe(&frost.datastream("gauge"), 1);
    frost.announce(&observation, &[ALL]).await;
    world.shows(&subscriber, "state", "inactive").await;
    correct(&frost, &observation, 2).await;
    assert_eq!(results(&subscriber.receives(3).await), json!([2, 1, 2]));
}

#[tokio::test]
async fn a_replay_does_not_reach_over_a_time_when_the_topic_had_no_reader() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let earlier = world.subscribe(ALL, &[]).await;
    let corrected = frost.observe(&gauge, 1);
    frost.announce(&corrected, &[ALL]).await;
    earlier.receives(1).await;
    world.act(&earlier, "remove", None).await;
    world.holds(0, "hub_topics").await;
    frost.patch(&corrected, json!({"result": 2}));

    let mirror = world.subscribe(ALL, MIRROR).await;
    frost.announce(&frost.observe(&gauge, 3), &[ALL]).await;
    until_equal(&mirror, &frost, ALL).await;
    world.shows(&mirror, "lag", 0).await;
    let reply = world
        .act(&mirror, "replay", Some(json!({"since": 0})))
        .await;
    assert_mentions(&reply.json()["detail"], "had no reader");
    frost.announce(&frost.observe(&gauge, 4), &[ALL]).await;
    until_equal(&mirror, &frost, ALL).await;
}

pub fn refuse_from_900(subscriber: &Subscriber) {
    subscriber.on_post(|post| {
        let body = post.json();
        let result = body.get("Observation").unwrap_or(&body)["result"].as_u64();
        Answer::status(if result >= Some(900) { 422 } else { 200 })
    });
}

#[tokio::test]
async fn events_that_are_retried_together_come_once_each() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    refuse_from_900(&subscriber);
    for result in [901, 1, 902, 2] {
        frost.announce(&frost.observe(&gauge, result), &[ALL]).await;
    }
    world.shows(&subscriber, "set_aside", 2).await;
    subscriber.answer(200);
    world.act(&subscriber, "set-aside/retry", None).await;
    frost.announce(&frost.observe(&gauge, 3), &[ALL]).await;
    assert_eq!(
        results(&subscriber.receives(5).await),
        json!([1, 2, 901, 902, 3])
    );
}

#[tokio::test]
async fn a_later_version_that_has_yet_to_follow_a_retry_counts_as_lag() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let _hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    let refused = set_first_version_aside(&world, &frost, &subscriber).await;
    correct(&frost, &refused, 3).await;
    subscriber.receives(2).await;
    subscriber.on_post(|post| Answer::status(if post.json()["result"] == 3 { 503 } else { 200 }));
    world.act(&subscriber, "set-aside/retry", None).await;
    world.shows(&subscriber, "state", "inactive").await;
    assert_eq!(world.record(&subscriber).await["lag"], 1);
}

#[tokio::test]
async fn a_refused_last_row_of_a_history_is_set_aside_after_a_trial_with_a_live_event() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let mirror = world.subscribe(ALL, MIRROR).await;
    frost.observe(&gauge, 901);
    mirror.receives(1).await;
    world.shows(&mirror, "lag", 0).await;
    refuse_from_900(&mirror);
    world.act(&mirror, "resync", None).await;
    world.shows(&mirror, "state", "inactive").await;
    assert_mentions(
        &world.record(&mirror).await["diagnosis"],
        "yet to finish sending a resync",
    );
    frost.announce(&frost.observe(&gauge, 1), &[ALL]).await;

    world.shows(&mirror, "set_aside", 1).await;
    let posts = mirror.receives(5).await;
    assert_eq!(results(&posts), json!([901, null, 1, null, 1]));
    assert_eq!(marks(&mirror), ["begin", "end"]);
}
