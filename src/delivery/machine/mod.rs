//! Every decision about one subscription, without I/O and without a clock of its own.
//!
//! [`Machine::decide`] takes what came of the last step and returns the next. It keeps one promise:
//! the cursor never passes an event that was not delivered, set aside, left out by the
//! subscription's filter or reported as a gap. For that the cursor is never set, only derived from
//! the `Backlog`, which an event leaves in no other way.
//!
//! ```text
//! Sending ──failure──► BackingOff ──► Retrying ──► Sending, or Splitting after a refused batch
//!                        ▲    │           │
//!                        └─ Probing       └──► SettingAside ──► Sending
//!
//! any ──► Halted (paused or disabled)     any ──► Expiring ──► InGrace ──► Removed
//! ```
//!
//! A subscription's `history` goes through the same phases, before its next events of the log.

mod backlog;
mod expiry;
mod failing;
mod history;
#[cfg(test)]
mod mirror_test;
#[cfg(test)]
mod model_test;
mod pending_missed;
mod protocol;
mod replay;
mod resting;
mod retry;
mod sending;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod trail;
mod versions;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use backlog::{Backlog, Taken};
pub use protocol::{
    Decision, Input, Message, Note, Now, Removal, Rules, Step, StoreStep, Urgency, Wait,
};
use protocol::{FailedBatch, Turn};
use replay::Replay;
use resting::LastPost;
pub use retry::MAX_PROBE_DISTANCE;
use retry::RetryState;
use trail::Trail;
use versions::Versions;
pub use versions::{Outline, Unnamed};

use super::batch::Batch;
use crate::log::{ReadLimit, WithoutRoom};
use crate::memory::SMALL;
use crate::model::attempt::Attempt;
use crate::model::event::{Gap, GapCause, Page, Position};
use crate::model::history::Mark;
use crate::model::state::State;
use crate::model::subscription::{Format, Progress, Subscription};
use crate::model::time::Timestamp;
use crate::store::progress::Checkpoint;

/// How many events a worker reads at once, unless its batches are larger.
const PAGE: usize = 256;
/// Thousands of failing subscriptions may be waiting for a connection, each with what it has read.
const PAGE_WHILE_FAILING: usize = 2;
const ASK_STORE_AGAIN_AFTER: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum Phase {
    /// Sending events as they come, or waiting for them.
    Sending,
    /// Sending in smaller batches, through the events of one that was refused.
    Splitting,
    BackingOff {
        until: Instant,
    },
    /// Sending the batch that failed again.
    Retrying,
    /// Sending a later event, to learn whether the callback or the event is at fault.
    Probing,
    SettingAside(Box<FailedBatch>),
    /// Giving set-aside events another try, as an operator has asked.
    RetryingSetAside,
    /// Paused or disabled.
    Halted,
    /// Finding out whether a subscription that has expired would lose anything.
    Expiring(Noticed),
    /// Expired, and keeping its cursor in case it is renewed.
    InGrace,
    /// Nothing more is sent under this generation.
    Removed,
}

/// How soon after the expiry the worker saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Noticed {
    OnTime,
    Late,
}

/// What the step just taken has shown of the events that follow the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LogState {
    MayHaveMore,
    Exhausted,
    /// The store failed, or for a history the publisher.
    Unavailable,
}

/// A smaller batch size, which holds up to a position.
#[derive(Clone, Copy, Debug)]
struct Split {
    batch_size: usize,
    through: Position,
}

#[derive(Default)]
struct InFlight {
    posts: usize,
    /// The last event among them.
    through: Option<Position>,
    /// The first event of the one POST that counts as the subscription's own. The others are
    /// extra, and get the connections that are to spare.
    own_post: Option<Position>,
    /// What they are about.
    versions: Option<Box<Versions>>,
    /// Failures that overlap count as one attempt. The others are retried in their turn.
    failure: Option<Box<FailedBatch>>,
}

