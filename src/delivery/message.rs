//! The body of a POST, and the headers that describe it.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use uuid::Uuid;

use super::batch::Batch;
use crate::model::change::Change;
use crate::model::event::{Gap, Missed, NewEvent, Origin, Position};
use crate::model::subscription::Pace;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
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

pub struct Message {
    /// The same events always give the same id, and one event gives its own.
    pub id: Uuid,
    pub body: Bytes,
    shape: Shape,
    provenance: Provenance,
}

enum Shape {
    /// One event, as it is.
    Single {
        content_type: HeaderValue,
    },
    Array {
        length: usize,
    },
}

enum Provenance {
    /// From the log, or from the history before it.
    Log {
        last: Position,
        gap: Option<Gap>,
        missed: Option<Missed>,
        change: Option<Change>,
        has_backfill: bool,
        has_unfiltered: bool,
    },
    /// Made up by an operator.
    Test,
}

impl Message {
    pub fn of_batch(batch: &Batch, pace: Pace) -> Self {
        let events = batch.events.iter().map(|event| -> &NewEvent { event });
        let provenance = Provenance::Log {
            last: batch.last(),
            gap: batch.gap,
            missed: batch.missed,
            change: batch.change(),
            has_backfill: events.clone().any(|event| event.origin == Origin::Backfill),
            has_unfiltered: batch.events.iter().any(|event| event.is_unfiltered),
        };
        Self::new(events, pace, provenance)
    }

    pub fn test(event: &NewEvent, pace: Pace) -> Self {
        Self::new(std::iter::once(event), pace, Provenance::Test)
    }

    fn new<'e>(
        events: impl ExactSizeIterator<Item = &'e NewEvent> + Clone,
        pace: Pace,
        provenance: Provenance,
    ) -> Self {
        let ids = events.clone().map(|event| event.id.0.as_u128());
        let id = Uuid::from_u128(ids.fold(0, |all, id| all ^ id));
        let length = events.len();
        // What is not JSON cannot stand in an array, so it goes alone even among batches.
        let single = events.clone().next();
        let single =
            single.filter(|event| length == 1 && (pace.batch_size == 1 || !event.is_json()));
        let (body, shape) = match single {
            Some(event) => {
                let declared = event.content_type.as_ref().and_then(|it| it.parse().ok());
                let content_type = declared.unwrap_or(JSON);
                (event.payload.clone(), Shape::Single { content_type })
            }
            None => (json_array(events), Shape::Array { length }),
        };
        Self {
            id,
            body,
            shape,
            provenance,
        }
    }

    pub fn add_headers(&self, headers: &mut HeaderMap) {
        match &self.shape {
            Shape::Single { content_type } => {
                headers.insert(CONTENT_TYPE, content_type.clone());
            }
            Shape::Array { length } => {
                headers.insert(CONTENT_TYPE, JSON);
                headers.insert(BATCH_SIZE, (*length).into());
            }
        }
        match self.provenance {
            Provenance::Test => {
                headers.insert(TEST, TRUE);
            }
            Provenance::Log {
                last,
                mut gap,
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
                    gap = Some(missed.positions.join(gap.unwrap_or(missed.positions)));
                }
                if let Some(gap) = gap {
                    insert_text(headers, GAP, gap.to_string());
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

fn json_array<'e>(events: impl Iterator<Item = &'e NewEvent> + Clone) -> Bytes {
    let size: usize = events.clone().map(|event| event.payload.len() + 1).sum();
    let mut array = Vec::with_capacity(size + 1);
    for event in events {
        array.push(if array.is_empty() { b'[' } else { b',' });
        array.extend_from_slice(&event.payload);
    }
    array.push(b']');
    array.into()
}
