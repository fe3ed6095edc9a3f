//! A worker's reads: of its subscription's history first, if it has one, and then of the log.

use std::sync::Arc;

use super::denial::deny;
use super::handle::WorkerHandle;
use super::machine::Input;
use crate::core::Core;
use crate::history::{HistoryReader, Interruption, ReaderKind, Repeats};
use crate::log::ReadLimit;
use crate::model::change::Changes;
use crate::model::event::{Page, Position};
use crate::model::subscription::Subscription;
use crate::reading::Reader;
use crate::store;

pub struct Reads {
    reader: Reader,
    /// Until the history is sent.
    history: Option<Box<HistoryReader>>,
    repeats: Option<Box<Repeats>>,
}

impl Reads {
    pub fn new(core: &Arc<Core>, subscription: &Subscription) -> Self {
        let topic = &subscription.terms.topic;
        let mut reads = Self {
            reader: core.reader(topic, &subscription.terms.options),
            history: None,
            repeats: None,
        };
        if let Some(history) = &subscription.progress.history {
            reads.repeats = Some(Box::new(Repeats::new(core, history)));
        }
        if let Some(history) = subscription.progress.unsent_history() {
            let reader = HistoryReader::new(core, topic, history, ReaderKind::Subscription);
            reads.history = Some(Box::new(reader));
        }
        reads
    }

    pub fn set_changes(&mut self, changes: Changes) {
        self.reader.changes = changes;
    }

    /// Returns when the log may have more than the last read found.
    pub async fn woken(&mut self) {
        self.reader.woken().await;
    }

    /// Call it before a wait, which can be long.
    pub fn let_go(&mut self) {
        if let Some(history) = &mut self.history {
            history.let_go();
        }
    }

    pub async fn log_after(&mut self, after: Position, limit: ReadLimit) -> store::Result<Page> {
        self.history = None;
        match &mut self.repeats {
            Some(repeats) => Box::pin(repeats.read_after(&mut self.reader, after, limit)).await,
            None => self.reader.read_after(after, limit).await,
        }
    }

    /// A message for the machine cuts it short, since the publisher's queue can be long.
    pub async fn history_after(
        &mut self,
        core: &Arc<Core>,
        handle: &WorkerHandle,
        after: Position,
        limit: ReadLimit,
    ) -> Input {
        tokio::task::consume_budget().await;
        let history = self.history.as_mut();
        let history = history.expect("a machine never goes back from the log to its history");
        if let Some(known) = &handle.machine.lock().subscription().progress.history {
            history.done_through(known.mark.position());
        }
        let outcome = tokio::select! {
            biased;
            () = handle.has_message.notified() => return Input::Nothing,
            outcome = history.read_after(&self.reader, after, limit) => outcome,
        };
        match outcome {
            Ok(page) => Input::HistoryPage(Box::new(page)),
            Err(Interruption::Delayed(reason)) => Input::Delayed(reason),
            Err(Interruption::Failed(reason)) => {
                // Going on to the live events would hide that a part of the history is missing.
                deny(core, handle, reason.clone()).await;
                Input::Delayed(reason)
            }
        }
    }
}
