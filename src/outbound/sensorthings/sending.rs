//! Takes one request through the queue to the publisher.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Method;
use http::header::AGE;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::budget::Turn;
use super::filters::{Ending, Filter, Hold, QUICK};
use super::{Api, ApiError, ApiRequest, MAX_REPLY_BYTES, Purpose};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::outbound::priority::Priority;
use crate::outbound::publisher::{Account, Fetched, PublisherClient, TIMEOUT, Unreachable};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(25);

/// With the time at which it is sent.
type Fetching = BoxFuture<'static, (Timestamp, Result<Fetched, Unreachable>)>;

pub struct Answered {
    pub reply: Fetched,
    /// When the request was sent, which can be long after it was asked for.
    pub asked_at: Timestamp,
}

impl<'c> Api<'c> {
    pub(super) async fn send(self, request: &ApiRequest) -> Result<Answered, ApiError> {
        self.client.prepare(self.account).await?;
        let Some(filter) = self.filter_of(request) else {
            return self.send_own(request).await?.ensure_fresh();
        };
        let fetch = self.fetcher(request);
        let running = self.run_filter(request, filter, fetch, |(_, fetched)| match fetched {
            Ok(reply) if reply.status.is_success() => Ending::Evaluated,
            _ => Ending::Unclear,
        });
        let ((asked_at, fetched), turn) = Box::pin(running).await?;
        turn.end(&fetched);
        let reply = fetched?;
        Answered { reply, asked_at }.ensure_fresh()
    }

    /// For a request of a topic's own URL, which `fetch` makes with the client that it is given. If the
    /// topic has a filter, that counts like any other.
    pub async fn for_topic<F>(
        self,
        topic: &TopicKey,
        fetch: impl FnOnce(PublisherClient) -> F,
    ) -> Result<F::Output, ApiError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let path = self.client.publisher.path_of(topic);
        if let Some(request) = path.map(|it| ApiRequest::new(it.resource, it.options))
            && let Some(filter) = self.filter_of(&request)
        {
            let running = self.run_filter(&request, filter, fetch, |_| Ending::Unclear);
            return Ok(Box::pin(running).await?.0);
        }
        Ok(fetch(self.client.clone()).await)
    }

    fn filter_of(self, request: &ApiRequest) -> Option<Filter> {
        Some(Filter {
            author: self.author,
            text: request.foreign_conditions()?,
        })
    }

    /// For a task that outlasts its caller.
    fn fetcher(self, request: &ApiRequest) -> impl FnOnce(PublisherClient) -> Fetching + use<> {
        let url = format!("{}/{request}", self.client.publisher.http_root);
        let (account, login) = match self.account {
            Account::Hub => (Account::Hub, None),
            Account::Stranger => (Account::Stranger, None),
            Account::Key(login) => (Account::Stranger, Some(login.clone())),
        };
        move |client| {
            Box::pin(async move {
                let account = login.as_ref().map_or(account, Account::Key);
                let asked_at = Timestamp::now();
                let fetching = client.fetch_as(
                    account,
                    Priority::Ordinary,
                    Method::GET,
                    &url,
                    MAX_REPLY_BYTES,
                );
                (asked_at, fetching.await)
            })
        }
    }

    async fn send_own(self, request: &ApiRequest) -> Result<Answered, ApiError> {
        let turn = self.budget.turn(self.purpose).await;
        let (set, began_at) = (request.set().to_owned(), Instant::now());
        let unanswered = Arc::clone(&self.budget.unanswered);
        if !unanswered.lock().start(&set, began_at) {
            return Err(ApiError::Unanswered);
        }
        let fetching = self.fetcher(request)(self.client.patient());
        let running = tokio::spawn(async move {
            let fetched = fetching.await;
            unanswered.lock().end(&set, began_at);
            fetched
        });
        let (asked_at, fetched) = match timeout(TIMEOUT, running).await {
            Ok(Ok(fetched)) => fetched,
            _ => (Timestamp::now(), Err(Unreachable::Timeout)),
        };
        turn.end(&fetched);
        let reply = fetched?;
        Ok(Answered { reply, asked_at })
    }

    /// It runs in a task of its own, which outlasts a caller that gives up.
    async fn run_filter<F>(
        self,
        request: &ApiRequest,
        filter: Filter,
        fetch: impl FnOnce(PublisherClient) -> F,
        ending_of: fn(&F::Output) -> Ending,
    ) -> Result<(F::Output, Turn<'c>), ApiError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (mut turn, began_at) = match self.start(&filter).await {
            Ok(started) => started,
            Err(Hold::Suspended) => return Err(ApiError::TooSlow),
            Err(Hold::Running | Hold::Crowded) => return Err(ApiError::Crowded),
            Err(Hold::Overdue) => return Err(self.blame(request, &filter).await),
        };
        let fetching = fetch(self.client.patient());
        let filters = Arc::clone(&self.budget.filters);
        let counted = filter.clone();
        let mut running = tokio::spawn(async move {
            let fetched = fetching.await;
            filters
                .lock()
                .end(&counted, ending_of(&fetched), began_at, Instant::now());
            fetched
        });
        let mut ended = timeout(QUICK, &mut running).await;
        if ended.is_err() {
            turn.give_up_place();
            ended = timeout_at(began_at + TIMEOUT, running).await;
        }
        match ended {
            Ok(Ok(fetched)) => Ok((fetched, turn)),
            _ => Err(self.blame(request, &filter).await),
        }
    }

    /// It waits for the filter's turn outside of the queue, where it would keep a place from others.
    async fn start(self, filter: &Filter) -> Result<(Turn<'c>, Instant), Hold> {
        let filters = &self.budget.filters;
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let mut allowed = filters.lock().may_start(filter, Instant::now());
            if allowed.is_ok() {
                let turn = self.budget.turn(self.purpose).await;
                let now = Instant::now();
                allowed = filters.lock().start(filter, now);
                if allowed.is_ok() {
                    return Ok((turn, now));
                }
            }
            match allowed {
                Err(hold @ (Hold::Overdue | Hold::Suspended)) => return Err(hold),
                Err(hold) if Instant::now() > deadline => return Err(hold),
                _ => sleep(LOOK_AGAIN_AFTER).await,
            }
        }
    }

    /// An overdue filter is at fault only if the publisher answers without it.
    async fn blame(self, request: &ApiRequest, filter: &Filter) -> ApiError {
        let control = Self {
            purpose: Purpose::Begin,
            ..self
        };
        match control.send_own(&request.without_options()).await {
            Ok(Answered { reply, .. }) if reply.status.is_success() => {
                if self.budget.filters.lock().suspend(filter) {
                    return ApiError::TooSlow;
                }
                Unreachable::Timeout.into()
            }
            Ok(_) => Unreachable::Timeout.into(),
            Err(error) => error,
        }
    }
}

impl Answered {
    /// A cache may ignore `no-cache`. Its `Age` also counts the time of the request, in whole seconds.
    fn ensure_fresh(self) -> Result<Self, ApiError> {
        let age = self.reply.headers.get(AGE);
        let age = age.and_then(|value| value.to_str().ok()?.parse().ok());
        let took = Timestamp::now().since(self.asked_at).as_secs();
        match age {
            Some(seconds) if seconds > took + 1 => Err(ApiError::Cached(seconds)),
            _ => Ok(self),
        }
    }
}
