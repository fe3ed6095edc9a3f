//! The mirror's requests to the hub.

use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{Method, StatusCode};
use reqwest::{Client, RequestBuilder, Response};
use serde_json::json;

use super::retries::Retries;
use crate::adapters::http::pulls::{INCOMPLETE, NEXT_OFFSET, PullCreated, UP_TO_DATE};
use crate::cli::remote::successful;
use crate::model::history::Wanted;
use crate::outbound::root_cause;

pub struct Hub {
    pub client: Client,
    pub base_url: String,
    pub token: Option<String>,
    /// For a hub that is away, or cannot answer for now.
    pub patience: Duration,
}

pub struct Page {
    pub items: Bytes,
    pub next_offset: String,
    pub is_up_to_date: bool,
    pub reservation: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    WhatIsThere,
    Live,
}

impl Hub {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self
            .client
            .request(method, format!("{}/api/pulls{path}", self.base_url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Tries again while that can help. `read` takes any other reply.
    async fn exchange<T>(
        &self,
        request: impl Fn() -> RequestBuilder,
        read: impl AsyncFn(Response) -> reqwest::Result<T>,
    ) -> anyhow::Result<T> {
        let unreachable = |error: reqwest::Error| {
            let cause = root_cause(&error);
            anyhow!("cannot reach the hub at {}: {cause}", self.base_url)
        };
        let attempt = async || {
            let mut response = request().send().await.map_err(unreachable)?;
            if is_passing(response.status()) {
                response = successful(response).await?;
            }
            read(response).await.map_err(unreachable)
        };
        let mut retries = Retries::new(self.patience);
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => retries.wait_after(error).await?,
            }
        }
    }

    async fn send(&self, request: impl Fn() -> RequestBuilder) -> anyhow::Result<Response> {
        self.exchange(request, async |response| Ok(response)).await
    }

    /// Returns the secret part of its URL. The outer error is for a hub that has not answered.
    pub async fn create(
        &self,
        topic: &str,
        history: Option<Wanted>,
    ) -> anyhow::Result<anyhow::Result<String>> {
        let body = json!({
            "topic": topic,
            "history": history.map(|it| it.to_string()),
            "changes": "create,update,delete,resync",
        });
        let response = self
            .send(|| self.request(Method::POST, "").json(&body))
            .await?;
        let response = match successful(response).await {
            Ok(response) => response,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let created: PullCreated = response
            .json()
            .await
            .context("the reply is not one of a websub-hub")?;
        let secret = created
            .url
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned();
        if history.is_some() {
            // Its marks tell which of the rows that the table already has are gone.
            let resync = || self.request(Method::POST, &format!("/{secret}/resync"));
            successful(self.send(resync).await?).await?;
        }
        Ok(Ok(secret))
    }

    /// One that stays ends by itself in time.
    pub async fn delete(&self, pull: &str) {
        let _ = self
            .request(Method::DELETE, &format!("/{pull}"))
            .send()
            .await;
    }

    /// `None` if the pull has ended.
    pub async fn read(
        &self,
        pull: &str,
        offset: Option<&str>,
        reading: Reading,
    ) -> anyhow::Result<Option<Page>> {
        let live = (reading == Reading::Live).then_some("long-poll");
        let request = || {
            let request = self.request(Method::GET, &format!("/{pull}"));
            request.query(&[("offset", offset), ("live", live)])
        };
        let read = async |response: Response| {
            if response.status() == StatusCode::NOT_FOUND {
                return Ok(Ok(None));
            }
            let response = match successful(response).await {
                Ok(response) => response,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let headers = response.headers();
            let next_offset = headers
                .get(NEXT_OFFSET)
                .and_then(|it| it.to_str().ok())
                .map(str::to_owned);
            let is_up_to_date = headers.contains_key(UP_TO_DATE);
            let reservation = headers
                .get(INCOMPLETE)
                .and_then(|it| it.to_str().ok())
                .map(str::to_owned);
            let items = response.bytes().await?;
            let next_offset = next_offset.context("the reply is not one of a websub-hub");
            Ok(next_offset.map(|next_offset| {
                Some(Page {
                    items,
                    next_offset,
                    is_up_to_date,
                    reservation,
                })
            }))
        };
        self.exchange(request, read).await?
    }
}

/// A conflict is a pause.
fn is_passing(status: StatusCode) -> bool {
    status.is_server_error()
        || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::CONFLICT)
}
