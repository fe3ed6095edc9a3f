//! A set-aside event is retried after retention has taken what followed it.

use super::older_versions::{correct, refuse_from_900, results, set_first_version_aside};
use super::*;
use crate::support::checks::{assert_mentions, assert_refused};
use crate::support::process::Process;

const ALARMS: &str = "/feeds/default?alarm=gt(result,100)";

/// Returns the hub that has done it.
async fn trim_all(world: &mut World, mut hub: Process) -> Process {
    hub.stop().await;
    world.set(&[("HUB_RETENTION_AGE", "3s")]);
    let hub = world.start().await;
    world.holds_events(0).await;
    hub
}

async fn retry(world: &World, subscriber: &Subscriber) -> Value {
    world.act(subscriber, "set-aside/retry", None).await.json()
}

on_both_stores!(
    async fn the_last_version_follows_with_its_own_id_and_nothing_is_lost(world: World) {
        let frost = frost(&mut world, Options::default());
        let hub = world.start().await;
        let mirror = world.subscribe(ALL, MIRROR).await;
        let refused = set_first_version_aside(&world, &frost, &mirror).await;
        correct(&frost, &refused, 3).await;
        mirror.receives(2).await;
        let hub = trim_all(&mut world, hub).await;
        correct(&frost, &refused, 4).await;
        mirror.receives(3).await;
        world.shows(&mirror, "lag", 0).await;
        let _hub = trim_all(&mut world, hub).await;

        mirror.answer(200);
        assert_eq!(world.record(&mirror).await["retry_risk"], Value::Null);
        let detail = &retry(&world, &mirror).await["detail"];
        assert_mentions(detail, "1 set-aside event(s) retried");
        world.shows(&mirror, "health", "fine").await;
        frost.observe(&frost.datastream("other"), 5);
        let posts = mirror.receives(6).await;
        assert_eq!(results(&posts), json!([2, 3, 4, 1, 4, 5]));
        assert_eq!(posts[4].body, posts[2].body);
        assert_eq!(posts[4].position(), posts[2].position());
        assert_eq!(
            posts[4].header("x-hub-notification-id"),
            posts[2].header("x-hub-notification-id")
        );
        assert!(posts.iter().all(|it| it.header("x-hub-gap").is_empty()));
        world.holds(0, "hub_successors").await;
    }
);

#[tokio::test]
async fn only_the_versions_that_a_subscriber_takes_follow() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let hub = world.start().await;
    let all = world.subscribe(ALL, MIRROR).await;
    let creates = world.subscribe(ALL, &[("hub.changes", "create")]).await;
    refuse_from_900(&creates);
    let gauge = frost.datastream("gauge");
    let refused = frost.observe(&gauge, 901);
    frost.observe(&gauge, 2);
    world.shows(&creates, "set_aside", 1).await;
    correct(&frost, &refused, 3).await;
    until_equal(&all, &frost, ALL).await;
    let _hub = trim_all(&mut world, hub).await;

    creates.answer(200);
    retry(&world, &creates).await;
    world.shows(&creates, "health", "fine").await;
    frost.observe(&gauge, 4);
    assert_eq!(results(&creates.receives(3).await), json!([2, 901, 4]));
}

#[tokio::test]
async fn a_later_delete_that_is_refused_is_set_aside_in_its_turn() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let hub = world.start().await;
    let mirror = world.subscribe(ALL, MIRROR).await;
    let refused = set_first_version_aside(&world, &frost, &mirror).await;
    frost.delete(&refused);
    mirror.receives(2).await;
    world.shows(&mirror, "lag", 0).await;
    let _hub = trim_all(&mut world, hub).await;

    mirror.on_post(|post| match post.header("x-hub-change") {
        "delete" => Answer::status(422),
        _ => Answer::status(200),
    });
    retry(&world, &mirror).await;
    let is_put_back = "hub_set_aside WHERE change = 'delete' AND NOT retry";
    world.holds(1, is_put_back).await;
    world.shows(&mirror, "set_aside", 1).await;
    mirror.answer(200);
    retry(&world, &mirror).await;
    world.shows(&mirror, "health", "fine").await;
    assert_eq!(copy(&mirror), table_of(&frost, ALL));
}

