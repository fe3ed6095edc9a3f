//! The properties of an MQTT 5 packet, as far as the hub uses them.

use super::fields::{Malformed, take_string, take_u8, take_u16, take_u32, take_variable_integer};

const CONTENT_TYPE: u8 = 0x03;
const SUBSCRIPTION_IDENTIFIER: u8 = 0x0b;
const SERVER_KEEP_ALIVE: u8 = 0x13;
const REASON_STRING: u8 = 0x1f;
const USER_PROPERTY: u8 = 0x26;
const MAXIMUM_PACKET_SIZE: u8 = 0x27;

#[derive(Default)]
pub struct Properties<'p> {
    pub content_type: Option<&'p [u8]>,
    /// The first user property with the name `type`.
    pub user_type: Option<&'p [u8]>,
    pub reason_string: Option<&'p [u8]>,
    pub server_keep_alive: Option<u16>,
    pub maximum_packet_size: Option<u32>,
}

impl<'p> Properties<'p> {
    /// Takes the properties with the length before them. A packet may end before that length.
    pub fn take(bytes: &mut &'p [u8]) -> Result<Self, Malformed> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let size = take_variable_integer(bytes)?;
        Ok(Self::read(bytes.split_off(..size).ok_or(Malformed)?))
    }

    /// Stops at the first that it cannot read. Refusing the packet would not do: a persistent
    /// session would bring it again after every reconnect.
    pub fn read(mut bytes: &'p [u8]) -> Self {
        let mut properties = Self::default();
        while properties.take_one(&mut bytes).is_ok() {}
        properties
    }

    fn take_one(&mut self, bytes: &mut &'p [u8]) -> Result<(), Malformed> {
        match take_u8(bytes)? {
            CONTENT_TYPE => self.content_type = Some(take_string(bytes)?),
            REASON_STRING => self.reason_string = Some(take_string(bytes)?),
            SERVER_KEEP_ALIVE => self.server_keep_alive = Some(take_u16(bytes)?),
            MAXIMUM_PACKET_SIZE => self.maximum_packet_size = Some(take_u32(bytes)?),
            USER_PROPERTY => {
                let name = take_string(bytes)?;
                let value = take_string(bytes)?;
                if name == b"type" {
                    self.user_type.get_or_insert(value);
                }
            }
            // The others are passed over, each by the type that the standard gives it.
            SUBSCRIPTION_IDENTIFIER => _ = take_variable_integer(bytes)?,
            0x01 | 0x17 | 0x19 | 0x24 | 0x25 | 0x28..=0x2a => _ = take_u8(bytes)?,
            0x21..=0x23 => _ = take_u16(bytes)?,
            0x02 | 0x11 | 0x18 => _ = take_u32(bytes)?,
            0x08 | 0x09 | 0x12 | 0x15 | 0x16 | 0x1a | 0x1c => _ = take_string(bytes)?,
            _ => return Err(Malformed),
        }
        Ok(())
    }
}
