//! One reader's way through its histories and the log. The reader keeps its own place.

use std::sync::Arc;

use super::detour::{self, Circumstances};
use super::error::HistoryError;
use super::overtaken::noted_through;
use super::reader::{HistoryPage, HistoryReader, Interruption};
use super::repeats::{ReaderKind, Repeats};
use crate::core::Core;
use crate::log::ReadLimit;
use crate::log::reading::Reader;
use crate::model::change::Changes;
use crate::model::event::{Gap, Page, Position};
use crate::model::history::{History, Occasion};
use crate::model::subscription::{Options, Subscription};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store;

/// What follows a position of the log.
pub enum Next {
    Page(Page),
    /// It has to be sent first. The position is then read again.
    Detour(Box<History>),
}

struct Latest {
    history: History,
    /// Until it is sent.
    rows: Option<HistoryReader>,
    repeats: Repeats,
}

pub struct Course {
    core: Arc<Core>,
    topic: TopicKey,
    kind: ReaderKind,
    pub reader: Reader,
    /// These two are as its subscription has them.
    beyond_replay_through: Position,
    rejoins_after: Position,
    latest: Option<Box<Latest>>,
}

impl Course {
    pub fn new(core: &Arc<Core>, topic: &TopicKey, options: &Options, kind: ReaderKind) -> Self {
        Self {
            core: Arc::clone(core),
            topic: topic.clone(),
            kind,
            reader: core.reader(topic, options),
            beyond_replay_through: Position::START,
            rejoins_after: Position::START,
            latest: None,
        }
    }

    pub fn note_replay(&mut self, subscription: &Subscription) {
        self.beyond_replay_through = subscription.beyond_replay_through;
        self.rejoins_after = subscription.rejoins_after;
    }

    /// Call it with the reader's latest history, and again when that is sent or is another.
    pub fn follow(&mut self, history: Option<&History>, changes: Changes) {
        self.reader.changes = changes;
        let Some(history) = history else {
            return;
        };
        self.reader.is_mirror = self.kind != ReaderKind::Stream && history.is_for_mirror(changes);
        let same = self.latest.take().filter(|it| it.history.id == history.id);
        let new_rows = || HistoryReader::new(&self.core, &self.topic, history, self.kind, changes);
        let rows = same.and_then(|it| it.rows);
        self.latest = Some(Box::new(Latest {
            history: history.clone(),
            rows: (!history.is_sent).then(|| rows.unwrap_or_else(new_rows)),
            repeats: Repeats::new(&self.core, history),
        }));
    }

    fn rows(&mut self) -> Option<&mut HistoryReader> {
        self.latest.as_mut()?.rows.as_mut()
    }

    /// Makes the history's first request, with no second try.
    pub async fn open_history(&mut self) -> Result<(), HistoryError> {
        match self.rows() {
            Some(rows) => rows.open().await,
            None => Ok(()),
        }
    }

    /// The positions up to `done` will not be read again. It is safe to cancel.
    pub async fn history_after(
        &mut self,
        done: Position,
        after: Position,
        limit: ReadLimit,
    ) -> Result<HistoryPage, Interruption> {
        let rows = self.latest.as_mut().and_then(|it| it.rows.as_mut());
        let rows = rows.expect("only a reader with an unsent history reads before the log");
        rows.done_through(done);
        rows.read_after(&self.reader, after, limit).await
    }

    /// Call it before a wait, which can be long.
    pub fn let_go(&mut self) {
        if let Some(rows) = self.rows() {
            rows.let_go();
        }
    }

    pub async fn log_after(&mut self, cursor: Position, limit: ReadLimit) -> store::Result<Next> {
        let mut page = self.reader.read_all_after(cursor, limit).await?;
        if let ReaderKind::Subscription { seed } = self.kind
            && (page.gap.is_some() || self.latest.is_some())
        {
            let occasion = Occasion {
                seed,
                previous: self.latest.as_ref().map(|it| &it.history),
                cursor,
                changes: self.reader.changes,
                now: Timestamp::now(),
            };
            let circumstances = self.circumstances(page.gap).await?;
            if let Some(history) = detour::find(occasion, &mut page, circumstances) {
                return Ok(Next::Detour(history));
            }
        }
        if let Some(latest) = &mut self.latest {
            Box::pin(latest.repeats.remove_from(&mut page, self.rejoins_after)).await?;
        }
        Ok(Next::Page(self.reader.pick(page, cursor, limit).await?))
    }

    /// Only a gap makes it worth asking the store or the settings.
    async fn circumstances(&self, gap: Option<Gap>) -> store::Result<Circumstances> {
        let (core, topic) = (&self.core, &self.topic);
        let noted = match gap {
            Some(gap) => Box::pin(noted_through(core, topic, gap.last)).await?,
            None => None,
        };
        let feed = gap.and_then(|_| core.feed_of(topic));
        Ok(Circumstances {
            noted,
            head: core.log.seen_head(),
            beyond_replay_through: self.beyond_replay_through,
            has_alarm: feed.is_some_and(|(_, feed)| feed.alarm.is_some()),
        })
    }
}
