//! Builds the packets that the hub sends to a broker.

use bytes::BytesMut;
use rumqttc::mqttbytes::{QoS, v4};
use rumqttc::v5::mqttbytes::{QoS as V5QoS, v5};

use super::version::Version;
use crate::settings::Broker;

pub const KEEP_ALIVE_SECONDS: u16 = 20;
/// How long the broker keeps the session, and queues its messages, while the hub is away.
const SESSION_EXPIRY_SECONDS: u32 = 7 * 86_400;

pub fn connect(
    outbox: &mut BytesMut,
    version: Version,
    broker: &Broker,
    client_id: &str,
    persistent: bool,
) {
    let login = Login::of(broker);
    match version {
        Version::V311 => {
            let mut connect = v4::Connect::new(client_id);
            connect.keep_alive = KEEP_ALIVE_SECONDS;
            connect.clean_session = !persistent;
            connect.login = login.map(|login| v4::Login::new(login.user, login.password));
            write_v311(outbox, v4::Packet::Connect(connect));
        }
        Version::V5 => {
            let mut properties = v5::ConnectProperties::new();
            properties.receive_maximum = Some(broker.receive_maximum);
            if persistent {
                properties.session_expiry_interval = Some(SESSION_EXPIRY_SECONDS);
            }
            let connect = v5::Connect {
                keep_alive: KEEP_ALIVE_SECONDS,
                client_id: client_id.to_owned(),
                clean_start: !persistent,
                properties: Some(properties),
            };
            let login = login.map(|login| v5::Login::new(login.user, login.password));
            write_v5(outbox, v5::Packet::Connect(connect, None, login));
        }
    }
}

struct Login {
    user: String,
    password: String,
}

impl Login {
    fn of(broker: &Broker) -> Option<Self> {
        if broker.user.is_none() && broker.password.is_none() {
            return None;
        }
        let password = broker.password.as_ref().map(|secret| secret.expose_text());
        Some(Self {
            user: broker.user.clone().unwrap_or_default(),
            password: password.unwrap_or_default(),
        })
    }
}

pub fn subscribe(outbox: &mut BytesMut, version: Version, id: u16, topic: &str) {
    match version {
        Version::V311 => {
            let mut subscribe = v4::Subscribe::new(topic, QoS::AtLeastOnce);
            subscribe.pkid = id;
            write_v311(outbox, v4::Packet::Subscribe(subscribe));
        }
        Version::V5 => {
            let mut filter = v5::Filter::new(topic, V5QoS::AtLeastOnce);
            filter.retain_forward_rule = v5::RetainForwardRule::Never;
            let mut subscribe = v5::Subscribe::new(filter, None);
            subscribe.pkid = id;
            write_v5(outbox, v5::Packet::Subscribe(subscribe));
        }
    }
}

pub fn unsubscribe(outbox: &mut BytesMut, version: Version, id: u16, topic: &str) {
    match version {
        Version::V311 => {
            let mut unsubscribe = v4::Unsubscribe::new(topic);
            unsubscribe.pkid = id;
            write_v311(outbox, v4::Packet::Unsubscribe(unsubscribe));
        }
        Version::V5 => {
            let mut unsubscribe = v5::Unsubscribe::new(topic, None);
            unsubscribe.pkid = id;
            write_v5(outbox, v5::Packet::Unsubscribe(unsubscribe));
        }
    }
}

pub fn acknowledge(outbox: &mut BytesMut, version: Version, id: u16) {
    match version {
        Version::V311 => write_v311(outbox, v4::Packet::PubAck(v4::PubAck::new(id))),
        Version::V5 => write_v5(outbox, v5::Packet::PubAck(v5::PubAck::new(id, None))),
    }
}

pub fn ping(outbox: &mut BytesMut, version: Version) {
    match version {
        Version::V311 => write_v311(outbox, v4::Packet::PingReq),
        Version::V5 => write_v5(outbox, v5::Packet::PingReq(v5::PingReq)),
    }
}

// In either version, writing fails only past 256 MB, which no setting or topic reaches.

fn write_v311(outbox: &mut BytesMut, packet: v4::Packet) {
    let _ = packet.write(outbox, usize::MAX);
}

fn write_v5(outbox: &mut BytesMut, packet: v5::Packet) {
    let _ = packet.write(outbox, None);
}
