//! `trace`: what became of an event.

use anyhow::ensure;
use http::Method;

use super::output;
use super::remote::{RemoteOrOwn, query};
use crate::service::trace::{DeliveryTrace, Subject, Trace};
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if the log has no such event.")]
pub struct Options {
    /// An entity's URL, a Webhook-Id, or a position from X-Hub-Sequence
    subject: String,
    /// Only the deliveries to this subscription
    #[arg(long, value_name = "ID")]
    subscription: Option<i64>,
    #[command(flatten)]
    remote: RemoteOrOwn,
}

pub async fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let hub = options.remote.connect(settings)?;
    let (name, value) = match Subject::of_text(&options.subject) {
        Subject::Entity(url) => ("entity", url),
        Subject::Id(id) => ("id", id.to_string()),
        Subject::Position(position) => ("position", position.to_string()),
    };
    let subscription = options.subscription.map(|id| id.to_string());
    let question = query(&[
        (name, Some(&value)),
        ("subscription", subscription.as_deref()),
    ]);
    let path = format!("{}/trace?{question}", hub.root);
    let trace: Trace = hub.json(Method::GET, &path, None).await?;
    if as_json {
        output::json(&trace)?;
    } else {
        print_trace(&trace)?;
    }
    ensure!(
        !trace.items.is_empty(),
        "the log has no such event, or no longer has; what was sent as a history is not traced"
    );
    Ok(())
}

fn print_trace(trace: &Trace) -> std::io::Result<()> {
    for event in &trace.items {
        let kind = event.change.map_or("event", |change| change.as_str());
        output::line(format!(
            "{kind} {} at position {}, received {} ({}), on {}",
            event.id, event.position, event.time, event.origin, event.topic
        ))?;
        for delivery in &event.deliveries {
            print_delivery(delivery)?;
        }
        if event.deliveries.is_empty() {
            output::line("  no subscription was due it")?;
        }
    }
    if trace.truncated {
        output::line("Older versions or some deliveries are left out; --subscription picks one.")?;
    }
    Ok(())
}

fn print_delivery(delivery: &DeliveryTrace) -> std::io::Result<()> {
    let callback = delivery.callback.as_deref().unwrap_or("ended");
    let mut line = format!(
        "  subscription {} ({callback}): {}",
        delivery.subscription, delivery.state
    );
    if let Some(time) = delivery.delivered_at {
        line.push_str(&format!(" at {time}"));
    }
    if let Some(id) = &delivery.sent_as {
        line.push_str(&format!(", as {id}"));
    }
    output::line(line)?;
    let left_out = delivery.failed_attempts - delivery.failures.len();
    if left_out > 0 {
        output::line(format!("    {left_out} earlier attempts failed"))?;
    }
    for failure in &delivery.failures {
        output::line(format!("    failed at {}: {}", failure.at, failure.error))?;
    }
    Ok(())
}
