//! An Observation's fate, and a feed's alarms, in the console.

use super::open;
use super::town::Town;
use crate::support::browser::Browser;
use crate::support::world::OPS_TOKEN;
use crate::support::*;

#[tokio::test]
async fn an_observation_is_traced_by_its_name_and_its_alarm_is_found_by_words() {
    let town = Town::new(World::new(Store::Sqlite).await).await;
    let world = &town.world;
    let feed =
        world.url("/feeds/default?datastreams=Thing/name%20eq%20'West%20Water'&alarm=gt(result,3)");
    let alarmed = world.subscribe(&feed, &[]).await;
    let plain = world.subscribe(&world.url("/feeds/default"), &[]).await;
    town.observe(&town.west, 5).await;
    alarmed.receives(1).await;
    let id = plain.receives(1).await[0].json()["@iot.id"].clone();
    world.shows(&plain, "lag", 0).await;

    let browser = Browser::signed_in(world, OPS_TOKEN).await;
    open(&browser, world, &format!("trace?q={id}&subscription=2")).await;
    browser.shows("is taken as a position").await;
    browser.click_on(&format!("Observations({id})")).await;
    browser
        .shows(&format!("Observations({id}), at position"))
        .await;
    browser.shows(&plain.url).await;
    let page = browser.text_of("main").await;
    assert!(
        !page.contains(&alarmed.url) && !page.contains("$expand"),
        "{page}"
    );

    open(
        &browser,
        world,
        &format!("trace?q=Observations({id})&subscription=1"),
    )
    .await;
    browser.shows(&alarmed.url).await;

    open(&browser, world, "subscriptions?q=west+water").await;
    browser.shows("1 subscription.").await;
    browser.click_on(&alarmed.url).await;
    browser.click("#facts a[href*=alarms]").await;
    browser.shows("Alarm at West Water").await;
}

#[tokio::test]
async fn the_alarms_of_a_keys_subscription_are_those_of_its_grant() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let town = Town::new(world).await;
    let world = &town.world;
    let key = world
        .key("west", json!({"datastreams": "Thing/name eq 'West Water'"}))
        .await;
    town.frost.observe(&town.east, 5);
    town.frost.observe(&town.west, 5);
    let feed = world.url("/feeds/default?alarm=gt(result,3)");
    world
        .subscribe(&feed, &[key.field()])
        .await
        .receives(1)
        .await;

    let browser = Browser::signed_in(world, OPS_TOKEN).await;
    open(&browser, world, "topics?q=feeds").await;
    browser.shows("/feeds/default?alarm").await;
    open(&browser, world, "subscriptions/1").await;
    browser.click_on("Who is in alarm").await;
    browser.shows("Alarm at West Water").await;
    assert!(!browser.text_of("main").await.contains("East"));
}
