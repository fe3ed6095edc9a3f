//! Publishes on the test's broker as FROST does on its own.

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Connect, Packet, Publish, PublishProperties};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct Message {
    pub topic: String,
    pub payload: Value,
    /// The user property `type`, which only SensorThings 2.0 has.
    pub change: Option<&'static str>,
}

/// Returns once the broker has acknowledged them all.
pub async fn publish(broker_port: u16, messages: Vec<Message>) {
    let mut socket = TcpStream::connect(("127.0.0.1", broker_port))
        .await
        .unwrap();
    socket.set_nodelay(true).unwrap();
    let connect = Connect {
        keep_alive: 600,
        client_id: String::new(),
        clean_start: true,
        properties: None,
    };
    exchange(&mut socket, Packet::Connect(connect, None, None)).await;
    for message in messages {
        let properties = message.change.map(|change| PublishProperties {
            user_properties: vec![("type".to_owned(), change.to_owned())],
            ..PublishProperties::default()
        });
        let payload = message.payload.to_string();
        let mut publish = Publish::new(message.topic, QoS::AtLeastOnce, payload, properties);
        publish.pkid = 1;
        exchange(&mut socket, Packet::Publish(publish)).await;
    }
}

async fn exchange(socket: &mut TcpStream, packet: Packet) {
    let mut bytes = BytesMut::new();
    packet.write(&mut bytes, None).unwrap();
    socket.write_all(&bytes).await.unwrap();

    // An acknowledgement is short enough for its length to be the second byte.
    let mut header = [0; 2];
    let read = socket.read_exact(&mut header).await;
    read.expect("the broker acknowledges");
    let mut rest = vec![0; usize::from(header[1])];
    socket.read_exact(&mut rest).await.unwrap();
}
