//! Lists the latest versions of the entities whose events retention has taken.

use std::collections::HashMap;
use std::sync::Arc;

use super::confirming::until_checked;
use super::error::HistoryError;
use super::listing::ListedEntity;
use super::scope::NoHistory;
use crate::core::Core;
use crate::model::event::Position;
use crate::model::history::Key;
use crate::model::received::Received;
use crate::model::sensorthings::EntityId;
use crate::model::sent::{SentAs, SentKey};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::publisher::follow::Pager;
use crate::sensorthings::follow::{
    Among, Answer, KeyRange, KeyRanges, Keying, Parent, Period, Placement, Question, Selection,
    Sizes,
};
use crate::sensorthings::odata::id_batches;
use crate::store::overtaken::ChangedEntity;

pub struct ChangedRows<'c> {
    pub core: &'c Arc<Core>,
    pub topic: &'c TopicKey,
    /// The topic itself, or the one that a feed reads.
    pub source: &'c TopicKey,
    /// Where the reader is.
    pub cursor: Position,
    pub is_for_mirror: bool,
}

struct Asking {
    pager: Pager,
    placement: Placement,
    parent: Option<Parent>,
}

impl ChangedRows<'_> {
    /// One that is gone has no payload, since its delete follows in the log.
    pub async fn after(
        &self,
        key: Option<&Key>,
        size: usize,
    ) -> Result<Vec<ListedEntity>, HistoryError> {
        let after = match key {
            Some(Key::Change(position)) => *position,
            _ => self.cursor,
        };
        let overtaken = self.core.store.overtaken();
        let mut changed = overtaken.changed_after(self.topic, after, size).await?;
        if !self.is_for_mirror {
            changed.iter_mut().for_each(ChangedEntity::forget_departure);
        }
        let stored = changed
            .iter()
            .filter(|it| it.deletion.is_none() && it.changed > self.cursor);
        let mut latest = self
            .latest(stored.map(|it| it.id.clone()).collect())
            .await?;
        let listed = changed.into_iter().map(|entity| ListedEntity {
            key: Key::Change(entity.last),
            change: entity.change_after(self.cursor),
            payload: match &entity.deletion {
                Some(deletion) => Some(String::from_utf8_lossy(deletion).into_owned()),
                None => latest.remove(&entity.id),
            },
        });
        Ok(listed.collect())
    }

    async fn latest(
        &self,
        mut ids: Vec<EntityId>,
    ) -> Result<HashMap<EntityId, String>, HistoryError> {
        let client = self
            .core
            .publisher_of(self.source)
            .ok_or(NoHistory::NotObservations)?;
        let placed = client.publisher.place(self.source);
        let (placement, parent) = placed.map_err(|_| NoHistory::NotObservations)?;
        let asking = Asking {
            pager: Pager::new(self.core, client),
            placement,
            parent,
        };
        let mut found = asking.fetch(&ids).await?;
        ids.retain(|id| !found.contains_key(id));

        let key_of = |id: &EntityId| SentKey {
            query: asking.placement.view.id,
            entity: id.clone(),
            topic_hash: self.source.hash64(),
        };
        let keys: Vec<_> = ids.iter().map(key_of).collect();
        let sent = self.core.log.ledger().sent(&keys).await?;
        ids.retain(|id| {
            sent.get(&key_of(id))
                .is_none_or(|it| it.state != SentAs::Delete)
        });
        if !ids.is_empty() {
            until_checked(self.core, self.source, Timestamp::now()).await?;
            found.extend(asking.fetch(&ids).await?);
        }
        Ok(found)
    }
}

impl Asking {
    async fn fetch(&self, ids: &[EntityId]) -> Result<HashMap<EntityId, String>, ApiError> {
        let mut found = HashMap::new();
        let mut numbers: KeyRanges = ids.iter().filter_map(EntityId::number).collect();
        while !numbers.is_empty() {
            let asked = numbers.lowest(Sizes::USUAL.ranges);
            match self
                .ask(Among::Keys(Keying::Id, asked.clone()), &mut found)
                .await?
            {
                Some(reached) => numbers.remove(KeyRange::through(reached)),
                None => numbers.remove_all(&asked),
            }
        }
        let texts: Vec<_> = ids
            .iter()
            .filter(|id| id.number().is_none())
            .cloned()
            .collect();
        let batches: Vec<_> = id_batches("id", &texts).map(|batch| batch.ids).collect();
        let mut texts = texts.into_iter();
        for size in batches {
            self.ask(Among::Ids(texts.by_ref().take(size).collect()), &mut found)
                .await?;
        }
        Ok(found)
    }

    /// Returns the last key that it has got to, if more follow.
    async fn ask(
        &self,
        among: Among,
        found: &mut HashMap<EntityId, String>,
    ) -> Result<Option<i64>, ApiError> {
        let selection = Selection {
            among,
            parents: self.parent.clone().map(|parent| vec![parent]),
            canary: None,
        };
        let question = Question::Fetch(self.placement.view.id, selection);
        let answer =
            self.pager
                .answer(&self.placement, &question, Purpose::Bulk, Period::default());
        let Answer::Fetched(page) = answer.await? else {
            unreachable!("a fetch is answered with entities");
        };
        for row in page.rows {
            let parents = row.parents.as_ref().zip(self.parent.as_ref());
            if let Received::Whole(payload) = &row.payload
                && parents.is_none_or(|(parents, own)| parents.contains(own))
            {
                found.insert(row.id, String::from_utf8_lossy(payload).into_owned());
            }
        }
        Ok(page.reached)
    }
}
