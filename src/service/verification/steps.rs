//! What it takes to verify a request. `Steps::subscribe` has the five steps of subscribing.
//!
//! A subscription must never be verified but dead, and that sets the order. The challenge is the
//! subscriber's sign that it is subscribed, so everything that could still refuse comes before it:
//! the quotas, the type check, discovery and the broker's SUBACK. With the challenge first, a
//! subscriber could confirm a topic that the broker then refuses, or lose what is published before
//! the SUBACK. For the same reason the cursor is taken before the challenge: taken after it, it
//! would skip events published between the subscriber's answer and the commit. It is stored
//! with the request, since a subscriber that has answered cannot know that the hub then crashed.
//!
//! A history is fixed in the third step, since the publisher may refuse it or have too much. Its
//! cursor is taken there too, and first: `history` says why.
//!
//! The first three steps can be repeated, and the callback sees nothing of them. So they start over
//! while a publisher or a broker is away, and a handover of the shard may drop them halfway. From
//! the challenge on, the request runs to its end, or the next node would challenge the callback a
//! second time. The last step stores the subscription and settles the request in one commit, so a
//! crash at any point leaves a pending request, which is simply verified again.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::sleep;

use super::attempt::{Attempt, Blocked, Halt};
use crate::cluster::Signal;
use crate::core::Core;
use crate::model::callback::Callback;
use crate::model::event::Position;
use crate::model::history::History;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::request::{Request, RequestStatus};
use crate::model::shortfall::Shortfall;
use crate::model::subscription::{Beginning, SubscriptionId, Terms};
use crate::model::time::Timestamp;
use crate::outbound::CallError;
use crate::publisher::history;
use crate::service::access::Grants;
use crate::service::catalogue::NamedEvents;
use crate::service::keys::Enforcement;
use crate::service::obstacle::Obstacle;
use crate::service::quotas::{Quotas, Reservation};
use crate::service::topics::Topics;
use crate::store::retry_transient;
use crate::store::topics::BRIEF_HOLD;
use crate::websub::challenge::ChallengeError;
use crate::websub::servers::{Server, ServerLimiter, Turn};

/// The use cases that the steps call on.
pub struct StepServices {
    pub quotas: Arc<Quotas>,
    pub catalogue: Arc<NamedEvents>,
    pub topics: Arc<Topics>,
    pub servers: Arc<ServerLimiter>,
    pub grants: Arc<Grants>,
    pub enforcement: Arc<Enforcement>,
}

pub struct Steps {
    core: Arc<Core>,
    services: StepServices,
}

impl Steps {
    pub fn new(core: &Arc<Core>, services: StepServices) -> Self {
        Self {
            core: Arc::clone(core),
            services,
        }
    }

    /// The five steps of subscribing. The first three use up the publisher's turn.
    pub(super) async fn subscribe(
        &self,
        attempt: &Attempt<'_>,
        publisher_turn: SemaphorePermit<'_>,
    ) -> Result<(), Halt> {
        let terms = &attempt.request.terms;
        let source_url = terms.options.source_url(&terms.topic_url);

        // 1. It is still admitted. There is room under the quotas, reserved until the last step.
        attempt.check_standing(&self.core.settings)?;
        attempt
            .interruptible_step("access", self.check_access(terms))
            .await?;
        let room = self.reserve_room(attempt);
        let _room = attempt.interruptible_step("room", room).await?;

        // 2. The subscriber can store what the topic's schema allows.
        let type_check = self.services.catalogue.check_type(terms);
        attempt.interruptible_step("type", type_check).await?;

        // 3. The publisher offers the topic, and its broker has answered with a SUBACK.
        let open_topic =
            self.services
                .topics
                .open_as(attempt.priority(), source_url, &terms.topic, BRIEF_HOLD);
        attempt.interruptible_step("topic", open_topic).await?;
        let history = self.begin_history(attempt);
        let history = attempt.interruptible_step("history", history).await?;
        drop(publisher_turn);

        // 4. The callback confirms. It is owed every event from just before it was asked.
        let server = self.services.servers.server_of(&terms.callback);
        let server_turn = wait_for_turn(attempt, &server).await?;
        if let Some(extended) = attempt.request.params.extends {
            attempt
                .step(
                    "challenge",
                    self.challenge(attempt, &attempt.request, &server),
                )
                .await?;
            attempt.step("store", self.extend(attempt, extended)).await;
            return Ok(());
        }
        let cursor = attempt.step("cursor", self.first_cursor(attempt)).await;
        let shortfall = self.find_shortfall(attempt, cursor);
        let beginning = Beginning {
            cursor,
            history,
            shortfall: attempt.step("since", shortfall).await,
        };
        let challenge = self.challenge(attempt, &attempt.request, &server);
        attempt.step("challenge", challenge).await?;
        drop(server_turn);

        // 5. The subscription is stored, and its worker hears of it.
        attempt
            .step("store", self.activate(attempt, &beginning))
            .await;
        Ok(())
    }

