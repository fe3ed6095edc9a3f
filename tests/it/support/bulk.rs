//! Fills a hub's Postgres directly, far faster than its API could. No node may be running.
//!
//! A pattern has a `%s`, which stands for a number from 0 on.

use super::blocks::{Logged, insert_block, on_postgres};
use super::database::Database;
use super::wait::until;

const BLOCK_BYTES: usize = 64 << 10;
const SCRIPT_BYTES: usize = 4 << 20;
const NOW: &str = "(extract(epoch FROM now()) * 1000)::bigint";

/// Events that go to some topics in turn. Each topic's are numbered from 0.
pub struct Events<'e> {
    /// A pattern for the topics' keys.
    pub topic: &'e str,
    pub topics: usize,
    pub count: usize,
    /// Bytes of filling in each payload.
    pub padding: usize,
}

impl Events<'_> {
    pub async fn append_to(&self, database: &Database) {
        let head = database.query("SELECT head FROM hub_log").await;
        let head: u64 = head[0].parse().unwrap();
        let padding = "x".repeat(self.padding);
        let event = |n: usize| {
            let topic = self.topic.replace("%s", &(n % self.topics).to_string());
            let payload = format!(r#"{{"n":{},"padding":"{padding}"}}"#, n / self.topics);
            Logged::live(head + n as u64 + 1, topic, payload)
        };
        let in_block = (BLOCK_BYTES / (self.padding + 60)).clamp(1, 1000);
        let mut script = String::new();
        let mut bytes = 0;
        for first in (0..self.count).step_by(in_block) {
            let events = (first..self.count.min(first + in_block)).map(event);
            let (insert, block_bytes) = insert_block(&Vec::from_iter(events), on_postgres);
            script += &insert;
            bytes += block_bytes;
            if script.len() > SCRIPT_BYTES {
                database.query(&std::mem::take(&mut script)).await;
            }
        }
        let count = self.count;
        script += &format!("UPDATE hub_log SET head = head + {count}, bytes = bytes + {bytes}");
        database.query(&script).await;
    }
}

/// Closes the open segment as retention does, and returns the names of the next one's tables.
pub async fn open_segment(database: &Database) -> String {
    let advance = "UPDATE hub_log SET segment = segment + 1 RETURNING segment";
    let segment = &database.query(advance).await[0];
    let script = format!(
        "CREATE TABLE hub_blocks_{segment} PARTITION OF hub_blocks FOR VALUES IN ({segment});
         CREATE TABLE hub_postings_{segment} PARTITION OF hub_postings FOR VALUES IN ({segment});
         INSERT INTO hub_segments (id, after_position, bytes_before, opened_at)
         SELECT segment, head, bytes, {NOW} FROM hub_log"
    );
    database.query(&script).await;
    format!("hub_blocks_{segment}, hub_postings_{segment}")
}

/// Waits for a running node to pack and index the closed segments.
pub async fn until_packed(database: &Database) {
    let behind = "SELECT 1 FROM hub_packing, hub_segments WHERE after_position > indexed_through";
    while !database.query(behind).await.is_empty() {
        let turn = async || database.query("SELECT turn FROM hub_packing").await;
        let before = turn().await;
        until("packing goes on", async || {
            turn().await != before || database.query(behind).await.is_empty()
        })
        .await;
    }
}

/// Subscriptions with a topic each, whose cursors are at the head. The texts are patterns.
pub struct Subscriptions<'s> {
    /// The topic's key: its URL, or the path of a hosted topic.
    pub topic: &'s str,
    pub topic_url: &'s str,
    pub callback: &'s str,
    pub count: usize,
}

impl Subscriptions<'_> {
    /// The broker learns of their topics when a node next connects to it.
    pub async fn add_to(&self, database: &Database) {
        let Self {
            topic,
            topic_url,
            callback,
            count,
        } = self;
        let script = format!(
            r"INSERT INTO hub_subscriptions
                  (pair, shard, topic_url, topic, topic_hash, callback, options, kind, state,
                   created_at, expires_at, position)
              SELECT pair, get_byte(pair, 0) % 64, format('{topic_url}', n), topic,
                     ('x' || left(encode(sha256(convert_to(topic, 'UTF8')), 'hex'), 16))
                         ::bit(64)::bigint,
                     callback, '{{}}', 'websub', 'active', {NOW}, {NOW} + 86400000,
                     (SELECT head FROM hub_log)
              FROM generate_series(0, {count} - 1) AS n,
                   format('{topic}', n) AS topic,
                   format('{callback}', n) AS callback,
                   sha256(convert_to(topic || E'\n' || callback, 'UTF8')) AS pair;

              INSERT INTO hub_topics (topic_hash, topic, status, held_until, created_at)
              SELECT topic_hash, topic, 'subscribed', 0, {NOW} FROM hub_subscriptions
              WHERE topic NOT LIKE '/%'
              ON CONFLICT DO NOTHING;

              TRUNCATE hub_changes"
        );
        database.query(&script).await;
    }
}
