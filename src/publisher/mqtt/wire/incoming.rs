//! Reads the packets that a broker sends.

use std::sync::Arc;

use bytes::Bytes;

use super::fields::{
    Malformed, VariableInteger, take_string, take_u8, take_u16, take_variable_integer,
};
use super::properties::Properties;
use super::reason::Reason;
use super::version::Version;
use crate::model::change::Change;
use crate::model::received::Received;

// Packet types, which are the high half of a packet's first byte.
const CONNACK: u8 = 2;
const PUBLISH: u8 = 3;
const SUBACK: u8 = 9;
const DISCONNECT: u8 = 14;

// Flags of a PUBLISH, in the low half.
const RETAIN_FLAG: u8 = 0b0001;
const QOS_FLAGS: u8 = 0b0110;

const MAX_CONTENT_TYPE_BYTES: usize = 255;

#[derive(Debug, PartialEq)]
pub struct Message {
    pub topic: Bytes,
    /// `None` at QoS 0, which is not acknowledged.
    pub id: Option<u16>,
    pub retained: bool,
    pub payload: Received,
    /// `None` too if it could not stand in an HTTP header.
    pub content_type: Option<Arc<str>>,
    /// What the user property `type` would mean on a SensorThings topic.
    pub change: Option<Change>,
}

/// A broker's answer to a SUBSCRIBE.
#[derive(Debug, PartialEq)]
pub enum Grant {
    Qos0,
    Qos1,
    Refused(Reason),
}

#[derive(Debug, PartialEq)]
pub enum Incoming {
    /// A CONNACK that lets the hub in.
    Accepted {
        /// The version in whose format the broker answered.
        version: Version,
        session_present: bool,
        /// In seconds, if the broker sets its own.
        keep_alive: Option<u16>,
        /// In bytes, for packets sent to the broker.
        max_packet_size: Option<u32>,
    },
    /// Any other CONNACK.
    Refused(Reason),
    Publish(Message),
    SubAck {
        id: u16,
        grant: Grant,
    },
    Disconnect(Reason),
    /// One that needs no action, such as the answer to a ping.
    Other,
}

/// What every packet starts with.
#[derive(Clone, Copy)]
pub struct FixedHeader {
    first_byte: u8,
    /// Of the header itself.
    pub size: usize,
    pub body_size: usize,
}

impl FixedHeader {
    /// `None` if it is incomplete.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some((&first_byte, rest)) = bytes.split_first() else {
            return Ok(None);
        };
        let Some(length) = VariableInteger::read(rest)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            first_byte,
            size: 1 + length.size,
            body_size: length.value,
        }))
    }

    pub fn is_publish(self) -> bool {
        self.packet_type() == PUBLISH
    }

    pub fn packet_size(self) -> usize {
        self.size + self.body_size
    }

    fn packet_type(self) -> u8 {
        self.first_byte >> 4
    }
}

/// Reads a PUBLISH. If its payload is over the limit, `body` need only be the start of its body.
pub fn read_publish(
    version: Version,
    header: FixedHeader,
    body: &[u8],
    max_payload: usize,
) -> Result<Message, Malformed> {
    let mut rest = body;
    let topic = take_string(&mut rest)?;
    let id = match header.first_byte & QOS_FLAGS {
        0 => None,
        _ => Some(take_u16(&mut rest)?),
    };
    let properties_size = match version {
        Version::V5 => take_variable_integer(&mut rest)?,
        Version::V311 => 0,
    };
    let properties = Properties::read(rest.get(..properties_size).unwrap_or_default());

    let payload_start = body.len() - rest.len() + properties_size;
    let Some(size) = header.body_size.checked_sub(payload_start) else {
        return Err(Malformed);
    };
    let payload = match body.get(payload_start..header.body_size) {
        // Copied, so that an event held in memory does not pin the whole read buffer.
        Some(payload) if size <= max_payload => Received::Whole(Bytes::copy_from_slice(payload)),
        _ => Received::TooLarge { size },
    };
    Ok(Message {
        topic: Bytes::copy_from_slice(topic),
        id,
        retained: header.first_byte & RETAIN_FLAG != 0,
        payload,
        content_type: properties.content_type.and_then(read_content_type),
        change: properties.user_type.and_then(read_change),
    })
}

fn read_content_type(bytes: &[u8]) -> Option<Arc<str>> {
    let text = str::from_utf8(bytes).ok()?.trim();
    let is_printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if text.is_empty() || text.len() > MAX_CONTENT_TYPE_BYTES || !is_printable {
        return None;
    }
    Some(text.into())
}

fn read_change(bytes: &[u8]) -> Option<Change> {
    let is_named = |change: &Change| change.as_str().as_bytes().eq_ignore_ascii_case(bytes);
    [Change::Create, Change::Update, Change::Delete]
        .into_iter()
        .find(is_named)
}

/// Reads the whole body of a packet of any type but PUBLISH.
pub fn read_control(
    version: Version,
    header: FixedHeader,
    body: &[u8],
) -> Result<Incoming, Malformed> {
    match header.packet_type() {
        CONNACK => read_connack(body),
        SUBACK => read_suback(version, body),
        DISCONNECT => Ok(Incoming::Disconnect(
            read_disconnect(body).unwrap_or_default(),
        )),
        _ => Ok(Incoming::Other),
    }
}

fn read_connack(mut body: &[u8]) -> Result<Incoming, Malformed> {
    let flags = take_u8(&mut body)?;
    let code = take_u8(&mut body)?;
    // A 3.1.1 broker answers an MQTT 5 CONNECT in its own format, which is shorter than any of 5.
    let version = if body.is_empty() {
        Version::V311
    } else {
        Version::V5
    };
    let properties = Properties::take(&mut body)?;
    if code != 0 {
        return Ok(Incoming::Refused(Reason::new(code, &properties)));
    }
    Ok(Incoming::Accepted {
        version,
        session_present: flags & 1 != 0,
        keep_alive: properties.server_keep_alive,
        max_packet_size: properties.maximum_packet_size,
    })
}

/// The hub asks for one topic at a time, so there is one code.
fn read_suback(version: Version, mut body: &[u8]) -> Result<Incoming, Malformed> {
    let id = take_u16(&mut body)?;
    let properties = match version {
        Version::V5 => Properties::take(&mut body)?,
        Version::V311 => Properties::default(),
    };
    let grant = match take_u8(&mut body)? {
        0 => Grant::Qos0,
        1 | 2 => Grant::Qos1,
        _ if version == Version::V311 => Grant::Refused(Reason::default()),
        code => Grant::Refused(Reason::new(code, &properties)),
    };
    Ok(Incoming::SubAck { id, grant })
}

fn read_disconnect(mut body: &[u8]) -> Result<Reason, Malformed> {
    let code = take_u8(&mut body)?;
    let properties = Properties::take(&mut body).unwrap_or_default();
    Ok(Reason::new(code, &properties))
}
