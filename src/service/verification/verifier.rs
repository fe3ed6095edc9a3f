//! Brings one request to its end: runs its steps, tries again where that can help, and otherwise
//! settles it as denied or failed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

use super::attempt::{Attempt, Halt};
use super::renewal;
use super::steps::Steps;
use crate::cluster::Lease;
use crate::core::Core;
use crate::model::event::Position;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::request::{Mode, Request, RequestId, RequestStatus};
use crate::model::subscription::SubscriptionKey;
use crate::model::time::Backoff;
use crate::model::topic::TopicKey;
use crate::outbound::{ByPriority, Priority};
use crate::service::obstacle::Obstacle;
use crate::settings::PublisherId;
use crate::store::retry_transient;
use crate::telemetry::warn_store_failed;
use crate::websub::challenge::ChallengeError;
use crate::websub::servers::ServerLimiter;

/// Requests in the steps before the challenge. It is a limit for each publisher, so that one that
/// hangs holds up no other, and for each priority.
const PREPARING_AT_ONCE: usize = 256;

/// How the work on a request ended.
pub enum Ending {
    Settled(RequestId),
    NonePending,
    HandingOver,
}

/// What lasts from one attempt at a request to the next.
struct Retries {
    give_up_at: Instant,
    head_when_asked: Position,
    /// The transient obstacle that the request's status URL shows.
    shown_reason: String,
}

pub struct Verifier {
    core: Arc<Core>,
    steps: Steps,
    servers: Arc<ServerLimiter>,
    /// `None` is for the topics that have no publisher.
    publisher_turns: HashMap<Option<PublisherId>, ByPriority<Semaphore>>,
}

impl Verifier {
    pub fn new(core: &Arc<Core>, steps: Steps, servers: &Arc<ServerLimiter>) -> Self {
        let new_turns = || ByPriority::new(|| Semaphore::new(PREPARING_AT_ONCE));
        let mut publisher_turns = HashMap::from([(None, new_turns())]);
        for publisher in core.settings.publishers.iter() {
            publisher_turns.insert(Some(publisher.id), new_turns());
        }
        Self {
            core: Arc::clone(core),
            steps,
            servers: Arc::clone(servers),
            publisher_turns,
        }
    }

    /// Settles the oldest pending request of a topic and callback. While the publisher or its
    /// broker is away, it tries again for a bounded time.
    pub(super) async fn settle_next(
        &self,
        lease: &Lease,
        key: SubscriptionKey,
        topic: &TopicKey,
        priority: Priority,
    ) -> Ending {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
        let mut retries = Retries {
            give_up_at: Instant::now() + self.core.settings.limits.verify_for,
            head_when_asked: self.core.log.seen_head(),
            shown_reason: String::new(),
        };
        loop {
            let turn = self.publisher_turn(topic, priority);
            let Some(turn) = lease.unless_resigning(turn).await else {
                return Ending::HandingOver;
            };
            // Boxed, so that a request that waits for its turn or for a retry stays small.
            let ending = Box::pin(self.attempt(lease, key, turn, &mut retries)).await;
            if let Some(ending) = ending {
                return ending;
            }
            lease.unless_resigning(sleep(backoff.next_wait())).await;
        }
    }

