//! Compares a publisher with the log on an operator's request. It runs on any node, and with
//! backfill off too.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::coverage::stored_start;
use super::offering;
use super::pager::Pager;
use super::records::Records;
use crate::core::Core;
use crate::model::change::Change;
use crate::model::sent::{CollectionId, IfUnsent};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::sensorthings::follow::{
    Among, Answer, Audit, Audited, AuditedView, CollectionProgress, Depth, Directory, Filter, Key,
    KeyRange, Keying, Listing, Offer, Page, Period, Placement, Question, Read, Record, Route,
    Routes, Row, Selection, ServedBy, Sizes, Start, Wanted, batch_of,
};
use crate::sensorthings::odata::Direction;
use crate::store::topics::TopicStatus;
use crate::store::{self, retry_transient};

/// How long the broker gets to bring what the API already shows.
const SETTLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDifference {
    Count,
    Repair,
}

/// Each counts an entity once for every topic that has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    /// Entities of the publisher that were held against the log.
    pub checked: usize,
    /// Those that the log never had.
    pub missing: usize,
    /// Those of which it has another version.
    pub changed: usize,
    /// Entities that it has, and the publisher no longer does.
    pub deleted: usize,
    /// Entities that are older than what the hub remembers, so that it cannot tell.
    pub unknown: usize,
    /// Events that were appended.
    pub repaired: usize,
}

/// One collection's part of a verification.
pub struct Part {
    client: Arc<PublisherClient>,
    pager: Pager,
    id: CollectionId,
    progress: CollectionProgress,
    /// `None` with backfill off.
    directory: Option<Directory>,
    owed_after: Option<Timestamp>,
    is_held: bool,
    views: Vec<AuditedView>,
    placements: Vec<Placement>,
    topics: HashMap<i64, TopicKey>,
    /// The highest key that it has yet to read.
    next: Option<Key>,
    back_to: Option<Timestamp>,
    is_cut_short: bool,
}

#[derive(Default)]
pub struct Plan {
    pub parts: Vec<Part>,
    /// Topics that cannot be compared with their publisher.
    pub left_out: usize,
}

impl Plan {
    /// A period is of phenomenon time, so it leaves only Observations.
    pub async fn new(core: &Arc<Core>, period: Period) -> store::Result<Self> {
        let mut rows = HashMap::new();
        for publisher in core.settings.publishers.iter() {
            rows.extend(core.store.following().of_publisher(&publisher.root).await?);
        }
        let records = Records::of(rows);
        let horizon = core.log.ledger().horizon().await?;
        let mut left_out = 0;
        let mut parts = BTreeMap::new();
        for row in core.store.topics().all().await? {
            let Some(client) = core
                .publisher_of(&row.topic)
                .filter(|_| row.status == TopicStatus::Subscribed)
            else {
                continue;
            };
            let backfill = client.publisher.backfill;
            let start = if backfill {
                stored_start(&row)
            } else {
                Some(Start::before_any_change(row.created_at))
            };
            let placed = client.publisher.place(&row.topic).ok();
            let record = placed
                .as_ref()
                .and_then(|(it, _)| records.of_view(it.view.id.0));
            let is_polled = record.is_some_and(|it| it.served_by == ServedBy::Polling);
            let Some(((placement, parent), start)) = placed
                .filter(|(it, _)| it.opacity.is_none() || is_polled)
                .zip(start)
            else {
                left_out += 1;
                continue;
            };
            if !period.is_all_time() && !placement.collection.is_observations {
                continue;
            }
            let id = placement.collection.id;
            let part = parts
                .entry(id)
                .or_insert_with(|| Part::new(core, client, id));
            if !backfill {
                part.progress.scope.include(parent.as_ref());
                let owed_after = horizon.max(row.created_at);
                part.owed_after = Some(part.owed_after.map_or(owed_after, |it| it.min(owed_after)));
            }
            part.is_held |= record.is_some_and(|it| it.hold.is_some());
            let index = part
                .views
                .iter()
                .position(|it| it.spec == placement.view)
                .unwrap_or_else(|| {
                    let passed_on = record.map_or(0, |it| it.progress.passed_on);
                    part.views.push(AuditedView {
                        spec: placement.view,
                        routes: Routes::default(),
                        passed_on,
                    });
                    part.placements.push(placement);
                    part.views.len() - 1
                });
            let created_at = row.created_at;
            part.views[index].routes.add(
                row.topic.hash64(),
                Route {
                    parent,
                    created_at,
                    start,
                },
            );
            part.topics.insert(row.topic.hash64(), row.topic);
            tokio::task::consume_budget().await;
        }
        for part in parts
            .values_mut()
            .filter(|part| part.client.publisher.backfill)
        {
            part.directory = Some(Directory::of(
                core.log
                    .ledger()
                    .summaries(part.id)
                    .await?
                    .unwrap_or_default(),
            ));
        }
        let parts = parts.into_values().collect();
        Ok(Self { parts, left_out })
    }
}

