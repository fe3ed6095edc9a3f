//! Bearer tokens from OAuth 2's client credentials grant (RFC 6749 §4.4), kept until they expire.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use url::form_urlencoded;

use super::http_client::{secret_header, status_text};
use crate::model::credentials::{OAuth2Client, Secret, basic_authorization};

/// For a reply that names none, and the most that is believed.
const LONGEST_LIFETIME: Duration = Duration::from_secs(86_400);
/// A token is replaced this long before its end, or a tenth of its lifetime if that is less.
const MARGIN: Duration = Duration::from_secs(30);
/// Thousands of subscriptions may share a client, and a callback may refuse every token.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// Beyond this many clients, those that nothing holds are forgotten.
const KEPT_WHILE_UNUSED: usize = 1000;
/// Those of RFC 6749 §5.2 and RFC 8707. Anything else in a reply stays unquoted.
const ERROR_CODES: [&str; 8] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_target",
    "access_denied",
];

#[derive(Clone, Debug, thiserror::Error)]
pub enum TokenError {
    #[error("the OAuth 2 token URL cannot be reached: {0}")]
    Unreachable(String),
    #[error("the OAuth 2 token URL answered {}{}", status_text(*.status), in_parentheses(*.code))]
    Refused {
        status: StatusCode,
        code: Option<&'static str>,
    },
    #[error("the OAuth 2 token URL answered without an access_token")]
    NoToken,
}

impl TokenError {
    /// Whether the server has found fault with the client.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { status, .. } if matches!(status.as_u16(), 400 | 401 | 403))
    }
}

/// RFC 6750 has 401 for a stale token, but some gateways answer with 403.
pub fn may_refuse_token(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn in_parentheses(code: Option<&str>) -> String {
    code.map(|code| format!(" ({code})")).unwrap_or_default()
}

/// Sends the requests to a token URL.
pub trait TokenTransport {
    fn post(
        &self,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> impl Future<Output = Result<(StatusCode, Vec<u8>), TokenError>> + Send;
}

/// Where the client's id and secret go. Servers must take the first, but some take only the second.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Style {
    #[default]
    Header,
    Body,
}

struct Outcome {
    token: Result<HeaderValue, TokenError>,
    good_until: Instant,
}

#[derive(Default)]
struct State {
    style: Style,
    latest: Option<Outcome>,
    replaced_at: Option<Instant>,
}

/// One client's token. Those who need it while it is being fetched wait for that.
pub struct TokenSource {
    client: OAuth2Client,
    state: tokio::sync::Mutex<State>,
}

impl TokenSource {
    /// The value of an `Authorization` header.
    pub async fn token(&self, transport: &impl TokenTransport) -> Result<HeaderValue, TokenError> {
        let mut state = self.state.lock().await;
        if let Some(latest) = &state.latest
            && Instant::now() < latest.good_until
        {
            return latest.token.clone();
        }
        let outcome = Box::pin(self.fetch(transport, &mut state.style)).await;
        state.latest.insert(outcome).token.clone()
    }

    /// Call it after a refusal. True if `token` will then give another one.
    pub async fn replace(&self, refused: &HeaderValue) -> bool {
        let mut state = self.state.lock().await;
        let held = state.latest.as_ref().and_then(|it| it.token.as_ref().ok());
        if held != Some(refused) {
            return true;
        }
        if state
            .replaced_at
            .is_some_and(|at| at.elapsed() < ASK_AGAIN_AFTER)
        {
            return false;
        }
        state.replaced_at = Some(Instant::now());
        state.latest = None;
        true
    }

    async fn fetch(&self, transport: &impl TokenTransport, style: &mut Style) -> Outcome {
        let asked_at = Instant::now();
        let mut issued = self.ask(transport, *style).await;
        if *style == Style::Header
            && issued.as_ref().is_err_and(TokenError::is_refusal)
            && let Ok(token) = self.ask(transport, Style::Body).await
        {
            *style = Style::Body;
            issued = Ok(token);
        }
        match issued {
            Ok((token, lifetime)) => Outcome {
                token: Ok(token),
                good_until: asked_at + lifetime - MARGIN.min(lifetime / 10),
            },
            Err(error) => Outcome {
                token: Err(error),
                good_until: Instant::now() + ASK_AGAIN_AFTER,
            },
        }
    }

    async fn ask(
        &self,
        transport: &impl TokenTransport,
        style: Style,
    ) -> Result<(HeaderValue, Duration), TokenError> {
        let (headers, body) = token_request(&self.client, style);
        let (status, reply) = transport
            .post(&self.client.token_url, headers, body)
            .await?;
        read_reply(status, &reply)
    }
}

fn token_request(client: &OAuth2Client, style: Style) -> (HeaderMap, Bytes) {
    let mut headers = HeaderMap::new();
    let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
    headers.insert(CONTENT_TYPE, form_type);
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials");
    for (name, value) in [
        ("scope", &client.scope),
        ("audience", &client.audience),
        ("resource", &client.resource),
    ] {
        form.extend_pairs(value.iter().map(|value| (name, value)));
    }
    match style {
        Style::Header => {
            let escape = |bytes| form_urlencoded::byte_serialize(bytes).collect::<String>();
            let id = escape(client.client_id.as_bytes());
            let secret = escape(client.client_secret.expose());
            let login = basic_authorization(format!("{id}:{secret}").as_bytes());
            headers.extend(secret_header(&login).map(|value| (AUTHORIZATION, value)));
        }
        Style::Body => {
            form.append_pair("client_id", &client.client_id);
            form.append_pair("client_secret", &client.client_secret.expose_text());
        }
    }
    (headers, form.finish().into())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenReply {
    access_token: String,
    /// Some servers send it as text.
    expires_in: Value,
    error: Value,
}

fn read_reply(status: StatusCode, body: &[u8]) -> Result<(HeaderValue, Duration), TokenError> {
    let reply: TokenReply = serde_json::from_slice(body).unwrap_or_default();
    if !status.is_success() {
        let code = ERROR_CODES.into_iter().find(|code| reply.error == *code);
        return Err(TokenError::Refused { status, code });
    }
    if reply.access_token.is_empty() {
        return Err(TokenError::NoToken);
    }
    let bearer = Secret::from(format!("Bearer {}", reply.access_token));
    let token = secret_header(&bearer).ok_or(TokenError::NoToken)?;
    let seconds = match &reply.expires_in {
        Value::String(text) => text.parse().ok(),
        number => number.as_f64(),
    };
    let lifetime = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
    let lifetime = lifetime.unwrap_or(LONGEST_LIFETIME);
    Ok((token, lifetime.clamp(ASK_AGAIN_AFTER, LONGEST_LIFETIME)))
}

/// Gives all users of the same client credentials one token.
#[derive(Default)]
pub struct TokenSources(Mutex<HashMap<[u8; 32], Arc<TokenSource>>>);

impl TokenSources {
    pub fn of(&self, client: &OAuth2Client) -> Arc<TokenSource> {
        let json = serde_json::to_vec(client).expect("credentials are plain data");
        let mut sources = self.0.lock();
        if sources.len() >= KEPT_WHILE_UNUSED && sources.len() == sources.capacity() {
            sources.retain(|_, source| Arc::strong_count(source) > 1);
        }
        let source = sources.entry(Sha256::digest(json).into());
        let source = source.or_insert_with(|| {
            Arc::new(TokenSource {
                client: client.clone(),
                state: tokio::sync::Mutex::default(),
            })
        });
        Arc::clone(source)
    }
}
