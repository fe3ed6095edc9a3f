//! The machine during a replay.
//!
//! A replay ends where it was counted, and passes over what the subscriber has had since. But it
//! puts older versions back, so the later ones among those events have to follow them again.
//!
//! A retry of set-aside events puts older versions back too. It therefore comes with a replay that
//! has no events of its own.

use super::protocol::{Note, Turn, Urgency};
use super::versions::{Unnamed, Versions};
use super::{Machine, first_backlog};
use crate::model::event::{Event, Gap, Page, Position};
use crate::model::subscription::Subscription;

/// A replay that has events to pass over.
pub struct Replay {
    after_end: Gap,
    pub sent: Versions,
}

impl Replay {
    fn begin(through: Position, rejoins_after: Position, sent: Versions) -> Option<Box<Self>> {
        let after_end = Gap::between(through, rejoins_after)?;
        Some(Box::new(Self { after_end, sent }))
    }

    /// For one that another worker began, which may have sent anything.
    pub fn resume(subscription: &Subscription) -> Option<Box<Self>> {
        if subscription.pending_replay.is_some() {
            return None;
        }
        let sent = Versions::unknown(subscription.terms.options.changes);
        Self::begin(
            subscription.replay_through,
            subscription.rejoins_after,
            sent,
        )
    }

    fn is_passing_over_after(&self, cursor: Position) -> bool {
        self.after_end.contains(cursor.next())
    }

    /// Notes it, unless it is to be passed over.
    fn sends(&mut self, event: &Event, unnamed: Unnamed) -> bool {
        if event.position > self.after_end.last {
            return true;
        }
        let is_counted = event.position < self.after_end.first;
        if !is_counted && !self.sent.may_be_superseded_by(event, unnamed) {
            return false;
        }
        self.sent.add_perhaps(event);
        true
    }
}

impl Machine {
    pub(super) fn start_replay(&mut self, turn: &mut Turn) {
        let after = self.subscription.cursor();
        self.subscription.pending_replay = None;
        self.replayed_after = Some(after);
        self.trail.close();
        let through = self.subscription.replay_through;
        let cursor = self.subscription.progress.cursor;
        let earlier = self.replay.take();
        self.replay = match earlier.filter(|it| it.is_passing_over_after(cursor)) {
            Some(earlier) => Replay::begin(through, earlier.after_end.last, earlier.sent),
            None => Replay::begin(through, cursor, Versions::default()),
        };
        self.subscription.progress.cursor = after;
        if let Some(history) = &mut self.subscription.progress.history {
            history.unsettle();
            turn.notes.push(Note::NewHistory);
        }
        // A history goes on, and the replay follows it.
        if !self.is_in_history() {
            self.backlog = first_backlog(&self.subscription);
            self.retry = None;
            self.split = None;
        }
        turn.checkpoint(Urgency::Now);
    }

    /// Before a detour, whose rows may be older than what follows them, and which takes for granted
    /// that the events before it were sent. Call it when the backlog is empty.
    pub(super) fn stop_passing_over(&mut self) {
        self.replay = None;
        self.backlog = first_backlog(&self.subscription);
    }

    /// Once the retries are over. If none got through, nothing has to follow them.
    pub(super) fn end_needless_replay(&mut self, turn: &mut Turn) {
        let cursor = self.subscription.progress.cursor;
        let needless = self
            .replay
            .take_if(|it| it.sent.is_empty() && it.is_passing_over_after(cursor));
        let Some(replay) = needless else {
            return;
        };
        self.subscription.progress.cursor = replay.after_end.last;
        if !self.is_in_history() {
            self.backlog = first_backlog(&self.subscription);
        }
        turn.checkpoint(Urgency::Now);
    }

    /// For a page of the log.
    pub(super) fn pass_over_what_was_sent(&mut self, page: &mut Page) {
        let cursor = self.subscription.progress.cursor;
        self.replay.take_if(|it| it.after_end.last <= cursor);
        if let Some(replay) = &mut self.replay {
            page.keep(|event| replay.sends(event, self.rules.unnamed));
        }
    }
}
