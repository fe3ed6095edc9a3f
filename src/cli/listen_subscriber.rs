//! The requests of `listen`: it subscribes, renews and unsubscribes.

use std::time::Duration;

use anyhow::{Context, bail};
use http::header::LOCATION;
use reqwest::Client;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use url::Url;

use super::listen_callback::CallbackEvent;
use super::remote::successful;
use crate::model::request::Mode;

const STATUS_POLL_INTERVAL: Duration = Duration::from_secs(1);
const RENEWAL_RETRY_INTERVAL: Duration = Duration::from_secs(5);
const UNSUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

/// The hub has refused the callback's address, or has given up on reaching it.
#[derive(Debug, thiserror::Error)]
#[error("{reason}; --bind and --callback say where the hub can reach this machine")]
pub struct Unreachable {
    pub reason: String,
}

pub struct Subscriber {
    pub client: Client,
    pub hub: Url,
    /// Those of every request, which only adds its `hub.mode`.
    pub parameters: Vec<(&'static str, String)>,
    pub callback_events: mpsc::UnboundedReceiver<CallbackEvent>,
}

impl Subscriber {
    /// Returns when enough events have been printed.
    pub async fn stay_subscribed(&mut self, topic: &str) -> anyhow::Result<()> {
        let mut request = self.request(Mode::Subscribe).await?;
        let answer = self.next_answer(&mut request).await?;
        // Enough events can arrive before the callback reports the challenge.
        let CallbackEvent::Verified { lifetime } = answer else {
            return Ok(());
        };
        eprintln!(
            "Subscribed to {topic} at {}. Ctrl-C unsubscribes.",
            self.hub
        );
        request.show_shortfall(&self.client).await;
        self.keep_renewing(lifetime).await
    }

    /// Renews halfway through each lifetime.
    async fn keep_renewing(&mut self, first_lifetime: Duration) -> anyhow::Result<()> {
        let mut renew_in = first_lifetime / 2;
        loop {
            tokio::select! {
                Some(event) = self.callback_events.recv() => match event {
                    CallbackEvent::Finished => return Ok(()),
                    CallbackEvent::Denied { reason } => {
                        bail!("the hub ended the subscription: {reason}");
                    }
                    CallbackEvent::Verified { lifetime } => renew_in = lifetime / 2,
                    CallbackEvent::Unsubscribed => {}
                },
                () = sleep(renew_in) => {
                    if let Err(error) = self.request(Mode::Subscribe).await {
                        eprintln!("Cannot renew, and will try again: {error}");
                        renew_in = renew_in.min(RENEWAL_RETRY_INTERVAL);
                    }
                }
            }
        }
    }

    pub async fn unsubscribe(&mut self) -> anyhow::Result<()> {
        let exchange = async {
            let mut request = self.request(Mode::Unsubscribe).await?;
            // The callback may still report things about the subscription that is ending.
            while self.next_answer(&mut request).await? != CallbackEvent::Unsubscribed {}
            Ok(())
        };
        timeout(UNSUBSCRIBE_TIMEOUT, exchange)
            .await
            .context("the hub did not verify the unsubscription in time")?
    }

    async fn request(&self, mode: Mode) -> anyhow::Result<PendingRequest> {
        let mut form = self.parameters.clone();
        form.push(("hub.mode", mode.to_string()));
        let reply = self
            .client
            .post(self.hub.clone())
            .form(&form)
            .send()
            .await
            .with_context(|| format!("cannot reach the hub at {}", self.hub))?;
        let reply = successful(reply).await.map_err(|error| {
            let reason = error.to_string();
            if reason.contains(": hub.callback ") {
                return Unreachable { reason }.into();
            }
            error
        })?;
        let location = reply.headers().get(LOCATION);
        let status_url = location.and_then(|url| url.to_str().ok());
        Ok(PendingRequest {
            status_url: status_url.map(str::to_owned),
            shown_reason: None,
        })
    }

    /// Waits for the callback's next event. A denial is an error.
    ///
    /// A hub that cannot reach the callback can only say so at the status URL, so that is watched
    /// meanwhile. Otherwise `listen` would wait for ever.
    async fn next_answer(&mut self, request: &mut PendingRequest) -> anyhow::Result<CallbackEvent> {
        loop {
            tokio::select! {
                Some(event) = self.callback_events.recv() => {
                    if let CallbackEvent::Denied { reason } = event {
                        bail!("the hub denied the subscription: {reason}");
                    }
                    return Ok(event);
                }
                () = sleep(STATUS_POLL_INTERVAL) => request.check_status(&self.client).await?,
            }
        }
    }
}

/// A request that the hub has accepted, and has yet to verify.
struct PendingRequest {
    /// Other hubs give none.
    status_url: Option<String>,
    /// Why the hub was waiting at the last look, so that this is printed once.
    shown_reason: Option<String>,
}

impl PendingRequest {
    /// Says if `--since` lies before what the hub holds, which no delivery need show.
    async fn show_shortfall(&self, client: &Client) {
        if let Some(url) = &self.status_url
            && let Ok(Ok(status)) = timeout(STATUS_POLL_INTERVAL, fetch_json(client, url)).await
            && let Some(shortfall) = status["shortfall"].as_str()
        {
            eprintln!("{shortfall}");
        }
    }

    /// Fails if the hub has given the request up. A status that cannot be fetched says nothing.
    async fn check_status(&mut self, client: &Client) -> anyhow::Result<()> {
        let Some(url) = &self.status_url else {
            return Ok(());
        };
        let status = fetch_json(client, url).await.unwrap_or_default();
        let Some(reason) = status["reason"].as_str() else {
            self.shown_reason = None;
            return Ok(());
        };
        if matches!(status["status"].as_str(), Some("failed" | "denied")) {
            let reason = reason.to_owned();
            return Err(Unreachable { reason }.into());
        }
        if self.shown_reason.as_deref() != Some(reason) {
            eprintln!("The hub is {reason}");
            self.shown_reason = Some(reason.to_owned());
        }
        Ok(())
    }
}

async fn fetch_json(client: &Client, url: &str) -> reqwest::Result<Value> {
    client.get(url).send().await?.json().await
}
