//! Validating a topic with its publisher.

use crate::support::server::Server;
use crate::support::*;

#[tokio::test]
async fn a_topic_that_the_publisher_does_not_offer_is_denied_with_the_reason() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let hub = format!("<{}>; rel=hub", world.hub_url);
    let own = format!("<{}>; rel=self", world.topic(TOPIC));
    for (status, links, reason) in [
        (404, format!("{hub}, {own}"), "404"),
        (302, format!("{hub}, {own}"), "302"),
        (200, own.clone(), "STA_DISCOVERY=exists"),
        (200, format!("</elsewhere>; rel=hub, {own}"), "/elsewhere"),
        (
            200,
            format!("{hub}, </sta/v1.1/Things>; rel=self"),
            "/sta/v1.1/Things",
        ),
        (
            200,
            format!("{hub}, </help#a>; rel=help, </help#b>; rel=help"),
            "/help#b",
        ),
    ] {
        world
            .publisher
            .on_get(move |_| Answer::status(status).header("link", &links));
        let told = world.denial(TOPIC, &[]).await;
        assert!(told.contains(reason), "{told}");
    }
    assert_eq!(world.items("/ops/subscriptions").await, [] as [Value; 0]);
}

#[tokio::test]
async fn options_that_silence_the_broker_are_denied_unless_nested_or_allowed() {
    let mut world = World::new(Store::Sqlite).await;
    let hub = world.start().await;
    assert!(
        world
            .denial("v1.1/Things?$select=id&%24top=1", &[])
            .await
            .contains("$top")
    );
    assert!(
        world
            .denial("v1.1/Things(1)?$select=name", &[])
            .await
            .contains("single entity")
    );
    world
        .subscribe("v1.1/Things?$expand=Datastreams($top=1;$orderby=id)", &[])
        .await;
    drop(hub);
    world.set(&[("STA_DENIED_OPTIONS", "none")]);
    let _hub = world.start().await;
    world.subscribe("v1.1/Things?$top=1", &[]).await;
}

#[tokio::test]
async fn exists_needs_only_a_2xx_and_falls_back_to_get() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_DISCOVERY", "exists")]);
    let _hub = world.start().await;
    world.publisher.on_get(|request| {
        Answer::status(match request.method.as_str() {
            "HEAD" if request.target.contains("(1)") => 400,
            "HEAD" => 405,
            _ if request.target.contains("Things") => 200,
            _ => 404,
        })
    });
    world.subscribe("v1.1/Things", &[]).await;
    world.subscribe("v1.1/Things(1)", &[]).await;
    assert!(world.denial("v1.1/Thongs", &[]).await.contains("404"));
}

#[tokio::test]
async fn none_asks_the_publisher_nothing() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_DISCOVERY", "none")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    subscriber.receives_numbers(0..1).await;
    assert!(world.publisher.gets().is_empty());
}

#[tokio::test]
async fn discovery_goes_to_publisher_url_with_the_configured_headers() {
    let mut world = World::new(Store::Sqlite).await;
    let inner = Server::new().await;
    let links = format!(
        "<{}/>; rel=hub, <{}>; rel=self",
        world.hub_url,
        world.topic("v1.1/Things")
    );
    inner.on_get(move |_| Answer::status(200).header("link", &links));
    world.set(&[
        ("PUBLISHER_URL", &format!("{}/inner/", inner.origin())),
        ("STA_HEADERS", "Authorization: Basic eDp5"),
        ("HUB_PUBLIC_TOPICS", &world.topic("")),
    ]);
    let _hub = world.start().await;
    world.subscribe("v1.1/Things", &[]).await;
    let head = &inner.gets()[0];
    assert_eq!(
        (
            head.method.as_str(),
            head.target.as_str(),
            head.header("authorization")
        ),
        ("HEAD", "/inner/v1.1/Things", "Basic eDp5")
    );
    assert!(world.publisher.gets().is_empty());
}
