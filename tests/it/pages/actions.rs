//! What an operator does to subscriptions in the console.

use super::{open, reports};
use crate::support::browser::Browser;
use crate::support::world::OPS_TOKEN;
use crate::support::*;

async fn on_its_page(world: &World) -> Browser {
    let browser = Browser::signed_in(world, OPS_TOKEN).await;
    open(&browser, world, "subscriptions/1").await;
    browser
}

#[tokio::test]
async fn each_action_takes_effect_once_and_says_so() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.set_aside(&subscriber, TOPIC, r#"{"n":0}"#).await;
    let browser = on_its_page(&world).await;
    let act = async |button: &str, told: &str| {
        browser.click_on(button).await;
        reports(&browser, told).await;
    };
    act("Pause", "paused").await;
    assert_eq!(world.record(&subscriber).await["state"], "paused");
    act("Resume", "resumed").await;
    act("Retry it", "1 failed again").await;
    subscriber.answer(200);
    act("Retry all", "1 delivered").await;
    subscriber.receives_numbers([1, 0]).await;

    let double_click = "const button = document.querySelector('[value=test]');
        button.click(); setTimeout(() => button.click())";
    browser.execute(double_click).await;
    reports(&browser, "accepted a test event").await;
    browser
        .execute("window.old = true; location.reload()")
        .await;
    browser
        .reaches("!window.old && document.querySelector('#actions')")
        .await;
    assert_eq!(subscriber.accepted()[2].header("x-hub-test"), "true");
    assert_eq!(subscriber.accepted().len(), 3, "the action was repeated");

    browser.double_click("[value=remove]").await;
    browser.shows("Nothing has been done yet").await;
    assert_eq!(world.record(&subscriber).await["state"], "active");
    act("Yes, remove", "has been told").await;
    assert_eq!(world.record(&subscriber).await, Value::Null);
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn a_replay_is_counted_first_and_takes_the_browsers_time() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let first = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..2)).await;
    first.receives(2).await;
    let second = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(2..3)).await;
    second.receives(1).await;
    world.shows(&second, "lag", 0).await;

    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    browser.use_time_zone("Asia/Tokyo").await;
    open(&browser, &world, "subscriptions/2").await;
    browser.shows("in Asia/Tokyo").await;
    browser.fill("position", "1134").await;
    browser.click_on("Count the events").await;
    browser.shows("would send nothing").await;

    // In UTC, this reading of the clock is eight hours away yet.
    let an_hour_ago = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(9 - 1);
    browser.fill("position", "").await;
    browser
        .fill("at", &an_hour_ago.strftime("%Y-%m-%dT%H:%M").to_string())
        .await;
    browser.click_on("Count the events").await;
    browser.shows("sends 3 events again").await;
    browser.shows("before the subscription began").await;
    browser
        .reaches("document.querySelector('[name=at]').value")
        .await;
    assert_eq!(second.numbers(), [2]);
    // What comes after the count is no part of the replay.
    world.broker.publish(TOPIC, numbered(3..4)).await;
    second.receives(2).await;
    world.shows(&second, "lag", 0).await;
    browser.double_click("[value=replay]").await;
    reports(&browser, "3 event").await;
    second.receives(5).await;
    world.broker.publish(TOPIC, numbered(4..5)).await;
    second.receives(6).await;
    let sent: Vec<_> = second
        .accepted()
        .iter()
        .flat_map(|post| post.numbers())
        .collect();
    assert_eq!(sent, [2, 3, 0, 1, 2, 4]);
}

#[tokio::test]
async fn the_blocking_event_is_shown_whole_and_set_aside_events_go_singly() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    subscriber.answer(500);
    let long = json!({"n": 0, "text": "x".repeat(5000), "last": "the very end"});
    world.broker.publish(TOPIC, [long.to_string()]).await;
    world.broker.publish(TOPIC, numbered(1..25)).await;
    world.shows(&subscriber, "state", "inactive").await;
    let browser = on_its_page(&world).await;
    browser.click_on("Show it whole").await;
    browser.shows("the very end").await;
    open(&browser, &world, "subscriptions/1").await;
    browser.click_on("Set it aside now").await;
    world.shows(&subscriber, "set_aside", 1).await;

    world.act(&subscriber, "pause", None).await;
    for _ in 1..25 {
        assert_eq!(world.act(&subscriber, "skip", None).await.status, 200);
    }
    browser.shows(" of 25").await;
    browser.click_on("Later set-aside events").await;
    browser.shows(r#"{"n":24}"#).await;
    browser.click_on("Discard it").await;
    browser.click_on("Yes, discard").await;
    reports(&browser, "discarded 1").await;
    assert_eq!(world.record(&subscriber).await["set_aside"], 24);

    browser.click_on("Discard all").await;
    browser.shows("Nothing has been done yet").await;
    world.broker.publish(TOPIC, numbered(25..26)).await;
    world.shows(&subscriber, "lag", 1).await;
    world.act(&subscriber, "skip", None).await;
    browser.click_on("Yes, discard 24").await;
    reports(&browser, "discarded 24").await;
    assert_eq!(world.record(&subscriber).await["set_aside"], 1);
}

#[tokio::test]
async fn those_that_need_attention_are_found_and_paused_together() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let healthy = world.subscribe(TOPIC, &[]).await;
    let failing = [
        world.subscribe(TOPIC, &[]).await,
        world.subscribe(TOPIC, &[]).await,
    ];
    failing.iter().for_each(|subscriber| subscriber.answer(503));
    world.broker.publish(TOPIC, numbered(0..1)).await;
    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    open(&browser, &world, "subscriptions").await;
    browser.click("[name=attention]").await;
    browser.click_on("Search").await;
    browser
        .reaches("location.search && document.querySelectorAll('tbody tr').length == 2")
        .await;
    browser.shows("2 subscriptions.").await;
    browser.click("[data-ticks]").await;
    browser.click_on("Pause").await;
    for subscriber in &failing {
        world.shows(subscriber, "state", "paused").await;
    }
    assert_eq!(world.record(&healthy).await["state"], "active");
}

#[tokio::test]
async fn a_retry_that_may_put_an_older_version_back_is_asked_about() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_RETENTION_AGE", "3s")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.set_aside(&subscriber, TOPIC, r#"{"n":0}"#).await;
    world.holds_events(0).await;
    world.forget_successors().await;
    subscriber.answer(200);
    let browser = on_its_page(&world).await;
    browser.click_on("Retry all").await;
    browser.shows("Nothing has been done yet").await;
    browser.click_on("Yes, retry anyway").await;
    reports(&browser, "1 delivered").await;
}
