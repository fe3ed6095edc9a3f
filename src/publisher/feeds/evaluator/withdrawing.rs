//! Takes an Observation that is deleted or corrected out of what the feed's rules remember.
//!
//! An alarm that a retracted Observation had raised would otherwise swallow the next real crossing.

use std::collections::HashMap;

use super::Evaluator;
use crate::model::event::{Event, Position};
use crate::model::sensorthings::{Entity, EntityId, Stream};
use crate::store::retry_transient;

/// The rules know an Observation by its position. These have been looked up for one page, so that a
/// run of deletes reads each once.
pub(super) type Ids = HashMap<Position, Option<EntityId>>;

impl Evaluator {
    pub(super) async fn withdraw(&mut self, stream: &Stream, event: &Event, ids: &mut Ids) {
        let remembered = self.rules.remembered(stream);
        if remembered.is_empty() {
            return;
        }
        let version = self.directory.layout.version;
        let id_of = |event: &Event| Entity::parse(version, &event.payload)?.id();
        let mut unknown = remembered.clone();
        unknown.retain(|position| !ids.contains_key(position));
        let read = || self.directory.core.log.search().at(&unknown);
        let found = retry_transient("reading a feed's Observations", read).await;
        ids.extend(unknown.iter().map(|position| (*position, None)));
        ids.extend(found.iter().map(|event| (event.position, id_of(event))));

        let id = id_of(event);
        for position in remembered {
            if id.is_some() && ids[&position] == id {
                self.rules.withdraw(stream, position);
            }
        }
    }
}
