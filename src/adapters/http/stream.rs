//! `GET /api/stream`: a topic as Server-Sent Events. A stream reads the log only as fast as its
//! client reads.

use std::convert::Infallible;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, Uri};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::problem::{Problem, Reply};
use crate::model::event::{Event, Missed, Page};
use crate::model::history::Bookmark;
use crate::model::incident::one_line;
use crate::model::shortfall::Shortfall;
use crate::service::Services;
use crate::service::access::Caller;
use crate::service::output::{Encoding, Output, is_line_break};
use crate::service::streams::Interruption;
use crate::service::streams::supply::{self, Inflow};
use crate::service::streams::{Start, Stream};
use crate::telemetry::warn_store_failed;
use crate::websub::form::{BadRequest, Form, invalid};
use crate::websub::terms::served_topic;

pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);
/// A client that is reconnecting waits no longer than this, whatever the trouble.
const LONGEST_RECONNECT_DELAY: Duration = Duration::from_secs(30);
const RETRY_HISTORY_AFTER: Duration = Duration::from_secs(1);
const EVENTS_AT_ONCE: usize = 64;

/// Any topic as Server-Sent Events. An event's id is its position in the log.
#[utoipa::path(
    get,
    path = "/api/stream",
    operation_id = "stream",
    tag = "topics",
    params(
        ("topic" = String, Query, description = "The topic's URL"),
        (
            "since" = Option<String>,
            Query,
            description = "Start after a position, or at an RFC 3339 time",
        ),
        (
            "history" = Option<String>,
            Query,
            description = "First send the publisher's Observations: from a time on, or `latest`",
        ),
        (
            "changes" = Option<String>,
            Query,
            description = "Which of create, update and delete to send; the first two by default",
        ),
        ("token" = Option<String>, Query, description = "A key or the subscribe token"),
        ("hello" = Option<bool>, Query, description = "Begin with an event `hello`, which has the first id"),
        ("status" = Option<bool>, Query, description = "Send events `status`, on whether the topic's events reach the hub"),
        ("Last-Event-ID" = Option<String>, Header, description = "Resume after this id"),
    ),
    responses(
        (status = 200, content_type = "text/event-stream"),
        (status = 400),
        (status = 401),
        (status = 403, description = "A subscription to the topic would be denied"),
        (status = 429, description = "A limit is reached. With Last-Event-ID, a stream that ends at once"),
        (status = 503, description = "A part is out of reach. With Last-Event-ID, a stream that ends at once"),
    ),
)]
pub async fn open(
    State(services): State<Arc<Services>>,
    caller: Caller,
    uri: Uri,
    headers: HeaderMap,
) -> Reply {
    let is_reconnect = headers.get(LAST_EVENT_ID).is_some_and(|id| !id.is_empty());
    let body = match try_open(&services, &caller, &uri, &headers).await {
        Ok(body) => body,
        // EventSource gives up for good on any status but 200, and retries after a stream's end.
        Err(Problem {
            text,
            retry_after: Some(delay),
            ..
        }) if is_reconnect => {
            let millis = delay.min(LONGEST_RECONNECT_DELAY).as_millis().max(1000);
            Body::from(format!("retry: {millis}\n: {}\n\n", one_line(&text, 500)))
        }
        Err(problem) => return Err(problem),
    };
    let headers = [
        (CONTENT_TYPE, "text/event-stream; charset=utf-8"),
        (CACHE_CONTROL, "no-store"),
    ];
    let no_proxy_buffering = [("x-accel-buffering", "no")];
    Ok((headers, no_proxy_buffering, body).into_response())
}

async fn try_open(
    services: &Services,
    caller: &Caller,
    uri: &Uri,
    headers: &HeaderMap,
) -> Reply<Body> {
    let settings = services.settings();
    let query = Form::parse(uri.query().unwrap_or_default().as_bytes());
    services.access.check_rate(caller)?;
    let token = query.bytes("token")?.or(query.bytes("hub.token")?);
    let subscriber = services.access.subscriber(caller, token).await?;
    let url = query.required("topic", settings.limits.topic_size)?;
    let topic = served_topic(url, settings).map_err(|problem| invalid("topic", problem))?;
    let start = last_event_id(headers)?.unwrap_or(requested_start(&query)?);
    let wants_hello = query.parsed("hello")?.unwrap_or(false);
    let wants_status = query.parsed("status")?.unwrap_or(false);
    let changes = parameter(&query, "changes")?.unwrap_or_default();

    let stream = services
        .streams
        .open(&subscriber, url, &topic, start, changes)
        .await?;
    let mut encoder = Encoder {
        stream,
        has_ended: false,
        status: wants_status.then(|| StatusReport {
            due_at: Instant::now(),
            told: None,
        }),
    };
    encoder.write_opening(wants_hello);
    encoder.write_shortfall();
    Ok(encoder.into_body())
}

