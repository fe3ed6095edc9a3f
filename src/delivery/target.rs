//! One POST to a callback.

use std::time::Instant;

use http::header::{AUTHORIZATION, LINK};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::json;
use uuid::Uuid;

use super::batch::Batch;
use super::cloudevents::Envelope;
use super::failure::Failure;
use super::message::{Message, Packing, insert_text};
use super::signature::{Signer, StandardSigner};
use crate::cluster::Lease;
use crate::core::Core;
use crate::memory::Charge;
use crate::model::credentials::Secret;
use crate::model::event::NewEvent;
use crate::model::outcome::Outcome;
use crate::model::subscription::{Algorithm, Format, Terms};
use crate::model::time::Timestamp;
use crate::model::topic::link_header;
use crate::outbound::{Call, CallClass, CallError, Endpoint, Reply};
use crate::settings::DeliverySettings;

const API_KEY: HeaderName = HeaderName::from_static("api-key");
const X_API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const HUB_SIGNATURE: HeaderName = HeaderName::from_static("x-hub-signature");
const WEBHOOK_ID: HeaderName = HeaderName::from_static("webhook-id");
const WEBHOOK_SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");
const WEBHOOK_TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");

/// Sends a made-up event straight to the callback. It is in no log, and changes no state.
pub async fn send_test(core: &Core, terms: &Terms) -> Result<(), Failure> {
    let payload = json!({"test": true, "topic": terms.topic_url, "time": Timestamp::now()});
    let event = NewEvent::new(terms.topic.clone(), payload.to_string().into());
    let target = Target::new(core, terms);
    let message = Message::test(&event, &target.packing);
    let call = target.take_slot(core, CallClass::Failing).await?;
    judge(core, target.post(call, &message).await)
}

