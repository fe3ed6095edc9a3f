//! The driver of one subscription's machine: it carries out each step, and reports what came of it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tracing::{Instrument, Span};

use super::announce;
use super::batch::Batch;
use super::checkpoint::Checkpointer;
use super::ending::{deny, remove};
use super::handle::WorkerHandle;
use super::machine::{
    Input, MAX_PROBE_DISTANCE, Machine, Note, Now, Phase, Step, StoreStep, Urgency, Wait,
};
use super::packed::Packed;
use super::target::Target;
use crate::access::Withheld;
use crate::core::Core;
use crate::log::ReadLimit;
use crate::model::event::Position;
use crate::model::incident::Incident;
use crate::model::subscription::SubscriptionId;
use crate::model::time::Timestamp;
use crate::outbound::CallClass;
use crate::publisher::admission::SLOW_ANSWER;
use crate::publisher::admission::{Evidence, Pass};
use crate::publisher::history::{Course, Interruption, Next, ReaderKind};
use crate::store::set_aside::ToRetry;
use crate::store::{self, retry_transient};
use crate::telemetry::warn_store_failed;

/// A filter may pass few of the events.
const PAGES_FOR_PROBE: usize = 1000;

/// Longer than a checkpoint takes. Starting a worker again costs about as much as one POST.
const RETIRE_AFTER: Duration = Duration::from_secs(2);

pub struct Worker {
    core: Arc<Core>,
    checkpointer: Arc<Checkpointer>,
    handle: Arc<WorkerHandle>,
    id: SubscriptionId,
    course: Course,
    pass: Option<Box<Pass>>,
    /// Built for the first POST, since most subscriptions are idle most of the time.
    target: Option<Arc<Target>>,
}

impl Worker {
    pub fn new(
        core: &Arc<Core>,
        checkpointer: &Arc<Checkpointer>,
        handle: &Arc<WorkerHandle>,
    ) -> Box<Self> {
        let machine = handle.machine.lock();
        let subscription = machine.subscription();
        let terms = &subscription.terms;
        let kind = ReaderKind::Subscription {
            seed: subscription.seed(),
        };
        let mut course = Course::new(core, &terms.topic, &terms.options, kind);
        course.note_replay(subscription);
        course.follow(
            subscription.progress.history.as_deref(),
            terms.options.changes,
        );
        Box::new(Self {
            core: Arc::clone(core),
            checkpointer: Arc::clone(checkpointer),
            handle: Arc::clone(handle),
            id: subscription.id,
            course,
            pass: Pass::of(
                core,
                subscription.terms.admission,
                &subscription.terms.topic,
            ),
            target: None,
        })
    }

    /// Once it has been idle for a while it offers to `retire`, and ends if that says so.
    pub async fn run(mut self: Box<Self>, retire: impl Fn(&Arc<WorkerHandle>) -> bool) {
        // Boxed, so that the future of a worker that is only waiting stays small.
        while let Some(mut wait) = Box::pin(self.work()).await {
            let may_retire = wait.for_events && self.could_be_dormant();
            if may_retire {
                wait.at_most = Some(wait.at_most.map_or(RETIRE_AFTER, |it| it.min(RETIRE_AFTER)));
            }
            tokio::select! {
                biased;
                () = self.handle.has_message.notified() => {}
                () = self.course.reader.woken(), if wait.for_events => {}
                () = tokio::time::sleep(wait.at_most.unwrap_or_default()), if wait.at_most.is_some() => {
                    if may_retire && retire(&self.handle) {
                        return;
                    }
                }
            }
        }
    }

    fn could_be_dormant(&self) -> bool {
        Packed::can_hold(self.handle.machine.lock().subscription(), Timestamp::now())
    }

