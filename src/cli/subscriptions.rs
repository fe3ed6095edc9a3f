//! `subscriptions`: look at a running hub's subscriptions, and act on them.

use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};

use super::output::{self, time_or_never};
use super::remote::{OpsClient, RemoteOrOwn, query};
use crate::http::ops::paging::Page;
use crate::model::event::Since;
use crate::model::state::Standing;
use crate::service::subscriptions::{Done, SubscriptionRecord};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    remote: RemoteOrOwn,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List subscriptions with their state and lag
    List {
        /// Only those that are active, updated, inactive, disabled, paused or expired
        #[arg(long)]
        state: Option<Standing>,
        /// Only those whose topic or callback contains this text
        search: Option<String>,
    },
    /// Show one, and say why it is or is not getting events
    Show { id: i64 },
    /// Send its events again, with the same bytes and ids
    Replay {
        id: i64,
        /// A position from X-Hub-Sequence (exclusive), or an RFC 3339 time
        #[arg(long)]
        since: Since,
    },
    /// Stop sending, and keep the events
    Pause { id: i64 },
    /// Go on at once, whether it was paused, disabled or waiting to retry
    Resume { id: i64 },
    /// Send a marked test event, and say how the callback answered
    Test { id: i64 },
    /// Set its first waiting event aside, and go on with the next
    Skip { id: i64 },
    /// Try its set-aside events once more
    Retry { id: i64 },
    /// End it, and tell its subscriber
    Remove { id: i64 },
}

pub async fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let hub = options.remote.connect(settings)?;
    let done = match options.verb {
        Verb::List { state, search } => return list(&hub, state, search.as_deref(), as_json).await,
        Verb::Show { id } => return show(&hub, id, as_json).await,
        Verb::Replay { id, since } => {
            act(&hub, id, "replay", Some(&json!({"since": since}))).await?
        }
        Verb::Pause { id } => act(&hub, id, "pause", None).await?,
        Verb::Resume { id } => act(&hub, id, "resume", None).await?,
        Verb::Test { id } => act(&hub, id, "test", None).await?,
        Verb::Skip { id } => act(&hub, id, "skip", None).await?,
        Verb::Retry { id } => act(&hub, id, "set-aside/retry", None).await?,
        Verb::Remove { id } => remove(&hub, id).await?,
    };
    // JSON is printed for a failure too. In text, the error says it all.
    if as_json {
        output::json(&done)?;
    } else if done.ok {
        output::line(&done.detail)?;
    }
    ensure!(done.ok, done.detail);
    Ok(())
}

async fn act(hub: &OpsClient, id: i64, action: &str, body: Option<&Value>) -> anyhow::Result<Done> {
    let path = format!("{}/subscriptions/{id}/{action}", hub.root);
    hub.json(Method::POST, &path, body).await
}

async fn remove(hub: &OpsClient, id: i64) -> anyhow::Result<Done> {
    let path = format!("{}/subscriptions/{id}", hub.root);
    hub.send(Method::DELETE, &path, None).await?;
    Ok(Done {
        ok: true,
        detail: "removed".to_owned(),
    })
}

async fn list(
    hub: &OpsClient,
    state: Option<Standing>,
    search: Option<&str>,
    as_json: bool,
) -> anyhow::Result<()> {
    let filter = query(&[
        ("limit", Some("1000")),
        ("state", state.map(Standing::as_str)),
        ("q", search),
    ]);
    let mut records = Vec::new();
    let mut next_page = Some(format!("{}/subscriptions?{filter}", hub.root));
    while let Some(path) = next_page {
        let page: Page<SubscriptionRecord> = hub.json(Method::GET, &path, None).await?;
        records.extend(page.items);
        next_page = page.next;
    }
    if as_json {
        output::json(&Page::whole(records))?;
    } else if records.is_empty() {
        output::line("No subscription matches.")?;
    } else {
        output::table(&list_rows(records))?;
    }
    Ok(())
}

fn list_rows(records: Vec<SubscriptionRecord>) -> Vec<[String; 6]> {
    let heading = ["ID", "STATE", "LAG", "TOPIC", "CALLBACK", "ERROR"];
    let mut rows = vec![heading.map(String::from)];
    for record in records {
        let waiting = record.waiting();
        // The last error stays on record after the callback has recovered.
        let current_error = match record.failing_since {
            Some(_) => record.last_error.unwrap_or_default(),
            None => String::new(),
        };
        rows.push([
            record.id.to_string(),
            record.state.to_string(),
            waiting.to_string(),
            record.topic,
            record.callback,
            current_error,
        ]);
    }
    rows
}

async fn show(hub: &OpsClient, id: i64, as_json: bool) -> anyhow::Result<()> {
    let path = format!("{}/subscriptions/{id}", hub.root);
    let record: SubscriptionRecord = hub.json(Method::GET, &path, None).await?;
    if as_json {
        output::json(&record)?;
    } else {
        output::table(&detail_rows(&record))?;
    }
    Ok(())
}

fn detail_rows(record: &SubscriptionRecord) -> Vec<[String; 2]> {
    let row = |name: &str, value: String| [name.to_owned(), value];
    let mut rows = vec![
        row("topic", record.topic.clone()),
        row("callback", record.callback.clone()),
        row("state", format!("{}. {}", record.state, record.diagnosis)),
        row(
            "lag",
            format!("{}, after position {}", record.waiting(), record.cursor),
        ),
        row("set aside", record.set_aside.to_string()),
        row("last delivery", time_or_never(record.last_delivery_at)),
        row("lease ends", time_or_never(record.expires_at)),
    ];
    if let Some(owner) = record.owner {
        let name = record.owner_name.as_deref().unwrap_or("revoked");
        rows.push(row("owner", format!("key {owner} ({name})")));
    }
    if let Some(gap) = &record.gap {
        let text = format!("undelivered events among positions {gap} were trimmed");
        rows.push(row("gap", text));
    }
    for failure in &record.failures {
        let text = format!(
            "{} at position {}: {}",
            failure.at, failure.position, failure.error
        );
        rows.push(row("failed", text));
    }
    rows
}