pub fn secret_header(secret: &Secret) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(secret.expose()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// All that can be worked out once for a subscription, instead of for each POST.
pub struct Target {
    endpoint: Endpoint,
    fixed_headers: Vec<(HeaderName, HeaderValue)>,
    signer: Option<Signer>,
    standard_signer: Option<Box<StandardSigner>>,
    packing: Packing,
}

impl Target {
    pub fn new(core: &Core, terms: &Terms) -> Self {
        let secret = terms.credentials.secret.as_ref();
        let algorithm = signature_algorithm(&core.settings.delivery, terms);
        let standard_signer = secret.and_then(|secret| StandardSigner::new(secret)?.ok());
        let is_wrapped = terms.options.format == Some(Format::CloudEvents);
        Self {
            endpoint: core.callbacks.endpoint(&terms.callback),
            fixed_headers: fixed_headers(terms, &core.settings.hub_url.to_string()),
            signer: secret.map(|secret| Signer::new(algorithm, secret)),
            standard_signer: standard_signer.map(Box::new),
            packing: Packing {
                batch_size: core.settings.pace(terms).batch_size,
                envelope: is_wrapped.then(|| Envelope::new(&terms.topic_url)),
            },
        }
    }

    /// Charges the body that a batch is going to be. Done when the POST is decided on, so that the
    /// next decision sees it.
    pub fn charge_for(&self, core: &Core, batch: &Batch) -> Option<Charge> {
        self.packing
            .copies()
            .then(|| core.memory.charge(batch.payload_bytes()))
    }

    pub async fn deliver(
        &self,
        core: &Core,
        lease: &Lease,
        batch: &Batch,
        class: CallClass,
    ) -> Result<(), Failure> {
        let started = Instant::now();
        let result = self.post_under_lease(core, lease, batch, class).await;

        let metrics = &core.metrics;
        metrics
            .post_seconds
            .observe(started.elapsed().as_secs_f64());
        let events = batch.events.len() as u64;
        if let Err(failure) = &result {
            tracing::debug!(position = batch.first().0, events, %failure, "a POST failed");
            metrics.attempts(failure.outcome).inc_by(events);
            return result;
        }
        metrics.attempts(Outcome::Success).inc_by(events);
        if batch.last().is_in_history() {
            return Ok(());
        }
        let now = Timestamp::now();
        for event in &batch.events {
            let latency = now.since(event.received_at);
            metrics.delivery_seconds.observe(latency.as_secs_f64());
        }
        Ok(())
    }

    /// The wait for a slot can outlast the lease, and by then another node may be sending.
    async fn post_under_lease(
        &self,
        core: &Core,
        lease: &Lease,
        batch: &Batch,
        class: CallClass,
    ) -> Result<(), Failure> {
        loop {
            let call = self.take_slot(core, class).await?;
            if !lease.is_valid() {
                drop(call);
                Box::pin(lease.until_valid()).await;
                continue;
            }
            // Built and boxed only now, so that a POST that waits holds little memory.
            let posting = async {
                self.post(call, &Message::of_batch(batch, &self.packing))
                    .await
            };
            match Box::pin(posting).await {
                // The hub's own trouble, for which the callback is not blamed.
                Err(CallError::Shortage) => {}
                reply => return judge(core, reply),
            }
        }
    }

    async fn take_slot<'c>(
        &'c self,
        core: &'c Core,
        class: CallClass,
    ) -> Result<Call<'c>, Failure> {
        let call = core.callbacks.take_slot(&self.endpoint, class).await;
        call.map_err(|error| Failure::of_error(&error))
    }

    async fn post(&self, call: Call<'_>, message: &Message) -> Result<Reply, CallError> {
        let add_headers = |headers: &mut HeaderMap| self.add_headers(headers, message);
        call.send(add_headers, Some(&message.body)).await
    }

    fn add_headers(&self, headers: &mut HeaderMap, message: &Message) {
        message.add_headers(headers);
        for (name, value) in &self.fixed_headers {
            headers.insert(name, value.clone());
        }
        let mut buffer = Uuid::encode_buffer();
        let id = message.id.hyphenated().encode_lower(&mut buffer);
        if let Some(signer) = &self.signer {
            insert_text(headers, HUB_SIGNATURE, signer.sign(&message.body));
        }
        if let Some(signer) = &self.standard_signer {
            let seconds = Timestamp::now().0 / 1000;
            let signature = signer.sign(id, seconds, &message.body);
            headers.insert(WEBHOOK_TIMESTAMP, seconds.into());
            insert_text(headers, WEBHOOK_SIGNATURE, signature);
        }
        insert_text(headers, WEBHOOK_ID, id.to_owned());
    }
}

fn judge(core: &Core, reply: Result<Reply, CallError>) -> Result<(), Failure> {
    let reply = reply.map_err(|error| Failure::of_error(&error))?;
    if reply.status.is_success() {
        return Ok(());
    }
    let longest_pause = core.settings.delivery.max_retry_after;
    let retry_after = reply.retry_after.map(|asked| asked.min(longest_pause));
    Err(Failure::of_status(reply.status, retry_after))
}

/// The subscriber's choice, or else the operator's for its host, or else the default.
fn signature_algorithm(settings: &DeliverySettings, terms: &Terms) -> Algorithm {
    let mut pins = settings.pinned_algorithms.iter();
    let pinned = pins.find(|(host, _)| host == terms.callback.host());
    let fallback = pinned.map_or(settings.signature_algorithm, |(_, algorithm)| *algorithm);
    terms.options.signature_algorithm.unwrap_or(fallback)
}

fn fixed_headers(terms: &Terms, hub_url: &str) -> Vec<(HeaderName, HeaderValue)> {
    let mut headers = Vec::new();
    if let Ok(links) = link_header(&terms.topic_url, hub_url).parse() {
        headers.push((LINK, links));
    }
    for (name, secret) in [
        (AUTHORIZATION, &terms.credentials.authorization),
        (API_KEY, &terms.credentials.api_key),
        (X_API_KEY, &terms.credentials.x_api_key),
    ] {
        if let Some(value) = secret.as_ref().and_then(secret_header) {
            headers.push((name, value));
        }
    }
    headers.shrink_to_fit();
    headers
}
