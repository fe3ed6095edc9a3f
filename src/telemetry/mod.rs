//! Logs and metrics.

pub mod metrics;

use std::fmt::Display;
use std::io::IsTerminal;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::settings::{LogFormat, Settings};

static LOG_FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Libraries log whole requests at their lower levels, secrets included.
fn filter_for(level: LevelFilter) -> Targets {
    Targets::new()
        .with_default(level.min(LevelFilter::ERROR))
        .with_target(env!("CARGO_CRATE_NAME"), level)
}

pub fn set_log_level(level: LevelFilter) {
    if let Some(filter) = LOG_FILTER.get() {
        // It fails only once logging has ended.
        let _ = filter.reload(filter_for(level));
    }
}

pub fn start_logging(settings: &Settings) {
    let (filter, handle) = reload::Layer::new(filter_for(settings.log_level));
    LOG_FILTER.get_or_init(|| handle);
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let lines = match settings.log_format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .init();
}

/// Lets a few log lines through in each period, so that a flood of one kind cannot fill a disk.
pub struct Throttle {
    lines: u32,
    period: Duration,
    window: Mutex<Option<Window>>,
}

struct Window {
    start: Instant,
    lines: u32,
}

impl Throttle {
    pub const fn new(lines: u32, period: Duration) -> Self {
        Self {
            lines,
            period,
            window: Mutex::new(None),
        }
    }

    pub fn allows(&self) -> bool {
        let mut window = self.window.lock();
        window.take_if(|window| window.start.elapsed() >= self.period);
        let window = window.get_or_insert_with(|| Window {
            start: Instant::now(),
            lines: 0,
        });
        window.lines = window.lines.saturating_add(1);
        window.lines <= self.lines
    }
}

/// Every task meets an outage of the store, and a few lines say enough.
pub fn warn_store_failed(what: &str, error: &impl Display) {
    static THROTTLE: Throttle = Throttle::new(2, Duration::from_secs(10));
    if THROTTLE.allows() {
        tracing::warn!(%error, "the store failed while {what}");
    }
}

/// An error with its causes, as one line.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}
