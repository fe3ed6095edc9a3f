//! How soon live events flow after a restart, with many idle subscriptions and a long log.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::bench::{Bench, TOKEN};
use crate::observation::{observation, topic};
use crate::rig::Rig;
use crate::sink::CallbackKind;
use crate::support::bulk::{Events, Subscriptions, open_segment, until_packed};
use crate::support::process::Memory;

const SEGMENTS: usize = 16;
const BUSY_TOPICS: usize = 100;
const POLL_EVERY: Duration = Duration::from_millis(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);

/// The subscriptions of each kind share one of the sink's callbacks.
const MQTT_SUBSCRIBER: usize = 0;
const HOSTED_SUBSCRIBER: usize = 1;

pub async fn restart(bench: &Bench) {
    let mqtt_topics = bench.scaled(50_000);
    let hosted_topics = bench.scaled(100);
    let events = bench.scaled(2_000_000);
    let limit = (2 * (mqtt_topics + hosted_topics)).to_string();
    let settings = [
        ("HUB_PUBLISH_TOKEN", TOKEN),
        ("HUB_MAX_TOPICS", &limit),
        ("HUB_MAX_SUBSCRIPTIONS", &limit),
    ];
    let mut rig = Rig::new(bench, &settings).await;
    let hosted_url = rig.nodes[0].url("/topics/quiet/%s");
    let port = rig.stop_node().await;

    let mqtt_topic = format!("{}v1.1/Datastreams(%s)/Observations", rig.root);
    let mqtt = Subscriptions {
        topic: &mqtt_topic,
        topic_url: &mqtt_topic,
        callback: &bench.sink.callback(CallbackKind::Fast, MQTT_SUBSCRIBER),
        count: mqtt_topics,
    };
    mqtt.add_to(&rig.database).await;
    let hosted = Subscriptions {
        topic: "/quiet/%s",
        topic_url: &hosted_url,
        callback: &bench.sink.callback(CallbackKind::Fast, HOSTED_SUBSCRIBER),
        count: hosted_topics,
    };
    hosted.add_to(&rig.database).await;
    give_the_broker_its_session(&mut rig, port, &topic(mqtt_topics - 1)).await;
    fill_the_log(&mut rig, port, events).await;

    let started = Instant::now();
    rig.spawn_node(port);
    let message = (topic(mqtt_topics - 1), observation(1));
    rig.sensor.publish([message]).await;
    let source = format!("/quiet/{}", hosted_topics - 1);
    let ((), mqtt_seconds, hosted_seconds) = tokio::join!(
        send_once_possible(bench, &rig, &source),
        seconds_until_arrival(bench, MQTT_SUBSCRIBER, started),
        seconds_until_arrival(bench, HOSTED_SUBSCRIBER, started),
    );
    let peak = rig.memory_mb(Memory::Peak);
    println!(
        "restart with {mqtt_topics} idle MQTT topics, {hosted_topics} quiet hosted topics and \
         {events} events: a live MQTT event arrived after {mqtt_seconds:.2} s, a hosted one \
         after {hosted_seconds:.2} s; peak {peak:.0} MB"
    );
}

/// Runs a node until it has subscribed to the topic that the live event will come on. All of half
/// a million would take more than ten minutes, and each start subscribes to them anew anyway.
async fn give_the_broker_its_session(rig: &mut Rig<'_>, port: u16, live_topic: &str) {
    let root = &rig.root;
    let want =
        format!("UPDATE hub_topics SET status = 'wanted' WHERE topic = '{root}{live_topic}'");
    rig.database.query(&want).await;
    let started = Instant::now();
    rig.spawn_node(port);
    let unsubscribed = "SELECT 1 FROM hub_topics WHERE status <> 'subscribed' LIMIT 1";
    while !rig.database.query(unsubscribed).await.is_empty() {
        assert!(
            started.elapsed() < GIVE_UP_AFTER,
            "topics stay unsubscribed"
        );
        sleep(Duration::from_millis(500)).await;
    }
    rig.stop_node().await;
}

/// With events of other topics, hosted and MQTT, which all lie after the idle cursors.
async fn fill_the_log(rig: &mut Rig<'_>, port: u16, events: usize) {
    let mqtt_topic = format!("{}v1.1/Things(%s)/Locations", rig.root);
    for topic in ["/busy/%s", &mqtt_topic].repeat(SEGMENTS / 2) {
        let segment = Events {
            topic,
            topics: BUSY_TOPICS,
            count: events / SEGMENTS,
            padding: 0,
        };
        segment.append_to(&rig.database).await;
        open_segment(&rig.database).await;
    }
    rig.spawn_node(port);
    until_packed(&rig.database).await;
    rig.stop_node().await;
    rig.database.query("VACUUM ANALYZE").await;
    rig.database.query("CHECKPOINT").await;
}

async fn send_once_possible(bench: &Bench, rig: &Rig<'_>, source: &str) {
    let event = format!(r#"{{"n":1,"source":"{source}"}}"#);
    loop {
        let request = bench.client.post(rig.nodes[0].url("/send"));
        let reply = request.bearer_auth(TOKEN).body(event.clone()).send().await;
        if reply.is_ok_and(|reply| reply.status() == 202) {
            return;
        }
        sleep(POLL_EVERY).await;
    }
}

async fn seconds_until_arrival(bench: &Bench, subscriber: usize, started: Instant) -> f64 {
    while !bench.sink.ledger.lock().has_arrived(subscriber, 1) {
        assert!(started.elapsed() < GIVE_UP_AFTER, "a live event is lost");
        sleep(POLL_EVERY).await;
    }
    started.elapsed().as_secs_f64()
}
