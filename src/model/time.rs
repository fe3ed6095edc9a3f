//! Wall-clock time, and the waits between retries.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Milliseconds since the Unix epoch. As text it is RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(pub i64);

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl Timestamp {
    /// The start of the year 1000. FROST's grammar has no year with a leading zero.
    pub const FIRST_IN_QUERIES: Self = Self(-30_610_224_000_000);

    pub fn now() -> Self {
        Self(millis(
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default(),
        ))
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }

    /// For a sentence.
    pub fn readable(self) -> String {
        self.in_utc().strftime("%F %T UTC").to_string()
    }

    fn in_utc(self) -> DateTime {
        EPOCH.saturating_add(SignedDuration::from_millis(self.0))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}Z", self.in_utc())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected an RFC 3339 time such as 2026-01-31T12:00:00Z")]
pub struct BadTime;

impl FromStr for Timestamp {
    type Err = BadTime;

    fn from_str(text: &str) -> Result<Self, BadTime> {
        Ok(text.trim().parse::<ExactTime>()?.into())
    }
}

impl From<ExactTime> for Timestamp {
    fn from(ExactTime(time): ExactTime) -> Self {
        Self(time.duration_since(EPOCH).as_millis() as i64)
    }
}

/// An instant with every digit, in UTC. `jiff::Timestamp` ends a day before 9999-12-31, which real data
/// has for "no end".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExactTime(DateTime);

impl FromStr for ExactTime {
    type Err = BadTime;

    fn from_str(text: &str) -> Result<Self, BadTime> {
        // FROST writes the year 10000 so, which "no end" becomes west of Greenwich. It counts as the last second.
        if let Some(rest) = text.strip_prefix("+10000-") {
            format!("2000-{rest}").parse::<Self>()?;
            return Ok(Self(jiff::civil::datetime(9999, 12, 31, 23, 59, 59, 0)));
        }
        let pieces = Pieces::parse(text).map_err(|_| BadTime)?;
        let local = pieces.date().to_datetime(pieces.time().ok_or(BadTime)?);
        let offset = pieces.to_numeric_offset().ok_or(BadTime)?;
        let ahead = SignedDuration::from_secs(offset.seconds().into());
        Ok(Self(local.saturating_sub(ahead)))
    }
}

impl fmt::Display for ExactTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)?;
        f.write_str("Z")
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

/// Reads `90s`, `1h 30m`, `7 Days` and the like. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    let duration = match text.parse() {
        Ok(seconds) => Ok(Duration::from_secs(seconds)),
        Err(_) => humantime::parse_duration(&text.to_lowercase()),
    };
    duration
        .map(|duration| duration.min(CENTURY))
        .map_err(|_| "expected a duration such as 30s, 15m, 1h or 7d")
}

/// Waits that double up to a limit, each shortened by up to a fifth so that retries spread out.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
    attempts: u32,
}

impl Backoff {
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self {
            first,
            limit,
            attempts: 0,
        }
    }

    /// For the store and brokers, whose return should be noticed quickly.
    pub const fn quick() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(2))
    }

    pub fn next_wait(&mut self) -> Duration {
        self.next_wait_with(rand::random())
    }

    /// For code that must be pure. `chance` lies between 0 and 1, and stands in for a random number.
    pub fn next_wait_with(&mut self, chance: f64) -> Duration {
        let wait = self
            .first
            .saturating_mul(1 << self.attempts.min(20))
            .min(self.limit);
        self.attempts = self.attempts.saturating_add(1);
        wait.mul_f64(1.0 - chance / 5.0).max(self.first)
    }

    pub fn reset(&mut self) {
        self.attempts = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_year_after_the_last_is_the_last_second() {
        let time: ExactTime = "+10000-01-01T04:59:59Z".parse().unwrap();
        assert_eq!(time.to_string(), "9999-12-31T23:59:59Z");
    }

    #[test]
    fn the_last_day_of_9999_is_a_time_like_any_other() {
        for text in ["9999-12-31T23:59:59.999Z", "0001-01-01T00:00:00.001Z"] {
            assert_eq!(text.parse::<Timestamp>().unwrap().to_string(), text);
            assert_eq!(text.parse::<ExactTime>().unwrap().to_string(), text);
        }
        for text in ["2026-01-01", "2026-01-01T00:00:00"] {
            assert!(text.parse::<Timestamp>().is_err());
        }
    }

    #[test]
    fn a_time_with_an_offset_is_shown_in_utc() {
        let time: Timestamp = "2026-01-01T01:00:00.5+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2026-01-01T00:00:00.500Z");
        assert!("2026-01-01T01:00:00".parse::<Timestamp>().is_err());
    }

    #[test]
    fn backoff_grows_from_its_first_wait_to_its_limit() {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
        let waits: Vec<_> = (0..100).map(|_| backoff.next_wait()).collect();
        assert_eq!(waits[0], Duration::from_millis(250));
        assert!(waits[..9].is_sorted());
        assert!(
            waits[8..]
                .iter()
                .all(|wait| (48..=60).contains(&wait.as_secs()))
        );
    }
}
