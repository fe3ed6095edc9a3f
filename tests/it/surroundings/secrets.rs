//! Secrets from files, and an environment that others have written to.

use crate::support::checks::assert_mentions;
use crate::support::*;

#[tokio::test]
async fn secrets_come_from_files_beside_the_variables_of_kubernetes() {
    let mut world = World::new(Store::Postgres).await;
    world.write("token", "\u{feff}from-a-file-of-its-own\r\n");
    world.write("database", world.database.as_ref().unwrap().url() + "\n");
    world.set(&[
        ("HUB_SUBSCRIBE_TOKEN_FILE", "token"),
        ("DATABASE_URL", ""),
        ("DATABASE_URL_FILE", "database"),
        ("POSTGRES_PORT", "tcp://127.0.0.1:5432"),
        ("HUB_LINE_PORT", "tcp://127.0.0.1:4001"),
    ]);
    let _hub = world.start().await;
    let stranger = Subscriber::new().await;
    assert_eq!(
        world.ask("subscribe", &stranger, TOPIC, &[]).await.status,
        401
    );
    world
        .subscribe(TOPIC, &[("hub.token", "from-a-file-of-its-own")])
        .await;
    assert_eq!(world.count("hub_subscriptions").await, 1);
}

#[tokio::test]
async fn a_file_that_gives_no_clear_secret_stops_the_start() {
    let mut world = World::new(Store::Sqlite).await;
    world.write("empty", "\n");
    world.write("token", "from-a-file-of-its-own");
    for (file, variable, cause) in [
        ("missing", "", "cannot read missing"),
        ("empty", "", "is empty"),
        ("token", "from-the-environment", "HUB_SUBSCRIBE_TOKEN_FILE"),
    ] {
        world.set(&[
            ("HUB_SUBSCRIBE_TOKEN_FILE", file),
            ("HUB_SUBSCRIBE_TOKEN", variable),
        ]);
        assert_mentions(world.run_failing(&[]).await, cause);
    }
}

#[tokio::test]
async fn dotenv_can_hold_two_headers_and_the_lines_of_other_programs() {
    for headers in ["\"X-One: 1\nX-Two: a$b\"", r#""X-One: 1\nX-Two: a$b""#] {
        let world = World::new(Store::Sqlite).await;
        world.write(
            ".env",
            format!("THEIR_KEY='-----BEGIN\nabc\n-----END'\nSTA_HEADERS={headers}\n"),
        );
        let _hub = world.start().await;
        world.subscribe(TOPIC, &[]).await;
        // The first asks as a stranger would.
        let request = &world.publisher.gets()[1];
        assert_eq!(
            [request.header("x-one"), request.header("x-two")],
            ["1", "a$b"]
        );
    }
}

#[tokio::test]
async fn a_name_with_decomposed_accents_is_the_composed_one() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_NAME", "Zu\u{308}rich")]);
    let _hub = world.start().await;
    assert_eq!(
        world.items("/ops/publishers").await[0]["name"],
        "Z\u{fc}rich"
    );
}
