//! HTTP requests to callbacks, whose addresses anyone may choose.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Request, Response, Uri};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::{unconstrained, yield_now};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::call_error::{CallError, ConnectError};
use super::connection::Writing;
use super::connector::Connector;
use super::guard::{Confidential, Guard, Reach};
use super::http_client::USER_AGENT;
use super::oauth2::TokenSources;
use super::origin::Origin;
use super::pool::{Pool, Pooled};
use super::reply::{Reply, retry_after};
use super::slots::{CallClass, Slot, Slots};
use super::tls::TlsFileError;
use crate::model::callback::Callback;
use crate::settings::CallbackSettings;
use crate::telemetry::Throttle;

/// Enough for a challenge, and for the usual reply to a delivery, so that its connection can be
/// reused.
const MAX_REPLY: usize = 16 << 10;
/// A delivery is judged by its status, so a reply's body is not worth waiting long for.
const DELIVERY_BODY_TIMEOUT: Duration = Duration::from_millis(100);
const TIDY_EVERY: Duration = Duration::from_secs(10);
const WAIT_AFTER_SHORTAGE: Duration = Duration::from_millis(250);

/// A URL that is ready to be called many times. If it cannot be called, each call says why.
pub struct Endpoint(Result<Target, CallError>);

struct Target {
    origin: Arc<Origin>,
    /// What the request line holds.
    uri: Uri,
    reach: Reach,
}

pub struct CallbackClient {
    pub guard: Guard,
    pub(super) tokens: TokenSources,
    connector: Connector,
    /// From when a call has its slot until the reply's headers have come.
    timeout: Duration,
    node_slots: Slots,
    /// Lets one of the calls that meet a shortage deal with it.
    shortages: Throttle,
    /// One for each connection that may outlive its call.
    idle_permits: Arc<Semaphore>,
    /// By [`Callback::origin`].
    origins: Mutex<HashMap<String, Arc<Origin>>>,
}

impl CallbackClient {
    pub fn new(settings: &CallbackSettings) -> Result<Self, TlsFileError> {
        Ok(Self {
            guard: Guard::new(settings),
            tokens: TokenSources::default(),
            connector: Connector::new(settings)?,
            timeout: settings.timeout,
            node_slots: Slots::new(settings.max_connections),
            shortages: Throttle::new(1, TIDY_EVERY),
            idle_permits: Arc::new(Semaphore::new(settings.max_connections / 2)),
            origins: Mutex::default(),
        })
    }

    /// Closes idle connections, and forgets servers that nothing calls. It never returns.
    pub async fn tidy(&self) {
        loop {
            sleep(TIDY_EVERY).await;
            self.origins.lock().retain(|_, origin| {
                origin.pool.close_stale();
                let has_endpoints = Arc::strong_count(origin) > 1;
                has_endpoints || !origin.pool.is_empty()
            });
            self.node_slots.tidy();
        }
    }

    /// Gives back the descriptors that the hub can spare, and lets other calls end.
    async fn wait_out_shortage(&self) {
        if self.shortages.allows() {
            tracing::warn!(
                "{}, so calls to callbacks wait; raise its limit on open files, or lower \
                 CALLBACK_MAX_CONNECTIONS",
                CallError::Shortage
            );
            for origin in self.origins.lock().values() {
                origin.pool.close_all();
            }
        }
        sleep(WAIT_AFTER_SHORTAGE).await;
    }

    /// `carried` is what the calls to it have that others must not read.
    pub fn endpoint(&self, callback: &Callback, carried: Option<Confidential>) -> Endpoint {
        Endpoint(self.target(callback, carried))
    }

    fn target(
        &self,
        callback: &Callback,
        carried: Option<Confidential>,
    ) -> Result<Target, CallError> {
        const UNUSABLE: CallError = CallError::Connect(ConnectError::UnusableUrl);

        let reach = self.guard.check(callback, carried)?;
        let origin = self.origin(callback).ok_or(UNUSABLE)?;
        let path_and_query = &callback.as_str()[callback.origin().len()..];
        let uri = if self.connector.forwarding_proxy(&origin).is_some() {
            callback.as_str().parse()
        } else if path_and_query.starts_with('/') {
            path_and_query.parse()
        } else {
            format!("/{path_and_query}").parse()
        };
        let uri = uri.map_err(|_| UNUSABLE)?;
        Ok(Target { origin, uri, reach })
    }

    fn origin(&self, callback: &Callback) -> Option<Arc<Origin>> {
        let mut origins = self.origins.lock();
        if let Some(origin) = origins.get(callback.origin()) {
            return Some(Arc::clone(origin));
        }
        let slots = self.node_slots.for_origin(callback.host());
        let pool = Pool::new(Arc::clone(&self.idle_permits));
        let origin = Arc::new(Origin::of(callback, slots, pool)?);
        origins.insert(callback.origin().to_owned(), Arc::clone(&origin));
        Some(origin)
    }

    /// Waits until a call of this class may run. The timeout does not cover the wait, so whatever
    /// the caller checked before it may have changed since.
    pub async fn take_slot<'c>(
        &'c self,
        endpoint: &'c Endpoint,
        class: CallClass,
    ) -> Result<Call<'c>, CallError> {
        let target = endpoint.0.as_ref().map_err(CallError::clone)?;
        let slot = self.node_slots.take(&target.origin.slots, class).await;
        Ok(Call {
            client: self,
            target,
            _slot: slot,
        })
    }
}

/// A call that has its slot, and has sent nothing yet.
pub struct Call<'c> {
    client: &'c CallbackClient,
    target: &'c Target,
    _slot: Slot<'c>,
}

/// A reply whose body is still on its connection.
struct Exchange {
    pooled: Box<Pooled>,
    response: Response<Incoming>,
}

