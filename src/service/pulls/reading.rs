//! One read of a pull.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{PullError, Pulls};
use crate::delivery::{Envelope, json_array};
use crate::model::event::{Gap, GapCause, Page};
use crate::model::history::BookmarkSeal;
use crate::model::offset::Offset;
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::follow::coverage;
use crate::publisher::history::Interruption;
use crate::service::access::Subscriber;
use crate::service::obstacle::Obstacle;
use crate::service::recovery;
use crate::service::streams::Stream;

/// Shorter than what proxies and clients wait for.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// A reply has one page, and a history's next reply asks the publisher anew. So pages are large.
const PAGE_EVENTS: usize = 5000;
const PAGE_BYTES: usize = 8 << 20;
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// So that most reads write nothing.
const EXPIRY_PRECISION: u32 = 1000;

pub enum ReadFrom<'f> {
    Acknowledged,
    /// After all that there is.
    Now,
    /// It acknowledges what lies before it.
    Offset(&'f str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    ForNothing,
    ForEvents,
}

pub struct Read {
    /// A JSON array of CloudEvents, unless there are none.
    pub items: Option<Bytes>,
    pub next_offset: String,
    /// Why being up to date with the hub is not being so with the publisher.
    pub reservation: Option<String>,
    pub is_up_to_date: bool,
}

/// What has been read, and may go out.
struct Portion {
    items: Vec<Bytes>,
    next: Offset,
    is_up_to_date: bool,
}

impl Pulls {
    pub async fn read(
        &self,
        subscriber: &Subscriber,
        token: &str,
        from: ReadFrom<'_>,
        waiting: Waiting,
    ) -> Result<Read, PullError> {
        let core = &self.core;
        let deadline = Instant::now() + LONGEST_WAIT;
        let mut pull = self.load(subscriber, token).await?;
        let seal = core
            .bookmark_seal(&pull.terms.topic)
            .of_pull(&pull.terms.key.0);
        self.keep_alive(&pull, waiting).await?;
        let topic = pull.terms.topic.clone();
        let mut items = Vec::new();
        if let (ReadFrom::Acknowledged, Some(gap)) = (&from, pull.pending_gap()) {
            let envelope = Envelope::new(&pull.terms.topic_url);
            items.push(envelope.wrap_gap(core.log.period_of(gap)));
        }
        let mut portion = Portion {
            items,
            next: self.start_of(&pull, from, &seal).await?,
            is_up_to_date: false,
        };
        let start = portion.next.clone();
        loop {
            let before = portion.next.clone();
            let resync_asked_at = pull.resync_asked_at;
            let mut stream = self
                .open_at(subscriber, pull, &mut portion, deadline)
                .await?;
            if !portion.is_up_to_date || !portion.items.is_empty() {
                break;
            }
            // A resync has waited for the history that has just ended.
            let history = portion.next.history.as_ref();
            let has_resync_next = portion.next != before
                && history.is_some_and(|it| it.gives_way_to_resync(resync_asked_at));
            if !has_resync_next {
                if waiting == Waiting::ForNothing {
                    break;
                }
                let stop = stream.stop();
                tokio::select! {
                    () = stream.reader.woken() => {}
                    () = stop.cancelled() => break,
                    () = sleep_until(deadline) => break,
                }
            }
            // It may have been paused or removed meanwhile.
            pull = self.load(subscriber, token).await?;
        }
        if portion.items.is_empty() && portion.next != start {
            // Its reader may stop at an empty reply, and what that has passed over would go on waiting.
            let pull = self.load(subscriber, token).await?;
            if Offset::stored(&pull) == start && pull.progress.last_delivery_at.is_some() {
                let subscriptions = core.store.subscriptions();
                subscriptions
                    .acknowledge_offset(&pull, &portion.next)
                    .await?;
            }
        }
        let items = (!portion.items.is_empty()).then(|| json_array(portion.items.iter()));
        let mut reservation = None;
        if portion.is_up_to_date && waiting == Waiting::ForNothing {
            reservation = self.reservation(&topic).await?;
        }
        Ok(Read {
            reservation,
            items: items.map(|json| core.memory.attach(json.clone(), json.len())),
            next_offset: portion.next.to_text(&seal),
            is_up_to_date: portion.is_up_to_date,
        })
    }

