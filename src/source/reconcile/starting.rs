//! Gives a group's new topics their start. All that are waiting share its few requests.

use std::sync::Arc;
use std::time::Duration;

use super::abilities::Abilities;
use super::comparison::{Comparison, Period, Scope};
use super::context::Context;
use super::group::{Group, Job, Waiting};
use super::holes::Hole;
use super::ids::{Ids, Newest};
use super::incidents::possible_gap;
use super::members::{Member, Members};
use super::mender::{Mender, Task};
use super::progress::{Frontier, Owed, Problem, ServedBy};
use super::query::Unfollowable;
use super::ranges::{IdRange, IdRanges};
use super::saving::{Saved, to_json};
use super::start::{Extent, Start};
use crate::cluster::Signal;
use crate::model::time::{Backoff, Timestamp};
use crate::outbound::sensorthings::{ApiError, Purpose};
use crate::store::following::{self, TopicStart};

const TOPICS_AT_ONCE: usize = 5000;
/// Of a larger collection, the first comparison notes the rest.
const NOTED_AT_START: usize = 2000;
/// Each topic's row holds them.
const MAX_HOLES: usize = 16;
/// For a broker's abilities, which may have been unknown.
const LOOK_AGAIN_EVERY: Duration = Duration::from_secs(30);

pub struct Starter<'s> {
    pub context: &'s Context,
    pub abilities: &'s Abilities,
    pub saved: &'s Saved,
    pub group: &'s Group,
}

