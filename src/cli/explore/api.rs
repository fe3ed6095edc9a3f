//! Finds a publisher's SensorThings API, and topics that it really has.

use http::header::LOCATION;
use http::{Method, StatusCode};
use serde_json::Value;

use crate::model::sensorthings::{EntityId, Version};
use crate::outbound::sensorthings::ApiRequest;
use crate::outbound::{PublisherClient, Unreachable, status_text};
use crate::publisher::landing_page::LandingPage;
use crate::sensorthings::odata::Options;

const MAX_REPLY_BYTES: usize = 1 << 20;
pub const VERSIONS: [Version; 3] = [Version::V1_1, Version::V2_0, Version::V1_0];

pub struct FoundApi {
    pub version: Version,
    pub page: LandingPage,
}

#[derive(Debug, thiserror::Error)]
pub enum NoApi {
    #[error("cannot be reached: {0}")]
    Unreachable(#[from] Unreachable),
    #[error("redirects to {0}")]
    Redirect(String),
    #[error("answers {}", status_text(*.0))]
    Status(StatusCode),
    #[error("does not answer as a SensorThings server does")]
    OtherContent,
}

/// A landing page and a collection both list something under `value`.
pub async fn get_listing(client: &PublisherClient, url: &str) -> Result<Value, NoApi> {
    let reply = client.fetch(Method::GET, url, MAX_REPLY_BYTES).await?;
    let location = reply
        .headers
        .get(LOCATION)
        .and_then(|value| value.to_str().ok());
    if let Some(location) = location.filter(|_| reply.status.is_redirection()) {
        let target = url::Url::parse(url).and_then(|url| url.join(location));
        return Err(NoApi::Redirect(
            target.map_or(location.to_owned(), String::from),
        ));
    }
    if !reply.status.is_success() {
        return Err(NoApi::Status(reply.status));
    }
    let listing = serde_json::from_slice::<Value>(&reply.body.unwrap_or_default()).ok();
    listing
        .filter(|it| it["value"].is_array())
        .ok_or(NoApi::OtherContent)
}

/// The error is that of the first version, which is the usual one.
pub async fn find(client: &PublisherClient) -> Result<FoundApi, NoApi> {
    let read = async |version: Version| {
        let url = format!("{}/{}", client.publisher.http_root, version.as_str());
        let page = LandingPage::of(&get_listing(client, &url).await?);
        Ok(FoundApi { version, page })
    };
    let [usual, others @ ..] = VERSIONS;
    let error = match read(usual).await {
        Err(error) if !matches!(error, NoApi::Unreachable(_)) => error,
        outcome => return outcome,
    };
    for version in others {
        if let Ok(found) = read(version).await {
            return Ok(found);
        }
    }
    Err(error)
}

/// URLs of topics that exist, the most telling first.
pub async fn sample_topics(client: &PublisherClient, version: Version) -> Vec<String> {
    let request = ApiRequest::of_set(version, "Datastreams", Options::default().limited_to(1));
    let url = format!("{}/{request}", client.publisher.http_root);
    let version = version.as_str();
    let listing = get_listing(client, &url).await.unwrap_or_default();
    let first = &listing["value"][0];
    let id = first.get("@iot.id").or(first.get("id"));
    let id = id.and_then(|id| EntityId::from_json(&id.to_string()));
    let of_datastream = id.map(|id| format!("Datastreams({id})/Observations"));
    let paths = of_datastream
        .into_iter()
        .chain(["Things".to_owned(), "Observations".to_owned()]);
    paths
        .map(|path| format!("{}/{version}/{path}", client.publisher.root))
        .collect()
}
