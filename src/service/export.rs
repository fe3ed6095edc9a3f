//! A topic's stored events in a range, the archived ones included.

use std::sync::Arc;
use std::time::Duration;

use super::access::Observer;
use super::custom_events::{CustomEvents, ResolvedTopic};
use super::obstacle::Obstacle;
use super::output::Output;
use super::reader::EventReader;
use crate::core::Core;
use crate::log::{Selector, Span};
use crate::model::change::Changes;
use crate::model::event::{Event, Gap, Position, Since};
use crate::model::key::Key;
use crate::model::shortfall::Shortfall;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::history::not_collected;
use crate::store::StoreError;
use crate::websub::terms::{UnservedTopic, served_topic};

/// Times rise with positions only roughly, so an export reads this far past a time, and checks each
/// event.
const MAX_DISORDER: Duration = Duration::from_secs(3600);
const EVENTS_AT_ONCE: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("topic {0}")]
    UnservedTopic(#[from] UnservedTopic),
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why an export that has begun cannot be finished.
#[derive(Debug, thiserror::Error)]
pub enum BrokenOff {
    #[error("retention overtook the export")]
    Overtaken,
    #[error("its key was changed, or has ended")]
    KeyChanged,
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone, Copy)]
pub struct Range {
    /// After this position, or from this time.
    pub since: Option<Since>,
    /// Up to and including this position, or before this time.
    pub until: Option<Since>,
}

pub struct Exports {
    core: Arc<Core>,
    custom_events: Arc<CustomEvents>,
}

impl Exports {
    pub(super) fn new(core: &Arc<Core>, custom_events: &Arc<CustomEvents>) -> Self {
        Self {
            core: Arc::clone(core),
            custom_events: Arc::clone(custom_events),
        }
    }

    /// What an export of this URL would read.
    pub async fn source(
        &self,
        observer: &Observer,
        url: &str,
    ) -> Result<ResolvedTopic, ExportError> {
        let topic = self.exportable_topic(url).await?;
        Ok(self.custom_events.resolve_for(observer, &topic).await?)
    }

    /// Stored events outlast their publisher's settings. Any other URL under no root is a mistake,
    /// not an empty topic.
    async fn exportable_topic(&self, url: &str) -> Result<TopicKey, ExportError> {
        let settings = &self.core.settings;
        let unserved = match served_topic(url, settings) {
            Ok(topic) => return Ok(topic),
            Err(unserved) => unserved,
        };
        if let Ok(topic) = settings.key_of(url) {
            let selector = Selector::of(&topic);
            let whole_log = Span::after(Position::START);
            if self.core.log.count(&selector, whole_log, 1).await? > 0 {
                return Ok(topic);
            }
        }
        Err(unserved.into())
    }

    pub async fn start(
        &self,
        observer: &Observer,
        source: &ResolvedTopic,
        range: Range,
        changes: Changes,
    ) -> Result<Export, StoreError> {
        let log = &self.core.log;
        let since = range.since.unwrap_or(Since::Position(Position::START));
        let cursor = log.cursor_at(Some(since)).await?;
        let read_until = match range.until {
            Some(Since::Time(time)) => Some(Since::Time(time.plus(MAX_DISORDER))),
            position_or_none => position_or_none,
        };
        let end = log.cursor_at(read_until).await?;
        log.wait_for(end).await;
        Ok(Export {
            gap: log.lost_after(&Selector::of(&source.topic), cursor).await?,
            collected: self.collected(&source.topic, range.since, cursor).await?,
            core: Arc::clone(&self.core),
            key: observer.key().cloned(),
            reader: EventReader::new(&self.core, source, cursor)
                .picking(changes)
                .with_uploads(),
            output: Output::new(&self.core.memory),
            range,
            end,
        })
    }

    /// `cursor` is the position that `since` leads to.
    async fn collected(
        &self,
        topic: &TopicKey,
        since: Option<Since>,
        cursor: Position,
    ) -> Result<Collected, StoreError> {
        if !topic.is_hosted() && self.core.store.topics().get(topic).await?.is_none() {
            return Ok(Collected::NotNow);
        }
        let Some(since) = since else {
            return Ok(Collected::AsAsked);
        };
        Ok(
            match not_collected(&self.core, topic, since, cursor).await? {
                Some(Shortfall::NotCollected { before, .. }) => Collected::Since(before),
                _ => Collected::AsAsked,
            },
        )
    }
}

/// The hub stores a publisher's topic only while it has a reader.
pub enum Collected {
    AsAsked,
    /// Without a break, and that is later than the range begins.
    Since(Timestamp),
    NotNow,
}

pub struct Export {
    /// What retention or a restore had taken when the export began.
    pub gap: Option<Gap>,
    pub collected: Collected,
    pub output: Output,
    core: Arc<Core>,
    /// As it was when the export was allowed.
    key: Option<Arc<Key>>,
    reader: EventReader,
    range: Range,
    /// No later than the head when it began, so that it ends however fast events come.
    end: Position,
}

impl Export {
    /// The next events in log order, of which there may be none. `None` at the end.
    pub async fn next_events(&mut self) -> Result<Option<Vec<Arc<Event>>>, BrokenOff> {
        if self.reader.cursor() >= self.end {
            return Ok(None);
        }
        if let Some(key) = &self.key
            && (self.core.keys.table().get(key.id) != Some(key) || key.is_expired(Timestamp::now()))
        {
            return Err(BrokenOff::KeyChanged);
        }
        let Some(page) = self.reader.read(EVENTS_AT_ONCE).await? else {
            return Ok(None);
        };
        // The client was told only of the gap at the start, so a further one must not pass.
        if let Some(gap) = page.gap
            && self.gap.is_none_or(|told| gap.last > told.last)
        {
            tracing::warn!(
                "an export was broken off, because retention overtook it at positions {gap}"
            );
            return Err(BrokenOff::Overtaken);
        }
        let mut events = page.events;
        events.retain(|event| self.is_in_range(event));
        Ok(Some(events))
    }

    fn is_in_range(&self, event: &Event) -> bool {
        let time = event.received_at;
        let is_early = matches!(self.range.since, Some(Since::Time(since)) if time < since);
        let is_late = matches!(self.range.until, Some(Since::Time(until)) if time >= until);
        event.position <= self.end && !is_early && !is_late
    }
}
