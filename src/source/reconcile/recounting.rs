//! Looks at the holes again, for transactions that have committed late.
//!
//! It runs beside the frontier's polls, which a slow count must not hold up. The youngest holes
//! are looked at in every round. Where a day's holes need more counts than that, the older ones
//! take turns in between, and `checked_through` lags by as long as that takes.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::context::Context;
use super::holes::{Hole, checked_through, rows_in};
use super::ids::{IDS_PER_PAGE, Ids};
use super::progress::{Owed, Problem};
use super::ranges::{IdRange, IdRanges};
use crate::model::sensorthings::Version;
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{ApiError, Purpose};

/// A round takes this many of the operator's intervals, and at most the time below.
const POLLS_TO_A_ROUND: u32 = 3;
const LONGEST_ROUND: Duration = Duration::from_secs(14);
const BATCHES_IN_EVERY_ROUND: usize = 3;

pub async fn run(context: &Context, version: Version) {
    let recounter = Recounter { context, version };
    let poll_every = context.publisher().following.poll_every;
    let every = LONGEST_ROUND.min(poll_every * POLLS_TO_A_ROUND);
    let mut resumed = context.resumed.subscribe();
    loop {
        let ends_at = Instant::now() + every;
        let outcome = Box::pin(recounter.round(ends_at)).await;
        recounter.note(outcome.err());
        let _ = timeout_at(ends_at, resumed.changed()).await;
    }
}

/// What a look at some holes has found.
#[derive(Default)]
struct Findings {
    left: Vec<Hole>,
    filled: Vec<IdRange>,
}

#[derive(Clone, Copy)]
struct Recounter<'r> {
    context: &'r Context,
    version: Version,
}

impl<'r> Recounter<'r> {
    fn ids(self, purpose: Purpose) -> Ids<'r> {
        Ids::of_observations(self.context.api(purpose), self.version)
    }

    fn batches(self) -> Vec<Vec<Hole>> {
        let state = self.context.state.lock();
        let frontier = state.progress.frontier(self.version);
        frontier.map_or(Vec::new(), |frontier| frontier.holes.batches())
    }

    fn note(self, error: Option<ApiError>) {
        let mut state = self.context.state.lock();
        let Some(frontier) = state.frontier_mut(self.version) else {
            return;
        };
        match error {
            Some(error) => Problem::of(&error).continue_in(&mut frontier.holes_problem),
            None => frontier.holes_problem = None,
        }
    }

    async fn round(self, ends_at: Instant) -> Result<(), ApiError> {
        let mut youngest = self.batches();
        let mut older = youngest.split_off(youngest.len().min(BATCHES_IN_EVERY_ROUND));
        for batch in youngest {
            self.check(&batch, Purpose::Poll).await?;
        }
        older.sort_by_key(|batch| checked_through(batch));
        for batch in older {
            self.check(&batch, Purpose::Recount).await?;
            if Instant::now() >= ends_at {
                break;
            }
        }
        Ok(())
    }

    /// A hole is looked at once more after it has become too old, so an outage loses none.
    async fn check(self, batch: &[Hole], purpose: Purpose) -> Result<(), ApiError> {
        let asked_at = Timestamp::now();
        let Findings { mut left, filled } = self.look_at(batch, purpose, asked_at).await?;
        let late_commits = self.context.publisher().following.late_commits;
        left.retain(|hole| asked_at.since(hole.since) <= late_commits);

        // In one step, so that what is stored and shown never has the one without the other.
        let mut state = self.context.state.lock();
        if let Some(frontier) = state.frontier_mut(self.version) {
            frontier.holes.replace(batch, &left, asked_at);
            let since = checked_through(batch).unwrap_or(asked_at);
            state.owe_all(self.version, Owed::of(filled, since));
        }
        Ok(())
    }

    async fn look_at(
        self,
        holes: &[Hole],
        mut purpose: Purpose,
        checked_at: Timestamp,
    ) -> Result<Findings, ApiError> {
        let mut findings = Findings::default();
        let mut parts = vec![holes];
        while let Some(part) = parts.pop() {
            let ranges: IdRanges = part.iter().map(|hole| hole.ids).collect();
            let known = rows_in(part);
            if self.ids(purpose).count(&ranges).await? == Some(known) {
                let unchanged = part.iter().map(|hole| Hole {
                    checked_at,
                    ..*hole
                });
                findings.left.extend(unchanged);
                continue;
            }
            purpose = Purpose::Repair;
            if part.len() > 1 && known > IDS_PER_PAGE as u64 {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
                continue;
            }
            let present = self.present_in(ranges).await?;
            for hole in part {
                findings.add(hole, &present, checked_at);
            }
        }
        Ok(findings)
    }

    async fn present_in(self, mut ranges: IdRanges) -> Result<IdRanges, ApiError> {
        let mut present = IdRanges::default();
        while !ranges.is_empty() {
            let page = self.ids(Purpose::Repair).rising(&ranges).await?;
            let last = page.ids.last().copied().filter(|_| page.has_more);
            present.extend(IdRanges::of_ids(page.ids).as_slice().iter().copied());
            ranges.drop_through(last.unwrap_or(i64::MAX));
        }
        Ok(present)
    }
}

impl Findings {
    fn add(&mut self, hole: &Hole, present: &IdRanges, checked_at: Timestamp) {
        let gaps = present.gaps_in(hole.ids);
        let absent: u64 = gaps.iter().map(|gap| gap.len()).sum();
        let rows = hole.ids.len() - absent;
        if rows != hole.present {
            self.filled.push(hole.ids);
        }
        // Below one very high id, all ordinary ones fall into a hole, which must not age.
        let is_filling = hole.present == 0 && rows > 0;
        let since = if is_filling { checked_at } else { hole.since };
        self.left.extend(gaps.into_iter().map(|gap| Hole {
            since,
            ..Hole::empty(gap, checked_at)
        }));
    }
}
