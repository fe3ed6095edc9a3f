//! Times in arguments, which are in this machine's zone unless they name an offset.

use jiff::tz::TimeZone;

use crate::model::event::Since;
use crate::model::history::Wanted;
use crate::model::moment::{BadMoment, Moment, parse_since};
use crate::model::time::Timestamp;

pub fn local_since(text: &str) -> Result<Since, &'static str> {
    parse_since(text, &TimeZone::system())
}

pub fn local_past(text: &str) -> Result<Timestamp, BadMoment> {
    Ok(text.parse::<Moment>()?.in_past(&TimeZone::system()))
}

pub fn local_history(text: &str) -> Result<Wanted, BadMoment> {
    local_past(text)
        .map(Wanted::From)
        .or_else(|problem| text.parse().or(Err(problem)))
}
