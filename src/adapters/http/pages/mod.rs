//! What every HTML page shares. Templates escape all text, and the CSP allows nothing inline.

use std::time::Duration;

use askama::Template;
use axum::Router;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use http::{HeaderMap, StatusCode};

use super::problem::{Problem, Reply};
use crate::model::credentials::random_token;
use crate::model::time::Timestamp;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'; img-src 'self'";
const MAX_ERROR_BYTES: usize = 64 << 10;

/// What `frame.html` needs to put around a page's content.
pub struct Frame {
    pub title: String,
    /// The way back to the hub's front page.
    pub root: String,
    pub path: String,
    pub operator: Option<Operator>,
    /// Tells the forms of this page from the same ones of another.
    pub nonce: String,
    pub shown_at: Timestamp,
}

/// Who is signed in to the console.
pub struct Operator {
    pub name: String,
    /// The token that the console's forms carry.
    pub csrf: String,
    pub may_act: bool,
    pub is_administrator: bool,
}

pub struct NavigationLink {
    pub url: String,
    pub name: &'static str,
    pub is_current: bool,
}

impl Frame {
    pub fn public(title: &str, path: &str) -> Self {
        Self {
            title: title.to_owned(),
            root: relative_root(path),
            path: path.to_owned(),
            operator: None,
            nonce: random_token(),
            shown_at: Timestamp::now(),
        }
    }

    pub fn may_act(&self) -> bool {
        self.operator.as_ref().is_some_and(|it| it.may_act)
    }

    pub fn is_administrator(&self) -> bool {
        self.operator.as_ref().is_some_and(|it| it.is_administrator)
    }

    /// A link to each section of the console.
    pub fn navigation(&self) -> Vec<NavigationLink> {
        let below_console = self.path.trim_start_matches("/console").trim_matches('/');
        let current = below_console.split('/').next();
        let link = |section: &str, name| NavigationLink {
            url: format!("{}console/{section}", self.root),
            name,
            is_current: current == Some(section),
        };
        vec![
            link("", "Overview"),
            link("subscriptions", "Subscriptions"),
            link("topics", "Topics"),
            link("requests", "Requests"),
            link("incidents", "Incidents"),
            link("trace", "Trace"),
            link("keys", "Keys"),
        ]
    }
}

/// The way from a path to the front page. Links are relative, so they work under any path prefix.
pub fn relative_root(path: &str) -> String {
    let depth = path.matches('/').count().saturating_sub(1);
    format!("./{}", "../".repeat(depth))
}

pub fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    headers
        .get(ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains(media_type))
}

pub fn wants_page(headers: &HeaderMap) -> bool {
    accepts(headers, "text/html") && !accepts(headers, "application/json")
}

pub fn render(page: &impl Template) -> Reply {
    render_with_images(page, None)
}

/// For a page that may load images from one more origin.
pub fn render_with_images(page: &impl Template, origin: Option<&str>) -> Reply {
    let html = page
        .render()
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    // Tile servers want to know which site is asking.
    let (policy, referrer) = match origin {
        Some(origin) => (format!("{POLICY} {origin}"), "strict-origin"),
        None => (POLICY.to_owned(), "same-origin"),
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, policy.as_str()),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, referrer),
    ];
    Ok((headers, Html(html)).into_response())
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    frame: Frame,
    text: String,
}

/// Puts the line of an error into a page, for a browser.
pub async fn errors_as_pages(request: Request, next: Next) -> Response {
    let path = request.uri().path().to_owned();
    let is_browser = wants_page(request.headers());
    let response = next.run(request).await;
    let content_type = response.headers().get(CONTENT_TYPE);
    let is_text = content_type.is_some_and(|it| it.as_bytes().starts_with(b"text/plain"));
    let status = response.status();
    if !is_browser || !is_text || status < StatusCode::BAD_REQUEST {
        return response;
    }
    let text = to_bytes(response.into_body(), MAX_ERROR_BYTES)
        .await
        .unwrap_or_default();
    let page = ErrorPage {
        frame: Frame::public(status.canonical_reason().unwrap_or("Error"), &path),
        text: String::from_utf8_lossy(&text).trim().to_owned(),
    };
    (status, render(&page)).into_response()
}

pub fn assets<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let style = asset("text/css; charset=utf-8", include_str!("style.css"));
    let icon = asset("image/svg+xml", include_str!("icon.svg"));
    let mut router = Router::new()
        .route("/assets/style.css", style)
        .route("/assets/icon.svg", icon);
    for (name, source) in [
        ("explorer", include_str!("scripts/explorer.js")),
        ("forms", include_str!("scripts/forms.js")),
        ("front", include_str!("scripts/front.js")),
        ("hub", include_str!("scripts/hub.js")),
        ("live", include_str!("scripts/live.js")),
        ("map", include_str!("scripts/map.js")),
        ("owned", include_str!("scripts/owned.js")),
        ("page", include_str!("scripts/page.js")),
        ("places", include_str!("scripts/places.js")),
        ("plot", include_str!("scripts/plot.js")),
        ("question", include_str!("scripts/question.js")),
        ("reading", include_str!("scripts/reading.js")),
        ("sensor", include_str!("scripts/sensor.js")),
        ("snippets", include_str!("scripts/snippets.js")),
        ("subscribe", include_str!("scripts/subscribe.js")),
        ("watch", include_str!("scripts/watch.js")),
    ] {
        let script = asset("text/javascript; charset=utf-8", source);
        router = router.route(&format!("/assets/{name}.js"), script);
    }
    router
}

fn asset<S: Clone + Send + Sync + 'static>(
    content_type: &'static str,
    content: &'static str,
) -> MethodRouter<S> {
    get(async move || {
        let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "max-age=300")];
        (headers, content)
    })
}

/// Such as "3 min". A unit is used from two of it upwards.
pub fn rounded(duration: &Duration) -> String {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;

    match duration.as_secs() {
        seconds if seconds < 2 * MINUTE => format!("{seconds} s"),
        seconds if seconds < 2 * HOUR => format!("{} min", seconds / MINUTE),
        seconds if seconds < 2 * DAY => format!("{} h", seconds / HOUR),
        seconds => format!("{} days", seconds / DAY),
    }
}

/// Such as "3 min ago" or "in 2 h".
pub fn relative(time: &Timestamp) -> String {
    let now = Timestamp::now();
    let distance = now.since(*time).max(time.since(now));
    if distance.as_secs() == 0 {
        "just now".to_owned()
    } else if *time < now {
        format!("{} ago", rounded(&distance))
    } else {
        format!("in {}", rounded(&distance))
    }
}
