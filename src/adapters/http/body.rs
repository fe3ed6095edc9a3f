//! Reads a request's body within a size, a time and the node's memory budget.

use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use super::problem::{Problem, Reply};
use crate::memory::{Charge, SMALL};
use crate::model::received::Received;
use crate::service::Services;
use crate::websub::form::Form;

/// This much more of an oversized body is read and dropped, so that its sender sees the 413 and not
/// a reset.
const MAX_DISCARDED: usize = 8 << 20;
const FORM_TYPE: &str = "application/x-www-form-urlencoded";

pub struct ReadBody {
    pub received: Received,
    /// To be kept for as long as the bytes are.
    pub _charge: Option<Charge>,
}

/// A large body is charged in full before it is read on, since readers that each held a part and
/// waited for room for the rest would wait for ever. Its first bytes come before that, so that a
/// mere header claims nothing.
pub async fn read_bytes(mut body: Body, max_bytes: usize, services: &Services) -> Reply<ReadBody> {
    let mut deadline = Instant::now() + services.settings().limits.request_timeout;
    let most_bytes = match body.size_hint().exact() {
        Some(length) => length.min(max_bytes as u64) as usize,
        None => max_bytes,
    };
    let mut kept = BytesMut::new();
    let mut charge = None;
    let mut size = 0;
    while size <= max_bytes + MAX_DISCARDED
        && let Some(data) = next_data(&mut body, deadline).await?
    {
        size += data.len();
        if size > max_bytes {
            continue;
        }
        if size > SMALL && charge.is_none() {
            let waiting_since = Instant::now();
            charge = Some(charge_when_room(most_bytes, services).await?);
            // The wait is not the client's fault.
            deadline += waiting_since.elapsed();
        }
        kept.extend_from_slice(&data);
    }
    let received = if size > max_bytes {
        Received::TooLarge { size }
    } else {
        Received::Whole(kept.freeze())
    };
    Ok(ReadBody {
        received,
        _charge: charge,
    })
}

async fn next_data(body: &mut Body, deadline: Instant) -> Reply<Option<Bytes>> {
    match timeout_at(deadline, body.frame()).await {
        Ok(None) => Ok(None),
        Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
        Ok(Some(Err(_))) => Err(Problem::bad("the request's body is cut off")),
        Err(_) => Err(Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            "the request's body did not arrive in time",
        )),
    }
}

async fn charge_when_room(bytes: usize, services: &Services) -> Reply<Charge> {
    let memory = services.memory();
    let time_limit = services.settings().limits.stall_timeout();
    let Ok(_turn) = timeout(time_limit, memory.room()).await else {
        let text = "the hub has no memory to spare for a body of this size";
        return Err(Problem::unavailable(text));
    };
    Ok(memory.charge(bytes))
}

/// Whatever its Content-Type, since `curl -d` sends the wrong one.
pub async fn read_json<T: DeserializeOwned>(
    body: Body,
    max_bytes: usize,
    services: &Services,
) -> Reply<T> {
    let read = read_bytes(body, max_bytes, services).await?;
    parse_json(&require_whole(read.received, max_bytes)?)
}

/// No body stands for the default.
pub async fn read_optional_json<T: DeserializeOwned + Default>(
    body: Body,
    max_bytes: usize,
    services: &Services,
) -> Reply<T> {
    let read = read_bytes(body, max_bytes, services).await?;
    let bytes = require_whole(read.received, max_bytes)?;
    if bytes.is_empty() {
        return Ok(T::default());
    }
    parse_json(&bytes)
}

fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Reply<T> {
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(json)
        .map_err(|error| Problem::bad(format!("the request's JSON is not valid: {error}")))
}

pub async fn read_form(headers: &HeaderMap, body: Body, services: &Services) -> Reply<Form> {
    Ok(Form::parse(
        &read_form_bytes(headers, body, services).await?,
    ))
}

pub async fn read_form_bytes(headers: &HeaderMap, body: Body, services: &Services) -> Reply<Bytes> {
    let limits = &services.settings().limits;
    let read = read_bytes(body, limits.request_size, services).await?;
    if !media_type(headers).eq_ignore_ascii_case(FORM_TYPE) {
        let text = format!("Content-Type must be {FORM_TYPE}");
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, text));
    }
    require_whole(read.received, limits.request_size)
}

fn require_whole(received: Received, max_bytes: usize) -> Reply<Bytes> {
    match received {
        Received::Whole(bytes) => Ok(bytes),
        Received::TooLarge { .. } => Err(Problem::too_large(format!(
            "the request's body must not be larger than {max_bytes} bytes"
        ))),
    }
}

/// The Content-Type without its parameters, or empty.
fn media_type(headers: &HeaderMap) -> &str {
    let value = headers.get(CONTENT_TYPE);
    let text = value.and_then(|value| value.to_str().ok()).unwrap_or("");
    text.split(';').next().unwrap_or("").trim()
}
