//! `hub.format=cloudevents`.

use crate::support::checks::{assert_mentions, column, fields};
use crate::support::*;

const FORMAT: (&str, &str) = ("hub.format", "CloudEvents");

#[tokio::test]
async fn an_event_is_wrapped_unchanged_and_a_retry_has_the_same_bytes() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[FORMAT, ("hub.secret", "s")]).await;
    subscriber.answer(503);
    let payload = r#"{"z": 1.10, "a": 123456789012345678901234567890}"#;
    world.broker.publish(TOPIC, [payload]).await;
    until("a POST fails", async || !subscriber.posts().is_empty()).await;
    subscriber.answer(200);

    let post = subscriber.receives(1).await.remove(0);
    assert_eq!(post.body, subscriber.posts()[0].body);
    assert_eq!(post.header("content-type"), "application/cloudevents+json");
    assert!(post.is_signed_with("s"));
    assert_mentions(String::from_utf8_lossy(&post.body), payload);
    assert_eq!(
        fields(&post.json(), &["specversion", "id", "source"]),
        json!(["1.0", post.header("webhook-id"), world.topic(TOPIC)])
    );
    let time = post.json()["time"].as_str().unwrap().to_owned();
    time.parse::<jiff::Timestamp>().unwrap();
}

#[tokio::test]
async fn a_batch_is_an_array_in_which_other_content_is_base64() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_CONTENT", "any")]);
    let _hub = world.start().await;
    let options = [FORMAT, ("hub.batch_size", "10")];
    let subscriber = world.subscribe(TOPIC, &options).await;
    world.broker.publish(TOPIC, ["21", "warm"]).await;
    let events = || -> Vec<Value> {
        let posts = subscriber.accepted();
        let batches = posts.iter().map(|post| post.json());
        batches
            .flat_map(|it| it.as_array().unwrap().clone())
            .collect()
    };
    until("both arrive", async || events().len() == 2).await;
    assert_eq!(column(&events(), "data"), json!([21, null]));
    assert_eq!(column(&events(), "data_base64"), json!([null, "d2FybQ=="]));
    for post in subscriber.accepted() {
        let content_type = post.header("content-type");
        assert_eq!(content_type, "application/cloudevents-batch+json");
    }
}

#[tokio::test]
async fn the_type_is_the_kind_of_change() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[
        ("STA_BACKFILL_INTERVAL", "100ms"),
        ("STA_COMPARE_INTERVAL", "500ms"),
    ]);
    let frost = world.frost(frost::Options::default());
    let gauge = frost.datastream("gauge");
    let _hub = world.start().await;
    let subscriber = world.subscribe("v1.1/Observations", &[FORMAT]).await;
    frost.observe(&gauge, 1);
    let event = subscriber.receives(1).await[0].json();
    assert_eq!(event["type"], "org.ogc.api.collection.item.create");
    assert_eq!(event["data"]["result"], 1);
}