impl Starter<'_> {
    pub async fn run(&self) {
        let mut resumed = self.context.resumed.subscribe();
        let mut backoff = Backoff::new(Duration::from_millis(200), LOOK_AGAIN_EVERY);
        loop {
            let waiting = self.next_waiting();
            let wait = match Box::pin(self.start(&waiting)).await {
                Ok(()) if !waiting.is_empty() => {
                    self.announce();
                    continue;
                }
                Ok(()) => LOOK_AGAIN_EVERY,
                Err(problem) => {
                    self.note_failure(&waiting, problem);
                    self.announce();
                    backoff.next_wait()
                }
            };
            tokio::select! {
                () = tokio::time::sleep(wait) => {}
                () = self.group.has_waiting.notified() => backoff.reset(),
                _ = resumed.changed() => {}
            }
        }
    }

    /// Those that do not flow yet go first. While the API fails, the same topics are tried again
    /// and again, and one behind them would never get the failures that let it go on.
    fn next_waiting(&self) -> Vec<Waiting> {
        let state = self.group.state.lock();
        let held_back = state.waiting.values().filter(|topic| !topic.is_flowing);
        let flowing = state.waiting.values().filter(|topic| topic.is_flowing);
        let next = held_back.chain(flowing).take(TOPICS_AT_ONCE);
        next.cloned().collect()
    }

    /// The source may have stopped waiting, and comes back for the topics that are still wanted.
    fn announce(&self) {
        self.context.started.send_replace(());
        self.context.core.signals.raise_here(Signal::TopicsWanted);
    }

    fn note_failure(&self, tried: &[Waiting], problem: Problem) {
        let mut state = self.group.state.lock();
        state.note_failure(Job::Start, problem);
        for topic in tried {
            if let Some(waiting) = state.waiting.get_mut(&topic.row.topic.hash64()) {
                waiting.failures += 1;
            }
        }
    }

    async fn start(&self, waiting: &[Waiting]) -> Result<(), Problem> {
        let is_awaited = |topic: &Waiting| !topic.is_flowing || topic.failures == 0;
        let purpose = if waiting.is_empty() || waiting.iter().any(is_awaited) {
            Purpose::Begin
        } else {
            Purpose::Retry
        };
        let served_by = self.find_served_by(purpose).await;
        if served_by.hides_ids(&self.group.query) {
            return Err(Problem::permanent(&Unfollowable::WithoutId));
        }
        if waiting.is_empty() {
            self.group.state.lock().note_success(Job::Start);
            return Ok(());
        }

        let newest = self.newest(purpose).await;
        let newest = newest.map_err(|error| Problem::of(&error))?;
        let members = self.members(waiting, &newest, purpose).await;
        let was_failing = self.group.state.lock().problem_of(Job::Start).is_some();
        self.join(&members, &newest);

        // What the topics are owed is stored before they count as started.
        self.saved.save(self.context).await;
        let starts = members.iter().map(|member| TopicStart {
            topic_hash: member.hash,
            created_at: member.created_at,
            start: to_json(&*member.start),
        });
        let starts: Vec<_> = starts.collect();
        self.context.store(following::set_starts(&starts)).await;
        let late = self.stop_waiting(&members);
        if was_failing {
            self.record_late_start(&late, served_by).await;
        }
        Ok(())
    }

    async fn find_served_by(&self, purpose: Purpose) -> ServedBy {
        let api = self.context.api(purpose);
        let so_far = self.group.state.lock().served_by;
        let query = &self.group.query;
        let served_by = self.abilities.served_by(api, query, so_far).await;
        self.group.state.lock().served_by = served_by;
        served_by
    }

    /// A start at which nothing has been noted yet.
    async fn newest(&self, purpose: Purpose) -> Result<Start, ApiError> {
        let query = &self.group.query;
        let ids = Ids {
            api: self.context.api(purpose),
            version: query.path.version(),
            set: query.set(),
        };
        let mut start = Start {
            at: Timestamp::now(),
            highest_id: None,
            holes: IdRanges::default(),
            noted: Extent::Unknown,
        };
        match ids.newest(None).await? {
            Newest::None => {
                start.highest_id = Some(0);
                start.noted = Extent::Whole;
            }
            Newest::Text => {}
            Newest::Numbers { listed, present } => {
                start.highest_id = Some(listed.last);
                let gaps = present.gaps_in(listed).into_iter();
                start.holes = gaps.rev().take(MAX_HOLES).collect();
            }
        }
        Ok(start)
    }

    async fn members(
        &self,
        waiting: &[Waiting],
        newest: &Start,
        purpose: Purpose,
    ) -> Vec<Arc<Member>> {
        let member = |topic: &Waiting, start: &Arc<Start>| {
            Member::new(&topic.row, topic.slot.clone(), Arc::clone(start))
        };
        let mut start = newest.clone();
        if start.noted == Extent::Unknown {
            let unnoted = Arc::new(newest.clone());
            let topics = waiting.iter().map(|topic| member(topic, &unnoted));
            start.noted = self.note_existing(&topics.collect(), newest, purpose).await;
        }

        // A comparison that began before this time does not have the topics.
        let at = Timestamp::now();
        let start = Arc::new(Start { at, ..start });
        let members = waiting.iter().map(|topic| member(topic, &start));
        members.map(Arc::new).collect()
    }

    /// So that a change is noticed even if it comes right after the subscriber's confirmation. A
    /// failure leaves this to the comparisons, which also report it.
    async fn note_existing(&self, members: &Members, newest: &Start, purpose: Purpose) -> Extent {
        let depth = self.context.publisher().following.compare_depth;
        let mut comparison = Comparison::new(Scope {
            floor: Extent::Whole,
            period: Period::default(),
            depth: depth.min(NOTED_AT_START),
        });
        if newest.highest_id.is_none() && self.group.query.path.is_observations() {
            comparison = comparison.by_time();
        }
        let listing = self.context.listing(self.group, members, purpose);
        let mut mender = Mender {
            task: Task::Begin,
            baseline: None,
            ..self.context.mender(self.group)
        };
        loop {
            if let Some(extent) = comparison.extent() {
                return extent;
            }
            if comparison.step(listing, &mut mender).await.is_err() {
                return Extent::Unknown;
            }
        }
    }

    /// The frontier may have passed the start's id meanwhile, and handed out ids without these
    /// topics. The group is owed those again.
    fn join(&self, members: &[Arc<Member>], newest: &Start) {
        let mut state = self.context.state.lock();
        let mut own = self.group.state.lock();
        for member in members {
            if own.waiting.contains_key(&member.hash) {
                own.add(Arc::clone(member));
            }
        }
        drop(own);
        self.group.has_members.notify_one();

        let path = &self.group.query.path;
        if !path.is_observations() {
            return;
        }
        let frontiers = &mut state.progress.frontiers;
        let frontier = frontiers.entry(path.version().as_str().to_owned());
        let frontier = frontier.or_insert_with(|| first_frontier(newest));
        let passed = newest
            .highest_id
            .and_then(|id| IdRange::after(id, frontier.through));
        let owed = newest.holes.as_slice().iter().copied().chain(passed);
        if let Some(owed) = Owed::of(owed, newest.at) {
            self.group.owe(owed);
        }
        self.group.is_owed.notify_one();
        self.context.has_new_pace.notify_waiters();
    }

    /// Returns those that had subscribers already.
    fn stop_waiting(&self, members: &[Arc<Member>]) -> Vec<Waiting> {
        let mut state = self.group.state.lock();
        state.note_success(Job::Start);
        let started = members
            .iter()
            .filter_map(|it| state.waiting.remove(&it.hash));
        started.filter(|it| it.is_flowing).collect()
    }

    async fn record_late_start(&self, late: &[Waiting], served_by: ServedBy) {
        let core = &self.context.core;
        for Waiting { row, .. } in late {
            let gap = possible_gap(&row.topic, row.created_at, "it could not start until now");
            core.journal.record(gap);
        }
        if served_by == ServedBy::Polling
            && let Some(since) = late.iter().map(|it| it.row.created_at).min()
        {
            let topics: Vec<_> = late.iter().map(|it| it.row.topic.clone()).collect();
            core.log.note_missed(&topics, since, Timestamp::now()).await;
        }
    }
}

fn first_frontier(start: &Start) -> Frontier {
    let mut frontier = Frontier::new(start.highest_id, start.at);
    let gaps = start.holes.as_slice().iter();
    let holes = gaps.map(|gap| Hole::empty(*gap, start.at));
    frontier.holes.add(holes, start.at);
    frontier
}
