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
    /// An entity such as Observations(7) or its URL, a Webhook-Id, or a position from X-Hub-Sequence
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
        print_trace(&trace, options.subscription)?;
    }
    ensure!(!trace.items.is_empty(), trace.why_empty());
    Ok(())
}

fn print_trace(trace: &Trace, subscription: Option<i64>) -> std::io::Result<()> {
    for event in &trace.items {
        let kind = event.change.map_or("event", |change| change.as_str());
        let of_entity = event
            .entity
            .as_ref()
            .map_or(String::new(), |it| format!(" of {it}"));
        let place = if event.only_for_feeds {
            "for the feeds".to_owned()
        } else {
            format!("on {}", event.topic)
        };
        output::line(format!(
            "{kind} {}{of_entity} at position {}, received {} ({}), {place}",
            event.id, event.position, event.time, event.origin
        ))?;
        for delivery in &event.deliveries {
            print_delivery(delivery)?;
        }
        if event.deliveries.is_empty() {
            output::line(match subscription {
                Some(id) => format!("  subscription {id} was not due it"),
                None => "  no subscription was due it".to_owned(),
            })?;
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
