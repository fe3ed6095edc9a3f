//! An error reply: a status and one line of plain text. This file gives each error its status.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};

use crate::service::StoreError;
use crate::service::access::{AccessError, Refusal};
use crate::service::catalogue::CatalogueError;
use crate::service::custom_events::DefineError;
use crate::service::declared::ApplyError;
use crate::service::export::ExportError;
use crate::service::feeds::PreviewError;
use crate::service::health::{LossError, NotReady};
use crate::service::keys::KeyError;
use crate::service::obstacle::Obstacle;
use crate::service::publishing::SendError;
use crate::service::pulls::PullError;
use crate::service::requests::IntakeError;
use crate::service::streams::StreamError;
use crate::service::subscriptions::SubscriptionError;
use crate::service::trace::TraceError;
use crate::telemetry::warn_store_failed;
use crate::websub::form::BadRequest;

const RETRY_SOON: Duration = Duration::from_secs(5);
/// Streams last long, so a place for one does not come free soon.
const RETRY_STREAM: Duration = Duration::from_secs(30);

pub type Reply<T = Response> = Result<T, Problem>;

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub text: String,
    /// Set if the same request may work later.
    pub retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(status: StatusCode, text: impl ToString) -> Self {
        Self {
            status,
            text: text.to_string(),
            retry_after: None,
        }
    }

    pub fn bad(text: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub fn not_found(text: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    pub fn too_large(text: impl ToString) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, text)
    }

    fn too_many(text: impl ToString, retry_after: Duration) -> Self {
        Self {
            retry_after: Some(retry_after),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, text)
        }
    }

    pub fn unavailable(text: impl ToString) -> Self {
        Self {
            retry_after: Some(RETRY_SOON),
            ..Self::new(StatusCode::SERVICE_UNAVAILABLE, text)
        }
    }

    /// For a route whose errors have a format of their own.
    pub fn with_body(&self, body: impl IntoResponse) -> Response {
        let mut response = (self.status, body).into_response();
        let headers = response.headers_mut();
        if let Some(wait) = self.retry_after {
            let seconds = wait.as_secs_f64().ceil() as u64;
            headers.insert(RETRY_AFTER, seconds.max(1).into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.with_body(format!("{}\n", self.text))
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        warn_store_failed("answering a request", &error);
        Self::unavailable("the hub's store is unavailable; try again shortly")
    }
}

impl From<BadRequest> for Problem {
    fn from(error: BadRequest) -> Self {
        match error {
            BadRequest::Invalid(_) => Self::bad(error),
            BadRequest::TooLong { .. } => Self::too_large(error),
        }
    }
}

impl From<AccessError> for Problem {
    fn from(error: AccessError) -> Self {
        match error {
            AccessError::RouteOff { .. } | AccessError::ConsoleOff => Self::not_found(error),
            AccessError::WrongBearer { .. }
            | AccessError::WrongSubscribeToken
            | AccessError::WrongLineToken
            | AccessError::NoKey
            | AccessError::UnknownKey => Self::new(StatusCode::UNAUTHORIZED, error),
            AccessError::Limited => Self::new(StatusCode::FORBIDDEN, error),
            AccessError::Refused(refusal) => refusal.into(),
            AccessError::TooOften { retry_after }
            | AccessError::Guessing { retry_after }
            | AccessError::KeyTooOften { retry_after } => Self::too_many(error, retry_after),
            AccessError::Store(error) => error.into(),
        }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotPublic
            | Refusal::ReadWithLogin
            | Refusal::RootRefusesStrangers
            | Refusal::Revoked
            | Refusal::Rotated
            | Refusal::Expired(_) => Self::new(StatusCode::UNAUTHORIZED, refusal),
            _ => Self::new(StatusCode::FORBIDDEN, refusal),
        }
    }
}

impl From<KeyError> for Problem {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Bad(_) => Self::bad(error),
            KeyError::NotFound(_) => Self::not_found(error),
            KeyError::TooMany | KeyError::ChangedMeanwhile => {
                Self::new(StatusCode::CONFLICT, error)
            }
            KeyError::Unchecked(_) => Self::unavailable(error),
            KeyError::Store(error) => error.into(),
        }
    }
}

impl From<PreviewError> for Problem {
    fn from(error: PreviewError) -> Self {
        match error {
            PreviewError::Filter(_) => Self::bad(error),
            PreviewError::Busy => Self::unavailable(error),
            PreviewError::Obstacle(obstacle) => obstacle.into(),
        }
    }
}

impl From<TraceError> for Problem {
    fn from(error: TraceError) -> Self {
        match error {
            TraceError::NotAnEntity { .. } | TraceError::NoEntities => Self::bad(error),
            TraceError::Busy => Self::unavailable(error),
            TraceError::Store(error) => error.into(),
        }
    }
}

impl From<Obstacle> for Problem {
    fn from(error: Obstacle) -> Self {
        match error {
            Obstacle::Permanent(_) => Self::new(StatusCode::FORBIDDEN, error),
            Obstacle::Refused(refusal) => refusal.into(),
            Obstacle::Transient(_) => Self::unavailable(error),
        }
    }
}

