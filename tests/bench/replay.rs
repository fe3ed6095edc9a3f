//! Replaying one topic from a log that is full of others.

use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::observation::{observation, topic};
use crate::rig::Rig;
use crate::sink::CallbackKind;
use crate::support::wait::until;

const TOPICS: usize = 500;
/// The last topic gets an event in only one of so many rounds.
const QUIET_ONE_IN: usize = 20;

pub async fn replay(bench: &Bench) {
    let rounds = bench.scaled(2000);
    let mut rig = Rig::new(bench, &[]).await;
    let in_batches = [("hub.batch_size", "1000")];
    rig.subscribe(CallbackKind::Gated, 0..=TOPICS, &in_batches)
        .await;
    let numbers_in = |round: usize| {
        let quiet = (TOPICS, round / QUIET_ONE_IN);
        let quiet = round.is_multiple_of(QUIET_ONE_IN).then_some(quiet);
        (0..TOPICS).map(move |index| (index, round)).chain(quiet)
    };
    let mut stored = 0;
    for round in 1..=rounds {
        let events =
            Vec::from_iter(numbers_in(round).map(|(index, n)| (topic(index), observation(n))));
        stored += events.len();
        rig.sensor.publish(events).await;
        if round % 100 == 0 || round == rounds {
            until("all are stored", async || {
                rig.metric("websub_events_stored_total").await >= stored as f64
            })
            .await;
        }
    }
    tokio::time::sleep(Duration::from_secs(3)).await;

    let mut deliveries = 0;
    for (index, events) in [(7, rounds), (TOPICS, rounds / QUIET_ONE_IN)] {
        let started = Instant::now();
        let from_the_start = [("hub.since", "0")];
        rig.subscribe(CallbackKind::Fast, index..=index, &from_the_start)
            .await;
        deliveries += events;
        let took = bench.sink.arrival_of(deliveries).await - started;
        println!(
            "replayed {events} of {stored} events in {:.0} ms, from the request to the last POST",
            took.as_secs_f64() * 1000.0
        );
    }
}
