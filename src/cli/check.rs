//! `check`: tries each thing that the hub depends on. It writes nothing, and uses an MQTT session
//! of its own.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use futures_util::future::join_all;
use http::Method;
use serde::Serialize;
use serde_json::json;

use super::output;
use crate::log::{Unwritable, probe_commits, probe_database};
use crate::model::credentials::random_token;
use crate::model::incident::one_line;
use crate::model::sensorthings::Version;
use crate::model::word::word_enum;
use crate::outbound::sensorthings::{Api, Budget, Purpose};
use crate::outbound::{CallbackClient, Priority, PublisherClient, status_text};
use crate::settings::{Broker, Database, Discovery, Publisher, Settings, StoreSettings};
use crate::source::mqtt::{Identity, LinkError, open_link};
use crate::store::migrate::{Condition, FORMAT};
use crate::store::{OpenError, SQLITE_FILE, Store, StoreError};
use crate::websub::discovery::discover;
use crate::websub::landing_pages::LandingPages;
use crate::websub::terms::served_topic;

#[derive(clap::Args)]
pub struct Options {
    /// A topic's URL, to see whether a subscription to it would be accepted
    topic: Option<String>,
}

word_enum! {
    Verdict { Ok = "ok", Warning = "warning", Failed = "failed" }
}

#[derive(Serialize)]
struct Finding {
    part: &'static str,
    verdict: Verdict,
    detail: String,
    /// How to mend it.
    remedy: Option<&'static str>,
}

impl Finding {
    fn ok(part: &'static str, detail: impl ToString) -> Self {
        Self {
            part,
            verdict: Verdict::Ok,
            detail: detail.to_string(),
            remedy: None,
        }
    }

    fn warning(part: &'static str, detail: impl ToString, remedy: &'static str) -> Self {
        Self {
            part,
            verdict: Verdict::Warning,
            detail: detail.to_string(),
            remedy: Some(remedy),
        }
    }

    fn failed(part: &'static str, detail: impl ToString, remedy: &'static str) -> Self {
        Self {
            part,
            verdict: Verdict::Failed,
            detail: detail.to_string(),
            remedy: Some(remedy),
        }
    }

    fn print(&self) -> std::io::Result<()> {
        let verdict = self.verdict.as_str();
        output::line(format!("{verdict:8} {:10} {}", self.part, self.detail))?;
        if let Some(remedy) = self.remedy {
            output::line(format!("{:19} {remedy}", ""))?;
        }
        Ok(())
    }
}

pub async fn run(options: Options, as_json: bool) -> anyhow::Result<()> {
    let findings = match Settings::load() {
        Ok(settings) => examine(&settings, options.topic.as_deref()).await,
        Err(error) => {
            let remedy = "Correct it; settings.example.toml explains every setting.";
            vec![Finding::failed("settings", error, remedy)]
        }
    };
    let failures = findings
        .iter()
        .filter(|finding| finding.verdict == Verdict::Failed)
        .count();
    if as_json {
        output::json(&json!({"ok": failures == 0, "checks": findings}))?;
    } else {
        for finding in &findings {
            finding.print()?;
        }
    }
    ensure!(failures == 0, "{failures} check(s) failed");
    Ok(())
}

async fn examine(settings: &Settings, topic: Option<&str>) -> Vec<Finding> {
    let mut findings = examine_settings(settings);
    let (store, publishers) = tokio::join!(
        examine_store(&settings.store),
        join_all(settings.publishers.iter().map(examine_publisher)),
    );
    findings.push(store);
    findings.extend(publishers.into_iter().flatten());
    if let Some(url) = topic {
        findings.push(examine_topic(settings, url).await);
    }
    findings
}

fn examine_settings(settings: &Settings) -> Vec<Finding> {
    let hub_url = format!("the hub's URL is {}", settings.hub_url);
    let mut findings = vec![Finding::ok("settings", hub_url)];
    for warning in &settings.warnings {
        let remedy = "Correct it, or remove it.";
        findings.push(Finding::warning("settings", warning, remedy));
    }
    if settings.store.secret_key.is_none() {
        let detail = "secrets are stored unencrypted";
        let remedy = "Set HUB_SECRET_KEY to the output of `openssl rand -hex 32`.";
        findings.push(Finding::warning("settings", detail, remedy));
    }
    if let Err(error) = CallbackClient::new(&settings.callbacks) {
        let remedy = "Check CALLBACK_CA_FILE.";
        findings.push(Finding::failed("settings", error, remedy));
    }
    findings
}

