//! Takes subscribe and unsubscribe requests in, and says what became of them. `verification` does
//! the work in between.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tracing::Instrument;
use utoipa::ToSchema;

use super::access::{Grants, Observer, Refusal, Subscriber};
use super::callback_view::CallbackView;
use super::custom_events::CustomEvents;
use super::obstacle::Obstacle;
use super::paging::{Listing, PageRequest};
use super::quotas::{Counted, Quotas, Reservation};
use super::search::{FIRST_ROWS, Search};
use super::subscriptions::{Concern, Health, HistoryRecord, SubscriptionRecord, Subscriptions};
use crate::cluster::Signal;
use crate::core::Core;
use crate::model::callback::Callback;
use crate::model::doubt::Unjudged;
use crate::model::event::Gap;
use crate::model::request::{Mode, Request, RequestStatus};
use crate::model::state::Standing;
use crate::model::subscription::Terms;
use crate::model::time::Timestamp;
use crate::publisher::history::Scope;
use crate::sensorthings::follow::{Compared, ServedBy};
use crate::store::StoreError;
pub use crate::store::requests::RequestRecord;
use crate::store::subscriptions::Existing;
use crate::websub::challenge::confidential_in;
use crate::websub::form::{BadRequest, invalid};
use crate::websub::servers::ServerLimiter;
use crate::websub::terms::check_addresses;

/// This many pending requests for an existing subscription pass the quotas. Anyone who knows its
/// topic and callback can send them, so further ones have to find room as others do.
const SPARED_PER_SUBSCRIPTION: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    #[error(transparent)]
    Bad(#[from] BadRequest),
    #[error("hub.topic cannot be subscribed to: {0}")]
    Topic(#[from] Obstacle),
    #[error(
        "hub.callback is on a server where too many verifications have failed \
         (CALLBACK_MAX_FAILED_VERIFICATIONS_PER_MINUTE)"
    )]
    ServerBlocked { retry_after: Duration },
    #[error(
        "hub.callback is on a server with too many pending requests (CALLBACK_MAX_PENDING_PER_HOST)"
    )]
    ServerFull,
    #[error("the hub has too many pending requests (HUB_MAX_PENDING_REQUESTS)")]
    HubFull,
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    pub status: RequestStatus,
    /// Why it was denied or failed, what a pending request is waiting for, or that an unsubscribe
    /// matched nothing.
    pub reason: Option<String>,
    pub mode: Mode,
    pub topic: String,
    /// Only for a verified request, and only while the subscription lasts.
    #[serde(flatten)]
    pub subscription: Option<Delivery>,
    /// Why the subscription of a verified request no longer exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Delivery {
    pub state: Standing,
    pub health: Health,
    /// Why it is not fine, the worst first.
    pub concerns: Vec<Concern>,
    /// The same in words, with what to do about it.
    pub diagnosis: String,
    pub next_attempt_at: Option<Timestamp>,
    /// When the hub stops retrying, or stops keeping the events that are waiting.
    pub gives_up_at: Option<Timestamp>,
    /// Events that are waiting for it.
    pub lag: usize,
    /// Whether there are more, since counting stops at 100,000.
    pub lag_capped: bool,
    pub expires_at: Option<Timestamp>,
    pub last_error: Option<String>,
    pub last_error_at: Option<Timestamp>,
    pub last_delivery_at: Option<Timestamp>,
    pub set_aside: usize,
    pub gap: Option<Gap>,
    /// The time in which the events of `gap` reached the hub, as an ISO 8601 interval.
    pub gap_period: Option<String>,
    /// Null for a topic that is hosted or pinged.
    pub served_by: Option<ServedBy>,
    /// The hub has every entity that the publisher had stored for the topic by then. With a `lag` of
    /// 0, so has the subscriber.
    pub checked_through: Option<Timestamp>,
    pub compared: Option<Compared>,
    /// Why the hub cannot fetch what the broker misses on this topic, or null if it can.
    pub backfill_limitation: Option<String>,
    /// For a feed: what its rules could not judge since it began.
    pub unjudged: Option<Unjudged>,
    /// Null unless it asked for one.
    pub history: Option<HistoryRecord>,
    /// What `hub.since` asked for, and the hub did not hold.
    pub shortfall: Option<String>,
}

