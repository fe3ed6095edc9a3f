//! HTTP requests to a publisher. Operators choose its address, so the guard does not apply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode};
use tokio::sync::Semaphore;

use super::http_client::{client_builder, root_cause, secret_header};
use super::oauth2::{TokenError, TokenSources, TokenTransport, may_refuse_token};
use super::priority::{ByPriority, Priority};
use super::tls::{TlsFileError, client_config};
use crate::model::certificate::CertificateProblem;
use crate::model::credentials::Credentials;
use crate::settings::{Publisher, TlsFiles};
use http::header::{CACHE_CONTROL, HeaderValue};

pub(super) const TIMEOUT: Duration = Duration::from_secs(15);
/// For a request whose end the hub wants to see. TCP's keepalive finds a dead server much sooner.
const PATIENCE: Duration = Duration::from_secs(900);
/// For each priority.
const MAX_CONCURRENT_REQUESTS: usize = 16;
/// A firewall may drop what the hub sends to a public root.
const STRANGERS_CONNECT_WITHIN: Duration = Duration::from_secs(3);
const MAX_TOKEN_REPLY_BYTES: usize = 64 << 10;

/// Says why without naming the address, which may be an internal one.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("no answer within {} s", TIMEOUT.as_secs())]
    Timeout,
    #[error("{}", root_cause(.0))]
    Failed(reqwest::Error),
    #[error(transparent)]
    Token(#[from] TokenError),
}

impl Unreachable {
    pub fn is_about_certificate(&self) -> bool {
        matches!(self, Self::Failed(error) if CertificateProblem::behind(error).is_some())
    }
}

/// Whose credentials a request carries.
#[derive(Clone, Copy)]
pub enum Account<'a> {
    Hub,
    Stranger,
    /// A key's. None of the hub's own headers go with them, since any may name the hub's account.
    Key(&'a Credentials),
}

impl From<reqwest::Error> for Unreachable {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            Self::Timeout
        } else {
            Self::Failed(error.without_url())
        }
    }
}

pub struct Fetched {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// `None` if it is over the limit.
    pub body: Option<Vec<u8>>,
}

impl Fetched {
    /// Whether the status says to try again later.
    pub fn is_transient_failure(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..)
    }
}

#[derive(Clone)]
pub struct PublisherClient {
    pub publisher: Arc<Publisher>,
    /// For the publisher's broker too.
    pub tls: Arc<rustls::ClientConfig>,
    http: reqwest::Client,
    http_of_strangers: reqwest::Client,
    tokens: Arc<TokenSources>,
    manner: Manner,
}

#[derive(Clone)]
enum Manner {
    /// It waits for a permit, and gives up after [`TIMEOUT`].
    InTurn(Arc<ByPriority<Semaphore>>),
    /// Its caller bounds how many there are.
    Patient,
}

impl PublisherClient {
    pub fn new(publisher: &Arc<Publisher>) -> Result<Self, TlsFileError> {
        let tls = client_config(&publisher.tls)?;
        let build = |builder: reqwest::ClientBuilder| {
            let built = builder.timeout(TIMEOUT).build();
            built.expect("a client with its own TLS configuration builds")
        };
        let http = build(client_builder(tls.clone()));
        let without_certificate = client_config(&TlsFiles {
            identity: None,
            ..publisher.tls.clone()
        })?;
        let http_of_strangers =
            build(client_builder(without_certificate).connect_timeout(STRANGERS_CONNECT_WITHIN));
        let permits = ByPriority::new(|| Semaphore::new(MAX_CONCURRENT_REQUESTS));
        Ok(Self {
            publisher: Arc::clone(publisher),
            tls: Arc::new(tls),
            http,
            http_of_strangers,
            tokens: Arc::default(),
            manner: Manner::InTurn(Arc::new(permits)),
        })
    }

    /// The same, for requests that are to run to their end.
    pub(super) fn patient(&self) -> Self {
        Self {
            manner: Manner::Patient,
            ..self.clone()
        }
    }

    /// Where the hub reaches a URL that lies under the publisher's public root.
    pub fn locate(&self, url: &str) -> Option<String> {
        self.publisher.rebase(url, &self.publisher.http_root)
    }

    /// Reads a body of up to `limit` bytes.
    pub async fn fetch(
        &self,
        method: Method,
        url: &str,
        limit: usize,
    ) -> Result<Fetched, Unreachable> {
        self.fetch_as(Account::Hub, Priority::Ordinary, method, url, limit)
            .await
    }

