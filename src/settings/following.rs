//! How the hub follows a publisher's SensorThings API.

use std::time::Duration;

use super::error::SettingsError;
use super::parse;
use super::raw::RawSettings;
use crate::model::word::word_enum;

const COMPARE_EVERY: Duration = Duration::from_secs(30);

word_enum! {
    /// What becomes of the messages that sensors, and not the server, have sent.
    RawMessages {
        /// They are dropped if the landing page shows that sensors can send any.
        Auto = "auto",
        Keep = "keep",
        /// As `Auto`, and Observations without an id are dropped whatever the page shows.
        Drop = "drop",
    }
}

#[derive(Clone, Debug)]
pub struct Following {
    /// The time between two looks for new Observations.
    pub poll_every: Duration,
    /// How long an id that was skipped may yet be committed.
    pub late_commits: Duration,
    /// The least time between the starts of two comparisons of one collection.
    pub compare_every: Duration,
    /// How many of a collection's newest entities are compared.
    pub compare_depth: usize,
    pub requests_per_second: u32,
    pub raw_messages: RawMessages,
}

impl Following {
    pub(super) fn read(raw: &RawSettings, prefix: &str) -> Result<Self, SettingsError> {
        let key = |name: &str| format!("{prefix}{name}");
        let duration = |name, default| raw.value_or(&key(name), default, parse::nonzero_duration);
        let depth = parse::number(1..=100_000_000);
        let rate = parse::number(1..=10_000);
        let poll_every = duration("BACKFILL_INTERVAL", "5s")?;
        let compare_every = raw.optional(&key("COMPARE_INTERVAL"), parse::nonzero_duration)?;
        Ok(Self {
            poll_every,
            late_commits: duration("LATE_COMMITS", "1d")?,
            compare_every: compare_every.unwrap_or(poll_every.max(COMPARE_EVERY)),
            compare_depth: raw.value_or(&key("COMPARE_DEPTH"), "1000000", depth)?,
            requests_per_second: raw.value_or(&key("REQUESTS_PER_SECOND"), "100", rate)?,
            raw_messages: raw.value_or(&key("RAW_MESSAGES"), "auto", str::parse)?,
        })
    }
}
