//! `keys`: make, change and revoke a running hub's keys.

use std::path::PathBuf;

use anyhow::Context;
use http::Method;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::output::{self, time_or_never};
use super::remote::{OpsClient, Remote};
use crate::adapters::http::ops::paging::Page;
use crate::model::key::{KeyQuotas, Scope};
use crate::model::moment::Moment;
use crate::service::keys::{KeyChange, KeyRecord};
use crate::settings::Settings;
use crate::settings::text::read_text;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Make a key, and print its token. It needs a grant, or --all-topics
    Create {
        name: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// List the keys
    List,
    /// Show one
    Show { id: i64 },
    /// Change what is named, and deny what the key then no longer covers
    Change {
        id: i64,
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        terms: Terms,
        /// Take these away
        #[arg(long, value_delimiter = ',')]
        unset: Vec<Part>,
    },
    /// Give it a new token, and print that
    Rotate {
        id: i64,
        /// How long the old token goes on working [default: 1d]
        #[arg(long, value_name = "SPAN")]
        overlap: Option<String>,
    },
    /// End it, with its streams and subscriptions
    Revoke { id: i64 },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Topics,
    Datastreams,
    PublisherCredentials,
    Expires,
    Quotas,
}

#[derive(clap::Args)]
struct Terms {
    /// subscribe, publish, ops:read or ops [default for a new key: subscribe]
    #[arg(
        long = "scope",
        alias = "scopes",
        value_name = "SCOPE,…",
        value_delimiter = ','
    )]
    scopes: Option<Vec<Scope>>,
    /// Give it every topic, in place of any grants
    #[arg(long, conflicts_with_all = ["topics", "datastreams", "publisher_credentials"])]
    all_topics: bool,
    /// Grant a URL prefix; repeat it for more. Without a value, the key has no topic
    #[arg(long = "topic", alias = "topics", value_name = "URL", num_args = 0..=1)]
    topics: Option<Vec<String>>,
    /// Grant the Datastreams that this OData filter selects
    #[arg(long, value_name = "FILTER")]
    datastreams: Option<String>,
    /// Grant what an account at the publisher sees: a file with {"username": …, "password": …}
    #[arg(long, value_name = "FILE")]
    publisher_credentials: Option<PathBuf>,
    /// The publisher of those Datastreams, if the hub has several
    #[arg(long, value_name = "NAME")]
    publisher: Option<String>,
    /// A date, a time in this machine's zone, or a span such as 90d
    #[arg(long, value_name = "WHEN")]
    expires: Option<Moment>,
    #[arg(long, value_name = "N")]
    max_subscriptions: Option<u32>,
    /// On each node
    #[arg(long, value_name = "N")]
    max_streams: Option<u32>,
    /// On each node
    #[arg(long, value_name = "N")]
    requests_per_minute: Option<u32>,
}

impl Terms {
    /// The hub replaces quotas as a whole, so those that are not named are sent as they are.
    fn add_to(self, change: &mut KeyChange, quotas: KeyQuotas) -> anyhow::Result<()> {
        if let Some(path) = &self.publisher_credentials {
            let text =
                read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
            let login = serde_json::from_str(&text).with_context(|| path.display().to_string())?;
            change.publisher_credentials = Some(Some(login));
        }
        if let Some(moment) = self.expires {
            change.expires_at = Some(Some(moment.in_future(&TimeZone::system()).to_string()));
        }
        change.scopes = self.scopes.or(change.scopes.take());
        change.all_topics = self.all_topics.then_some(true);
        change.topics = self.topics.map(Some).or(change.topics.take());
        change.datastreams = self.datastreams.map(Some).or(change.datastreams.take());
        change.publisher = self.publisher;
        change.quotas = Some(Some(KeyQuotas {
            subscriptions: self.max_subscriptions.or(quotas.subscriptions),
            streams: self.max_streams.or(quotas.streams),
            requests_per_minute: self.requests_per_minute.or(quotas.requests_per_minute),
        }));
        Ok(())
    }
}

