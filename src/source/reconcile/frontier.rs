//! Finds the ids of new Observations for all topics at once, and hands them to the groups.
//!
//! Ids are given out before their transactions commit. So the highest id does not say that all
//! below it are there, and each one that is skipped is kept as a hole for `recounting`. On a
//! busy publisher most ids are never listed here: a count shows that a range has no holes.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::context::Context;
use super::holes::Hole;
use super::ids::{Ids, Newest};
use super::progress::{Frontier, Owed, Problem, ServedBy};
use super::ranges::{IdRange, IdRanges};
use crate::model::sensorthings::Version;
use crate::model::time::{Backoff, Timestamp};
use crate::outbound::sensorthings::{ApiError, Purpose};

/// Each return of the API has every group compare at once, which one that keeps failing cannot take.
const RESUME_AT_MOST_EVERY: Duration = Duration::from_secs(60);
const IDS_PER_COUNT: i64 = 100_000;

pub async fn run(context: &Context, version: Version) {
    let surveyor = Surveyor { context, version };
    let mut resumed = context.resumed.subscribe();
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
    let mut may_resume_at = Instant::now();
    loop {
        let began = Instant::now();
        let outcome = Box::pin(surveyor.look()).await;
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
        loop {
            let has_new_pace = context.has_new_pace.notified();
            let due = retry_at.unwrap_or_else(|| began + surveyor.poll_every());
            tokio::select! {
                () = sleep_until(due) => break,
                _ = resumed.changed() => break,
                () = has_new_pace => {}
            }
        }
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
        Ids::of_observations(self.context.api(purpose), self.version)
    }

    /// `None` if there is no frontier to move.
    fn through(self) -> Option<i64> {
        let state = self.context.state.lock();
        let frontier = state.progress.frontier(self.version)?;
        (!frontier.is_text).then_some(frontier.through)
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

    async fn look(self) -> Result<(), ApiError> {
        match self.through() {
            Some(through) => self.poll(through).await,
            None => Ok(()),
        }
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
        let since = frontier.polled_at;
        change(frontier);
        state.owe_all(self.version, Owed::of(ids.iter().copied(), since));
        true
    }

    /// Moves over new ids, with the holes that were among them at a time.
    fn pass(self, ids: IdRange, gaps: Vec<IdRange>, found_at: Timestamp, expected: i64) -> bool {
        self.advance(expected, &[ids], |frontier| {
            let holes = gaps.into_iter().map(|gap| Hole::empty(gap, found_at));
            frontier.holes.add(holes, found_at);
            frontier.through = ids.last;
        })
    }

    /// It asks for the last id that it knows too. If that is gone and none is higher, the newest
    /// rows were deleted or the database was replaced, and those ids may be given out again.
    async fn poll(self, mut through: i64) -> Result<(), ApiError> {
        let ids = self.ids(Purpose::Poll);
        let asked_at = Timestamp::now();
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
                    if !self.pass(ids, gaps, asked_at, through) {
                        return Ok(());
                    }
                    through = ids.last;
                }
                if let Some(new) = IdRange::after(through, listed.last) {
                    self.pass(new, present.gaps_in(new), asked_at, through);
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
}
