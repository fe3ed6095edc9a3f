//! `verify`: has a running hub compare its publishers with its log.

use std::io::{self, IsTerminal};

use anyhow::{Context, bail};
use http::Method;
use reqwest::Response;

use super::output;
use super::remote::{Remote, query};
use crate::model::time::Timestamp;
use crate::service::verify::{Tally, VerifyReport};
use crate::settings::Settings;

const BROKEN_OFF: &str = "the comparison broke off";

#[derive(clap::Args)]
pub struct Options {
    /// Only Observations from this phenomenon time on, in RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only Observations before this phenomenon time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// Send the subscribers what differs
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let since = options.since.map(|since| since.to_string());
    let until = options.until.map(|until| until.to_string());
    let selection = query(&[
        ("since", since.as_deref()),
        ("until", until.as_deref()),
        ("repair", options.repair.then_some("true")),
    ]);
    let hub = options.remote.connect(settings)?;
    let path = format!("/ops/verify?{selection}");
    let report = last_report(hub.send(Method::POST, &path, None).await?).await?;
    if as_json {
        output::json(&report)?;
    } else {
        print(&report)?;
    }

    let tally = report.tally;
    if report.topics_done < report.topics {
        let topics = report.topics - report.topics_done;
        bail!("{topics} topic(s) could not be compared with their publisher");
    }
    match tally.missing + tally.changed + tally.deleted {
        0 => Ok(()),
        count if options.repair && tally.deleted > 0 && tally.repaired < count => bail!(
            "{count} differed, and {} were repaired; deletes that are held back need accept-loss",
            tally.repaired
        ),
        count if options.repair => bail!("{count} differed, and {} were repaired", tally.repaired),
        count => bail!("{count} differ; --repair sends them to the subscribers"),
    }
}

async fn last_report(mut response: Response) -> anyhow::Result<VerifyReport> {
    let shows_progress = io::stderr().is_terminal();
    let mut unread = Vec::new();
    while let Some(chunk) = response.chunk().await.context(BROKEN_OFF)? {
        unread.extend_from_slice(&chunk);
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let line: Vec<u8> = unread.drain(..=end).collect();
            let report: VerifyReport =
                serde_json::from_slice(&line).context("the reply is not one of a websub-hub")?;
            if shows_progress {
                show_progress(&report);
            }
            if report.done {
                return Ok(report);
            }
        }
    }
    bail!(BROKEN_OFF)
}

fn show_progress(report: &VerifyReport) {
    let VerifyReport {
        topics,
        topics_done,
        tally,
        ..
    } = report;
    let differing = tally.missing + tally.changed + tally.deleted;
    let checked = tally.checked;
    eprint!("\r{topics_done} of {topics} topics, {checked} checked, {differing} differ");
    if report.done {
        eprintln!();
    }
}

fn print(report: &VerifyReport) -> io::Result<()> {
    let Tally {
        checked,
        missing,
        changed,
        deleted,
        unknown,
        repaired,
    } = report.tally;
    let row = |name: &str, count: usize| [name.to_owned(), count.to_string()];
    let mut rows = vec![
        row("topics", report.topics_done),
        row("checked", checked),
        row("missing", missing),
        row("changed", changed),
        row("deleted", deleted),
    ];
    if repaired > 0 {
        rows.push(row("repaired", repaired));
    }
    output::table(&rows)?;
    if unknown > 0 {
        output::line(format!(
            "{unknown} more are older than what the hub remembers, and were not checked."
        ))?;
    }
    if report.topics_cut_short > 0 {
        let topics = report.topics_cut_short;
        let back_to = report.back_to.map(|time| format!(", back to {time}"));
        let back_to = back_to.unwrap_or_default();
        output::line(format!(
            "Of {topics} topic(s), only the newest entities were compared{back_to}."
        ))?;
    }
    if report.topics_left_out > 0 {
        let topics = report.topics_left_out;
        output::line(format!(
            "{topics} topic(s) cannot be compared; /ops/topics says why."
        ))?;
    }
    for failure in &report.failures {
        output::line(format!("{}: {}", failure.topic, failure.reason))?;
    }
    Ok(())
}