/// A parameter may also have the name that it has in a subscribe request.
fn parameter<T: FromStr<Err: Display>>(query: &Form, name: &str) -> Result<Option<T>, BadRequest> {
    match query.parsed(name)? {
        Some(value) => Ok(Some(value)),
        None => query.parsed(&format!("hub.{name}")),
    }
}

/// A bookmark as `since` goes on with the history, so a page can add it to the URL that it had.
fn requested_start(query: &Form) -> Result<Start, BadRequest> {
    if let Some(bookmark) = query.text("since")?.and_then(Bookmark::of) {
        return Ok(Start::Bookmark(bookmark));
    }
    match (parameter(query, "since")?, parameter(query, "history")?) {
        (Some(_), Some(_)) => Err(invalid("history", "and since must not both be given")),
        (Some(since), None) => Ok(Start::Since(since)),
        (None, Some(wanted)) => Ok(Start::History(wanted)),
        (None, None) => Ok(Start::Head),
    }
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<Start>, BadRequest> {
    let Some(value) = headers.get(LAST_EVENT_ID).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let text = String::from_utf8_lossy(value.as_bytes());
    if let Some(bookmark) = Bookmark::of(&text) {
        return Ok(Some(Start::Bookmark(bookmark)));
    }
    match text.parse() {
        Ok(since) => Ok(Some(Start::Since(since))),
        Err(problem) => Err(invalid("Last-Event-ID", format!("is not valid: {problem}"))),
    }
}

/// Turns a stream into the chunks of a reply.
struct Encoder {
    stream: Stream,
    has_ended: bool,
    status: Option<StatusReport>,
}

struct StatusReport {
    due_at: Instant,
    told: Option<Inflow>,
}

impl Encoder {
    fn into_body(self) -> Body {
        let chunks = stream::unfold(Box::new(self), async |mut encoder| {
            let chunk = encoder.next_chunk().await?;
            Some((chunk, encoder))
        });
        Body::from_stream(chunks.map(Ok::<_, Infallible>))
    }

    async fn next_chunk(&mut self) -> Option<Bytes> {
        // Set before the loop, since events that a filter leaves out wake the stream without
        // sending anything.
        let keep_alive_at = Instant::now() + KEEP_ALIVE_EVERY;
        loop {
            if let Some(chunk) = self.stream.output.next_chunk() {
                return Some(chunk);
            }
            if self.has_ended {
                return None;
            }
            if self
                .status
                .as_ref()
                .is_some_and(|it| it.due_at <= Instant::now())
            {
                Box::pin(self.write_status()).await;
                continue;
            }
            let keep_alive_at = self.status.as_ref().map_or(keep_alive_at, |it| it.due_at);
            let stop = self.stream.stop();
            if self.stream.reader.is_in_history() {
                let write = Box::pin(self.write_history(keep_alive_at));
                if stop.run_until_cancelled(write).await.is_none() {
                    self.end();
                }
                continue;
            }
            let read = self.stream.read(EVENTS_AT_ONCE, keep_alive_at);
            match stop.run_until_cancelled(read).await {
                Some(Ok(Some(page))) => self.write_page(&page),
                Some(Ok(None)) => self.wait(keep_alive_at).await,
                Some(Err(error)) => {
                    warn_store_failed("reading for a stream", &error);
                    self.end();
                }
                None => self.end(),
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Only when it has changed.
    async fn write_status(&mut self) {
        let Some(status) = &mut self.status else {
            return;
        };
        let inflow = self.stream.inflow().await;
        status.due_at = Instant::now() + supply::LOOK_EVERY;
        if let Some(inflow) = inflow.filter(|it| status.told.replace(*it) != Some(*it)) {
            let data = json!({"live": inflow.is_live(), "trouble": inflow.trouble()});
            self.stream
                .output
                .text(format!("event: status\ndata: {data}\n\n"));
        }
    }

    /// Writes the next events of the history, or says why there are none.
    async fn write_history(&mut self, keep_alive_at: Instant) {
        match self
            .stream
            .read_history(EVENTS_AT_ONCE, keep_alive_at)
            .await
        {
            Ok(events) => {
                for (event, mark) in events {
                    let bookmark = self.stream.bookmark(&mark);
                    write_event(&mut self.stream.output, &event, &bookmark);
                }
            }
            Err(Interruption::Delayed(_)) => sleep(RETRY_HISTORY_AFTER).await,
            Err(Interruption::Failed(reason)) => {
                let data = json!({"error": reason});
                let output = &mut self.stream.output;
                output.text(format!("event: failed\ndata: {data}\n\n"));
                self.end();
            }
        }
        if Instant::now() >= keep_alive_at {
            self.comment("keep-alive");
        }
        tokio::task::consume_budget().await;
    }

    /// An id without data is no event, but the client resumes from it. Scripts see only events.
    fn write_opening(&mut self, wants_hello: bool) {
        let id = self.stream.place();
        let output = &mut self.stream.output;
        output.text(format!("retry: 1000\nid: {id}\n"));
        if wants_hello {
            output.text(format!("event: hello\ndata: {}\n", json!({"id": id})));
        }
        output.text("\n");
    }

    fn write_shortfall(&mut self) {
        let Some(shortfall @ Shortfall::NotCollected { before, gap }) = self.stream.shortfall
        else {
            return;
        };
        let data = json!({"before": before, "gap": gap, "message": shortfall.to_string()});
        let output = &mut self.stream.output;
        output.text(format!("event: shortfall\ndata: {data}\n\n"));
    }

    fn write_page(&mut self, page: &Page) {
        let gap = page.gap.map(|gap| self.stream.period_of(gap));
        let output = &mut self.stream.output;
        if let Some(gap) = gap {
            output.text(format!("event: gap\ndata: {}\n\n", gap.to_json()));
        }
        let mut periods = page.missed.iter().peekable();
        for event in &page.events {
            while let Some(missed) = periods.next_if(|it| it.positions.last < event.position) {
                write_missed(output, missed);
            }
            write_event(output, event, &event.position);
        }
        for missed in periods {
            write_missed(output, missed);
        }
    }

    /// Returns when there may be events, or it has written a comment.
    async fn wait(&mut self, keep_alive_at: Instant) {
        let stop = self.stream.stop();
        tokio::select! {
            () = self.stream.reader.woken() => {}
            () = stop.cancelled() => self.end(),
            () = sleep_until(keep_alive_at) => self.comment("keep-alive"),
        }
    }

    fn end(&mut self) {
        self.has_ended = true;
        let Some(refusal) = self.stream.denial() else {
            return self.comment("reconnect");
        };
        let data = json!({"reason": refusal.to_string()});
        let output = &mut self.stream.output;
        output.text(format!("event: denied\ndata: {data}\n\n"));
    }

    fn comment(&mut self, text: &str) {
        self.stream.output.text(format!(": {text}\n\n"));
    }
}

/// It has an id, so that a client that resumes is not told again.
fn write_missed(output: &mut Output, missed: &Missed) {
    let id = missed.positions.last;
    let data = missed.to_json();
    output.text(format!("id: {id}\nevent: gap\ndata: {data}\n\n"));
}

/// SSE cannot carry a carriage return, nor bytes that are not text. In JSON a line break is only
/// spacing, and anything else is sent in base64.
///
/// The kind of change is a field that EventSource ignores, so that data stays a `message`.
fn write_event(output: &mut Output, event: &Event, id: &impl Display) {
    output.text(format!("id: {id}\n"));
    if event.position.is_in_history() {
        output.text("history: true\n");
    }
    if let Some(change) = event.change {
        output.text(format!("change: {change}\n"));
    }
    if event.is_delete() {
        output.text("event: delete\n");
    }
    let payload = &event.payload;
    if event.is_json() && str::from_utf8(payload).is_ok() {
        let leading_breaks = payload.iter().take_while(|byte| is_line_break(**byte));
        output.text("data: ");
        output.payload(
            payload.slice(leading_breaks.count()..),
            Encoding::DataFields,
        );
    } else {
        let content_type = json!(event.content_type());
        output.text("event: other\ndata: ");
        output.text(format!(
            r#"{{"content_type":{content_type},"data_base64":""#
        ));
        output.payload(payload.clone(), Encoding::Base64 { padding: '=' });
        output.text(r#""}"#);
    }
    output.text("\n\n");
}