    pub(super) async fn unsubscribe(&self, attempt: &Attempt<'_>) -> Result<(), Halt> {
        attempt.check_standing(&self.core.settings)?;
        let server = self
            .services
            .servers
            .server_of(&attempt.request.terms.callback);
        let _server_turn = wait_for_turn(attempt, &server).await?;
        let request = self.with_stored_credentials(attempt).await;
        let challenge = self.challenge(attempt, &request, &server);
        attempt.step("challenge", challenge).await?;
        attempt.step("store", self.remove(attempt)).await;
        Ok(())
    }

    /// A protected callback needs them for the challenge, and few clients send them to unsubscribe.
    /// They are lent only to whoever gave them, or anyone could get past the protection.
    async fn with_stored_credentials(&self, attempt: &Attempt<'_>) -> Request {
        let mut request = attempt.request.clone();
        let given = &request.terms.credentials;
        let has_own = given.authorization.is_some()
            || given.oauth2.is_some()
            || given.api_key.is_some()
            || given.x_api_key.is_some();
        if let Some(existing) = &attempt.existing
            && !has_own
            && request.terms.admission.is_same_party_as(existing.admission)
        {
            let read = || self.core.store.subscriptions().get_stored(existing.id);
            if let Some(stored) = retry_transient("reading a subscription", read).await {
                request.terms.credentials = stored.subscription.terms.credentials;
            }
        }
        request
    }

    /// A renewal needs no room.
    async fn reserve_room(&self, attempt: &Attempt<'_>) -> Result<Vec<Reservation>, Obstacle> {
        if attempt.is_subscribed() {
            return Ok(Vec::new());
        }
        self.services
            .quotas
            .reserve_for_subscription(&attempt.request.terms)
            .await
    }

    async fn check_access(&self, terms: &Terms) -> Result<(), Obstacle> {
        self.services
            .grants
            .admit_again(terms.admission, &terms.topic)
            .await
    }

    /// A renewal has none, whatever it asks for.
    async fn begin_history(&self, attempt: &Attempt<'_>) -> Result<Option<Box<History>>, Obstacle> {
        let Request { terms, params, .. } = &attempt.request;
        match params.history {
            Some(wanted) if !attempt.is_subscribed() => {
                let cursor = self.first_cursor(attempt).await;
                Ok(Some(
                    history::begin(&self.core, &terms.topic, wanted, cursor).await?,
                ))
            }
            _ => Ok(None),
        }
    }

    async fn find_shortfall(&self, attempt: &Attempt<'_>, cursor: Position) -> Option<Shortfall> {
        if attempt.is_subscribed() {
            return None;
        }
        let Request { terms, params, .. } = &attempt.request;
        let since = params.since?;
        let find = || history::shortfall(&self.core, &terms.topic, since, cursor);
        retry_transient("checking a starting position", find).await
    }

    async fn first_cursor(&self, attempt: &Attempt<'_>) -> Position {
        let since = attempt.request.params.since;
        let read = || self.core.log.cursor_at(since);
        let mut cursor = retry_transient("reading the log's head", read).await;
        let Request { terms, params, .. } = &attempt.request;
        if since.is_none() && params.history.is_none() {
            cursor = self
                .core
                .first_cursor(&terms.topic, attempt.head_when_asked, cursor);
        }
        let keep = || {
            self.core
                .store
                .requests()
                .keep_first_cursor(attempt.id, cursor)
        };
        retry_transient("storing a starting position", keep).await
    }

    async fn challenge(
        &self,
        attempt: &Attempt<'_>,
        request: &Request,
        server: &Server,
    ) -> Result<(), Halt> {
        let Request { terms, params, .. } = request;
        // Whoever can name a callback can name a token URL, and so the same limit holds for that.
        let token_url = terms
            .credentials
            .oauth2
            .as_ref()
            .map(|it| Callback::from_stored(&it.token_url));
        let token_server = token_url.map(|url| self.services.servers.server_of(&url));
        if !attempt.is_subscribed()
            && token_server
                .as_ref()
                .and_then(Server::blocked_for)
                .is_some()
        {
            return Err(Halt::ServerBlocked);
        }
        let challenger = attempt.challenger(&self.core.callbacks);
        let error = match challenger.challenge(request, &self.core.settings).await {
            Ok(()) => return Ok(()),
            Err(ChallengeError::HandingOver) => return Err(Halt::HandingOver),
            Err(error) => error,
        };
        match (&error, &token_server) {
            // The callback has asked for these.
            _ if params.extends.is_some() => {}
            (ChallengeError::Call(CallError::Token(_)), Some(server)) => server.note_unwanted(),
            _ => server.note_unwanted(),
        }
        Err(Halt::Unconfirmed(error))
    }

