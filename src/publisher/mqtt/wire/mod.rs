//! MQTT 5 and 3.1.1 packets, as far as a subscriber needs them. Nothing here does I/O.
//!
//! rumqttc writes the packets. They are read here, so that a message of any size can be skipped and
//! acknowledged without being held in memory. Refusing it would not do: a persistent session would
//! bring it again after every reconnect. It also keeps a reason that the standard does not foresee.

mod fields;
mod incoming;
mod outgoing;
mod properties;
mod reason;
mod version;

use bytes::{Buf, BytesMut};

pub use fields::Malformed;
use incoming::FixedHeader;
pub use incoming::{Grant, Incoming, Message};
pub use outgoing::KEEP_ALIVE_SECONDS;
pub use reason::Reason;
pub use version::Version;

use crate::settings::Broker;

/// For packets other than PUBLISH, and for what comes before a payload.
const MAX_OVERHEAD: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
#[error("the topic is too long: it needs {size} bytes, and the maximum packet size is {limit}")]
pub struct TooLong {
    size: usize,
    limit: usize,
}

/// The bytes of one connection, in both directions.
pub struct Wire {
    pub version: Version,
    max_payload: usize,
    /// The broker hangs up on a larger packet.
    pub max_packet_size: usize,
    pending: Option<PendingMessage>,
    /// Read from the socket, and not yet taken by [`Self::next`].
    pub inbox: BytesMut,
    /// Not yet written to the socket.
    pub outbox: BytesMut,
}

/// A message that has been read, and is handed out once its packet has left the inbox. Only for an
/// oversized one does that take several reads.
struct PendingMessage {
    message: Message,
    bytes_to_skip: usize,
}

impl Wire {
    pub fn new(version: Version, max_payload: usize) -> Self {
        Self {
            version,
            max_payload,
            max_packet_size: usize::MAX,
            pending: None,
            inbox: BytesMut::new(),
            outbox: BytesMut::new(),
        }
    }

    /// The next whole packet in the inbox, or `None` if more must be read first.
    pub fn next(&mut self) -> Result<Option<Incoming>, Malformed> {
        if let Some(pending) = self.pending.take() {
            return Ok(self.skip_packet(pending));
        }
        let Some(header) = FixedHeader::read(&self.inbox)? else {
            return Ok(None);
        };
        if header.is_publish() {
            self.next_publish(header)
        } else {
            self.next_control(header)
        }
    }

    fn next_publish(&mut self, header: FixedHeader) -> Result<Option<Incoming>, Malformed> {
        // Of an oversized packet only the start is needed, for its topic and its id.
        let needed = if header.body_size > self.max_payload + MAX_OVERHEAD {
            MAX_OVERHEAD
        } else {
            header.body_size
        };
        let Some(body) = self.inbox.get(header.size..header.size + needed) else {
            return Ok(None);
        };
        let message = incoming::read_publish(self.version, header, body, self.max_payload)?;
        Ok(self.skip_packet(PendingMessage {
            message,
            bytes_to_skip: header.packet_size(),
        }))
    }

    /// Drops as much of the message's packet as has come, and returns the message if that is all.
    fn skip_packet(&mut self, mut pending: PendingMessage) -> Option<Incoming> {
        let available = self.inbox.len().min(pending.bytes_to_skip);
        self.inbox.advance(available);
        pending.bytes_to_skip -= available;
        if pending.bytes_to_skip > 0 {
            self.pending = Some(pending);
            return None;
        }
        Some(Incoming::Publish(pending.message))
    }

    fn next_control(&mut self, header: FixedHeader) -> Result<Option<Incoming>, Malformed> {
        if header.body_size > MAX_OVERHEAD {
            return Err(Malformed);
        }
        if self.inbox.len() < header.packet_size() {
            return Ok(None);
        }
        let packet = self.inbox.split_to(header.packet_size());
        incoming::read_control(self.version, header, &packet[header.size..]).map(Some)
    }

    /// With `persistent`, the broker keeps the session while the hub is away.
    pub fn connect(&mut self, broker: &Broker, client_id: &str, persistent: bool) {
        outgoing::connect(
            &mut self.outbox,
            self.version,
            broker,
            client_id,
            persistent,
        );
    }

