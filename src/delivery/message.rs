//! The body of a POST, and the headers that describe it.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use uuid::Uuid;

use super::batch::Batch;
use super::cloudevents::Envelope;
use crate::model::change::Change;
use crate::model::event::{EventId, Missed, NewEvent, Origin, Position};

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const CLOUD_EVENT: HeaderValue = HeaderValue::from_static("application/cloudevents+json");
const CLOUD_EVENTS: HeaderValue = HeaderValue::from_static("application/cloudevents-batch+json");
const TRUE: HeaderValue = HeaderValue::from_static("true");
const UNFILTERED: HeaderName = HeaderName::from_static("x-hub-unfiltered");
const BACKFILL: HeaderName = HeaderName::from_static("x-hub-backfill");
const BATCH_SIZE: HeaderName = HeaderName::from_static("x-hub-batch-size");
const CHANGE: HeaderName = HeaderName::from_static("x-hub-change");
const GAP: HeaderName = HeaderName::from_static("x-hub-gap");
const HISTORY: HeaderName = HeaderName::from_static("x-hub-history");
const MISSED: HeaderName = HeaderName::from_static("x-hub-missed");
const SEQUENCE: HeaderName = HeaderName::from_static("x-hub-sequence");
const TEST: HeaderName = HeaderName::from_static("x-hub-test");

/// How a subscription's events become a body.
pub struct Packing {
    /// Above one, every body is an array.
    pub batch_size: usize,
    /// For a subscription that asked for CloudEvents.
    pub envelope: Option<Envelope>,
}

impl Packing {
    /// Whether a body is a copy of its events, and not the log's own bytes.
    pub fn copies(&self) -> bool {
        self.batch_size > 1 || self.envelope.is_some()
    }
}

pub struct Message {
    /// The same events always give the same id, and one event gives its own.
    pub id: Uuid,
    pub body: Bytes,
    content_type: HeaderValue,
    /// If the body is an array of events.
    array_length: Option<usize>,
    provenance: Provenance,
}

enum Provenance {
    /// From the log, or from the history before it.
    Log {
        last: Position,
        missed: Option<Missed>,
        change: Option<Change>,
        has_backfill: bool,
        has_unfiltered: bool,
    },
    /// Made up by an operator.
    Test,
}

impl Message {
    /// `gap` is the batch's, with its period.
    pub fn of_batch(batch: &Batch, gap: Option<Missed>, packing: &Packing) -> Self {
        let events = batch.events.iter().map(|event| -> &NewEvent { event });
        let provenance = Provenance::Log {
            last: batch.last(),
            missed: gap.into_iter().chain(batch.missed).reduce(Missed::join),
            change: batch.change(),
            has_backfill: events.clone().any(|event| event.origin == Origin::Backfill),
            has_unfiltered: batch.events.iter().any(|event| event.is_unfiltered),
        };
        Self::new(events, packing, provenance)
    }

    pub fn test(event: &NewEvent, packing: &Packing) -> Self {
        Self::new(std::iter::once(event), packing, Provenance::Test)
    }

    fn new<'e>(
        events: impl ExactSizeIterator<Item = &'e NewEvent> + Clone,
        packing: &Packing,
        provenance: Provenance,
    ) -> Self {
        let id = EventId::of_batch(events.clone().map(|event| event.id)).0;
        let length = events.len();
        let only = events.clone().next().filter(|_| length == 1);
        let is_unbatched = packing.batch_size == 1;
        let (body, content_type, array_length) = match (&packing.envelope, only) {
            (Some(envelope), Some(event)) if is_unbatched => {
                (envelope.wrap(event), CLOUD_EVENT, None)
            }
            (Some(envelope), _) => {
                let wrapped: Vec<Bytes> = events.map(|event| envelope.wrap(event)).collect();
                (json_array(wrapped.iter()), CLOUD_EVENTS, Some(length))
            }
            // What is not JSON cannot stand in an array, so it goes alone even among batches.
            (None, Some(event)) if is_unbatched || !event.is_json() => {
                let declared = event.content_type.as_ref().and_then(|it| it.parse().ok());
                (event.payload.clone(), declared.unwrap_or(JSON), None)
            }
            (None, _) => {
                let payloads = events.map(|event| &event.payload);
                (json_array(payloads), JSON, Some(length))
            }
        };
        Self {
            id,
            body,
            content_type,
            array_length,
            provenance,
        }
    }

    pub fn add_headers(&self, headers: &mut HeaderMap) {
        headers.insert(CONTENT_TYPE, self.content_type.clone());
        if let Some(length) = self.array_length {
            headers.insert(BATCH_SIZE, length.into());
        }
        match self.provenance {
            Provenance::Test => {
                headers.insert(TEST, TRUE);
            }
            Provenance::Log {
                last,
                missed,
                change,
                has_backfill,
                has_unfiltered,
            } => {
                if last.is_in_history() {
                    headers.insert(HISTORY, TRUE);
                } else {
                    headers.insert(SEQUENCE, last.0.into());
                }
                if let Some(missed) = missed {
                    insert_text(headers, MISSED, missed.period());
                    insert_text(headers, GAP, missed.positions.to_string());
                }
                if let Some(change) = change {
                    headers.insert(CHANGE, HeaderValue::from_static(change.as_str()));
                }
                if has_backfill {
                    headers.insert(BACKFILL, TRUE);
                }
                if has_unfiltered {
                    headers.insert(UNFILTERED, TRUE);
                }
            }
        }
    }
}

/// Takes the text over without copying it. It must be fit for a header.
pub fn insert_text(headers: &mut HeaderMap, name: HeaderName, text: impl Into<Bytes>) {
    if let Ok(value) = HeaderValue::from_maybe_shared(text.into()) {
        headers.insert(name, value);
    }
}

pub fn json_array<'e>(items: impl Iterator<Item = &'e Bytes> + Clone) -> Bytes {
    let size: usize = items.clone().map(|item| item.len() + 1).sum();
    let mut array = Vec::with_capacity(size + 2);
    array.push(b'[');
    for item in items {
        if array.len() > 1 {
            array.push(b',');
        }
        array.extend_from_slice(item);
    }
    array.push(b']');
    array.into()
}
