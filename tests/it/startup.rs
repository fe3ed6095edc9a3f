//! Starting and stopping.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::process::Process;
use crate::support::*;

#[tokio::test]
async fn a_wrong_setting_stops_the_start_with_one_line_that_names_it() {
    let mut world = World::new(Store::Sqlite).await;
    let good = world.environment.clone();
    for (name, value) in [
        ("HUB_PORT", "eighty"),
        ("HUB_RETRY_FOR", "soon"),
        ("STA_MQTT_URL", "://"),
        ("HUB_CONFIG", "absent.toml"),
        ("DATABASE_URL", "mysql://x"),
        ("HUB_SUBSCRIBE_TOKEN", ""),
        ("HUB_SUBSCRIBER_TOKEN", "everything"),
    ] {
        world.environment = good.clone();
        world.set(&[(name, value)]);
        let error = world.run_failing(&[]).await;
        assert!(
            error.contains(name) && error.lines().count() == 1,
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_second_hub_gets_neither_the_port_nor_the_sqlite_folder() {
    let mut world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    assert!(world.run_failing(&[]).await.contains("HUB_PORT"));
    assert!(world.run(&["health"]).await.status.success());
    world.set(&[("HUB_PORT", &process::free_port().to_string())]);
    assert!(
        world
            .run_failing(&[])
            .await
            .contains("another hub is using")
    );
    assert!(world.run_failing(&["health"]).await.contains("not healthy"));
}

#[tokio::test]
async fn a_database_from_a_newer_version_is_left_alone() {
    let world = World::new(Store::Postgres).await;
    world.start().await.kill();
    let later_migration = "
        INSERT INTO hub_migrations (version, checksum, oldest_reader_format, oldest_reader_version)
        VALUES (999, 'x', 999, '9.0.0')";
    world.query(later_migration).await;
    assert!(world.run_failing(&[]).await.contains("newer version"));
}

#[tokio::test]
async fn json_logs_are_json_and_sigterm_exits_with_zero() {
    let mut world = World::new(Store::Postgres).await;
    world.set(&[("HUB_LOG_FORMAT", "json")]);
    let mut hub = world.start().await;
    hub.signal("TERM");
    assert_eq!(hub.exits().await.code(), Some(0));
    let lines: Vec<_> = world
        .log()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

/// With a umask that takes nothing away.
async fn start_without_umask(world: &World) -> Process {
    let mut command = Command::new("/bin/sh");
    command
        .args([
            "-c",
            "umask 0; exec \"$0\"",
            env!("CARGO_BIN_EXE_websub-hub"),
        ])
        .env_clear()
        .envs(&world.environment)
        .current_dir(&world.folder)
        .stderr(process::open_log(&world.log_file()));
    let hub = Process::spawn(&mut command);
    world.is_ready(world.port).await;
    hub
}

fn mode_of(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn sqlites_files_are_private_whatever_the_umask_and_whatever_they_were() {
    let world = World::new(Store::Sqlite).await;
    let data = world.folder.path().join("data");
    let files = || -> Vec<PathBuf> {
        let entries = data.read_dir().unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    };
    let assert_private = || {
        for name in ["hub.sqlite", "hub.sqlite-wal", "hub.sqlite-shm", "hub.lock"] {
            assert!(data.join(name).exists(), "{name}");
        }
        for file in files() {
            assert_eq!(mode_of(&file), 0o600, "{file:?}");
        }
    };

    let mut hub = start_without_umask(&world).await;
    assert_eq!(mode_of(&data), 0o700);
    assert_private();

    // A crash leaves the WAL behind.
    hub.kill();
    for path in files().iter().chain([&data]) {
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    let _hub = start_without_umask(&world).await;
    assert_private();
}
