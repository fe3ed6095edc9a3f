//! The field types that MQTT's packets are made of.

use bytes::Buf;

#[derive(Debug, thiserror::Error)]
#[error("the broker sent something that is not MQTT")]
pub struct Malformed;

/// Seven bits to a byte, the lowest first. A byte's top bit says that another follows.
pub struct VariableInteger {
    pub value: usize,
    /// How many bytes it takes.
    pub size: usize,
}

impl VariableInteger {
    const MAX_SIZE: usize = 4;

    /// `None` if it is incomplete.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let mut value = 0;
        for index in 0..Self::MAX_SIZE {
            let Some(byte) = bytes.get(index) else {
                return Ok(None);
            };
            value |= usize::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                let size = index + 1;
                return Ok(Some(Self { value, size }));
            }
        }
        Err(Malformed)
    }
}

pub fn take_u8(bytes: &mut &[u8]) -> Result<u8, Malformed> {
    bytes.try_get_u8().map_err(|_| Malformed)
}

pub fn take_u16(bytes: &mut &[u8]) -> Result<u16, Malformed> {
    bytes.try_get_u16().map_err(|_| Malformed)
}

pub fn take_u32(bytes: &mut &[u8]) -> Result<u32, Malformed> {
    bytes.try_get_u32().map_err(|_| Malformed)
}

pub fn take_variable_integer(bytes: &mut &[u8]) -> Result<usize, Malformed> {
    let integer = VariableInteger::read(bytes)?.ok_or(Malformed)?;
    bytes.advance(integer.size);
    Ok(integer.value)
}

/// A string or binary data, after its length.
pub fn take_string<'b>(bytes: &mut &'b [u8]) -> Result<&'b [u8], Malformed> {
    let size = usize::from(take_u16(bytes)?);
    bytes.split_off(..size).ok_or(Malformed)
}
