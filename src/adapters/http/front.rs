//! `GET /`: what this hub serves, and how to subscribe.

use std::sync::Arc;

use askama::Template;
use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::HeaderMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::caller::Visitor;
use super::catalogue::Catalogue;
use super::pages::{self, Frame};
use super::problem::Reply;
use crate::sensorthings::feed::Feed;
use crate::service::Services;
use crate::service::topics::ReadableFeed;
use crate::settings::{MapTiles, Publisher, SampleCallback, Settings};
use crate::websub::request::granted_lifetime;

#[derive(Serialize, ToSchema)]
pub struct About {
    hub_url: String,
    /// A topic's URL starts with one of these.
    topic_roots: Vec<String>,
    /// One for each publisher that has feeds.
    feeds: Vec<FeedRoot>,
    /// Those that the caller may read.
    readable_feeds: Vec<ReadableFeed>,
    /// The URL prefixes of the caller's key. Null without a valid one.
    key_topics: Option<Vec<String>>,
    token_required: bool,
    default_lease_seconds: u64,
    max_lease_seconds: u64,
}

#[derive(Serialize, ToSchema)]
pub struct FeedRoot {
    publisher: String,
    /// The feed of all its Datastreams.
    url: String,
}

#[derive(Template)]
#[template(path = "front.html")]
struct FrontPage {
    frame: Frame,
    about: About,
    catalogue: Catalogue,
    /// One that can be subscribed to as it stands.
    example_topic: String,
    base_url: String,
    map_tiles: MapTiles,
    /// The demo has one that is ready for a visitor's subscription.
    sample_callback: Option<SampleCallback>,
    has_console: bool,
}

/// What this hub serves. A page, or JSON for `Accept: application/json`.
#[utoipa::path(
    get,
    path = "/",
    operation_id = "about",
    tag = "about",
    responses((status = 200, body = About)),
)]
pub async fn show(
    Visitor(who): Visitor,
    State(services): State<Arc<Services>>,
    headers: HeaderMap,
) -> Reply {
    let settings = services.settings();
    let about = About {
        hub_url: settings.hub_url.to_string(),
        topic_roots: settings.topic_roots(),
        feeds: feed_roots(settings),
        readable_feeds: services.topics.feeds_for(&who),
        key_topics: who.key().map(|key| {
            key.prefixes()
                .iter()
                .map(|it| settings.url_of(it))
                .collect()
        }),
        token_required: !settings.is_open() || settings.publishers.iter().any(|it| it.has_login()),
        default_lease_seconds: granted_lifetime(None, &settings.limits),
        max_lease_seconds: settings.limits.max_lease_seconds,
    };
    if pages::accepts(&headers, "application/json") {
        return Ok(Json(about).into_response());
    }
    let example_topic = match about.feeds.first() {
        Some(feed) => feed.url.clone(),
        None => format!("{}/example", settings.hosted_root),
    };
    let page = FrontPage {
        frame: Frame::public("WebSub hub", "/"),
        about,
        catalogue: Catalogue::of(services.catalogue.list(&who).await),
        example_topic,
        base_url: settings.base_url().to_owned(),
        map_tiles: settings.map_tiles.clone(),
        sample_callback: settings.sample_callback.clone(),
        has_console: services.access.has_console(),
    };
    pages::render_with_images(&page, Some(&page.map_tiles.origin))
}

fn feed_roots(settings: &Settings) -> Vec<FeedRoot> {
    let with_feeds = settings.publishers.iter().filter(|it| it.has_feeds());
    let root_of = |publisher: &Arc<Publisher>| FeedRoot {
        publisher: publisher.name.clone(),
        url: settings.url_of(&Feed::default().key(&publisher.root)),
    };
    with_feeds.map(root_of).collect()
}