pub struct Machine {
    /// As it is stored, with the progress made since.
    subscription: Subscription,
    rules: Rules,
    phase: Phase,
    backlog: Backlog,
    /// For the positions of the history that have been read, and are not yet done.
    marks: VecDeque<Mark>,
    in_flight: InFlight,
    /// For as long as the batch at the front has not got through. It outlasts a pause or a renewal.
    retry: Option<Box<RetryState>>,
    split: Option<Split>,
    last_post: Option<LastPost>,
    /// Waits until no POST is in flight, so that each outcome belongs to one generation.
    message: Option<Message>,
    replayed_after: Option<Position>,
    replay: Option<Box<Replay>>,
    /// What a replay or a catch-up has delivered since the last checkpoint, and is thus neither set
    /// aside nor lost.
    made_up: Vec<Gap>,
    trail: Trail,
}

impl Machine {
    pub fn new(subscription: Subscription, rules: Rules, now: Now) -> Self {
        Self {
            phase: first_phase(&subscription, now),
            backlog: first_backlog(&subscription),
            marks: VecDeque::new(),
            last_post: LastPost::of(&subscription.progress),
            replay: Replay::resume(&subscription),
            subscription,
            rules,
            in_flight: InFlight::default(),
            retry: None,
            split: None,
            message: None,
            replayed_after: None,
            made_up: Vec::new(),
            trail: Trail::default(),
        }
    }

    /// It takes effect in a later decision.
    pub fn receive(&mut self, message: Message) {
        if !self.is_stopping() {
            self.message = Some(message);
        }
    }

    pub fn decide(&mut self, input: Input, now: Now) -> Decision {
        let mut turn = Turn::at(now);
        let mut log = LogState::MayHaveMore;
        let mut forced_step = None;
        match input {
            Input::Nothing => {}
            Input::ReadFailed => log = LogState::Unavailable,
            Input::Page(page) => log = self.take_page(page, &mut turn),
            Input::HistoryPage(page) => log = self.take_history_page(*page, &mut turn),
            // It waits for the events before it.
            Input::Detour(_) if !self.backlog.is_empty() => log = LogState::Exhausted,
            Input::Detour(_) if self.replay.is_some() => self.stop_passing_over(),
            Input::Detour(history) => self.begin_history(history, &mut turn),
            Input::Delayed(reason) => {
                self.note_obstacle(Some(reason), &mut turn);
                log = LogState::Unavailable;
            }
            Input::Posted { batch, result } => forced_step = self.posted(batch, result, &mut turn),
            Input::LiveEvents { events, probe } => {
                forced_step = Some(self.attempt(Some(probe), &events, log, now));
            }
            Input::WasSetAside => self.was_set_aside(&mut turn),
            Input::NoRoomToSetAside => self.no_room_to_set_aside(&mut turn),
            Input::SetAsideToRetry(event) => forced_step = self.retry_set_aside(event, &mut turn),
            Input::Unfinished(unfinished) => forced_step = self.expire(unfinished, &mut turn),
        }
        let step = forced_step.unwrap_or_else(|| self.next_step(log, &mut turn));
        turn.ends_with(step)
    }

