//! What a feed tells its mirrors of Datastreams that join or leave.
//!
//! For those that join, one event makes each mirror fetch their past. For those that leave, the feed
//! gets a delete for each Observation, from the ledger, since the publisher may already lack some that
//! a mirror has. Other readers see neither.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::saving::Saving;
use super::{EVENTS_AT_ONCE, Evaluator, Selected};
use crate::log::{ReadLimit, Selector};
use crate::model::change::Change;
use crate::model::event::{NewEvent, Origin, Position};
use crate::model::history::Joined;
use crate::model::sensorthings::{Entity, EntityId, Stream};
use crate::model::subscription::Subscription;
use crate::publisher::feeds::members::Membership;
use crate::publisher::follow::deletion;
use crate::publisher::follow::inventory::Inventory;
use crate::store::{self, retry_transient};
use crate::telemetry::warn_store_failed;

/// One request can name this many.
const JOINED_AT_ONCE: usize = 20;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Mirroring {
    /// As the store has it. `None` for a feed that has never listed its Datastreams.
    pub stored: Option<Membership>,
    /// Since the last commit: for each Datastream, the position after which the feed took its events.
    pub taken_after: HashMap<Stream, Position>,
    /// Likewise, for those whose events a grant has held back before a listing showed why.
    pub withheld_after: HashMap<Stream, Position>,
    departure: Option<Departure>,
}

/// One walk through the ledger, for some Datastreams that have left.
struct Departure {
    leaving: BTreeMap<Stream, Position>,
    inventory: Inventory,
    /// The rest is from the source, which is read up to here.
    read_through: Position,
    /// They came after their Datastream had left, or have moved to one that stays.
    spared: HashSet<EntityId>,
    /// They have been deleted since, and so may have left the ledger.
    deleted: BTreeMap<EntityId, Stream>,
}

impl Evaluator {
    async fn has_mirrors(&self) -> bool {
        let read = || {
            self.directory
                .core
                .store
                .subscriptions()
                .to_topic(&self.topic)
        };
        let is_mirror = |it: &Subscription| {
            let history = it.progress.history.as_ref();
            history.is_some_and(|history| history.is_for_mirror(it.terms.options.changes))
        };
        retry_transient("reading a feed's subscriptions", read)
            .await
            .iter()
            .any(is_mirror)
    }

    /// Takes a membership that is about to be stored, and returns the events that go with it.
    pub(super) async fn announce(&mut self, mut membership: Membership) -> Vec<NewEvent> {
        let taken_after = std::mem::take(&mut self.mirroring.taken_after);
        let mut joined = Vec::new();
        if let Some(earlier) = self.mirroring.stored.take() {
            let mut left = membership.left_since(&earlier);
            joined = membership.joined_since(&earlier);
            if (joined.is_empty() && left.is_empty()) || !self.has_mirrors().await {
                (joined, left) = Default::default();
            }
            membership.leaving = earlier.leaving;
            for stream in left {
                let withheld_after = self.mirroring.withheld_after.remove(&stream);
                membership
                    .leaving
                    .insert(stream, withheld_after.unwrap_or(self.header.cursor));
            }
            if joined
                .iter()
                .filter_map(|it| membership.leaving.remove(it))
                .count()
                > 0
            {
                self.mirroring.departure = None;
            }
        }
        self.mirroring.stored = Some(membership);
        let head = self.directory.core.log.seen_head();
        let event_for = |streams: &[Stream]| {
            let each = streams
                .iter()
                .map(|it| taken_after.get(it).copied().unwrap_or(head));
            let after = each.max().unwrap_or(head);
            let streams = streams.to_vec();
            Joined { streams, after }.event(&self.topic)
        };
        joined.chunks(JOINED_AT_ONCE).map(event_for).collect()
    }

    /// Commits some more deletes. False if no Datastream is waiting for that.
    pub(super) async fn see_off_leavers(&mut self) -> bool {
        if self
            .mirroring
            .stored
            .as_ref()
            .is_none_or(|it| it.leaving.is_empty())
        {
            return false;
        }
        if let Err(error) = Box::pin(self.go_on_with_departure()).await {
            warn_store_failed("reading a ledger", &error);
            self.mirroring.departure = None;
            tokio::time::sleep(TRY_AGAIN_AFTER).await;
        }
        true
    }

