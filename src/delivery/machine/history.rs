//! The machine while a subscription is sent its history.
//!
//! The backlog then holds events at positions before the log, and sending, retrying and setting
//! aside work on them as on any. Only the cursor differs. The stored one waits where the live
//! events begin, and the backlog's moves the history's mark.

use super::protocol::{Note, Turn, Urgency};
use super::{LogState, Machine, first_backlog};
use crate::model::event::{Gap, Position};
use crate::model::history::{History, Rows};
use crate::model::incident::IncidentKind;
use crate::publisher::history::HistoryPage;

impl Machine {
    fn unsent_history_mut(&mut self) -> Option<&mut History> {
        let history = self.subscription.progress.history.as_deref_mut();
        history.filter(|history| !history.is_sent)
    }

    pub(super) fn is_in_history(&self) -> bool {
        self.subscription.progress.unsent_history().is_some()
    }

    pub fn history_done_through(&self) -> Position {
        let history = self.subscription.progress.history.as_ref();
        history.map_or(Position::BEFORE_HISTORY, |it| it.mark.position())
    }

    /// A resync has to be stored before its first mark goes out. A new worker could else send the
    /// end of the one before, and the subscriber would drop the rows that this one has yet to bring.
    pub fn must_store_before_reading(&self) -> bool {
        let history = self.subscription.progress.unsent_history();
        history
            .is_some_and(|it| it.rows == Rows::Resync { has_marks: true } && it.mark.key.is_none())
    }

    /// Call it while no POST is in flight. Events that are held are read again after it.
    pub(super) fn begin_history(&mut self, history: Box<History>, turn: &mut Turn) {
        turn.record(
            IncidentKind::History,
            format!("{} is being sent", history.rows.describe()),
        );
        self.subscription.progress.history = Some(history);
        self.trail.close();
        self.change_course(turn);
    }

    pub(super) fn take_history_page(&mut self, read: HistoryPage, turn: &mut Turn) -> LogState {
        for mark in read.marks {
            // Events that were let go of are read a second time.
            if self.marks.back().is_none_or(|last| last.count < mark.count) {
                self.marks.push_back(mark);
            }
        }
        self.take_page(read.page, turn)
    }

    pub(super) fn note_gap_told(&mut self, gap: Gap) {
        if let Some(history) = self.unsent_history_mut() {
            history.settled.told_through = gap.last;
        }
    }

    pub(super) fn has_history_told_of(&self, gap: Gap) -> bool {
        let history = self.subscription.progress.history.as_ref();
        history.is_some_and(|it| gap.last <= it.settled.told_through)
    }

    pub(super) fn update_mark(&mut self) {
        let cursor = self.backlog.cursor();
        let done = self.marks.partition_point(|mark| mark.position() <= cursor);
        let last_done = self.marks.drain(..done).next_back();
        if let Some(mark) = last_done
            && let Some(history) = self.unsent_history_mut()
        {
            history.mark = mark;
        }
    }

    /// Call it when the backlog is empty, and the history has no more.
    pub(super) fn go_live(&mut self, turn: &mut Turn) {
        self.update_mark();
        if let Some(history) = self.unsent_history_mut() {
            history.is_sent = true;
            let caught_up = history.caught_up();
            let (what, count) = (history.rows.describe(), history.mark.rows());
            turn.record(
                IncidentKind::History,
                format!("{what} is sent, with {count} Observations"),
            );
            self.made_up.extend(caught_up);
        }
        self.change_course(turn);
    }

    fn change_course(&mut self, turn: &mut Turn) {
        self.marks = Default::default();
        self.backlog = first_backlog(&self.subscription);
        self.retry = None;
        self.split = None;
        turn.notes.push(Note::NewHistory);
        turn.checkpoint(Urgency::Now);
    }
}
