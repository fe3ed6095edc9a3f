//! How the hub shows a protected callback that it may call.

use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::call_error::CallError;
use super::callbacks::CallbackClient;
use super::guard::Confidential;
use super::http_client::secret_header;
use super::oauth2::{TokenError, TokenSource, TokenTransport, may_refuse_token};
use super::reply::Reply;
use super::slots::CallClass;
use crate::model::callback::Callback;
use crate::model::credentials::Credentials;

const API_KEY: HeaderName = HeaderName::from_static("api-key");
const X_API_KEY: HeaderName = HeaderName::from_static("x-api-key");

/// For one subscription or request.
pub struct Authentication {
    headers: Box<[(HeaderName, HeaderValue)]>,
    tokens: Option<Arc<TokenSource>>,
}

/// The headers for one call.
pub struct Pass<'a> {
    authentication: &'a Authentication,
    token: Option<HeaderValue>,
}

impl Authentication {
    pub fn new(client: &CallbackClient, credentials: &Credentials) -> Self {
        let mut headers = Vec::new();
        for (name, secret) in [
            (AUTHORIZATION, &credentials.authorization),
            (API_KEY, &credentials.api_key),
            (X_API_KEY, &credentials.x_api_key),
        ] {
            if let Some(value) = secret.as_ref().and_then(secret_header) {
                headers.push((name, value));
            }
        }
        Self {
            headers: headers.into(),
            tokens: credentials.oauth2.as_ref().map(|it| client.tokens.of(it)),
        }
    }

    /// It may have to fetch a token, so call it before taking a slot.
    pub async fn pass(
        &self,
        client: &CallbackClient,
        class: CallClass,
    ) -> Result<Pass<'_>, CallError> {
        let mut token = None;
        if let Some(tokens) = &self.tokens {
            let transport = Guarded { client, class };
            token = Some(Box::pin(tokens.token(&transport)).await?);
        }
        Ok(Pass {
            authentication: self,
            token,
        })
    }
}

impl Pass<'_> {
    pub fn add_to(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.authentication.headers {
            headers.insert(name, value.clone());
        }
        if let Some(token) = &self.token {
            headers.insert(AUTHORIZATION, token.clone());
        }
    }

    /// Whether the reply has refused its token, and the call is worth repeating with a new one.
    pub async fn is_outdated(&self, reply: &Result<Reply, CallError>) -> bool {
        let is_refused = matches!(reply, Ok(reply) if may_refuse_token(reply.status));
        match (&self.authentication.tokens, &self.token) {
            (Some(tokens), Some(token)) if is_refused => Box::pin(tokens.replace(token)).await,
            _ => false,
        }
    }
}

/// A subscriber chooses its token URL, so that is called as a callback is.
struct Guarded<'c> {
    client: &'c CallbackClient,
    class: CallClass,
}

impl TokenTransport for Guarded<'_> {
    async fn post(
        &self,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(StatusCode, Vec<u8>), TokenError> {
        let url = Callback::from_stored(url);
        let endpoint = self.client.endpoint(&url, Some(Confidential::Credentials));
        let add_headers = |to: &mut HeaderMap| to.extend(headers.clone());
        loop {
            let reply = match self.client.take_slot(&endpoint, self.class).await {
                Ok(call) => call.ask(add_headers, &body).await,
                Err(error) => Err(error),
            };
            match reply {
                Ok(reply) => return Ok((reply.status, reply.body)),
                Err(CallError::Shortage) => {}
                Err(error) => return Err(TokenError::Unreachable(error.about("it"))),
            }
        }
    }
}