async fn examine_store(settings: &StoreSettings) -> Finding {
    let database = &settings.database;
    if let Database::Sqlite(folder) = database
        && !folder.join(SQLITE_FILE).exists()
    {
        return examine_new_folder(folder, database);
    }
    // Before connecting, since closing a file drops the locks that SQLite has on it.
    if let Database::Sqlite(folder) = database
        && let Err(error) = File::options().write(true).open(folder.join(SQLITE_FILE))
    {
        let remedy = "Check HUB_DATA_DIR, and that this user may read and write there.";
        return Finding::failed(
            "store",
            format!("{database} cannot be written: {error}"),
            remedy,
        );
    }
    match read_condition(settings).await {
        Ok(Examined {
            unwritable: Some(cause),
            ..
        }) => {
            let detail = format!("{database} cannot store events: {cause}");
            Finding::failed("store", detail, unwritable_remedy(&cause))
        }
        Ok(examined) => judge_condition(&examined.condition, database),
        Err(OpenError::Store(error)) => {
            let remedy = store_remedy(&error, database);
            Finding::failed("store", format!("{database}: {error}"), remedy)
        }
        Err(error @ OpenError::NewerSchema { .. }) => {
            Finding::failed("store", error, "Upgrade this binary.")
        }
        Err(error) => Finding::failed("store", error, "Use the binary that last ran on it."),
    }
}

/// For SQLite before the first start.
fn examine_new_folder(folder: &Path, database: &Database) -> Finding {
    if let Some(nearest) = folder.ancestors().find(|path| path.exists())
        && !nearest.is_dir()
    {
        let detail = format!("{} is not a folder", nearest.display());
        return Finding::failed("store", detail, "Check HUB_DATA_DIR.");
    }
    Finding::ok("store", format!("{database}, which the hub will create"))
}

struct Examined {
    condition: Condition,
    unwritable: Option<Unwritable>,
}

/// Fails for a store that this binary, with these keys, could not start on.
async fn read_condition(settings: &StoreSettings) -> Result<Examined, OpenError> {
    let store = Store::connect(settings).await?;
    let condition = store.schema().condition().await?;
    store.schema().check().await?;
    if condition.format > 0 {
        store.check_key().await?;
    }
    let unwritable = if condition.format >= FORMAT {
        probe_commits(&store).await?
    } else {
        probe_database(&store).await?
    };
    store.close().await;
    Ok(Examined {
        condition,
        unwritable,
    })
}

fn unwritable_remedy(cause: &Unwritable) -> &'static str {
    match cause {
        Unwritable::Standby => "Point the hub at the primary, or promote this server.",
        Unwritable::ReadOnly => "Turn default_transaction_read_only off for the hub's role.",
        Unwritable::NoPrivilege(_) => "Make the hub's role the owner of its tables.",
        Unwritable::DiskFull => "Free some space, or lower HUB_RETENTION_SIZE.",
        Unwritable::Failing(_) => "Look at the database's log.",
    }
}

fn judge_condition(condition: &Condition, database: &Database) -> Finding {
    if !condition.unsafe_settings.is_empty() {
        let off = condition.unsafe_settings.join(" and ");
        let remedy = "Turn that on, or a crash can lose acknowledged events.";
        return Finding::warning("store", format!("{database} has {off} off"), remedy);
    }
    let pooled = if condition.pooled {
        ", through a pooler"
    } else {
        ""
    };
    let format = condition.format;
    let detail = format!("{database}{pooled}, schema {format} of {FORMAT}");
    Finding::ok("store", detail)
}

fn store_remedy(error: &StoreError, database: &Database) -> &'static str {
    if let StoreError::UnknownKey = error {
        return "Use the key that this hub last ran with.";
    }
    match database {
        Database::Postgres(_) => {
            "See that Postgres is running and has this database; check POSTGRES_* or DATABASE_URL."
        }
        Database::Sqlite(_) => "Check HUB_DATA_DIR, and that this user may read and write there.",
    }
}