#[tokio::test]
async fn a_row_of_a_history_is_followed_by_its_live_version() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let refused = frost.observe(&gauge, 901);
    frost.observe(&gauge, 2);
    let hub = world.start().await;
    let mirror = Subscriber::new().await;
    refuse_from_900(&mirror);
    world.renew(&mirror, ALL, MIRROR).await;
    world.shows(&mirror, "set_aside", 1).await;
    correct(&frost, &refused, 3).await;
    mirror.receives(2).await;
    world.shows(&mirror, "lag", 0).await;
    let _hub = trim_all(&mut world, hub).await;

    mirror.answer(200);
    retry(&world, &mirror).await;
    world.shows(&mirror, "health", "fine").await;
    assert_eq!(results(&mirror.receives(4).await), json!([2, 3, 901, 3]));
}

#[tokio::test]
async fn a_subscription_that_was_paused_past_retention_gets_both_and_catches_up() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    let refused = set_first_version_aside(&world, &frost, &subscriber).await;
    world.shows(&subscriber, "lag", 0).await;
    world.act(&subscriber, "pause", None).await;
    correct(&frost, &refused, 3).await;
    frost.observe(&frost.datastream("other"), 4);
    world.shows(&subscriber, "lag", 2).await;
    let _hub = trim_all(&mut world, hub).await;

    subscriber.answer(200);
    world.act(&subscriber, "resume", None).await;
    until_equal(&subscriber, &frost, ALL).await;
    let before = subscriber.accepted().len();
    retry(&world, &subscriber).await;
    world.shows(&subscriber, "health", "fine").await;
    let again = subscriber.receives(before + 2).await.split_off(before);
    assert_eq!(results(&again), json!([1, 3]));
}

/// A raise is set aside, and its clear is delivered among the notices of another Datastream.
async fn set_raise_aside(world: &World, frost: &Frost) -> Subscriber {
    let [gauge, other] = ["gauge", "other"].map(|name| frost.datastream(name));
    let subscriber = world.subscribe(&world.url(ALARMS), &[]).await;
    refuse_from_900(&subscriber);
    frost.observe(&gauge, 901);
    for (sent, (stream, result)) in (1..).zip([(&other, 200), (&gauge, 2), (&other, 1)]) {
        frost.observe(stream, result);
        subscriber.receives(sent).await;
    }
    world.shows(&subscriber, "set_aside", 1).await;
    world.shows(&subscriber, "lag", 0).await;
    subscriber.answer(200);
    subscriber
}

#[tokio::test]
async fn a_notice_is_followed_by_the_last_of_its_datastream_in_the_log_or_not() {
    for is_trimmed in [false, true] {
        let mut world = World::new(Store::Sqlite).await;
        let frost = frost(&mut world, Options::default());
        let hub = world.start().await;
        let subscriber = set_raise_aside(&world, &frost).await;
        let _hub = match is_trimmed {
            true => trim_all(&mut world, hub).await,
            false => hub,
        };
        retry(&world, &subscriber).await;
        let again = subscriber.receives(5).await.split_off(3);
        let again = again
            .iter()
            .map(|it| it.json()["Observation"]["result"].clone());
        assert_eq!(Value::from_iter(again), json!([901, 2]));
    }
}

#[tokio::test]
async fn an_alarm_and_a_silence_each_have_their_own_last_notice() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let hub = world.start().await;
    let feed = world.url(&format!("{ALARMS}&silent=2s"));
    let subscriber = world.subscribe(&feed, &[]).await;
    refuse_from_900(&subscriber);
    let events = || {
        Vec::from_iter(
            subscriber
                .accepted()
                .iter()
                .map(|it| it.json()["event"].clone()),
        )
    };
    frost.observe(&gauge, 901);
    world.shows(&subscriber, "set_aside", 1).await;
    frost.observe(&gauge, 2);
    until("it is silent after its clear", async || {
        events().ends_with(&[json!("cleared"), json!("silent")])
    })
    .await;
    world.shows(&subscriber, "lag", 0).await;
    let _hub = trim_all(&mut world, hub).await;

    subscriber.answer(200);
    let before = events().len();
    retry(&world, &subscriber).await;
    subscriber.receives(before + 2).await;
    assert_eq!(events()[before..], ["raised", "cleared"]);
}

