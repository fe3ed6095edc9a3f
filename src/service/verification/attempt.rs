//! One try at settling a request, and the ways in which it can stop short.

use std::time::{Duration, Instant};

use tracing::Instrument;

use crate::access::Refusal;
use crate::cluster::Lease;
use crate::model::event::Position;
use crate::model::request::{Mode, Request, RequestId};
use crate::outbound::{CallbackClient, Priority};
use crate::service::obstacle::Obstacle;
use crate::settings::Settings;
use crate::store::subscriptions::Existing;
use crate::websub::challenge::{ChallengeError, Challenger};
use crate::websub::servers::{Server, Turn};

/// Why a request is not verified.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    /// The callback's server has had too many GETs that it did not want, so it gets no further one.
    #[error("too many verifications have failed on the callback's server")]
    ServerBlocked,
    #[error(transparent)]
    Unconfirmed(ChallengeError),
    /// The callback is not told, since it would take a denial for that of the subscription it has.
    #[error("{}", Refusal::NotOwner)]
    NotOwner,
    /// For a renewal by the hub itself.
    #[error("the subscription has been renewed or ended meanwhile")]
    Overtaken,
    /// The request stays pending for the shard's next holder.
    #[error("another node is taking over the request")]
    HandingOver,
}

/// A server that may not be called just now.
pub struct Blocked {
    pub remaining: Duration,
}

pub struct Attempt<'a> {
    pub id: RequestId,
    pub request: Request,
    /// The subscription that its topic and callback have already.
    pub existing: Option<Existing>,
    /// This node's hold on the request's shard.
    pub lease: &'a Lease,
    /// When waiting for a publisher, a broker or a blocked server ends.
    pub give_up_at: Instant,
    /// From before its topic was opened.
    pub head_when_asked: Position,
}

impl Attempt<'_> {
    pub fn is_subscribed(&self) -> bool {
        self.existing.is_some()
    }

    /// Requests for one topic and callback take turns, so what this finds holds until the end.
    pub fn check_standing(&self, settings: &Settings) -> Result<(), Halt> {
        let Request { terms, params, .. } = &self.request;
        let existing = self.existing.as_ref();
        if params.extends.is_some() && existing.and_then(|it| it.expires_at) != params.extends {
            return Err(Halt::Overtaken);
        }
        if existing.is_some_and(|existing| {
            !terms
                .admission
                .may_act_on(existing.admission, settings.token_mark())
        }) {
            return Err(Halt::NotOwner);
        }
        Ok(())
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.give_up_at
    }

    pub fn priority(&self) -> Priority {
        Priority::of_request(self.is_subscribed())
    }

    pub fn challenger<'c>(&'c self, client: &'c CallbackClient) -> Challenger<'c> {
        Challenger {
            client,
            lease: self.lease,
            priority: self.priority(),
        }
    }

    /// Waits for a turn to call the callback, and until the shard's lease is valid.
    pub async fn take_turn(&self, server: &Server) -> Result<Turn, Blocked> {
        let turn = server.turn(self.priority()).await;
        // A callback that has or had this subscription expects to be called.
        let is_expected = self.is_subscribed() || self.request.mode == Mode::Denied;
        if !is_expected && let Some(remaining) = server.blocked_for() {
            return Err(Blocked { remaining });
        }
        self.lease.until_valid().await;
        Ok(turn)
    }

    /// Runs a step to its end, in a span of its own. The step is boxed so that a request takes up
    /// only the memory of the step that it is in, since tens of thousands can be waiting at once.
    pub fn step<F: Future>(&self, step: &'static str, work: F) -> impl Future<Output = F::Output> {
        let span = tracing::debug_span!("verification", request = self.id.0, step);
        Box::pin(work).instrument(span)
    }

    /// Runs a step that the callback cannot see, and that a handover may therefore cut short.
    pub fn interruptible_step<T, E: Into<Halt>>(
        &self,
        step: &'static str,
        work: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, Halt>> {
        let work = self.step(step, work);
        async move {
            match self.lease.unless_resigning(work).await {
                Some(outcome) => outcome.map_err(Into::into),
                None => Err(Halt::HandingOver),
            }
        }
    }
}