    /// What matters most comes first.
    fn next_step(&mut self, mut log: LogState, turn: &mut Turn) -> Step {
        if self.in_flight.posts > 0 {
            return self.next_while_in_flight(log, turn.now);
        }
        if self.is_stopping() {
            return Step::Stop;
        }
        if let Some(Message::Changed(change)) = self.message.take() {
            let old_changes = self.subscription.terms.options.changes;
            let old_skip = self.subscription.skipped_through;
            self.adopt(change.subscription, change.rules, turn);
            let has_skipped = self.subscription.skipped_through > old_skip;
            if has_skipped {
                self.retry = None;
                self.split = None;
            }
            if has_skipped || self.subscription.terms.options.changes != old_changes {
                // What is held was picked by other rules.
                self.trail.close();
                self.backlog.keep_only(0);
                log = LogState::MayHaveMore;
            }
        }
        if self.subscription.pending_replay.is_some() {
            self.start_replay(turn);
            log = LogState::MayHaveMore;
        }
        if let Some(resync) = self
            .subscription
            .resync_if_asked(self.subscription.progress.cursor, turn.now.wall)
        {
            self.begin_history(resync, turn);
            log = LogState::MayHaveMore;
        }

        if let Phase::Removed = self.phase {
            return Step::Wait(Wait::FOR_MESSAGE);
        }
        if self.subscription.expired(turn.now.wall) {
            return self.next_while_expired(log, turn.now);
        }
        if self.subscription.paused || self.has_given_up() {
            self.phase = Phase::Halted;
            self.backlog.keep_only(0);
            return self.wait(Wait::FOR_MESSAGE, turn.now);
        }
        if let Phase::BackingOff { until } = self.phase
            && until > turn.now.instant
        {
            if turn.now.memory_is_tight {
                self.backlog.keep_only(0);
            }
            return self.wait(Wait::at_most(until - turn.now.instant), turn.now);
        }
        if let Some(rest) = self.rest(turn.now) {
            return rest;
        }
        if self.subscription.retry_set_aside {
            self.phase = Phase::RetryingSetAside;
            return self.ask_store(StoreStep::LoadSetAside.into(), log, turn.now);
        }
        if self.is_in_history() && self.backlog.is_empty() && log == LogState::Exhausted {
            self.go_live(turn);
            log = LogState::MayHaveMore;
        }
        if self.backlog.is_empty() {
            return self.next_while_idle(log, turn.now);
        }
        if self.retry.is_some() {
            return self.next_attempt(log, turn.now);
        }
        self.next_batch(log, turn.now)
    }

    /// For the status URL, while a read is under way. The next page takes it back.
    pub fn set_obstacle(&mut self, obstacle: &str) {
        let progress = &mut self.subscription.progress;
        progress.obstacle.get_or_insert_with(|| obstacle.to_owned());
    }

    fn note_obstacle(&mut self, obstacle: Option<String>, turn: &mut Turn) {
        if self.subscription.progress.obstacle != obstacle {
            self.subscription.progress.obstacle = obstacle;
            turn.checkpoint(Urgency::Soon);
        }
    }

    fn take_page(&mut self, mut page: Page, turn: &mut Turn) -> LogState {
        self.note_obstacle(None, turn);
        let skipped_through = self.subscription.skipped_through;
        if skipped_through > self.backlog.scanned() && !self.is_in_history() {
            page.keep(|event| event.position > skipped_through);
        }
        if !self.is_in_history() {
            self.pass_over_what_was_sent(&mut page);
        }
        let gap_cause = page.gap_cause;
        match self.backlog.take(page) {
            Taken::Nothing => return LogState::Exhausted,
            Taken::Events => {}
            Taken::EventsLeftOut => self.update_cursor(turn),
            Taken::Gap(gap) => {
                if gap_cause == GapCause::Retention {
                    let loss = self.subscription.new_loss_in(gap);
                    turn.notes.extend(loss.map(Note::Trimmed));
                }
                if self.has_history_told_of(gap) {
                    self.backlog.forget_gap();
                    self.update_cursor(turn);
                }
            }
        }
        LogState::MayHaveMore
    }

    /// The store decides everything but the progress, which is newer here. Of that it decides the
    /// state, which a renewal or an operator may have reset.
    fn adopt(&mut self, mut stored: Subscription, rules: Rules, turn: &mut Turn) {
        if stored.generation <= self.subscription.generation {
            return;
        }
        if stored.replays == self.subscription.replays {
            // This worker has started that replay, though its checkpoint may not be stored yet.
            stored.pending_replay = self.subscription.pending_replay;
        }
        stored.progress = Progress {
            health: stored.progress.health,
            ..self.subscription.progress.clone()
        };
        let stays_in_grace = matches!(self.phase, Phase::InGrace) && stored.expired(turn.now.wall);
        if !stays_in_grace {
            self.phase = Phase::Sending;
        }
        if let Some(retry) = &mut self.retry {
            retry.start_afresh();
        }
        self.subscription = stored;
        self.rules = rules;
        turn.notes.push(Note::NewTerms);
    }

    fn update_cursor(&mut self, turn: &mut Turn) {
        if self.is_in_history() {
            self.update_mark();
        } else {
            self.subscription.progress.cursor = self.backlog.cursor();
        }
        turn.checkpoint(Urgency::Soon);
    }

