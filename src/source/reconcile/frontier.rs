//! Finds the ids of new Observations for all topics at once, and hands them to the groups.
//!
//! Ids are given out before their transactions commit. So the highest id does not say that all
//! below it are there, and each one that is skipped is kept as a hole and looked at again. On a
//! busy publisher most ids are never listed here: a count shows that a range has no holes.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::context::Context;
use super::holes::{Hole, Holes};
use super::ids::{IDS_PER_PAGE, Ids, Newest};
use super::progress::{Frontier, Owed, Problem, ServedBy};
use super::ranges::{IdRange, IdRanges, RANGES_PER_REQUEST};
use crate::model::sensorthings::Version;
use crate::model::time::{Backoff, Timestamp};
use crate::outbound::sensorthings::{ApiError, Purpose};

/// Holes are looked at after this many of the operator's intervals, and within the time below.
const POLLS_TO_A_HOLE_CHECK: u32 = 3;
const CHECK_HOLES_WITHIN: Duration = Duration::from_secs(14);
/// Each return of the API has every group compare at once, which one that keeps failing cannot take.
const RESUME_AT_MOST_EVERY: Duration = Duration::from_secs(60);
const IDS_PER_COUNT: i64 = 100_000;

pub async fn run(context: &Context, version: Version) {
    let surveyor = Surveyor { context, version };
    let mut resumed = context.resumed.subscribe();
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
    let mut holes_are_due = true;
    let mut may_resume_at = Instant::now();
    loop {
        let began = Instant::now();
        let outcome = Box::pin(surveyor.look(holes_are_due)).await;
        let retry_at = match surveyor.note(outcome.as_ref().err()) {
            Health::Failing => Some(Instant::now() + backoff.next_wait()),
            Health::Recovered => {
                backoff.reset();
                if began >= may_resume_at {
                    may_resume_at = began + RESUME_AT_MOST_EVERY;
                    context.resumed.send_replace(());
                    resumed.mark_unchanged();
                }
                None
            }
            Health::Fine => None,
        };
        holes_are_due = loop {
            let has_new_pace = context.has_new_pace.notified();
            let due = retry_at.unwrap_or_else(|| began + surveyor.poll_every());
            tokio::select! {
                () = sleep_until(due) => break false,
                _ = resumed.changed() => break true,
                () = has_new_pace => {}
            }
        };
    }
}

enum Health {
    Fine,
    Failing,
    Recovered,
}

#[derive(Clone, Copy)]
struct Surveyor<'s> {
    context: &'s Context,
    version: Version,
}

