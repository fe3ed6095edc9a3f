//! Why a publisher's API gave no answer that can be used.

use http::StatusCode;
use serde::Deserialize;

use crate::model::incident::one_line;
use crate::outbound::http_client::status_text;
use crate::outbound::publisher::{Fetched, TIMEOUT, Unreachable};

const MAX_REASON_CHARACTERS: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the publisher cannot be reached: {0}")]
    Unreachable(#[from] Unreachable),
    #[error("the publisher answered {}", status_text(*.0))]
    Unavailable(StatusCode),
    #[error("the publisher answered {}{}", status_text(*.status), quoted(.reason.as_deref()))]
    Refused {
        status: StatusCode,
        reason: Option<String>,
    },
    #[error(
        "the filter is too slow for the publisher, which has not answered it within {} s",
        TIMEOUT.as_secs()
    )]
    TooSlow,
    #[error("the publisher is busy with slow filters")]
    Crowded,
    #[error("the publisher has yet to answer several earlier requests")]
    Unanswered,
    #[error("the publisher has more than {0} entities that cannot be told apart by id or time")]
    TooMany(usize),
    #[error("a cache in front of the publisher has given an answer that is {0} s old")]
    Cached(u64),
    #[error("the publisher's answer is too large")]
    TooLarge,
    #[error("the publisher's answer is not a SensorThings collection")]
    NotSensorThings,
    #[error("the publisher sends one empty page after another")]
    OnlyEmptyPages,
    #[error("the publisher does not keep to $filter and $orderby on ids")]
    Disobedient,
    /// Nothing was asked.
    #[error("the key that it is for has been revoked or narrowed")]
    KeyWithdrawn,
}

/// The body of FROST's errors.
#[derive(Deserialize)]
struct Complaint {
    message: String,
}

impl ApiError {
    pub(super) fn of_reply(reply: &Fetched) -> Self {
        if reply.is_transient_failure() {
            return Self::Unavailable(reply.status);
        }
        let body = reply.body.as_deref().unwrap_or_default();
        let complaint = serde_json::from_slice::<Complaint>(body).ok();
        Self::Refused {
            status: reply.status,
            reason: complaint.map(|it| one_line(&it.message, MAX_REASON_CHARACTERS)),
        }
    }

    /// Whether the publisher, or its token URL, does not accept the credentials.
    pub fn is_unauthorized(&self) -> bool {
        match self {
            Self::Refused { status, .. } => matches!(status.as_u16(), 401 | 403),
            Self::Unreachable(Unreachable::Token(error)) => error.is_refusal(),
            _ => false,
        }
    }

    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_)
                | Self::Unavailable(_)
                | Self::TooSlow
                | Self::Crowded
                | Self::Unanswered
                | Self::Cached(_)
        )
    }
}

fn quoted(reason: Option<&str>) -> String {
    reason.map(|it| format!(" ({it})")).unwrap_or_default()
}