    async fn extend(&self, attempt: &Attempt<'_>, extended: Timestamp) {
        let Request { terms, params, .. } = &attempt.request;
        let expires_at = Timestamp::now().plus(Duration::from_secs(params.lease_seconds));
        let renewals = self.core.store.renewals();
        let confirm = || renewals.confirm(attempt.id, terms, extended, expires_at);
        if let Some(id) = retry_transient("storing a subscription", confirm).await {
            self.note_history(id, terms, "renewed by the hub");
        }
        self.announce_verified();
    }

    async fn activate(&self, attempt: &Attempt<'_>, beginning: &Beginning) {
        let store = &self.core.store;
        let Request { terms, params, .. } = &attempt.request;
        let expires_at = Timestamp::now().plus(Duration::from_secs(params.lease_seconds));
        let requests = store.requests();
        let confirm = || async {
            let id = attempt.id;
            if attempt.is_subscribed() {
                requests
                    .confirm_renewal(id, terms, beginning, expires_at)
                    .await
            } else {
                requests
                    .confirm_subscribe(id, terms, beginning, expires_at)
                    .await
            }
        };
        if let Some(activation) = retry_transient("storing a subscription", confirm).await {
            let what = if activation.renewed {
                "renewed"
            } else {
                "subscribed"
            };
            self.note_history(activation.id, terms, what);
            // Its worker reports trimmed events, when it meets them.
            if let Some(shortfall @ Shortfall::NotCollected { .. }) = beginning.shortfall {
                let gap = Incident::new(IncidentKind::Gap, &terms.topic, &shortfall.to_string());
                self.core.journal.record(gap.about(activation.id));
            }
        }
        // The schema may have been replaced during the challenge.
        if self.services.catalogue.check_type(terms).await.is_err() {
            let deny = || self.services.catalogue.deny_mismatched();
            retry_transient("denying typed subscribers", deny).await;
        }
        // So may its key.
        if let Err(Obstacle::Refused(refusal)) = self.check_access(terms).await {
            let reason = refusal.to_string();
            let deny = || {
                self.services
                    .enforcement
                    .deny(terms.admission, &terms.topic, &reason)
            };
            retry_transient("denying subscriptions", deny).await;
        }
        self.announce_verified();
    }

    async fn remove(&self, attempt: &Attempt<'_>) {
        let store = &self.core.store;
        let terms = &attempt.request.terms;
        let ids = Vec::from_iter(attempt.existing.as_ref().map(|it| it.id));
        let read = || store.subscriptions().get_many(&ids);
        let stored = retry_transient("reading a subscription", read).await;
        let confirm = || store.requests().confirm_unsubscribe(attempt.id, terms.key);
        if let Some(removed) = retry_transient("removing a subscription", confirm).await {
            for subscription in &stored {
                self.core.note_events_left(subscription).await;
            }
            self.note_history(removed, terms, "unsubscribed");
        }
        self.announce_verified();
    }

    fn note_history(&self, id: SubscriptionId, terms: &Terms, what: &str) {
        let detail = format!("{what}, with a callback at {}", terms.callback.origin());
        let incident = Incident::new(IncidentKind::History, &terms.topic, &detail).about(id);
        self.core.journal.record(incident);
    }

    fn announce_verified(&self) {
        self.core.metrics.requests(RequestStatus::Verified).inc();
        self.core.signals.raise(Signal::Subscriptions);
    }
}

/// Waits until the callback may be challenged. A blocked server is waited for as long as an absent
/// publisher would be.
async fn wait_for_turn(attempt: &Attempt<'_>, server: &Server) -> Result<Turn, Halt> {
    let wait = async {
        loop {
            match attempt.take_turn(server).await {
                Ok(turn) => return Ok(turn),
                Err(_) if attempt.is_overdue() => return Err(Halt::ServerBlocked),
                Err(Blocked { remaining }) => sleep(remaining).await,
            }
        }
    };
    attempt.interruptible_step("turn", wait).await
}