impl From<IntakeError> for Problem {
    fn from(error: IntakeError) -> Self {
        match error {
            IntakeError::Bad(error) => error.into(),
            IntakeError::Topic(Obstacle::Permanent(_)) => Self::bad(error),
            IntakeError::Topic(obstacle) => obstacle.into(),
            IntakeError::ServerBlocked { retry_after } => Self::too_many(error, retry_after),
            IntakeError::ServerFull | IntakeError::HubFull => Self::too_many(error, RETRY_SOON),
            IntakeError::Store(error) => error.into(),
        }
    }
}

impl From<SubscriptionError> for Problem {
    fn from(error: SubscriptionError) -> Self {
        match error {
            SubscriptionError::NotFound(_)
            | SubscriptionError::NotSetAside(_)
            | SubscriptionError::NothingWaiting => Self::not_found(error),
            SubscriptionError::NotSurveyed => Self::unavailable(error),
            SubscriptionError::NotNow(_) => Self::new(StatusCode::CONFLICT, error),
            SubscriptionError::Obstacle(obstacle) => obstacle.into(),
            SubscriptionError::Store(error) => error.into(),
        }
    }
}

impl From<StreamError> for Problem {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Full(_) => Self::too_many(error, RETRY_STREAM),
            StreamError::NoHistory(_) | StreamError::ForeignBookmark => Self::bad(error),
            StreamError::Obstacle(obstacle) => obstacle.into(),
            StreamError::Store(error) => error.into(),
        }
    }
}

impl From<PullError> for Problem {
    fn from(error: PullError) -> Self {
        match error {
            PullError::NotFound => Self::not_found(error),
            PullError::NoProof => Self::new(StatusCode::UNAUTHORIZED, error),
            PullError::ForeignOffset => Self::bad(error),
            PullError::Paused => Self::new(StatusCode::CONFLICT, error),
            PullError::Ended(_) => Self::new(StatusCode::GONE, error),
            PullError::Stream(error) => error.into(),
            PullError::Subscription(error) => error.into(),
            PullError::Obstacle(obstacle) => obstacle.into(),
            PullError::Store(error) => error.into(),
        }
    }
}

impl From<SendError> for Problem {
    fn from(error: SendError) -> Self {
        match error {
            SendError::TooLarge { .. } => Self::too_large(error),
            SendError::Source(_) | SendError::Rejected(_) | SendError::NotJson => Self::bad(error),
            SendError::Refused(refusal) => refusal.into(),
            SendError::KeyReused => Self::new(StatusCode::CONFLICT, error),
            SendError::Unconfirmed => Self::unavailable(error),
        }
    }
}

impl From<DefineError> for Problem {
    fn from(error: DefineError) -> Self {
        match error {
            DefineError::Filter { .. }
            | DefineError::PathLimits
            | DefineError::PathOverlap
            | DefineError::UnservedSource(_)
            | DefineError::UnfitSource => Self::bad(error),
            DefineError::Obstacle(obstacle) => obstacle.into(),
        }
    }
}

impl From<CatalogueError> for Problem {
    fn from(error: CatalogueError) -> Self {
        match error {
            CatalogueError::UnservedTopic(_)
            | CatalogueError::CustomEvent
            | CatalogueError::Feed
            | CatalogueError::SameTopic { .. }
            | CatalogueError::Schema { .. } => Self::bad(error),
            CatalogueError::NotFound => Self::not_found(error),
            CatalogueError::Conflict(_) => Self::new(StatusCode::CONFLICT, error),
            CatalogueError::Store(error) => error.into(),
        }
    }
}

impl From<ApplyError> for Problem {
    fn from(error: ApplyError) -> Self {
        match error {
            ApplyError::File { .. } | ApplyError::TooMany { .. } => Self::bad(error),
            ApplyError::ChangedMeanwhile => Self::unavailable(error),
            ApplyError::Store(error) => Obstacle::from(error).into(),
        }
    }
}

impl From<ExportError> for Problem {
    fn from(error: ExportError) -> Self {
        match error {
            ExportError::UnservedTopic(_) => Self::bad(error),
            ExportError::Obstacle(obstacle) => obstacle.into(),
            ExportError::Store(error) => error.into(),
        }
    }
}

impl From<LossError> for Problem {
    fn from(error: LossError) -> Self {
        match error {
            LossError::UnknownPublisher(_) => Self::not_found(error),
            LossError::NothingHeld(_) => Self::new(StatusCode::CONFLICT, error),
            LossError::Store(error) => error.into(),
        }
    }
}

impl From<NotReady> for Problem {
    fn from(error: NotReady) -> Self {
        match error {
            NotReady::Loading
            | NotReady::NoPublisher
            | NotReady::Unwritable(_)
            | NotReady::AllBrokersDown(_) => Self::unavailable(error),
            NotReady::Store(error) => error.into(),
        }
    }
}
