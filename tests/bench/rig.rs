//! A fresh hub, broker and database for one measurement.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::bench::{Bench, Pairs, TOKEN};
use crate::node::Node;
use crate::observation::{WARM_UP, observation, topic};
use crate::publisher::Publisher;
use crate::sink::{CallbackKind, SECRET};
use crate::support::broker::Broker;
use crate::support::database::Database;
use crate::support::process::{Memory, free_port};
use crate::support::sensor::Sensor;
use crate::support::wait::until;
use crate::usage;

const CONCURRENT_SUBSCRIBES: usize = 64;

pub struct Rig<'b> {
    bench: &'b Bench,
    pub nodes: Vec<Node>,
    pub sensor: Sensor,
    pub database: Database,
    environment: BTreeMap<String, String>,
    hub_url: String,
    /// The publisher's root URL, with its final slash.
    pub root: String,
    /// How many there are so far, which is also the number of the next.
    subscribers: usize,
    _broker: Broker,
    folder: TempDir,
}

pub struct Measured {
    pub deliveries: usize,
    pub seconds: f64,
    pub cpu_seconds: f64,
}

impl Measured {
    pub fn cpu_micros_per_delivery(&self) -> f64 {
        1e6 * self.cpu_seconds / self.deliveries as f64
    }
}

impl<'b> Rig<'b> {
    /// Starts one node. `settings` are added to the common ones, or replace them.
    pub async fn new(bench: &'b Bench, settings: Pairs<'_>) -> Self {
        let broker = Broker::with("log_type error").await;
        Self::with_broker(bench, broker, settings).await
    }

    /// With a publisher that has an API, as a plain FROST does.
    pub async fn following(bench: &'b Bench, publisher: &Publisher, settings: Pairs<'_>) -> Self {
        let own = [
            ("STA_ROOT_URL", publisher.root.as_str()),
            ("STA_DISCOVERY", "exists"),
        ];
        let mut rig = Self::new(bench, &[&own, settings].concat()).await;
        rig.root.clone_from(&publisher.root);
        rig
    }

    pub async fn with_broker(bench: &'b Bench, broker: Broker, settings: Pairs<'_>) -> Self {
        let database = Database::create(bench.postgres.port).await;
        // Or the writes of the scenario before would be flushed during this one.
        database.query("CHECKPOINT").await;

        let port = free_port();
        let hub_url = format!("http://127.0.0.1:{port}/api/subscriptions");
        let root = format!("http://127.0.0.1:{}/sta/", bench.sink.port);
        bench.sink.reset(&hub_url);
        let common_settings = [
            ("HUB_BIND", "127.0.0.1"),
            ("HUB_URL", &hub_url),
            ("HUB_LOG_LEVEL", "WARN"),
            ("HUB_OPS_TOKEN", TOKEN),
            ("HUB_RATE_LIMIT_PER_MINUTE", "0"),
            ("STA_ROOT_URL", &root),
            ("STA_MQTT_URL", &broker.url()),
            ("POSTGRES_HOST", "127.0.0.1"),
            ("POSTGRES_PORT", &database.port.to_string()),
            ("POSTGRES_USER", "websub"),
            ("POSTGRES_DB", &database.name),
            ("CALLBACK_ALLOW_PRIVATE_NETS", "true"),
            ("CALLBACK_ALLOW_INSECURE_HTTP", "true"),
            ("CALLBACK_CA_FILE", &bench.ca_file),
        ];
        let mut environment = BTreeMap::new();
        for (name, value) in common_settings.iter().chain(settings) {
            environment.insert(name.to_string(), value.to_string());
        }

        let mut rig = Self {
            bench,
            nodes: Vec::new(),
            sensor: Sensor::connect(broker.port).await,
            database,
            environment,
            hub_url,
            root,
            subscribers: 0,
            _broker: broker,
            folder: TempDir::new().unwrap(),
        };
        rig.start_node(port).await;
        rig
    }

    pub async fn start_node(&mut self, port: u16) {
        let node = Node::start(self.bench, &self.environment, self.folder.path(), port).await;
        self.nodes.push(node);
    }

    /// Returns as soon as the process exists.
    pub fn spawn_node(&mut self, port: u16) {
        let node = Node::spawn(self.bench, &self.environment, self.folder.path(), port);
        self.nodes.push(node);
    }

    /// Stops the newest node cleanly, and returns its port.
    pub async fn stop_node(&mut self) -> u16 {
        let mut node = self.nodes.pop().unwrap();
        node.process.stop().await;
        node.port
    }

    pub fn topic_url(&self, index: usize) -> String {
        format!("{}{}", self.root, topic(index))
    }