    /// The head of the reply to a GET without any header or certificate of the hub's. `None` if no
    /// connection can be made.
    pub async fn fetch_as_stranger(&self, url: &str) -> Result<Option<Fetched>, Unreachable> {
        let mut request = self.http_of_strangers.get(url);
        if let Manner::Patient = self.manner {
            request = request.timeout(PATIENCE);
        }
        match request.send().await {
            Ok(response) => Ok(Some(Fetched {
                status: response.status(),
                headers: response.headers().clone(),
                body: None,
            })),
            Err(error) if error.is_connect() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Gets a key's token ahead of its request, so that a token URL which hangs or fails takes none
    /// of the turns that all accounts share.
    pub async fn prepare(&self, account: Account<'_>) -> Result<(), Unreachable> {
        if let Account::Key(login) = account
            && let Some(client) = &login.oauth2
        {
            self.tokens.of(client).token(self).await?;
        }
        Ok(())
    }

    /// Boxed, so that the compiler need not go through reqwest's futures for each caller's.
    pub fn fetch_as<'f>(
        &'f self,
        account: Account<'f>,
        priority: Priority,
        method: Method,
        url: &'f str,
        limit: usize,
    ) -> BoxFuture<'f, Result<Fetched, Unreachable>> {
        Box::pin(self.send_with_login(account, priority, method, url, limit))
    }

    async fn send_with_login(
        &self,
        account: Account<'_>,
        priority: Priority,
        method: Method,
        url: &str,
        limit: usize,
    ) -> Result<Fetched, Unreachable> {
        let mut headers = HeaderMap::new();
        let oauth2 = match account {
            Account::Hub => {
                headers.clone_from(&self.publisher.headers);
                self.publisher.oauth2.as_ref()
            }
            Account::Stranger => {
                headers = self.publisher.plain_headers();
                None
            }
            Account::Key(login) => {
                let authorization = login.authorization.as_ref().and_then(secret_header);
                headers.extend(authorization.map(|value| (AUTHORIZATION, value)));
                login.oauth2.as_deref()
            }
        };
        // A cached answer would undo corrections, and pass new entities off as deleted.
        let no_cache = HeaderValue::from_static("no-cache");
        headers.entry(CACHE_CONTROL).or_insert(no_cache);
        let send_with = |headers| {
            let http = match account {
                Account::Stranger => &self.http_of_strangers,
                Account::Hub | Account::Key(_) => &self.http,
            };
            let request = http.request(method.clone(), url).headers(headers);
            self.send_in_turn(request, priority, limit)
        };
        let Some(tokens) = oauth2.map(|client| self.tokens.of(client)) else {
            return send_with(headers).await;
        };

        let token = tokens.token(self).await?;
        headers.insert(AUTHORIZATION, token.clone());
        let fetched = send_with(headers.clone()).await?;
        if !may_refuse_token(fetched.status) || !tokens.replace(&token).await {
            return Ok(fetched);
        }
        headers.insert(AUTHORIZATION, tokens.token(self).await?);
        send_with(headers).await
    }

    async fn send_in_turn(
        &self,
        request: reqwest::RequestBuilder,
        priority: Priority,
        limit: usize,
    ) -> Result<Fetched, Unreachable> {
        let Manner::InTurn(permits) = &self.manner else {
            return send(request.timeout(PATIENCE), limit).await;
        };
        let _permit = permits.of(priority).acquire().await;
        send(request, limit).await
    }
}

impl TokenTransport for PublisherClient {
    async fn post(
        &self,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(StatusCode, Vec<u8>), TokenError> {
        let request = self.http.post(url).headers(headers).body(body);
        match send(request, MAX_TOKEN_REPLY_BYTES).await {
            Ok(fetched) => Ok((fetched.status, fetched.body.unwrap_or_default())),
            Err(error) => Err(TokenError::Unreachable(error.to_string())),
        }
    }
}

async fn send(request: reqwest::RequestBuilder, limit: usize) -> Result<Fetched, Unreachable> {
    let mut response = request.send().await?;
    // The reply to a HEAD may name a compression, and has no body to undo it on.
    let body = match limit {
        0 => None,
        _ => read_body(&mut response, limit).await?,
    };
    Ok(Fetched {
        status: response.status(),
        headers: std::mem::take(response.headers_mut()),
        body,
    })
}

/// `None` if the body is longer than `limit`, in which case the rest is not read.
async fn read_body(
    response: &mut reqwest::Response,
    limit: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
