//! Asks a publisher whether it offers a topic through this hub.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use parking_lot::Mutex;

use super::landing_pages::LandingPages;
use super::unusable::{self, Unusable};
use crate::model::sensorthings::Version;
use crate::model::topic::{Root, TopicKey};
use crate::outbound::links::{Links, NoOffer};
use crate::outbound::sensorthings::{Api, ApiError};
use crate::outbound::{Account, Fetched, Priority, PublisherClient, status_text};
use crate::sensorthings::odata::Path;
use crate::settings::{Discovery, PublisherId};

/// How long a topic that was found to exist is taken to, for new subscriptions.
const EXISTS_FOR: Duration = Duration::from_secs(5);
const MAX_REMEMBERED: usize = 1000;

/// What one discovery saves the next.
#[derive(Default)]
pub struct Findings {
    landing_pages: LandingPages,
    /// Those that have answered a GET after failing its HEAD. FROST logs each HEAD as an error.
    without_head: Mutex<HashSet<PublisherId>>,
    existed_at: Mutex<HashMap<TopicKey, Instant>>,
}

impl Findings {
    fn has_just_existed(&self, topic: &TopicKey) -> bool {
        let existed_at = self.existed_at.lock();
        existed_at
            .get(topic)
            .is_some_and(|at| at.elapsed() < EXISTS_FOR)
    }

    fn note_existence(&self, topic: &TopicKey) {
        let mut existed_at = self.existed_at.lock();
        if existed_at.len() == MAX_REMEMBERED {
            existed_at.clear();
        }
        existed_at.insert(topic.clone(), Instant::now());
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error(transparent)]
    Unusable(#[from] Unusable),
    #[error("the topic is not under the publisher's root")]
    OutsideRoot,
    #[error("the publisher cannot be reached: {0}")]
    Unreachable(String),
    #[error("{}", ApiError::TooSlow)]
    TooSlow,
    #[error(transparent)]
    Delayed(ApiError),
    /// The publisher's answer is a transient one, such as a 503.
    #[error("{}", answered(*.0))]
    Unavailable(StatusCode),
    #[error("{problem}{}", see_also(.help))]
    NotOffered {
        problem: ReplyProblem,
        /// The reply's links with `rel="help"`.
        help: Vec<String>,
    },
}

impl DiscoveryError {
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_) | Self::Delayed(_) | Self::Unavailable(_)
        )
    }
}

/// How a publisher's reply shows that it does not offer the topic here.
#[derive(Debug, thiserror::Error)]
pub enum ReplyProblem {
    #[error("{}", answered(*.0))]
    Status(StatusCode),
    #[error(transparent)]
    Links(NoOffer),
}

fn answered(status: StatusCode) -> String {
    let status = status_text(status);
    format!("the publisher answered {status} for the topic")
}

fn see_also(help: &[String]) -> String {
    if help.is_empty() {
        return String::new();
    }
    format!("; see {}", help.join(" and "))
}

pub async fn discover(
    api: Api<'_>,
    findings: &Findings,
    hub_url: &Root,
    topic_url: &str,
    topic: &TopicKey,
    priority: Priority,
) -> Result<(), DiscoveryError> {
    let client = api.client;
    let publisher = &client.publisher;
    unusable::check_name(publisher, topic)?;
    if publisher.discovery == Discovery::None {
        return Ok(());
    }
    if matches!(priority, Priority::Ordinary) && findings.has_just_existed(topic) {
        return Ok(());
    }

    let mut fetched_url = client
        .locate(topic_url)
        .ok_or(DiscoveryError::OutsideRoot)?;
    let path = publisher.path_of(topic);
    if publisher.discovery == Discovery::Exists && path.as_ref().is_some_and(could_scan) {
        fetched_url.push_str("&$top=0&$count=false");
    }
    let reply = fetch_headers(api, findings, topic, &fetched_url, priority).await?;
    if reply.is_transient_failure() {
        return Err(DiscoveryError::Unavailable(reply.status));
    }

    let links = Links::read(&reply.headers, topic_url);
    let not_offered = |problem| DiscoveryError::NotOffered {
        problem,
        help: links.of("help").into_iter().map(str::to_owned).collect(),
    };
    if !reply.status.is_success() {
        return Err(not_offered(ReplyProblem::Status(reply.status)));
    }
    if publisher.discovery == Discovery::Links {
        let public_url = publisher
            .rebase(topic_url, &publisher.public_root)
            .unwrap_or_default();
        let offer = links.check_offer(hub_url, &[topic_url, &fetched_url, &public_url]);
        offer.map_err(|problem| not_offered(ReplyProblem::Links(problem)))?;
    }
    if let Some(path) = path
        && needs_landing_page(publisher.backfill, path.version(), topic)
    {
        let page = findings.landing_pages.get(api, path.version()).await;
        unusable::check_landing_page(publisher, &path, &page)?;
    }
    // Links are an offer for one spelling of the topic, which can be withdrawn.
    if publisher.discovery == Discovery::Exists {
        findings.note_existence(topic);
    }
    Ok(())
}

/// To fill a page for a filter that few entities pass, the publisher would read its whole table.
fn could_scan(path: &Path) -> bool {
    let is_paged = ["$top", "$count"]
        .iter()
        .any(|it| path.written_value(it).is_some());
    path.is_observations() && path.options.filter.is_some() && !is_paged
}

/// With backfill off, the operator expects the API to be left alone. The page is then read only for
/// a query, and for 2.0.
fn needs_landing_page(has_backfill: bool, version: Version, topic: &TopicKey) -> bool {
    has_backfill || version == Version::V2_0 || !topic.query().is_empty()
}

/// A HEAD, or a GET where the publisher does not know HEAD.
async fn fetch_headers(
    api: Api<'_>,
    findings: &Findings,
    topic: &TopicKey,
    url: &str,
    priority: Priority,
) -> Result<Fetched, DiscoveryError> {
    let fetch = async |method| {
        let url = url.to_owned();
        let send = move |client: PublisherClient| async move {
            let fetching = client.fetch_as(Account::Hub, priority, method, &url, 0);
            fetching.await
        };
        match (api.for_topic(topic, send).await, priority) {
            (Ok(Ok(reply)), _) => Ok(reply),
            (Err(ApiError::TooSlow), Priority::Ordinary) => Err(DiscoveryError::TooSlow),
            (Ok(Err(error)) | Err(ApiError::Unreachable(error)), _) => {
                Err(DiscoveryError::Unreachable(error.to_string()))
            }
            (Err(error), _) => Err(DiscoveryError::Delayed(error)),
        }
    };
    let publisher = api.client.publisher.id;
    if findings.without_head.lock().contains(&publisher) {
        return fetch(Method::GET).await;
    }
    // Servers that do not know HEAD answer it with a 400, 403, 404, 405, 500 or 501.
    let reply = fetch(Method::HEAD).await?;
    let is_busy = reply.is_transient_failure() && reply.status != StatusCode::INTERNAL_SERVER_ERROR;
    if reply.status.as_u16() < 400 || is_busy {
        return Ok(reply);
    }
    let reply = fetch(Method::GET).await?;
    if reply.status.is_success() {
        findings.without_head.lock().insert(publisher);
    }
    Ok(reply)
}
