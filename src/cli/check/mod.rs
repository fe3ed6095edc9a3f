//! `check`: tries each thing that the hub depends on. It writes nothing, and uses an MQTT session
//! of its own.

mod access;
mod broker;
mod endpoint;
pub mod finding;
mod publisher;
mod store;

use anyhow::ensure;
use finding::Finding;
use futures_util::future::join_all;
use serde_json::json;

use super::findings::Findings;
use super::output;
use crate::outbound::CallbackClient;
use crate::settings::{Settings, SettingsError};
use crate::websub::terms::served_topic;

#[derive(clap::Args)]
pub struct Options {
    /// A topic's URL, to see whether a subscription to it would be accepted
    topic: Option<String>,
}

pub async fn run(options: Options, as_json: bool) -> anyhow::Result<()> {
    let findings = match load().await {
        Ok((settings, obstacle)) => {
            let remedy = "Correct STA_ROOT_URL or the login, or start the server.";
            let mut findings =
                Vec::from_iter(obstacle.map(|it| Finding::failed("publisher", it, remedy)));
            findings.extend(examine(&settings, options.topic.as_deref()).await);
            findings
        }
        Err(error) => {
            let remedy = "Correct it; settings.example.toml explains every setting.";
            vec![Finding::failed("settings", error, remedy)]
        }
    };
    let failures = findings
        .iter()
        .filter(|finding| finding.has_failed())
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

/// As the hub would have them, with what has kept it from its publisher.
async fn load() -> Result<(Settings, Option<String>), SettingsError> {
    let findings = Findings::of(&Settings::load()?).await;
    Ok((findings.settings()?, findings.obstacle))
}

async fn examine(settings: &Settings, topic_url: Option<&str>) -> Vec<Finding> {
    let mut findings = examine_settings(settings);
    let mut asked_for = None;
    match topic_url.map(|url| (url, served_topic(url, settings))) {
        Some((url, Ok(topic))) if settings.publishers.of(&topic).is_some() => {
            asked_for = Some((url, topic))
        }
        Some((_, Ok(_))) => findings.push(Finding::ok("topic", "it needs no discovery")),
        Some((_, Err(problem))) => {
            let remedy = "Correct the URL, or STA_ROOT_URL.";
            findings.push(Finding::failed(
                "topic",
                format!("the topic {problem}"),
                remedy,
            ));
        }
        None => {}
    }
    let publishers = settings.publishers.iter().map(|publisher| {
        let own_topic = asked_for.as_ref().filter(|(_, topic)| {
            settings
                .publishers
                .of(topic)
                .is_some_and(|owner| owner.id == publisher.id)
        });
        publisher::examine(settings, publisher, own_topic.map(|(url, _)| *url))
    });
    let (endpoint, store, publishers) = tokio::join!(
        endpoint::examine(settings),
        store::examine(settings),
        join_all(publishers),
    );
    findings.extend([endpoint, store]);
    findings.extend(publishers.into_iter().flatten());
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