impl Part {
    fn new(core: &Arc<Core>, client: &Arc<PublisherClient>, id: CollectionId) -> Self {
        Self {
            client: Arc::clone(client),
            pager: Pager::new(core, client),
            id,
            progress: CollectionProgress::new(Timestamp::now()),
            directory: None,
            owed_after: None,
            is_held: false,
            views: Vec::new(),
            placements: Vec::new(),
            topics: HashMap::new(),
            next: Some(Key::MAX),
            back_to: None,
            is_cut_short: false,
        }
    }

    /// One of its topics, to name it by.
    pub fn topic(&self) -> Option<&TopicKey> {
        self.topics.values().min()
    }

    pub fn topics(&self) -> usize {
        self.topics.len()
    }

    pub fn has_ended(&self) -> bool {
        self.next.is_none()
    }

    /// The phenomenon time back to which it went, if it left out older entities.
    pub fn limit(&self) -> Option<Option<Timestamp>> {
        self.is_cut_short.then_some(self.back_to)
    }

    /// Compares the next page, and adds to the tally.
    pub async fn step(
        &mut self,
        core: &Core,
        period: Period,
        on_difference: OnDifference,
        tally: &mut Tally,
    ) -> Result<(), ApiError> {
        let Some(mut keys) = self.next_keys(period) else {
            self.is_cut_short = true;
            self.next = None;
            return Ok(());
        };
        let read = || core.store.following().get(vec![self.id.0]);
        let records = Records::of(retry_transient("reading the follower's progress", read).await);
        if let Some(Record::Collection(progress)) = records.0.into_values().next() {
            self.progress = *progress;
        }
        let Page { rows, reached } = self.list(keys, period).await?;
        if self.progress.keying == Keying::Id && rows.iter().any(|row| row.id.number().is_none()) {
            self.progress.keying = Keying::for_text(self.placements[0].collection.is_observations);
            return Ok(());
        }
        keys.first = reached.unwrap_or(keys.first);

        let mut audited = self.audit(core, keys, &rows, period).await;
        if audited.wanted.iter().any(|wanted| !wanted.is_empty()) {
            tokio::time::sleep(SETTLE).await;
            audited.wanted = self.audit(core, keys, &rows, period).await.wanted;
        }
        tally.checked += audited.checked;
        tally.unknown += audited.unknown;
        for (placement, wanted) in self.placements.iter().zip(audited.wanted) {
            let mut offers = self.differences(placement, &wanted).await?;
            offers.iter().for_each(|offer| tally.count(offer));
            offers.retain(|offer| {
                on_difference == OnDifference::Repair && (offer.payload.is_some() || !self.is_held)
            });
            let offers = offers
                .into_iter()
                .map(|it| (self.topics[&it.seen_entity.key.topic_hash].clone(), it));
            let appended = offering::append(
                core,
                &self.client.publisher,
                None,
                &placement.of_view,
                offers.collect(),
            );
            tally.repaired += appended.await.stored;
        }
        self.back_to = rows.last().and_then(|row| row.time).or(self.back_to);
        self.next = keys.first.checked_sub(1);
        Ok(())
    }

