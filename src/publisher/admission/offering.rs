//! What a publisher's public root does for a stranger.

use http::header::{CONTENT_TYPE, LOCATION};
use http::{Method, StatusCode};

use crate::model::topic::{Root, TopicKey, split_origin};
use crate::outbound::links::Links;
use crate::outbound::{Fetched, PublisherClient};

pub enum Offering {
    /// It serves the URL, and names this hub for it.
    NamesHub,
    Serves,
    Refuses,
    /// With an error that the hub gets too, as for a Datastream that does not exist yet.
    Fails(StatusCode),
    /// It has taken the connection, and given no answer.
    Silent(String),
    /// No connection can be made from here.
    OutOfReach,
    Unavailable(StatusCode),
}

/// `url` is the topic's at the public root, or else at the hub's own address for the publisher.
///
/// A gateway can refuse with any status. So an error is a refusal unless the hub gets the same.
pub async fn ask_as_stranger(
    client: &PublisherClient,
    hub_url: &Root,
    topic: &TopicKey,
    url: &str,
) -> Offering {
    let ask = |url| ask_once(client, hub_url, topic, url);
    let status = match ask(url).await {
        Offering::Fails(status) => status,
        offering => return offering,
    };
    let publisher = &client.publisher;
    let (Some(path), Some(own_url)) = (publisher.path_of(topic), client.locate(url)) else {
        return Offering::Fails(status);
    };
    let landing_page = format!("{}/{}", publisher.public_root, path.version().as_str());
    let is_up = match ask(&landing_page).await {
        Offering::Serves | Offering::NamesHub => true,
        Offering::Fails(_) => false,
        offering => return offering,
    };
    // A broker goes by a path's last id alone, and so has events for a path that does not exist.
    let has_events_anyway = path.segments().iter().filter(|it| it.id.is_some()).count() > 1;
    if !(is_up && has_events_anyway) {
        match client.fetch(Method::GET, &own_url, 0).await {
            Ok(reply) if reply.is_transient_failure() => {
                return Offering::Unavailable(reply.status);
            }
            Ok(reply) if reply.status == status => return Offering::Fails(status),
            Ok(_) => {}
            Err(_) => return Offering::Silent("the publisher does not answer the hub".to_owned()),
        }
    }
    // The publisher may have come up in between.
    match ask(url).await {
        Offering::Fails(_) => Offering::Refuses,
        offering => offering,
    }
}

async fn ask_once(
    client: &PublisherClient,
    hub_url: &Root,
    topic: &TopicKey,
    url: &str,
) -> Offering {
    let mut fetched = client.fetch_as_stranger(url).await;
    if let Ok(Some(reply)) = &fetched
        && let Some(location) = moved_to(reply, url).map(str::to_owned)
    {
        fetched = client.fetch_as_stranger(&location).await;
    }
    let reply = match fetched {
        Ok(Some(reply)) => reply,
        Ok(None) => return Offering::OutOfReach,
        Err(error) => return Offering::Silent(format!("the publisher cannot be reached: {error}")),
    };
    let spellings = [url, &client.publisher.url_of(topic)];
    let offer = || Links::read(&reply.headers, url).check_offer(hub_url, &spellings);
    match reply.status.as_u16() {
        _ if reply.is_transient_failure() => Offering::Unavailable(reply.status),
        200..=299 if offer().is_ok() => Offering::NamesHub,
        // A page in place of entities, or a redirect, is taken to be for signing in.
        200..=299 if client.publisher.is_sensorthings && is_page(&reply) => Offering::Refuses,
        200..=299 => Offering::Serves,
        300..=399 | 401 | 403 => Offering::Refuses,
        _ => Offering::Fails(reply.status),
    }
}

fn is_page(reply: &Fetched) -> bool {
    let content_type = reply.headers.get(CONTENT_TYPE);
    content_type.is_some_and(|it| it.as_bytes().to_ascii_lowercase().starts_with(b"text/html"))
}

/// Where a redirect leads that changes only the origin, as from http to https.
fn moved_to<'r>(reply: &'r Fetched, url: &str) -> Option<&'r str> {
    let location = reply.headers.get(LOCATION)?.to_str().ok()?;
    let has_same_target = split_origin(location)?.1 == split_origin(url)?.1;
    (reply.status.is_redirection() && has_same_target).then_some(location)
}
