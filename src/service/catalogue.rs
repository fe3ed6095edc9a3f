//! Named events, and keeping typed subscribers in agreement with their schemas.
//!
//! A typed subscriber has said with `hub.accepts` what it can store, and must never get an event
//! beyond that. So the two are compared when either changes: at verification, and here.

use std::sync::Arc;

use serde_json::Value;

use super::access::{Administrator, Grants, Identity};
use super::obstacle::Obstacle;
use crate::catalogue::{Entries, Entry, governing};
use crate::cluster::Signal;
use crate::core::Core;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::subscription::{Options, Subscription, Terms};
use crate::model::topic::TopicKey;
use crate::store::StoreError;
pub use crate::store::catalogue::NamedEvent;
use crate::view::compute::Compute;
use crate::view::typing::{accepts, service};
use crate::websub::terms::{UnservedTopic, served_topic};

/// A named event as an operator declares it.
pub struct Draft {
    pub topic_url: String,
    pub description: String,
    pub schema: Value,
    pub warn_only: bool,
    /// The schema describes the `content` of an S3I `eventMessage`.
    pub for_content: bool,
}

/// What to do if typed subscribers could not accept a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    RefuseChange,
    DenySubscribers,
}

#[derive(Debug, thiserror::Error)]
pub enum CatalogueError {
    #[error("topic {0}")]
    UnservedTopic(#[from] UnservedTopic),
    #[error("topic must not be a custom event; give its source the schema")]
    CustomEvent,
    #[error("a feed has no schema of its own")]
    Feed,
    #[error("two of the events are the same topic, {topic_url}")]
    SameTopic { topic_url: String },
    #[error("the schema for {topic_url} is not valid: {problem}")]
    Schema { topic_url: String, problem: String },
    #[error("the catalogue has no such topic")]
    NotFound,
    /// It has a line for each subscriber in the way.
    #[error(
        "typed subscribers could not accept this change, which \"force\": true would deny them \
         for:\n{}",
        .0.join("\n")
    )]
    Conflict(Vec<String>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why a subscriber cannot store what its topic may carry.
#[derive(Debug, thiserror::Error)]
enum Mismatch {
    #[error("hub.accepts is not valid: {0}")]
    BadService(String),
    #[error("the topic has no enforced type, so hub.accepts cannot be checked")]
    NoType,
    #[error("the service in hub.accepts cannot store this stream: {0}")]
    CannotStore(String),
}

struct Conflict {
    subscription: Subscription,
    mismatch: Mismatch,
}

impl Conflict {
    fn describe(&self) -> String {
        let Subscription { id, terms, .. } = &self.subscription;
        format!("subscription {id} ({}): {}", terms.callback, self.mismatch)
    }
}

pub struct NamedEvents {
    core: Arc<Core>,
    grants: Arc<Grants>,
}

impl NamedEvents {
    pub(super) fn new(core: &Arc<Core>, grants: &Arc<Grants>) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
        }
    }

    /// Those that are about topics which the caller may read.
    pub async fn list(&self, who: &Identity) -> Vec<NamedEvent> {
        let mut events = Vec::new();
        for entry in self.core.catalogue.entries().values() {
            if self.grants.admit(who, &entry.event.topic).await.is_ok() {
                events.push(entry.event.clone());
            }
        }
        events
    }

    /// Declares or replaces all of them or none, and returns them with their versions.
    pub async fn declare(
        &self,
        by: &Administrator,
        drafts: Vec<Draft>,
        on_conflict: OnConflict,
    ) -> Result<Vec<NamedEvent>, CatalogueError> {
        let mut events = Vec::new();
        for draft in drafts {
            events.push(self.check_draft(draft)?);
        }
        events.sort_by(|one, other| one.topic.cmp(&other.topic));
        for pair in events.windows(2) {
            if pair[0].topic == pair[1].topic {
                let topic_url = pair[0].topic_url.clone();
                return Err(CatalogueError::SameTopic { topic_url });
            }
        }

        let mut proposed = Arc::unwrap_or_clone(self.latest().await?);
        for event in &mut events {
            if let Some(old) = proposed.get(&event.topic) {
                event.version = old.event.version;
                if old.event.schema != event.schema {
                    event.version += 1;
                }
            }
            proposed.insert(event.topic.clone(), Arc::new(self.compile(event).await?));
        }
        self.commit(&Arc::new(proposed), &events, &[], on_conflict)
            .await?;
        for event in &events {
            self.note_history(by, &event.topic, "an operator declared its schema");
        }
        Ok(events)
    }

    /// Takes a topic out of the catalogue, so that its events are not checked.
    pub async fn withdraw(
        &self,
        by: &Administrator,
        topic: TopicKey,
        on_conflict: OnConflict,
    ) -> Result<(), CatalogueError> {
        let mut proposed = Arc::unwrap_or_clone(self.latest().await?);
        if proposed.remove(&topic).is_none() {
            return Err(CatalogueError::NotFound);
        }
        self.commit(
            &Arc::new(proposed),
            &[],
            std::slice::from_ref(&topic),
            on_conflict,
        )
        .await?;
        self.note_history(by, &topic, "an operator withdrew its schema");
        Ok(())
    }

    fn note_history(&self, by: &Administrator, topic: &TopicKey, line: &str) {
        let incident = Incident::new(IncidentKind::History, topic, &by.sign(line));
        self.core.journal.record(incident);
    }

    fn check_draft(&self, draft: Draft) -> Result<NamedEvent, CatalogueError> {
        let settings = &self.core.settings;
        let topic = served_topic(&draft.topic_url, settings)?;
        if settings.custom_root.below(&topic).is_some() {
            return Err(CatalogueError::CustomEvent);
        }
        if topic.is_feed() {
            return Err(CatalogueError::Feed);
        }
        Ok(NamedEvent {
            topic,
            topic_url: draft.topic_url,
            description: draft.description,
            schema: draft.schema,
            version: 1,
            warn_only: draft.warn_only,
            for_content: draft.for_content,
        })
    }

    /// `proposed` is the catalogue as it would be after the change.
    async fn commit(
        &self,
        proposed: &Arc<Entries>,
        written: &[NamedEvent],
        removed: &[TopicKey],
        on_conflict: OnConflict,
    ) -> Result<(), CatalogueError> {
        let store = &self.core.store;
        let conflicts = self.conflicts(proposed).await?;
        if !conflicts.is_empty() && on_conflict == OnConflict::RefuseChange {
            let lines = conflicts.iter().map(Conflict::describe).collect();
            return Err(CatalogueError::Conflict(lines));
        }
        // First, so that none of them gets an event of the new type.
        self.deny(&conflicts).await?;
        store.catalogue().change(written, removed).await?;
        self.core.signals.raise_elsewhere(Signal::Catalogue);
        // Again, for a subscriber that was verified meanwhile.
        Ok(self.deny_mismatched().await?)
    }

    /// Whether a subscriber with these terms can store everything that its topic may carry.
    pub(super) async fn check_type(&self, terms: &Terms) -> Result<(), Obstacle> {
        if terms.options.accepts.is_none() {
            return Ok(());
        }
        let entries = self.latest().await?;
        self.compare(terms, &entries)
            .await
            .map_err(Obstacle::permanent)
    }

    /// Denies every typed subscriber that does not fit the stored catalogue.
    pub(super) async fn deny_mismatched(&self) -> Result<(), StoreError> {
        let entries = self.latest().await?;
        let conflicts = self.conflicts(&entries).await?;
        self.deny(&conflicts).await
    }

    async fn compile(&self, event: &NamedEvent) -> Result<Entry, CatalogueError> {
        let entry = self.core.catalogue.compile(event.clone()).await;
        match &entry.schema {
            Ok(_) => Ok(entry),
            Err(problem) => Err(CatalogueError::Schema {
                topic_url: event.topic_url.clone(),
                problem: problem.clone(),
            }),
        }
    }

    async fn compare(&self, terms: &Terms, entries: &Arc<Entries>) -> Result<(), Mismatch> {
        let topic = terms.topic.clone();
        let options = terms.options.clone();
        let entries = Arc::clone(entries);
        let work = move || compare(&topic, &options, &entries);
        self.core
            .compute
            .run(&terms.topic, Compute::UNKNOWN_COST, work)
            .await
    }

    async fn latest(&self) -> Result<Arc<Entries>, StoreError> {
        self.core.catalogue.refresh().await
    }

    async fn conflicts(&self, entries: &Arc<Entries>) -> Result<Vec<Conflict>, StoreError> {
        let store = &self.core.store;
        let mut conflicts = Vec::new();
        for subscription in store.subscriptions().typed().await? {
            if let Err(mismatch) = self.compare(&subscription.terms, entries).await {
                conflicts.push(Conflict {
                    subscription,
                    mismatch,
                });
            }
        }
        Ok(conflicts)
    }

    async fn deny(&self, conflicts: &[Conflict]) -> Result<(), StoreError> {
        for conflict in conflicts {
            let reason = format!("the topic's schema has changed: {}", conflict.mismatch);
            self.core.deny(&conflict.subscription, &reason).await?;
        }
        Ok(())
    }
}

/// An event has to pass every enforced schema above it, so any one that fits is enough.
fn compare(topic: &TopicKey, options: &Options, entries: &Entries) -> Result<(), Mismatch> {
    let Some(text) = &options.accepts else {
        return Ok(());
    };
    let service =
        service::parse(text).map_err(|problem| Mismatch::BadService(problem.to_string()))?;
    // A custom event with paths has another shape than its source's schema describes.
    if let Some(custom) = &options.custom
        && !custom.paths.is_empty()
    {
        return Err(Mismatch::NoType);
    }

    let mut mismatch = Mismatch::NoType;
    for entry in governing(entries, topic) {
        if entry.event.warn_only {
            continue;
        }
        match accepts(&service, &entry.event.schema) {
            Ok(()) => return Ok(()),
            Err(problem) => mismatch = Mismatch::CannotStore(problem.to_string()),
        }
    }
    Err(mismatch)
}
