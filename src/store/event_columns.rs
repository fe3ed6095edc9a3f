//! The columns of an event, which the log's tables and the set-aside events have in common.

use bytes::Bytes;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::error::Result;
use super::sql::{Row, Value};
use crate::model::change::Change;
use crate::model::event::{Event, EventId, NewEvent, Origin};

/// All but the position and the topic, in the order of `event_values`.
pub const EVENT_COLUMNS: &str =
    "received_at, id, origin, change, content_type, sender, archive, payload";

pub fn event_values(event: &NewEvent) -> [Value; 8] {
    [
        event.received_at.into(),
        event.id.into(),
        event.origin.as_str().into(),
        event.change.map(Change::as_str).into(),
        event.content_type.as_deref().into(),
        event.sender.as_deref().into(),
        event.archive.into(),
        event.payload.clone().into(),
    ]
}

/// The row needs `position` and `topic` besides the `EVENT_COLUMNS`.
///
/// Every reader of a topic has to pass each of its events, so a damaged id or origin must not fail
/// the read. The payload is what they came for, and it is delivered all the same.
pub fn read_event(row: &Row) -> Result<Event> {
    let id = match row.event_id("id") {
        Ok(id) => id,
        Err(_) => substitute_id(row)?,
    };
    let change: Option<&str> = row.get("change")?;
    let event = NewEvent {
        id,
        topic: row.topic()?,
        received_at: row.time("received_at")?,
        origin: row.word("origin").unwrap_or(Origin::Live),
        change: change.and_then(|word| word.parse().ok()),
        content_type: row.get::<Option<&str>>("content_type")?.map(Into::into),
        sender: row.get::<Option<&str>>("sender")?.map(Into::into),
        archive: row.get("archive")?,
        payload: Bytes::copy_from_slice(row.get("payload")?),
        seen_entity: None,
    };
    Ok(event.committed_at(row.position("position")?))
}

/// The same each time the row is read.
fn substitute_id(row: &Row) -> Result<EventId> {
    let digest = Sha256::new()
        .chain_update(row.position("position")?.0.to_be_bytes())
        .chain_update(row.time("received_at")?.0.to_be_bytes())
        .finalize();
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest[..16]);
    Ok(EventId(Uuid::from_bytes(bytes)))
}