pub async fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let hub = options.remote.connect(settings)?;
    let key: KeyRecord = match options.verb {
        Verb::List => return list(&hub, as_json).await,
        Verb::Revoke { id } => return revoke(&hub, id, as_json).await,
        Verb::Show { id } => hub.json(Method::GET, &path_of(id), None).await?,
        Verb::Create { name, terms } => {
            let mut change = KeyChange {
                name: Some(name),
                scopes: Some(vec![Scope::Subscribe]),
                ..KeyChange::default()
            };
            terms.add_to(&mut change, KeyQuotas::default())?;
            hub.json(Method::POST, "/ops/keys", Some(&json!(change)))
                .await?
        }
        Verb::Change {
            id,
            name,
            terms,
            unset,
        } => {
            let key: KeyRecord = hub.json(Method::GET, &path_of(id), None).await?;
            let change = change_of(&key, name, terms, &unset)?;
            hub.json(Method::PATCH, &path_of(id), Some(&change)).await?
        }
        Verb::Rotate { id, overlap } => {
            let path = format!("{}/rotate", path_of(id));
            hub.json(Method::POST, &path, Some(&json!({"overlap": overlap})))
                .await?
        }
    };
    for warning in &key.warnings {
        eprintln!("warning: {warning}");
    }
    if as_json {
        output::json(&key)?;
    } else {
        output::table(&detail_rows(&key))?;
    }
    Ok(())
}

fn path_of(id: i64) -> String {
    format!("/ops/keys/{id}")
}

fn change_of(
    key: &KeyRecord,
    name: Option<String>,
    terms: Terms,
    unset: &[Part],
) -> anyhow::Result<Value> {
    let mut quotas = key.quotas;
    let mut change = KeyChange {
        revision: Some(key.revision),
        name,
        ..KeyChange::default()
    };
    for part in unset {
        match part {
            Part::Topics => change.topics = Some(None),
            Part::Datastreams => change.datastreams = Some(None),
            Part::PublisherCredentials => change.publisher_credentials = Some(None),
            Part::Expires => change.expires_at = Some(None),
            Part::Quotas => quotas = KeyQuotas::default(),
        }
    }
    terms.add_to(&mut change, quotas)?;
    Ok(json!(change))
}

async fn revoke(hub: &OpsClient, id: i64, as_json: bool) -> anyhow::Result<()> {
    hub.send(Method::DELETE, &path_of(id), None).await?;
    if as_json {
        output::json(&json!({"ok": true, "detail": "revoked"}))?;
    } else {
        output::line("revoked")?;
    }
    Ok(())
}

async fn list(hub: &OpsClient, as_json: bool) -> anyhow::Result<()> {
    let page: Page<KeyRecord> = hub.json(Method::GET, "/ops/keys", None).await?;
    if as_json {
        return Ok(output::json(&page)?);
    }
    if page.items.is_empty() {
        return Ok(output::line("The hub has no keys.")?);
    }
    let heading = ["ID", "NAME", "SCOPES", "SUBSCRIPTIONS", "EXPIRES", "GRANTS"];
    let mut rows = vec![heading.map(String::from)];
    for key in &page.items {
        rows.push([
            key.id.to_string(),
            key.name.clone(),
            scopes(key),
            key.subscriptions.to_string(),
            time_or_never(key.expires_at),
            grants(key).join("; "),
        ]);
    }
    Ok(output::table(&rows)?)
}

fn scopes(key: &KeyRecord) -> String {
    let words: Vec<_> = key.scopes.iter().map(|scope| scope.as_str()).collect();
    words.join(",")
}

fn grants(key: &KeyRecord) -> Vec<String> {
    let mut grants = key.topics.clone().unwrap_or_default();
    if let Some(publisher) = &key.publisher {
        let mut grant = format!("the Datastreams of {publisher}");
        if key.has_publisher_credentials {
            grant.push_str(" that its own account sees");
        }
        if let Some(filter) = &key.datastreams {
            grant.push_str(&format!(" where {filter}"));
        }
        grants.push(grant);
    }
    if grants.is_empty() {
        let all_or_none = if key.all_topics {
            "every topic"
        } else {
            "no topic"
        };
        grants.push(all_or_none.to_owned());
    }
    grants
}

fn detail_rows(key: &KeyRecord) -> Vec<[String; 2]> {
    let row = |name: &str, value: String| [name.to_owned(), value];
    let mut rows = vec![
        row("id", key.id.to_string()),
        row("name", key.name.clone()),
        row("scopes", scopes(key)),
    ];
    rows.extend(grants(key).into_iter().map(|grant| row("grant", grant)));
    rows.push(row("expires", time_or_never(key.expires_at)));
    rows.push(row("subscriptions", key.subscriptions.to_string()));
    let quotas = [
        ("max subscriptions", key.quotas.subscriptions),
        ("max streams", key.quotas.streams),
        ("requests per minute", key.quotas.requests_per_minute),
    ];
    for (name, quota) in quotas {
        rows.extend(quota.map(|quota| row(name, quota.to_string())));
    }
    rows.extend(
        key.previous_token_until
            .map(|end| row("old token ends", end.to_string())),
    );
    rows.extend(
        key.token
            .clone()
            .map(|token| row("token (shown once)", token)),
    );
    rows
}
