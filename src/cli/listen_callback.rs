//! The callback of `listen`: it answers challenges, checks signatures and prints each event once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::routing::get;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::listen_output::{Description, print_event, print_gap};
use crate::delivery::signature::is_signed;
use crate::model::credentials::{Secret, random_token};
use crate::model::incident::one_line;
use crate::model::request::Mode;

const IDS_REMEMBERED: usize = 1000;
const MAX_BODY_BYTES: usize = 64 * 1024 * 1024;
/// For a hub whose challenge does not say what it granted.
const ASSUMED_LIFETIME_SECONDS: u32 = 600;

/// What the callback tells the side that sends requests to the hub.
#[derive(PartialEq)]
pub enum CallbackEvent {
    Verified {
        lifetime: Duration,
    },
    Unsubscribed,
    Denied {
        reason: String,
    },
    /// The count is reached, or nobody reads the output any more.
    Finished,
}

pub struct Callback {
    /// Unguessable, so that only the hub finds it.
    pub path: String,
    pub secret: Secret,
    topic: String,
    as_json: bool,
    events: mpsc::UnboundedSender<CallbackEvent>,
    /// The only kind of challenge that it confirms.
    expected_mode: Mutex<Mode>,
    progress: Mutex<Progress>,
}

struct Progress {
    /// How many more events to print.
    remaining: usize,
    /// The newest first. The hub delivers at least once, so an event can come again.
    recent_ids: VecDeque<String>,
}

impl Callback {
    /// Serves in the background, and prints up to `count` events.
    pub fn serve(
        listener: TcpListener,
        topic: &str,
        count: usize,
        as_json: bool,
        events: mpsc::UnboundedSender<CallbackEvent>,
    ) -> Arc<Self> {
        let callback = Arc::new(Self {
            path: random_token(),
            secret: random_token().into(),
            topic: topic.trim().to_owned(),
            as_json,
            events,
            expected_mode: Mutex::new(Mode::Subscribe),
            progress: Mutex::new(Progress {
                remaining: count,
                recent_ids: VecDeque::new(),
            }),
        });
        let router = Router::new()
            .route(&format!("/{}", callback.path), get(verify).post(receive))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(Arc::clone(&callback));
        tokio::spawn(axum::serve(listener, router).into_future());
        callback
    }

    /// After this it confirms an unsubscription, and refuses a subscription.
    pub fn expect_unsubscription(&self) {
        *self.expected_mode.lock() = Mode::Unsubscribe;
    }

    /// What a GET from the hub means, or `None` if it is for a request that `listen` did not make.
    fn interpret(&self, query: &HashMap<String, String>) -> Option<CallbackEvent> {
        if parameter(query, "hub.topic") != self.topic {
            return None;
        }
        let mode = parameter(query, "hub.mode");
        if mode == "denied" {
            let reason = one_line(parameter(query, "hub.reason"), 2000);
            return Some(CallbackEvent::Denied { reason });
        }
        let expected_mode = *self.expected_mode.lock();
        if mode != expected_mode.as_str() {
            return None;
        }
        if expected_mode == Mode::Unsubscribe {
            return Some(CallbackEvent::Unsubscribed);
        }
        let seconds = parameter(query, "hub.lease_seconds")
            .parse()
            .unwrap_or(ASSUMED_LIFETIME_SECONDS);
        // With a lifetime of zero, renewals would follow each other without a pause.
        let lifetime = Duration::from_secs(seconds.max(1).into());
        Some(CallbackEvent::Verified { lifetime })
    }

    /// If the hub sends no id, a repeat cannot be told.
    fn print_once(&self, headers: &HeaderMap, body: &[u8]) {
        let id = header(headers, "webhook-id");
        let mut progress = self.progress.lock();
        let is_repeat = !id.is_empty() && progress.recent_ids.iter().any(|recent| recent == id);
        if is_repeat || progress.remaining == 0 {
            return;
        }
        let description = Description {
            id,
            sequence: header(headers, "x-hub-sequence").parse().ok(),
            change: header(headers, "x-hub-change"),
            history: header(headers, "x-hub-history") == "true",
        };
        match print_event(description, body, self.as_json) {
            Ok(()) => progress.remaining -= 1,
            Err(_) => progress.remaining = 0,
        }
        progress.recent_ids.truncate(IDS_REMEMBERED);
        progress.recent_ids.push_front(id.to_owned());
        if progress.remaining == 0 {
            let _ = self.events.send(CallbackEvent::Finished);
        }
    }
}

async fn verify(
    State(callback): State<Arc<Callback>>,
    Query(query): Query<HashMap<String, String>>,
) -> (StatusCode, String) {
    let Some(event) = callback.interpret(&query) else {
        return (StatusCode::NOT_FOUND, String::new());
    };
    // A little later, so that this answer is on its way before the program can end.
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let _ = callback.events.send(event);
    });
    let challenge = parameter(&query, "hub.challenge");
    (StatusCode::OK, challenge.to_owned())
}

async fn receive(
    State(callback): State<Arc<Callback>>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let signature = header(&headers, "x-hub-signature");
    if !is_signed(&body, &callback.secret, signature.as_bytes()) {
        eprintln!("Ignored a POST with a missing or wrong signature.");
        return StatusCode::FORBIDDEN;
    }
    print_gap(
        header(&headers, "x-hub-gap"),
        header(&headers, "x-hub-missed"),
    );
    callback.print_once(&headers, &body);
    StatusCode::NO_CONTENT
}

/// Empty if it is missing.
fn parameter<'q>(query: &'q HashMap<String, String>, name: &str) -> &'q str {
    query.get(name).map_or("", String::as_str)
}

/// Empty if it is missing, or is not text.
fn header<'h>(headers: &'h HeaderMap, name: &str) -> &'h str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}
