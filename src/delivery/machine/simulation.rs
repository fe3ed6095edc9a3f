//! A machine's surroundings, made up: a log, a store, a callback and a clock that stands still
//! until a test moves it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::{Input, Machine, Message, Note, Now, Rules, Step, StoreStep};
use crate::delivery::batch::Batch;
use crate::delivery::failure::Failure;
use crate::log::{ReadLimit, WithoutRoom};
use crate::model::callback::Callback;
use crate::model::event::{Event, Gap, NewEvent, Page, Position};
use crate::model::key::Admission;
use crate::model::state::{Health, RetryFor};
use crate::model::subscription::{
    Pace, Progress, Subscription, SubscriptionId, SubscriptionKey, Terms,
};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::progress::{Checkpoint, Unfinished};

pub const HOUR: Duration = Duration::from_secs(3600);
const MAX_SET_ASIDE: usize = 3;

pub fn rules(max_in_flight: usize, batch_size: usize) -> Rules {
    Rules {
        pace: Pace {
            max_in_flight,
            batch_size,
            min_interval: Duration::ZERO,
        },
        batch_bytes: 1 << 20,
        retry_for: RetryFor::Duration(HOUR),
        expiry_grace: 24 * HOUR,
        unnamed: super::Unnamed::Occurrence,
    }
}

pub struct Simulation {
    pub now: Now,
    pub machine: Machine,
    rules: Rules,
    /// What the machine has asked for, and has not had an answer to.
    pub step: Step,
    pub in_flight: Vec<Batch>,
    pub notes: Vec<Note>,
    /// The subscription's row.
    pub stored: Subscription,
    pub is_removed: bool,
    /// Taken from the machine, and on its way to the store.
    checkpoint: Option<Checkpoint>,
    head: Position,
    log: Vec<Arc<Event>>,
    /// Those that the subscription's filter leaves out.
    filtered: BTreeSet<Position>,
    trimmed_through: Position,
    /// Each with whether it is to be retried.
    pub set_aside: BTreeMap<Position, (Arc<Event>, bool)>,
    /// The events that have not been delivered, set aside or told as a gap since they were
    /// published or last asked for.
    pub owed: BTreeSet<Position>,
}

impl Simulation {
    pub fn new(rules: Rules, lifetime: Duration) -> Self {
        let now = Now {
            wall: Timestamp(1_800_000_000_000),
            instant: Instant::now(),
            memory_is_tight: false,
        };
        let stored = subscription(now.wall, lifetime);
        let mut simulation = Self {
            now,
            machine: Machine::new(stored.clone(), rules, now),
            rules,
            step: Step::Stop,
            in_flight: Vec::new(),
            notes: Vec::new(),
            stored,
            is_removed: false,
            checkpoint: None,
            head: Position::START,
            log: Vec::new(),
            filtered: BTreeSet::new(),
            trimmed_through: Position::START,
            set_aside: BTreeMap::new(),
            owed: BTreeSet::new(),
        };
        simulation.decide(Input::Nothing);
        simulation
    }

    pub fn decide(&mut self, input: Input) {
        let decision = self.machine.decide(input, self.now);
        self.notes.extend(decision.notes);
        self.step = decision.step;
        match &self.step {
            Step::Post { batch, .. } => self.in_flight.push(batch.clone()),
            Step::StartPost { batch, .. } => {
                self.in_flight.push(batch.clone());
                self.decide(Input::Nothing);
            }
            _ => {}
        }
    }

    pub fn publish(&mut self) {
        self.head = self.head.next();
        let mut event = NewEvent::new(TopicKey::from_stored("a"), "1".into());
        event.received_at = self.now.wall;
        self.log.push(Arc::new(event.committed_at(self.head)));
        self.owed.insert(self.head);
        self.wake();
    }

    /// The log has a new event.
    pub fn wake(&mut self) {
        match self.step {
            Step::Wait(wait) if wait.for_events => self.decide(Input::Nothing),
            Step::AwaitPosts { or_events: true } => self.decide(Input::Nothing),
            _ => {}
        }
    }

    pub fn publish_filtered(&mut self) {
        self.filtered.insert(self.head.next());
        self.publish();
        self.owed.remove(&self.head);
    }

    pub fn trim(&mut self, events: usize) {
        for event in self.log.drain(..events.min(self.log.len())) {
            self.trimmed_through = event.position;
        }
    }