    /// Adds a subscriber of one kind for each topic index, and waits for their challenges.
    pub async fn subscribe(
        &mut self,
        kind: CallbackKind,
        topics: impl Iterator<Item = usize>,
        extra: Pairs<'_>,
    ) {
        let urls: Vec<String> = topics.map(|index| self.topic_url(index)).collect();
        self.subscribe_to(kind, &urls, extra).await;
    }

    /// The same, for topic URLs.
    pub async fn subscribe_to(&mut self, kind: CallbackKind, topics: &[String], extra: Pairs<'_>) {
        let sink = &self.bench.sink;
        let subscribe = async |(index, topic): (usize, &String)| {
            let callback = sink.callback(kind, self.subscribers + index);
            self.request_subscription(topic, &callback, extra).await;
        };
        stream::iter(topics.iter().enumerate())
            .for_each_concurrent(CONCURRENT_SUBSCRIBES, subscribe)
            .await;
        self.subscribers += topics.len();
        until("all are verified", async || {
            sink.ledger.lock().challenges >= self.subscribers
        })
        .await;
    }

    /// Waits until every subscription that was asked for is stored.
    pub async fn until_stored(&self) {
        let count = "SELECT count(*) FROM hub_subscriptions";
        until("all are stored", async || {
            self.database.query(count).await == [self.subscribers.to_string()]
        })
        .await;
    }

    /// The sum of the first node's samples whose name and labels start with `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        let request = self.bench.client.get(self.nodes[0].url("/metrics"));
        let Ok(reply) = request.bearer_auth(TOKEN).send().await else {
            return 0.0;
        };
        let text = reply.text().await.unwrap();
        let samples = text.lines().filter(|line| line.starts_with(prefix));
        let value_of = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        samples.map(value_of).sum()
    }

    /// Repeats the request for as long as the hub has too many pending.
    async fn request_subscription(&self, topic: &str, callback: &str, extra: Pairs<'_>) {
        let mut form = vec![
            ("hub.mode", "subscribe"),
            ("hub.topic", topic),
            ("hub.callback", callback),
            ("hub.secret", SECRET),
        ];
        form.extend_from_slice(extra);
        loop {
            let request = self.bench.client.post(&self.hub_url).form(&form);
            let status = request.send().await.unwrap().status();
            if status == 202 {
                return;
            }
            assert_eq!(status, 429);
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Sends warm-up events until that many subscribers have had one.
    pub async fn warm_up(&mut self, topics: usize, subscribers: usize) {
        until("every subscriber gets events", async || {
            let messages = (0..topics).map(|index| (topic(index), observation(WARM_UP)));
            self.sensor.publish(messages).await;
            sleep(Duration::from_secs(1)).await;
            self.bench.sink.ledger.lock().warm >= subscribers
        })
        .await;
    }

    /// Publishes `events` to each topic as fast as the broker takes them, and times them to the
    /// last delivery.
    pub async fn flood(&mut self, topics: usize, events: usize, deliveries: usize) -> Measured {
        let started = Instant::now();
        let cpu_before = self.cpu_seconds();
        let on_each_topic = |n| (0..topics).map(move |index| (topic(index), observation(n)));
        let messages = (1..=events).flat_map(on_each_topic);
        self.sensor.publish(messages).await;
        let ended = self.bench.sink.arrival_of(deliveries).await;
        Measured {
            deliveries,
            seconds: (ended - started).as_secs_f64(),
            cpu_seconds: self.cpu_seconds() - cpu_before,
        }
    }

    /// Of all nodes together.
    pub fn cpu_seconds(&self) -> f64 {
        let of_node = |node: &Node| usage::cpu_seconds(node.process.id());
        self.nodes.iter().map(of_node).sum()
    }

    /// Of all nodes together.
    pub fn memory_mb(&self, measure: Memory) -> f64 {
        let of_node = |node: &Node| usage::memory_mb(node.process.id(), measure);
        self.nodes.iter().map(of_node).sum()
    }

    pub fn report(&self, title: &str, measured: &Measured) {
        let rate = measured.deliveries as f64 / measured.seconds;
        let percent = 100.0 * rate / self.bench.ceiling;
        let cpu = measured.cpu_micros_per_delivery();
        let peak = self.memory_mb(Memory::Peak);
        let ledger = self.bench.sink.ledger.lock();
        println!(
            "{title}: {rate:.0}/s, {percent:.0}% of the ceiling, {cpu:.1} µs of hub CPU each, \
             peak {peak:.0} MB; all {} arrived, {} repeated, {} out of order",
            measured.deliveries, ledger.repeated, ledger.out_of_order,
        );
    }
}
