//! Whether a subscription to one of a publisher's topics would be accepted.

use std::sync::Arc;

use http::Method;

use super::finding::Finding;
use super::{access, broker};
use crate::cli::explore::api::{self, NoApi};
use crate::model::sensorthings::Version;
use crate::model::topic::TopicKey;
use crate::outbound::links::NoOffer;
use crate::outbound::sensorthings::{Api, Budget, Purpose};
use crate::outbound::{Priority, PublisherClient};
use crate::settings::{Publisher, Settings};
use crate::websub::discovery::{self, DiscoveryError, Findings, ReplyProblem};
use crate::websub::terms::served_topic;

const FOR_FROST: &str = "If you have not, set FROST's persistence.queryTimeout, such as to 60. By default \
    a slow filter runs without end.";

/// Without a `topic_url`, it finds a topic itself.
pub async fn examine(
    settings: &Settings,
    publisher: &Arc<Publisher>,
    topic_url: Option<&str>,
) -> Vec<Finding> {
    let client = match PublisherClient::new(publisher) {
        Ok(client) => client,
        Err(error) => {
            let remedy = "Check the publisher's ca_file, cert_file and key_file.";
            return vec![Finding::failed("settings", error, remedy)];
        }
    };
    let root = &publisher.http_root;
    let mut findings = Vec::new();
    let mut topics: Vec<String> = topic_url.map(str::to_owned).into_iter().collect();
    let mut advertised = Vec::new();
    if publisher.is_sensorthings {
        match api::find(&client).await {
            Ok(found) => {
                let version = found.version.as_str();
                let mut finding =
                    Finding::ok("publisher", format!("{root} serves SensorThings {version}"));
                if found.page.is_frost {
                    finding = finding.with_advice(FOR_FROST);
                }
                findings.push(finding);
                advertised = found.page.broker_endpoints;
                if topics.is_empty() {
                    topics = api::sample_topics(&client, found.version).await;
                }
            }
            // A publisher need not be a SensorThings server. The topic then decides.
            Err(problem) if topic_url.is_some() => {
                let remedy = "Unless it is another kind of server, correct STA_ROOT_URL.";
                findings.push(Finding::warning(
                    "publisher",
                    format!("{root}/v1.1 {problem}"),
                    remedy,
                ));
            }
            Err(problem) => findings.push(explain(publisher, &problem)),
        }
    } else if publisher.broker.is_none() {
        findings.push(examine_site(&client).await);
    }

    let mut offered = None;
    if let Some((url, outcome)) = first_offered(settings, &client, &topics).await {
        findings.push(judge_topic(publisher, url, &outcome));
        offered = outcome.ok();
        if let Some(topic) = &offered {
            findings.push(access::examine(settings, &client, topic).await);
        }
    }
    if let Some(broker) = &publisher.broker {
        let name = offered
            .as_ref()
            .and_then(|topic| publisher.mqtt_topic(topic));
        findings.push(broker::examine(&client, broker, name, &advertised).await);
    }
    findings
}

fn explain(publisher: &Publisher, problem: &NoApi) -> Finding {
    let root = publisher.http_root.to_string();
    let setting = if publisher.http_root == publisher.root {
        "STA_ROOT_URL"
    } else {
        "PUBLISHER_URL"
    };
    if let Some(shorter) = Version::root_in(&root) {
        let detail =
            format!("{root} holds a version, which belongs to the topics and not to their root");
        return Finding::failed("publisher", detail, format!("Set {setting}={shorter}"));
    }
    let remedy = match problem {
        NoApi::Redirect(target) => match Version::root_in(target) {
            Some(new_root) if new_root != root => format!("The hub follows no redirect. Set {setting}={new_root}"),
            _ => "The hub follows no redirect. If that is to a login, give it credentials in STA_HEADERS.".to_owned(),
        },
        NoApi::Status(status) if matches!(status.as_u16(), 401 | 403) => {
            "Give the hub an account, as in STA_HEADERS='Authorization: Basic …', or with STA_OAUTH2_*.".to_owned()
        }
        NoApi::Unreachable(error) if error.is_about_certificate() => {
            "Change the server's certificate as that says. STA_CA_FILE makes the hub trust an issuer.".to_owned()
        }
        NoApi::Unreachable(_) => "Check STA_ROOT_URL, or set PUBLISHER_URL to where the hub can reach it.".to_owned(),
        NoApi::Status(status) if status.is_server_error() => "Look at the publisher's log.".to_owned(),
        NoApi::Status(_) | NoApi::OtherContent => format!(
            "Set {setting} to what precedes /v1.1, such as https://example.org/FROST-Server. For another kind of \
             server, give check a topic."
        ),
    };
    Finding::failed("publisher", format!("{root}/v1.1 {problem}"), remedy)
}

