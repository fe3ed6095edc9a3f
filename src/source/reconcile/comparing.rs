//! A group's job of comparing content: when to, and how urgently.
//!
//! One deep comparison follows another. On a large platform each takes long, so between its pages
//! the newest entities are compared again, where most corrections are. While changes are being
//! found, all groups compare as fast as the publisher comfortably answers.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, timeout_at};

use super::attempts::Attempts;
use super::comparison::{Comparison, Period, Scope};
use super::context::Context;
use super::group::{Group, Job};
use super::members::Members;
use super::mender::{Mender, SETTLE};
use super::progress::{Baseline, ServedBy, floor};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::Purpose;

/// This many of the newest are compared at once, after an interruption.
const AFTER_INTERRUPTION: usize = 10_000;
/// And this many between the pages of a deep comparison.
const NEWEST: usize = 3000;
/// The depth of a comparison that is to end with its first page.
const FIRST_PAGE: usize = 1;
const QUERIES_AT_FULL_DEPTH: usize = 10;
const BRIEF_SETTLE: Duration = Duration::from_millis(200);

pub async fn run(context: &Context, group: &Group) {
    while group.members().is_empty() {
        group.has_members.notified().await;
    }
    Comparer::new(context, group, Job::Compare).run().await;
}

/// Compares the newest page often, while that is the only way to hear of the group's new entities.
/// It runs beside the other comparisons, whose pages may wait long for their turn.
pub async fn watch(context: &Context, group: &Group) {
    // Without a broker that might stay silent for a query, nothing changes how it is served.
    if context.publisher().broker.is_some() && !group.query.has_options() {
        return;
    }
    let mut comparer = Comparer::new(context, group, Job::Watch);
    let mut ticks = tokio::time::interval(context.poll_every(ServedBy::Polling));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if comparer.needs_watching() {
            Box::pin(comparer.compare(FIRST_PAGE, Purpose::Watch)).await;
        }
    }
}

struct Comparer<'c> {
    context: &'c Context,
    group: &'c Group,
    attempts: Attempts<'c>,
}

struct Running {
    comparison: Comparison,
    members: Arc<Members>,
}

impl<'c> Comparer<'c> {
    fn new(context: &'c Context, group: &'c Group, job: Job) -> Self {
        Self {
            context,
            group,
            attempts: Attempts::new(context, group, job),
        }
    }

    async fn run(&mut self) {
        let every = self.context.publisher().following.compare_every;
        let mut resumed = self.context.resumed.subscribe();
        resumed.mark_changed();
        let mut deep: Option<Running> = None;
        let mut deep_is_due = Instant::now();
        let mut newest_is_due = Instant::now();
        loop {
            let now = Instant::now();
            let was_whole = if resumed.borrow_and_update().has_changed() {
                newest_is_due = now + every;
                self.catch_up().await
            } else if deep.is_none() && now >= deep_is_due {
                deep_is_due = now + every;
                newest_is_due = deep_is_due;
                deep = Some(self.begin(usize::MAX));
                continue;
            } else if deep.is_some() && now >= newest_is_due {
                let was_whole = self.compare(NEWEST, Purpose::Compare).await;
                newest_is_due = Instant::now() + every;
                was_whole
            } else if deep.is_some() {
                self.go_deeper(&mut deep).await;
                continue;
            } else {
                if timeout_at(deep_is_due, resumed.changed()).await.is_ok() {
                    resumed.mark_changed();
                }
                continue;
            };
            if was_whole {
                deep = None;
                deep_is_due = now + every;
            }
        }
    }

    fn needs_watching(&self) -> bool {
        let state = self.context.state.lock();
        let own = self.group.state.lock();
        own.served_by == ServedBy::Polling
            && !own.members.is_empty()
            && state.progress.frontier_of(&self.group.query).is_none()
    }

