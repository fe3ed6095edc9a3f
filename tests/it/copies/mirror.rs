//! `websub-hub mirror`.

use super::*;
use crate::support::checks::assert_mentions;
use crate::support::database::Database;
use crate::support::frost::Ids;
use crate::support::process::Process;

const FILE: &str = "copy.db";
const TO_FILE: &str = "sqlite:copy.db";
const ROWS: &str = "SELECT datastream_id || ' ' || result FROM observations ORDER BY result";

#[tokio::test]
async fn a_file_follows_the_publisher_from_run_to_run_and_outlives_its_pull() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::with_pages_of(2));
    let gauge = frost.datastream("gauge");
    let ancient = [1.5, 2.5, 3.5].map(|it| frost.observe_at(&gauge, it, "0001-01-01T00:00:00Z"));
    frost.observe_at(
        &gauge,
        "4.5",
        "2020-01-01T01:00:00+01:00/9999-12-30T00:00:00Z",
    );
    let _hub = world.start().await;
    let topic = world.topic(ALL);
    let once = ["mirror", &topic, "--to", TO_FILE, "--once"];
    assert_eq!(world.run_json(0, &once).await["observations"], 4);
    let times =
        "SELECT phenomenon_time || ' ' || phenomenon_time_end FROM observations WHERE result = 4.5";
    assert_eq!(
        world.query_file(FILE, times).await,
        ["2020-01-01T00:00:00.000000Z 9999-12-30T00:00:00.000000Z"]
    );

    let mut live = Process::spawn(world.command().args(&once[..4]));
    frost.delete(&ancient[0]);
    frost.patch(&ancient[1], json!({"result": 5.5}));
    until("the table is equal", async || {
        world.query_file(FILE, ROWS).await == ["1 3.5", "1 4.5", "1 5.5"]
    })
    .await;
    live.kill();

    let id = &world.items("/ops/subscriptions").await[0]["id"];
    world
        .run_ok(&["subscriptions", "remove", &id.to_string()])
        .await;
    frost.delete(&ancient[2]);
    world.run_ok(&once).await;
    assert_eq!(world.query_file(FILE, ROWS).await, ["1 4.5", "1 5.5"]);

    let other = world.topic("v1.1/Datastreams(1)/Observations");
    let error = world
        .run_failing(&["mirror", &other, "--to", TO_FILE])
        .await;
    assert_mentions(error, "has the mirror of");
}

#[tokio::test]
async fn a_feed_with_ids_of_text_fills_two_tables_in_postgres() {
    let mut world = World::new(Store::Sqlite).await;
    let options = Options {
        ids: Ids::Text,
        ..Options::default()
    };
    let frost = frost(&mut world, options);
    let gauge = frost.datastream("it's a gauge");
    frost.observe(&gauge, 1);
    frost.observe(&gauge, json!({"no": "number"}));
    let _hub = world.start().await;
    let target = Database::on_shared_server().await;
    let (feed, url) = (world.url("/feeds/default"), target.url());
    world
        .run_ok(&["mirror", &feed, "--to", &url, "--once"])
        .await;

    let rows = "SELECT name || ' ' || coalesce(CAST(result AS TEXT), observations.data -> 'result' ->> 'no')
                FROM observations JOIN datastreams ON datastreams.id = datastream_id ORDER BY result";
    assert_eq!(
        target.query(rows).await,
        ["it's a gauge 0 1", "it's a gauge 0 number"]
    );
}

#[tokio::test]
async fn a_live_mirror_outlives_its_connection_to_postgres() {
    let mut world = World::new(Store::Sqlite).await;
    let frost = frost(&mut world, Options::default());
    let gauge = frost.datastream("gauge");
    frost.observe(&gauge, 1);
    let _hub = world.start().await;
    let target = Database::on_shared_server().await;
    let (topic, url) = (world.topic(ALL), target.url());
    let once = ["mirror", &topic, "--to", &url, "--once"];
    world.run_ok(&once).await;
    let _live = Process::spawn(world.command().args(&once[..4]));
    frost.observe(&gauge, 2);
    until("it follows live", async || {
        target.query(ROWS).await == ["1 1", "1 2"]
    })
    .await;

    let end_others = "SELECT CAST(pg_terminate_backend(pid) AS TEXT) FROM pg_stat_activity
                      WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert!(!target.query(end_others).await.is_empty());
    frost.observe(&gauge, 3);
    until("it has gone on", async || {
        target.query(ROWS).await == ["1 1", "1 2", "1 3"]
    })
    .await;
}

#[tokio::test]
async fn a_table_of_its_users_own_is_left_alone() {
    let mut world = World::new(Store::Sqlite).await;
    frost(&mut world, Options::default());
    let _hub = world.start().await;
    world.write(FILE, "");
    world
        .query_file(FILE, "CREATE TABLE Observations (mine)")
        .await;
    let error = world
        .run_failing(&["mirror", &world.topic(ALL), "--to", TO_FILE])
        .await;
    assert_mentions(error, "no mirror's");
}
