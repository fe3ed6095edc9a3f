//! Denying the topics on which a publisher would stay silent, or which its landing page rules out.

use crate::support::*;

const FROST: &str = "https://fraunhoferiosb.github.io/FROST-Server/extensions";
const PUB_SUB: &str = "http://www.opengis.net/spec/sensorthings/2.0/req/binding/mqtt/pub_sub";

/// Its publisher has every topic, and these settings on each landing page.
async fn world_with(server_settings: Value) -> World {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_DISCOVERY", "exists")]);
    let body = json!({"value": [], "serverSettings": server_settings}).to_string();
    world
        .publisher
        .on_get(move |_| Answer::status(200).body(body.clone()));
    world
}

async fn is_denied(world: &World, topic: &str, reason: &str) {
    let told = world.denial(topic, &[]).await;
    assert!(told.contains(reason), "{topic}: {told}");
}

#[tokio::test]
async fn what_no_server_publishes_on_is_denied() {
    let world = world_with(json!({})).await;
    let _hub = world.start().await;
    for (topic, reason) in [
        ("v2.0/$request", "for writing"),
        ("v2.0/Datastreams(1)/Observations/create", "for writing"),
        ("v1.1/Datastreams(1)/Thing?$select=name", "with a query"),
        ("v1.1/Things(1)/name?$select=name", "with a query"),
        ("v1.1/Things(1)/properties/owner", "part of a property"),
    ] {
        is_denied(&world, topic, reason).await;
    }
    world.subscribe("v2.0/Things(1)?$select=name", &[]).await;
    world.subscribe("v1.1/Things(1)/name", &[]).await;
}

#[tokio::test]
async fn an_option_that_the_landing_page_rules_out_is_denied_unless_it_can_be_polled() {
    let filtered = "v1.1/Things?$filter=id gt 1";
    let mut world = world_with(json!({"conformance": [format!("{FROST}/MqttExpand.html")]})).await;
    world.set(&[("STA_BACKFILL", "false")]);
    let hub = world.start().await;
    is_denied(&world, filtered, "$filter").await;
    world.subscribe("v1.1/Things?$expand=Locations", &[]).await;
    world.holds(1, "hub_senders").await;
    let mut gets = world.publisher.gets();
    gets.retain(|get| get.target == "/sta/v1.1");
    assert_eq!(
        gets.len(),
        2,
        "once for all requests, and once for the source"
    );
    drop(hub);

    world.set(&[("STA_DENIED_OPTIONS", "none")]);
    let hub = world.start().await;
    world.subscribe(filtered, &[]).await;
    drop(hub);

    world.set(&[("STA_DENIED_OPTIONS", ""), ("STA_BACKFILL", "true")]);
    let _hub = world.start().await;
    world.subscribe(filtered, &[]).await;
}

#[tokio::test]
async fn version_2_names_its_options_and_what_it_denies() {
    let mut world = world_with(json!({
        "conformance": [PUB_SUB, format!("{PUB_SUB}/select"), format!("{PUB_SUB}/expand")],
        "http://www.opengis.net/spec/sensorthings-websub/1.0/conf/discovery": {
            "topics_denied": ["v2.0/Observations"],
            "odata_denied": ["$expand"],
        },
    }))
    .await;
    world.set(&[("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    is_denied(&world, "v2.0/Observations?$select=id", "topics_denied").await;
    is_denied(&world, "v2.0/Things?$expand=Locations", "odata_denied").await;
    is_denied(&world, "v2.0/Things?$filter=id gt 1", "$filter").await;
    let allowed = "v2.0/Datastreams(1)/Observations?$select=id";
    world.subscribe(allowed, &[]).await;
}

#[tokio::test]
async fn a_landing_page_that_cannot_be_read_denies_nothing() {
    let mut world = world_with(json!({})).await;
    world.set(&[("STA_BACKFILL", "false")]);
    world.publisher.on_get(|get| match get.target.as_str() {
        "/sta/v1.1" => Answer::status(500),
        "/sta/v2.0" => Answer::status(200).body("<html>"),
        _ => Answer::status(200),
    });
    let _hub = world.start().await;
    world.subscribe("v1.1/Things?$filter=id gt 1", &[]).await;
    world.subscribe("v2.0/Things?$filter=id gt 1", &[]).await;
}

#[tokio::test]
async fn check_names_the_advertised_broker_when_the_configured_one_fails() {
    let mut world = world_with(json!({PUB_SUB: {"endpoints": ["mqtt://broker.invalid"]}})).await;
    world.broker.stop().await;
    let output = world.run(&["check"]).await;
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("names mqtt://broker.invalid"), "{printed}");
}
