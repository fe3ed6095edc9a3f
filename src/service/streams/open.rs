//! The streams that are open on this node.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::access::Refusal;
use crate::core::Core;
use crate::model::key::KeyId;
use crate::model::topic::TopicKey;
use crate::service::access::Identity;

#[derive(Debug, thiserror::Error)]
pub enum Full {
    #[error("this node has as many streams as it may (HUB_MAX_STREAMS)")]
    Node,
    #[error("the key's quota of {0} streams is reached")]
    Key(u32),
}

pub struct OpenStream {
    pub who: Identity,
    pub topic: TopicKey,
    /// The name of the custom event over the topic.
    pub custom_event: Option<String>,
    /// Is cancelled when the node stops, or the stream is denied.
    pub stop: CancellationToken,
    pub denial: OnceLock<Refusal>,
}

impl OpenStream {
    pub fn deny(&self, refusal: Refusal) {
        self.denial.get_or_init(|| refusal);
        self.stop.cancel();
    }

    /// It does not return if it is only the node that stops.
    pub async fn denied(&self) -> Refusal {
        self.stop.cancelled().await;
        match self.denial.get() {
            Some(refusal) => refusal.clone(),
            None => std::future::pending().await,
        }
    }
}

#[derive(Default)]
struct Table {
    total: usize,
    last_number: u64,
    by_owner: HashMap<Option<KeyId>, HashMap<u64, Arc<OpenStream>>>,
}

#[derive(Clone)]
pub struct OpenStreams {
    core: Arc<Core>,
    table: Arc<Mutex<Table>>,
}

impl OpenStreams {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::clone(core),
            table: Arc::default(),
        }
    }

    pub fn add(&self, stream: OpenStream) -> Result<Slot, Full> {
        let owner = stream.who.key_id();
        let mut table = self.table.lock();
        if table.total >= self.core.settings.limits.streams {
            return Err(Full::Node);
        }
        if let Some(quota) = stream
            .who
            .key()
            .and_then(|key| key.definition.quotas.streams)
            && table.by_owner.get(&owner).map_or(0, HashMap::len) >= quota as usize
        {
            return Err(Full::Key(quota));
        }
        let stream = Arc::new(stream);
        table.total += 1;
        table.last_number += 1;
        let number = table.last_number;
        let of_owner = table.by_owner.entry(owner).or_default();
        of_owner.insert(number, Arc::clone(&stream));
        self.core.metrics.streams.inc();
        Ok(Slot {
            open: self.clone(),
            number,
            stream,
        })
    }

    pub fn all(&self) -> Vec<Arc<OpenStream>> {
        let table = self.table.lock();
        table
            .by_owner
            .values()
            .flat_map(HashMap::values)
            .cloned()
            .collect()
    }

    pub fn of(&self, owner: KeyId) -> Vec<Arc<OpenStream>> {
        let table = self.table.lock();
        let of_owner = table.by_owner.get(&Some(owner));
        of_owner
            .into_iter()
            .flat_map(HashMap::values)
            .cloned()
            .collect()
    }
}

/// One stream's place among them.
pub struct Slot {
    open: OpenStreams,
    number: u64,
    pub stream: Arc<OpenStream>,
}

impl Slot {
    pub fn core(&self) -> &Core {
        &self.open.core
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.open.core.metrics.streams.dec();
        let owner = self.stream.who.key_id();
        let mut table = self.open.table.lock();
        table.total -= 1;
        if let Some(of_owner) = table.by_owner.get_mut(&owner) {
            of_owner.remove(&self.number);
            if of_owner.is_empty() {
                table.by_owner.remove(&owner);
            }
        }
    }
}
