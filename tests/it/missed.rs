//! Telling subscribers of events that may never have reached the hub.

use bytes::BytesMut;
use jiff::Timestamp;
use rumqttc::mqttbytes::QoS;
use rumqttc::mqttbytes::v4::{Connect, Packet, Publish};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::broker::Broker;
use crate::support::process::free_port;
use crate::support::received::Received;
use crate::support::*;

const OTHER: &str = "v1.1/Things";

/// Returns once the hub has subscribed again.
async fn lose_session(world: &mut World) {
    let before = world.broker.subscribes_to(TOPIC);
    world.broker.stop().await;
    world.broker.forget_sessions();
    world.broker.start().await;
    until("the hub subscribes again", async || {
        world.broker.subscribes_to(TOPIC) > before
    })
    .await;
}

async fn publish_at_qos_0(world: &World, topic: &str, n: u64) {
    let publish = Publish::new(topic, QoS::AtMostOnce, json!({"n": n}).to_string());
    let mut bytes = BytesMut::new();
    for packet in [
        Packet::Connect(Connect::new("")),
        Packet::Publish(publish),
        Packet::PingReq,
    ] {
        packet.write(&mut bytes, usize::MAX).unwrap();
    }
    let address = ("127.0.0.1", world.broker.port);
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(&bytes).await.unwrap();
    let mut connack_and_pingresp = [0; 6];
    socket.read_exact(&mut connack_and_pingresp).await.unwrap();
}

fn period(post: &Received) -> Option<(Timestamp, Timestamp)> {
    let (from, until) = post.header("x-hub-missed").split_once('/')?;
    Some((from.parse().unwrap(), until.parse().unwrap()))
}

/// The numbers of the events whose deliveries told of missed ones.
fn told_with(subscriber: &Subscriber) -> Vec<u64> {
    let mut posts = subscriber.accepted();
    posts.retain(|post| period(post).is_some());
    posts.iter().flat_map(Received::numbers).collect()
}

