//! Compares a publisher with the log on an operator's request. It runs on any node, and with
//! backfill off too.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::comparison::{Comparison, Period, Scope};
use super::coverage::{StoredProgress, stored_start};
use super::listing::{Detail, Listing};
use super::members::{Member, Members};
use super::mender::{Mender, SETTLE, Tally, Task};
use super::progress::{Baseline, Compared, QueryProgress, ServedBy, floor};
use super::query::{Placement, Query};
use super::ranges::IdRanges;
use super::start::{Extent, Start};
use crate::core::Core;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::PublisherClient;
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::store;
use crate::store::topics::{TopicRow, TopicStatus};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDifference {
    Count,
    Repair,
}

/// One query's part of a verification.
pub struct Part {
    client: Arc<PublisherClient>,
    query: Query,
    members: Members,
    served_by: ServedBy,
    baseline: Option<Baseline>,
    comparison: Option<Comparison>,
}

#[derive(Default)]
pub struct Plan {
    pub parts: Vec<Part>,
    /// Topics that cannot be compared with their publisher.
    pub left_out: usize,
}

impl Plan {
    /// A period is of phenomenon time, so it leaves only Observations.
    pub async fn new(core: &Core, period: Period) -> store::Result<Self> {
        let mut plan = Self::default();
        let mut parts = BTreeMap::new();
        let mut stored = StoredProgress(Default::default());
        for publisher in core.settings.publishers.iter() {
            let rows = core.store.following().of_publisher(&publisher.root).await?;
            stored.0.extend(rows);
        }
        let horizon = core.log.ledger().horizon().await?;
        for row in core.store.topics().all().await? {
            let Some(client) = core.publisher_of(&row.topic) else {
                continue;
            };
            if row.status != TopicStatus::Subscribed {
                continue;
            }
            let start = stored_start(&row);
            let placement = Placement::of(&client.publisher, &row.topic).ok();
            let progress_of = |it: &Placement| stored.get::<QueryProgress>(it.query.id.0);
            let progress = placement.as_ref().and_then(progress_of);
            let served_by = progress.as_ref().map_or(ServedBy::Mqtt, |it| it.served_by);
            let has_ids = |it: &Placement| !served_by.hides_ids(&it.query);
            let Some(Placement { query, slot }) = placement.filter(has_ids) else {
                plan.left_out += 1;
                continue;
            };
            if !period.is_all_time() && !query.path.is_observations() {
                continue;
            }
            let start = start.unwrap_or_else(|| assumed_start(&row, horizon));
            let part = parts.entry(query.id).or_insert_with(|| Part {
                client: Arc::clone(client),
                query,
                members: Members::default(),
                served_by,
                baseline: progress.and_then(|it| it.baseline),
                comparison: None,
            });
            let member = Member::new(&row, slot, Arc::new(start));
            part.members.add(Arc::new(member));
            tokio::task::consume_budget().await;
        }
        plan.parts = parts.into_values().collect();
        Ok(plan)
    }
}

/// Where the reconciler has noted no start, an Observation counts as owed if its phenomenon time
/// lies after the topic was subscribed, and after what the ledger may have forgotten.
fn assumed_start(row: &TopicRow, horizon: Timestamp) -> Start {
    Start {
        // No comparison has had the topic.
        at: Timestamp(i64::MAX),
        highest_id: None,
        holes: IdRanges::default(),
        noted: Extent::After(horizon.max(row.created_at)),
    }
}

impl Part {
    /// One of its topics, to name it by.
    pub fn topic(&self) -> Option<&TopicKey> {
        self.members.iter().map(|member| &member.topic).min()
    }

    pub fn topics(&self) -> usize {
        self.members.len()
    }

    pub fn has_ended(&self) -> bool {
        let comparison = self.comparison.as_ref();
        comparison.is_some_and(|comparison| comparison.extent().is_some())
    }

    /// How far it went, if it left out older entities.
    pub fn limit(&self) -> Option<&Compared> {
        let reach = self.comparison.as_ref()?.reach();
        (!reach.is_whole).then_some(reach)
    }

    /// Compares the next page, and adds to the tally.
    pub async fn step(
        &mut self,
        core: &Core,
        period: Period,
        on_difference: OnDifference,
        tally: &mut Tally,
    ) -> Result<(), ApiError> {
        // A period may reach back further, and what lies there is counted as unknown.
        let floor = match period.since {
            Some(_) => Extent::Whole,
            None => floor(self.baseline),
        };
        let depth = usize::MAX;
        let scope = Scope {
            floor,
            period,
            depth,
        };
        let comparison = self
            .comparison
            .get_or_insert_with(|| Comparison::new(scope));
        let listing = Listing {
            core,
            api: core.api(&self.client, Purpose::Bulk),
            query: &self.query,
            members: &self.members,
            detail: Detail::Entities,
        };
        let mut mender = Mender {
            core,
            publisher: &self.client.publisher,
            query: &self.query,
            task: match on_difference {
                OnDifference::Count => Task::Verify,
                OnDifference::Repair => Task::VerifyAndRepair,
            },
            served_by: self.served_by,
            baseline: self.baseline,
            claims: None,
            leave_above: None,
            settle: SETTLE,
            tally: *tally,
        };
        let outcome = comparison.step(listing, &mut mender).await;
        *tally = mender.tally;
        outcome
    }
}
