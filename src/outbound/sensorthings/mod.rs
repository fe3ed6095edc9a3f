//! Reading a publisher's SensorThings API, within this node's budget of requests for it.

mod budget;
mod error;
mod filters;
mod request;
mod sending;
mod unanswered;

pub use budget::{Budget, Purpose};
pub use error::ApiError;
use filters::Author;
pub use request::ApiRequest;
use sending::Answered;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::publisher::{Account, PublisherClient};
use crate::model::time::Timestamp;

pub const MAX_REPLY_BYTES: usize = 16 << 20;
/// A server that sends only empty pages must not keep a reader going for ever.
const MAX_EMPTY_PAGES: usize = 100;

#[derive(Deserialize)]
struct Reply {
    value: Vec<Box<RawValue>>,
    #[serde(
        rename = "@iot.nextLink",
        alias = "@nextLink",
        alias = "@odata.nextLink"
    )]
    next_link: Option<String>,
    #[serde(rename = "@iot.count", alias = "@count", alias = "@odata.count")]
    count: Option<u64>,
}

pub struct ApiPage {
    pub entities: Vec<Box<RawValue>>,
    /// `None` on the last page. A short page need not be the last.
    pub next: Option<ApiRequest>,
    /// Also without a next link, which some servers leave out while they can fill `$top`.
    pub may_go_on: bool,
    /// Of all pages, if it was asked for.
    pub count: Option<u64>,
    /// It shows nothing older than what the publisher had at this time.
    pub asked_at: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Api<'c> {
    pub client: &'c PublisherClient,
    pub budget: &'c Budget,
    pub purpose: Purpose,
    pub account: Account<'c>,
    /// Of the filters in its requests.
    pub author: Author,
}

impl<'c> Api<'c> {
    /// With the hub's own account.
    pub fn new(client: &'c PublisherClient, budget: &'c Budget, purpose: Purpose) -> Self {
        Self {
            client,
            budget,
            purpose,
            account: Account::Hub,
            author: Author::Subscriber,
        }
    }

    pub fn for_grants(self) -> Self {
        Self {
            author: Author::Operator,
            ..self
        }
    }

    /// The first page that is not empty, or else the last. If it is too large, fewer entities are
    /// asked for.
    pub async fn page(self, request: &ApiRequest) -> Result<ApiPage, ApiError> {
        let mut request = request.clone();
        for _ in 0..MAX_EMPTY_PAGES {
            let (reply, asked_at): (Reply, _) = match self.get_timed(&request).await {
                Err(ApiError::TooLarge) => {
                    request = request.for_fewer().ok_or(ApiError::TooLarge)?;
                    continue;
                }
                outcome => outcome?,
            };
            match reply.next_link.map(|link| request.continued_by(&link)) {
                Some(next) if reply.value.is_empty() && !request.wants_none() => request = next,
                next => {
                    let entities = reply.value;
                    let is_full = request.options.top.is_some_and(|it| entities.len() >= it);
                    return Ok(ApiPage {
                        may_go_on: !entities.is_empty() && (is_full || next.is_some()),
                        entities,
                        next,
                        count: reply.count,
                        asked_at,
                    });
                }
            }
        }
        Err(ApiError::OnlyEmptyPages)
    }

    /// `None` from a server that does not count.
    pub async fn count(self, mut request: ApiRequest) -> Result<Option<u64>, ApiError> {
        request.options = request.options.counted(true).limited_to(0);
        match self.get::<Reply>(&request).await {
            Ok(reply) => Ok(reply.count),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(None),
        }
    }

    pub async fn get<T: DeserializeOwned>(self, request: &ApiRequest) -> Result<T, ApiError> {
        Ok(self.get_timed(request).await?.0)
    }

    /// Also says when the request was sent, which can be long after it was asked for.
    async fn get_timed<T: DeserializeOwned>(
        self,
        request: &ApiRequest,
    ) -> Result<(T, Timestamp), ApiError> {
        let Answered {
            reply: fetched,
            asked_at,
        } = self.send(request).await?;
        if !fetched.status.is_success() {
            return Err(ApiError::of_reply(&fetched));
        }
        let body = fetched.body.ok_or(ApiError::TooLarge)?;
        let reply = serde_json::from_slice(&body).map_err(|_| ApiError::NotSensorThings)?;
        Ok((reply, asked_at))
    }
}