on_both_stores!(
    async fn a_lost_session_is_told_once_to_those_who_were_subscribed(world: World) {
        world.set(&[("STA_BACKFILL", "false")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        let mut stream = world.stream(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(0..1)).await;
        subscriber.receives(1).await;
        stream.receives_numbers(0..1).await;

        let lost_at = Timestamp::now();
        lose_session(&mut world).await;
        let notice = stream.next().await.unwrap();
        let newcomer = world.subscribe(TOPIC, &[]).await;
        world.broker.publish(TOPIC, numbered(1..4)).await;
        let posts = subscriber.receives(4).await;
        newcomer.receives_numbers(1..4).await;
        stream.receives_numbers(1..4).await;

        assert_eq!(told_with(&subscriber), [1]);
        assert!(told_with(&newcomer).is_empty());
        let (from, until) = period(&posts[1]).unwrap();
        assert!(from <= lost_at && lost_at <= until);
        let at = posts[0].position() + 1;
        assert_eq!(posts[1].gap(), Some(at..=at));
        assert_eq!(posts[2].gap(), None);
        let missed = posts[1].header("x-hub-missed");
        assert_eq!(notice.event, "gap");
        assert_eq!(
            notice.json(),
            json!({"first": at, "last": at, "missed": missed})
        );
    }

    async fn it_outlasts_a_restart_and_events_that_a_filter_skips(world: World) {
        world.set(&[("STA_BACKFILL", "false")]);
        let mut hub = world.start().await;
        let every = world.subscribe(TOPIC, &[]).await;
        let filtered = world.filtered(TOPIC, "ge(n,5)").await;
        let few = world.subscribe(&filtered, &[]).await;
        lose_session(&mut world).await;
        world.broker.publish(TOPIC, numbered(0..3)).await;
        every.receives_numbers(0..3).await;
        hub.signal("TERM");
        hub.exits().await;

        let _hub = world.start().await;
        world.broker.publish(TOPIC, numbered(3..7)).await;
        every.receives_numbers(0..7).await;
        few.receives(2).await;
        assert_eq!(told_with(&every), [0]);
        assert!(period(&few.accepted()[0]).is_some());
        assert!(period(&few.accepted()[1]).is_none());
    }

    async fn a_restart_is_a_gap_only_on_topics_that_come_at_qos_0(world: World) {
        world.set(&[("STA_BACKFILL", "false")]);
        let mut hub = world.start().await;
        let at_0 = world.subscribe(TOPIC, &[]).await;
        let at_1 = world.subscribe(OTHER, &[]).await;
        assert_eq!(world.items("/ops/publishers").await[0]["qos"], 1);
        publish_at_qos_0(&world, TOPIC, 0).await;
        until("the publisher shows QoS 0", async || {
            world.items("/ops/publishers").await[0]["qos"] == 0
        })
        .await;
        let topics = world.items("/ops/topics").await;
        assert_eq!([&topics[0]["qos"], &topics[1]["qos"]], [0, 1]);
        at_0.receives(1).await;
        hub.signal("TERM");
        hub.exits().await;

        publish_at_qos_0(&world, TOPIC, 1).await;
        let _hub = world.start().await;
        publish_at_qos_0(&world, TOPIC, 2).await;
        world.broker.publish(OTHER, numbered(0..1)).await;
        at_0.receives_numbers([0, 2]).await;
        at_1.receives(1).await;
        assert_eq!(told_with(&at_0), [2]);
        assert!(told_with(&at_1).is_empty());
        let incidents = world.lists(1, "/ops/incidents?kind=missed").await;
        assert!(incidents[0]["detail"].to_string().contains("QoS 0"));
    }

    async fn the_oldest_notes_are_joined_when_there_are_too_many(world: World) {
        world.set(&[("STA_BACKFILL", "false")]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(TOPIC, &[]).await;
        lose_session(&mut world).await;
        let copies = "WITH RECURSIVE copies (at) AS (
                          SELECT -1000 UNION ALL SELECT at + 1 FROM copies WHERE at < -2)
                      INSERT INTO hub_log_missed
                      SELECT at, at, at, at, topics FROM copies, hub_log_missed";
        world.query(copies).await;
        lose_session(&mut world).await;
        world.holds(1000, "hub_log_missed").await;
        let joined = "hub_log_missed WHERE missed_from = -1000 AND missed_until = -999";
        world.holds(1, joined).await;
        world.broker.publish(TOPIC, numbered(0..1)).await;
        assert_eq!(subscriber.receives(1).await[0].gap(), Some(1..=2));
    }
);

#[tokio::test]
async fn a_broker_that_grants_only_qos_0_is_shown_until_it_grants_more() {
    let mut world = World::new(Store::Sqlite).await;
    world.broker = Broker::with("max_qos 0").await;
    world.set(&[("STA_MQTT_URL", &world.broker.url())]);
    let hub = world.start().await;
    world.subscribe(TOPIC, &[]).await;
    let shows = async |world: &World, detail: &str| {
        until(detail, async || {
            world.items("/ops/publishers").await[0]["detail"] == detail
        })
        .await;
    };
    shows(&world, "MQTT 5 at QoS 0").await;
    assert_eq!(world.items("/ops/topics").await[0]["qos"], 0);

    drop(hub);
    world.broker = Broker::new().await;
    world.set(&[("STA_MQTT_URL", &world.broker.url())]);
    let _hub = world.start().await;
    shows(&world, "MQTT 5").await;
    assert_eq!(world.items("/ops/topics").await[0]["qos"], 1);
}

#[tokio::test]
async fn a_kept_session_is_no_gap_and_neither_is_one_that_can_be_repaired() {
    let mut world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let repaired = world.subscribe(TOPIC, &[]).await;
    let plain = world.subscribe("plant/line", &[]).await;
    world.broker.stop().await;
    world.broker.start().await;
    world.broker.publish("plant/line", numbered(0..1)).await;
    plain.receives(1).await;

    lose_session(&mut world).await;
    world.is_ready(world.port).await;
    world.subscribe("plant/line", &[]).await;
    world.broker.publish("plant/line", numbered(1..2)).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    plain.receives_numbers(0..2).await;
    repaired.receives(1).await;
    assert_eq!(told_with(&plain), [1]);
    assert!(told_with(&repaired).is_empty());
}

#[tokio::test]
async fn a_gap_begins_when_the_broker_went_away_although_the_hub_has_restarted_since() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_BACKFILL", "false")]);
    let mut hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.stop().await;
    let stopped_at = Timestamp::now();
    world.holds(1, "hub_absences").await;
    hub.signal("TERM");
    hub.exits().await;
    world.broker.forget_sessions();
    world.broker.start().await;
    let _hub = world.start().await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    let (from, _) = period(&subscriber.receives(1).await[0]).unwrap();
    assert!(from <= stopped_at);
}

#[tokio::test]
async fn a_refused_event_before_a_gap_is_still_set_aside() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    subscriber.on_post(|post| Answer::status(if post.numbers() == [0] { 422 } else { 200 }));
    world.broker.publish(TOPIC, numbered(0..1)).await;
    until("it is refused", async || !subscriber.posts().is_empty()).await;
    lose_session(&mut world).await;
    world.broker.publish(TOPIC, numbered(1..2)).await;
    world.shows(&subscriber, "set_aside", 1).await;
    world.broker.publish(TOPIC, numbered(2..4)).await;
    subscriber.receives_numbers(1..4).await;
    assert_eq!(told_with(&subscriber), [1]);
}

#[tokio::test]
async fn every_node_tells_its_streams() {
    let mut world = World::new(Store::Postgres).await;
    world.set(&[("STA_BACKFILL", "false")]);
    let _first_node = world.start().await;
    let first = world.stream(TOPIC, &[]).await;
    world.port = free_port();
    let _second_node = world.start().await;
    let second = world.stream(TOPIC, &[]).await;
    lose_session(&mut world).await;
    for mut stream in [first, second] {
        assert!(stream.next().await.unwrap().json()["missed"].is_string());
    }
}
