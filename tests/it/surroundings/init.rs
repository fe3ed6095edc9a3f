//! `init`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::checks::assert_mentions;
use crate::support::frost::Options;
use crate::support::process::free_port;
use crate::support::server::Server;
use crate::support::*;

/// Leaves to `.env` what `init` is to find.
fn forget_settings(world: &mut World) {
    let is_found = |name: &str| name.starts_with("STA_") || name == "HUB_OPS_TOKEN";
    world.environment.retain(|name, _| !is_found(name));
}

/// A landing page that names a broker on this port of `localhost`.
fn advertise(world: &World, port: u16) {
    let binding =
        "http://www.opengis.net/spec/iot_sensing/1.1/req/receive-updates-via-mqtt/receive-updates";
    let settings = json!({binding: {"endpoints": [format!("mqtt://localhost:{port}")]}});
    let page = json!({"value": [], "serverSettings": settings}).to_string();
    world
        .publisher
        .on_get(move |_| Answer::status(200).body(page.clone()));
}

#[tokio::test]
async fn what_init_writes_passes_check_and_delivers() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::default());
    let gauge = frost.datastream("gauge");
    forget_settings(&mut world);
    let arguments = [
        "init",
        &world.topic(TOPIC),
        "--mqtt-url",
        &world.broker.url(),
    ];
    world.run_ok(&arguments).await;
    let file = world.folder.path().join(".env");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let written = fs::read_to_string(&file).unwrap();
    assert_mentions(world.run_failing(&arguments).await, "exists already");
    assert_eq!(fs::read_to_string(&file).unwrap(), written);

    let report = world.run_ok(&["check"]).await;
    assert!(!report.contains("warning"), "{report}");
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    frost.announce(&frost.observe(&gauge, 7), &[TOPIC]).await;
    assert_eq!(subscriber.receives(1).await[0].json()["result"], 7);
    assert_mentions(
        world.run_ok(&["subscriptions", "list"]).await,
        &subscriber.url,
    );
}

#[tokio::test]
async fn init_follows_a_redirect_and_takes_the_advertised_broker_or_else_polls() {
    let mut world = World::new(Store::Sqlite).await;
    forget_settings(&mut world);
    let moved = Server::new().await;
    let landing_page = world.topic("v1.1");
    moved.on_get(move |_| Answer::status(308).header("location", &landing_page));
    let arguments = ["init", &moved.origin(), "--output", "-"];

    advertise(&world, world.broker.port);
    let written = world.run_ok(&arguments).await;
    assert_mentions(
        &written,
        &format!("STA_ROOT_URL={}/sta\n", world.publisher.origin()),
    );
    assert_mentions(&written, &format!("STA_MQTT_URL={}\n", world.broker.url()));
    assert_mentions(&written, "STA_DISCOVERY=exists\n");

    advertise(&world, free_port());
    assert_mentions(world.run_ok(&arguments).await, "STA_KIND=poll\n");
}

#[tokio::test]
async fn init_writes_nothing_for_another_kind_of_server() {
    let world = World::new(Store::Sqlite).await;
    world
        .publisher
        .on_get(|_| Answer::status(200).body("<html>"));
    assert_mentions(
        world.run_failing(&["init", &world.topic("")]).await,
        "SensorThings",
    );
    assert!(!world.folder.path().join(".env").exists());
}