    /// Takes steps until the machine has nothing to do but wait. `None` when it is to stop.
    async fn work(&mut self) -> Option<Wait> {
        let mut posts = Posts::default();
        let mut input = Input::Nothing;
        loop {
            if !self.handle.lease.is_valid() {
                Box::pin(posts.during(self.until_lease_is_valid())).await?;
            }
            let (step, span) = self.decide(input);
            // Denying a key's subscriptions takes a commit for each, so this holds back what is waiting.
            if matches!(step, Step::Post { .. } | Step::StartPost { .. })
                && let Some(pass) = &mut self.pass
                && !pass.is_unchanged(&self.core)
                && let Err(refusal) = Box::pin(posts.during(pass.judge(&self.core))).await
            {
                deny(&self.core, &self.handle, refusal.to_string()).await;
                return None;
            }
            input = match step {
                Step::Stop => return None,
                Step::Wait(wait) => {
                    if !wait.for_events {
                        tracing::debug!(parent: &span, at_most = ?wait.at_most, "waiting");
                    }
                    self.course.let_go();
                    return Some(wait);
                }
                Step::Post { batch, class } => {
                    let target = self.target();
                    let lease = &self.handle.lease;
                    let _charge = target.charge_for(&self.core, &batch);
                    let delivery = target.deliver(&self.core, lease, &batch, class);
                    let result = delivery.instrument(span).await;
                    Input::Posted { batch, result }
                }
                Step::StartPost { batch, class } => {
                    posts.running.push(self.start_post(batch, class, span));
                    Input::Nothing
                }
                Step::AwaitPosts { or_events } => tokio::select! {
                    biased;
                    posted = posts.next() => posted,
                    () = self.course.reader.woken(), if or_events => Input::Nothing,
                },
                Step::Read { after, limit } if after.is_in_history() => {
                    posts
                        .during(Box::pin(self.read_history(after, limit)))
                        .await
                }
                Step::Read { after, limit } => posts.during(self.read_log(after, limit)).await,
                Step::Store(step) => {
                    let answer = Box::pin(self.use_store(*step).instrument(span)).await;
                    answer.unwrap_or_else(store_failed)
                }
            };
        }
    }

    /// `None` if the worker is told to stop first.
    async fn until_lease_is_valid(&self) -> Option<()> {
        while !self.handle.machine.lock().is_stopping() {
            tokio::select! {
                () = self.handle.lease.until_valid() => return Some(()),
                () = self.handle.has_message.notified() => {}
            }
        }
        None
    }

    /// Does at once what takes no time, and returns the step with the span for it.
    fn decide(&mut self, input: Input) -> (Step, Span) {
        let mut machine = self.handle.machine.lock();
        let decision = machine.decide(input, Now::read(&self.core.memory));
        let subscription = machine.subscription();
        for note in decision.notes {
            match note {
                Note::Incident { kind, detail } => {
                    let incident = Incident::new(kind, &subscription.terms.topic, &detail);
                    self.core.journal.record(incident.about(self.id));
                }
                Note::Trimmed(gap) => {
                    let mut incident =
                        Incident::of_trim(&subscription.terms.topic, self.core.log.period_of(gap));
                    // Such a gap was found when its resync began, and is read again only after it.
                    incident.at = subscription.resync_for(gap).unwrap_or(incident.at);
                    self.core.journal.record(incident.about(self.id));
                }
                Note::Disabled => announce::disabled(&self.core, subscription),
                Note::NewTerms => {
                    self.target = None;
                    let terms = &subscription.terms;
                    self.pass = Pass::of(&self.core, terms.admission, &terms.topic);
                    self.course.note_replay(subscription);
                    self.course.follow(
                        subscription.progress.history.as_deref(),
                        terms.options.changes,
                    );
                }
                Note::NewHistory => {
                    let history = subscription.progress.history.as_deref();
                    self.course
                        .follow(history, subscription.terms.options.changes);
                }
            }
        }
        if let Some(urgency) = decision.checkpoint {
            self.checkpointer.queue(&self.handle, urgency);
        }
        (decision.step, span_for(&machine))
    }

