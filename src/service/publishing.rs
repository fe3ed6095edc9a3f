//! What is pushed to the hub: messages to `/send`, the line protocol's `PUSH`, and pings.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::ToSchema;

use super::access::{Grants, Refusal, Sender};
use crate::cluster::Signal;
use crate::core::Core;
use crate::delivery::RESERVED_PATH;
use crate::log::{AppendError, IdempotencyKey};
use crate::model::event::{NewEvent, Origin, Position};
use crate::model::json;
use crate::model::outcome::Rejection;
use crate::model::received::Received;
use crate::model::topic::{TopicError, TopicKey};
use crate::model::upload::DataFormat;
use crate::publisher::validation::admit;
use crate::store::StoreError;

/// The log waits out an outage of the store, but a client should hear of it.
const COMMIT_WITHIN: Duration = Duration::from_secs(5);
const BOM: &[u8] = "\u{feff}".as_bytes();

/// Any JSON object. Its bytes are published as they are.
#[derive(Deserialize, ToSchema)]
pub struct Message {
    /// A path such as `/db/orders`.
    source: String,
}

#[derive(Serialize, ToSchema)]
pub struct Receipt {
    /// What subscribers get as `Webhook-Id`.
    id: String,
    sequence: Position,
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("the request's body must not be larger than {limit} bytes")]
    TooLarge { limit: usize },
    #[error(transparent)]
    Source(SourceError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the event is rejected: {0}")]
    Rejected(String),
    #[error("the body must be JSON in UTF-8")]
    NotJson,
    #[error("this Idempotency-Key was used with another body")]
    KeyReused,
    /// It may or may not be committed.
    #[error("the hub cannot commit just now; send it again, with the same Idempotency-Key")]
    Unconfirmed,
}

/// Why a message names no topic that it may be published to.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("the body must be a JSON object with a source, in UTF-8 without a BOM")]
    NotAnObject,
    #[error("the body must be a JSON object with a source path: {0}")]
    Missing(serde_json::Error),
    #[error("source {0}")]
    Malformed(TopicError),
    #[error("source must name a path, such as /db/orders")]
    Empty,
    #[error("source must not be longer than {max_bytes} bytes")]
    TooLong { max_bytes: usize },
    #[error("source must not be under {RESERVED_PATH}, where only the hub publishes")]
    Reserved,
}

