//! A store that answers but does not commit, and retention that cannot do its work.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::database::Database;
use crate::support::postgres::Postgres;
use crate::support::process::free_port;
use crate::support::process::{Process, open_log};
use crate::support::reply::Reply;
use crate::support::world::OPS_TOKEN;
use crate::support::*;

async fn is_unready_for(world: &World, cause: &str) {
    until(&format!("/readyz says {cause}"), async || {
        let reply = world.get("/readyz").await;
        reply.status == 503 && reply.text.contains(cause)
    })
    .await;
    assert_eq!(world.metric("websub_store_up").await, 0.0);
}

async fn becomes_ready(world: &World) {
    until("the hub is ready", async || {
        let reply = world.client.get(world.url("/readyz")).send().await;
        reply.is_ok_and(|reply| reply.status() == 200)
    })
    .await;
}

async fn check_fails_for(world: &World, cause: &str) {
    let report = world.run_json(1, &["check"]).await.to_string();
    assert!(report.contains(cause), "{report}");
}

#[tokio::test]
async fn a_publication_of_all_tables_stops_nothing() {
    let world = World::new(Store::Postgres).await;
    world
        .query("CREATE PUBLICATION everything FOR ALL TABLES")
        .await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..3)).await;
    subscriber.receives_numbers(0..3).await;

    // Events are only ever inserted, and dropped with their partition.
    let without_identity = r"SELECT relname FROM pg_class
        WHERE relname LIKE 'hub\_%' AND relname NOT LIKE 'hub\_events%' AND relkind = 'r'
          AND relreplident <> 'f'
          AND NOT EXISTS (SELECT 1 FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)";
    assert_eq!(world.query(without_identity).await, [""; 0]);

    world
        .query("ALTER TABLE hub_log REPLICA IDENTITY DEFAULT")
        .await;
    is_unready_for(&world, "replica identity").await;
    check_fails_for(&world, "replica identity").await;
}

#[tokio::test]
async fn an_idle_hub_names_a_missing_privilege_a_read_only_database_and_a_standby() {
    let server = Postgres::new();
    let database = Database::create(server.port).await;
    let mut world = World::new(Store::Sqlite).await;
    world.use_database(database.clone());
    world
        .query("CREATE ROLE hub LOGIN; GRANT ALL ON SCHEMA public TO hub")
        .await;
    world.set(&[("DATABASE_URL", &database.url().replace("websub@", "hub@"))]);
    let _hub = world.start().await;

    world.query("REVOKE INSERT ON hub_events FROM hub").await;
    is_unready_for(&world, "lacks a privilege").await;
    check_fails_for(&world, "lacks a privilege").await;
    world.query("GRANT INSERT ON hub_events TO hub").await;
    becomes_ready(&world).await;

    world
        .query("ALTER SYSTEM SET default_transaction_read_only = on")
        .await;
    world.query("SELECT pg_reload_conf()").await;
    is_unready_for(&world, "is read-only").await;
    check_fails_for(&world, "is read-only").await;

    let data_folder = world.query("SHOW data_directory").await.remove(0);
    server.stop();
    fs::write(PathBuf::from(data_folder).join("standby.signal"), "").unwrap();
    server.start();
    is_unready_for(&world, "standby").await;
    check_fails_for(&world, "standby").await;
}

#[tokio::test]
async fn failing_appends_make_the_hub_unready_until_one_succeeds() {
    let world = World::new(Store::Postgres).await;
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world
        .query("ALTER TABLE hub_events ADD CONSTRAINT no_events CHECK (FALSE)")
        .await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    is_unready_for(&world, "no_events").await;
    // Another node, which has tried no commit, says so too.
    let port = free_port();
    let _other = world.start_node(port, "/healthz").await;
    for port in [world.port, port] {
        until("the subscription is failing", async || {
            let url = format!("http://127.0.0.1:{port}/ops/subscriptions");
            let listed = Reply::to(world.client.get(url).bearer_auth(OPS_TOKEN)).await;
            listed.text.contains("The hub cannot store events")
        })
        .await;
    }

    world
        .query("ALTER TABLE hub_events DROP CONSTRAINT no_events")
        .await;
    subscriber.receives_numbers(0..1).await;
    becomes_ready(&world).await;
    assert!(world.items("/ops/incidents?kind=rejected").await.is_empty());
}

/// Has the database refuse the rows of a table for which a condition holds.
async fn refuse(world: &World, table: &str, condition: &str) {
    let statement = match world.database {
        Some(_) => format!("ALTER TABLE {table} ADD CONSTRAINT trial CHECK (NOT ({condition}))"),
        None => format!(
            "CREATE TRIGGER trial_{table} BEFORE INSERT ON {table}
             WHEN NEW.{condition} BEGIN SELECT RAISE(ABORT, 'trial'); END"
        ),
    };
    world.query(&statement).await;
}