/// For a publisher that pings, whose root need not be a page.
async fn examine_site(client: &PublisherClient) -> Finding {
    let url = format!("{}/", client.publisher.http_root);
    match client.fetch(Method::HEAD, &url, 0).await {
        Ok(reply) if reply.status.is_redirection() => {
            let remedy =
                "The hub follows no redirect. Give check a topic, to see whether that has one too.";
            Finding::warning("publisher", format!("{url} redirects"), remedy)
        }
        Ok(_) => Finding::ok("publisher", format!("{url} is reachable")),
        Err(error) => {
            let remedy = "Check its root_url, or set publisher_url to where the hub can reach it.";
            Finding::failed("publisher", format!("{url}: {error}"), remedy)
        }
    }
}

/// If none is offered, the first with its reason.
async fn first_offered<'u>(
    settings: &Settings,
    client: &PublisherClient,
    urls: &'u [String],
) -> Option<(&'u str, Result<TopicKey, DiscoveryError>)> {
    let budget = Budget::new(&client.publisher);
    let api = Api::new(client, &budget, Purpose::Begin);
    let findings = Findings::default();
    let mut first_denial = None;
    for url in urls {
        let Ok(topic) = served_topic(url, settings) else {
            continue;
        };
        match discovery::discover(
            api,
            &findings,
            &settings.hub_url,
            url,
            &topic,
            Priority::Ordinary,
        )
        .await
        {
            Ok(()) => return Some((url, Ok(topic))),
            Err(error) => first_denial = first_denial.or(Some((url.as_str(), Err(error)))),
        }
    }
    first_denial
}

fn judge_topic(
    publisher: &Publisher,
    url: &str,
    outcome: &Result<TopicKey, DiscoveryError>,
) -> Finding {
    let error = match outcome.as_ref().map(|topic| publisher.mqtt_topic(topic)) {
        Ok(Some(name)) => {
            return Finding::ok(
                "topic",
                format!("{url} is offered; its MQTT topic is {name}"),
            );
        }
        Ok(None) => return Finding::ok("topic", format!("{url} is offered")),
        Err(error) => error,
    };
    let remedy = match error {
        DiscoveryError::NotOffered { problem, .. } => match problem {
            ReplyProblem::Links(NoOffer::NoHub) => {
                "Set STA_DISCOVERY=exists, unless the publisher has a WebSub plugin to turn on."
            }
            ReplyProblem::Links(NoOffer::OtherHub { .. }) => {
                "Make HUB_URL and the hub that the publisher names the same."
            }
            ReplyProblem::Links(NoOffer::NoSelf) => {
                "Have the publisher offer it. In FROST's WebSub plugin, that is websub.rootTopics."
            }
            ReplyProblem::Links(NoOffer::OtherSelf(_)) => {
                "Make STA_ROOT_URL and the publisher's own root URL the same."
            }
            ReplyProblem::Status(_) => {
                "Check the topic, and that the account in STA_HEADERS may read it."
            }
        },
        DiscoveryError::Unusable(_) | DiscoveryError::OutsideRoot => {
            "Change the topic as that says."
        }
        DiscoveryError::Unreachable(_)
        | DiscoveryError::TooSlow
        | DiscoveryError::Delayed(_)
        | DiscoveryError::Unavailable(_) => "Look at the publisher's log.",
    };
    Finding::failed("topic", format!("{url} would be denied: {error}"), remedy)
}
