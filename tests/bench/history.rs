//! A long history, to one subscriber.

use std::sync::atomic::Ordering;
use std::time::Instant;

use crate::bench::Bench;
use crate::publisher::{Publisher, Size};
use crate::rig::Rig;
use crate::sink::CallbackKind;
use crate::support::process::Memory;

pub async fn history(bench: &Bench) {
    let longest = bench.scaled(1_000_000);
    for observations in [longest / 10, longest] {
        send(bench, observations).await;
    }
}

async fn send(bench: &Bench, observations: usize) {
    let publisher = Publisher::start(Size::of(1));
    for _ in 0..observations {
        publisher.store(0);
    }
    let mut rig = Rig::following(bench, &publisher, &[]).await;
    let started = Instant::now();
    let options = [
        ("hub.history", "2000-01-01T00:00:00Z"),
        ("hub.batch_size", "1000"),
    ];
    rig.subscribe(CallbackKind::Fast, 0..1, &options).await;
    let seconds = (bench.sink.arrival_of(observations).await - started).as_secs_f64();
    println!(
        "a history of {observations}: {:.0}/s, with {:.0} requests/s; hub {:.2} cores, peak {:.0} MB",
        observations as f64 / seconds,
        publisher.requests.load(Ordering::Relaxed) as f64 / seconds,
        rig.cpu_seconds() / seconds,
        rig.memory_mb(Memory::Peak),
    );
}
