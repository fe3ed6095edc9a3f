//! One pass over a query's entities, newest first, which finds what rising ids cannot.
//!
//! Each page is held against the ledger. Deletions are found the other way round, as entries that
//! the listing lacks. Where ids are numbers, a page covers a range of them in one snapshot, so its
//! deletions are known at once. Other ids have only the publisher's own order, and paging can miss
//! a row. Their deletions are looked for at the end, and each is confirmed by asking for its id.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::listing::{Listing, Page};
use super::members::Member;
use super::mender::{Mender, Task};
use super::progress::Compared;
use super::start::Extent;
use crate::model::ledger::{Among, Entry, EntryKey, Known};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{ApiError, ApiRequest};
use crate::sensorthings::odata::{Direction, Expression, Operator, Options, id_batches};
use crate::store::retry_transient;

/// A publisher may answer from a replica that does not have its newest entities yet.
pub const TOO_NEW_TO_BE_GONE: Duration = Duration::from_secs(2);
const ENTRIES_AT_ONCE: usize = 2000;

/// Of phenomenon time.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Period {
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn is_all_time(self) -> bool {
        self == Self::default()
    }

    fn contains(self, time: Option<Timestamp>) -> bool {
        self.since.is_none_or(|since| time >= Some(since))
            && self
                .until
                .is_none_or(|until| time.is_some_and(|it| it < until))
    }
}

#[derive(Clone, Copy)]
pub struct Scope {
    pub floor: Extent,
    pub period: Period,
    /// It ends with the page that reaches this many entities.
    pub depth: usize,
}

/// How far a listing by phenomenon time has got. FROST's own next links pass over Observations
/// whose times overlap an interval at the end of a page.
#[derive(Clone, Copy)]
struct TimeMark {
    oldest: Timestamp,
    /// How many of those that were listed start in that millisecond.
    ties: usize,
}

impl TimeMark {
    fn after(page: &Page, earlier: Option<Self>) -> Result<Option<Self>, ApiError> {
        let mut mark = earlier;
        for item in &page.items {
            let time = item.phenomenon_time.ok_or(ApiError::NotSensorThings)?;
            let ties = match mark {
                Some(mark) if time > mark.oldest => return Err(ApiError::Disobedient),
                Some(mark) if time == mark.oldest => mark.ties + 1,
                _ => 1,
            };
            mark = Some(Self { oldest: time, ties });
        }
        Ok(mark)
    }
}

enum Next {
    /// By id, from the highest or from below this one.
    ById(Option<i64>),
    ByTime(Option<TimeMark>),
    Link(Box<ApiRequest>),
    Ended(Extent),
}

pub struct Comparison {
    scope: Scope,
    next: Next,
    reach: Compared,
    /// Hashes of the keys that have been listed, and whose entries have yet to be gone through.
    listed: HashSet<u64>,
    hasher: RandomState,
}

