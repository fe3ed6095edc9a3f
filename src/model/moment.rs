//! A time as people type one.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::event::Since;
use super::time::{Timestamp, parse_duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Exact(Timestamp),
    /// A date, or a date and a time, without a zone.
    Local(DateTime),
    /// This far from now.
    Span(Duration),
}

#[derive(Debug, thiserror::Error)]
pub enum BadMoment {
    #[error(
        "expected a time such as 2026-01-31 12:00 or 2026-01-31T12:00:00Z, or a span such as 2h"
    )]
    Unknown,
    #[error("M could be minutes or months; write min or months")]
    MinutesOrMonths,
}

impl FromStr for Moment {
    type Err = BadMoment;

    /// A bare number is none, since nobody could tell its unit.
    fn from_str(text: &str) -> Result<Self, BadMoment> {
        let mut units = text.split(|it: char| !it.is_alphabetic());
        if units.any(|unit| unit == "M") {
            return Err(BadMoment::MinutesOrMonths);
        }
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let text = text.to_uppercase().replace(" UTC", "Z");
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(BadMoment::Unknown);
        }
        if let Ok(time) = text.replace(" +", "+").replace(" -", "-").parse() {
            return Ok(Self::Exact(time));
        }
        if let Ok(local) = text.parse() {
            return Ok(Self::Local(local));
        }
        let span = parse_duration(text.trim_end_matches(" AGO"));
        span.map(Self::Span).map_err(|_| BadMoment::Unknown)
    }
}

impl Moment {
    pub fn in_future(self, zone: &TimeZone) -> Timestamp {
        self.resolve(zone, Timestamp::plus)
    }

    pub fn in_past(self, zone: &TimeZone) -> Timestamp {
        self.resolve(zone, Timestamp::minus)
    }

    fn resolve(self, zone: &TimeZone, shift: fn(Timestamp, Duration) -> Timestamp) -> Timestamp {
        match self {
            Self::Exact(time) => time,
            Self::Span(span) => shift(Timestamp::now(), span),
            Self::Local(local) => {
                let time = zone.to_timestamp(local).unwrap_or(jiff::Timestamp::MAX);
                Timestamp(time.as_millisecond())
            }
        }
    }
}

/// A position, or a moment in the past. One without an offset is in `zone`.
pub fn parse_since(text: &str, zone: &TimeZone) -> Result<Since, &'static str> {
    match (text.parse::<Moment>(), text.parse::<Since>()) {
        (Ok(moment), _) => Ok(Since::Time(moment.in_past(zone))),
        (_, Ok(since)) => Ok(since),
        (Err(BadMoment::MinutesOrMonths), _) => {
            Err("M could be minutes or months; write min or months")
        }
        (Err(BadMoment::Unknown), _) => Err(
            "expected a position from X-Hub-Sequence, an RFC 3339 time, a time such as \
             2026-01-31 12:00, or a span such as 2h",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_one_time_agree() {
        let zone = TimeZone::fixed(jiff::tz::offset(1));
        let expected: Timestamp = "2026-12-24T23:00:00Z".parse().unwrap();
        for text in [
            "2026-12-25",
            " 2026-12-25  00:00 ",
            "2026-12-25t00:00:00",
            "2026-12-24 23:00z",
            "2026-12-24 23:00 utc",
            "2026-12-25 01:00:00 +02:00",
        ] {
            assert_eq!(
                text.parse::<Moment>().unwrap().in_future(&zone),
                expected,
                "{text}"
            );
        }
        let span = Moment::Span(Duration::from_secs(7200));
        assert_eq!("2 Hours ago".parse::<Moment>().unwrap(), span);
        for text in [
            "1134",
            "20261225",
            "",
            "25/12/2026",
            "2026-13-01",
            "6M",
            "6 M",
        ] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}