    async fn publisher_turn(&self, topic: &TopicKey, priority: Priority) -> SemaphorePermit<'_> {
        let publisher = self.core.settings.publishers.behind(topic);
        let turns = &self.publisher_turns[&publisher.map(|publisher| publisher.id)];
        let turn = turns.of(priority).acquire().await;
        turn.expect("the semaphore is never closed")
    }

    /// `None` if the request is to be tried again.
    async fn attempt(
        &self,
        lease: &Lease,
        key: SubscriptionKey,
        publisher_turn: SemaphorePermit<'_>,
        retries: &mut Retries,
    ) -> Option<Ending> {
        let store = &self.core.store;
        let read = Box::pin(store.requests().oldest_pending(key));
        let pending = match lease.unless_resigning(read).await {
            Some(Ok(Some(pending))) => pending,
            Some(Ok(None)) => return Some(Ending::NonePending),
            // The turn is given up, or a few unreadable requests would keep all of them.
            Some(Err(error)) => {
                warn_store_failed("reading a request", &error);
                return None;
            }
            None => return Some(Ending::HandingOver),
        };
        let mut request = pending.request;
        if let Some(existing) = &pending.existing {
            // A feed stays the one that it began as, though its key would now get another.
            request.terms.topic = existing.topic.clone();
        }
        let attempt = Attempt {
            id: pending.id,
            request,
            existing: pending.existing,
            lease,
            give_up_at: retries.give_up_at,
            head_when_asked: retries.head_when_asked,
        };

        let outcome = match attempt.request.mode {
            Mode::Subscribe => self.steps.subscribe(&attempt, publisher_turn).await,
            Mode::Unsubscribe => {
                drop(publisher_turn);
                self.steps.unsubscribe(&attempt).await
            }
            Mode::Denied => {
                drop(publisher_turn);
                return attempt.step("notice", self.notify(&attempt, retries)).await;
            }
        };
        let Err(halt) = outcome else {
            return Some(Ending::Settled(attempt.id));
        };
        attempt
            .step("halt", self.halt(&attempt, halt, retries))
            .await
    }

    /// Deals with a request that stopped short. `None` if it is to be tried again.
    async fn halt(
        &self,
        attempt: &Attempt<'_>,
        halt: Halt,
        retries: &mut Retries,
    ) -> Option<Ending> {
        let reason = halt.to_string();
        if let Some(extended) = attempt.request.params.extends
            && !matches!(halt, Halt::HandingOver | Halt::Overtaken)
        {
            let settle = || renewal::fall_short(&self.core, attempt, extended, &halt);
            retry_transient("settling a renewal", settle).await;
            return Some(Ending::Settled(attempt.id));
        }
        let ending = match halt {
            Halt::HandingOver => Ending::HandingOver,
            Halt::Overtaken | Halt::Unconfirmed(_) => {
                self.settle(attempt, RequestStatus::Failed, &reason).await
            }
            Halt::ServerBlocked | Halt::NotOwner => {
                self.settle(attempt, RequestStatus::Denied, &reason).await
            }
            Halt::Obstacle(Obstacle::Permanent(_) | Obstacle::Refused(_)) => {
                self.deny(attempt, &reason).await
            }
            Halt::Obstacle(Obstacle::Transient(reason)) if attempt.is_overdue() => {
                let tried_for = humantime::format_duration(self.core.settings.limits.verify_for);
                let reason = format!("{reason}; the hub tried for {tried_for}");
                self.deny(attempt, &reason).await
            }
            Halt::Obstacle(Obstacle::Transient(reason)) => {
                self.show_delay(attempt, reason, retries).await;
                return None;
            }
        };
        Some(ending)
    }

    /// Says at the status URL what the request is waiting for.
    async fn show_delay(&self, attempt: &Attempt<'_>, reason: String, retries: &mut Retries) {
        if reason == retries.shown_reason {
            return;
        }
        let store = &self.core.store;
        let text = format!("retrying: {reason}");
        let write = store.requests().explain_delay(attempt.id, &text);
        if let Some(Ok(())) = attempt.lease.unless_resigning(Box::pin(write)).await {
            retries.shown_reason = reason;
        }
    }

    /// Tells a subscriber that its subscription has ended. It has no status URL to watch, so this is
    /// tried for as long as a publisher is. `None` if it is to be tried again.
    async fn notify(&self, attempt: &Attempt<'_>, retries: &mut Retries) -> Option<Ending> {
        let Request { terms, params, .. } = &attempt.request;
        let reason = params.reason.as_deref().unwrap_or_default();
        let server = self.servers.server_of(&terms.callback);
        let turn = attempt.lease.unless_resigning(attempt.take_turn(&server));
        let Some(_turn) = turn.await else {
            return Some(Ending::HandingOver);
        };
        let challenger = attempt.challenger(&self.core.callbacks);
        let note = |line: &str| {
            let mut incident = Incident::new(IncidentKind::History, &terms.topic, line);
            incident.subscription = params.ended;
            self.core.journal.record(incident);
        };
        let error = match challenger.tell_denied(terms, reason).await {
            Ok(()) => {
                if !retries.shown_reason.is_empty() {
                    note("the notice of its end has reached the callback");
                }
                return Some(self.settle(attempt, RequestStatus::Denied, reason).await);
            }
            Err(ChallengeError::HandingOver) => return Some(Ending::HandingOver),
            Err(error) => error.to_string(),
        };
        let later = self
            .core
            .store
            .requests()
            .holds_up_another(attempt.id, terms.key);
        if !attempt.is_overdue() && !later.await.unwrap_or(false) {
            self.show_delay(attempt, error, retries).await;
            return None;
        }
        note(&format!("the notice of its end was given up: {error}"));
        let reason = format!("{reason}; the subscriber could not be told: {error}");
        Some(self.settle(attempt, RequestStatus::Failed, &reason).await)
    }

    /// Tells the callback, unless its server is blocked, and settles the request. The status URL has
    /// the reason too, so one try is enough.
    async fn deny(&self, attempt: &Attempt<'_>, reason: &str) -> Ending {
        let terms = &attempt.request.terms;
        let server = self.servers.server_of(&terms.callback);
        let turn = attempt.take_turn(&server);
        let Some(turn) = attempt.lease.unless_resigning(turn).await else {
            return Ending::HandingOver;
        };
        if let Ok(_turn) = turn {
            server.note_unwanted();
            let challenger = attempt.challenger(&self.core.callbacks);
            let notice = challenger.tell_denied(terms, reason);
            if let Err(ChallengeError::HandingOver) = attempt.step("denial", notice).await {
                return Ending::HandingOver;
            }
        }
        self.settle(attempt, RequestStatus::Denied, reason).await
    }

    /// Ends a request that was not verified.
    async fn settle(&self, attempt: &Attempt<'_>, status: RequestStatus, reason: &str) -> Ending {
        let store = &self.core.store;
        let Request { mode, terms, .. } = &attempt.request;
        let write = || store.requests().settle(attempt.id, status, reason);
        Box::pin(retry_transient("settling a request", write)).await;
        // The hub's own notices are nobody's requests.
        if *mode != Mode::Denied {
            self.core.metrics.requests(status).inc();
            tracing::info!(
                topic = terms.topic.as_str(),
                callback = terms.callback.origin(),
                reason,
                "{mode} request {status}"
            );
        }
        Ending::Settled(attempt.id)
    }
}
