//! Time from publishing to the callback, the commit included.

use std::iter::repeat_n;
use std::time::{Duration, Instant};

use tokio::time::{Interval, interval, sleep};

use crate::bench::{Bench, Store, TOKEN};
use crate::observation::{observation, topic};
use crate::rig::Rig;
use crate::sink::CallbackKind;
use crate::support::process::Memory;

/// How many subscribers are timed. They are on topic 0.
const LIVE: usize = 10;
const LONGEST_DRAIN: Duration = Duration::from_secs(900);

/// Publishes 100 events a second to topic 0.
struct Trickle {
    ticks: Interval,
    /// The `n` of the last event.
    published: usize,
}

impl Trickle {
    fn after(published: usize) -> Self {
        Self {
            ticks: interval(Duration::from_millis(10)),
            published,
        }
    }

    async fn publish_next(&mut self, rig: &mut Rig<'_>) {
        self.ticks.tick().await;
        self.published += 1;
        let message = (topic(0), observation(self.published));
        rig.sensor.publish([message]).await;
    }
}

/// Publishes the first events, and waits until the live subscribers have them.
async fn deliver_steadily(bench: &Bench, rig: &mut Rig<'_>, events: usize) {
    let mut trickle = Trickle::after(0);
    while trickle.published < events {
        trickle.publish_next(rig).await;
    }
    bench.sink.arrival_of(events * LIVE).await;
}

/// Of the deliveries since the last call.
pub fn take_percentiles(bench: &Bench) -> String {
    let mut latencies = std::mem::take(&mut bench.sink.ledger.lock().latencies);
    latencies.sort_by(f64::total_cmp);
    let at = |percent: usize| latencies[(latencies.len() - 1) * percent / 100];
    format!(
        "p50 {:.1} ms, p99 {:.1} ms, max {:.1} ms over {} deliveries",
        at(50),
        at(99),
        at(100),
        latencies.len()
    )
}

pub async fn steady(bench: &Bench, store: Store) {
    for hanging in [0, 10] {
        let mut rig = Rig::new(bench, store.settings()).await;
        rig.subscribe(CallbackKind::Timed, repeat_n(0, LIVE), &[])
            .await;
        rig.subscribe(CallbackKind::Hanging, repeat_n(0, hanging), &[])
            .await;
        rig.warm_up(1, LIVE).await;
        deliver_steadily(bench, &mut rig, 1500).await;
        println!(
            "100 events/s to {LIVE} subscribers, {hanging} others hanging{}: {}",
            store.title_suffix(),
            take_percentiles(bench)
        );
    }
}

/// A gated subscriber on topic 1 falls behind and then catches up, beside the live ones.
pub async fn backlog(bench: &Bench) {
    const EVENTS_BEFORE: usize = 1000;
    let backlog = bench.scaled(1_000_000);
    let mut rig = Rig::new(bench, &[]).await;
    rig.subscribe(CallbackKind::Timed, repeat_n(0, LIVE), &[])
        .await;
    rig.subscribe(CallbackKind::Gated, 1..2, &[]).await;
    rig.warm_up(1, LIVE).await;
    deliver_steadily(bench, &mut rig, EVENTS_BEFORE).await;
    println!("before the backlog: {}", take_percentiles(bench));

    let started = Instant::now();
    let messages = (1..=backlog).map(|n| (topic(1), observation(n)));
    rig.sensor.publish(messages).await;
    while head(&rig).await < EVENTS_BEFORE + backlog {
        sleep(Duration::from_millis(200)).await;
    }
    let rate = backlog as f64 / started.elapsed().as_secs_f64();
    let memory = rig.memory_mb(Memory::Current);
    println!("stored a backlog of {backlog} events at {rate:.0}/s; the hub holds {memory:.0} MB");

    rig.database.query("CHECKPOINT").await;
    resume_gated_subscriber(bench, &rig).await;
    let started = Instant::now();
    let mut most_memory = memory;
    let mut trickle = Trickle::after(EVENTS_BEFORE);
    while started.elapsed() < LONGEST_DRAIN {
        if trickle.published.is_multiple_of(100) {
            most_memory = most_memory.max(rig.memory_mb(Memory::Current));
        }
        // The latest live event may still be on its way.
        let due = (trickle.published - 1) * LIVE + backlog;
        if bench.sink.ledger.lock().delivered >= due {
            break;
        }
        trickle.publish_next(&mut rig).await;
    }
    let deliveries = trickle.published * LIVE + backlog;
    let ended = bench.sink.arrival_of(deliveries).await;
    let rate = backlog as f64 / (ended - started).as_secs_f64();
    println!(
        "drained it at {rate:.0}/s, within {most_memory:.0} MB; \
         meanwhile the live subscribers had {}",
        take_percentiles(bench)
    );
}

async fn head(rig: &Rig<'_>) -> usize {
    let heads = rig.database.query("SELECT head FROM hub_log").await;
    heads[0].parse().unwrap()
}

async fn resume_gated_subscriber(bench: &Bench, rig: &Rig<'_>) {
    bench.sink.open_gate();
    // It subscribed after the live ones, and ids count from 1.
    let url = rig.nodes[0].url(&format!("/ops/subscriptions/{}/resume", LIVE + 1));
    let reply = bench.client.post(url).bearer_auth(TOKEN).send().await;
    reply.unwrap().error_for_status().unwrap();
}
