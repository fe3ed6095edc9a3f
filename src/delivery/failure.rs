//! Why a POST did not deliver its events.

use std::time::Duration;

use http::StatusCode;

use crate::model::outcome::Outcome;
use crate::outbound::{CallError, status_text};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub struct Failure {
    pub outcome: Outcome,
    pub error: String,
    pub retry_after: Option<Duration>,
    /// The callback was not reached or asked for a pause, which says nothing about the event.
    pub is_transport_failure: bool,
}

impl Failure {
    pub fn of_status(status: StatusCode, retry_after: Option<Duration>) -> Self {
        let outcome = match status {
            StatusCode::GONE => Outcome::Gone,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Outcome::Error,
            _ if status.is_client_error() => Outcome::Refused,
            _ => Outcome::Error,
        };
        let mut error = format!("the callback answered {}", status_text(status));
        if status.is_redirection() {
            error += ", and the hub follows no redirects";
        }
        Self {
            outcome,
            error,
            retry_after,
            is_transport_failure: status == StatusCode::TOO_MANY_REQUESTS,
        }
    }

    pub fn of_error(error: &CallError) -> Self {
        let outcome = match error {
            CallError::Timeout(_) => Outcome::Timeout,
            CallError::Broken => Outcome::Error,
            CallError::Forbidden(_)
            | CallError::Dns
            | CallError::Connect(_)
            | CallError::Token(_)
            | CallError::Shortage => Outcome::Unreachable,
        };
        Self {
            outcome,
            error: error.to_string(),
            retry_after: None,
            is_transport_failure: outcome == Outcome::Unreachable,
        }
    }
}
