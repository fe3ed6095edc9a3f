//! `init`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::broker::Broker;
use crate::support::checks::assert_mentions;
use crate::support::frost::Options;
use crate::support::process::free_port;
use crate::support::server::Server;
use crate::support::*;

/// Leaves to `.env` what `init` is to find.
pub fn forget_settings(world: &mut World) {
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
    let stranger = Subscriber::new().await;
    let reply = world.ask("subscribe", &stranger, TOPIC, &[]).await;
    assert_eq!(reply.status, 401);
    let mut lines = written.lines();
    let token = lines.find_map(|line| line.strip_prefix("HUB_SUBSCRIBE_TOKEN="));
    let subscriber = world
        .subscribe(TOPIC, &[("hub.token", token.unwrap())])
        .await;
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

    let for_compose = world
        .run_ok(&[&arguments[..], &["--compose"]].concat())
        .await;
    let api = world
        .publisher
        .origin()
        .replace("127.0.0.1", "host.docker.internal");
    assert_mentions(&for_compose, &format!("PUBLISHER_URL={api}/sta\n"));
    assert_mentions(&for_compose, "STA_MQTT_URL=mqtt://host.docker.internal:");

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

#[tokio::test]
async fn init_gives_one_login_to_the_api_and_the_broker_whatever_its_characters() {
    let passwords = ["p$ss #1 \"ö\" ", "it's #1", "it's \"$5\" @ 100%41\\"];
    let mut world = World::new(Store::Sqlite).await;
    forget_settings(&mut world);
    let accounts = world.folder.path().join("accounts");
    fs::write(&accounts, "").unwrap();
    for (number, password) in passwords.iter().enumerate() {
        let mut add = Command::new("mosquitto_passwd");
        add.arg("-b").arg(&accounts);
        add.args([&format!("hub{number}"), *password]);
        assert!(add.output().unwrap().status.success());
    }
    let settings = format!(
        "allow_anonymous false\npassword_file {}",
        accounts.display()
    );
    world.broker = Broker::with(&settings).await;
    advertise(&world, world.broker.port);

    for (number, password) in passwords.iter().enumerate() {
        let (root, user) = (world.topic(""), format!("hub{number}"));
        let init = ["init", &root, "--user", &user];
        assert_mentions(world.run_failing(&init).await, "--password-file");
        let wrong = [&init[..], &["--password", "wrong"]].concat();
        assert_mentions(world.run_failing(&wrong).await, "refuses the login");
        world.write("password", format!("{password}\r\n"));
        let right = [&init[..], &["--password-file", "password"]].concat();
        world.run_ok(&right).await;

        let asked_by_init = world.publisher.gets().len();
        let mut hub = world.start().await;
        let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
        world.run(&["check"]).await;
        let gets = world.publisher.gets().split_off(asked_by_init);
        let mut logins = gets.iter().map(|get| get.header("authorization"));
        assert!(logins.any(|login| login == format!("Basic {basic}")));
        hub.stop().await;
        fs::remove_file(world.folder.path().join(".env")).unwrap();
        fs::remove_dir_all(world.folder.path().join("data")).unwrap();
    }
}

#[tokio::test]
async fn init_takes_no_login_along_a_redirect_to_another_server() {
    let mut world = World::new(Store::Sqlite).await;
    forget_settings(&mut world);
    let moved = Server::new().await;
    let landing_page = world.topic("v1.1");
    moved.on_get(move |_| Answer::status(308).header("location", &landing_page));
    let arguments = ["init", &moved.origin(), "--user", "hub", "--password", "x"];
    assert_mentions(world.run_failing(&arguments).await, "redirects to");
    assert!(world.publisher.gets().is_empty());
}