    fn read(&self, log: LogState, now: Now) -> Step {
        // Small pages would make a filter slow to find the next event that it passes.
        let has_filter = self.subscription.terms.options.has_filter();
        let page = if self.is_failing() && !has_filter {
            PAGE_WHILE_FAILING
        } else {
            PAGE
        };
        let mut limit = ReadLimit::events(page.max(self.rules.pace.batch_size));
        if !self.backlog.is_empty() {
            limit.without_room = WithoutRoom::ReturnNothing;
        }
        let after = self.backlog.scanned();
        let read = Step::Read { after, limit };
        self.ask_store(read, log, now)
    }

    fn batch(&self, after: Position, count: usize, now: Now) -> Option<Batch> {
        let mut max_bytes = self.rules.batch_bytes;
        if now.memory_is_tight {
            max_bytes = max_bytes.min(SMALL);
        }
        let format = self.subscription.terms.options.format;
        let format = format.unwrap_or(Format::Raw);
        let mut batch = self.backlog.batch(after, count, max_bytes, format)?;
        // The next live notice may be weeks away.
        let history = self.subscription.progress.unsent_history();
        batch.gap = batch.gap.or(history.and_then(|it| it.untold_gap()));
        Some(batch)
    }

    /// The step, or a pause if the store has just failed.
    fn ask_store(&self, step: Step, log: LogState, now: Now) -> Step {
        if log == LogState::Unavailable {
            return self.wait(Wait::at_most(ASK_STORE_AGAIN_AFTER), now);
        }
        step
    }

    /// The wait, cut short by the subscription's expiry.
    fn wait(&self, mut wait: Wait, now: Now) -> Step {
        if let Some(expires_at) = self.subscription.expires_at
            && expires_at > now.wall
        {
            let left = expires_at.since(now.wall);
            wait.at_most = Some(wait.at_most.map_or(left, |at_most| at_most.min(left)));
        }
        Step::Wait(wait)
    }

    fn remove(&mut self, removal: Removal) -> Step {
        self.phase = Phase::Removed;
        StoreStep::Remove(removal).into()
    }

    fn state(&self) -> State {
        self.subscription.progress.health.state
    }

    pub fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.state(), State::Inactive | State::Disabled)
    }

    fn has_given_up(&self) -> bool {
        self.state() == State::Disabled && !self.subscription.terms.options.is_kept_by_hub()
    }

    /// Whether a new machine for its subscription would do the same from here on.
    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Sending)
            && self.backlog.is_empty()
            && self.in_flight.posts == 0
            && self.retry.is_none()
            && self.message.is_none()
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.message, Some(Message::Stop))
    }

    /// When the hub received the event that is being delivered.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Halted | Phase::Expiring(_) | Phase::InGrace | Phase::Removed => None,
            _ => self.backlog.get(0).map(|event| event.received_at),
        }
    }

    /// What has become of its POSTs since the last call.
    pub fn take_attempts(&mut self) -> Vec<Attempt> {
        self.trail.take()
    }

    pub fn take_made_up(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.made_up)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            id: self.subscription.id,
            generation: self.subscription.generation,
            replays: self.subscription.replays,
            replayed_after: self.replayed_after,
            progress: self.subscription.progress.clone(),
        }
    }
}

fn first_backlog(subscription: &Subscription) -> Backlog {
    match subscription.progress.unsent_history() {
        Some(history) => Backlog::new(history.mark.position()),
        None => Backlog::new(subscription.progress.cursor).with_gap(subscription.pending_gap()),
    }
}

/// A pause that the callback has asked for outlasts a restart, and so does the grace period.
fn first_phase(subscription: &Subscription, now: Now) -> Phase {
    let progress = &subscription.progress;
    if subscription.expired(now.wall) {
        return Phase::InGrace;
    }
    if progress.health.failing_since.is_some()
        && let Some(retry_after) = progress.failures.last().and_then(|it| it.retry_after)
    {
        let until = now.instant + retry_after.since(now.wall);
        return Phase::BackingOff { until };
    }
    Phase::Sending
}
