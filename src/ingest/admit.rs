//! The checks that an event passes on every way in.

use bytes::Bytes;

use crate::core::Core;
use crate::model::event::{Event, check_json};
use crate::model::topic::TopicKey;
use crate::telemetry::metrics::Rejection;

#[derive(Debug)]
pub struct Rejected {
    pub reason: Rejection,
    pub detail: String,
}

/// `payload` is the size instead if it was too large to read. A rejection is counted and recorded.
pub fn admit(core: &Core, topic: TopicKey, payload: Result<Bytes, usize>, max_size: usize) -> Result<Event, Rejected> {
    match check(payload, max_size) {
        Ok(payload) => Ok(Event::new(topic, payload)),
        Err(rejected) => {
            core.journal.reject(&topic, rejected.reason, &rejected.detail);
            Err(rejected)
        }
    }
}

fn check(payload: Result<Bytes, usize>, max_size: usize) -> Result<Bytes, Rejected> {
    let payload = payload.and_then(|payload| if payload.len() > max_size { Err(payload.len()) } else { Ok(payload) });
    let payload = payload.map_err(|size| Rejected {
        reason: Rejection::TooLarge,
        detail: format!("it has {size} bytes, and the limit is {max_size} (HUB_MAX_CONTENT_SIZE)"),
    })?;
    check_json(&payload).map_err(|problem| {
        let start = String::from_utf8_lossy(&payload[..payload.len().min(60)]);
        Rejected { reason: Rejection::NotJson, detail: format!("it is not JSON: {problem}; it begins {start:?}") }
    })?;
    Ok(payload)
}
