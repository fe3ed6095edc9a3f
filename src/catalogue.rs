//! This node's copy of the named events, with their schemas compiled.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::cluster::{Signal, Signals};
use crate::model::topic::TopicKey;
use crate::store::catalogue::NamedEvent;
use crate::store::{self, Store, retry_transient};
use crate::view::compute::Compute;
use crate::view::schema::Schema;

pub struct Entry {
    pub event: NamedEvent,
    /// An error only if this version cannot compile what an earlier one stored.
    pub schema: Result<Schema, String>,
}

pub type Entries = BTreeMap<TopicKey, Arc<Entry>>;

/// A hosted path's subscribers get the events below it, so its schema holds for those too.
pub fn governing<'e>(
    entries: &'e Entries,
    topic: &'e TopicKey,
) -> impl Iterator<Item = &'e Arc<Entry>> {
    topic.with_ancestors().filter_map(|key| entries.get(key))
}

pub struct Catalogue {
    store: Arc<Store>,
    compute: Arc<Compute>,
    entries: RwLock<Arc<Entries>>,
    /// Held while loading, so that an older copy cannot replace a newer one.
    revision: tokio::sync::Mutex<Option<String>>,
}

impl Catalogue {
    pub async fn load(store: &Arc<Store>, compute: &Arc<Compute>) -> store::Result<Self> {
        let catalogue = Self {
            store: Arc::clone(store),
            compute: Arc::clone(compute),
            entries: RwLock::default(),
            revision: tokio::sync::Mutex::default(),
        };
        catalogue.refresh().await?;
        Ok(catalogue)
    }

    pub fn entries(&self) -> Arc<Entries> {
        Arc::clone(&self.entries.read())
    }

    /// Brings the copy up to date, and returns it.
    pub async fn refresh(&self) -> store::Result<Arc<Entries>> {
        let mut revision = self.revision.lock().await;
        let latest = self.store.catalogue().revision().await?;
        if *revision != latest {
            let known = self.entries();
            let mut entries = Entries::new();
            for event in self.store.catalogue().all().await? {
                let entry = match known.get(&event.topic) {
                    Some(entry) if entry.event == event => Arc::clone(entry),
                    _ => Arc::new(self.compile(event).await),
                };
                entries.insert(entry.event.topic.clone(), entry);
            }
            *self.entries.write() = Arc::new(entries);
            *revision = latest;
        }
        Ok(self.entries())
    }

    /// Makes an entry, without adding it.
    pub async fn compile(&self, event: NamedEvent) -> Entry {
        let topic = event.topic.clone();
        let compile = move || Entry {
            schema: Schema::compile(&event.schema, event.for_content),
            event,
        };
        self.compute
            .run(&topic, Compute::UNKNOWN_COST, compile)
            .await
    }

    /// Takes up what operators change through other nodes.
    pub async fn follow(&self, signals: &Arc<Signals>) {
        let mut signal = signals.listen(Signal::Catalogue);
        loop {
            signal.wait().await;
            retry_transient("reading the catalogue", || self.refresh()).await;
        }
    }
}