    /// A POST that can outlive the step.
    fn start_post(
        &mut self,
        batch: Batch,
        class: CallClass,
        span: Span,
    ) -> BoxFuture<'static, Input> {
        let target = self.target();
        let core = Arc::clone(&self.core);
        let lease = Arc::clone(&self.handle.lease);
        let charge = target.charge_for(&core, &batch);
        let posting = async move {
            let result = target.deliver(&core, &lease, &batch, class).await;
            drop(charge);
            Input::Posted { batch, result }
        };
        Box::pin(posting.instrument(span))
    }

    fn target(&mut self) -> Arc<Target> {
        let target = self.target.get_or_insert_with(|| {
            let machine = self.handle.machine.lock();
            Arc::new(Target::new(&self.core, &machine.subscription().terms))
        });
        Arc::clone(target)
    }

    async fn read_history(&mut self, after: Position, limit: ReadLimit) -> Input {
        if let Some(withheld) = self.check_pass(Evidence::Recent).await {
            return withheld;
        }
        tokio::task::consume_budget().await;
        if self.handle.machine.lock().must_store_before_reading() {
            self.checkpointer.flush().await;
        }
        let done = self.handle.machine.lock().history_done_through();
        // A message for the machine cuts it short, since the publisher's queue can be long.
        let outcome = tokio::select! {
            biased;
            () = self.handle.has_message.notified() => return Input::Nothing,
            outcome = self.course.history_after(done, after, limit) => outcome,
        };
        match outcome {
            Ok(page) => Input::HistoryPage(Box::new(page)),
            Err(Interruption::Delayed(reason)) => Input::Delayed(reason),
            Err(Interruption::Failed(reason)) => {
                // Going on to the live events would hide that a part of the history is missing.
                deny(&self.core, &self.handle, reason.clone()).await;
                Input::Delayed(reason)
            }
        }
    }

    async fn read_log(&mut self, after: Position, limit: ReadLimit) -> Input {
        // Reading from memory never waits, and a filter may pass over a great many pages.
        tokio::task::consume_budget().await;
        let mut page = match self.course.log_after(after, limit).await {
            Ok(Next::Page(page)) => page,
            Ok(Next::Detour(history)) => return Input::Detour(history),
            Err(error) => return store_failed(error),
        };
        let before = page.events.len();
        page.keep(|event| self.core.settings.allows_in_webhooks(event));
        if let withheld @ 1.. = before - page.events.len() {
            self.core.metrics.withheld.inc_by(withheld as u64);
        }
        if let Some(last) = page.events.last().filter(|_| self.pass.is_some())
            && let Some(withheld) = Box::pin(self.check_pass(Evidence::After(last.position))).await
        {
            return withheld;
        }
        Input::Page(page)
    }

    async fn load_live_events(&mut self, mut after: Position, probe: usize) -> Input {
        let mut events = Vec::new();
        for _ in 0..PAGES_FOR_PROBE {
            match self
                .read_log(after, ReadLimit::events(MAX_PROBE_DISTANCE))
                .await
            {
                Input::Page(page) if page.scanned > after => {
                    after = page.scanned;
                    events.extend(page.events);
                }
                Input::Page(_) | Input::Detour(_) => break,
                other => return other,
            }
            if events.len() >= MAX_PROBE_DISTANCE {
                break;
            }
        }
        Input::LiveEvents { events, probe }
    }

    /// What the machine gets in place of events that may not go out. A message for it cuts the wait
    /// for the publisher short.
    async fn check_pass(&mut self, evidence: Evidence) -> Option<Input> {
        let note_slowness = async {
            tokio::time::sleep(SLOW_ANSWER).await;
            let obstacle = "the publisher has not yet said whether this is granted";
            self.handle.machine.lock().set_obstacle(obstacle);
            self.checkpointer.queue(&self.handle, Urgency::Soon);
            std::future::pending().await
        };
        let withheld = tokio::select! {
            biased;
            checked = self.pass.as_mut()?.check(&self.core, evidence) => checked.err()?,
            never = note_slowness => never,
            () = self.handle.has_message.notified() => return Some(Input::Nothing),
        };
        if let Withheld::Refused(refusal) = &withheld {
            deny(&self.core, &self.handle, refusal.to_string()).await;
        }
        Some(Input::Delayed(withheld.to_string()))
    }

    async fn use_store(&mut self, step: StoreStep) -> store::Result<Input> {
        let store = &self.core.store;
        let set_aside = store.set_aside();
        Ok(match step {
            StoreStep::SetAside {
                event,
                error,
                stands_through,
            } => {
                let limit = self.core.settings.delivery.max_set_aside;
                let add = || set_aside.add(self.id, &event, &error, limit);
                if !retry_transient("setting an event aside", add).await {
                    return Ok(Input::NoRoomToSetAside);
                }
                if let Some(through) = stands_through {
                    let note = || {
                        store
                            .successors()
                            .note_start(self.id, event.position, through)
                    };
                    retry_transient("setting an event aside", note).await;
                }
                Input::WasSetAside
            }
            StoreStep::LoadLiveEvents { after, probe } => self.load_live_events(after, probe).await,
            StoreStep::LoadSetAside => {
                // So that the replay which follows the retries outlasts a restart.
                self.checkpointer.flush().await;
                match set_aside.next_to_retry(self.id).await? {
                    Some(ToRetry::Oldest { event, through }) => {
                        let withheld = self.check_pass(Evidence::After(through)).await;
                        withheld.unwrap_or(Input::SetAsideToRetry(Some(event)))
                    }
                    Some(ToRetry::AwaitsReplay) => Input::ReadFailed,
                    None => Input::SetAsideToRetry(None),
                }
            }
            StoreStep::ClearSetAside(position) => {
                let remove = || set_aside.note_retried(self.id, position);
                retry_transient("clearing a set-aside event", remove).await;
                Input::Nothing
            }
            StoreStep::PutBack { event, error } => {
                let put_back = || set_aside.add(self.id, &event, &error, usize::MAX);
                retry_transient("setting an event aside", put_back).await;
                Input::Nothing
            }
            StoreStep::FindUnfinished => {
                Input::Unfinished(store.progress().unfinished(self.id).await?)
            }
            StoreStep::Remove(removal) => {
                remove(&self.core, &self.handle, removal).await;
                Input::Nothing
            }
        })
    }
}

