//! `export`: streams a topic's stored events to stdout.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytesize::ByteSize;
use http::Method;
use reqwest::Response;

use super::moments::local_since;
use super::remote::{Remote, query};
use crate::adapters::http::ops::export::{COLLECTED_SINCE, Format, NOT_COLLECTED};
use crate::model::change::Changes;
use crate::model::event::Since;
use crate::settings::Settings;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    /// The topic's URL. A hosted one takes in those below it
    topic: String,
    /// After this position, from this time, or for this span back, such as 2h
    #[arg(long, value_parser = local_since)]
    since: Option<Since>,
    /// Up to and including this position, or before this time
    #[arg(long, value_parser = local_since)]
    until: Option<Since>,
    /// Which of create, update and delete to take [default: create,update]
    #[arg(long, value_name = "KIND,…")]
    changes: Option<Changes>,
    /// jsonl, csv, or table: CSV for a spreadsheet, with a column for each field
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// The same as --format csv
    #[arg(long, conflicts_with = "format")]
    csv: bool,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(options: Options, settings: &Settings) -> anyhow::Result<()> {
    let format = if options.csv {
        Format::Csv
    } else {
        options.format
    };
    let since = options.since.map(|since| since.to_string());
    let until = options.until.map(|until| until.to_string());
    let changes = options.changes.map(|changes| changes.to_string());
    let selection = query(&[
        ("topic", Some(&options.topic)),
        ("since", since.as_deref()),
        ("until", until.as_deref()),
        ("changes", changes.as_deref()),
        ("format", Some(format.as_str())),
    ]);
    let hub = options.remote.connect(settings)?;
    let path = format!("/ops/export?{selection}");
    let response = hub.send(Method::GET, &path, None).await?;
    let header = |name| response.headers().get(name)?.to_str().ok();
    if let Some(gap) = header("x-hub-gap") {
        eprintln!(
            "Retention has trimmed some of this topic's events among positions {gap}, or a restore may have lost some."
        );
    }
    if let Some(since) = header(COLLECTED_SINCE) {
        let reader = match since {
            NOT_COLLECTED => "has none".to_owned(),
            _ => format!("has had one without a break only since {since}"),
        };
        eprintln!(
            "The hub stores a topic only while it has a reader, and this one {reader}. `mirror` also gets what the publisher has from before."
        );
    }
    copy_to_stdout(response, Progress::new(format)).await
}

async fn copy_to_stdout(mut response: Response, mut progress: Progress) -> anyhow::Result<()> {
    while let Some(chunk) = response
        .chunk()
        .await
        .context("the export broke off, and is incomplete")?
    {
        io::stdout().write_all(&chunk)?;
        progress.add(&chunk);
    }
    progress.finish();
    io::stdout().flush()?;
    Ok(())
}

/// A line on stderr that is rewritten as the export grows.
struct Progress {
    is_visible: bool,
    /// Lines that are not events.
    heading_lines: usize,
    lines: usize,
    bytes: u64,
    shown_at: Instant,
}

impl Progress {
    fn new(format: Format) -> Self {
        Self {
            // On the same terminal as the events, a progress line would only garble them.
            is_visible: io::stderr().is_terminal() && !io::stdout().is_terminal(),
            heading_lines: usize::from(format != Format::JsonLines),
            lines: 0,
            bytes: 0,
            shown_at: Instant::now(),
        }
    }

    fn add(&mut self, chunk: &[u8]) {
        self.lines += chunk.iter().filter(|byte| **byte == b'\n').count();
        self.bytes += chunk.len() as u64;
        if self.is_visible && self.shown_at.elapsed() > PROGRESS_INTERVAL {
            self.show();
        }
    }

    fn finish(mut self) {
        if self.is_visible {
            self.show();
            eprintln!();
        }
    }

    fn show(&mut self) {
        let events = self.lines.saturating_sub(self.heading_lines);
        // The spaces cover the end of a longer line before it.
        eprint!("\r{events} events, {}   ", ByteSize(self.bytes));
        self.shown_at = Instant::now();
    }
}
