//! Keys in the console: changing them, and signing in with them.

use http::Method;

use super::open;
use crate::support::browser::Browser;
use crate::support::world::OPS_TOKEN;
use crate::support::*;

#[tokio::test]
async fn a_stale_edit_is_refused_and_narrowing_first_shows_what_ends() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let [first, second] = ["a", "b"].map(|path| world.topic(path));
    let key = world
        .key("partner", json!({"topics": [first, second]}))
        .await;
    let subscriber = world.subscribe("a", &[key.field()]).await;
    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    let page = format!("keys/{}", key.id);
    let topics = async || world.ops(Method::GET, &key.path(), None).await.json()["topics"].clone();

    open(&browser, &world, &page).await;
    let narrowed = world.change_key(&key, json!({"topics": [first]})).await;
    browser.fill("name", "renamed").await;
    browser.click_on("Save").await;
    browser.shows("changed meanwhile").await;
    assert_eq!(topics().await, narrowed["topics"]);
    let stale = json!({"name": "renamed", "revision": 0});
    assert_eq!(
        world
            .ops(Method::PATCH, &key.path(), Some(stale))
            .await
            .status,
        409
    );

    for (expiry, problem) in [("6M", "minutes or months"), ("2020-01-01", "past")] {
        open(&browser, &world, &page).await;
        browser.fill("expires", expiry).await;
        browser.click_on("Save").await;
        browser.shows(problem).await;
    }

    open(&browser, &world, &page).await;
    browser.fill("topics", &world.topic("typo")).await;
    browser.click_on("Save").await;
    browser.shows("Nothing has been done yet").await;
    browser.shows(&subscriber.url).await;
    assert_eq!(topics().await, narrowed["topics"]);
    let later = world.subscribe("a", &[key.field()]).await;
    browser.click_on("Yes, narrow").await;
    browser.shows("Things have changed").await;
    browser.shows(&later.url).await;
    assert_eq!(topics().await, narrowed["topics"]);
    browser.click_on("Yes, narrow").await;
    browser.shows("that ends 2 subscription(s)").await;
    subscriber.is_denied().await;
}

#[tokio::test]
async fn a_reader_is_named_and_offered_no_action() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    world.subscribe(TOPIC, &[]).await;
    let key = world.key("auditor", json!({"scopes": ["ops:read"]})).await;
    let browser = Browser::signed_in(&world, &key.token).await;
    browser.shows_in("#who", "auditor").await;
    for page in ["subscriptions", "subscriptions/1", "incidents"] {
        open(&browser, &world, page).await;
        let forms = "return document.querySelectorAll('main form[method=post]').length";
        assert_eq!(browser.execute(forms).await, 0, "{page}");
    }
}

#[tokio::test]
async fn a_new_token_leaves_the_screen_when_another_tab_signs_out() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let key = world.key("partner", json!({})).await;
    let browser = Browser::signed_in(&world, OPS_TOKEN).await;
    open(&browser, &world, &format!("keys/{}", key.id)).await;
    browser.click_on("Make a new token").await;
    browser.click_on("Yes, rotate").await;
    let prefix = &key.token[..key.token.find('_').unwrap() + 1];
    browser.shows(prefix).await;

    browser
        .execute("return fetch('/console/sign-out', {method: 'POST', body: new URLSearchParams()})")
        .await;
    browser
        .reaches(&format!("!document.body.innerHTML.includes('{prefix}')"))
        .await;
}
