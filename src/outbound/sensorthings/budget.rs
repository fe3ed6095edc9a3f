//! How often, and how many at once, one node asks one publisher's API.
//!
//! All requests share the operator's rate. Each purpose has its own few places in that queue:
//! thousands of histories, or of subscribers' filters, thus cannot stand in front of a repair.

use std::sync::Arc;
use std::time::Duration;

use http::header::RETRY_AFTER;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

use super::filters::Filters;
use super::unanswered::Unanswered;
use crate::model::time::Backoff;
use crate::outbound::publisher::{Fetched, Unreachable};
use crate::settings::Publisher;

/// What has failed before is tried this often, however much of it there is.
const RETRY_EVERY: Duration = Duration::from_millis(1200);
/// The rate may be exceeded for as long as this, by requests that it had left over.
const BURST: Duration = Duration::from_millis(500);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Looks for what is new.
    Poll,
    /// Compares content, or counts, in the background.
    Compare,
    /// Follows a query that a subscriber made up, or one that keeps failing. Its failure says nothing
    /// about the publisher as a whole.
    Custom,
    /// Fetches what is known or likely to be missing.
    Repair,
    /// For a new topic, whose subscriber is waiting.
    Begin,
    /// Keeps the Datastreams of feeds up to date.
    Refresh,
    /// Asks which feeds a new Datastream belongs to.
    Lookup,
    /// Asks whether a grant still has what an event is about.
    Confirm,
    /// For a subscriber's history, or for an operator.
    Bulk,
    /// Tries again what has failed. Its failure says nothing about the publisher as a whole.
    Retry,
}

impl Purpose {
    /// In the order of their declaration.
    const ALL: [Self; 10] = [
        Self::Poll,
        Self::Compare,
        Self::Custom,
        Self::Repair,
        Self::Begin,
        Self::Refresh,
        Self::Lookup,
        Self::Confirm,
        Self::Bulk,
        Self::Retry,
    ];

    fn at_once(self) -> usize {
        match self {
            Self::Repair | Self::Begin | Self::Confirm | Self::Custom => 3,
            Self::Poll | Self::Compare | Self::Refresh | Self::Lookup | Self::Bulk => 2,
            Self::Retry => 1,
        }
    }
}

/// Hands out times that lie a period apart.
struct Pace {
    period: Duration,
    next: Instant,
}

impl Pace {
    fn new(period: Duration) -> Self {
        let next = Instant::now();
        Self { period, next }
    }

    /// When the caller may go, if it may be up to `lead` ahead of the pace.
    fn reserve(&mut self, lead: Duration) -> Instant {
        let now = Instant::now();
        let slot = self.next.max(now);
        self.next = slot + self.period;
        now + (slot - now).saturating_sub(lead)
    }
}

struct State {
    all: Pace,
    retries: Pace,
    /// While the publisher struggles.
    paused_until: Instant,
    backoff: Backoff,
}

pub struct Budget {
    /// One for each purpose.
    places: [Semaphore; Purpose::ALL.len()],
    state: Mutex<State>,
    pub(super) filters: Arc<Mutex<Filters>>,
    pub(super) unanswered: Arc<Mutex<Unanswered>>,
}

pub(super) struct Turn<'b> {
    budget: &'b Budget,
    purpose: Purpose,
    place: Option<SemaphorePermit<'b>>,
}

impl Budget {
    pub fn new(publisher: &Publisher) -> Self {
        let settings = &publisher.following;
        // An operator who asks for more frequent polls gets them.
        let retry_every = RETRY_EVERY.min(settings.poll_every * 2 / 3);
        let state = State {
            all: Pace::new(Duration::from_secs(1) / settings.requests_per_second),
            retries: Pace::new(retry_every),
            paused_until: Instant::now(),
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(10)),
        };
        Self {
            places: Purpose::ALL.map(|purpose| Semaphore::new(purpose.at_once())),
            state: Mutex::new(state),
            filters: Arc::default(),
            unanswered: Arc::default(),
        }
    }

    pub(super) async fn turn(&self, purpose: Purpose) -> Turn<'_> {
        let place = self.places[purpose as usize].acquire().await.ok();
        let paused_until = self.state.lock().paused_until;
        sleep_until(paused_until).await;
        if purpose == Purpose::Retry {
            let slot = self.state.lock().retries.reserve(Duration::ZERO);
            sleep_until(slot).await;
        }
        let slot = self.state.lock().all.reserve(BURST);
        sleep_until(slot).await;
        Turn {
            budget: self,
            purpose,
            place,
        }
    }
}

impl Turn<'_> {
    pub fn give_up_place(&mut self) {
        self.place = None;
    }

    pub fn end(self, outcome: &Result<Fetched, Unreachable>) {
        let now = Instant::now();
        let mut state = self.budget.state.lock();
        let asked_to_wait = match outcome {
            Ok(reply) if reply.status.is_success() => return state.backoff.reset(),
            Ok(reply) if matches!(reply.status.as_u16(), 429 | 502..=504) => retry_after(reply),
            // Such as a 500, which FROST gives for a query that it cannot run.
            Ok(_) => return,
            // It says nothing about the publisher.
            Err(Unreachable::Token(_)) => return,
            Err(_) => Duration::ZERO,
        };
        if !asked_to_wait.is_zero() || !matches!(self.purpose, Purpose::Retry | Purpose::Custom) {
            let wait = state.backoff.next_wait().max(asked_to_wait);
            state.paused_until = state.paused_until.max(now + wait);
        }
    }
}

fn retry_after(reply: &Fetched) -> Duration {
    let header = reply.headers.get(RETRY_AFTER);
    let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0)).min(MAX_RETRY_AFTER)
}
