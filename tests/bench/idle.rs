//! Many subscriptions: making them, and what they cost while nothing happens.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::bench::Bench;
use crate::observation::{now_micros, topic};
use crate::publisher::{Publisher, Size};
use crate::rig::Rig;
use crate::sink::{CallbackKind, SECRET};
use crate::support::bulk::Subscriptions;
use crate::support::process::Memory;

const SETTLE: Duration = Duration::from_secs(10);
/// Long enough for the upkeep that comes once a minute.
const IDLE: Duration = Duration::from_secs(60);
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);
const SUBSCRIBERS_PER_TOPIC: usize = 10;

pub async fn subscribe(bench: &Bench) {
    let topics = bench.scaled(50_000);
    let publisher = Publisher::start(Size::of(topics));
    let mut rig = Rig::following(bench, &publisher, &[]).await;
    let started = Instant::now();
    rig.subscribe(CallbackKind::Fast, 0..topics, &[]).await;
    rig.until_stored().await;
    let rate = topics as f64 / started.elapsed().as_secs_f64();
    let peak = rig.memory_mb(Memory::Peak);
    println!("{topics} topics subscribed at {rate:.0}/s, peak {peak:.0} MB");
    report_idle(bench, &rig).await;
}

pub async fn million(bench: &Bench) {
    let topics = bench.scaled(100_000);
    let subscriptions = topics * SUBSCRIBERS_PER_TOPIC;
    let publisher = Publisher::start(Size::of(topics));
    let mut rig = Rig::following(bench, &publisher, &[]).await;
    let port = rig.stop_node().await;
    add_subscriptions(bench, &rig, topics).await;
    rig.spawn_node(port);
    until_loaded(&rig, subscriptions).await;
    rig.stop_node().await;

    let started = Instant::now();
    rig.spawn_node(port);
    let id = publisher.store(now_micros());
    let message = (
        topic(publisher.datastream_of(id)),
        publisher.observation(id),
    );
    rig.sensor.publish([message]).await;
    let arrived = bench.sink.arrival_of(SUBSCRIBERS_PER_TOPIC).await - started;
    until_loaded(&rig, subscriptions).await;
    println!(
        "{subscriptions} subscriptions on {topics} topics: after a restart, a live event arrived \
         within {:.1} s, and all were loaded within {:.0} s",
        arrived.as_secs_f64(),
        started.elapsed().as_secs_f64(),
    );
    report_idle(bench, &rig).await;
}

async fn add_subscriptions(bench: &Bench, rig: &Rig<'_>, topics: usize) {
    let secret = hex::encode(SECRET);
    let with_secrets = format!(
        r#"ALTER TABLE hub_subscriptions ALTER credentials
           SET DEFAULT convert_to('{{"secret":"{secret}"}}', 'UTF8')"#
    );
    rig.database.query(&with_secrets).await;
    let topic = format!("{}v1.1/Datastreams(%s)/Observations", rig.root);
    for subscriber in 0..SUBSCRIBERS_PER_TOPIC {
        let subscriptions = Subscriptions {
            topic: &topic,
            topic_url: &topic,
            callback: &(bench.sink.callback(CallbackKind::Fast, subscriber) + "/%s"),
            count: topics,
        };
        subscriptions.add_to(&rig.database).await;
    }
    rig.database.query("VACUUM ANALYZE").await;
}

async fn until_loaded(rig: &Rig<'_>, subscriptions: usize) {
    let started = Instant::now();
    while rig.metric("websub_subscriptions{").await < subscriptions as f64
        || rig.metric("websub_broker_connected").await == 0.0
    {
        assert!(started.elapsed() < GIVE_UP_AFTER, "the hub does not load");
        sleep(Duration::from_millis(500)).await;
    }
}

async fn report_idle(bench: &Bench, rig: &Rig<'_>) {
    // Or autovacuum would tidy up after the writes while the hub is idle.
    rig.database.query("VACUUM ANALYZE").await;
    sleep(SETTLE).await;
    let hub_before = rig.cpu_seconds();
    let postgres_before = bench.postgres_cpu_seconds();
    sleep(IDLE).await;
    let percent = |seconds: f64| 100.0 * seconds / IDLE.as_secs_f64();
    println!(
        "  idle: the hub {:.1}% of a core, Postgres {:.1}%; {:.0} MB, peak {:.0} MB",
        percent(rig.cpu_seconds() - hub_before),
        percent(bench.postgres_cpu_seconds() - postgres_before),
        rig.memory_mb(Memory::Current),
        rig.memory_mb(Memory::Peak),
    );
}
