//! Keys and traces on the command line and in the console.

use super::*;
use crate::support::browser::Browser;

#[tokio::test]
async fn the_command_line_takes_a_key_through_its_life() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let root = world.topic("");
    let create = [
        "keys",
        "create",
        "Water works",
        "--topic",
        &root,
        "--expires",
        "2099-01-31",
        "--max-streams",
        "2",
    ];
    let made = world.run_json(0, &create).await;
    assert_eq!(
        fields(&made, &["scopes", "topics"]),
        json!([["subscribe"], [root]])
    );
    let change = [
        "keys",
        "change",
        "1",
        "--max-subscriptions",
        "5",
        "--unset",
        "expires",
    ];
    let changed = world.run_json(0, &change).await;
    assert_eq!(
        fields(&changed["quotas"], &["streams", "subscriptions"]),
        json!([2, 5])
    );
    assert_eq!(
        fields(&changed, &["expires_at", "topics"]),
        json!([null, [root]])
    );
    assert_mentions(world.run_ok(&["keys", "list"]).await, "Water works");
    let metrics = world
        .run_json(
            0,
            &[
                "keys",
                "create",
                "Prometheus",
                "--scope",
                "ops:read",
                "--topic",
            ],
        )
        .await;
    assert_eq!(metrics["topics"], json!([]));

    let rotated = world
        .run_json(0, &["keys", "rotate", "1", "--overlap", "0s"])
        .await;
    let token = rotated["token"].as_str().unwrap();
    let subscriber = world.subscribe(TOPIC, &[("hub.token", token)]).await;
    world
        .subscribe(TOPIC, &[("hub.token", SUBSCRIBE_TOKEN)])
        .await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    let id = subscriber.receives(1).await[0]
        .header("webhook-id")
        .to_owned();
    until("the delivery is traced", async || {
        world
            .run_ok(&["trace", &id])
            .await
            .contains("): delivered at")
    })
    .await;
    assert_mentions(world.run_failing(&["trace", "999"]).await, "no such event");

    world.set(&[("HUB_SUBSCRIBE_TOKEN", token)]);
    let own = world.run_json(0, &["subscriptions", "list", "--own"]).await;
    assert_eq!(column(own["items"].as_array().unwrap(), "id"), json!([1]));
    assert!(
        !world
            .run_ok(&["trace", &id, "--own"])
            .await
            .contains("subscription 2")
    );
    world.run_ok(&["keys", "revoke", "1"]).await;
    assert_mentions(subscriber.is_denied().await, "revoked");
}

#[tokio::test]
async fn the_console_makes_changes_and_revokes_a_key() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let browser = Browser::signed_in(&world, world::OPS_TOKEN).await;
    browser.open(&world.url("/console/keys")).await;
    browser.fill("name", "<b>Water</b>").await;
    browser.fill("topics", "nonsense").await;
    browser.click_on("Make the key").await;
    browser.shows("topics has \"nonsense\"").await;
    browser.fill("topics", &world.topic("")).await;
    browser.click_on("Make the key").await;
    browser.shows("made key 1, <b>Water</b>").await;
    let token = browser
        .execute("return document.getElementById('token').innerText")
        .await;
    let subscriber = world
        .subscribe(TOPIC, &[("hub.token", token.as_str().unwrap())])
        .await;

    world.broker.publish(TOPIC, numbered(0..1)).await;
    let id = subscriber.receives(1).await[0]
        .header("webhook-id")
        .to_owned();
    world.shows(&subscriber, "lag", 0).await;
    browser
        .open(&world.url(&format!("/console/trace?q={id}")))
        .await;
    browser.shows(&subscriber.url).await;

    browser.open(&world.url("/console/keys/1")).await;
    browser.fill("topics", "").await;
    browser.click_on("Save").await;
    browser.click_on("Yes, narrow").await;
    browser.shows("no topic").await;
    assert_mentions(subscriber.is_denied().await, "no grant");
    browser
        .execute("document.querySelector('[name=reach][value=all]').click()")
        .await;
    browser.click_on("Save").await;
    browser.shows("every topic").await;
    assert_eq!(world.items("/ops/keys").await[0]["all_topics"], true);
    browser.click_on("Revoke").await;
    browser.click_on("Yes, revoke").await;
    browser.shows("has been revoked").await;
}

#[tokio::test]
async fn a_key_signs_in_with_its_own_scope_until_it_is_revoked() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    let key = world.key("auditor", json!({"scopes": ["ops:read"]})).await;
    let browser = Browser::signed_in(&world, &key.token).await;
    browser.open(&world.url("/console/subscriptions/1")).await;
    browser.shows("Your key may look, and not act").await;
    let pause = world.with_key(&key, Method::POST, "/ops/subscriptions/1/pause", None);
    assert_mentions(pause.await.text, "does not have the scope ops");
    assert_eq!(world.record(&subscriber).await["state"], "active");
    world.ops(Method::DELETE, &key.path(), None).await;
    browser.shows("Ops token or key").await;
}
