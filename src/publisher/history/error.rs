//! Why a history cannot be read. Subscribers see the text.

use super::scope::NoHistory;
use crate::access::Withheld;
use crate::outbound::sensorthings::ApiError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("hub.history {0}")]
    NoHistory(#[from] NoHistory),
    #[error(
        "hub.history asks for more than the {limit} Observations that this hub allows \
         (HUB_MAX_HISTORY)"
    )]
    TooLong { limit: u64 },
    #[error("the history cannot be read: {0}")]
    Publisher(#[from] ApiError),
    #[error("the hub cannot yet tell what the publisher lacks: {0}")]
    Unconfirmed(String),
    #[error(transparent)]
    Withheld(#[from] Withheld),
    #[error("the hub's store is unavailable")]
    Store(#[from] StoreError),
}

impl HistoryError {
    pub fn is_transient(&self) -> bool {
        match self {
            Self::NoHistory(_) | Self::TooLong { .. } => false,
            Self::Publisher(error) => error.is_transient(),
            Self::Withheld(withheld) => matches!(withheld, Withheld::Unanswered(_)),
            Self::Unconfirmed(_) | Self::Store(_) => true,
        }
    }
}
