//! The checks that an event passes on every way in.

use std::sync::Arc;

use bytes::Bytes;

use super::schemas::{self, Findings};
use crate::core::Core;
use crate::model::change::Change;
use crate::model::event::NewEvent;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::json;
use crate::model::outcome::Rejection;
use crate::model::received::Received;
use crate::model::sent::SeenEntity;
use crate::model::topic::TopicKey;
use crate::settings::Content;

/// How much of a payload that is not JSON its incident quotes.
const QUOTED_BYTES: usize = 60;

pub struct Offered {
    pub payload: Received,
    /// As its sender gave it.
    pub content_type: Option<Arc<str>>,
    /// Likewise.
    pub change: Option<Change>,
    pub seen_entity: Option<Box<SeenEntity>>,
}

impl From<Received> for Offered {
    fn from(payload: Received) -> Self {
        Self {
            payload,
            content_type: None,
            change: None,
            seen_entity: None,
        }
    }
}

impl From<Bytes> for Offered {
    fn from(payload: Bytes) -> Self {
        Received::Whole(payload).into()
    }
}

#[derive(Debug)]
pub struct Rejected {
    pub reason: Rejection,
    pub detail: String,
}

/// How far an event's checks get without leaving the runtime.
pub enum Admission {
    Decided(Result<NewEvent, Rejected>),
    /// It has passed all but its schemas, which [`finish`] checks.
    Unfinished(NewEvent),
}

/// A rejection is counted and recorded.
pub async fn admit(core: &Core, topic: TopicKey, offered: Offered) -> Result<NewEvent, Rejected> {
    match begin(core, topic, offered) {
        Admission::Decided(decided) => decided,
        Admission::Unfinished(event) => finish(core, event).await,
    }
}

/// The first half of [`admit`], for a caller that has other events to get on with meanwhile.
pub fn begin(core: &Core, topic: TopicKey, offered: Offered) -> Admission {
    let event = match check(core, &topic, offered) {
        Ok(event) => event,
        Err(rejected) => return Admission::Decided(Err(record(core, &topic, rejected))),
    };
    match schemas::check_briefly(core, &event) {
        Some(findings) => Admission::Decided(conclude(core, event, findings)),
        None => Admission::Unfinished(event),
    }
}

pub async fn finish(core: &Core, event: NewEvent) -> Result<NewEvent, Rejected> {
    let findings = schemas::check(core, &event).await;
    conclude(core, event, findings)
}

fn conclude(core: &Core, event: NewEvent, findings: Findings) -> Result<NewEvent, Rejected> {
    for detail in findings.warnings {
        let warning = format!("let an event through, though {detail}");
        let incident = Incident::new(IncidentKind::Warning, &event.topic, &warning);
        core.journal.record(incident);
    }
    let Some(detail) = findings.rejection else {
        return Ok(event);
    };
    let reason = Rejection::Schema;
    Err(record(core, &event.topic, Rejected { reason, detail }))
}

fn record(core: &Core, topic: &TopicKey, rejected: Rejected) -> Rejected {
    core.journal
        .reject(topic, rejected.reason, &rejected.detail);
    rejected
}

fn check(core: &Core, topic: &TopicKey, offered: Offered) -> Result<NewEvent, Rejected> {
    let publisher = core.settings.publishers.of(topic);
    let max_size = publisher.map_or(core.settings.limits.content_size, |it| it.max_content_size);
    let mut event = NewEvent::new(topic.clone(), check_size(offered.payload, max_size)?);
    event.content_type = offered.content_type;
    event.change = offered.change;
    event.seen_entity = offered.seen_entity;

    if let Err(problem) = json::check(&event.payload) {
        // A hosted topic stores anything. What its webhooks get is decided on the way out.
        if publisher.is_some_and(|publisher| publisher.content == Content::Json) {
            let start = &event.payload[..event.payload.len().min(QUOTED_BYTES)];
            let start = String::from_utf8_lossy(start);
            return Err(Rejected {
                reason: Rejection::NotJson,
                detail: format!("it is not JSON: {problem}; it begins {start:?}"),
            });
        }
        if event.content_type.is_none() {
            event.content_type = Some(text_or_binary(&event.payload).into());
        }
    }
    Ok(event)
}

fn check_size(payload: Received, max_size: usize) -> Result<Bytes, Rejected> {
    let size = match payload {
        Received::Whole(payload) if payload.len() <= max_size => return Ok(payload),
        Received::Whole(payload) => payload.len(),
        Received::TooLarge { size } => size,
    };
    Err(Rejected {
        reason: Rejection::TooLarge,
        detail: format!(
            "it has at least {size} bytes, and the limit is {max_size} (HUB_MAX_CONTENT_SIZE)"
        ),
    })
}

fn text_or_binary(payload: &[u8]) -> &'static str {
    match str::from_utf8(payload) {
        Ok(text) if !text.contains('\0') => "text/plain; charset=utf-8",
        _ => "application/octet-stream",
    }
}
