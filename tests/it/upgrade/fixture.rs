//! Loads the stores of tests/data, whose READMEs say what they hold.
//!
//! The stores name the ports of their time. Before the hub sees one, its topics and callbacks are
//! moved by SQL to this test's own servers, in the way that format 1 would have stored them. Format
//! 2 has its publisher's root in too many digests, so there `PUBLISHER_URL` leads to the test's.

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
pub const FORMAT_2_ROOT: &str = "http://127.0.0.1:18080/FROST-Server";
pub const FORMAT_2_TOKEN: &str = "everything";
pub const SECRET_KEY: [u8; 32] = [0x5e; 32];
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
    /// Fills the world's store with one in format 1.
    pub async fn load(world: &mut World, name: &str) -> Self {
        world.allow_publishing();
        world.set(&[("STA_BACKFILL", "false")]);
        let fixture = Self::load_any(world, &format!("format-1/{name}"), STORED_PUBLISHER).await;
        move_publisher(world).await;

        // The hub forgets an idempotency key after a day.
        let now = jiff::Timestamp::now().as_millisecond();
        let refresh = format!("UPDATE hub_claims SET claimed_at = {now}");
        world.query(&refresh).await;
        fixture
    }

    pub async fn load_format_2(world: &mut World) -> Self {
        world.set(&[
            ("HUB_SUBSCRIBE_TOKEN", FORMAT_2_TOKEN),
            ("HUB_MAX_LEASE_SECONDS", "900000000"),
            ("STA_ROOT_URL", FORMAT_2_ROOT),
            ("PUBLISHER_URL", &world.topic("")),
        ]);
        Self::load_any(world, "format-2", FORMAT_2_ROOT).await
    }

    /// Also sets what the hub needs in order to keep all of the store.
    async fn load_any(world: &mut World, folder: &str, stored_publisher: &str) -> Self {
        world.set(&[
            ("HUB_SECRET_KEY", &hex::encode(SECRET_KEY)),
            ("HUB_RETENTION_AGE", "10000d"),
            ("HUB_EXPIRY_GRACE", "10000d"),
            ("HUB_RETRY_FOR", "lease"),
        ]);
        let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
        let recorded = restore(world, &data.join(folder));
        keep_session(world).await;
        move_hub(world, stored_publisher).await;
        Self {
            recorded: serde_json::from_str(&recorded).unwrap(),
            subscribers: move_callbacks(world).await,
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

/// Moves the URLs of hosted topics, custom events and feeds. Their keys hold no origin.
async fn move_hub(world: &World, stored_publisher: &str) {
    let origin = world.url("");
    // Each stored port has five digits, and `substr` counts from 1.
    let path_start = STORED_PUBLISHER.len() + 1;
    for table in ["hub_subscriptions", "hub_requests", "hub_named_events"] {
        let update = format!(
            "UPDATE {table} SET topic_url = '{origin}' || substr(topic_url, {path_start})
             WHERE topic_url NOT LIKE '{stored_publisher}/%'"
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
    let key = format_1_key(&world.topic(OBSERVATIONS), callback);
    let columns = key_columns(world, key);
    for table in ["hub_subscriptions", "hub_requests"] {
        let update = format!("UPDATE {table} SET {columns} WHERE callback = '{callback}'");
        world.query(&update).await;
    }
}

/// From the callback as it is spelled.
pub fn format_1_key(topic: &str, callback: &str) -> [u8; 32] {
    Sha256::digest(format!("{topic}\n{callback}")).into()
}

/// The assignments that give a row this key.
pub fn key_columns(world: &World, key: [u8; 32]) -> String {
    format!("pair = {}, shard = {}", world.bytes(&key), key[0] % SHARDS)
}

/// The events that `websub-hub export` gives for a topic's URL.
pub async fn export(world: &World, topic: &str) -> Vec<Value> {
    let text = world.run_ok(&["export", topic]).await;
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}
