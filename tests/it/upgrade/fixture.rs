//! Loads the stores of tests/data/format-1, whose README says what they hold.
//!
//! The stores name the ports of their time. Before the hub sees one, its topics and callbacks are
//! moved by SQL to this test's own servers, in the way that format 1 would have stored them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::sql::SQLITE_FILE;
use crate::support::*;

pub const OBSERVATIONS: &str = "v1.1/Observations";

const STORED_PUBLISHER: &str = "http://127.0.0.1:18070";
const SHARDS: u8 = 64;

/// Each has the columns `topic` and `topic_hash`.
const TABLES_WITH_TOPIC_HASH: &[&str] = &[
    "hub_events",
    "hub_archive",
    "hub_trimmed",
    "hub_topics",
    "hub_subscriptions",
    "hub_requests",
];

pub struct Fixture {
    /// What the release said of the store.
    pub recorded: Value,
    /// By name, which is the path of the stored callback.
    pub subscribers: BTreeMap<String, Subscriber>,
}

impl Fixture {
    /// Fills the world's store, and sets what the hub needs in order to keep all of it.
    pub async fn load(world: &mut World, name: &str) -> Self {
        world.allow_publishing();
        world.set(&[
            ("HUB_SECRET_KEY", &"5e".repeat(32)),
            ("HUB_RETENTION_AGE", "10000d"),
            ("HUB_EXPIRY_GRACE", "10000d"),
            ("HUB_RETRY_FOR", "lease"),
            ("STA_BACKFILL", "false"),
        ]);
        let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1");
        let recorded = restore(world, &data.join(name));

        keep_session(world).await;
        move_hub(world).await;
        move_publisher(world).await;
        let subscribers = move_callbacks(world).await;

        // The hub forgets an idempotency key after a day.
        let now = jiff::Timestamp::now().as_millisecond();
        let refresh = format!("UPDATE hub_claims SET claimed_at = {now}");
        world.query(&refresh).await;

        Self {
            recorded: serde_json::from_str(&recorded).unwrap(),
            subscribers,
        }
    }
}

/// Returns the JSON text that was recorded with the store.
fn restore(world: &World, folder: &Path) -> String {
    let Some(database) = &world.database else {
        world.write(SQLITE_FILE, fs::read(folder.join("hub.sqlite")).unwrap());
        return fs::read_to_string(folder.join("sqlite.json")).unwrap();
    };
    let mut psql = Command::new("psql");
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"])
        .arg(folder.join("postgres.sql"))
        .arg(database.url());
    let output = psql.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    fs::read_to_string(folder.join("postgres.json")).unwrap()
}

/// In a real upgrade the broker still has the hub's session. Without it, subscribers would be told
/// of missed events.
async fn keep_session(world: &mut World) {
    world.set(&[("STA_MQTT_CLIENT_ID", "hub")]);
    let connect = b"\x10\x0f\x00\x04MQTT\x04\x00\x00\x3c\x00\x03hub";
    let address = ("127.0.0.1", world.broker.port);
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(connect).await.unwrap();
    let mut connack = [0; 4];
    socket.read_exact(&mut connack).await.unwrap();
}

/// Moves the URLs of hosted topics and custom events. Their keys hold no origin.
async fn move_hub(world: &World) {
    let origin = world.url("");
    // Each stored port has five digits, and `substr` counts from 1.
    let path_start = STORED_PUBLISHER.len() + 1;
    for table in ["hub_subscriptions", "hub_requests", "hub_named_events"] {
        let update = format!(
            "UPDATE {table} SET topic_url = '{origin}' || substr(topic_url, {path_start})
             WHERE topic_url NOT LIKE '{STORED_PUBLISHER}/%'"
        );
        world.query(&update).await;
    }
}

async fn move_publisher(world: &World) {
    for path in [OBSERVATIONS, "v1.1/Things"] {
        let topic = world.topic(path);
        let digest = Sha256::digest(&topic);
        let hash = i64::from_be_bytes(digest[..8].try_into().unwrap());
        for table in TABLES_WITH_TOPIC_HASH {
            let update = format!(
                "UPDATE {table} SET topic = '{topic}', topic_hash = {hash}
                 WHERE topic = '{STORED_PUBLISHER}/sta/{path}'"
            );
            world.query(&update).await;
        }
    }

    let origin = world.publisher.origin();
    for (table, column) in [
        ("hub_subscriptions", "topic_url"),
        ("hub_subscriptions", "options"),
        ("hub_requests", "topic_url"),
        ("hub_requests", "options"),
        ("hub_set_aside", "topic"),
        ("hub_incidents", "topic"),
        ("hub_custom_events", "topic"),
        ("hub_custom_events", "definition"),
        ("hub_leases", "name"),
    ] {
        let update = format!(
            "UPDATE {table} SET {column} = replace({column}, '{STORED_PUBLISHER}', '{origin}')"
        );
        world.query(&update).await;
    }
}

/// Gives each stored callback a new subscriber, and returns them by name.
async fn move_callbacks(world: &World) -> BTreeMap<String, Subscriber> {
    let stored = "SELECT callback FROM hub_subscriptions UNION SELECT callback FROM hub_requests";
    let mut subscribers = BTreeMap::new();
    for callback in world.query(stored).await {
        let (_origin, name) = callback.rsplit_once('/').unwrap();
        let server = Subscriber::new().await;
        let origin = server.origin();
        // With the name in it, a new URL cannot be mistaken for a stored one of another name.
        let url = format!("{origin}/{name}");
        let update = format!(
            "UPDATE hub_subscriptions SET callback = '{url}' WHERE callback = '{callback}';
             UPDATE hub_requests SET callback = '{url}', callback_origin = '{origin}'
             WHERE callback = '{callback}'"
        );
        world.query(&update).await;
        subscribers.insert(name.to_owned(), server.at(url));
    }
    subscribers
}

/// Makes a moved subscription to the observations renewable, by giving it the `pair` that format 1
/// derives from its new topic and callback. The others keep their stored `pair`, because it also
/// seals the credentials.
pub async fn allow_renewal(world: &World, subscriber: &Subscriber) {
    let callback = &subscriber.url;
    let digest = Sha256::digest(format!("{}\n{callback}", world.topic(OBSERVATIONS)));
    let shard = digest[0] % SHARDS;
    let pair = match world.database {
        Some(_) => format!("'\\x{}'", hex::encode(digest)),
        None => format!("x'{}'", hex::encode(digest)),
    };
    for table in ["hub_subscriptions", "hub_requests"] {
        let update = format!(
            "UPDATE {table} SET pair = {pair}, shard = {shard} WHERE callback = '{callback}'"
        );
        world.query(&update).await;
    }
}

/// The events that `websub-hub export` gives for a topic's URL.
pub async fn export(world: &World, topic: &str) -> Vec<Value> {
    let text = world.run_ok(&["export", topic]).await;
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}
