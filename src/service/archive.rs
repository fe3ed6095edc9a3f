//! What is stored for analysis: listed and read by pipeline, tag and format, and pruned.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::access::{Administrator, Grants, Inspector};
use super::paging::{Listing, PageRequest};
use crate::core::Core;
pub use crate::log::Pruned;
use crate::log::{ArchiveFilter, ArchivedEvent};
use crate::model::event::{Event, Position};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::model::upload::DataFormat;
use crate::store::StoreError;

/// What is `None` takes any.
pub struct Selection {
    pub pipeline: Option<String>,
    pub tag: Option<String>,
    pub format: Option<DataFormat>,
    /// A hosted one takes in those below it.
    pub topic: Option<TopicKey>,
    pub before: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ArchiveRecord {
    pub position: Position,
    pub id: String,
    pub time: Timestamp,
    pub topic: String,
    /// Null, like `tag`, for a topic that is not one of the line protocol.
    pub pipeline: Option<String>,
    pub tag: Option<String>,
    /// Null for a content type that is none of the formats.
    pub format: Option<DataFormat>,
    pub content_type: String,
    pub bytes: u64,
}

pub struct Archives {
    core: Arc<Core>,
    grants: Arc<Grants>,
}

/// The pipeline and the tag of a topic of the line protocol.
fn address_of(topic: &TopicKey) -> Option<(String, String)> {
    let (pipeline, tag) = topic
        .as_str()
        .strip_prefix("/pipelines/")?
        .split_once('/')?;
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    Some((decode(pipeline), decode(tag)))
}

impl Selection {
    fn has(&self, topic: &TopicKey) -> bool {
        let (pipeline, tag) = address_of(topic).unzip();
        let is_below = |wanted: &TopicKey| topic.with_ancestors().any(|it| it == wanted.as_str());
        (self.pipeline.is_none() || self.pipeline == pipeline)
            && (self.tag.is_none() || self.tag == tag)
            && self.topic.as_ref().is_none_or(is_below)
    }
}

impl Archives {
    pub(super) fn new(core: &Arc<Core>, grants: &Arc<Grants>) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
        }
    }

    /// Oldest first, and only of the topics that the caller is granted.
    pub async fn list(
        &self,
        inspector: &Inspector,
        selection: &Selection,
        page: PageRequest,
    ) -> Result<Listing<ArchiveRecord>, StoreError> {
        let mut filter = self.filter(selection).await?;
        filter
            .topics
            .retain(|topic| self.may_read(inspector, topic));
        let after = Position(page.after.unwrap_or(0));
        let events = self
            .core
            .log
            .archive()
            .list(&filter, after, page.limit + 1)
            .await?;
        let records = events.into_iter().map(|event| self.record(event)).collect();
        Ok(page.cut_by_id(records, |record| record.position.0))
    }

    /// To a caller without the grant, it does not exist.
    pub async fn read(
        &self,
        inspector: &Inspector,
        position: Position,
    ) -> Result<Option<Event>, StoreError> {
        let event = self.core.log.archive().get(position).await?;
        Ok(event.filter(|event| self.may_read(inspector, &event.topic)))
    }

    pub async fn prune(
        &self,
        by: &Administrator,
        selection: &Selection,
    ) -> Result<Pruned, StoreError> {
        let filter = self.filter(selection).await?;
        let pruned = self.core.log.archive().prune(&filter).await?;
        let line = format!("an operator pruned {} archived event(s)", pruned.events);
        self.core.journal.note_of_hub(&by.sign(&line));
        Ok(pruned)
    }

    /// A publisher's topics are for operators, since a key gets those only after discovery.
    fn may_read(&self, inspector: &Inspector, topic: &TopicKey) -> bool {
        let is_operator = inspector.only_of().is_none();
        (is_operator || topic.is_hosted()) && self.grants.shows(inspector.identity(), topic)
    }

    async fn filter(&self, selection: &Selection) -> Result<ArchiveFilter, StoreError> {
        let mut below = selection.topic.clone().filter(TopicKey::is_hosted);
        if selection.pipeline.is_some() || selection.tag.is_some() {
            below = Some(TopicKey::from_stored("/pipelines"));
        }
        let mut topics = self.core.log.archive().topics(below.as_ref()).await?;
        topics.retain(|topic| selection.has(topic));
        Ok(ArchiveFilter {
            topics,
            content_type: selection.format.map(DataFormat::content_type),
            before: selection.before.unwrap_or(Timestamp(i64::MAX)),
        })
    }

    fn record(&self, event: ArchivedEvent) -> ArchiveRecord {
        let (pipeline, tag) = address_of(&event.topic).unzip();
        ArchiveRecord {
            position: event.position,
            id: event.id.to_string(),
            time: event.received_at,
            topic: self.core.settings.url_of(&event.topic),
            pipeline,
            tag,
            format: DataFormat::of(&event.content_type),
            content_type: event.content_type,
            bytes: event.bytes,
        }
    }
}