    /// As many as the ledger has a page of. `None` where it ends, unless a period reaches further.
    fn next_keys(&self, period: Period) -> Option<KeyRange> {
        let mut keys = KeyRange::through(self.next?);
        let Some(directory) = &self.directory else {
            return Some(keys);
        };
        if period.since.is_none() && directory.over(keys).all(|block| !block.is_seen()) {
            return None;
        }
        let mut entries = 0;
        for block in directory.over(keys).rev() {
            keys.first = block.range.first;
            entries += block.entries;
            if entries >= Sizes::USUAL.page || !block.is_seen() {
                break;
            }
        }
        Some(keys)
    }

    async fn list(&self, keys: KeyRange, period: Period) -> Result<Page<Row>, ApiError> {
        let scope = &self.progress.scope;
        let selection = Selection {
            among: Among::Keys(self.progress.keying, keys.into()),
            parents: scope.named_at(scope.level()),
            canary: None,
        };
        let listing = Listing {
            depth: Depth::Content,
            direction: Direction::Descending,
            limit: Sizes::USUAL.page,
        };
        let question = Question::List(self.id, selection, listing);
        match self
            .pager
            .answer(&self.placements[0], &question, Purpose::Bulk, period)
            .await?
        {
            Answer::Listed(page) => Ok(page),
            _ => Err(ApiError::NotSensorThings),
        }
    }

    async fn audit(&self, core: &Core, keys: KeyRange, rows: &[Row], period: Period) -> Audited {
        let read = Read {
            collection: self.id,
            keying: self.progress.keying,
            keys: keys.into(),
            ids: Vec::new(),
            views: self.views.iter().map(|view| view.spec.id).collect(),
        };
        let stored = retry_transient("reading the ledger", || core.log.ledger().read(&read)).await;
        let (blocks, sent) = stored.unwrap_or_default();
        let audit = Audit {
            progress: &self.progress,
            views: &self.views,
            period,
            owed_after: self.owed_after,
        };
        audit.of(keys, rows, blocks, &sent)
    }

    async fn differences(
        &self,
        placement: &Placement,
        mut wanted: &[Wanted],
    ) -> Result<Vec<Offer>, ApiError> {
        let view = placement.view;
        let mut offers = Vec::new();
        while !wanted.is_empty() {
            let (selection, asked) = batch_of(wanted.iter(), self.progress.keying, Sizes::USUAL);
            let question = Question::Fetch(view.id, selection);
            let Answer::Fetched(page) = self
                .pager
                .answer(placement, &question, Purpose::Bulk, Period::default())
                .await?
            else {
                return Err(ApiError::NotSensorThings);
            };
            let answered =
                wanted[..asked].partition_point(|it| page.reached.is_none_or(|key| it.key <= key));
            let rows: HashMap<_, _> = page.rows.iter().map(|row| (&row.id, row)).collect();
            for wanted in &wanted[..answered] {
                offers.extend(wanted.needs.iter().filter_map(|need| {
                    match rows.get(&wanted.id).filter(|row| need.is_on_topic(row)) {
                        Some(row) => need.version(view, wanted, row),
                        None if need.is_listed && view.filter == Filter::None => None,
                        None => need.delete(view, wanted),
                    }
                }));
            }
            wanted = &wanted[answered..];
        }
        Ok(offers)
    }
}

impl Tally {
    fn count(&mut self, offer: &Offer) {
        match offer.seen_entity.if_unsent {
            IfUnsent::Is(Some(Change::Delete)) => self.deleted += 1,
            IfUnsent::Is(Some(Change::Update)) => self.changed += 1,
            _ => self.missing += 1,
        }
    }
}