impl Call<'_> {
    /// A POST if there is a body, and otherwise a GET. `add_headers` runs again if the request is
    /// repeated on a new connection.
    ///
    /// [`CallError::Shortage`] comes after a pause, and the caller then starts again with a new
    /// slot. Trying again in here would outlast whatever the caller has checked.
    pub async fn send(
        self,
        add_headers: impl Fn(&mut HeaderMap),
        body: Option<&Bytes>,
    ) -> Result<Reply, CallError> {
        let body_timeout = match body {
            Some(_) => DELIVERY_BODY_TIMEOUT,
            None => self.client.timeout,
        };
        self.call(add_headers, body, body_timeout).await
    }

    /// A POST whose reply's body is what it is made for.
    pub(super) async fn ask(
        self,
        add_headers: impl Fn(&mut HeaderMap),
        body: &Bytes,
    ) -> Result<Reply, CallError> {
        let body_timeout = self.client.timeout;
        self.call(add_headers, Some(body), body_timeout).await
    }

    async fn call(
        self,
        add_headers: impl Fn(&mut HeaderMap),
        body: Option<&Bytes>,
        body_timeout: Duration,
    ) -> Result<Reply, CallError> {
        let make_request = |mut headers| {
            add_headers(&mut headers);
            self.request(headers, body)
        };
        let exchange = self
            .exchange(make_request, Writing::suited_to(body))
            .await?;
        Ok(self.read_reply(exchange, body_timeout).await)
    }

    fn request(&self, mut headers: HeaderMap, body: Option<&Bytes>) -> Request<Bytes> {
        let origin = &self.target.origin;
        headers.insert(header::HOST, origin.host_header.clone());
        let user_agent = const { HeaderValue::from_static(USER_AGENT) };
        headers.insert(header::USER_AGENT, user_agent);

        let mut request = Request::new(Bytes::new());
        if let Some(body) = body {
            *request.method_mut() = Method::POST;
            *request.body_mut() = body.clone();
        } else {
            headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        }
        if let Some(proxy) = self.client.connector.forwarding_proxy(origin)
            && let Some(authorization) = &proxy.authorization
        {
            headers.insert(header::PROXY_AUTHORIZATION, authorization.clone());
        }
        *request.uri_mut() = self.target.uri.clone();
        *request.headers_mut() = headers;
        request
    }

    /// Sends the request, on an idle connection if there is one.
    ///
    /// A server may close an idle connection at any moment, so a failure on one is not yet the
    /// callback's. The request is then repeated once, on a new connection and within the same
    /// deadline. Without that, healthy subscribers would be blamed for their keep-alive timeouts.
    async fn exchange(
        &self,
        make_request: impl Fn(HeaderMap) -> Request<Bytes>,
        writing: Writing,
    ) -> Result<Exchange, CallError> {
        let deadline = Instant::now() + self.client.timeout;
        let timed_out = CallError::Timeout(self.client.timeout);

        if let Some(mut pooled) = self.target.origin.pool.take(writing, self.target.reach) {
            pooled.timer.as_mut().reset(deadline);
            let request = make_request(std::mem::take(&mut pooled.spare_headers));
            // Lets the other calls that are due get this far too, so that their writes follow each
            // other closely. A server then takes several at one wake-up.
            yield_now().await;
            let sent = tokio::select! {
                biased;
                sent = pooled.connection.send(request) => sent,
                // A reply that never ends would leave the task no budget for its timer.
                () = unconstrained(&mut pooled.timer) => return Err(timed_out),
            };
            if let Ok(response) = sent {
                return Ok(Exchange { pooled, response });
            }
        }

        // Boxed, since it is large and most calls do not need it.
        let on_new_connection =
            Box::pin(self.exchange_on_new_connection(make_request, writing, deadline));
        match timeout_at(deadline, on_new_connection).await {
            Ok(Err(CallError::Shortage)) => {
                Box::pin(self.client.wait_out_shortage()).await;
                Err(CallError::Shortage)
            }
            Ok(outcome) => outcome,
            Err(_) => Err(timed_out),
        }
    }

    async fn exchange_on_new_connection(
        &self,
        make_request: impl Fn(HeaderMap) -> Request<Bytes>,
        writing: Writing,
        deadline: Instant,
    ) -> Result<Exchange, CallError> {
        let client = self.client;
        let origin = &self.target.origin;
        // A proxy resolves the name again, but the guard can still refuse it first.
        let addresses = origin.addresses(&client.guard).await?;
        let addresses = client.guard.within(self.target.reach, addresses)?;
        let mut connection = client
            .connector
            .connect(origin, &addresses, writing)
            .await?;
        let request = make_request(HeaderMap::new());
        let Ok(response) = connection.send(request).await else {
            return Err(CallError::Broken);
        };
        let mut pooled = Pooled::new(connection, deadline);
        pooled.is_private = client.guard.are_private(&addresses);
        Ok(Exchange { pooled, response })
    }

    /// Reads the body, and keeps the connection if all of it came.
    async fn read_reply(&self, exchange: Exchange, body_timeout: Duration) -> Reply {
        let mut pooled = exchange.pooled;
        let (mut head, body) = exchange.response.into_parts();
        let mut reply = Reply {
            status: head.status,
            retry_after: retry_after(&head.headers),
            body: Vec::new(),
        };
        head.headers.clear();
        pooled.spare_headers = head.headers;

        if !body.is_end_stream() {
            let read = pooled.connection.read_body(body, MAX_REPLY);
            // Boxed, since most replies have no body.
            let Ok(Some(bytes)) = Box::pin(timeout(body_timeout, read)).await else {
                return reply;
            };
            reply.body = bytes;
        }
        self.target.origin.pool.put_back(pooled);
        reply
    }
}
