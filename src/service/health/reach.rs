//! How long the log keeps an event, at the present rate.

use std::time::Duration;

use crate::core::Core;
use crate::log::{Span, left_for_events};
use crate::model::event::Since;
use crate::model::time::Timestamp;
use crate::store::StoreError;

const RATE_OVER: Duration = Duration::from_secs(600);

pub struct LogReach {
    pub events: u64,
    pub bytes: u64,
    pub lasts: Duration,
    /// The setting that decides it.
    pub limit: &'static str,
}

pub async fn measure(core: &Core) -> Result<LogReach, StoreError> {
    let size = core.log.size().await?;
    let retention = left_for_events(core.settings.retention, size.bytes_beside);
    let now = Timestamp::now();
    let from = now.minus(RATE_OVER).max(size.since);
    let before = core.log.cursor_at(Some(Since::Time(from))).await?;
    let through = core.log.head().await?;
    let recent_events = core.log.events_in(Span {
        after: before,
        through,
    });
    let event_bytes = size.bytes as f64 / size.events.max(1) as f64;
    let bytes_per_second =
        recent_events as f64 * event_bytes / now.since(from).as_secs_f64().max(1.0);

    let mut reach = LogReach {
        events: size.events,
        bytes: size.bytes + size.bytes_beside,
        lasts: retention.age,
        limit: "HUB_RETENTION_AGE",
    };
    if bytes_per_second * retention.age.as_secs_f64() > retention.bytes as f64 {
        reach.lasts = Duration::from_secs_f64(retention.bytes as f64 / bytes_per_second);
        reach.limit = "HUB_RETENTION_SIZE";
    }
    Ok(reach)
}
