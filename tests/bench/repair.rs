//! Whether the follower keeps up with a busy publisher whose broker drops messages.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::interval;

use crate::bench::Bench;
use crate::latency::take_percentiles;
use crate::observation::{now_micros, topic};
use crate::publisher::{Publisher, Size};
use crate::rig::Rig;
use crate::sink::CallbackKind;
use crate::support::process::Memory;

const TOPICS: usize = 2000;
const PER_SECOND: usize = 5000;
const TICKS_PER_SECOND: usize = 100;

pub async fn repair(bench: &Bench) {
    for (page_size, drops_one_in) in [(100, 10), (5000, 10), (5000, 1)] {
        keep_up(bench, page_size, drops_one_in).await;
    }
}

async fn keep_up(bench: &Bench, page_size: usize, drops_one_in: usize) {
    let seconds = bench.scaled(60);
    let publisher = Publisher::start(Size {
        max_top: page_size,
        ..Size::of(TOPICS)
    });
    let mut rig = Rig::following(bench, &publisher, &[]).await;
    rig.subscribe(CallbackKind::Timed, 0..TOPICS, &[]).await;

    let started = Instant::now();
    let cpu_before = rig.cpu_seconds();
    let mut ticks = interval(Duration::from_secs(1) / TICKS_PER_SECOND as u32);
    for _ in 0..seconds * TICKS_PER_SECOND {
        ticks.tick().await;
        let mut messages = Vec::new();
        for _ in 0..PER_SECOND / TICKS_PER_SECOND {
            let id = publisher.store(now_micros());
            if !id.is_multiple_of(drops_one_in) {
                let topic = topic(publisher.datastream_of(id));
                messages.push((topic, publisher.observation(id)));
            }
        }
        rig.sensor.publish(messages).await;
    }
    let rate = (seconds * PER_SECOND) as f64 / started.elapsed().as_secs_f64();
    bench.sink.arrival_of(seconds * PER_SECOND).await;

    let elapsed = started.elapsed().as_secs_f64();
    let requests = publisher.requests.load(Ordering::Relaxed) as f64 / elapsed;
    let cores = (rig.cpu_seconds() - cpu_before) / elapsed;
    let peak = rig.memory_mb(Memory::Peak);
    let repeated = bench.sink.ledger.lock().repeated;
    println!(
        "{rate:.0} Observations/s on {TOPICS} topics, 1 in {drops_one_in} dropped, pages of \
         {page_size}: {}, {repeated} repeated; {requests:.0} requests/s, {cores:.2} cores, \
         peak {peak:.0} MB",
        take_percentiles(bench)
    );
}