impl<'s> Surveyor<'s> {
    fn ids(self, purpose: Purpose) -> Ids<'s> {
        Ids {
            api: self.context.api(purpose),
            version: self.version,
            set: "Observations",
        }
    }

    fn frontier(self) -> Option<Frontier> {
        let state = self.context.state.lock();
        let frontier = state.progress.frontier(self.version)?;
        (!frontier.is_text).then(|| frontier.clone())
    }

    fn poll_every(self) -> Duration {
        let state = self.context.state.lock();
        let groups = state.observation_groups(self.version);
        let each = groups.map(|group| self.context.poll_every(group.state.lock().served_by));
        each.min()
            .unwrap_or_else(|| self.context.poll_every(ServedBy::Mqtt))
    }

    fn note(self, error: Option<&ApiError>) -> Health {
        let mut state = self.context.state.lock();
        let Some(frontier) = state.frontier_mut(self.version) else {
            return Health::Fine;
        };
        match error {
            Some(error) => {
                Problem::of(error).continue_in(&mut frontier.problem);
                Health::Failing
            }
            None if frontier.problem.take().is_some() => Health::Recovered,
            None => Health::Fine,
        }
    }

    async fn look(self, holes_are_due: bool) -> Result<(), ApiError> {
        if let Some(frontier) = self.frontier() {
            self.poll(frontier).await?;
        }
        let following = &self.context.publisher().following;
        let check_every = CHECK_HOLES_WITHIN.min(following.poll_every * POLLS_TO_A_HOLE_CHECK);
        if let Some(frontier) = self.frontier()
            && (holes_are_due || Timestamp::now().since(frontier.holes_checked_at) >= check_every)
        {
            self.check_holes(frontier).await?;
        }
        Ok(())
    }

    /// Changes the frontier and hands out ids in one step, so that what is stored and shown never
    /// has the one without the other. False if the frontier is no longer at `expected`, as when all
    /// its topics were dropped meanwhile.
    fn advance(self, expected: i64, ids: &[IdRange], change: impl FnOnce(&mut Frontier)) -> bool {
        let mut state = self.context.state.lock();
        let frontier = state.frontier_mut(self.version);
        let Some(frontier) = frontier.filter(|frontier| frontier.through == expected) else {
            return false;
        };
        // Only what fills a hole can be from before the last poll.
        let is_new = ids.iter().all(|range| range.first > expected);
        let since = if is_new {
            frontier.polled_at
        } else {
            frontier.checked_through()
        };
        change(frontier);
        if let Some(owed) = Owed::of(ids.iter().copied(), since) {
            for group in state.observation_groups(self.version) {
                group.owe(owed.clone());
            }
        }
        true
    }

    /// Moves over new ids, with the holes among them.
    fn pass(self, ids: IdRange, gaps: Vec<IdRange>, expected: i64) -> bool {
        let now = Timestamp::now();
        self.advance(expected, &[ids], |frontier| {
            if frontier.holes.as_slice().is_empty() {
                frontier.holes_checked_at = frontier.polled_at;
            }
            let holes = gaps.into_iter().map(|gap| Hole::empty(gap, now));
            frontier.holes.add(holes);
            frontier.through = ids.last;
        })
    }

    /// It asks for the last id that it knows too. If that is gone and none is higher, the newest
    /// rows were deleted or the database was replaced, and those ids may be given out again.
    async fn poll(self, frontier: Frontier) -> Result<(), ApiError> {
        let ids = self.ids(Purpose::Poll);
        let asked_at = Timestamp::now();
        let mut through = frontier.through;
        // No id is known yet, and a server with ids of text would refuse a number.
        let known = (through > 0).then_some(through);
        match ids.newest(known).await? {
            Newest::Text => {
                self.advance(through, &[], |frontier| frontier.is_text = true);
            }
            Newest::None if known.is_some() => return self.go_back(through).await,
            Newest::None => {}
            Newest::Numbers { listed, present } => {
                while let Some(unlisted) = IdRange::after(through, listed.first.saturating_sub(1)) {
                    let (ids, gaps) = self.survey(unlisted).await?;
                    if !self.pass(ids, gaps, through) {
                        return Ok(());
                    }
                    through = ids.last;
                }
                if let Some(new) = IdRange::after(through, listed.last) {
                    self.pass(new, present.gaps_in(new), through);
                    through = new.last;
                }
            }
        }
        self.advance(through, &[], |frontier| frontier.polled_at = asked_at);
        Ok(())
    }

    async fn go_back(self, through: i64) -> Result<(), ApiError> {
        let highest = match self.ids(Purpose::Repair).newest(None).await? {
            Newest::Numbers { listed, .. } => listed.last.min(through),
            Newest::None | Newest::Text => 0,
        };
        self.advance(through, &[], |frontier| {
            frontier.through = highest;
            frontier.holes.cut_after(highest);
        });
        Ok(())
    }

    /// The first part of a range, and the gaps in that part.
    async fn survey(self, range: IdRange) -> Result<(IdRange, Vec<IdRange>), ApiError> {
        let ids = self.ids(Purpose::Repair);
        let last = range.last.min(range.first.saturating_add(IDS_PER_COUNT));
        let part = IdRange { last, ..range };
        if ids.count(&[part].into_iter().collect()).await? == Some(part.len()) {
            return Ok((part, Vec::new()));
        }
        let page = ids.rising(&[range].into_iter().collect()).await?;
        let part = match page.ids.last() {
            Some(&last) if page.has_more => IdRange { last, ..range },
            _ => range,
        };
        Ok((part, IdRanges::of_ids(page.ids).gaps_in(part)))
    }

    /// A hole is looked at once more after it has become too old, so an outage loses none.
    async fn check_holes(self, frontier: Frontier) -> Result<(), ApiError> {
        let asked_at = Timestamp::now();
        let mut left = Holes::default();
        let mut filled = Vec::new();
        let holes = frontier.holes.as_slice();
        let mut batches: Vec<_> = holes.chunks(RANGES_PER_REQUEST).rev().collect();
        let mut purpose = Purpose::Poll;
        while let Some(batch) = batches.pop() {
            let ranges: IdRanges = batch.iter().map(|hole| hole.ids).collect();
            let known: u64 = batch.iter().map(|hole| hole.present).sum();
            if self.ids(purpose).count(&ranges).await? == Some(known) {
                left.add(batch.iter().copied());
                continue;
            }
            purpose = Purpose::Repair;
            if batch.len() > 1 && known > IDS_PER_PAGE as u64 {
                let (first, second) = batch.split_at(batch.len() / 2);
                batches.extend([second, first]);
                continue;
            }
            let present = self.present_in(ranges).await?;
            for hole in batch {
                let gaps = present.gaps_in(hole.ids);
                let absent: u64 = gaps.iter().map(|gap| gap.len()).sum();
                let rows = hole.ids.len() - absent;
                if rows != hole.present {
                    filled.push(hole.ids);
                }
                // Below one very high id, all ordinary ones fall into a hole, which must not age.
                let is_filling = hole.present == 0 && rows > 0;
                let since = if is_filling { asked_at } else { hole.since };
                left.add(gaps.into_iter().map(|gap| Hole::empty(gap, since)));
            }
        }
        left.forget_older_than(self.context.publisher().following.late_commits, asked_at);
        self.advance(frontier.through, &filled, |frontier| {
            frontier.holes = left;
            frontier.holes_checked_at = asked_at;
        });
        Ok(())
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
