//! The kinds of value that settings have, each with a message that says what was expected.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use http::{HeaderName, HeaderValue};
use ipnet::IpNet;
use regex::Regex;
use tracing::level_filters::LevelFilter;
use url::Url;

pub use crate::model::time::parse_duration as duration;

const MAX_BUFFER_BYTES: usize = 1 << 30;

/// What is wrong with one value. It never quotes the value, which may be secret.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("expected true or false")]
    Flag,
    #[error("expected a whole number from {min} to {max}")]
    Number { min: String, max: String },
    #[error("{0}")]
    Duration(String),
    #[error("expected a duration above zero")]
    ZeroDuration,
    #[error("expected a size such as 4096, 64KiB or 10GB")]
    Size,
    #[error("expected a size of at most 1GiB")]
    BufferTooLarge,
    #[error("expected an address or a range such as 10.0.0.0/8")]
    Network,
    #[error("expected an IP address such as 127.0.0.1, 0.0.0.0 or ::")]
    Address,
    #[error("expected an http or https URL")]
    HttpUrl,
    #[error("cannot read the file: {0}")]
    UnreadableFile(io::Error),
    #[error("expected `Name: value`")]
    Header,
    #[error("expected one header; separate several with line breaks, or with \\n written out")]
    SeveralHeaders,
    #[error("expected one URL, and found the start of another")]
    SeveralUrls,
    #[error("expected an OData option such as $top")]
    ODataOption,
    #[error("expected * or an origin such as https://maps.example.org")]
    CorsOrigin,
    #[error("expected DEBUG, INFO, WARN or ERROR")]
    LogLevel,
    #[error("expected 64 hex digits, as `openssl rand -hex 32` prints")]
    SecretKey,
    #[error("expected up to 64 letters, digits, spaces or - _ . :")]
    PublisherName,
    #[error("expected a URL such as mqtt://broker:1883, with the scheme mqtt, mqtts, ws or wss")]
    BrokerUrl,
    #[error(
        "expected a host name without a port, and an algorithm, such as legacy.example.org=sha1"
    )]
    PinnedAlgorithm,
}

pub fn flag(text: &str) -> Result<bool, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(ValueError::Flag),
    }
}

/// A parser for the whole numbers in `range`. Their digits may be grouped with `_`.
pub fn number<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, ValueError> {
    move |text| match text.replace('_', "").parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => Err(ValueError::Number {
            min: range.start().to_string(),
            max: range.end().to_string(),
        }),
    }
}

pub fn count(text: &str) -> Result<usize, ValueError> {
    number(1..=1_000_000_000)(text)
}

pub fn port(text: &str) -> Result<u16, ValueError> {
    number(1..=u16::MAX)(text)
}

pub fn nonzero_duration(text: &str) -> Result<Duration, ValueError> {
    let duration = duration(text).map_err(|error| ValueError::Duration(error.to_string()))?;
    if duration.is_zero() {
        return Err(ValueError::ZeroDuration);
    }
    Ok(duration)
}

/// In bytes.
pub fn size(text: &str) -> Result<u64, ValueError> {
    match text.parse::<ByteSize>() {
        Ok(size) if size.as_u64() > 0 => Ok(size.as_u64()),
        _ => Err(ValueError::Size),
    }
}

/// The size of something that is held in memory, in bytes.
pub fn buffer_size(text: &str) -> Result<usize, ValueError> {
    match usize::try_from(size(text)?) {
        Ok(bytes) if bytes <= MAX_BUFFER_BYTES => Ok(bytes),
        _ => Err(ValueError::BufferTooLarge),
    }
}

/// The size of much that is held in memory together, in bytes.
pub fn memory_size(text: &str) -> Result<usize, ValueError> {
    const TEBIBYTE: u64 = 1 << 40;
    usize::try_from(size(text)?.min(TEBIBYTE)).map_err(|_| ValueError::BufferTooLarge)
}

/// A CIDR range, or one address.
pub fn network(text: &str) -> Result<IpNet, ValueError> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(IpNet::from(address));
    }
    text.parse().map_err(|_| ValueError::Network)
}

/// An address to listen on. It may be `localhost`, or be in brackets as in a URL.
pub fn address(text: &str) -> Result<IpAddr, ValueError> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    let bare = text.trim_matches(['[', ']']);
    bare.parse().map_err(|_| ValueError::Address)
}

pub fn http_url(text: &str) -> Result<Url, ValueError> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(ValueError::HttpUrl),
    }
}

pub fn readable_file(text: &str) -> Result<PathBuf, ValueError> {
    File::open(text).map_err(ValueError::UnreadableFile)?;
    Ok(PathBuf::from(text))
}

/// One header, or several with `\n` written out between them, for where a value must be one line.
pub fn headers(text: &str) -> Result<Vec<(HeaderName, HeaderValue)>, ValueError> {
    let line_break = Regex::new(r"(?:\\r)?\\n\s*([\w-]+:|$)").expect("the pattern is valid");
    line_break
        .replace_all(text, "\n$1")
        .lines()
        .map(header)
        .collect()
}

/// `Name: value`. The value is often a credential, so it is marked to stay out of debug output.
fn header(text: &str) -> Result<(HeaderName, HeaderValue), ValueError> {
    let (name, value) = text.split_once(':').ok_or(ValueError::Header)?;
    let another = Regex::new(r"[,;|]\s*[A-Za-z][\w-]*:[^/]").expect("the pattern is valid");
    if another.is_match(value) {
        return Err(ValueError::SeveralHeaders);
    }
    let name: HeaderName = name.trim().parse().map_err(|_| ValueError::Header)?;
    let mut value: HeaderValue = value.trim().parse().map_err(|_| ValueError::Header)?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// A URL or a path, which may have spaces and semicolons in its query, but no other one after them.
pub fn one_url(text: &str) -> Result<&str, ValueError> {
    let another = Regex::new(r#"(?i)[;:|\s]"?(https?://|/(topics|feeds)\b)"#);
    if another.expect("the pattern is valid").is_match(text) {
        return Err(ValueError::SeveralUrls);
    }
    Ok(text)
}

/// In lower case, and with its `$`.
pub fn odata_option(text: &str) -> Result<String, ValueError> {
    let name = text.trim_start_matches('$');
    if !name.chars().all(char::is_alphanumeric) {
        return Err(ValueError::ODataOption);
    }
    Ok(format!("${}", name.to_lowercase()))
}

/// A scheme, host and port, or `*`.
pub fn cors_origin(text: &str) -> Result<HeaderValue, ValueError> {
    if text == "*" {
        return Ok(HeaderValue::from_static("*"));
    }
    let url = http_url(one_url(text)?).map_err(|_| ValueError::CorsOrigin)?;
    let origin = url.origin().ascii_serialization();
    origin.parse().map_err(|_| ValueError::CorsOrigin)
}

pub fn log_level(text: &str) -> Result<LevelFilter, ValueError> {
    match text.to_lowercase().as_str() {
        "warning" => Ok(LevelFilter::WARN),
        "silent" => Ok(LevelFilter::OFF),
        level => level.parse().map_err(|_| ValueError::LogLevel),
    }
}
