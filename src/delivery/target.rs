//! One POST to a callback.

use std::time::Instant;

use http::header::LINK;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::json;
use uuid::Uuid;

use super::batch::Batch;
use super::cloudevents::Envelope;
use super::confidential::confidential_in_deliveries;
use super::failure::Failure;
use super::message::{Message, Packing, insert_text};
use super::signature::{Signer, StandardSigner};
use crate::cluster::Lease;
use crate::core::Core;
use crate::memory::Charge;
use crate::model::event::NewEvent;
use crate::model::outcome::Outcome;
use crate::model::subscription::{Algorithm, Format, Terms};
use crate::model::time::Timestamp;
use crate::model::topic::link_header;
use crate::outbound::{Authentication, Call, CallClass, CallError, Endpoint, Pass, Reply};
use crate::settings::DeliverySettings;

const HUB_SIGNATURE: HeaderName = HeaderName::from_static("x-hub-signature");
/// The Node hub's name for the same.
const NOTIFICATION_ID: HeaderName = HeaderName::from_static("x-hub-notification-id");
const WEBHOOK_ID: HeaderName = HeaderName::from_static("webhook-id");
const WEBHOOK_SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");
const WEBHOOK_TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");

/// Sends a made-up event straight to the callback. It is in no log, and changes no state.
pub async fn send_test(core: &Core, terms: &Terms) -> Result<(), Failure> {
    let payload = json!({"test": true, "topic": terms.topic_url, "time": Timestamp::now()});
    let event = NewEvent::new(terms.topic.clone(), payload.to_string().into());
    let target = Target::new(core, terms);
    let make_message = || Message::test(&event, &target.packing);
    target
        .post(core, None, CallClass::Failing, make_message)
        .await
}

/// All that can be worked out once for a subscription, instead of for each POST.
pub struct Target {
    endpoint: Endpoint,
    links: Option<HeaderValue>,
    authentication: Authentication,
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
        let links = link_header(&terms.topic_url, &core.settings.hub_url.to_string());
        let carried = confidential_in_deliveries(&core.settings, terms);
        Self {
            endpoint: core.callbacks.endpoint(&terms.callback, carried),
            links: links.parse().ok(),
            authentication: Authentication::new(&core.callbacks, &terms.credentials),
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
        let gap = batch.gap.map(|gap| core.log.period_of(gap));
        let make_message = || Message::of_batch(batch, gap, &self.packing);
        let result = self.post(core, Some(lease), class, make_message).await;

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

    /// A token that is refused is replaced once, and that does not count as a failure.
    async fn post(
        &self,
        core: &Core,
        lease: Option<&Lease>,
        class: CallClass,
        make_message: impl Fn() -> Message,
    ) -> Result<(), Failure> {
        let client = &core.callbacks;
        let failed = |error| Failure::of_error(&error);
        let mut has_new_token = false;
        loop {
            let pass = self.authentication.pass(client, class).await;
            let pass = pass.map_err(failed)?;
            let call = client.take_slot(&self.endpoint, class).await;
            let call = call.map_err(failed)?;
            // The wait for a slot can outlast the lease, and by then another node may be sending.
            if let Some(lease) = lease.filter(|lease| !lease.is_valid()) {
                drop(call);
                Box::pin(lease.until_valid()).await;
                continue;
            }
            // Built and boxed only now, so that a POST that waits holds little memory.
            let reply = Box::pin(self.send(call, &pass, make_message())).await;
            if !has_new_token && pass.is_outdated(&reply).await {
                has_new_token = true;
                continue;
            }
            // A shortage is the hub's own trouble, for which the callback is not blamed.
            if !matches!(reply, Err(CallError::Shortage)) {
                return judge(core, reply);
            }
        }
    }

    async fn send(
        &self,
        call: Call<'_>,
        pass: &Pass<'_>,
        message: Message,
    ) -> Result<Reply, CallError> {
        let add_headers = |headers: &mut HeaderMap| {
            pass.add_to(headers);
            self.add_headers(headers, &message);
        };
        call.send(add_headers, Some(&message.body)).await
    }

    fn add_headers(&self, headers: &mut HeaderMap, message: &Message) {
        message.add_headers(headers);
        if let Some(links) = &self.links {
            headers.insert(LINK, links.clone());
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
        if let Ok(id) = HeaderValue::from_str(id) {
            headers.insert(NOTIFICATION_ID, id.clone());
            headers.insert(WEBHOOK_ID, id);
        }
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
