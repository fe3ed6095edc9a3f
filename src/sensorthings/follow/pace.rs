//! How much is asked at once, and when.

use std::time::Duration;

use super::ledger::Revision;
use super::progress::RequestProblem;
use super::protocol::{Action, Failure, Moment, Owner, Question, Tick, Ticket, Urgency};
use crate::model::time::Backoff;

/// With the polls, that keeps an idle hub under one request a second.
const ROUTINE_EVERY: Duration = Duration::from_millis(1100);
/// Polls take their place among the routine requests, but cannot hold those up for longer.
const MOST_TURNS_OF_POLLS: u32 = 3;
/// Long enough for another pass to find more, and so to renew it.
const SEARCHES_FOR: Duration = Duration::from_secs(90);
/// Work that is heavy for the publisher rests this many times as long as it took.
pub const REST_FACTOR: u32 = 3;

/// The simulation has small sizes, so that a few entities meet every limit.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Entries in a block.
    pub block: usize,
    /// Rows in a listing.
    pub page: usize,
    /// Entities in a fetch.
    pub fetch: usize,
    /// Ranges or ids in one request. With a topic's own options, 30 fit into Tomcat's 8 KB.
    pub ranges: usize,
    /// Rows in one count. The publisher's database visits each.
    pub count: usize,
    /// The newest Observations that each poll lists again.
    pub overlap: usize,
    /// So many of the newest vanishing together is no ordinary delete.
    pub wholesale: usize,
    /// Nor is it for a collection to be emptied that had so many.
    pub least_wholesale: usize,
    /// The newest entities that are read before a topic starts, and compared most often.
    pub newest: usize,
}

impl Sizes {
    pub const USUAL: Self = Self {
        block: 1000,
        page: 5000,
        fetch: 1000,
        ranges: 30,
        count: 500_000,
        overlap: 90,
        wholesale: 50,
        least_wholesale: 10,
        newest: 3000,
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub poll_every: Duration,
    pub compare_every: Duration,
    /// How many of a collection's newest entities are compared in each pass.
    pub compare_depth: usize,
    /// How long an id that was skipped may yet be committed.
    pub late_commits: Duration,
    pub has_broker: bool,
    pub has_login: bool,
    pub sizes: Sizes,
}

impl Config {
    /// An operator who asks for more frequent polls gets them.
    fn routine_every(&self) -> Duration {
        ROUTINE_EVERY.min(self.poll_every / 2)
    }
}

/// The turns of the requests that only look whether anything has happened. They come at one pace,
/// however many topics there are.
#[derive(Default)]
pub struct Routine {
    last: Tick,
    next: Tick,
}

impl Routine {
    pub fn is_free(&self, step: &mut Step) -> bool {
        step.has_come(self.next)
    }

    pub fn take(&mut self, step: &Step) {
        self.last = step.now.tick;
        self.next = self.last + step.config.routine_every();
    }

    pub fn note_poll(&mut self, step: &Step) {
        let every = step.config.routine_every();
        let later = self.next.max(step.now.tick) + every;
        self.next = later.min(self.last + every * MOST_TURNS_OF_POLLS);
    }
}

/// One call of `decide`.
pub struct Step {
    pub now: Moment,
    pub config: Config,
    pub actions: Vec<Action>,
    pub wake_at: Option<Tick>,
    pub serial: u64,
    /// Missed corrections seldom come alone. Until then, comparisons do not wait for routine turns.
    pub searches_until: Tick,
    pub custom_collections: usize,
    pub changes_of_beginnings: u64,
}

impl Step {
    pub fn search(&mut self) {
        self.searches_until = self.now.tick + SEARCHES_FOR;
    }

    /// If it has not, the follower is woken then.
    pub fn has_come(&mut self, tick: Tick) -> bool {
        if tick > self.now.tick {
            self.wake_at = Some(self.wake_at.map_or(tick, |earlier| earlier.min(tick)));
        }
        tick <= self.now.tick
    }
}

#[derive(Debug)]
pub struct Asked {
    pub serial: u64,
    pub question: Question,
    pub urgency: Urgency,
    pub at: Moment,
    pub revision: Revision,
}

/// One job's place for its request.
#[derive(Debug, Default)]
pub struct Slot {
    pub asked: Option<Asked>,
    pub not_before: Tick,
    pub problem: Option<RequestProblem>,
    backoff: Option<Backoff>,
}

impl Slot {
    pub fn is_ready(&self, step: &mut Step) -> bool {
        self.asked.is_none() && step.has_come(self.not_before)
    }

    pub fn ask(
        &mut self,
        step: &mut Step,
        owner: Owner,
        question: Question,
        urgency: Urgency,
        revision: Revision,
    ) {
        step.serial += 1;
        let serial = step.serial;
        let ticket = Ticket { owner, serial };
        step.actions
            .push(Action::Ask(ticket, question.clone(), urgency));
        self.asked = Some(Asked {
            serial,
            question,
            urgency,
            at: step.now,
            revision,
        });
    }

    /// `None` for the ticket of a job that has been dropped since.
    pub fn take(&mut self, ticket: Ticket) -> Option<Asked> {
        self.asked.take_if(|asked| asked.serial == ticket.serial)
    }

    pub fn succeed(&mut self) {
        self.problem = None;
        self.backoff = None;
    }

    pub fn fail(&mut self, now: Moment, failure: Failure) {
        let first = Backoff::new(Duration::from_millis(250), Duration::from_secs(20));
        self.not_before = now.tick + self.backoff.get_or_insert(first).next_wait_with(0.0);
        self.problem = Some(RequestProblem {
            reason: failure.reason,
            is_permanent: failure.is_permanent,
            since: self.problem.as_ref().map_or(now.time, |it| it.since),
        });
    }

    /// For when what made it fail may be over.
    pub fn retry_now(&mut self) {
        if self.backoff.take().is_some() {
            self.not_before = Tick::ZERO;
        }
    }
}
