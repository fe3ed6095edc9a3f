//! What every HTML page shares. Templates escape all text, and the CSP allows nothing inline.

use askama::Template;
use axum::Router;
use axum::response::{Html, IntoResponse};
use axum::routing::{MethodRouter, get};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use http::{HeaderMap, StatusCode};

use super::problem::{Problem, Reply};
use crate::model::time::Timestamp;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// What `frame.html` needs to put around a page's content.
pub struct Frame {
    pub title: String,
    /// The way back to the hub's front page.
    pub root: String,
    pub path: String,
    /// The token that the console's forms carry. Only a signed-in operator has one.
    pub csrf: Option<String>,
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
            csrf: None,
        }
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

pub fn render(page: &impl Template) -> Reply {
    let html = page
        .render()
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "same-origin"),
    ];
    Ok((headers, Html(html)).into_response())
}

pub fn assets<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let style = asset("text/css; charset=utf-8", include_str!("style.css"));
    let script = asset("text/javascript; charset=utf-8", include_str!("live.js"));
    let icon = asset("image/svg+xml", include_str!("icon.svg"));
    Router::new()
        .route("/assets/style.css", style)
        .route("/assets/live.js", script)
        .route("/assets/icon.svg", icon)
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

/// Such as "3 min ago" or "in 2 h". A unit is used from two of it upwards.
pub fn relative(time: &Timestamp) -> String {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;

    let now = Timestamp::now();
    let seconds = now.since(*time).max(time.since(now)).as_secs();
    let amount = match seconds {
        0 => return "just now".to_owned(),
        _ if seconds < 2 * MINUTE => format!("{seconds} s"),
        _ if seconds < 2 * HOUR => format!("{} min", seconds / MINUTE),
        _ if seconds < 2 * DAY => format!("{} h", seconds / HOUR),
        _ => format!("{} days", seconds / DAY),
    };
    if *time < now {
        format!("{amount} ago")
    } else {
        format!("in {amount}")
    }
}
