//! Why a topic's events cannot be had.

use crate::access::{Refusal, Withheld};
use crate::publisher::OpenTopicError;
use crate::publisher::history::HistoryError;
use crate::store::StoreError;
use crate::telemetry::warn_store_failed;
use crate::websub::discovery::DiscoveryError;

/// Subscribers read the reason, so it names nothing internal.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    /// A subscription is denied for it.
    #[error("{0}")]
    Permanent(String),
    /// Likewise, because of who is asking.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Worth another try.
    #[error("{0}")]
    Transient(String),
}

impl Obstacle {
    pub(super) fn permanent(reason: impl ToString) -> Self {
        Self::Permanent(reason.to_string())
    }

    pub(super) fn transient(reason: impl ToString) -> Self {
        Self::Transient(reason.to_string())
    }
}

impl From<StoreError> for Obstacle {
    fn from(error: StoreError) -> Self {
        warn_store_failed("preparing a topic", &error);
        Self::transient("the hub's store is unavailable")
    }
}

impl From<Withheld> for Obstacle {
    fn from(withheld: Withheld) -> Self {
        match withheld {
            Withheld::Refused(refusal) => refusal.into(),
            Withheld::Unanswered(_) => Self::transient(withheld),
            Withheld::Undecidable(_) => Self::permanent(withheld),
        }
    }
}

impl From<DiscoveryError> for Obstacle {
    fn from(error: DiscoveryError) -> Self {
        if error.is_transient() {
            Self::transient(error)
        } else {
            Self::permanent(error)
        }
    }
}

impl From<OpenTopicError> for Obstacle {
    fn from(error: OpenTopicError) -> Self {
        match error {
            OpenTopicError::Refused(_)
            | OpenTopicError::CannotBePolled(_)
            | OpenTopicError::FeedRefused(_) => Self::permanent(error),
            OpenTopicError::Unreachable
            | OpenTopicError::ApiUnreachable
            | OpenTopicError::FeedUnanswered => Self::transient(error),
            OpenTopicError::Store(error) => error.into(),
        }
    }
}

impl From<HistoryError> for Obstacle {
    fn from(error: HistoryError) -> Self {
        match error {
            HistoryError::Store(error) => error.into(),
            _ if error.is_transient() => Self::transient(error),
            _ => Self::permanent(error),
        }
    }
}
