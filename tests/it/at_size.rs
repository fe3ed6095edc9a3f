//! The query plans on a large store, judged by what Postgres reads and not by the time it takes.

use std::time::Duration;

use futures_util::future::join_all;
use http::Method;
use sqlx::PgConnection;

use crate::support::bulk::{Events, Subscriptions, open_segment, until_packed};
use crate::support::crowd::Crowd;
use crate::support::database::Database;
use crate::support::pgbouncer::PgBouncer;
use crate::support::postgres::Postgres;
use crate::support::process::Process;
use crate::support::reply::Reply;
use crate::support::*;

const IDLE_MQTT: usize = 2000;
const IDLE_HOSTED: usize = 1000;
const EXPIRED_TOPICS: usize = 2000;
/// Half of them have hosted events, and half MQTT events.
const BUSY_SEGMENTS: usize = 4;
const EVENTS_PER_SEGMENT: usize = 50_000;
/// Of each kind, which gives each topic 500 events.
const BUSY_TOPICS: usize = 200;

/// Besides the log. The others are polled, so that their reads go by the time that the test takes.
const LARGE_TABLES: [&str; 3] = ["hub_subscriptions", "hub_topics", "hub_log_topics"];

/// A start looks each topic's last posting up, and may do so a few times.
const MAX_LOG_READS: u64 = 20_000;
/// A few walks through the log's 200 blocks. One for each reader would take 6,000 or more.
const MAX_BLOCK_READS: u64 = 1500;
/// A start has to read each subscription and topic, and may do so a few times. Joining them with
/// one another row by row would take millions.
const MAX_OTHER_READS: u64 = 30 * (IDLE_MQTT + IDLE_HOSTED) as u64;
/// The lanes, and the connection that listens for notices.
const MAX_CONNECTIONS: usize = 20;

const HUBS_CONNECTIONS: &str = "pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
      AND pid <> pg_backend_pid()";

#[derive(Clone, Copy, PartialEq)]
enum Statistics {
    Fresh,
    /// Each table was last analysed when it had hardly a row.
    Stale,
}

struct LargeHub {
    world: World,
    mqtt_callbacks: Crowd,
    hosted_callbacks: Crowd,
    /// The request of a subscription to a quiet hosted topic.
    accepted: Reply,
    _postgres: Postgres,
}

/// Nothing but the test analyses its tables.
async fn world_with_own_postgres() -> (World, Postgres) {
    let mut world = World::new(Store::Sqlite).await;
    let postgres = Postgres::new();
    postgres.set("autovacuum", "off").await;
    postgres.set("fsync", "off").await;
    world.use_database(Database::create(postgres.port).await);
    world.allow_publishing();
    world.set(&[("STA_BACKFILL", "false")]);
    (world, postgres)
}

impl LargeHub {
    /// No node is running. Every cursor lies before the busy segments.
    async fn new(statistics: Statistics) -> Self {
        let (world, postgres) = world_with_own_postgres().await;
        let mut node = world.start().await;
        let subscriber = Subscriber::new().await;
        let topic = world.hosted("/asked-for");
        let accepted = world.ask("subscribe", &subscriber, &topic, &[]).await;
        assert_eq!(world.outcome_of(&accepted).await["status"], "verified");
        world.send("/first", 0..1).await;
        node.stop().await;
        world.query("ANALYZE").await;

        let hub = Self {
            world,
            mqtt_callbacks: Crowd::new(Duration::ZERO).await,
            hosted_callbacks: Crowd::new(Duration::ZERO).await,
            accepted,
            _postgres: postgres,
        };
        hub.mqtt_callbacks.release();
        hub.hosted_callbacks.release();
        hub.add_idle_subscriptions().await;
        let mut node = hub.world.start().await;
        until("the broker has every topic", async || {
            hub.world.broker.log().matches("/Observations\n").count() >= IDLE_MQTT
        })
        .await;
        node.stop().await;
        hub.add_busy_segments().await;
        if statistics == Statistics::Fresh {
            hub.world.query("ANALYZE").await;
        }
        hub
    }

    fn database(&self) -> &Database {
        self.world.database.as_ref().unwrap()
    }

