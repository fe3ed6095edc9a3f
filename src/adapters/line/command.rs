//! The lines of the schnedale protocol.

use std::fmt;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::model::credentials::Secret;
use crate::model::event::Event;
use crate::model::incident::one_line;
use crate::model::topic::TopicKey;
use crate::service::output::{Encoding, Output};
use crate::service::publishing::Keeping;

/// For `pipeline:tag` as a whole.
const MAX_ADDRESS_BYTES: usize = 256;
/// No command has more, so a long line need not be split any further.
const MAX_ARGUMENTS: usize = 3;

const BASE64_WITH_ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Debug, PartialEq)]
pub enum Command {
    /// `HEALTH`
    Health,
    /// `AUTH token`
    Authenticate(Secret),
    /// `SUBS pipeline:tag`
    Subscribe { pipeline: String, topic: TopicKey },
    /// `PUSH pipeline:tag base64 [storage_flag]`, or `DATA pipeline:tag format base64`
    Push {
        topic: TopicKey,
        data: Vec<u8>,
        keeping: Keeping,
    },
}

/// The number in an `ERR` line. The first three are schnedale's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    CommandNotFound = 1001,
    InvalidNumberOfArguments = 1002,
    PipelineTagNotSpecified = 1003,
    InvalidArgument = 1004,
    LineTooLong = 1005,
    EventRejected = 1006,
    TooManySubscriptions = 1007,
    Unavailable = 1008,
    NotAllowed = 1009,
}

impl Code {
    fn name(self) -> &'static str {
        match self {
            Self::CommandNotFound => "command_not_found",
            Self::InvalidNumberOfArguments => "invalid_number_of_arguments",
            Self::PipelineTagNotSpecified => "pipeline_tag_not_specified",
            Self::InvalidArgument => "invalid_argument",
            Self::LineTooLong => "line_too_long",
            Self::EventRejected => "event_rejected",
            Self::TooManySubscriptions => "too_many_subscriptions",
            Self::Unavailable => "unavailable",
            Self::NotAllowed => "not_allowed",
        }
    }
}

/// An `ERR` line.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    code: Code,
    /// It may be empty.
    detail: String,
}

impl Refusal {
    pub fn new(code: Code, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self { code, detail }
    }

    pub fn without_detail(code: Code) -> Self {
        Self::new(code, "")
    }

    fn invalid_argument(name: &str) -> Self {
        Self::new(Code::InvalidArgument, name)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, detail } = self;
        write!(f, "ERR {} {}", *code as u16, code.name())?;
        if !detail.is_empty() {
            write!(f, ":{}", one_line(detail, 300))?;
        }
        Ok(())
    }
}

pub fn parse(line: &str) -> Result<Command, Refusal> {
    // A line that is piped from a file may bring that file's BOM.
    let line = line.trim_start_matches('\u{feff}').trim_ascii();
    let mut words = line.split_ascii_whitespace();
    let verb = words.next().unwrap_or_default().to_ascii_uppercase();
    let arguments: Vec<&str> = words.take(MAX_ARGUMENTS + 1).collect();
    match (verb.as_str(), arguments.as_slice()) {
        ("HEALTH", []) => Ok(Command::Health),
        // A token from the settings may have spaces.
        ("AUTH", [_, ..]) => {
            let token = line[verb.len()..].trim_ascii_start();
            Ok(Command::Authenticate(token.to_owned().into()))
        }
        ("SUBS", [address]) => parse_subscribe(address),
        ("PUSH", [address, data]) => parse_push(address, data, "false"),
        ("PUSH", [address, data, storage_flag]) => parse_push(address, data, storage_flag),
        ("DATA", [address, format, data]) => parse_data(address, format, data),
        ("HEALTH" | "AUTH" | "SUBS" | "PUSH" | "DATA", _) => {
            Err(Refusal::without_detail(Code::InvalidNumberOfArguments))
        }
        _ => Err(Refusal::without_detail(Code::CommandNotFound)),
    }
}

fn parse_subscribe(address: &str) -> Result<Command, Refusal> {
    let address = Address::parse(address)?;
    Ok(Command::Subscribe {
        pipeline: address.pipeline.to_owned(),
        topic: address.topic,
    })
}

fn parse_push(address: &str, data: &str, storage_flag: &str) -> Result<Command, Refusal> {
    let topic = Address::parse(address)?.topic;
    let keeping = match storage_flag.to_ascii_lowercase().as_str() {
        "0" | "false" => Keeping::UntilTrimmed,
        "1" | "true" => Keeping::Archived,
        _ => return Err(Refusal::invalid_argument("storage_flag")),
    };
    Ok(Command::Push {
        topic,
        data: decode(data)?,
        keeping,
    })
}

fn parse_data(address: &str, format: &str, data: &str) -> Result<Command, Refusal> {
    let topic = Address::parse(address)?.topic;
    let format = format
        .parse()
        .map_err(|_| Refusal::invalid_argument("format"))?;
    Ok(Command::Push {
        topic,
        data: decode(data)?,
        keeping: Keeping::Upload(format),
    })
}

/// schnedale's manual pads with *, and its SDK with =.
fn decode(data: &str) -> Result<Vec<u8>, Refusal> {
    let decoded = BASE64_WITH_ANY_PADDING.decode(data.replace('*', "="));
    decoded.map_err(|_| Refusal::invalid_argument("base64"))
}

/// `pipeline:tag`, which names the hosted topic `/pipelines/<pipeline>/<tag>`.
struct Address<'l> {
    pipeline: &'l str,
    topic: TopicKey,
}

impl<'l> Address<'l> {
    fn parse(text: &'l str) -> Result<Self, Refusal> {
        let (pipeline, tag) = text.split_once(':').unwrap_or((text, ""));
        if tag.is_empty() {
            return Err(Refusal::without_detail(Code::PipelineTagNotSpecified));
        }
        // A comma or a parenthesis in the name would make a NOTI ambiguous.
        let has_bad_name = pipeline.is_empty() || pipeline.contains([',', '(', ')']);
        if has_bad_name || text.len() > MAX_ADDRESS_BYTES || text.contains('/') {
            return Err(Refusal::invalid_argument("pipeline"));
        }
        let topic = TopicKey::hosted(&format!("pipelines/{pipeline}/{tag}"))
            .map_err(|_| Refusal::invalid_argument("pipeline"))?;
        Ok(Self { pipeline, topic })
    }
}

/// The `NOTI` line that brings an event to a subscriber.
pub fn write_notice(output: &mut Output, pipeline: &str, event: &Event) {
    let sender = event.sender.as_deref().unwrap_or("0.0.0.0:0");
    output.text(format!(
        "NOTI Message(source={sender},pipeline={pipeline},data="
    ));
    output.payload(event.payload.clone(), Encoding::Base64 { padding: '*' });
    output.text(")\n");
}
