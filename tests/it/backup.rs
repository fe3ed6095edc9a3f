//! Backup and restore, as docs/operating.md describes them.

use std::process::Command;

use crate::support::database::Database;
use crate::support::proxy::Mode;
use crate::support::*;

/// Copies the store of the running hub. Nodes that are started from now on use the copy.
pub async fn copy_store(world: &mut World) {
    let Some(original) = world.database.clone() else {
        let copy = world.folder.path().join("restored/hub.sqlite");
        std::fs::create_dir(copy.parent().unwrap()).unwrap();
        world
            .query(&format!("VACUUM INTO '{}'", copy.display()))
            .await;
        return world.set(&[("HUB_DATA_DIR", "restored")]);
    };
    let copy = Database::on_shared_server().await;
    let script = r#"pg_dump -Fc -f hub.dump "$0" && pg_restore --no-owner -d "$1" hub.dump"#;
    let mut shell = Command::new("sh");
    assert!(
        shell
            .args(["-c", script, &original.url(), &copy.url()])
            .current_dir(&world.folder)
            .status()
            .unwrap()
            .success()
    );
    world.use_database(copy);
}

on_both_stores!(
    async fn a_backup_of_a_running_hub_restores_subscriptions_secrets_and_backlogs(world: World) {
        world.set(&[("HUB_SECRET_KEY", &"5e".repeat(32))]);
        let mut hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[("hub.secret", "s")]).await;
        subscriber.answer(503);
        world.broker.publish(TOPIC, numbered(0..5)).await;
        world.shows(&subscriber, "lag", 5).await;
        copy_store(&mut world).await;
        hub.stop().await;

        subscriber.answer(200);
        world.broker.publish(TOPIC, numbered(5..10)).await;
        let _hub = world.start().await;
        subscriber.receives_numbers(0..10).await;
        assert!(
            subscriber
                .accepted()
                .iter()
                .all(|post| post.is_signed_with("s"))
        );
    }
);

#[tokio::test]
async fn a_restore_under_a_running_hub_is_recorded_and_skips_no_new_event() {
    let mut world = World::new(Store::Postgres).await;
    let original = world.database.clone().unwrap();
    let link = world.proxy_database().await;
    let mut hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..5)).await;
    subscriber.receives_numbers(0..5).await;
    copy_store(&mut world).await;
    world.broker.publish(TOPIC, numbered(5..10)).await;
    subscriber.receives_numbers(0..10).await;

    // The server and its timeline stay the same, unlike in a failover.
    link.set(Mode::Cut);
    let copy = world.database.replace(original.clone()).unwrap();
    let server = Database::maintenance(original.port);
    let drop_original = format!("DROP DATABASE {} WITH (FORCE)", original.name);
    server.query(&drop_original).await;
    let rename_copy = format!("ALTER DATABASE {} RENAME TO {}", copy.name, original.name);
    server.query(&rename_copy).await;
    link.set(Mode::Pass);

    world.broker.publish(TOPIC, numbered(10..13)).await;
    subscriber.receives_numbers(0..13).await;
    let posts = subscriber.accepted();
    let first_new = posts.iter().find(|post| post.numbers() == [10]).unwrap();
    assert!(first_new.position() > 10);
    assert!(posts[10..].iter().any(|post| post.gap().is_some()));
    assert_eq!(world.rewinds().await.len(), 1);
    assert_eq!(hub.exit_status(), None);
}