fn store_failed(error: store::StoreError) -> Input {
    warn_store_failed("reading a backlog", &error);
    Input::ReadFailed
}

fn span_for(machine: &Machine) -> Span {
    let subscription = machine.subscription().id.0;
    match machine.phase() {
        Phase::Sending => tracing::debug_span!("sending", subscription),
        Phase::Splitting => tracing::debug_span!("splitting", subscription),
        Phase::BackingOff { .. } => tracing::debug_span!("backing_off", subscription),
        Phase::Retrying => tracing::debug_span!("retrying", subscription),
        Phase::Probing => tracing::debug_span!("probing", subscription),
        Phase::SettingAside(_) => tracing::debug_span!("setting_aside", subscription),
        Phase::RetryingSetAside => tracing::debug_span!("retrying_set_aside", subscription),
        Phase::Halted => tracing::debug_span!("halted", subscription),
        Phase::Expiring(_) => tracing::debug_span!("expiring", subscription),
        Phase::InGrace => tracing::debug_span!("in_grace", subscription),
        Phase::Removed => tracing::debug_span!("removing", subscription),
    }
}

/// The POSTs of a subscription that has several in flight.
#[derive(Default)]
struct Posts {
    running: FuturesUnordered<BoxFuture<'static, Input>>,
    finished: VecDeque<Input>,
}

impl Posts {
    async fn next(&mut self) -> Input {
        match self.finished.pop_front() {
            Some(posted) => posted,
            None => self.running.next().await.unwrap_or(Input::Nothing),
        }
    }

    /// Keeps the POSTs going during other work, which would otherwise make them time out.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                outcome = &mut work => return outcome,
                Some(posted) = self.running.next() => self.finished.push_back(posted),
            }
        }
    }
}
