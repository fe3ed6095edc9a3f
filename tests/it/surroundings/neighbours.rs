//! Callbacks, publishers and brokers that bend their standards.

use std::io::Write;
use std::process::{Command, Stdio};

use http::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::checks::assert_mentions;
use crate::support::proxy::Trap;
use crate::support::sensor::Sensor;
use crate::support::*;

#[tokio::test]
async fn a_200_with_odd_headers_accepts_the_event() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let (subscriber, proxy) = Subscriber::new().await.behind_proxy().await;
    subscriber.on_get(|get| {
        Answer::status(200)
            .header("connection", "close")
            .body(get.parameter("hub.challenge"))
    });
    world.renew(&subscriber, TOPIC, &[]).await;
    let reply = b"HTTP/1.1 200 OK\r\nX-Folded: a\r\n b\r\nX-Spaced : c\r\nno colon\r\nContent-Length: 0\r\n\r\n";
    proxy.trap(b"POST ", Trap::Answer(reply));
    world.broker.publish(TOPIC, numbered(0..1)).await;
    until("the event is delivered", async || {
        world
            .metric(r#"websub_deliveries_total{outcome="success"}"#)
            .await
            == 1.0
    })
    .await;
    assert_eq!(world.metric("websub_deliveries_total").await, 1.0);
    assert!(subscriber.posts().is_empty());
}

#[tokio::test]
async fn a_failed_challenge_says_how_the_answer_differed_without_quoting_it() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    for (pattern, difference) in [
        ("", "empty"),
        ("\"{}\"", "in quotes"),
        ("\u{feff}{}", "byte order mark"),
        ("private {}", "other text around"),
        ("private", "not hold the value"),
    ] {
        let subscriber = Subscriber::new().await;
        subscriber.on_get(move |get| {
            Answer::status(200).body(pattern.replace("{}", &get.parameter("hub.challenge")))
        });
        let outcome = world.settle("subscribe", &subscriber, TOPIC, &[]).await;
        assert_mentions(&outcome["reason"], difference);
        assert!(!outcome.to_string().contains("private"));
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut gzip = Command::new("gzip")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    gzip.stdin
        .take()
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
    gzip.wait_with_output().unwrap().stdout
}

#[tokio::test]
async fn a_pinged_feed_that_is_always_gzipped_arrives_plain() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[
        ("STA_KIND", "ping"),
        ("STA_MQTT_URL", ""),
        ("STA_DISCOVERY", "exists"),
    ]);
    let compressed = Answer::status(200)
        .header("content-encoding", "gzip")
        .body(gzip(r#"{"n":0}"#));
    world.publisher.on_get(move |_| compressed.clone());
    let _hub = world.start().await;
    let subscriber = world.subscribe("feed", &[]).await;
    world
        .post_form(&[("hub.mode", "publish"), ("hub.topic", &world.topic("feed"))])
        .await;
    subscriber.receives_numbers(0..1).await;
}

/// Returns the port of a bridge for one client, which sets the flag on each message. It takes only
/// packets whose length fits in one byte.
async fn set_retain_flags(broker_port: u16) -> u16 {
    const PUBLISH: u8 = 3;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let broker = TcpStream::connect(("127.0.0.1", broker_port))
            .await
            .unwrap();
        let (mut from_broker, mut to_broker) = broker.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_broker).await });
        while let Ok(kind) = from_broker.read_u8().await {
            let length = from_broker.read_u8().await.unwrap();
            let mut packet = vec![kind | u8::from(kind >> 4 == PUBLISH), length];
            packet.resize(2 + usize::from(length), 0);
            from_broker.read_exact(&mut packet[2..]).await.unwrap();
            to_client.write_all(&packet).await.unwrap();
        }
    });
    port
}

#[tokio::test]
async fn a_live_message_with_the_retain_flag_is_an_event() {
    let mut world = World::new(Store::Sqlite).await;
    let mut sensor = Sensor::connect(world.broker.port).await;
    sensor.publish_retained("lamp", r#"{"n":99}"#).await;
    let port = set_retain_flags(world.broker.port).await;
    world.set(&[
        ("STA_MQTT_URL", &format!("mqtt://127.0.0.1:{port}")),
        ("STA_MQTT_VERSION", "3.1.1"),
    ]);
    let _hub = world.start().await;
    let subscriber = world.subscribe("lamp", &[("hub.since", "0")]).await;
    sensor
        .publish(numbered(0..3).iter().map(|payload| ("lamp", payload)))
        .await;
    subscriber.receives_numbers(0..3).await;
}

#[tokio::test]
async fn exists_remembers_that_head_fails_and_that_a_topic_has_just_existed() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_DISCOVERY", "exists")]);
    world.publisher.on_get(|request| {
        Answer::status(if request.method == Method::HEAD {
            404
        } else {
            200
        })
    });
    let _hub = world.start().await;
    for topic in ["one", "two", "two", "two", "two", "two"] {
        world.subscribe(topic, &[]).await;
    }
    let requests = world.publisher.gets();
    assert_eq!(
        requests
            .iter()
            .filter(|it| it.method == Method::HEAD)
            .count(),
        1
    );
    assert!(requests.iter().filter(|it| it.target == "/sta/two").count() < 5);
}

on_both_stores!(
    async fn spellings_of_a_callback_are_one_subscription(world: World) {
        let _hub = world.start().await;
        let server = Subscriber::new().await;
        let spelled = |path| server.at(format!("{}/{path}", server.origin()));
        for path in ["%7Eme%2fa", "~me%2Fa", "%7eme%2Fa"] {
            world.renew(&spelled(path), TOPIC, &[]).await;
        }
        world.lists(1, "/ops/subscriptions").await;
        world.renew(&spelled("~me/a"), TOPIC, &[]).await;
        world.lists(2, "/ops/subscriptions").await;
        world
            .settle("unsubscribe", &spelled("~me%2fa"), TOPIC, &[])
            .await;
        assert_eq!(
            world.lists(1, "/ops/subscriptions").await[0]["callback"],
            spelled("~me/a").url
        );
    }
);