/// A line client's event.
pub struct Push {
    pub topic: TopicKey,
    pub payload: Bytes,
    /// The client's address.
    pub sender: Arc<str>,
    pub keeping: Keeping,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeping {
    UntilTrimmed,
    Archived,
    /// Archived, and sent to nobody.
    Upload(DataFormat),
}

pub enum PushError {
    Refused(Refusal),
    Rejected(String),
    /// It may or may not be committed.
    Unconfirmed,
}

pub struct Publishing {
    core: Arc<Core>,
    grants: Arc<Grants>,
}

impl Publishing {
    pub(super) fn new(core: &Arc<Core>, grants: &Arc<Grants>) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
        }
    }

    /// Publishes a JSON object to the hosted topic that its `source` names, and returns once it is
    /// committed. A repeat with the same key gets the first receipt.
    pub async fn send(
        &self,
        sender: &Sender,
        body: Received,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Receipt, SendError> {
        let limits = &self.core.settings.limits;
        let Received::Whole(body) = body else {
            let limit = limits.content_size;
            return Err(self.reject(Rejection::TooLarge, SendError::TooLarge { limit }));
        };
        let topic = source_of(&body, limits.topic_size)
            .map_err(|problem| self.reject(Rejection::BadTopic, SendError::Source(problem)))?;
        self.grants.admit_sender(sender, &topic)?;
        let event = admit(&self.core, topic, body.into())
            .await
            .map_err(|rejected| SendError::Rejected(rejected.detail))?;
        if !event.is_json() {
            return Err(self.reject(Rejection::NotJson, SendError::NotJson));
        }

        let key = idempotency_key
            .map(|name| IdempotencyKey::new(&name_for(sender, name), &event.payload));
        match timeout(COMMIT_WITHIN, self.core.log.append_once(event, key)).await {
            Ok(Ok(receipt)) => Ok(Receipt {
                id: receipt.id.to_string(),
                sequence: receipt.position,
            }),
            Ok(Err(AppendError::KeyReused)) => Err(SendError::KeyReused),
            Ok(Err(error @ AppendError::Refused)) => Err(SendError::Rejected(error.to_string())),
            Ok(Err(_)) | Err(_) => Err(SendError::Unconfirmed),
        }
    }

    /// Counts and records a rejection that `admit` has not, under the root of the hosted topics.
    fn reject(&self, reason: Rejection, error: SendError) -> SendError {
        let root = TopicKey::from_stored("/");
        self.core.journal.reject(&root, reason, &error.to_string());
        error
    }

    /// Returns once the event is committed.
    pub async fn push(&self, sender: &Sender, push: Push) -> Result<(), PushError> {
        self.grants
            .admit_sender(sender, &push.topic)
            .map_err(PushError::Refused)?;
        let mut event = match push.keeping {
            Keeping::Upload(format) => self.admit_upload(push.topic, push.payload, format)?,
            Keeping::UntilTrimmed | Keeping::Archived => {
                let admitted = admit(&self.core, push.topic, push.payload.into()).await;
                admitted.map_err(|rejected| PushError::Rejected(rejected.detail))?
            }
        };
        event.sender = Some(push.sender);
        event.archive = push.keeping != Keeping::UntilTrimmed;
        match timeout(COMMIT_WITHIN, self.core.log.append(event)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error @ AppendError::Refused)) => Err(PushError::Rejected(error.to_string())),
            Ok(Err(_)) | Err(_) => Err(PushError::Unconfirmed),
        }
    }

    /// A topic's schema is a promise to its subscribers, who get no upload, so it does not apply.
    fn admit_upload(
        &self,
        topic: TopicKey,
        data: Bytes,
        format: DataFormat,
    ) -> Result<NewEvent, PushError> {
        let limit = self.core.settings.limits.content_size;
        if data.len() > limit {
            let detail = format!("it has more than {limit} bytes (HUB_MAX_CONTENT_SIZE)");
            return Err(PushError::Rejected(detail));
        }
        let mut event = NewEvent::new(topic, data);
        event.origin = Origin::Upload;
        event.content_type = Some(format.content_type().into());
        if format == DataFormat::Json {
            if event.payload.starts_with(BOM) {
                event.payload = event.payload.slice(BOM.len()..);
            }
            let checked = json::check(&event.payload);
            checked.map_err(|problem| PushError::Rejected(format!("it is not JSON: {problem}")))?;
        }
        Ok(event)
    }

    /// Has the topics fetched, where they have a subscriber. Anyone may ping, since the content
    /// comes from the publisher and not from the ping.
    pub async fn ping(&self, topics: &[TopicKey]) -> Result<(), StoreError> {
        self.core.store.pings().add(topics).await?;
        self.core.signals.raise(Signal::Pings);
        Ok(())
    }
}

/// Each key has idempotency keys of its own. No header holds a line break, so none can pass for
/// another key's.
fn name_for(sender: &Sender, name: &[u8]) -> Vec<u8> {
    let owner = sender.key_id().map(|id| format!("{id}\n"));
    [owner.unwrap_or_default().as_bytes(), name].concat()
}

fn source_of(body: &[u8], max_bytes: usize) -> Result<TopicKey, SourceError> {
    // serde would also take an array for a struct.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(SourceError::NotAnObject);
    }
    let message: Message = serde_json::from_slice(body).map_err(SourceError::Missing)?;
    let topic = TopicKey::hosted(message.source.trim()).map_err(SourceError::Malformed)?;
    if topic.as_str() == "/" {
        return Err(SourceError::Empty);
    }
    if topic.as_str().len() > max_bytes {
        return Err(SourceError::TooLong { max_bytes });
    }
    if topic.with_ancestors().any(|path| path == RESERVED_PATH) {
        return Err(SourceError::Reserved);
    }
    Ok(topic)
}
