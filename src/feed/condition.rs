//! A feed's `when`. It is judged as a custom event's filter is, within the same budgets, and feeds
//! share each event's parse.

use std::collections::HashSet;
use std::sync::Arc;

use uuid::Uuid;

use super::metadata::Metadata;
use crate::core::Core;
use crate::log::ReadLimit;
use crate::model::custom::CustomEvent;
use crate::model::event::{Event, EventId, Page, Position};
use crate::model::reference::attach;
use crate::model::subscription::Options;
use crate::model::topic::TopicKey;
use crate::reading::Reader;

/// Of events with their metadata, which are built only for this.
const BYTES_AT_ONCE: usize = 512 << 10;

pub struct Condition(Reader);

impl Condition {
    pub fn new(core: &Core, source: &TopicKey, when: &str) -> Self {
        let filter = Some(when.to_owned());
        let custom = CustomEvent::new("feed", source, filter, Vec::new(), false);
        let options = Options {
            custom: Some(Box::new(custom)),
            ..Options::default()
        };
        Self(core.reader(source, &options))
    }

    /// The positions of the Observations for which it holds.
    pub async fn holds_for(&self, observations: &[(&Event, &Metadata)]) -> HashSet<Position> {
        let mut passed = HashSet::new();
        let mut rest = observations.iter().peekable();
        while rest.peek().is_some() {
            let mut page = Page::of(Vec::new(), Position::END);
            let mut bytes = 0;
            while bytes < BYTES_AT_ONCE
                && let Some((observation, metadata)) = rest.next()
            {
                let event = with_metadata(observation, metadata);
                bytes += event.as_ref().map_or(0, |event| event.payload.len());
                page.events.extend(event);
            }
            let whole_page = ReadLimit {
                bytes: usize::MAX,
                ..ReadLimit::events(page.events.len())
            };
            let page = self.0.through_view(page, None, whole_page).await;
            passed.extend(page.events.iter().map(|event| event.position));
        }
        passed
    }
}

/// Parses are kept by id, so each version of the metadata makes another.
fn with_metadata(observation: &Event, metadata: &Metadata) -> Option<Arc<Event>> {
    let id = observation.id.0.as_u128() ^ u128::from(metadata.digest.cast_unsigned() | 1);
    let json = attach(&observation.payload, &metadata.member)?;
    let id = EventId(Uuid::from_u128(id));
    Some(Arc::new(observation.reshaped(id, json)))
}
