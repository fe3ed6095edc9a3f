//! What the reconciler stores of its work, to go on after a restart and for every node to show.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::claims::StoredClaims;
use super::holes::Holes;
use super::query::Query;
use super::ranges::{IdRange, IdRanges};
use super::start::Extent;
use crate::model::sensorthings::Version;
use crate::model::time::Timestamp;
use crate::model::topic::Root;
use crate::model::word::word_enum;
use crate::outbound::sensorthings::ApiError;

const MAX_OWED_RANGES: usize = 200;

word_enum! {
    /// How a topic's events reach the hub.
    ServedBy {
        /// From the broker, and from the publisher's API where the broker has missed them.
        Mqtt = "mqtt",
        /// The broker does not publish them, or there is none, so the hub asks the API.
        Polling = "polling",
    }
}

impl ServedBy {
    /// Whether the query's events come without ids, so that nobody can tell which are missing.
    pub fn hides_ids(self, query: &Query) -> bool {
        self == Self::Mqtt && !query.selects("id")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: String,
    /// Whether the same request will fail again.
    pub is_permanent: bool,
    pub since: Timestamp,
}

impl Problem {
    pub fn of(error: &ApiError) -> Self {
        Self {
            is_permanent: !error.is_transient(),
            ..Self::permanent(error)
        }
    }

    pub fn permanent(reason: &impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            is_permanent: true,
            since: Timestamp::now(),
        }
    }

    /// Takes an earlier one's place, and keeps its time.
    pub fn continue_in(self, earlier: &mut Option<Self>) {
        let since = earlier.as_ref().map_or(self.since, |earlier| earlier.since);
        *earlier = Some(Self { since, ..self });
    }
}

/// How far the ids of a publisher's Observations have been seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frontier {
    /// Each id up to here is in a hole, or has been handed to the queries.
    pub through: i64,
    pub holes: Holes,
    pub polled_at: Timestamp,
    /// The ids are not numbers, so new Observations are found by comparing.
    pub is_text: bool,
    /// Why it cannot poll.
    pub problem: Option<Problem>,
    pub holes_problem: Option<Problem>,
}

impl Frontier {
    /// `through` is `None` if the ids are text.
    pub fn new(through: Option<i64>, polled_at: Timestamp) -> Self {
        Self {
            through: through.unwrap_or(0),
            holes: Holes::default(),
            polled_at,
            is_text: through.is_none(),
            problem: None,
            holes_problem: None,
        }
    }

    pub fn checked_through(&self) -> Timestamp {
        let of_holes = self.holes.checked_through();
        of_holes.map_or(self.polled_at, |time| time.min(self.polled_at))
    }

    fn any_problem(&self) -> Option<&Problem> {
        self.problem.as_ref().or(self.holes_problem.as_ref())
    }
}

/// Ids among which a query has yet to look for what the log lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owed {
    pub ids: IdRanges,
    /// None of them was stored before this.
    pub since: Timestamp,
}

impl Owed {
    pub fn add_to(self, owed: &mut Option<Self>) {
        let owed = owed.get_or_insert(Self {
            ids: IdRanges::default(),
            since: self.since,
        });
        owed.since = owed.since.min(self.since);
        owed.ids.extend(self.ids.as_slice().iter().copied());
        owed.ids.widen_to(MAX_OWED_RANGES);
    }

    /// `None` if there are no ids.
    pub fn of(ids: impl IntoIterator<Item = IdRange>, since: Timestamp) -> Option<Self> {
        let ids: IdRanges = ids.into_iter().collect();
        (!ids.is_empty()).then_some(Self { ids, since })
    }
}

/// How far the latest comparison of content went, from the newest entity back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Compared {
    /// When it began. Corrections and deletions from before this have been found, as far as it went.
    pub at: Timestamp,
    pub entities: usize,
    /// Whether it reached the oldest entity.
    pub is_whole: bool,
    /// The phenomenon time of the last Observation that it reached.
    pub back_to: Option<Timestamp>,
    /// The id of the last entity that it reached, if that is a number.
    pub back_to_id: Option<i64>,
}

/// A comparison that ran to its end. For each topic that had started by then, the ledger has every
/// entity within its extent, so one that it lacks is new.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub began: Timestamp,
    pub extent: Extent,
}

/// The oldest that is compared. It never moves back, since the ledger forgets what lies before it.
pub fn floor(baseline: Option<Baseline>) -> Extent {
    match baseline.map(|baseline| baseline.extent) {
        None | Some(Extent::Unknown) => Extent::Whole,
        Some(extent) => extent,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueryProgress {
    pub served_by: ServedBy,
    pub owed: Option<Owed>,
    pub baseline: Option<Baseline>,
    pub compared: Option<Compared>,
    pub problem: Option<Problem>,
    /// Some of its topics have yet to start.
    pub is_starting: bool,
}

impl QueryProgress {
    pub fn new(served_by: ServedBy) -> Self {
        Self {
            served_by,
            owed: None,
            baseline: None,
            compared: None,
            problem: None,
            is_starting: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PublisherProgress {
    /// By version.
    pub frontiers: BTreeMap<String, Frontier>,
    pub summary: Summary,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<StoredClaims>,
}

/// Over all of a publisher's topics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub checked_through: Option<Timestamp>,
    /// Of the query that has been compared least.
    pub compared: Option<Compared>,
    /// Those that `checked_through` says nothing about.
    pub unchecked_topics: usize,
    pub problem: Option<String>,
}

impl PublisherProgress {
    pub fn row_id(root: &Root) -> i64 {
        root.join("").hash64()
    }

    pub fn frontier(&self, version: Version) -> Option<&Frontier> {
        self.frontiers.get(version.as_str())
    }

    /// The one that finds the query's new entities, if any does.
    pub fn frontier_of(&self, query: &Query) -> Option<&Frontier> {
        let frontier = self.frontier(query.path.version())?;
        (query.path.is_observations() && !frontier.is_text).then_some(frontier)
    }

    /// Every entity that was stored for the query's started topics by then is in the log.
    pub fn checked_through(&self, query: &Query, progress: &QueryProgress) -> Option<Timestamp> {
        if progress.served_by.hides_ids(query) {
            return None;
        }
        let Some(frontier) = self.frontier_of(query) else {
            // A comparison that stopped short in no known order says nothing about new entities.
            let baseline = progress.baseline?;
            return (baseline.extent != Extent::Unknown).then_some(baseline.began);
        };
        let seen_through = frontier.checked_through();
        let owed_since = progress.owed.as_ref().map(|owed| owed.since);
        Some(owed_since.map_or(seen_through, |since| since.min(seen_through)))
    }

    pub fn problem<'p>(
        &'p self,
        query: &Query,
        progress: &'p QueryProgress,
    ) -> Option<&'p Problem> {
        let of_frontier = self.frontier_of(query).and_then(Frontier::any_problem);
        progress.problem.as_ref().or(of_frontier)
    }
}