    /// The ledger keeps what is compared. Anyone can make up more queries with options, so those
    /// share a bound. The one that feeds read is the hub's own.
    fn greatest_depth(&self) -> usize {
        let depth = self.context.publisher().following.compare_depth;
        if !self.group.query.is_made_up() {
            return depth;
        }
        let state = self.context.state.lock();
        let groups = state.groups.values();
        let made_up = groups.filter(|group| group.query.is_made_up()).count();
        let share = depth * QUERIES_AT_FULL_DEPTH / made_up.max(1);
        depth.min(share.max(NEWEST))
    }

    async fn catch_up(&mut self) -> bool {
        let began = Timestamp::now();
        let was_whole = self.compare(AFTER_INTERRUPTION, Purpose::Bulk).await;
        self.group.state.lock().caught_up_at = Some(began);
        was_whole
    }

    fn begin(&self, depth: usize) -> Running {
        let path = &self.group.query.path;
        let depth = depth.min(self.greatest_depth());
        let floor = floor(self.group.state.lock().baseline);
        let period = Period::default();
        let mut comparison = Comparison::new(Scope {
            floor,
            period,
            depth,
        });
        let state = self.context.state.lock();
        let frontier = state.progress.frontier(path.version());
        if path.is_observations() && frontier.is_some_and(|frontier| frontier.is_text) {
            comparison = comparison.by_time();
        }
        Running {
            comparison,
            members: self.group.members(),
        }
    }

    /// Compares the newest entities. True if those were all that are ever compared.
    async fn compare(&mut self, depth: usize, purpose: Purpose) -> bool {
        let mut running = self.begin(depth);
        let extent = loop {
            match running.comparison.extent() {
                Some(extent) => break extent,
                None => self.step(&mut running, purpose).await,
            }
        };
        let most = self.greatest_depth();
        let is_whole =
            extent == running.comparison.floor() || running.comparison.reach().entities >= most;
        if is_whole {
            self.note_progress(&running.comparison);
        }
        is_whole
    }

    async fn go_deeper(&mut self, deep: &mut Option<Running>) {
        if let Some(running) = deep {
            self.step(running, Purpose::Compare).await;
            self.note_progress(&running.comparison);
            if running.comparison.extent().is_some() {
                *deep = None;
            }
        }
    }

    /// Until the first comparison has ended, how far it has got is all there is to show.
    fn note_progress(&self, comparison: &Comparison) {
        let reach = comparison.reach();
        let mut state = self.group.state.lock();
        // A later one has overtaken it.
        if state.baseline.is_some_and(|known| known.began > reach.at) {
            return;
        }
        if let Some(extent) = comparison.extent() {
            let began = reach.at;
            state.baseline = Some(Baseline { began, extent });
        } else if state.baseline.is_some() {
            return;
        }
        state.compared = Some(reach.clone());
    }

    async fn step(&mut self, running: &mut Running, purpose: Purpose) {
        let repairs = &self.context.repairs;
        let purpose = match self.attempts.purpose(purpose) {
            Purpose::Compare if repairs.suspects_more_changes() => Purpose::Search,
            purpose => purpose,
        };
        let listing = self.context.listing(self.group, &running.members, purpose);
        let mut mender = Mender {
            leave_above: self.fetched_through(),
            ..self.context.mender(self.group)
        };
        if mender.served_by == ServedBy::Mqtt {
            // A search may find something on every page, and a quiet broker has no queue.
            let is_brief = purpose == Purpose::Search && repairs.broker_is_quiet_for() > SETTLE;
            mender.settle = if is_brief { BRIEF_SETTLE } else { SETTLE };
        }
        let outcome = Box::pin(running.comparison.step(listing, &mut mender)).await;
        repairs.note_compared(&mender);
        self.attempts.conclude(outcome).await;
    }

    /// The id up to which the frontier has nothing more to bring for the group, holes aside.
    fn fetched_through(&self) -> Option<i64> {
        let state = self.context.state.lock();
        let through = state.progress.frontier_of(&self.group.query)?.through;
        let owed = self.group.state.lock().owed();
        let first_owed = owed.and_then(|owed| owed.ids.lowest());
        Some(first_owed.map_or(through, |first| through.min(first - 1)))
    }
}
