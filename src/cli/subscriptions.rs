//! `subscriptions`: look at a running hub's subscriptions, and act on them.

use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};

use super::moments::local_since;
use super::output::{self, time_or_never};
use super::remote::{OpsClient, RemoteOrOwn, query};
use crate::adapters::http::ops::paging::Page;
use crate::model::event::Since;
use crate::model::state::Standing;
use crate::service::subscriptions::{
    Done, Health, ReplayPlan, SubscriptionOrder, SubscriptionRecord,
};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    remote: RemoteOrOwn,
}

#[derive(clap::Args)]
struct Listing {
    /// Only those that are active, updated, inactive, disabled, paused or expired
    #[arg(long)]
    state: Option<Standing>,
    /// Only those whose health is warning or failing
    #[arg(long)]
    attention: bool,
    /// Only those of this key
    #[arg(long, value_name = "ID")]
    owner: Option<i64>,
    /// id, lag or silence
    #[arg(long)]
    sort: Option<SubscriptionOrder>,
    /// An id, or words of a topic or a callback
    search: Option<String>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List subscriptions with their state and lag
    List(Listing),
    /// Show one, and say why it is or is not getting events
    Show { id: i64 },
    /// Send its events again, with the same bytes and ids
    Replay {
        id: i64,
        /// A position from X-Hub-Sequence (exclusive), a time such as "2026-01-31 12:00", or a span such as 2h
        #[arg(long, value_parser = local_since)]
        since: Since,
        /// Say what it would send, and send nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Send its history again, from the publisher
    Resync { id: i64 },
    /// Stop sending, and keep the events
    Pause { id: i64 },
    /// Go on at once, whether it was paused, disabled or waiting to retry
    Resume { id: i64 },
    /// Send a marked test event, and say how the callback answered
    Test { id: i64 },
    /// Set its first waiting event aside, and go on with the next
    Skip { id: i64 },
    /// Try its set-aside events once more
    Retry {
        id: i64,
        /// Only the one at this position
        #[arg(long)]
        position: Option<i64>,
    },
    /// Give up the set-aside event at a position
    Discard { id: i64, position: i64 },
    /// Mark its losses so far as seen
    Acknowledge { id: i64 },
    /// End it, and tell its subscriber
    Remove { id: i64 },
}

pub async fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let hub = options.remote.connect(settings)?;
    let done = match options.verb {
        Verb::List(listing) => return list(&hub, listing, as_json).await,
        Verb::Show { id } => return show(&hub, id, as_json).await,
        Verb::Replay {
            id,
            since,
            dry_run: true,
        } => return plan(&hub, id, since, as_json).await,
        Verb::Replay { id, since, .. } => {
            act(&hub, id, "replay", Some(&json!({"since": since}))).await?
        }
        Verb::Resync { id } => act(&hub, id, "resync", None).await?,
        Verb::Pause { id } => act(&hub, id, "pause", None).await?,
        Verb::Resume { id } => act(&hub, id, "resume", None).await?,
        Verb::Test { id } => act(&hub, id, "test", None).await?,
        Verb::Skip { id } => act(&hub, id, "skip", None).await?,
        Verb::Retry { id, position: None } => act(&hub, id, "set-aside/retry", None).await?,
        Verb::Retry {
            id,
            position: Some(position),
        } => act(&hub, id, &format!("set-aside/{position}/retry"), None).await?,
        Verb::Discard { id, position } => {
            let path = format!("{}/subscriptions/{id}/set-aside/{position}", hub.root);
            hub.json(Method::DELETE, &path, None).await?
        }
        Verb::Acknowledge { id } => act(&hub, id, "acknowledge", None).await?,
        Verb::Remove { id } => act(&hub, id, "remove", None).await?,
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

async fn plan(hub: &OpsClient, id: i64, since: Since, as_json: bool) -> anyhow::Result<()> {
    let since = query(&[("since", Some(&since.to_string()))]);
    let path = format!("{}/subscriptions/{id}/replay?{since}", hub.root);
    let plan: ReplayPlan = hub.json(Method::GET, &path, None).await?;
    if as_json {
        output::json(&plan)?;
    } else {
        output::line(format!(
            "A dry run of a replay after position {}: {}.",
            plan.after,
            plan.describe()
        ))?;
    }
    Ok(())
}

async fn list(hub: &OpsClient, listing: Listing, as_json: bool) -> anyhow::Result<()> {
    let owner = listing.owner.map(|id| id.to_string());
    let filter = query(&[
        ("limit", Some("1000")),
        ("state", listing.state.map(Standing::as_str)),
        ("attention", listing.attention.then_some("true")),
        ("owner", owner.as_deref()),
        ("sort", listing.sort.map(SubscriptionOrder::as_str)),
        ("q", listing.search.as_deref()),
    ]);
    let records: Vec<SubscriptionRecord> = hub
        .all_pages(format!("{}/subscriptions?{filter}", hub.root))
        .await?;
    if as_json {
        output::json(&Page::whole(records))?;
    } else if records.is_empty() {
        output::line("No subscription matches.")?;
    } else {
        output::table(&list_rows(records))?;
    }
    Ok(())
}

fn list_rows(records: Vec<SubscriptionRecord>) -> Vec<[String; 7]> {
    let heading = ["ID", "STATE", "LAG", "TOPIC", "CALLBACK", "HEALTH", "ERROR"];
    let mut rows = vec![heading.map(String::from)];
    for record in records {
        let waiting = record.waiting();
        // The last error stays on record after the callback has recovered.
        let current_error = match record.failing_since {
            Some(_) => record.last_error.clone().unwrap_or_default(),
            None if record.health == Health::Failing => record.diagnosis.clone(),
            None => String::new(),
        };
        rows.push([
            record.id.to_string(),
            record.state.to_string(),
            waiting.to_string(),
            record.topic.clone(),
            record.receiver().to_owned(),
            record.health.to_string(),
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
        row("callback", record.receiver().to_owned()),
        row("state", format!("{}. {}", record.state, record.diagnosis)),
        row("health", record.health.to_string()),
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
