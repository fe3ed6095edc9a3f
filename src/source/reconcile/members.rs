//! The topics that one query serves.

use std::collections::HashMap;
use std::sync::Arc;

use super::query::{Query, Routing};
use super::start::Start;
use crate::model::ledger::EntryKey;
use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::sensorthings::odata::{Expression, id_batches};
use crate::store::topics::TopicRow;

/// Up to this length of their condition, a few topics are asked for by their ids.
const MAX_NAMED: usize = 64;

pub struct Member {
    pub topic: TopicKey,
    pub hash: i64,
    pub created_at: Timestamp,
    pub slot: Option<EntityId>,
    pub start: Arc<Start>,
}

impl Member {
    pub fn new(row: &TopicRow, slot: Option<EntityId>, start: Arc<Start>) -> Self {
        Self {
            topic: row.topic.clone(),
            hash: row.topic.hash64(),
            created_at: row.created_at,
            slot,
            start,
        }
    }

    pub fn key(&self, query: &Query, entity: &EntityId) -> EntryKey {
        EntryKey {
            query: query.id,
            entity: entity.clone(),
            topic_hash: self.hash,
        }
    }
}

#[derive(Clone, Default)]
pub struct Members {
    by_hash: HashMap<i64, Arc<Member>>,
    /// Two spellings of a topic share a slot.
    by_slot: HashMap<Option<EntityId>, Vec<Arc<Member>>>,
}

impl Members {
    pub fn add(&mut self, member: Arc<Member>) {
        self.remove(member.hash);
        let in_slot = self.by_slot.entry(member.slot.clone()).or_default();
        in_slot.push(Arc::clone(&member));
        self.by_hash.insert(member.hash, member);
    }

    pub fn remove(&mut self, topic_hash: i64) {
        if let Some(member) = self.by_hash.remove(&topic_hash)
            && let Some(in_slot) = self.by_slot.get_mut(&member.slot)
        {
            in_slot.retain(|other| other.hash != topic_hash);
            if in_slot.is_empty() {
                self.by_slot.remove(&member.slot);
            }
        }
    }

    pub fn get(&self, topic_hash: i64) -> Option<&Arc<Member>> {
        self.by_hash.get(&topic_hash)
    }

    pub fn in_slot(&self, slot: Option<EntityId>) -> &[Arc<Member>] {
        self.by_slot.get(&slot).map_or(&[], Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.by_hash.values()
    }

    pub fn len(&self) -> usize {
        self.by_hash.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    /// A condition for only their entities, so that a few Datastreams of a busy publisher do not
    /// cost a listing of all. `None` if they are too many to name.
    pub fn condition(&self, routing: Routing) -> Option<Expression> {
        let property = match routing {
            _ if self.by_slot.len() > MAX_NAMED => return None,
            Routing::ToAll => return None,
            Routing::ByOwnId => "id".to_owned(),
            Routing::ByParent(relation) => format!("{relation}/id"),
        };
        let mut slots: Vec<_> = self.by_slot.keys().flatten().collect();
        slots.sort();
        let batch = id_batches(&property, slots.iter().copied()).next()?;
        (batch.ids == slots.len()).then_some(batch.condition)
    }
}

impl FromIterator<Member> for Members {
    fn from_iter<I: IntoIterator<Item = Member>>(members: I) -> Self {
        let mut all = Self::default();
        for member in members {
            all.add(Arc::new(member));
        }
        all
    }
}
