//! One query with its topics, and what is left to do for them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::members::{Member, Members};
use super::progress::{Baseline, Compared, Owed, Problem, QueryProgress, ServedBy};
use super::query::Query;
use crate::model::sensorthings::EntityId;
use crate::model::time::Timestamp;
use crate::store::topics::TopicRow;

/// A group's jobs run side by side, and each can fail by itself.
#[derive(Clone, Copy)]
pub enum Job {
    Start,
    Fetch,
    Compare,
    Watch,
}

/// A topic that has no start yet.
#[derive(Clone)]
pub struct Waiting {
    pub row: TopicRow,
    pub slot: Option<EntityId>,
    /// Whether it has subscribers already, who would not be told of a late start otherwise.
    pub is_flowing: bool,
    pub failures: usize,
}

pub struct Group {
    pub query: Query,
    pub state: Mutex<GroupState>,
    pub has_waiting: Notify,
    pub has_members: Notify,
    pub is_owed: Notify,
    /// Cancelled when its last topic is dropped.
    pub ended: CancellationToken,
}

pub struct GroupState {
    /// A job works with the members of the moment when it began.
    pub members: Arc<Members>,
    pub earliest_start: Option<Timestamp>,
    /// By topic hash.
    pub waiting: HashMap<i64, Waiting>,
    pub served_by: ServedBy,
    pub being_fetched: Option<Owed>,
    pub to_fetch: Option<Owed>,
    pub baseline: Option<Baseline>,
    pub compared: Option<Compared>,
    /// When the latest of the comparisons that follow an interruption began.
    pub caught_up_at: Option<Timestamp>,
    /// One for each job.
    problems: [Option<Problem>; 4],
    /// The reason that has had its incident.
    pub reported: Option<String>,
}

impl Group {
    pub fn new(query: Query, progress: QueryProgress) -> Self {
        let mut state = GroupState {
            members: Arc::default(),
            earliest_start: None,
            waiting: HashMap::new(),
            served_by: progress.served_by,
            being_fetched: None,
            to_fetch: progress.owed,
            baseline: progress.baseline,
            compared: progress.compared,
            caught_up_at: None,
            problems: Default::default(),
            reported: None,
        };
        if progress.is_starting {
            state.problems[Job::Start as usize] = progress.problem;
        }
        Self {
            query,
            state: Mutex::new(state),
            has_waiting: Notify::new(),
            has_members: Notify::new(),
            is_owed: Notify::new(),
            ended: CancellationToken::new(),
        }
    }

    pub fn owe(&self, owed: Owed) {
        owed.add_to(&mut self.state.lock().to_fetch);
        self.is_owed.notify_one();
    }

    pub fn members(&self) -> Arc<Members> {
        Arc::clone(&self.state.lock().members)
    }
}

impl GroupState {
    pub fn add(&mut self, member: Arc<Member>) {
        let at = member.start.at;
        self.earliest_start = Some(self.earliest_start.map_or(at, |known| known.min(at)));
        Arc::make_mut(&mut self.members).add(member);
    }

    pub fn remove(&mut self, topic_hash: i64) {
        self.waiting.remove(&topic_hash);
        Arc::make_mut(&mut self.members).remove(topic_hash);
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.waiting.is_empty()
    }

    pub fn problem_of(&self, job: Job) -> Option<&Problem> {
        self.problems[job as usize].as_ref()
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problems.iter().flatten().next()
    }

    pub fn note_failure(&mut self, job: Job, problem: Problem) {
        problem.continue_in(&mut self.problems[job as usize]);
    }

    pub fn note_success(&mut self, job: Job) {
        self.problems[job as usize] = None;
        if self.problem().is_none() {
            self.reported = None;
        }
    }

    pub fn owed(&self) -> Option<Owed> {
        let mut owed = self.being_fetched.clone();
        if let Some(more) = self.to_fetch.clone() {
            more.add_to(&mut owed);
        }
        owed
    }

    pub fn progress(&self) -> QueryProgress {
        QueryProgress {
            served_by: self.served_by,
            owed: self.owed(),
            baseline: self.baseline,
            compared: self.compared.clone(),
            problem: self.problem().cloned(),
            is_starting: !self.waiting.is_empty(),
        }
    }
}
