//! How costs grow with subscriptions, events and nodes.

use std::iter::repeat_n;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::bench::{Bench, TOKEN};
use crate::node::Node;
use crate::rig::{Measured, Rig};
use crate::sink::CallbackKind;
use crate::support::process::{Memory, free_port};
use crate::support::wait::until;

const IDLE: Duration = Duration::from_secs(10);
const SHARDS: usize = 64;

/// Waits for `IDLE`, and returns the share of a core that was used meanwhile.
async fn idle_cpu_percent(cpu_seconds: impl Fn() -> f64) -> f64 {
    let before = cpu_seconds();
    sleep(IDLE).await;
    100.0 * (cpu_seconds() - before) / IDLE.as_secs_f64()
}

pub async fn many(bench: &Bench) {
    let topics = bench.scaled(10_000);
    let subscriptions = topics * 10;
    let mut rig = Rig::new(bench, &[]).await;

    let started = Instant::now();
    let their_topics = (0..subscriptions).map(|index| index % topics);
    rig.subscribe(CallbackKind::Fast, their_topics, &[]).await;
    rig.until_stored().await;
    let rate = subscriptions as f64 / started.elapsed().as_secs_f64();
    let peak = rig.memory_mb(Memory::Peak);
    println!(
        "{subscriptions} subscriptions on {topics} topics: verified at {rate:.0}/s, \
         peak {peak:.0} MB"
    );

    let mut node = rig.nodes.pop().unwrap();
    node.process.signal("TERM");
    node.process.exits().await;
    let restarted = Instant::now();
    rig.start_node(node.port).await;
    let seconds = restarted.elapsed().as_secs_f64();
    println!("  ready {seconds:.1} s after a restart");
    let measured = rig.flood(topics, 1, subscriptions).await;
    rig.report("  then one event on each topic", &measured);

    sleep(Duration::from_secs(3)).await;
    let idle = idle_cpu_percent(|| rig.cpu_seconds()).await;
    let memory = rig.memory_mb(Memory::Current);
    println!("  idle: {idle:.1}% of a core, {memory:.0} MB");
}

struct GrowthCase {
    title: &'static str,
    events_per_topic: usize,
    topics: usize,
    subscribers_per_topic: usize,
}

const BASE_CASE: GrowthCase = GrowthCase {
    title: "200 events on each of 20 topics with 10 subscribers each",
    events_per_topic: 200,
    topics: 20,
    subscribers_per_topic: 10,
};

const GROWTH_CASES: [GrowthCase; 4] = [
    BASE_CASE,
    GrowthCase {
        title: "  ten times the events",
        events_per_topic: 2000,
        ..BASE_CASE
    },
    GrowthCase {
        title: "  ten times the topics",
        topics: 200,
        ..BASE_CASE
    },
    GrowthCase {
        title: "  ten times the subscribers",
        subscribers_per_topic: 100,
        ..BASE_CASE
    },
];

impl GrowthCase {
    async fn measure(&self, bench: &Bench) -> Measured {
        let events = bench.scaled(self.events_per_topic);
        let subscribers = self.topics * self.subscribers_per_topic;
        let their_topics = (0..subscribers).map(|index| index % self.topics);
        let mut rig = Rig::new(bench, &[]).await;
        rig.subscribe(CallbackKind::Fast, their_topics, &[]).await;
        rig.warm_up(self.topics, subscribers).await;
        rig.flood(self.topics, events, events * subscribers).await
    }
}

/// The cases take turns and each counts by its median, since a ratio doubles the machine's noise.
pub async fn growth(bench: &Bench) {
    const ROUNDS: usize = 5;
    let mut runs_by_case = GROWTH_CASES.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (case, runs) in GROWTH_CASES.iter().zip(&mut runs_by_case) {
            runs.push(case.measure(bench).await);
        }
    }
    for runs in &mut runs_by_case {
        runs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    }

    let base_seconds = runs_by_case[0][ROUNDS / 2].seconds;
    for (case, runs) in GROWTH_CASES.iter().zip(&runs_by_case) {
        let median = &runs[ROUNDS / 2];
        println!(
            "{}: {:.2} s ({:.2} to {:.2}), {:.1} times the first, {:.1} µs of hub CPU a delivery",
            case.title,
            median.seconds,
            runs[0].seconds,
            runs[ROUNDS - 1].seconds,
            median.seconds / base_seconds,
            median.cpu_micros_per_delivery(),
        );
    }
}

pub async fn nodes(bench: &Bench) {
    for count in [1, 2, 4] {
        measure_cluster(bench, count).await;
    }
}

async fn measure_cluster(bench: &Bench, nodes: usize) {
    const TOPICS: usize = 100;
    const SUBSCRIBERS_PER_TOPIC: usize = 4;
    const SUBSCRIBERS: usize = TOPICS * SUBSCRIBERS_PER_TOPIC;
    let mut rig = Rig::new(bench, &[]).await;
    for _ in 1..nodes {
        rig.start_node(free_port()).await;
    }
    let their_topics = repeat_n(0..TOPICS, SUBSCRIBERS_PER_TOPIC).flatten();
    rig.subscribe(CallbackKind::Fast, their_topics, &[]).await;
    let shards_held = "SELECT count(*) FROM hub_leases WHERE name LIKE 'shard%' GROUP BY holder";
    let even_shares = vec![(SHARDS / nodes).to_string(); nodes];
    until("the shards are shared", async || {
        rig.database.query(shards_held).await == even_shares
    })
    .await;
    rig.warm_up(TOPICS, SUBSCRIBERS).await;

    let idle = idle_cpu_percent(|| bench.postgres_cpu_seconds()).await;
    let events = bench.scaled(500);
    let cpu_before = bench.postgres_cpu_seconds();
    let measured = rig.flood(TOPICS, events, events * SUBSCRIBERS).await;
    let per_event = 1e6 * (bench.postgres_cpu_seconds() - cpu_before) / (events * TOPICS) as f64;
    let title =
        format!("{nodes} node(s), {TOPICS} topics with {SUBSCRIBERS_PER_TOPIC} subscribers each");
    rig.report(&title, &measured);

    let shares = shares_of_deliveries(bench, &rig.nodes).await;
    // Without the connection that asks.
    let others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()";
    let connections = &rig.database.query(others).await[0];
    println!(
        "  shares {shares}; Postgres: {per_event:.0} µs of CPU an event, \
         {idle:.1}% of a core idle, {connections} connections"
    );
}

/// Such as `51% 49%`.
async fn shares_of_deliveries(bench: &Bench, nodes: &[Node]) -> String {
    let mut counts = Vec::new();
    for node in nodes {
        counts.push(successful_deliveries(bench, node).await);
    }
    let total: f64 = counts.iter().sum();
    let percent = |count: &f64| format!("{:.0}%", 100.0 * count / total);
    let shares: Vec<String> = counts.iter().map(percent).collect();
    shares.join(" ")
}

async fn successful_deliveries(bench: &Bench, node: &Node) -> f64 {
    const SERIES: &str = "websub_deliveries_total{outcome=\"success\"} ";
    let request = bench.client.get(node.url("/metrics")).bearer_auth(TOKEN);
    let metrics = request.send().await.unwrap().text().await.unwrap();
    let value = metrics.lines().find_map(|line| line.strip_prefix(SERIES));
    value.unwrap().parse().unwrap()
}