#[tokio::test]
async fn a_notice_of_a_history_can_be_retried_after_those_of_others_are_trimmed() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let [gauge, other] = ["gauge", "other"].map(|name| frost.datastream(name));
    let hub = world.start().await;
    let feed = world.url(ALARMS);
    let witness = world.subscribe(&feed, &[]).await;
    frost.observe(&gauge, 901);
    witness.receives(1).await;
    let late = Subscriber::new().await;
    refuse_from_900(&late);
    world
        .renew(&late, &feed, &[("hub.history", "latest")])
        .await;
    frost.observe(&other, 200);
    world.shows(&late, "set_aside", 1).await;
    world.shows(&late, "lag", 0).await;
    let _hub = trim_all(&mut world, hub).await;

    late.answer(200);
    retry(&world, &late).await;
    world.shows(&late, "health", "fine").await;
    let last = late.accepted().pop().unwrap().json();
    assert_eq!(last["Observation"]["result"], 901);
}

#[tokio::test]
async fn each_row_of_a_catch_up_is_retried_alone() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    let hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    refuse_from_900(&subscriber);
    world.act(&subscriber, "pause", None).await;
    for (waiting, result) in (1..).zip([901, 902, 1]) {
        frost.observe(&gauge, result);
        world.shows(&subscriber, "lag", waiting).await;
    }
    let _hub = trim_all(&mut world, hub).await;
    world.act(&subscriber, "resume", None).await;
    world.shows(&subscriber, "set_aside", 2).await;
    frost.observe(&gauge, 2);
    subscriber.receives(2).await;
    world.shows(&subscriber, "lag", 0).await;

    subscriber.on_post(|post| {
        Answer::status(if post.json()["result"] == 902 {
            422
        } else {
            200
        })
    });
    retry(&world, &subscriber).await;
    world.shows(&subscriber, "set_aside", 1).await;
    world.holds(0, "hub_set_aside WHERE retry").await;
    subscriber.answer(200);
    assert_eq!(world.record(&subscriber).await["retry_risk"], Value::Null);
    retry(&world, &subscriber).await;
    frost.observe(&gauge, 3);
    assert_eq!(
        results(&subscriber.receives(5).await),
        json!([1, 2, 901, 902, 3])
    );
}

#[tokio::test]
async fn a_notice_whose_later_ones_were_not_kept_cannot_be_retried() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let hub = world.start().await;
    let subscriber = set_raise_aside(&world, &frost).await;
    let _hub = trim_all(&mut world, hub).await;
    world.forget_successors().await;

    let actions = world.record(&subscriber).await["actions"].to_string();
    assert!(!actions.contains("retry"), "{actions}");
    let reply = world.act(&subscriber, "set-aside/retry", None).await;
    assert_refused(&reply, 409, "later notices");
}

on_both_stores!(
    async fn a_retry_whose_later_version_was_not_kept_has_a_mirror_put_right(world: World) {
        let frost = frost(&mut world, Options::default());
        let hub = world.start().await;
        let mirror = world.subscribe(ALL, MIRROR).await;
        let refused = set_first_version_aside(&world, &frost, &mirror).await;
        correct(&frost, &refused, 3).await;
        until_equal(&mirror, &frost, ALL).await;
        world.shows(&mirror, "lag", 0).await;
        let _hub = trim_all(&mut world, hub).await;
        world.forget_successors().await;

        mirror.answer(200);
        assert_eq!(world.record(&mirror).await["retry_risk"], "older_version");
        assert_mentions(&retry(&world, &mirror).await["detail"], "counts as a gap");
        until("a resync has ended", async || {
            marks(&mirror) == ["begin", "end"]
        })
        .await;
        assert_eq!(copy(&mirror), table_of(&frost, ALL));
    }
);

#[tokio::test]
async fn what_a_catch_up_has_brought_is_no_lag_while_the_gap_of_a_retry_is_untold() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let hub = world.start().await;
    let subscriber = world.subscribe(ALL, &[]).await;
    set_first_version_aside(&world, &frost, &subscriber).await;
    world.shows(&subscriber, "lag", 0).await;
    world.act(&subscriber, "pause", None).await;
    frost.observe(&frost.datastream("other"), 3);
    world.shows(&subscriber, "lag", 1).await;
    let _hub = trim_all(&mut world, hub).await;
    world.forget_successors().await;

    subscriber.answer(200);
    retry(&world, &subscriber).await;
    world.act(&subscriber, "resume", None).await;
    until_equal(&subscriber, &frost, ALL).await;
    world.shows(&subscriber, "lag", 0).await;
    let diagnosis = &world.record(&subscriber).await["diagnosis"];
    assert_mentions(diagnosis, "may be later versions");
}
