//! An Observation as a feed's rules see it.

use std::sync::Arc;

use bytes::Bytes;

use super::Metadata;
use super::whereabouts::Place;
use crate::model::change::Change;
use crate::model::event::{Event, NewEvent, Position};
use crate::model::reference::without_stream;
use crate::model::sensorthings::{Entity, EntityId, Stream, Version};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::sensorthings::feed::alarm::Mark;

/// What every feed has to know of an event on the source.
pub struct Observed {
    pub stream: Stream,
    pub id: EntityId,
    /// Its phenomenon time. Without one, when the hub received it.
    pub start: Timestamp,
    pub end: Timestamp,
    pub place: Option<Place>,
    /// A listing from after this time has an answer for the stream.
    pub stream_existed_at: Timestamp,
}

impl Observed {
    pub fn of(entity: &Entity<'_>, stream: Stream, received_at: Timestamp) -> Option<Self> {
        let period = entity.period();
        Some(Self {
            stream,
            id: entity.id()?,
            start: period.map_or(received_at, |it| it.start.into()),
            end: period.map_or(received_at, |it| it.end.into()),
            place: Place::of_observation(entity),
            stream_existed_at: received_at,
        })
    }

    pub fn mark(&self) -> Mark {
        Mark(self.start.0, self.id.clone())
    }
}

#[derive(Clone)]
pub struct Sample {
    pub event: Arc<Event>,
    pub observed: Arc<Observed>,
    pub metadata: Arc<Metadata>,
}

impl Sample {
    /// For one that comes from the publisher's API, and so has no position.
    pub fn read(
        source: &TopicKey,
        json: Bytes,
        stream: &Stream,
        metadata: &Arc<Metadata>,
    ) -> Option<Self> {
        let event = NewEvent::new(source.clone(), json).committed_at(Position::START);
        let entity = Entity::parse(Version::V1_1, &event.payload)?;
        Some(Self {
            observed: Arc::new(Observed::of(&entity, stream.clone(), event.received_at)?),
            event: Arc::new(event),
            metadata: Arc::clone(metadata),
        })
    }

    /// One whose kind of change is unknown may be new.
    pub fn is_new(&self) -> bool {
        self.event.change != Some(Change::Update)
    }

    pub fn is_in_log(&self) -> bool {
        self.event.position != Position::START
    }

    /// No later than its receipt, so that one time in the future does not make all that follow look old.
    pub fn present_time(&self) -> Timestamp {
        self.observed.end.min(self.event.received_at)
    }

    pub fn without_stream(&self) -> String {
        String::from_utf8_lossy(&without_stream(&self.event.payload).unwrap_or_default())
            .into_owned()
    }

    pub fn only_result(&self) -> String {
        let entity = Entity::parse(Version::V1_1, &self.event.payload);
        let result = entity.and_then(|it| it.member("result")).unwrap_or("null");
        format!(r#"{{"result":{result}}}"#)
    }
}