    async fn go_on_with_departure(&mut self) -> store::Result<()> {
        let directory = std::sync::Arc::clone(&self.directory);
        let core = &directory.core;
        let mut departure = match self.mirroring.departure.take() {
            Some(departure) => departure,
            None => {
                let leaving = self
                    .mirroring
                    .stored
                    .iter()
                    .flat_map(|it| it.leaving.clone());
                let leaving: BTreeMap<_, _> = leaving.collect();
                let Some(inventory) = Inventory::of(core, &directory.source).await? else {
                    self.end_departure(&leaving, Vec::new()).await;
                    return Ok(());
                };
                Departure {
                    read_through: leaving.values().copied().min().unwrap_or_default(),
                    leaving,
                    inventory,
                    spared: HashSet::new(),
                    deleted: BTreeMap::new(),
                }
            }
        };
        let rows = departure.inventory.next(core).await?;
        // After the ledger, so that it has the cause of all that the ledger shows.
        self.read_source_for(&mut departure).await?;
        let is_last = rows.is_none();
        let rows = rows.unwrap_or_else(|| std::mem::take(&mut departure.deleted));
        let deletes = rows.iter().filter(|(id, stream)| {
            departure.leaving.contains_key(stream) && !departure.spared.contains(id)
        });
        let events: Vec<_> = deletes
            .map(|(id, stream)| self.departure_of(id, stream))
            .collect();
        if is_last {
            self.end_departure(&departure.leaving, events).await;
            return Ok(());
        }
        self.mirroring.departure = Some(departure);
        if !events.is_empty() {
            self.commit(events).await;
        }
        Ok(())
    }

    async fn read_source_for(&self, departure: &mut Departure) -> store::Result<()> {
        let log = &self.directory.core.log;
        log.wait_for_own_commits().await;
        let head = log.seen_head();
        let mut reader = log.reader(Selector::of(&self.directory.source));
        while departure.read_through < head {
            let page = reader
                .read_after(departure.read_through, ReadLimit::events(EVENTS_AT_ONCE))
                .await?;
            departure.read_through = if page.scanned == departure.read_through {
                head
            } else {
                page.scanned
            };
            for Selected { event, observed } in self.observations(&page) {
                let stream = &observed.stream;
                let left_after = departure
                    .leaving
                    .get(stream)
                    .filter(|it| **it < event.position);
                let entity = Entity::parse(self.directory.layout.version, &event.payload);
                let Some(id) = entity.and_then(|entity| entity.id()) else {
                    continue;
                };
                let was_deleted = departure.deleted.contains_key(&id);
                let stays = || {
                    self.members
                        .as_ref()
                        .is_some_and(|it| it.listed.has(stream))
                };
                match (left_after, event.change) {
                    (Some(_), Some(Change::Delete)) => {
                        departure.deleted.insert(id, stream.clone());
                    }
                    (Some(_), Some(Change::Create)) if !was_deleted => {
                        departure.spared.insert(id);
                    }
                    (None, _) if was_deleted && !event.is_delete() && stays() => {
                        departure.spared.insert(id);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn end_departure(&mut self, left: &BTreeMap<Stream, Position>, events: Vec<NewEvent>) {
        if let Some(stored) = &mut self.mirroring.stored {
            stored
                .leaving
                .retain(|stream, _| !left.contains_key(stream));
        }
        self.commit_with_states(events, Saving::Membership).await;
    }

    fn departure_of(&self, id: &EntityId, stream: &Stream) -> NewEvent {
        let (publisher, version) = (
            &self.directory.client.publisher,
            self.directory.layout.version,
        );
        let payload = deletion(publisher, version, "Observations", id, Some(stream));
        NewEvent {
            change: Some(Change::Delete),
            origin: Origin::Membership,
            ..NewEvent::new(self.topic.clone(), payload.into())
        }
    }
}
