//! Why a call to a callback got no reply.

use std::io;
use std::time::Duration;

use super::guard::{Refusal, ResolveError};
use super::oauth2::TokenError;
use super::shortage::is_shortage;
use crate::model::certificate::CertificateProblem;

/// Safe to show to whoever sent the request: it holds nothing that the other end wrote.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("the callback {0}")]
    Forbidden(#[from] Refusal),
    #[error("the callback's host name does not resolve")]
    Dns,
    #[error("cannot connect to the callback: {0}")]
    Connect(ConnectError),
    #[error("the callback did not answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("the callback closed the connection or did not answer in HTTP")]
    Broken,
    #[error(transparent)]
    Token(#[from] TokenError),
    /// Nothing was sent, and the callback is not at fault. The call is to be made again.
    #[error("the hub has run out of open files or local ports")]
    Shortage,
}

impl CallError {
    /// The text for a call to something other than a callback.
    pub(super) fn about(&self, subject: &str) -> String {
        let text = self.to_string().replace("the callback's", "its");
        text.replace("the callback", subject)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("its URL is not one that HTTP can carry")]
    UnusableUrl,
    #[error("its certificate is from an unknown issuer (CALLBACK_CA_FILE)")]
    UnknownIssuer,
    #[error(transparent)]
    Certificate(CertificateProblem),
    /// The text of an I/O error, which unlike the error can be cloned.
    #[error("{0}")]
    Io(String),
}

impl From<ResolveError> for CallError {
    fn from(error: ResolveError) -> Self {
        match error {
            ResolveError::Unknown => Self::Dns,
            ResolveError::Shortage => Self::Shortage,
            ResolveError::Refused(refusal) => Self::Forbidden(refusal),
        }
    }
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        if is_shortage(&error) {
            return Self::Shortage;
        }
        Self::Connect(match CertificateProblem::behind(&error) {
            Some(CertificateProblem::UnknownIssuer) => ConnectError::UnknownIssuer,
            Some(problem) => ConnectError::Certificate(problem),
            None => ConnectError::Io(error.to_string()),
        })
    }
}
