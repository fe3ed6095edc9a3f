//! HTTP requests to callbacks, whose addresses anyone may choose.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use reqwest::dns::{Name, Resolve, Resolving};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::guard::{Guard, Refusal, ResolveError};
use super::tls::{TlsFileError, client_config};
use super::{client_builder, read_bounded};
use crate::model::callback::Callback;
use crate::settings::{CallbackSettings, TlsFiles};

/// Enough for a challenge, and for the usual reply to a delivery, so that its connection can be reused.
const MAX_REPLY: usize = 16 << 10;
/// A delivery is judged by its status, so a reply's body is not worth waiting long for.
const DRAIN_FOR: Duration = Duration::from_millis(250);

/// Safe to show to whoever sent the request: it holds nothing that the other end wrote.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("the callback {0}")]
    Forbidden(#[from] Refusal),
    #[error("the callback's host name does not resolve")]
    Dns,
    #[error("cannot connect to the callback: {0}")]
    Connect(String),
    #[error("the callback did not answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("the callback closed the connection or did not answer in HTTP")]
    Broken,
}

impl From<ResolveError> for CallError {
    fn from(error: ResolveError) -> Self {
        match error {
            ResolveError::Unknown => Self::Dns,
            ResolveError::Refused(refusal) => Self::Forbidden(refusal),
        }
    }
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> Self {
        let causes =
            || std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |cause| cause.source());
        match causes().find_map(|cause| cause.downcast_ref::<ResolveError>()) {
            Some(ResolveError::Refused(refusal)) => Self::Forbidden(refusal.clone()),
            Some(ResolveError::Unknown) => Self::Dns,
            None if error.is_connect() => Self::Connect(causes().last().map(ToString::to_string).unwrap_or_default()),
            None => Self::Broken,
        }
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// Empty for a POST, and if it is too long.
    pub body: Vec<u8>,
}

/// Calls that may well hang have their own connections, and cannot use up those of healthy subscribers.
#[derive(Clone, Copy, Debug)]
pub enum Trust {
    Healthy,
    Failing,
    Unverified,
}

/// A number of calls at once for each level of trust.
struct Slots([Semaphore; 3]);

impl Slots {
    fn new(total: usize) -> Self {
        Self([total - total / 4, total / 8, total / 8].map(|slots| Semaphore::new(slots.max(1))))
    }
}

/// A URL that is ready to be called many times.
pub struct Endpoint {
    url: Result<Url, CallError>,
    origin: Arc<Slots>,
}

pub struct CallbackClient {
    pub guard: Guard,
    http: reqwest::Client,
    proxied: bool,
    timeout: Duration,
    max_connections: usize,
    slots: Slots,
    origins: Mutex<HashMap<String, Weak<Slots>>>,
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move { Ok(Box::new(Guard::resolve(&guard, name.as_str(), 0).await?.into_iter()) as _) })
    }
}

impl CallbackClient {
    pub fn new(settings: &CallbackSettings) -> Result<Self, TlsFileError> {
        let guard = Guard::new(settings);
        let builder = client_builder(client_config(&TlsFiles { ca: settings.ca_file.clone(), identity: None })?);
        let builder = match &settings.proxy {
            Some(url) => builder.proxy(reqwest::Proxy::all(url.clone()).expect("an http URL is a proxy")),
            None => builder.dns_resolver(guard.clone()),
        };
        Ok(Self {
            guard,
            http: builder.build().expect("a client with its own TLS configuration builds"),
            proxied: settings.proxy.is_some(),
            timeout: settings.timeout,
            max_connections: settings.max_connections,
            slots: Slots::new(settings.max_connections),
            origins: Mutex::default(),
        })
    }

    pub fn endpoint(&self, callback: &Callback) -> Endpoint {
        let mut origins = self.origins.lock();
        if origins.len() == origins.capacity() {
            origins.retain(|_, slots| slots.strong_count() > 0);
        }
        let known = origins.entry(callback.origin().to_owned()).or_default();
        let origin = known.upgrade().unwrap_or_else(|| Arc::new(Slots::new(self.max_connections / 8)));
        *known = Arc::downgrade(&origin);
        let url = self.guard.check(callback).map_err(CallError::from);
        Endpoint { url: url.and_then(|()| Url::parse(callback.as_str()).map_err(|_| CallError::Broken)), origin }
    }

    /// A POST if there is a body, and otherwise a GET.
    pub async fn call(
        &self,
        endpoint: &Endpoint,
        trust: Trust,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Reply, CallError> {
        let url = endpoint.url.clone()?;
        let _origin_slot = endpoint.origin.0[trust as usize].acquire().await;
        let _slot = self.slots.0[trust as usize].acquire().await;
        let deadline = Instant::now() + self.timeout;
        if self.proxied {
            self.guard.resolve(url.host_str().unwrap_or_default(), 0).await?;
        }
        let posting = body.is_some();
        let mut request = reqwest::Request::new(if posting { Method::POST } else { Method::GET }, url);
        *request.headers_mut() = headers;
        *request.body_mut() = body.map(Into::into);
        let mut response =
            timeout_at(deadline, self.http.execute(request)).await.map_err(|_| CallError::Timeout(self.timeout))??;
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let body = read_bounded(&mut response, MAX_REPLY);
        let body = match posting {
            true => tokio::time::timeout(DRAIN_FOR, body).await.map(|_| None).unwrap_or_default(),
            false => timeout_at(deadline, body).await.map_err(|_| CallError::Timeout(self.timeout))??,
        };
        Ok(Reply { status, retry_after, body: body.unwrap_or_default() })
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(date)
}