    async fn keep_alive(&self, pull: &Subscription, waiting: Waiting) -> Result<(), PullError> {
        let age = self.core.settings.retention.age;
        let mut expires_at = Timestamp::now().plus(age);
        if waiting == Waiting::ForEvents || pull.progress.unsent_history().is_some() {
            expires_at = expires_at.plus(LONGEST_WAIT);
        }
        if pull.expires_at < Some(expires_at) {
            let expires_at = expires_at.plus(age / EXPIRY_PRECISION);
            self.core
                .store
                .subscriptions()
                .extend_pull(pull.id, expires_at)
                .await?;
        }
        Ok(())
    }

    async fn start_of(
        &self,
        pull: &Subscription,
        from: ReadFrom<'_>,
        seal: &BookmarkSeal,
    ) -> Result<Offset, PullError> {
        let mut stored = Offset::stored(pull);
        match from {
            ReadFrom::Acknowledged => Ok(stored),
            ReadFrom::Now => {
                stored.replays = pull.replays;
                stored.cursor = self.core.log.head().await?;
                stored.history.iter_mut().for_each(|it| it.is_sent = true);
                Ok(stored)
            }
            ReadFrom::Offset(text) => {
                let offset = Offset::of_text(text, seal).ok_or(PullError::ForeignOffset)?;
                let is_news = offset != stored || pull.pending_gap().is_some();
                if is_news && offset.rank() >= stored.rank() {
                    self.core
                        .store
                        .subscriptions()
                        .acknowledge_offset(pull, &offset)
                        .await?;
                }
                // It has missed a replay that another reader has taken up.
                let is_outdated = pull.pending_replay.is_none() && offset.replays < pull.replays;
                Ok(if is_outdated { stored } else { offset })
            }
        }
    }

    /// Reads on from the portion's end. Returns the stream, to wait on.
    async fn open_at(
        &self,
        subscriber: &Subscriber,
        mut pull: Subscription,
        portion: &mut Portion,
        deadline: Instant,
    ) -> Result<Stream, PullError> {
        if pull.paused {
            return Err(PullError::Paused);
        }
        go_to(&mut pull, &mut portion.next);
        let mut stream = self
            .streams
            .open_for_pull(subscriber, &pull, PAGE_BYTES)
            .await?;
        let stop = stream.stop();
        let start = portion.next.clone();
        let mut delay = "the publisher has not answered in time".to_owned();
        let filling = self.fill(&mut stream, &pull, portion, &mut delay, deadline);
        if let Some(Ok(filled)) = stop
            .run_until_cancelled(timeout_at(deadline, filling))
            .await
        {
            filled?;
        }
        if let Some(refusal) = stream.denial() {
            return Err(Obstacle::from(refusal.clone()).into());
        }
        let is_stuck = !portion.is_up_to_date && portion.next == start && portion.items.is_empty();
        let obstacle = is_stuck.then_some(delay);
        if obstacle != pull.progress.obstacle {
            self.core
                .store
                .subscriptions()
                .note_obstacle(pull.id, obstacle.as_deref())
                .await?;
        }
        match obstacle {
            Some(delay) => Err(Obstacle::Transient(delay).into()),
            None => Ok(stream),
        }
    }

    /// Why the publisher may differ from all that the hub has, if the hub knows of a reason.
    async fn reservation(&self, topic: &TopicKey) -> Result<Option<String>, PullError> {
        let row = self.core.store.topics().get(topic).await?;
        let coverage = coverage::of_topics(&self.core, row.as_slice())
            .await?
            .pop()
            .unwrap_or_default();
        let hold = coverage
            .hold
            .map(|hold| format!("no deletes are sent, since {hold}"));
        Ok(hold
            .or(coverage.obstacle)
            .or(coverage.limitation.filter(|_| coverage.is_held_up)))
    }

