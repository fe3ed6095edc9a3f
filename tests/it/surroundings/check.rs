//! `check`.

use crate::support::checks::{assert_mentions, column, fields};
use crate::support::database::Database;
use crate::support::frost::Options;
use crate::support::proxy::{Mode, Proxy};
use crate::support::server::Server;
use crate::support::*;

/// Runs `check`, expects exactly one part to fail, and returns that finding.
pub async fn failure(world: &World, part: &str, arguments: &[&str]) -> Value {
    let report = world.run_json(1, &[&["check"], arguments].concat()).await;
    let mut failed = report["checks"].as_array().unwrap().clone();
    failed.retain(|finding| finding["verdict"] == "failed");
    assert_eq!(
        (&report["ok"], column(&failed, "part")),
        (&json!(false), json!([part])),
        "{report}"
    );
    failed.remove(0)
}

on_both_stores!(
    async fn check_passes_beside_a_running_hub_and_does_not_disturb_it(world: World) {
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        let connection = async || {
            let publishers = world.items("/ops/publishers").await;
            fields(&publishers[0], &["connected", "since", "detail"])
        };
        let before = connection().await;
        let feed = world.broker.feed(TOPIC, 0).await;
        let text = world.run_ok(&["check", &world.topic(TOPIC)]).await;
        for part in [
            "settings",
            "store",
            "broker",
            "publisher",
            &format!("its MQTT topic is {TOPIC}"),
        ] {
            assert_mentions(&text, part);
        }
        subscriber.receives_numbers(0..feed.stop().await).await;
        assert_eq!(connection().await, before);
        // Once for the hub, and once for the check.
        assert_eq!(world.broker.subscribes_to(TOPIC), 2);
    }

    async fn check_creates_nothing_before_the_first_start(world: World) {
        assert_eq!(world.run_json(0, &["check"]).await["ok"], true);
        assert_eq!(std::fs::read_dir(&world.folder).unwrap().count(), 0);
        if world.database.is_some() {
            assert_eq!(
                world.count("pg_tables WHERE schemaname = 'public'").await,
                0
            );
        }
    }
);

#[tokio::test]
async fn check_names_the_broken_part_and_how_to_mend_it() {
    let mut world = World::new(Store::Sqlite).await;
    let working = world.environment.clone();
    let closed = Proxy::to(world.broker.port).await;
    closed.set(Mode::Cut);
    world.write("a-file", "");
    let address = format!("127.0.0.1:{}", closed.port);
    for (part, name, value, detail, remedy) in [
        (
            "settings",
            "HUB_PORT",
            "many".to_owned(),
            "HUB_PORT",
            "settings.example.toml",
        ),
        (
            "store",
            "HUB_DATA_DIR",
            "a-file/data".to_owned(),
            "a-file",
            "HUB_DATA_DIR",
        ),
        (
            "store",
            "DATABASE_URL",
            format!("postgres://me:hush@{address}/hub"),
            &address,
            "DATABASE_URL",
        ),
        (
            "broker",
            "STA_MQTT_URL",
            format!("mqtt://me:hush@{address}"),
            &address,
            "STA_MQTT_URL",
        ),
        (
            "publisher",
            "STA_ROOT_URL",
            format!("http://{address}/sta"),
            &address,
            "STA_ROOT_URL",
        ),
    ] {
        world.environment = working.clone();
        world.set(&[(name, &value)]);
        let finding = failure(&world, part, &[]).await;
        assert_mentions(&finding["detail"], detail);
        assert_mentions(&finding["remedy"], remedy);
        assert!(!finding.to_string().contains("hush"));
    }
}

#[tokio::test]
async fn check_says_why_a_topic_would_be_denied() {
    let world = World::new(Store::Sqlite).await;
    let outside = format!("{}/elsewhere", world.publisher.origin());
    assert_mentions(
        &failure(&world, "topic", &[&outside]).await["detail"],
        &world.topic(""),
    );
    assert_mentions(
        &failure(&world, "topic", &[&world.topic("a?$top=1")]).await["detail"],
        "$top",
    );
    world.publisher.on_get(|_| Answer::status(200));
    assert_mentions(
        &failure(&world, "topic", &[&world.topic(TOPIC)]).await["detail"],
        "hub",
    );
}

#[tokio::test]
async fn check_fails_where_no_subscription_to_a_plain_frost_could_work() {
    let mut world = World::new(Store::Sqlite).await;
    world.frost(Options::default()).datastream("gauge");
    assert_mentions(world.run_ok(&["check"]).await, &format!("grants {TOPIC}"));
    let working = world.environment.clone();
    let root = format!("{}/sta", world.publisher.origin());
    let moved = Server::new().await;
    let origin = world.publisher.origin();
    moved.on_get(move |get| {
        Answer::status(301).header("location", format!("{origin}{}", get.target))
    });
    let to_root = format!("STA_ROOT_URL={root}");
    for (part, name, value, remedy) in [
        (
            "topic",
            "STA_DISCOVERY",
            String::new(),
            "STA_DISCOVERY=exists",
        ),
        (
            "publisher",
            "STA_ROOT_URL",
            format!("{root}/v1.1"),
            &to_root,
        ),
        (
            "publisher",
            "STA_ROOT_URL",
            format!("{}/sta", moved.origin()),
            &to_root,
        ),
        ("endpoint", "HUB_URL", world.url("/"), "/api/subscriptions"),
    ] {
        world.environment = working.clone();
        world.set(&[(name, &value)]);
        assert_mentions(&failure(&world, part, &[]).await["remedy"], remedy);
    }
}

#[tokio::test]
async fn check_fails_on_a_database_in_which_the_hub_cannot_work() {
    let mut world = World::new(Store::Postgres).await;
    let database = world.database.clone().unwrap();
    let role = format!("{}_guest", database.name);
    database
        .query(&format!(
            "CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC"
        ))
        .await;
    world.set(&[(
        "DATABASE_URL",
        &database.url().replace("websub@", &format!("{role}@")),
    )]);
    let grant = format!("GRANT CREATE ON SCHEMA public TO {role}");
    assert_mentions(&failure(&world, "store", &[]).await["remedy"], &grant);
    database.query(&grant).await;
    world.run_ok(&["check"]).await;
    drop(world.start().await);

    database
        .query(&format!(
            "ALTER ROLE {role} SET default_transaction_read_only = on"
        ))
        .await;
    assert_mentions(&failure(&world, "store", &[]).await["remedy"], "read_only");

    let name = format!("{}_latin", database.name);
    database
        .query(&format!(
            "CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0"
        ))
        .await;
    world.use_database(Database { name, ..database });
    assert_mentions(&failure(&world, "store", &[]).await["remedy"], "UTF8");
}

#[tokio::test]
async fn an_unknown_option_of_the_database_is_named_by_check_and_in_the_log() {
    let mut world = World::new(Store::Postgres).await;
    let url = world.database.as_ref().unwrap().url();
    world.set(&[("DATABASE_URL", &format!("{url}&schema=hub"))]);
    assert_mentions(world.run_ok(&["check"]).await, "options[search_path]");
    let _hub = world.start().await;
    assert_mentions(world.log(), "the option schema in DATABASE_URL");
}