    pub fn pass(&mut self, time: Duration) {
        self.now.wall = self.now.wall.plus(time);
        self.now.instant += time;
        if let Step::Wait(wait) = &mut self.step
            && let Some(at_most) = &mut wait.at_most
        {
            *at_most = at_most.saturating_sub(time);
            if at_most.is_zero() {
                self.decide(Input::Nothing);
            }
        }
    }

    /// Lets time pass to the end of the machine's wait, if it is in one that has an end.
    pub fn pass_wait(&mut self) {
        if let Step::Wait(wait) = self.step
            && let Some(at_most) = wait.at_most
        {
            self.pass(at_most);
        }
    }

    /// The callback answers one of the POSTs in flight, if the machine is waiting for that.
    pub fn answer(&mut self, which: usize, status: u16) {
        if !matches!(self.step, Step::Post { .. } | Step::AwaitPosts { .. }) {
            return;
        }
        let batch = self.in_flight.remove(which % self.in_flight.len());
        let status = StatusCode::from_u16(status).unwrap();
        let mut result = Ok(());
        if status.is_success() {
            for event in &batch.events {
                self.owed.remove(&event.position);
            }
            if let Some(gap) = batch.gap {
                self.owed.retain(|it| !(gap.first..=gap.last).contains(it));
            }
        } else {
            let asked = (status == StatusCode::TOO_MANY_REQUESTS).then_some(HOUR / 6);
            result = Err(Failure::of_status(status, asked));
        }
        self.decide(Input::Posted { batch, result });
    }

    /// Carries out the machine's step, if it is one for the log or the store. False if it is not.
    pub fn serve(&mut self) -> bool {
        let input = match std::mem::replace(&mut self.step, Step::Stop) {
            Step::Read { after, limit } => Input::Page(self.read(after, limit)),
            Step::Store(step) => self.use_store(*step),
            other => {
                self.step = other;
                return false;
            }
        };
        self.decide(input);
        true
    }

    pub fn serve_all(&mut self) {
        while self.serve() {}
    }

    pub fn fail_read(&mut self) {
        let is_read = match &self.step {
            Step::Read { .. } => true,
            Step::Store(step) => {
                matches!(**step, StoreStep::LoadSetAside | StoreStep::FindUnfinished)
            }
            _ => false,
        };
        if is_read {
            self.decide(Input::ReadFailed);
        }
    }

    fn read(&self, after: Position, limit: ReadLimit) -> Page {
        if self.now.memory_is_tight && limit.without_room == WithoutRoom::ReturnNothing {
            return Page::of(Vec::new(), after);
        }
        let later = self.log.iter().filter(|event| event.position > after);
        let events: Vec<_> = later.take(limit.events).cloned().collect();
        let last = events.last().map_or(after, |event| event.position);
        let mut page = Page::of(events, last.max(self.trimmed_through));
        if self.trimmed_through > after {
            page.gap = Some(Gap {
                first: after.next(),
                last: self.trimmed_through,
            });
        }
        let left_out = page
            .events
            .extract_if(.., |it| self.filtered.contains(&it.position));
        page.filtered = left_out.count() > 0;
        page
    }

    fn use_store(&mut self, step: StoreStep) -> Input {
        match step {
            StoreStep::SetAside { .. } if self.set_aside.len() >= MAX_SET_ASIDE => {
                return Input::NoRoomToSetAside;
            }
            StoreStep::SetAside { event, .. } => {
                self.owed.remove(&event.position);
                self.set_aside.insert(event.position, (event, false));
                return Input::WasSetAside;
            }
            StoreStep::LoadLiveEvents { after, probe } => {
                let events = self.read(after, ReadLimit::events(8)).events;
                return Input::LiveEvents { events, probe };
            }
            StoreStep::LoadSetAside => {
                self.begin_checkpoint();
                self.finish_checkpoint();
                let to_retry = self.set_aside.values().find(|(_, retry)| *retry);
                if to_retry.is_some() && self.stored.pending_replay.is_some() {
                    return Input::ReadFailed;
                }
                return Input::SetAsideToRetry(to_retry.map(|(event, _)| Arc::clone(event)));
            }
            StoreStep::FindUnfinished => {
                return Input::Unfinished(Unfinished {
                    has_pending_renewal: false,
                    has_set_aside: !self.set_aside.is_empty(),
                });
            }
            StoreStep::ClearSetAside(position) => {
                self.set_aside.remove(&position);
            }
            StoreStep::PutBack { event, .. } => {
                self.set_aside.insert(event.position, (event, false));
            }
            StoreStep::Remove(_) => {
                self.is_removed = self.machine.subscription().generation == self.stored.generation;
            }
        }
        Input::Nothing
    }

