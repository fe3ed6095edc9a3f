//! What differs between brokers: versions, reasons, limits, properties and spellings of a query.

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::{QoS, v5};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::broker::Broker;
use crate::support::proxy::Trap;
use crate::support::*;

const CONNECT_5: &[u8] = b"MQTT\x05";

async fn detail(world: &World) -> String {
    let publishers = world.items("/ops/publishers").await;
    publishers[0]["detail"].as_str().unwrap().to_owned()
}

async fn shows_detail(world: &World, text: &str) {
    let what = format!("the publisher shows {text}");
    until(&what, async || detail(world).await.contains(text)).await;
}

/// Publishes one message in MQTT 5, with a Content Type and the user property `type`.
async fn publish_typed(world: &World, topic: &str, n: u64, content_type: &str, kind: &str) {
    let properties = v5::PublishProperties {
        content_type: Some(content_type.to_owned()),
        user_properties: vec![("a".into(), "b".into()), ("type".into(), kind.into())],
        message_expiry_interval: Some(600),
        ..Default::default()
    };
    let payload = json!({"n": n}).to_string();
    let mut publish = v5::Publish::new(topic, QoS::AtLeastOnce, payload, Some(properties));
    publish.pkid = 1;
    let mut packets = BytesMut::from(&b"\x10\x0e\x00\x04MQTT\x05\x02\x00\x3c\x00\x00\x01s"[..]);
    v5::Packet::Publish(publish)
        .write(&mut packets, None)
        .unwrap();
    let address = ("127.0.0.1", world.broker.port);
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(&packets).await.unwrap();
    for _connack_and_puback in 0..2 {
        let [_, length] = socket.read_u16().await.unwrap().to_be_bytes();
        let mut body = vec![0; length.into()];
        socket.read_exact(&mut body).await.unwrap();
    }
}

#[tokio::test]
async fn the_content_type_is_kept_and_type_is_a_change_on_sensorthings_topics_only() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_BACKFILL", "false")]);
    let _hub = world.start().await;
    let locations = world.subscribe("v2.0/Locations", &[]).await;
    let plain = world.subscribe("plant/line", &[]).await;
    publish_typed(
        &world,
        "v2.0/Locations",
        0,
        "application/geo+json",
        "update",
    )
    .await;
    publish_typed(&world, "v2.0/Locations", 1, "application/json", "other").await;
    publish_typed(&world, "plant/line", 2, "application/json", "delete").await;

    let posts = locations.receives(2).await;
    assert_eq!(posts[0].header("content-type"), "application/geo+json");
    assert_eq!(posts[1].header("content-type"), "application/json");
    plain.receives_numbers([2]).await;
    let logged = world.logged_after(0).await;
    let changes: Vec<_> = logged.iter().map(|it| it.kind.change.as_deref()).collect();
    assert_eq!(changes, [Some("update"), None, None]);
}

#[tokio::test]
async fn a_broker_that_is_busy_or_refuses_the_password_is_not_asked_in_3_1_1() {
    let busy: &[u8] = b"\x20\x0b\x00\x89\x08\x1f\x00\x05later";
    let bad_password: &[u8] = b"\x20\x03\x00\x86\x00";
    for (connack, reason) in [
        (busy, "(ServerBusy, code 0x89: later)"),
        (bad_password, "(BadUserNamePassword, code 0x86)"),
    ] {
        let mut world = World::new(Store::Sqlite).await;
        let proxy = world.proxy_broker().await;
        proxy.trap(CONNECT_5, Trap::Answer(connack));
        let _hub = world.start_node(world.port, "/healthz").await;
        shows_detail(&world, reason).await;
        proxy.clear_trap();
        shows_detail(&world, "MQTT 5").await;
    }
}

#[tokio::test]
async fn frosts_refusal_of_mqtt_5_leads_to_3_1_1() {
    let mut world = World::new(Store::Sqlite).await;
    let proxy = world.proxy_broker().await;
    proxy.trap(CONNECT_5, Trap::Answer(b"\x20\x03\x00\x01\x00"));
    let _hub = world.start().await;
    assert_eq!(detail(&world).await, "MQTT 3.1.1");
}

