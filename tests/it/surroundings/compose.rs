//! What Compose leaves to the hub. `scripts/interop compose` runs the containers.

use super::init::forget_settings;
use crate::support::checks::assert_mentions;
use crate::support::frost::{Frost, Options};
use crate::support::*;

/// On the landing page.
fn name_broker(world: &World, frost: &Frost) {
    let endpoints = format!(
        r#""serverSettings":{{"endpoints":["{}"],"#,
        world.broker.url()
    );
    frost.interfere(move |_, answer| {
        answer.rewritten(|body| body.replace(r#""serverSettings":{"#, &endpoints))
    });
}

#[tokio::test]
async fn a_root_alone_is_polled_until_its_broker_answers() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::default());
    let gauge = frost.datastream("gauge");
    name_broker(&world, &frost);
    forget_settings(&mut world);
    let root = format!("{}/sta", world.publisher.origin());
    world.write("kept/STA_ROOT_URL", format!("{root}\n"));
    world.write("kept/HUB_OPS_TOKEN", "generated\n");
    // Here, loopback is not to be taken for the Docker host.
    world.set(&[("HUB_COMPOSE_DIR", "kept"), ("PUBLISHER_URL", &root)]);
    assert_eq!(
        world.run_json(0, &["console"]).await["ops_token"],
        "generated"
    );

    world.broker.stop().await;
    let _hub = world.start().await;
    assert_mentions(world.log(), "serves SensorThings v1.1");
    assert_mentions(world.log(), "The hub polls the server");
    let subscriber = world.subscribe(TOPIC, &[]).await;
    frost.observe(&gauge, 7);
    subscriber.receives(1).await;

    world.broker.start().await;
    until("the hub takes to the broker", async || {
        world.broker.subscribes_to(TOPIC) > 0
    })
    .await;
    assert_mentions(
        world.log(),
        &format!("Its broker is {}", world.broker.url()),
    );
    frost.announce(&frost.observe(&gauge, 8), &[TOPIC]).await;
    let posts = subscriber.receives(2).await;
    assert_eq!(
        [0, 1].map(|index| posts[index].json()["result"].clone()),
        [7, 8]
    );
}

#[tokio::test]
async fn a_hub_is_not_ready_until_its_server_answers() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = world.frost(Options::default());
    forget_settings(&mut world);
    let root = format!("{}/sta", world.publisher.origin());
    let pasted = format!("{root}/v1.1/");
    world.set(&[
        ("HUB_COMPOSE_DIR", "kept"),
        ("STA_ROOT_URL", &pasted),
        ("PUBLISHER_URL", &root),
    ]);
    frost.fail("", 401);
    let _hub = world.start_node(world.port, "/healthz").await;
    assert_mentions(world.log(), "answers 401");
    until("it says why", async || {
        world.get("/readyz").await.text.contains("STA_ROOT_URL")
    })
    .await;

    frost.recover();
    name_broker(&world, &frost);
    world.is_ready(world.port).await;
    world.subscribe("v1.1/Things", &[]).await;
}