async fn examine_publisher(publisher: &Arc<Publisher>) -> Vec<Finding> {
    let client = match PublisherClient::new(publisher) {
        Ok(client) => client,
        Err(error) => {
            let remedy = "Check the publisher's ca_file, cert_file and key_file.";
            return vec![Finding::failed("settings", error, remedy)];
        }
    };
    let mut findings = Vec::new();
    if let Some(broker) = &publisher.broker {
        findings.push(examine_broker(&client, broker).await);
    }
    if publisher.discovery != Discovery::None {
        findings.push(examine_http_api(&client).await);
    }
    findings
}

async fn examine_http_api(client: &PublisherClient) -> Finding {
    let url = format!("{}/", client.publisher.http_root);
    match client.fetch(Method::HEAD, &url, 0).await {
        Ok(reply) => {
            let status = status_text(reply.status);
            let detail = format!("{url} is reachable; it answers {status}");
            Finding::ok("publisher", detail)
        }
        Err(error) => {
            let remedy = "Check STA_ROOT_URL, or set PUBLISHER_URL to where the hub can reach it.";
            Finding::failed("publisher", format!("{url}: {error}"), remedy)
        }
    }
}

async fn examine_broker(client: &PublisherClient, broker: &Broker) -> Finding {
    let name = format!("{} ({})", broker.address, client.publisher.name);
    let client_id = format!("websubcheck{}", &random_token()[..12]);
    let identity = Identity {
        client_id: &client_id,
        persistent: false,
    };
    let error = match open_link(client, broker, identity).await {
        Ok(link) => return Finding::ok("broker", format!("{name} speaks {}", link.protocol())),
        Err(error) => error,
    };
    let remedy = if matches!(&error, LinkError::Refused(reason) if reason.is_about_credentials()) {
        "Check STA_MQTT_USER and STA_MQTT_PASSWORD, or the publisher's mqtt_user and mqtt_password."
    } else if let LinkError::Refused(_) | LinkError::OlderVersion = error {
        "Look at the broker's log, and check STA_MQTT_VERSION and STA_MQTT_CLIENT_ID."
    } else {
        "See that the broker is running; check the scheme, host and port in STA_MQTT_URL or the \
         publisher's mqtt_url."
    };
    let mut detail = format!("{name}: {error}");
    if let Some(endpoints) = advertised_brokers(client).await {
        detail += &format!("; the publisher's landing page names {endpoints}");
    }
    Finding::failed("broker", detail, remedy)
}

async fn advertised_brokers(client: &PublisherClient) -> Option<String> {
    if !client.publisher.is_sensorthings {
        return None;
    }
    let budget = Budget::new(&client.publisher);
    let api = Api::new(client, &budget, Purpose::Begin);
    for version in [Version::V1_1, Version::V2_0] {
        let page = LandingPages::default().get(api, version).await;
        if !page.broker_endpoints.is_empty() {
            return Some(one_line(&page.broker_endpoints.join(" and "), 400));
        }
    }
    None
}

async fn examine_topic(settings: &Settings, url: &str) -> Finding {
    let topic = match served_topic(url, settings) {
        Ok(topic) => topic,
        Err(problem) => {
            let remedy = "Correct the URL, or STA_ROOT_URL.";
            return Finding::failed("topic", format!("the topic {problem}"), remedy);
        }
    };
    let Some(Ok(client)) = settings.publishers.of(&topic).map(PublisherClient::new) else {
        return Finding::ok("topic", "it needs no discovery");
    };
    let budget = Budget::new(&client.publisher);
    let api = Api::new(&client, &budget, Purpose::Begin);
    let pages = LandingPages::default();
    if let Err(error) = discover(
        api,
        &pages,
        &settings.hub_url,
        url,
        &topic,
        Priority::Ordinary,
    )
    .await
    {
        let remedy = "A subscriber would be denied for that reason. Check the topic, HUB_URL and \
                      STA_DISCOVERY.";
        return Finding::failed("topic", error, remedy);
    }
    match client.publisher.mqtt_topic(&topic) {
        Some(name) => Finding::ok("topic", format!("it is offered; its MQTT topic is {name}")),
        None => Finding::ok("topic", "it is offered"),
    }
}
