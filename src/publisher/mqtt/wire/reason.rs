//! Why a broker refuses a connection or a topic, or ends a connection.

use std::fmt;

use super::properties::Properties;
use crate::model::incident::one_line;

const MAX_TEXT_CHARACTERS: usize = 200;

/// MQTT 3.1.1's codes for a CONNACK and those of MQTT 5 do not overlap, so one type has both.
/// FROST before 2.8 puts one of the former in a packet of the latter.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reason {
    /// `None` if the packet has no place for one.
    code: Option<u8>,
    /// The broker's own words.
    text: Option<String>,
}

impl Reason {
    pub(super) fn new(code: u8, properties: &Properties) -> Self {
        let text = properties.reason_string.map(String::from_utf8_lossy);
        Self {
            code: Some(code),
            text: text.map(|text| one_line(&text, MAX_TEXT_CHARACTERS)),
        }
    }

    /// An old broker that overlooks the version reads MQTT 5's properties as the client id, and
    /// refuses that with a code that MQTT 5 does not have.
    pub fn is_about_version(&self) -> bool {
        matches!(self.code, Some(0x01 | 0x02 | 0x84))
    }

    pub fn is_about_credentials(&self) -> bool {
        matches!(self.code, Some(0x04 | 0x05 | 0x86 | 0x87 | 0x8c))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(code) = self.code else {
            return f.write_str("no reason given");
        };
        if let Some(name) = name_of(code) {
            write!(f, "{name}, ")?;
        }
        write!(f, "code {code:#04x}")?;
        match &self.text {
            Some(text) if !text.is_empty() => write!(f, ": {text}"),
            _ => Ok(()),
        }
    }
}

fn name_of(code: u8) -> Option<&'static str> {
    Some(match code {
        0x00 => "NormalDisconnection",
        0x01 => "RefusedProtocolVersion",
        0x02 => "BadClientId",
        0x03 => "ServiceUnavailable",
        0x04 | 0x86 => "BadUserNamePassword",
        0x05 | 0x87 => "NotAuthorized",
        0x80 => "UnspecifiedError",
        0x81 => "MalformedPacket",
        0x82 => "ProtocolError",
        0x83 => "ImplementationSpecificError",
        0x84 => "UnsupportedProtocolVersion",
        0x85 => "ClientIdentifierNotValid",
        0x88 => "ServerUnavailable",
        0x89 => "ServerBusy",
        0x8a => "Banned",
        0x8b => "ServerShuttingDown",
        0x8c => "BadAuthenticationMethod",
        0x8d => "KeepAliveTimeout",
        0x8e => "SessionTakenOver",
        0x8f => "TopicFilterInvalid",
        0x90 => "TopicNameInvalid",
        0x91 => "PacketIdentifierInUse",
        0x93 => "ReceiveMaximumExceeded",
        0x94 => "TopicAliasInvalid",
        0x95 => "PacketTooLarge",
        0x96 => "MessageRateTooHigh",
        0x97 => "QuotaExceeded",
        0x98 => "AdministrativeAction",
        0x99 => "PayloadFormatInvalid",
        0x9a => "RetainNotSupported",
        0x9b => "QoSNotSupported",
        0x9c => "UseAnotherServer",
        0x9d => "ServerMoved",
        0x9e => "SharedSubscriptionsNotSupported",
        0x9f => "ConnectionRateExceeded",
        0xa0 => "MaximumConnectTime",
        0xa1 => "SubscriptionIdentifiersNotSupported",
        0xa2 => "WildcardSubscriptionsNotSupported",
        _ => return None,
    })
}