on_both_stores!(
    async fn a_row_that_the_database_refuses_costs_only_itself(world: World) {
        world.allow_publishing();
        world.start().await.stop().await;
        refuse(&world, "hub_events", "bytes > 5000").await;
        refuse(&world, "hub_incidents", "topic = '/untold'").await;
        let odd = "odd".repeat(2000);
        let _hub = world.start().await;
        for source in ["untold", "told"] {
            let message = json!({"source": source, "text": odd}).to_string();
            let reply = Reply::to(world.sending(message)).await;
            assert_eq!(reply.status, 400, "{reply:?}");
            assert!(reply.text.contains("database refuses it"), "{reply:?}");
        }

        let subscriber = world.subscribe(TOPIC, &[]).await;
        let event = |n: u64| json!({"n": n, "text": if n % 10 == 3 { odd.as_str() } else { "" }});
        let events = (0..30).map(|n| event(n).to_string());
        world.broker.publish(TOPIC, events).await;
        subscriber
            .receives_numbers((0..30).filter(|n| n % 10 != 3))
            .await;
        let incidents = world.lists(4, "/ops/incidents?kind=rejected").await;
        assert!(incidents[0]["detail"].to_string().contains("trial"));
        let record = world.record(&subscriber).await;
        assert_eq!(record["concerns"][0], "rejected", "{record}");
        assert_eq!(world.get("/readyz").await.status, 200);
    }
);

#[tokio::test]
async fn a_trim_that_a_backup_blocks_reports_no_gap() {
    let mut world = World::new(Store::Postgres).await;
    world.set(&[("HUB_RETENTION_AGE", "5s")]);
    let mut hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.act(&subscriber, "pause", None).await;
    world.broker.publish(TOPIC, numbered(0..3)).await;
    world
        .holds(1, "hub_segments WHERE after_position = 3")
        .await;

    let mut backup = world.database.as_ref().unwrap().connect().await;
    let lock = sqlx::raw_sql("BEGIN; LOCK TABLE hub_blocks IN ACCESS SHARE MODE");
    lock.execute(&mut backup).await.unwrap();
    until("a trim has given way", async || {
        world.log().contains("trimming the log")
    })
    .await;
    assert_eq!(world.record(&subscriber).await["gap"], Value::Null);

    // After a restart the events come from the store, past its marks.
    hub.stop().await;
    let _hub = world.start().await;
    world.act(&subscriber, "resume", None).await;
    subscriber.receives_numbers(0..3).await;
    assert_eq!(world.metric("websub_gaps").await, 0.0);
    assert!(world.items("/ops/incidents?kind=gap").await.is_empty());
}

/// Runs a program with a disk of 18 MiB at `disk`, which only that process sees.
fn on_small_disk(world: &World, program: &str) -> Command {
    let script = r#"mkdir -p disk && mount -t tmpfs -o size=18m tmpfs disk && exec "$0""#;
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script, program])
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .envs(&world.environment)
        .current_dir(&world.folder)
        .stderr(open_log(&world.log_file()));
    command
}

#[tokio::test]
async fn retention_frees_a_full_sqlite_disk_whoever_filled_it() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_DATA_DIR", "disk/data"), ("HUB_RETENTION_AGE", "4s")]);
    if !on_small_disk(&world, "true")
        .status()
        .is_ok_and(|status| status.success())
    {
        return println!("skipped: this user cannot mount a tmpfs in a namespace");
    }
    let hub = Process::spawn(&mut on_small_disk(&world, env!("CARGO_BIN_EXE_websub-hub")));
    let disk = PathBuf::from(format!("/proc/{}/cwd/disk", hub.id()));
    becomes_ready(&world).await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    let large = |n: u64| json!({"n": n, "noise": checks::noise(200_000)}).to_string();
    world.broker.publish(TOPIC, (0..70).map(large)).await;
    subscriber.receives_numbers(0..70).await;

    until("all is trimmed", async || {
        world.metric("websub_log_events").await == 0.0
    })
    .await;
    world.broker.publish(TOPIC, (70..90).map(large)).await;
    subscriber.receives_numbers(0..90).await;
    let reserve = disk.join("data/hub.reserve");
    assert!(reserve.exists());
    let mut other = fs::File::create(disk.join("other")).unwrap();
    until("the reserve is given up", async || {
        // Again and again, since the hub may still be giving back what it trimmed before. Only
        // what was free beside the reserve is taken.
        let space = rustix::fs::statvfs(&disk).unwrap();
        if reserve.exists() {
            let filling = vec![0; (space.f_bavail * space.f_frsize) as usize];
            let _ = std::io::Write::write_all(&mut other, &filling);
        }
        world.log().contains("gave up hub.reserve")
    })
    .await;

    world.broker.publish(TOPIC, numbered(90..91)).await;
    subscriber.receives_numbers(0..91).await;
    until("the reserve is back", async || reserve.exists()).await;
    becomes_ready(&world).await;
}
