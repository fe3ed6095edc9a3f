//! Deliveries a second.

use std::iter::repeat_n;

use crate::bench::{Bench, Pairs, Store};
use crate::rig::Rig;
use crate::sink::{CallbackKind, DELAY};
use crate::support::broker::Broker;

pub async fn fan_out(bench: &Bench, store: Store) {
    hundred_subscribers(bench, store, CallbackKind::Fast, store.title_suffix()).await;
}

pub async fn https(bench: &Bench) {
    hundred_subscribers(bench, Store::Postgres, CallbackKind::Secure, ", HTTPS").await;
}

async fn hundred_subscribers(bench: &Bench, store: Store, kind: CallbackKind, suffix: &str) {
    const SUBSCRIBERS: usize = 100;
    let events = bench.scaled(5000);
    let mut rig = Rig::new(bench, store.settings()).await;
    rig.subscribe(kind, repeat_n(0, SUBSCRIBERS), &[]).await;
    rig.warm_up(1, SUBSCRIBERS).await;
    let measured = rig.flood(1, events, events * SUBSCRIBERS).await;
    let title = format!("1 topic, {SUBSCRIBERS} subscribers{suffix}");
    rig.report(&title, &measured);
}

pub async fn topics(bench: &Bench, store: Store) {
    many_topics(bench, store.settings(), store.title_suffix()).await;
}

pub async fn ledger(bench: &Bench) {
    many_topics(bench, &[], "").await;
    many_topics(bench, &[("STA_DISCOVERY", "none")], ", no ledger").await;
}

async fn many_topics(bench: &Bench, settings: Pairs<'_>, suffix: &str) {
    const TOPICS: usize = 500;
    let events = bench.scaled(300);
    let mut rig = Rig::new(bench, settings).await;
    rig.subscribe(CallbackKind::Fast, 0..TOPICS, &[]).await;
    rig.warm_up(TOPICS, TOPICS).await;
    let measured = rig.flood(TOPICS, events, events * TOPICS).await;
    let title = format!("{TOPICS} topics, 1 subscriber each{suffix}");
    rig.report(&title, &measured);
}

pub async fn slow_subscriber(bench: &Bench) {
    for (in_flight, batch_size, events) in [
        ("1", "1", 50),
        ("32", "1", 1600),
        ("1", "500", 25_000),
        ("8", "500", 100_000),
    ] {
        let events = bench.scaled(events);
        let options = [
            ("hub.max_in_flight", in_flight),
            ("hub.batch_size", batch_size),
        ];
        let mut rig = Rig::new(bench, &[]).await;
        rig.subscribe(CallbackKind::Slow, 0..1, &options).await;
        rig.warm_up(1, 1).await;
        let measured = rig.flood(1, events, events).await;
        let title = format!(
            "1 subscriber {DELAY:?} away, max_in_flight {in_flight}, batch_size {batch_size}"
        );
        rig.report(&title, &measured);
    }
}

/// Mosquitto is given the protocol and the window of FROST's broker.
pub async fn small_window(bench: &Bench) {
    const TOPICS: usize = 100;
    let events = bench.scaled(500);
    for connections in ["1", "8"] {
        let broker = Broker::with("log_type error\nmax_inflight_messages 10").await;
        let settings = [
            ("STA_MQTT_VERSION", "3.1.1"),
            ("STA_MQTT_CONNECTIONS", connections),
        ];
        let mut rig = Rig::with_broker(bench, broker, &settings).await;
        rig.subscribe(CallbackKind::Fast, 0..TOPICS, &[]).await;
        rig.warm_up(TOPICS, TOPICS).await;
        let measured = rig.flood(TOPICS, events, events * TOPICS).await;
        let title = format!("{TOPICS} topics through a window of 10, {connections} connection(s)");
        rig.report(&title, &measured);
    }
}