impl Comparison {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            next: Next::ById(None),
            reach: Compared {
                at: Timestamp::now(),
                entities: 0,
                is_whole: false,
                back_to: None,
                back_to_id: None,
            },
            listed: HashSet::new(),
            hasher: RandomState::new(),
        }
    }

    /// For Observations whose ids are known to be text, which saves finding that out.
    pub fn by_time(self) -> Self {
        let next = Next::ByTime(None);
        Self { next, ..self }
    }

    pub fn floor(&self) -> Extent {
        self.scope.floor
    }

    pub fn reach(&self) -> &Compared {
        &self.reach
    }

    /// Once it has ended.
    pub fn extent(&self) -> Option<Extent> {
        match self.next {
            Next::Ended(extent) => Some(extent),
            _ => None,
        }
    }

    /// Does the next page. After an error it can be called again, always with the same members.
    pub async fn step(
        &mut self,
        listing: Listing<'_>,
        mender: &mut Mender<'_>,
    ) -> Result<(), ApiError> {
        let request = match &self.next {
            Next::Ended(_) => return Ok(()),
            Next::ById(below) => {
                listing.by_id(self.conditions(listing, *below), Direction::Descending)
            }
            Next::ByTime(mark) => self.request_by_time(listing, *mark),
            Next::Link(request) => ApiRequest::clone(request),
        };
        let mut page = listing.page(&request).await?;
        let next = match (&self.next, page.numbers()) {
            (Next::ById(below), Some(ids)) => {
                self.take_numbered(listing, mender, &page, &ids, *below)
                    .await?
            }
            (Next::ById(_), None) if listing.query.path.is_observations() => {
                self.next = Next::ByTime(None);
                return Ok(());
            }
            _ => self.take_unordered(listing, mender, &mut page).await?,
        };
        self.next = next;
        self.reach.entities += page.items.len();
        self.reach.is_whole = self.extent() == Some(Extent::Whole);
        if let Some(last) = page.items.last() {
            self.reach.back_to = last.phenomenon_time;
            self.reach.back_to_id = last.id.number();
        }
        Ok(())
    }

    fn request_by_time(&self, listing: Listing<'_>, mark: Option<TimeMark>) -> ApiRequest {
        let time = listing.query.path.version().phenomenon_time();
        let mut options = Options::default()
            .filtered(self.conditions(listing, None))
            .ordered_by(time, Direction::Descending)
            .ordered_by("id", Direction::Descending);
        if let Some(TimeMark { oldest, ties }) = mark {
            // With "lt", an interval would be judged by its end.
            let later = oldest.plus(Duration::from_millis(1));
            let is_earlier = Expression::compare(time, Operator::Ge, later).negated();
            options = options.filtered([is_earlier]).skipping(ties);
        }
        listing.request(options)
    }

    fn conditions(&self, listing: Listing<'_>, below: Option<i64>) -> Vec<Expression> {
        let time = listing.query.path.version().phenomenon_time();
        let Period { since, until } = self.scope.period;
        let mut conditions = Vec::new();
        conditions.extend(below.map(|id| Expression::compare("id", Operator::Lt, id)));
        conditions.extend(since.map(|since| Expression::compare(time, Operator::Ge, since)));
        conditions.extend(until.map(|until| Expression::compare(time, Operator::Lt, until)));
        if let Extent::FromId(lowest) = self.scope.floor {
            conditions.push(Expression::compare("id", Operator::Ge, lowest));
        }
        conditions
    }

    fn is_deep_enough(&self, page: &Page) -> bool {
        self.reach.entities + page.items.len() >= self.scope.depth
    }

    async fn take_numbered(
        &mut self,
        listing: Listing<'_>,
        mender: &mut Mender<'_>,
        page: &Page,
        ids: &[i64],
        below: Option<i64>,
    ) -> Result<Next, ApiError> {
        let highest = below.map_or(i64::MAX, |id| id.saturating_sub(1));
        if !ids.iter().rev().is_sorted() || ids.first().is_some_and(|id| *id > highest) {
            return Err(ApiError::Disobedient);
        }
        mender.take(page).await;
        self.listed.clear();
        self.remember(listing, page);

        let last = ids.last().copied().filter(|_| page.has_more());
        let mut first = last.unwrap_or(i64::MIN);
        if let Extent::FromId(floor) = self.scope.floor {
            first = first.max(floor);
        }
        let among = Among::Numbers {
            first,
            last: highest,
        };
        self.find_deleted(listing, mender, among, self.scope.floor, page.asked_at)
            .await?;
        Ok(match last {
            None => Next::Ended(self.scope.floor),
            Some(last) if self.is_deep_enough(page) => Next::Ended(Extent::FromId(last)),
            Some(last) => Next::ById(Some(last)),
        })
    }

    async fn take_unordered(
        &mut self,
        listing: Listing<'_>,
        mender: &mut Mender<'_>,
        page: &mut Page,
    ) -> Result<Next, ApiError> {
        let floor = self.scope.floor;
        let listed = page.items.len();
        let has_more = page.has_more();
        let further = match self.next {
            Next::ByTime(mark) => Some(Next::ByTime(TimeMark::after(page, mark)?)),
            _ => page.next.take().map(Box::new).map(Next::Link),
        };
        page.items
            .retain(|it| floor.covers(&it.id, it.phenomenon_time));
        mender.take(page).await;
        self.remember(listing, page);

        let extent = match further {
            _ if page.items.len() < listed || !has_more => floor,
            Some(next) if !self.is_deep_enough(page) => return Ok(next),
            Some(Next::ByTime(Some(mark))) => Extent::After(mark.oldest),
            None if self.reach.entities > 0 => floor,
            _ => Extent::Unknown,
        };
        let among = match extent {
            Extent::Unknown => return Ok(Next::Ended(extent)),
            Extent::After(time) => Among::NamesAfter(time),
            Extent::Whole | Extent::FromId(_) => Among::Names,
        };
        self.find_deleted(listing, mender, among, extent, self.reach.at)
            .await?;
        Ok(Next::Ended(extent))
    }

    fn remember(&mut self, listing: Listing<'_>, page: &Page) {
        for item in &page.items {
            for member in &item.topics {
                let key = member.key(listing.query, &item.id);
                self.listed.insert(self.hasher.hash_one(key));
            }
        }
    }

    /// Goes through these entries, as far as the listing should have had them.
    async fn find_deleted(
        &self,
        listing: Listing<'_>,
        mender: &mut Mender<'_>,
        among: Among,
        extent: Extent,
        asked_at: Timestamp,
    ) -> Result<(), ApiError> {
        if matches!(mender.task, Task::Begin) {
            return Ok(());
        }
        let ledger = listing.core.log.ledger();
        let mut after: Option<EntryKey> = None;
        loop {
            let read = || ledger.among(listing.query.id, among, after.as_ref(), ENTRIES_AT_ONCE);
            let entries = retry_transient("reading the ledger", read).await;
            let is_last = entries.len() < ENTRIES_AT_ONCE;
            after = entries.last().map(|entry| entry.key.clone());

            let mut absent = Vec::new();
            for entry in entries {
                if let Some(member) = listing.members.get(entry.key.topic_hash)
                    && self.is_absent(&entry, extent, asked_at)
                {
                    absent.push((Arc::clone(member), entry));
                }
            }
            let is_certain = self.scope.period.is_all_time()
                && absent
                    .iter()
                    .all(|(_, it)| it.key.entity.number().is_some());
            if is_certain {
                mender.take_absent(absent, asked_at).await;
            } else {
                confirm_deleted(listing, mender, absent).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn is_absent(&self, entry: &Entry, extent: Extent, asked_at: Timestamp) -> bool {
        entry.known != Known::Gone
            && asked_at.since(entry.seen_at) >= TOO_NEW_TO_BE_GONE
            && extent.covers(&entry.key.entity, entry.phenomenon_time)
            && self.scope.period.contains(entry.phenomenon_time)
            && !self.listed.contains(&self.hasher.hash_one(&entry.key))
    }
}

/// Asks for each by its id. One that is there after all may have been given another time.
pub async fn confirm_deleted(
    listing: Listing<'_>,
    mender: &mut Mender<'_>,
    suspects: Vec<(Arc<Member>, Entry)>,
) -> Result<(), ApiError> {
    let ids = suspects.iter().map(|(_, entry)| &entry.key.entity);
    let batches: Vec<_> = id_batches("id", ids).collect();
    let mut suspects = suspects.into_iter();
    for batch in batches {
        let mut absent: Vec<_> = suspects.by_ref().take(batch.ids).collect();
        let asked_at = Timestamp::now();
        let mut request = Some(listing.by_id([batch.condition], Direction::Ascending));
        for _ in 0..batch.ids {
            let Some(next) = request else { break };
            let page = listing.page(&next).await?;
            absent.retain(|(member, entry)| {
                let mut same = page.items.iter().filter(|it| it.id == entry.key.entity);
                !same.any(|item| item.topics.iter().any(|it| it.hash == member.hash))
            });
            mender.take(&page).await;
            request = page.next;
        }
        mender.take_absent(absent, asked_at).await;
    }
    Ok(())
}
