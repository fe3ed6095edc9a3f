//! What the hub's HTTP clients have in common.

use std::error::Error;

use http::{HeaderValue, StatusCode};

use crate::model::certificate::CertificateProblem;
use crate::model::credentials::Secret;

pub const USER_AGENT: &str = concat!("websub-hub/", env!("CARGO_PKG_VERSION"));

/// Follows no redirect and ignores the proxy variables of the environment.
pub fn client_builder(tls: rustls::ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_ignore_invalid_headers_in_responses(true)
}

pub fn secret_header(secret: &Secret) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(secret.expose()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Such as `404 Not Found`. The phrase is the standard one, never the other end's.
pub fn status_text(status: StatusCode) -> String {
    let code = status.as_u16();
    match status.canonical_reason() {
        Some(phrase) => format!("{code} {phrase}"),
        None => code.to_string(),
    }
}

/// The innermost cause, which says what went wrong without repeating the URL.
pub fn root_cause(error: &reqwest::Error) -> String {
    if let Some(problem) = CertificateProblem::behind(error) {
        return problem.to_string();
    }
    let mut cause: &dyn Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
