//! Feeds, at `/feeds/<publisher>`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::header::{CACHE_CONTROL, LINK};
use http::{Method, Uri};

use super::problem::{Problem, Reply};
use crate::model::topic::{TopicKey, link_header};
use crate::service::Services;
use crate::service::access::Caller;
use crate::service::feeds::{Preview, Window};
use crate::websub::terms::served_topic;

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 500;
/// Of all the Datastreams of a page.
const MAX_RECENT: usize = 2000;

/// A feed's discovery links, and a preview of its Datastreams with their latest values.
#[utoipa::path(
    get,
    path = "/feeds/{publisher}",
    operation_id = "feed",
    tag = "topics",
    params(
        ("publisher" = String, Path, description = "The publisher's name"),
        ("datastreams" = Option<String>, Query, description = "An OData filter over its Datastreams"),
        ("when" = Option<String>, Query, description = "RQL over the event"),
        ("alarm" = Option<String>, Query, description = "RQL that raises a Datastream's alarm"),
        ("clear" = Option<String>, Query, description = "RQL that ends it; by default, a value that fails `alarm`"),
        ("for" = Option<String>, Query, description = "How long `alarm` must have held"),
        ("max_age" = Option<String>, Query, description = "An older value raises nothing; a day by default"),
        ("edge" = Option<bool>, Query, description = "Fire only when `when` turns true"),
        ("every" = Option<String>, Query, description = "At most one event of a Datastream in this time"),
        ("silent" = Option<String>, Query, description = "Notices of Datastreams that are silent for this long"),
        ("granted" = Option<bool>, Query, description = "Only the Things and Datastreams that the key's prefixes name"),
        ("recent" = Option<usize>, Query, description = "For the preview only: so many of each one's last values"),
        ("offset" = Option<usize>, Query, description = "For the preview only"),
        ("limit" = Option<usize>, Query, description = "For the preview only"),
    ),
    responses(
        (status = 200, description = "The preview", body = Preview),
        (status = 400, description = "An option is wrong, or the publisher refuses the filter"),
        (status = 401, description = "The preview needs a key or the subscribe token, but the links do not"),
        (status = 403, description = "The key does not cover the feed"),
        (status = 404, description = "There is no such publisher"),
    ),
)]
pub async fn show(
    State(services): State<Arc<Services>>,
    caller: Caller,
    method: Method,
    uri: Uri,
) -> Reply {
    let settings = services.settings();
    let (options, window) = split_off_window(uri.query().unwrap_or_default())?;
    let mut url = format!("{}{}", settings.base_url(), uri.path());
    if settings.key_of(&url).is_err() {
        let names = settings.feed_publishers();
        let text = format!("there is no such publisher; the feeds are of {names}");
        return Err(Problem::not_found(text));
    }
    if !options.is_empty() {
        url = format!("{url}?{options}");
    }
    if url.len() > settings.limits.topic_size {
        return Err(Problem::bad(
            "the feed is too long for a topic (HUB_MAX_TOPIC_SIZE)",
        ));
    }
    let topic = served_topic(&url, settings);
    let topic = topic.map_err(|problem| Problem::bad(format!("the feed {problem}")))?;
    let links = [(LINK, link_header(&url, &settings.hub_url.to_string()))];
    if method == Method::HEAD {
        return Ok(links.into_response());
    }
    // A refusal has the links too, so that discovery needs no token.
    let content = preview(&services, &caller, &topic, window).await;
    Ok((links, content).into_response())
}

async fn preview(services: &Services, caller: &Caller, topic: &TopicKey, window: Window) -> Reply {
    services.access.check_rate(caller)?;
    let subscriber = services.access.subscriber(caller, None).await?;
    let preview = services.topics.preview(&subscriber, topic, window).await?;
    Ok(([(CACHE_CONTROL, "no-cache")], Json(preview)).into_response())
}

/// The feed's own options keep their spelling, which its `self` link must have.
fn split_off_window(query: &str) -> Reply<(String, Window)> {
    let mut window = Window {
        offset: 0,
        limit: DEFAULT_LIMIT,
        recent: 0,
    };
    let mut options = Vec::new();
    for option in query.split('&') {
        match option.split_once('=') {
            Some(("offset", text)) => {
                let offset: Option<u32> = text.parse().ok();
                let problem = || Problem::bad("offset: expected a whole number");
                window.offset = offset.ok_or_else(problem)? as usize;
            }
            Some(("limit", text)) => {
                let limit = text.parse().ok().filter(|it| (1..=MAX_LIMIT).contains(it));
                let problem = || Problem::bad(format!("limit: expected 1 to {MAX_LIMIT}"));
                window.limit = limit.ok_or_else(problem)?;
            }
            Some(("recent", text)) => {
                let problem = |_| Problem::bad("recent: expected a whole number");
                window.recent = text.parse().map_err(problem)?;
            }
            _ => options.push(option),
        }
    }
    if window.recent.saturating_mul(window.limit) > MAX_RECENT {
        return Err(Problem::bad(format!(
            "recent times limit must not exceed {MAX_RECENT}"
        )));
    }
    Ok((options.join("&"), window))
}