    /// Each MQTT topic has had one event. The hosted topics have never had any.
    async fn add_idle_subscriptions(&self) {
        let mqtt_topic = self.world.topic("v1.1/Datastreams(%s)/Observations");
        let old_events = Events {
            topic: &mqtt_topic,
            topics: IDLE_MQTT,
            count: IDLE_MQTT,
            padding: 0,
        };
        old_events.append_to(self.database()).await;
        let mqtt = Subscriptions {
            topic: &mqtt_topic,
            topic_url: &mqtt_topic,
            callback: &self.mqtt_callbacks.callback("%s"),
            count: IDLE_MQTT,
        };
        mqtt.add_to(self.database()).await;
        let hosted = Subscriptions {
            topic: "/quiet/%s",
            topic_url: &self.world.hosted("/quiet/%s"),
            callback: &self.hosted_callbacks.callback("%s"),
            count: IDLE_HOSTED,
        };
        hosted.add_to(self.database()).await;
    }

    async fn add_busy_segments(&self) {
        let mqtt_topic = self.world.topic("v1.1/Things(%s)/Locations");
        for topic in ["/busy/%s", &mqtt_topic].repeat(BUSY_SEGMENTS / 2) {
            let tables = open_segment(self.database()).await;
            self.world.query(&format!("ANALYZE {tables}")).await;
            let events = Events {
                topic,
                topics: BUSY_TOPICS,
                count: EVENTS_PER_SEGMENT,
                padding: 0,
            };
            events.append_to(self.database()).await;
        }
        open_segment(self.database()).await;
        let mut node = self.world.start().await;
        until_packed(self.database()).await;
        node.stop().await;
    }

    /// Starts a node, with Postgres's counts at zero.
    async fn start_counting(&self) -> Process {
        self.world.holds(0, HUBS_CONNECTIONS).await;
        self.world.query("SELECT pg_stat_reset()").await;
        self.world.start().await
    }

    /// Stops the node, since only a connection that has ended is sure to have reported its reads.
    async fn has_read_little(&self, mut node: Process, what: &str) {
        node.stop().await;
        self.world.holds(0, HUBS_CONNECTIONS).await;
        let reads = "SELECT name || ' ' || reads FROM (
                         SELECT relname AS name, seq_tup_read AS reads FROM pg_stat_user_tables
                         UNION ALL
                         SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes
                     ) AS counts WHERE reads > 0 ORDER BY reads DESC";
        let reads = self.world.query(reads).await;
        let mut of_log = 0;
        let mut of_blocks = 0;
        let mut of_others = 0;
        for line in &reads {
            let (name, count) = line.split_once(' ').unwrap();
            let count: u64 = count.parse().unwrap();
            if name.starts_with("hub_events") || name.starts_with("hub_postings") {
                of_log += count;
            } else if name.starts_with("hub_blocks") {
                of_blocks += count;
            } else if LARGE_TABLES.iter().any(|table| name.starts_with(table)) {
                of_others += count;
            }
        }
        println!("{what}: {of_blocks} blocks, {of_log} more of the log, {of_others} of the rest");
        println!("most of all: {:?}", &reads[..5]);
        assert!(of_log < MAX_LOG_READS, "{what} read {reads:#?}");
        assert!(of_blocks < MAX_BLOCK_READS, "{what} read {reads:#?}");
        assert!(of_others < MAX_OTHER_READS, "{what} read {reads:#?}");
    }

    async fn deliver(&self) {
        for member in (0..IDLE_MQTT).step_by(IDLE_MQTT / 10) {
            let topic = format!("v1.1/Datastreams({member})/Observations");
            self.world.broker.publish(&topic, numbered(1..2)).await;
            assert_eq!(self.mqtt_callbacks.receives(member, 1).await, [1]);
        }
        for member in (0..IDLE_HOSTED).step_by(IDLE_HOSTED / 10) {
            let event = json!({"n": 1, "source": format!("/quiet/{member}")});
            self.world.send_json(event).await;
            assert_eq!(self.hosted_callbacks.receives(member, 1).await, [1]);
        }
    }

    async fn list(&self) {
        for list in ["subscriptions", "topics"] {
            let items = self.world.items(&format!("/ops/{list}?limit=500")).await;
            assert_eq!(items.len(), 500);
        }
        for _ in 0..20 {
            let status = self.world.status_of(&self.accepted).await;
            assert_eq!(status["status"], "verified");
        }
        let metrics = self.world.ops(Method::GET, "/metrics", None).await;
        assert_eq!(metrics.status, 200);
    }

    async fn stream(&self) {
        let from_the_start = [("since", "0")];
        for number in 0..30 {
            let path = format!("/silent/{number}");
            let topic = self.world.hosted(&path);
            let mut stream = self.world.stream(&topic, &from_the_start).await;
            self.world.send(&path, [number]).await;
            stream.receives_numbers([number]).await;
        }
        // Its events are spread over two segments, and count from 0 in each.
        let topic = self.world.hosted("/busy/7");
        let mut stream = self.world.stream(&topic, &from_the_start).await;
        for _ in 0..BUSY_SEGMENTS / 2 {
            let in_segment = (EVENTS_PER_SEGMENT / BUSY_TOPICS) as u64;
            stream.receives_numbers(0..in_segment).await;
        }
    }

    /// Makes the first segment due, and adds topics whose last trim was long ago.
    async fn prepare_a_trim(&self) {
        let script = format!(
            "INSERT INTO hub_log_topics (topic, dropped_through, trimmed_at)
             SELECT '/expired/' || n, 1, 1 FROM generate_series(1, {EXPIRED_TOPICS}) AS n;
             UPDATE hub_segments SET opened_at = 1 WHERE id <= 2"
        );
        self.world.query(&script).await;
    }

    async fn trim(&self) {
        self.world.holds(0, "hub_segments WHERE id = 1").await;
        // By its index, since the test's own reads are counted too.
        let last_expired = format!(
            "SET enable_seqscan = off;
             SELECT id FROM hub_log_topics WHERE topic = '/expired/{EXPIRED_TOPICS}'"
        );
        until("the expired topics are forgotten", async || {
            self.world.query(&last_expired).await.is_empty()
        })
        .await;
    }
}