    pub fn set_aside(&self) -> Vec<i64> {
        self.set_aside.keys().map(|position| position.0).collect()
    }

    pub fn renew(&mut self, lifetime: Duration) {
        self.stored.expires_at = Some(self.now.wall.plus(lifetime));
        self.stored.progress.health = Health::RENEWED;
        self.stored.generation += 1;
    }

    pub fn pause(&mut self) {
        self.stored.paused = true;
        self.stored.generation += 1;
    }

    pub fn resume(&mut self) {
        self.stored.paused = false;
        self.revive();
    }

    pub fn replay(&mut self, after: Position) {
        let after = after.min(self.head);
        let earlier = self.stored.pending_replay.unwrap_or(after);
        self.stored.pending_replay = Some(earlier.min(after));
        self.stored.replays += 1;
        self.revive();
        let asked_for = (after.0 + 1..=self.head.0).map(Position);
        self.owed
            .extend(asked_for.filter(|it| !self.filtered.contains(it)));
    }

    pub fn retry_set_aside(&mut self) {
        for (_, retry) in self.set_aside.values_mut() {
            *retry = true;
        }
        self.revive();
    }

    fn revive(&mut self) {
        if self.stored.progress.health.failing_since.is_some() {
            self.stored.progress.health = Health::RENEWED;
        }
        self.stored.generation += 1;
    }

    fn load(&self) -> Subscription {
        Subscription {
            retry_set_aside: self.set_aside.values().any(|(_, retry)| *retry),
            ..self.stored.clone()
        }
    }

    /// The dispatcher tells the machine what is stored.
    pub fn dispatch(&mut self) {
        self.machine
            .receive(Message::changed(self.load(), self.rules));
        if let Step::Wait(_) = self.step {
            self.decide(Input::Nothing);
        }
    }

    /// The hub is killed, and whatever it held in memory is lost. A checkpoint that is on its way
    /// fails at its fence.
    pub fn restart(&mut self) {
        self.machine = Machine::new(self.load(), self.rules, self.now);
        self.in_flight.clear();
        self.checkpoint = None;
        self.decide(Input::Nothing);
    }

    pub fn begin_checkpoint(&mut self) {
        self.checkpoint = Some(self.machine.checkpoint());
    }

    /// By the rules of `WorkerProgress::checkpoint`, whose SQL the store's contract tests.
    pub fn finish_checkpoint(&mut self) {
        let Some(checkpoint) = self.checkpoint.take() else {
            return;
        };
        let stored = &mut self.stored;
        let moved = checkpoint.progress;
        if checkpoint.replays == stored.replays {
            let starts_replay = stored.pending_replay.take().is_some();
            if starts_replay || moved.cursor > stored.progress.cursor {
                stored.progress.cursor = moved.cursor;
            }
        }
        if checkpoint.generation == stored.generation {
            stored.progress.health = moved.health;
        }
        stored.progress.failures = moved.failures;
        stored.progress.history = moved.history;
    }
}

fn subscription(now: Timestamp, lifetime: Duration) -> Subscription {
    let topic = TopicKey::from_stored("a");
    let callback = Callback::from_stored("http://localhost/callback");
    Subscription {
        id: SubscriptionId(1),
        terms: Terms {
            key: SubscriptionKey::of(&topic, &callback),
            topic_url: topic.to_string(),
            topic,
            callback,
            credentials: Default::default(),
            options: Default::default(),
            admission: Admission::Stranger,
        },
        generation: 1,
        replays: 0,
        pending_replay: None,
        paused: false,
        replay_through: Position::END,
        rejoins_after: Position::START,
        beyond_replay_through: Position::START,
        resync_asked_at: 0,
        skipped_through: Position::START,
        gap_noted_through: Position::START,
        retry_set_aside: false,
        created_at: now,
        expires_at: Some(now.plus(lifetime)),
        shortfall: None,
        progress: Progress {
            cursor: Position::START,
            health: Health::ACTIVE,
            last_delivery_at: None,
            failures: Vec::new(),
            obstacle: None,
            history: None,
        },
    }
}