    /// Until it has a page with items, or has caught up. It is safe to cancel.
    async fn fill(
        &self,
        stream: &mut Stream,
        pull: &Subscription,
        portion: &mut Portion,
        delay: &mut String,
        deadline: Instant,
    ) -> Result<(), PullError> {
        let core = &self.core;
        let envelope = Envelope::new(&pull.terms.topic_url);
        let head = core.log.head().await?;
        core.log.wait_for(head).await;
        portion.is_up_to_date = false;
        loop {
            if stream.reader.is_in_history() {
                match stream.read_history(PAGE_EVENTS, deadline).await {
                    Ok(events) => portion
                        .items
                        .extend(events.iter().map(|(event, _)| envelope.wrap(event))),
                    Err(Interruption::Delayed(reason)) => {
                        *delay = reason;
                        sleep(TRY_AGAIN_AFTER).await;
                    }
                    Err(Interruption::Failed(reason)) => {
                        core.deny(pull, &reason).await?;
                        return Err(PullError::Ended(reason));
                    }
                }
            } else if let Some(page) = stream.read_passed(PAGE_EVENTS, deadline).await? {
                if let Some(gap) = page.gap.filter(|_| page.gap_cause == GapCause::Rewind) {
                    self.notice_restore(gap, &portion.next).await?;
                }
                portion.items.extend(self.items_of(page, &envelope));
            } else {
                portion.is_up_to_date = !stream.is_withholding();
                return Ok(());
            }
            portion.next.cursor = stream.reader.cursor();
            portion.next.history = stream.reader.history().cloned().map(Box::new);
            if !portion.items.is_empty() {
                portion.is_up_to_date = stream.reader.is_at_head();
                return Ok(());
            }
            tokio::task::consume_budget().await;
        }
    }

    /// An offset in a hole is proof of one, since only the hub can have signed it.
    async fn notice_restore(&self, hole: Gap, offset: &Offset) -> Result<(), PullError> {
        if offset.cursor >= hole.first && self.core.log.take_for_lost(hole).await? {
            recovery::note_restore(&self.core, hole);
            recovery::resync_all(&self.core, |_| true).await?;
        }
        Ok(())
    }

    fn items_of(&self, mut page: Page, envelope: &Envelope) -> Vec<Bytes> {
        page.keep(|event| self.core.settings.allows_in_webhooks(event));
        let gap = page
            .gap
            .map(|gap| envelope.wrap_gap(self.core.log.period_of(gap)));
        let missed = page
            .missed
            .iter()
            .map(|it| (it.positions.last, envelope.wrap_gap(*it)));
        let events = page
            .events
            .iter()
            .map(|it| (it.position, envelope.wrap(it)));
        let mut placed: Vec<_> = events.chain(missed).collect();
        placed.sort_by_key(|(position, _)| *position);
        gap.into_iter()
            .chain(placed.into_iter().map(|(_, item)| item))
            .collect()
    }
}

/// Puts the pull where the offset is, once that has taken up a replay or a resync that was asked for.
fn go_to(pull: &mut Subscription, offset: &mut Offset) {
    if let Some(after) = pull
        .pending_replay
        .filter(|_| offset.replays < pull.replays)
    {
        offset.replays = pull.replays;
        offset.cursor = offset.cursor.min(after);
        offset.history.iter_mut().for_each(|it| it.unsettle());
    }
    pull.progress.cursor = offset.cursor;
    pull.progress.history.clone_from(&offset.history);
    if let Some(resync) = pull.resync_if_asked(offset.cursor, Timestamp::now()) {
        pull.progress.history = Some(resync);
    }
}
