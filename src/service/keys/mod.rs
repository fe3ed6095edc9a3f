//! Making, changing and revoking keys.

mod change;
mod enforcement;
mod narrowing;
mod open_hub;

use std::sync::Arc;
use std::time::Duration;

use change::bad;
pub use change::{BadChange, KeyChange, Login};
pub use enforcement::Enforcement;
use narrowing::Effect;
pub use open_hub::check_stored_keys;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::ToSchema;

use super::access::{Administrator, Depth, Grants, Observer};
use crate::access::{Condition, KeyTable, Verdict};
use crate::cluster::Signal;
use crate::core::Core;
use crate::model::key::{
    Admission, Definition, Key, KeyId, KeyQuotas, PreviousToken, Scope, TokenDigest, new_token,
};
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::publisher::feed_queries::{Selection, is_refusal};
use crate::store::StoreError;

/// Time for a rotated key's users to take up the new token.
pub const DEFAULT_OVERLAP: Duration = Duration::from_secs(24 * 3600);
/// Every node holds them all.
const MAX_KEYS: usize = 10_000;
const ASK_PUBLISHER_WITHIN: Duration = Duration::from_secs(10);
/// A reply waits this long for the denials, which then go on without it.
const WAIT_FOR_DENIALS: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    Bad(#[from] BadChange),
    #[error("there is no key {0}")]
    NotFound(KeyId),
    #[error("the hub has as many keys as it may, {MAX_KEYS}; revoke some")]
    TooMany,
    /// Its subscriptions would go on for Datastreams that it may have lost.
    #[error("the key is unchanged, since {0}; try again, or revoke it")]
    Unchecked(String),
    #[error("the key was changed meanwhile, so nothing was saved; look at it and try again")]
    ChangedMeanwhile,
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeyRecord {
    pub id: KeyId,
    /// Rises with every change. Send it with one, so that a change of someone else's is not undone.
    pub revision: i64,
    pub name: String,
    /// Only in the reply that makes or rotates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub scopes: Vec<Scope>,
    /// Whether it has every topic, and so no grants.
    pub all_topics: bool,
    /// The opposite of `all_topics`.
    pub limited: bool,
    pub topics: Option<Vec<String>>,
    pub datastreams: Option<String>,
    pub publisher: Option<String>,
    pub has_publisher_credentials: bool,
    pub quotas: KeyQuotas,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Until when the token from before the last rotation works.
    pub previous_token_until: Option<Timestamp>,
    pub subscriptions: usize,
    /// What the operator may not have meant.
    pub warnings: Vec<String>,
}

/// A key as a change would leave it.
struct Draft {
    key: Key,
    /// Its Datastreams, if the change touches its grants.
    granted: Option<Selection>,
    warnings: Vec<String>,
}

pub struct Keys {
    core: Arc<Core>,
    grants: Arc<Grants>,
    enforcement: Arc<Enforcement>,
}

impl Keys {
    pub(super) fn new(
        core: &Arc<Core>,
        grants: &Arc<Grants>,
        enforcement: &Arc<Enforcement>,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
            enforcement: Arc::clone(enforcement),
        }
    }

    /// Oldest first.
    pub async fn list(&self, _: &Observer) -> Result<Vec<KeyRecord>, StoreError> {
        let keys = self.core.keys.refresh().await?;
        let counts = self.core.store.subscriptions().count_by_owner().await?;
        let count_of = |key: &Key| counts.get(&key.id).copied().unwrap_or(0);
        Ok(keys
            .iter()
            .map(|key| self.record(key, count_of(key)))
            .collect())
    }

    pub async fn show(&self, _: &Observer, id: KeyId) -> Result<KeyRecord, KeyError> {
        let key = self.latest(id).await?;
        let subscriptions = self.core.store.subscriptions().count_owned(id).await?;
        Ok(self.record(&key, subscriptions))
    }

    pub async fn create(
        &self,
        by: &Administrator,
        change: KeyChange,
    ) -> Result<KeyRecord, KeyError> {
        if self.core.keys.table().iter().count() >= MAX_KEYS {
            return Err(KeyError::TooMany);
        }
        let token = new_token();
        let mut key = Key {
            id: KeyId(0),
            revision: 0,
            created_at: Timestamp::now(),
            token: TokenDigest::of(token.as_bytes()),
            previous_token: None,
            definition: Definition::default(),
            login: None,
        };
        change.fill_in(&mut key, &self.core.settings)?;
        self.refuse_on_open_hub(&key).await?;
        let mut warnings = Vec::new();
        self.try_grant(&key, &mut warnings).await?;
        let keys = self.core.store.keys();
        key.id = keys
            .add(&key.definition, key.login.as_ref(), key.token)
            .await?;
        self.announce(by, &format!("an operator made {key}"));
        // The token must reach its owner even if the store is gone from here on.
        let _ = self.core.keys.refresh().await;

        let mut record = self.record(&key, 0);
        record.warnings.extend(warnings);
        record.token = Some(token);
        Ok(record)
    }

    pub async fn change(
        &self,
        by: &Administrator,
        id: KeyId,
        change: KeyChange,
    ) -> Result<KeyRecord, KeyError> {
        let Draft { key, warnings, .. } = self.draft(id, change).await?;
        self.replace(by, &key, "changed").await?;
        self.enforce(id).await?;
        let mut record = self.show(by, id).await?;
        record.warnings.extend(warnings);
        Ok(record)
    }

    /// The subscriptions that a change would end. It changes nothing.
    pub async fn ended_by(
        &self,
        _: &Administrator,
        id: KeyId,
        change: KeyChange,
    ) -> Result<Vec<Subscription>, KeyError> {
        let Draft { key, granted, .. } = self.draft(id, change).await?;
        let (admission, changed) = (Admission::Key(id), KeyTable::of_only(key));
        let subscriptions = self.core.store.subscriptions();
        let mut ended = Vec::new();
        for topic in subscriptions.topics_of(id).await? {
            let goes_on = match changed.may_go_on(&self.core.settings, admission, &topic) {
                Ok(Verdict::If(Condition::Granted(_, stream))) => granted
                    .as_ref()
                    .is_none_or(|it| it.streams.contains(&stream)),
                verdict => verdict.is_ok(),
            };
            if !goes_on {
                ended.extend(subscriptions.admitted_to(admission, &topic).await?);
            }
        }
        ended.sort_by_key(|it| it.id);
        Ok(ended)
    }

    async fn draft(&self, id: KeyId, change: KeyChange) -> Result<Draft, KeyError> {
        let old = self.latest(id).await?;
        if change.revision.is_some_and(|read| read != old.revision) {
            return Err(KeyError::ChangedMeanwhile);
        }
        let mut key = Key::clone(&old);
        change.apply_to(&mut key, &self.core.settings)?;
        self.refuse_on_open_hub(&key).await?;
        let mut warnings = Vec::new();
        let mut granted = None;
        let has_same_grants = key.definition.datastreams == old.definition.datastreams
            && key.definition.topics == old.definition.topics
            && key.login == old.login;
        if !has_same_grants {
            granted = self.try_grant(&key, &mut warnings).await?;
            if granted.is_none() && key.definition.datastreams.is_some() {
                return Err(KeyError::Unchecked(warnings.concat()));
            }
        }
        if self.is_narrowed(&old, &key, granted.as_ref()).await {
            key.definition.epoch += 1;
        }
        Ok(Draft {
            key,
            granted,
            warnings,
        })
    }

    /// The token that it had works for `overlap` more. An older one ends now.
    pub async fn rotate(
        &self,
        by: &Administrator,
        id: KeyId,
        overlap: Duration,
    ) -> Result<KeyRecord, KeyError> {
        let mut key = Key::clone(&*self.latest(id).await?);
        let subscriptions = self.core.store.subscriptions().count_owned(id).await?;
        let token = new_token();
        key.previous_token = Some(PreviousToken {
            digest: key.token,
            until: Timestamp::now().plus(overlap),
        });
        key.token = TokenDigest::of(token.as_bytes());
        self.replace(by, &key, "rotated").await?;
        let _ = self.core.keys.refresh().await;
        Ok(KeyRecord {
            token: Some(token),
            ..self.record(&key, subscriptions)
        })
    }

    pub async fn revoke(&self, by: &Administrator, id: KeyId) -> Result<(), KeyError> {
        let keys = self.core.keys.refresh().await?;
        if !self.core.store.keys().remove(id).await? {
            return Err(KeyError::NotFound(id));
        }
        let key = keys
            .get(id)
            .map_or(format!("key {id}"), ToString::to_string);
        self.announce(by, &format!("an operator revoked {key}"));
        Ok(self.enforce(id).await?)
    }

    async fn refuse_on_open_hub(&self, key: &Key) -> Result<(), KeyError> {
        if open_hub::is_undermined(key, &self.core).await? {
            let problem = "would limit nothing, since this hub is open and anyone can subscribe \
                           without a key; set HUB_SUBSCRIBE_TOKEN or HUB_PUBLIC_TOPICS first";
            return Err(bad("grants", problem).into());
        }
        Ok(())
    }

    async fn latest(&self, id: KeyId) -> Result<Arc<Key>, KeyError> {
        let keys = self.core.keys.refresh().await?;
        keys.get(id).cloned().ok_or(KeyError::NotFound(id))
    }

    async fn replace(&self, by: &Administrator, key: &Key, verb: &str) -> Result<(), KeyError> {
        if !self.core.store.keys().replace(key).await? {
            return Err(KeyError::ChangedMeanwhile);
        }
        self.announce(by, &format!("an operator {verb} {key}"));
        Ok(())
    }

    fn announce(&self, by: &Administrator, line: &str) {
        self.core.signals.raise(Signal::Keys);
        self.core.journal.note_of_hub(&by.sign(line));
    }

    async fn enforce(&self, id: KeyId) -> Result<(), StoreError> {
        self.core.keys.refresh().await?;
        let enforcement = Arc::clone(&self.enforcement);
        // If this fails, the node that does the upkeep still gets to them.
        let denials = tokio::spawn(async move { enforcement.check(id, Depth::Publisher).await });
        let _ = timeout(WAIT_FOR_DENIALS, denials).await;
        Ok(())
    }

    /// The Datastreams that the key would have, if it has such a grant and the publisher answers.
    async fn try_grant(
        &self,
        key: &Key,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Selection>, BadChange> {
        if key.definition.datastreams.is_none() {
            return Ok(None);
        }
        let unchecked = "its Datastreams could not be checked";
        match timeout(
            ASK_PUBLISHER_WITHIN,
            self.grants.list(&Arc::new(key.clone())),
        )
        .await
        {
            Ok(Ok(granted)) => {
                if granted.streams.is_empty() {
                    warnings.push("it has no Datastream at present".to_owned());
                }
                return Ok(Some(granted));
            }
            Ok(Err(error)) if key.login.is_some() && error.is_unauthorized() => {
                return Err(bad(
                    "publisher_credentials",
                    format!("are refused: {error}"),
                ));
            }
            Ok(Err(error)) if is_refusal(&error) => {
                return Err(bad("datastreams", format!("is refused: {error}")));
            }
            Ok(Err(error)) => warnings.push(format!("{unchecked}: {error}")),
            Err(_) => warnings.push(format!("{unchecked} in time")),
        }
        Ok(None)
    }

    /// If the publisher cannot say, it counts as narrowed.
    async fn is_narrowed(&self, old: &Arc<Key>, new: &Key, granted: Option<&Selection>) -> bool {
        match (narrowing::effect(&self.core.settings, old, new), granted) {
            (Effect::KeepsAll, _) => false,
            (Effect::DependsOnPublisher, Some(after)) => {
                let before = timeout(ASK_PUBLISHER_WITHIN, self.grants.list(old)).await;
                !matches!(before, Ok(Ok(before)) if before.streams.is_subset(&after.streams))
            }
            (Effect::DependsOnPublisher | Effect::Narrows, _) => true,
        }
    }

    fn record(&self, key: &Key, subscriptions: usize) -> KeyRecord {
        let settings = &self.core.settings;
        let definition = &key.definition;
        let now = Timestamp::now();
        let mut warnings = Vec::new();
        if key.is_expired(now) {
            warnings.push("it has expired".to_owned());
        }
        let grant = definition.datastreams.as_ref();
        let publisher = grant.map(|grant| {
            let mut publishers = settings.publishers.iter();
            let found = publishers.find(|it| it.root.as_str() == grant.publisher);
            found.map_or(&grant.publisher, |it| &it.name).clone()
        });
        KeyRecord {
            id: key.id,
            revision: key.revision,
            name: definition.name.clone(),
            token: None,
            scopes: definition.scopes.iter().copied().collect(),
            all_topics: !key.is_limited(),
            limited: key.is_limited(),
            topics: definition.topics.as_ref().map(|grant| grant.urls.clone()),
            datastreams: grant.and_then(|grant| grant.filter.clone()),
            publisher,
            has_publisher_credentials: key.login.is_some(),
            quotas: definition.quotas,
            created_at: key.created_at,
            expires_at: definition.expires_at,
            previous_token_until: key
                .previous_token
                .map(|it| it.until)
                .filter(|end| *end > now),
            subscriptions,
            warnings,
        }
    }
}
