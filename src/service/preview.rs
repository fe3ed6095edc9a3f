//! An event as an operator's lists show it.

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::change::Change;
use crate::model::event::{Event, Position};
use crate::model::time::Timestamp;

pub(super) const PREVIEW_BYTES: usize = 4096;

#[derive(Serialize, ToSchema)]
pub struct EventRecord {
    pub id: String,
    pub position: Position,
    pub received_at: Timestamp,
    /// Null where it is not known.
    pub change: Option<Change>,
    /// As text, cut after 4,096 bytes.
    pub payload: String,
    pub truncated: bool,
}

impl EventRecord {
    pub fn of(event: &Event) -> Self {
        let shown_bytes = event.payload.len().min(PREVIEW_BYTES);
        Self {
            id: event.id.to_string(),
            position: event.position,
            received_at: event.received_at,
            change: event.change,
            payload: String::from_utf8_lossy(&event.payload[..shown_bytes]).into_owned(),
            truncated: shown_bytes < event.payload.len(),
        }
    }
}
