//! This node's copy of the keys, and the one function that decides what each party may reach.

mod answers;
mod decide;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

pub use answers::{
    Answers, Asker, Collection, LastRound, MemberAnswer, Membership, Offer, Withheld,
};
pub use decide::{Condition, Party, Refusal, Use, Verdict, decide};
use tokio::sync::watch;

use crate::cluster::{Signal, Signals};
use crate::model::key::{Admission, Key, KeyId, Scope, TokenDigest, Viewer};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::settings::Settings;
use crate::store::keys::StoredKeys;
use crate::store::{self, Store, retry_transient};

#[derive(Default)]
pub struct KeyTable {
    by_id: BTreeMap<KeyId, Arc<Key>>,
    by_token: HashMap<TokenDigest, KeyId>,
    /// Their tokens open nothing, but they are not revoked, so their subscriptions go on.
    unreadable: BTreeSet<KeyId>,
    /// The feeds that a key's prefix names.
    named_feeds: HashSet<TopicKey>,
}

impl KeyTable {
    /// A key that has not changed stays the same `Arc`, which is how its users tell.
    fn after(&self, stored: StoredKeys) -> Self {
        let mut table = Self {
            unreadable: stored.unreadable.into_iter().collect(),
            ..Self::default()
        };
        for key in stored.readable {
            table.by_token.insert(key.token, key.id);
            if let Some(previous) = key.previous_token {
                table.by_token.insert(previous.digest, key.id);
            }
            let prefixes = key.prefixes().iter();
            table
                .named_feeds
                .extend(prefixes.filter(|it| it.is_feed()).cloned());
            let key = match self.get(key.id) {
                Some(known) if **known == key => Arc::clone(known),
                _ => Arc::new(key),
            };
            table.by_id.insert(key.id, key);
        }
        table
    }

    /// To find out what a key would do, before it is stored.
    pub fn of_only(key: Key) -> Self {
        Self::default().after(StoredKeys {
            readable: vec![key],
            unreadable: Vec::new(),
        })
    }

    pub fn get(&self, id: KeyId) -> Option<&Arc<Key>> {
        self.by_id.get(&id)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Key>> {
        self.by_id.values()
    }

    pub fn with_token(&self, digest: TokenDigest) -> Option<&Arc<Key>> {
        let key = self.get(*self.by_token.get(&digest)?)?;
        key.has_token(digest, Timestamp::now()).then_some(key)
    }

    /// `None` if the key has been revoked or narrowed since.
    pub fn of_viewer(&self, viewer: Viewer) -> Option<&Arc<Key>> {
        self.get(viewer.key).filter(|key| key.viewer() == viewer)
    }

    pub fn names_feed(&self, feed: &TopicKey) -> bool {
        self.named_feeds.contains(feed)
    }

    /// Whether a subscription or a stream may go on. `topic` is where it reads the log.
    pub fn may_go_on(
        &self,
        settings: &Settings,
        admission: Admission,
        topic: &TopicKey,
    ) -> Result<Verdict, Refusal> {
        let as_stranger = || decide(settings, Party::Stranger, Use::Read, topic);
        let owner = match admission {
            Admission::Declared => return Ok(Verdict::Allowed),
            Admission::Token(mark) if settings.token_mark() == Some(mark) => {
                return Ok(Verdict::Allowed);
            }
            Admission::Token(_) => return as_stranger().map_err(|_| Refusal::OtherToken),
            Admission::Stranger => return as_stranger(),
            Admission::Key(owner) => owner,
        };
        let Some(key) = self.get(owner) else {
            if self.unreadable.contains(&owner) {
                return Ok(Verdict::Allowed);
            }
            return Err(Refusal::Revoked);
        };
        if !key.has_scope(Scope::Subscribe) {
            return Err(Refusal::LacksScope(Scope::Subscribe));
        }
        let lacks_publisher = !topic.is_hosted() && settings.publishers.behind(topic).is_none();
        match decide(settings, Party::Key(key), Use::Read, topic) {
            Ok(Verdict::Narrowed(_)) => Err(Refusal::Narrowed),
            // A start with a mistyped root must not cost a subscription that is granted.
            Err(Refusal::NotGranted) if lacks_publisher => Ok(Verdict::If(Condition::Configured)),
            verdict => verdict,
        }
    }
}

#[derive(Default)]
struct Loaded {
    revision: Option<String>,
    /// When the latest look at the store began.
    looked_at: Option<Instant>,
}

pub struct Keys {
    store: Arc<Store>,
    table: watch::Sender<Arc<KeyTable>>,
    /// Held while loading, so that an older copy cannot replace a newer one.
    loaded: tokio::sync::Mutex<Loaded>,
}

impl Keys {
    pub async fn load(store: &Arc<Store>) -> store::Result<Self> {
        let keys = Self {
            store: Arc::clone(store),
            table: watch::Sender::default(),
            loaded: tokio::sync::Mutex::default(),
        };
        keys.refresh().await?;
        Ok(keys)
    }

    pub fn table(&self) -> Arc<KeyTable> {
        Arc::clone(&self.table.borrow())
    }

    pub fn watch(&self) -> watch::Receiver<Arc<KeyTable>> {
        self.table.subscribe()
    }

    /// Returns a copy with every change that was committed before the call. Callers at the same
    /// time share one look at the store.
    pub async fn refresh(&self) -> store::Result<Arc<KeyTable>> {
        let asked_at = Instant::now();
        let mut loaded = self.loaded.lock().await;
        if loaded.looked_at < Some(asked_at) {
            let looked_at = Some(Instant::now());
            let revision = self.store.keys().revision().await?;
            if revision != loaded.revision {
                let table = self.table().after(self.store.keys().all().await?);
                self.table.send_replace(Arc::new(table));
            }
            *loaded = Loaded {
                revision,
                looked_at,
            };
        }
        Ok(self.table())
    }

    /// Takes up what operators change through other nodes.
    pub async fn follow(&self, signals: &Arc<Signals>) {
        let mut signal = signals.listen(Signal::Keys);
        loop {
            signal.wait().await;
            retry_transient("reading the keys", || self.refresh()).await;
        }
    }
}