async fn reads_little(statistics: Statistics) {
    let hub = LargeHub::new(statistics).await;

    let node = hub.start_counting().await;
    hub.deliver().await;
    hub.has_read_little(node, "a restart and deliveries").await;

    let node = hub.start_counting().await;
    hub.list().await;
    hub.has_read_little(node, "lists and status requests").await;

    let node = hub.start_counting().await;
    hub.stream().await;
    hub.has_read_little(node, "streams from the start").await;

    hub.prepare_a_trim().await;
    let node = hub.start_counting().await;
    hub.trim().await;
    hub.has_read_little(node, "a trim").await;
}

#[tokio::test]
async fn work_does_not_grow_with_the_log_under_fresh_statistics() {
    reads_little(Statistics::Fresh).await;
}

#[tokio::test]
async fn work_does_not_grow_with_the_log_under_statistics_of_tiny_tables() {
    reads_little(Statistics::Stale).await;
}

/// Every statement on the table waits until the connection is dropped.
async fn lock(world: &World, table: &str) -> PgConnection {
    let mut connection = world.database.as_ref().unwrap().connect().await;
    let script = sqlx::AssertSqlSafe(format!("BEGIN; LOCK TABLE {table}"));
    sqlx::raw_sql(script)
        .execute(&mut connection)
        .await
        .unwrap();
    connection
}

#[tokio::test]
async fn abandoned_status_requests_add_no_connections() {
    let world = World::new(Store::Postgres).await;
    let _hub = world.start().await;
    let subscriber = Subscriber::new().await;
    subscriber.answer(503);
    let accepted = world.ask("subscribe", &subscriber, TOPIC, &[]).await;
    world.outcome_of(&accepted).await;
    world.broker.publish(TOPIC, numbered(0..5)).await;
    world.shows(&subscriber, "lag", 5).await;

    // A statement that waits for a lock does not notice that its client has gone.
    let locker = lock(&world, "hub_packing").await;
    for _ in 0..20 {
        let abandon = |_| {
            let request = world.client.get(accepted.header("location"));
            request.timeout(Duration::from_millis(100)).send()
        };
        let replies = join_all((0..10).map(abandon)).await;
        assert!(replies.iter().any(Result::is_err), "no request waited");
        // The test's own connections set no name, and may linger after their queries.
        let of_hub = format!("SELECT query FROM {HUBS_CONNECTIONS} AND application_name <> ''");
        let queries = world.query(&of_hub).await;
        assert!(!queries.is_empty(), "the hub's connections have no name");
        assert!(queries.len() <= MAX_CONNECTIONS, "{queries:#?}");
    }
    drop(locker);
    assert_eq!(world.status_of(&accepted).await["status"], "verified");
}

#[tokio::test]
async fn postgres_itself_ends_a_statement_that_takes_too_long() {
    let (mut world, postgres) = world_with_own_postgres().await;
    let pooler = PgBouncer::to(postgres.port).await;
    for port in [postgres.port, pooler.port] {
        world.reach_database_at(port);
        let mut hub = world.start().await;
        let timeouts = || postgres.log().matches("due to statement timeout").count();
        let before = timeouts();
        let locker = lock(&world, "hub_requests").await;
        let subscriber = Subscriber::new().await;
        let refusal = world.ask("subscribe", &subscriber, TOPIC, &[]).await;
        assert_eq!(refusal.status, 503);
        until("Postgres ends a statement", async || timeouts() > before).await;
        drop(locker);
        hub.stop().await;
    }
}
