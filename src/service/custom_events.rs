//! Custom events: defining one, and finding the source behind its URL.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::access::{Grants, Identity, Subscriber};
use super::obstacle::Obstacle;
use super::quotas::{Counted, Quotas, Reservation};
use super::topics::Topics;
use crate::core::Core;
use crate::model::custom::CustomEvent;
use crate::model::subscription::{Options, Terms};
use crate::model::topic::TopicKey;
use crate::settings::Settings;
use crate::store::StoreError;
use crate::view::{Path, rql};
use crate::websub::terms::{UnservedTopic, served_topic};

const MAX_PATHS: usize = 64;
const MAX_PATH_BYTES: usize = 512;
/// Keeps a message from being many times the size of its event.
const MAX_OVERLAP: usize = 3;
const MAX_SENDER_CHARACTERS: usize = 100;

/// A custom event as it is asked for.
pub struct Definition {
    pub source_url: String,
    /// In RQL.
    pub filter: Option<String>,
    pub paths: Vec<String>,
    pub only_on_change: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum DefineError {
    #[error("filter: {problem}")]
    Filter {
        problem: String,
        /// How many characters of the filter come before the error.
        position: usize,
    },
    #[error("attributePaths takes up to {MAX_PATHS} paths of 1 to {MAX_PATH_BYTES} bytes")]
    PathLimits,
    #[error("attributePaths must not take in any one value more than {MAX_OVERLAP} times")]
    PathOverlap,
    #[error("source {0}")]
    UnservedSource(#[from] UnservedTopic),
    #[error("source must not be too long for a topic, nor a custom event itself")]
    UnfitSource,
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
}

/// Where the events behind a topic's URL are in the log.
pub struct ResolvedTopic {
    /// For a custom event, its source.
    pub topic: TopicKey,
    pub custom: Option<Box<CustomEvent>>,
}

impl ResolvedTopic {
    /// Those of a reader that asks for nothing more than the URL says.
    pub(super) fn options(&self) -> Options {
        Options {
            custom: self.custom.clone(),
            ..Options::default()
        }
    }
}

pub struct CustomEvents {
    core: Arc<Core>,
    grants: Arc<Grants>,
    quotas: Arc<Quotas>,
    topics: Arc<Topics>,
}

impl CustomEvents {
    pub(super) fn new(
        core: &Arc<Core>,
        quotas: &Arc<Quotas>,
        topics: &Arc<Topics>,
        grants: &Arc<Grants>,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
            quotas: Arc::clone(quotas),
            topics: Arc::clone(topics),
        }
    }

    /// The same definition always gives the same event.
    pub async fn define(
        &self,
        subscriber: &Subscriber,
        definition: Definition,
    ) -> Result<CustomEvent, DefineError> {
        let settings = &self.core.settings;
        let filter = definition.filter.filter(|text| !text.trim().is_empty());
        if let Some(filter) = &filter
            && let Err(error) = rql::parse(filter)
        {
            return Err(DefineError::Filter {
                problem: error.to_string(),
                position: error.position,
            });
        }
        check_paths(&definition.paths)?;
        let source_url = definition.source_url.trim();
        let source = served_topic(source_url, settings)?;
        let is_custom = settings.custom_root.below(&source).is_some();
        if source_url.len() > settings.limits.topic_size || is_custom {
            return Err(DefineError::UnfitSource);
        }

        let mut event = CustomEvent::new(
            &sender_of(&source, settings),
            &source,
            filter,
            definition.paths,
            definition.only_on_change,
        );
        event.source_url = source_url.to_owned();
        Ok(self.add(subscriber, &source, event).await?)
    }

    /// The source passes what a subscription to it would.
    async fn add(
        &self,
        subscriber: &Subscriber,
        source: &TopicKey,
        mut event: CustomEvent,
    ) -> Result<CustomEvent, Obstacle> {
        let store = &self.core.store;
        let settings = &self.core.settings;
        let linger = settings.limits.custom_event_linger;
        let granted = self.grants.admit(subscriber, source).await?;
        self.check_allowed(source)?;
        let _room = self.reserve_if_new(&event).await?;
        self.topics
            .open(&event.source_url, &granted, linger)
            .await?;
        let stored = store.custom_events().add(&event, source, linger).await?;

        // One source has many spellings. Any other difference is a collision, which MD5 allows to
        // be made.
        let has_same_source = settings.key_of(&stored.source_url).as_ref() == Ok(source);
        event.source_url.clone_from(&stored.source_url);
        if !has_same_source || stored != event {
            let reason = "another custom event has the same MD5 digest";
            return Err(Obstacle::permanent(reason));
        }
        Ok(stored)
    }

    async fn reserve_if_new(&self, event: &CustomEvent) -> Result<Option<Reservation>, Obstacle> {
        let store = &self.core.store;
        if store.custom_events().get(&event.name()).await?.is_some() {
            return Ok(None);
        }
        let limit = self.core.settings.limits.custom_events;
        match self.quotas.reserve(Counted::CustomEvents, limit).await? {
            Some(room) => Ok(Some(room)),
            None => Err(Obstacle::Permanent(format!(
                "the limit of {limit} custom events is reached (HUB_MAX_CUSTOM_EVENTS)"
            ))),
        }
    }

    fn check_allowed(&self, source: &TopicKey) -> Result<(), Obstacle> {
        if let Some(publisher) = self.core.settings.publishers.behind(source)
            && !publisher.custom_events
        {
            return Err(Obstacle::Permanent(format!(
                "the operator allows no custom events for the publisher {}",
                publisher.name
            )));
        }
        Ok(())
    }

    /// The custom event at a URL. Anyone may look, since discovery needs that.
    pub async fn find(&self, url: &str) -> Result<Option<CustomEvent>, StoreError> {
        let store = &self.core.store;
        let Ok(key) = TopicKey::of_url(url) else {
            return Ok(None);
        };
        let Some(name) = self.core.settings.custom_root.below(&key) else {
            return Ok(None);
        };
        let found = store.custom_events().get(name).await?;
        Ok(found.map(|stored| stored.definition))
    }

    /// Where a caller reads a topic, if it may.
    pub(super) async fn resolve_for(
        &self,
        who: &Identity,
        key: &TopicKey,
    ) -> Result<ResolvedTopic, Obstacle> {
        let mut resolved = self.resolve(key).await?;
        resolved.topic = self.grants.admit(who, &resolved.topic).await?;
        Ok(resolved)
    }

    /// Looks behind the key of a custom event, which also keeps that event for a while longer. Any
    /// other key stands for itself.
    async fn resolve(&self, key: &TopicKey) -> Result<ResolvedTopic, Obstacle> {
        let store = &self.core.store;
        let settings = &self.core.settings;
        let Some(name) = settings.custom_root.below(key) else {
            return Ok(ResolvedTopic {
                topic: key.clone(),
                custom: None,
            });
        };
        let linger = settings.limits.custom_event_linger;
        store
            .custom_events()
            .hold(&[name.to_owned()], linger)
            .await?;
        let Some(stored) = store.custom_events().get(name).await? else {
            return Err(Obstacle::permanent(
                "there is no such custom event, or it has ended; request it again at \
                 /api/custom-events",
            ));
        };
        self.check_allowed(&stored.source)?;
        Ok(ResolvedTopic {
            topic: stored.source,
            custom: Some(Box::new(stored.definition)),
        })
    }

    /// Points terms that name a custom event at its source. Their key and their URL stay.
    pub(super) async fn resolve_terms(&self, terms: &mut Terms) -> Result<(), Obstacle> {
        let resolved = self.resolve(&terms.topic).await?;
        terms.topic = resolved.topic;
        terms.options.custom = resolved.custom;
        Ok(())
    }
}

fn check_paths(paths: &[String]) -> Result<(), DefineError> {
    let is_unfit = |path: &String| path.trim().is_empty() || path.len() > MAX_PATH_BYTES;
    if paths.len() > MAX_PATHS || paths.iter().any(is_unfit) {
        return Err(DefineError::PathLimits);
    }
    if Path::overlap(paths) > MAX_OVERLAP {
        return Err(DefineError::PathOverlap);
    }
    Ok(())
}

/// S3I's sender: the source's publisher, or the thing that a hosted topic's first segment names.
fn sender_of(source: &TopicKey, settings: &Settings) -> String {
    let name = match settings.publishers.behind(source) {
        Some(publisher) => publisher.name.clone(),
        None => match source.as_str().split('/').nth(1) {
            None | Some("") => "hub".to_owned(),
            Some(thing) => percent_decode_str(thing).decode_utf8_lossy().into_owned(),
        },
    };
    let mut sender = String::new();
    for character in name.chars().take(MAX_SENDER_CHARACTERS) {
        let is_plain = character.is_alphanumeric() || "-_.:".contains(character);
        sender.push(if is_plain { character } else { '-' });
    }
    sender
}