    pub fn subscribe(&mut self, id: u16, topic: &str) -> Result<(), TooLong> {
        let mut packet = BytesMut::new();
        outgoing::subscribe(&mut packet, self.version, id, topic);
        self.send_if_it_fits(&packet)
    }

    pub fn unsubscribe(&mut self, id: u16, topic: &str) -> Result<(), TooLong> {
        let mut packet = BytesMut::new();
        outgoing::unsubscribe(&mut packet, self.version, id, topic);
        self.send_if_it_fits(&packet)
    }

    fn send_if_it_fits(&mut self, packet: &[u8]) -> Result<(), TooLong> {
        let size = packet.len();
        let limit = self.max_packet_size;
        if size > limit {
            return Err(TooLong { size, limit });
        }
        self.outbox.extend_from_slice(packet);
        Ok(())
    }

    pub fn acknowledge(&mut self, id: u16) {
        outgoing::acknowledge(&mut self.outbox, self.version, id);
    }

    pub fn ping(&mut self) {
        outgoing::ping(&mut self.outbox, self.version);
    }
}

#[cfg(test)]
mod tests {
    use rumqttc::v5::mqttbytes::{QoS, v5};

    use super::*;
    use crate::model::received::Received;

    fn publish(id: u16, payload: &[u8]) -> BytesMut {
        let properties = v5::PublishProperties {
            content_type: Some("application/json".into()),
            ..Default::default()
        };
        let payload = payload.to_vec();
        let mut publish = v5::Publish::new("a/b", QoS::AtLeastOnce, payload, Some(properties));
        publish.pkid = id;
        let mut bytes = BytesMut::new();
        let packet = v5::Packet::Publish(publish);
        packet.write(&mut bytes, None).unwrap();
        bytes
    }

    #[test]
    fn an_oversized_message_is_skipped_without_being_buffered() {
        let packets = [
            publish(1, &[7; 10]),
            publish(2, &[7; 11]),
            publish(3, &vec![7; 5_000_000]),
            publish(4, b"{}"),
        ];
        let mut wire = Wire::new(Version::V5, 10);
        let mut seen = Vec::new();
        for chunk in packets.concat().chunks(997) {
            wire.inbox.extend_from_slice(chunk);
            while let Some(Incoming::Publish(message)) = wire.next().unwrap() {
                seen.push((message.id.unwrap(), message.payload));
            }
            assert!(wire.inbox.len() < 300_000);
        }
        let expected = [
            (1, Received::Whole(vec![7; 10].into())),
            (2, Received::TooLarge { size: 11 }),
            (3, Received::TooLarge { size: 5_000_000 }),
            (4, Received::Whole("{}".into())),
        ];
        assert_eq!(seen, expected);
    }

    fn read(packet: &[u8]) -> Incoming {
        let mut wire = Wire::new(Version::V5, 10);
        wire.inbox.extend_from_slice(packet);
        wire.next().unwrap().unwrap()
    }

    #[test]
    fn an_old_brokers_refusal_of_mqtt_5_is_understood() {
        let from_frost = b"\x20\x03\x00\x01\x00";
        for packet in [&b"\x20\x02\x00\x01"[..], from_frost] {
            let Incoming::Refused(reason) = read(packet) else {
                panic!("{packet:?} is a refusal");
            };
            assert!(reason.is_about_version());
            assert_eq!(reason.to_string(), "RefusedProtocolVersion, code 0x01");
        }
    }

    #[test]
    fn a_reason_has_its_code_and_the_brokers_words_on_one_line() {
        let Incoming::Disconnect(reason) = read(b"\xe0\x08\xfe\x06\x1f\x00\x03a\nb") else {
            panic!("it is a DISCONNECT");
        };
        let reason = reason.to_string();
        assert!(reason.starts_with("code 0xfe: a") && !reason.contains('\n'));
    }

    #[test]
    fn properties_that_are_unfit_or_unknown_do_not_cost_the_message() {
        let packet = b"\x30\x0e\x00\x01t\x08\x03\x00\x03a\nb\x7f\x00{}";
        let Incoming::Publish(message) = read(packet) else {
            panic!("it is a PUBLISH");
        };
        assert_eq!(message.content_type, None);
        assert_eq!(message.payload, Received::Whole("{}".into()));
    }
}