#[tokio::test]
async fn a_broker_that_hangs_up_for_a_while_still_gets_mqtt_5() {
    for hang_ups in 1..=3 {
        let mut world = World::new(Store::Sqlite).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("mqtt://{}", listener.local_addr().unwrap());
        world.set(&[("STA_MQTT_URL", &url)]);
        let upstream = ("127.0.0.1", world.broker.port);
        tokio::spawn(async move {
            for _ in 0..hang_ups {
                drop(listener.accept().await);
            }
            while let Ok((mut client, _)) = listener.accept().await {
                let mut server = TcpStream::connect(upstream).await.unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        let _hub = world.start().await;
        assert_eq!(detail(&world).await, "MQTT 5");
    }
}

#[tokio::test]
async fn the_reasons_of_a_suback_and_a_disconnect_are_passed_on() {
    let mut world = World::new(Store::Sqlite).await;
    let proxy = world.proxy_broker().await;
    let _hub = world.start().await;
    let disconnect = b"\xe0\x09\x98\x07\x1f\x00\x04away";
    proxy.trap(b"kicked", Trap::Answer(disconnect));
    world.denial("kicked", &[]).await;
    let logged = "ended the connection (AdministrativeAction, code 0x98: away)";
    assert!(world.log().contains(logged));

    let mut world = World::new(Store::Sqlite).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("mqtt://{}", listener.local_addr().unwrap());
    world.set(&[("STA_MQTT_URL", &url)]);
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        let mut packet = [0; 1000];
        while let Ok(1..) = client.read(&mut packet).await {
            let answer = match packet[0] {
                0x10 => b"\x20\x03\x00\x00\x00".to_vec(),
                0x82 => [b"\x90\x0b", &packet[2..4], b"\x07\x1f\x00\x04full\x97"].concat(),
                _ => b"\xd0\x00".to_vec(),
            };
            client.write_all(&answer).await.unwrap();
        }
    });
    let _hub = world.start().await;
    let told = world.denial("one/more", &[]).await;
    assert!(told.ends_with("QuotaExceeded, code 0x97: full"), "{told}");
}

#[tokio::test]
async fn a_topic_beyond_the_maximum_packet_size_is_denied_on_the_same_connection() {
    for (version, limit) in [("5", 300), ("3.1.1", 8092)] {
        let mut world = World::new(Store::Sqlite).await;
        world.broker = Broker::with(&format!("max_packet_size {limit}")).await;
        world.set(&[
            ("STA_MQTT_URL", &world.broker.url()),
            ("STA_MQTT_VERSION", version),
            ("HUB_MAX_TOPIC_SIZE", "10000"),
        ]);
        let _hub = world.start().await;
        let subscriber = world.subscribe(&"y".repeat(limit - 10), &[]).await;
        let told = world.denial(&"x".repeat(limit), &[]).await;
        assert!(told.contains(&format!("packet size is {limit}")), "{told}");
        assert_eq!(world.record(&subscriber).await["state"], "active");
        assert_eq!(world.log().matches("connected to the broker").count(), 1);
    }
}

#[tokio::test]
async fn spellings_of_one_query_share_a_subscription_that_outlasts_the_first() {
    const FIRST: &str = "v1.1/Things?$select=name,id&$expand=Locations";
    const SECOND: &str = "v1.1/Things?$expand=Locations&$select=id,name";
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("STA_BACKFILL", "false")]);
    let mut hub = world.start().await;
    let first = world.subscribe(FIRST, &[]).await;
    let second = world.subscribe(SECOND, &[]).await;
    assert_eq!(world.broker.subscribes_to(SECOND), 0);
    world.broker.publish(FIRST, numbered(0..2)).await;
    first.receives_numbers(0..2).await;
    second.receives_numbers(0..2).await;

    hub.kill();
    world.broker.publish(FIRST, numbered(2..4)).await;
    let mut hub = world.start().await;
    first.receives_numbers(0..4).await;
    second.receives_numbers(0..4).await;

    world.settle("unsubscribe", &first, FIRST, &[]).await;
    world.lists(1, "/ops/topics").await;
    world.broker.publish(FIRST, numbered(4..5)).await;
    second.receives_numbers(0..5).await;

    // The next holder knows only the second spelling, and finds the first in the session.
    hub.kill();
    world.broker.publish(FIRST, numbered(5..6)).await;
    let _hub = world.start().await;
    second.receives_numbers(0..6).await;
    until("the first spelling is replaced", async || {
        world.broker.subscribes_to(SECOND) == 2
    })
    .await;
    world.broker.publish(FIRST, numbered(99..100)).await;
    world.broker.publish(SECOND, numbered(6..7)).await;
    second.receives_numbers(0..7).await;
}