/// The part of an operator's record that its subscriber may see.
impl From<SubscriptionRecord> for Delivery {
    fn from(record: SubscriptionRecord) -> Self {
        Self {
            state: record.state,
            health: record.health,
            concerns: record.concerns,
            diagnosis: record.diagnosis,
            next_attempt_at: record.next_attempt_at,
            gives_up_at: record.gives_up_at,
            lag: record.lag,
            lag_capped: record.lag_capped,
            expires_at: record.expires_at,
            last_error: record.last_error,
            last_error_at: record.last_error_at,
            last_delivery_at: record.last_delivery_at,
            set_aside: record.set_aside,
            gap: record.gap,
            gap_period: record.gap_period,
            served_by: record.served_by,
            checked_through: record.checked_through,
            compared: record.compared,
            backfill_limitation: record.backfill_limitation,
            unjudged: record.unjudged,
            history: record.history,
            shortfall: record.shortfall,
        }
    }
}

pub struct Requests {
    core: Arc<Core>,
    grants: Arc<Grants>,
    quotas: Arc<Quotas>,
    servers: Arc<ServerLimiter>,
    custom_events: Arc<CustomEvents>,
    subscriptions: Arc<Subscriptions>,
}

impl Requests {
    pub(super) fn new(
        core: &Arc<Core>,
        quotas: &Arc<Quotas>,
        servers: &Arc<ServerLimiter>,
        custom_events: &Arc<CustomEvents>,
        subscriptions: &Arc<Subscriptions>,
        grants: &Arc<Grants>,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            grants: Arc::clone(grants),
            quotas: Arc::clone(quotas),
            servers: Arc::clone(servers),
            custom_events: Arc::clone(custom_events),
            subscriptions: Arc::clone(subscriptions),
        }
    }

    /// Stores a request for verification, and returns the token of its status URL.
    pub async fn accept(
        &self,
        subscriber: &Subscriber,
        request: Request,
    ) -> Result<String, IntakeError> {
        let span = tracing::debug_span!(
            "intake",
            mode = request.mode.as_str(),
            callback = request.terms.callback.origin(),
        );
        self.check_and_store(subscriber, request)
            .instrument(span)
            .await
    }

    async fn check_and_store(
        &self,
        subscriber: &Subscriber,
        mut request: Request,
    ) -> Result<String, IntakeError> {
        let core = &self.core;
        let existing = core
            .store
            .subscriptions()
            .existing(request.terms.key)
            .await?;
        self.authorise(subscriber, &mut request, existing.as_ref())
            .await?;
        let terms = &request.terms;
        let carried = confidential_in(&request, &core.settings);
        check_addresses(terms, carried, &core.callbacks.guard).map_err(BadRequest::from)?;
        if let Some(wanted) = request.params.history {
            Scope::check(core, &terms.topic, wanted)
                .map_err(|problem| invalid("hub.history", problem))?;
            let admitted = self.grants.admit_history(subscriber, &terms.topic, wanted);
            admitted.map_err(Obstacle::from)?;
        }
        let _room = self.admit(terms, existing.as_ref()).await?;

        let token = core.store.requests().add(&request).await?;
        core.metrics.requests(RequestStatus::Pending).inc();
        core.signals.raise(Signal::Requests);
        Ok(token)
    }

    /// Gives the terms their admission, and the topic that the subscriber may read.
    async fn authorise(
        &self,
        subscriber: &Subscriber,
        request: &mut Request,
        existing: Option<&Existing>,
    ) -> Result<(), Obstacle> {
        let terms = &mut request.terms;
        let settings = &self.core.settings;
        let admission = subscriber.admission(settings);
        terms.admission = admission;
        if request.mode == Mode::Subscribe {
            self.custom_events.resolve_terms(terms).await?;
        }
        let own = existing.filter(|it| admission.may_act_on(it.admission, settings.token_mark()));
        if let Some(own) = own {
            terms.topic = own.topic.clone();
        }
        // A key may end what it owns, whatever has become of its grants.
        if request.mode == Mode::Subscribe || own.is_none() || terms.owner().is_none() {
            match self.grants.admit(subscriber, &terms.topic).await {
                Ok(topic) => terms.topic = topic,
                // Verification asks the publisher again, and can wait for it.
                Err(Obstacle::Transient(_)) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        if existing.is_some() && own.is_none() {
            return Err(Refusal::NotOwner.into());
        }
        Ok(())
    }

    /// Whoever sends requests in a server's name, or in any other, must not be able to block the
    /// renewal of a subscription, nor its end.
    async fn admit(
        &self,
        terms: &Terms,
        existing: Option<&Existing>,
    ) -> Result<Vec<Reservation>, IntakeError> {
        if existing.is_some() {
            let of_subscription = Counted::PendingRequestsOf(terms.key);
            let spared = self
                .quotas
                .reserve(of_subscription, SPARED_PER_SUBSCRIPTION);
            if let Some(room) = spared.await? {
                return Ok(vec![room]);
            }
        } else if let Some(retry_after) = self.servers.server_of(&terms.callback).blocked_for() {
            return Err(IntakeError::ServerBlocked { retry_after });
        }
        self.reserve(terms.callback.origin()).await
    }

    /// Room for one more pending request, at the callback's server and in the hub.
    async fn reserve(&self, origin: &str) -> Result<Vec<Reservation>, IntakeError> {
        let limits = &self.core.settings.limits;
        let of_server = Counted::PendingRequests {
            origin: Some(origin.to_owned()),
        };
        let at_server = self
            .quotas
            .reserve(of_server, limits.pending_per_host)
            .await?
            .ok_or(IntakeError::ServerFull)?;
        let of_all = Counted::PendingRequests { origin: None };
        let in_hub = self
            .quotas
            .reserve(of_all, limits.pending_requests)
            .await?
            .ok_or(IntakeError::HubFull)?;
        Ok(vec![at_server, in_hub])
    }

    /// What became of a request. The token cannot be guessed, so having it is proof enough.
    pub async fn status(&self, token: &str) -> Result<Option<Status>, StoreError> {
        let store = &self.core.store;
        if !token.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let Some(request) = store.requests().by_token(token).await? else {
            return Ok(None);
        };
        let mut status = Status {
            status: request.status,
            reason: request.reason,
            mode: request.mode,
            topic: request.topic,
            subscription: None,
            ended: None,
        };
        if let Some(id) = request.subscription {
            if let Some(record) = self.subscriptions.record(id).await? {
                status.subscription = Some(record.into());
            } else {
                let last_line = store.incidents().last_history(id).await?;
                status.ended = Some(last_line.unwrap_or_else(|| "removed".to_owned()));
            }
        }
        Ok(Some(status))
    }

    /// Newest first.
    pub async fn list(
        &self,
        observer: &Observer,
        status: Option<RequestStatus>,
        search: Option<&str>,
        page: PageRequest,
    ) -> Result<Listing<RequestRecord>, StoreError> {
        let view = CallbackView::of_operator(&self.core, &self.grants, observer);
        let requests = self.core.store.requests();
        let read = async |paging| {
            let mut rows = requests.list(status, paging).await?;
            for row in &mut rows {
                let callback = Callback::from_stored(&row.callback);
                row.callback = view.show(&callback, &row.topic_key).to_owned();
            }
            Ok::<_, StoreError>(rows)
        };
        let Some(search) = Search::of(search) else {
            let listing = page.cut_by_id(read(page.paging()).await?, |row| row.id.0);
            return listing.counted(requests.count_listed(status)).await;
        };
        let mut total = 0;
        let mut found = Vec::new();
        let mut paging = FIRST_ROWS;
        loop {
            let mut rows = read(paging).await?;
            let Some(last) = rows.last() else { break };
            paging.past = Some(last.id.0);
            rows.retain(|row| search.finds(&[&row.topic, row.topic_key.as_str(), &row.callback]));
            total += rows.len();
            rows.retain(|row| page.after.is_none_or(|after| row.id.0 < after));
            found.extend(rows);
            found.truncate(page.paging().limit);
        }
        Ok(Listing {
            total: Some(total),
            ..page.cut_by_id(found, |row| row.id.0)
        })
    }
}
