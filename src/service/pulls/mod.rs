//! Pulls: subscriptions without a callback, whose subscribers fetch the events.

mod reading;

use std::sync::Arc;

pub use reading::{Read, ReadFrom, Waiting};

use super::access::{Grants, Refusal, Subscriber};
use super::custom_events::CustomEvents;
use super::obstacle::Obstacle;
use super::quotas::Quotas;
use super::streams::{StreamError, Streams};
use super::subscriptions::{SubscriptionError, ask_for_resync};
use super::topics::Topics;
use crate::core::Core;
use crate::model::callback::Callback;
use crate::model::change::Changes;
use crate::model::credentials::{Credentials, random_token};
use crate::model::event::{Position, Since};
use crate::model::history::Wanted;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::key::Admission;
use crate::model::shortfall::Shortfall;
use crate::model::subscription::{
    Beginning, Options, Subscription, SubscriptionId, SubscriptionKey, Terms,
};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::history::{self, Scope};
use crate::store::StoreError;

/// For as long as it may take to begin a history. After that the pull names its topic.
const HOLD_TOPIC_FOR: std::time::Duration = std::time::Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    #[error("there is no such pull: it was deleted, lost its access, or went unread for too long")]
    NotFound,
    #[error("send the key or the token that this pull was made with, as `Authorization: Bearer …`")]
    NoProof,
    #[error("offset is not one that this hub has given for this pull")]
    ForeignOffset,
    #[error("this pull is paused, and keeps its events until it is resumed")]
    Paused,
    #[error("this pull has ended: {0}")]
    Ended(String),
    #[error(transparent)]
    Stream(#[from] StreamError),
    #[error(transparent)]
    Subscription(#[from] SubscriptionError),
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct NewPull {
    pub topic_url: String,
    pub topic: TopicKey,
    pub start: Start,
    pub changes: Changes,
}

#[derive(Clone, Copy)]
pub enum Start {
    Head,
    Since(Since),
    History(Wanted),
}

pub struct Created {
    pub id: SubscriptionId,
    /// The secret part of its URL.
    pub token: String,
    pub shortfall: Option<Shortfall>,
}

pub struct Pulls {
    pub(super) core: Arc<Core>,
    pub(super) grants: Arc<Grants>,
    pub(super) quotas: Arc<Quotas>,
    pub(super) topics: Arc<Topics>,
    pub(super) custom_events: Arc<CustomEvents>,
    pub(super) streams: Arc<Streams>,
}

impl Pulls {
    /// It passes all that a subscription does, but for the challenge.
    pub async fn create(
        &self,
        subscriber: &Subscriber,
        new: NewPull,
    ) -> Result<Created, PullError> {
        let core = &self.core;
        let source = self
            .custom_events
            .resolve_for(subscriber, &new.topic)
            .await?;
        if let Start::History(wanted) = new.start {
            Scope::check(core, &source.topic, wanted).map_err(StreamError::from)?;
            let admitted = self.grants.admit_history(subscriber, &source.topic, wanted);
            admitted.map_err(Obstacle::from)?;
        }
        let token = random_token();
        let terms = Terms {
            key: SubscriptionKey::of_pull(&token),
            topic_url: new.topic_url,
            options: Options {
                changes: new.changes,
                is_pull: true,
                ..source.options()
            },
            topic: source.topic,
            callback: Callback::none(),
            credentials: Credentials::default(),
            admission: subscriber.admission(&core.settings),
        };
        let _room = self.quotas.reserve_for_subscription(&terms).await?;
        let head_when_asked = core.log.seen_head();
        let source_url = terms.options.source_url(&terms.topic_url);
        self.topics
            .open(source_url, &terms.topic, HOLD_TOPIC_FOR)
            .await?;
        let beginning = self
            .beginning(&terms.topic, new.start, head_when_asked)
            .await?;
        let expires_at = Timestamp::now().plus(core.settings.retention.age);
        let id = core
            .store
            .subscriptions()
            .add_pull(&terms, &beginning, expires_at)
            .await?;

        let record = |kind, detail: &str| {
            core.journal
                .record(Incident::new(kind, &terms.topic, detail).about(id))
        };
        record(IncidentKind::History, "made as a pull");
        if let Some(shortfall @ Shortfall::NotCollected { .. }) = beginning.shortfall {
            record(IncidentKind::Gap, &shortfall.to_string());
        }
        Ok(Created {
            id,
            token,
            shortfall: beginning.shortfall,
        })
    }

    async fn beginning(
        &self,
        topic: &TopicKey,
        start: Start,
        head_when_asked: Position,
    ) -> Result<Beginning, Obstacle> {
        let core = &self.core;
        let mut beginning = Beginning::after(core.log.head().await?);
        match start {
            Start::Head => {
                beginning.cursor = core.first_cursor(topic, head_when_asked, beginning.cursor)
            }
            Start::Since(since) => {
                beginning.cursor = core.log.cursor_at(Some(since)).await?;
                beginning.shortfall =
                    history::shortfall(core, topic, since, beginning.cursor).await?;
            }
            Start::History(wanted) => {
                beginning.history =
                    Some(history::begin(core, topic, wanted, beginning.cursor).await?);
            }
        }
        Ok(beginning)
    }

    pub async fn delete(&self, subscriber: &Subscriber, token: &str) -> Result<(), PullError> {
        let pull = self.load(subscriber, token).await?;
        self.core.deny(&pull, "its subscriber deleted it").await?;
        Ok(())
    }

    pub async fn resync(&self, subscriber: &Subscriber, token: &str) -> Result<(), PullError> {
        let pull = self.load(subscriber, token).await?;
        ask_for_resync(&self.core, &pull).await?;
        self.core
            .journal
            .note_history(&pull, "its subscriber asked for a resync");
        Ok(())
    }

    /// A URL ends up in logs, so it stands in for no key.
    async fn load(&self, subscriber: &Subscriber, token: &str) -> Result<Subscription, PullError> {
        let settings = &self.core.settings;
        let pull = self
            .core
            .store
            .subscriptions()
            .pull(SubscriptionKey::of_pull(token))
            .await?;
        let pull = pull
            .filter(|it| !it.expired(Timestamp::now()))
            .ok_or(PullError::NotFound)?;
        match (subscriber.admission(settings), pull.terms.admission) {
            (_, Admission::Stranger) => Ok(pull),
            (asking, own) if asking.may_act_on(own, settings.token_mark()) => Ok(pull),
            (Admission::Stranger, _) => Err(PullError::NoProof),
            _ => Err(Obstacle::from(Refusal::OthersPull).into()),
        }
    }
}

/// Ends the pulls that have gone unread for as long as the log's age limit.
pub(super) async fn end_unread(core: &Core) -> Result<(), StoreError> {
    for pull in core.store.subscriptions().expired_pulls().await? {
        core.deny(&pull, "it was not read for as long as the log keeps events")
            .await?;
    }
    Ok(())
}
