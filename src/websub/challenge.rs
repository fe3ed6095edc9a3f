//! The GETs that the hub sends to a callback: a challenge, or the notice of a denial.

use http::{HeaderMap, StatusCode};

use crate::cluster::Lease;
use crate::delivery::confidential_in_deliveries;
use crate::model::callback::Callback;
use crate::model::credentials::{Secret, random_token};
use crate::model::incident::one_line;
use crate::model::request::{Mode, Request};
use crate::model::subscription::Terms;
use crate::outbound::guard::Confidential;
use crate::outbound::{
    Authentication, CallClass, CallError, CallbackClient, Priority, Reply, status_text,
};
use crate::settings::Settings;

/// Servers refuse a request line of more than about 8 KB.
const MAX_REASON_CHARACTERS: usize = 1000;

/// It never quotes the reply, since whoever sent the request can read it.
#[derive(Debug, thiserror::Error)]
pub enum ChallengeError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("the callback answered {} to the challenge", status_text(*.0))]
    Status(StatusCode),
    #[error("the callback's answer to the challenge was not the value of hub.challenge: {0}")]
    WrongAnswer(&'static str),
    #[error("the callback answered {}", status_text(*.0))]
    NoticeStatus(StatusCode),
    /// Nothing was sent, so the request is not settled by this.
    #[error("another node is taking over the request")]
    HandingOver,
}

impl ChallengeError {
    /// Whether the callback has answered, and does not want the subscription.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Status(status) => !matches!(status.as_u16(), 408 | 429 | 500..),
            Self::WrongAnswer(_) => true,
            Self::Call(_) | Self::NoticeStatus(_) | Self::HandingOver => false,
        }
    }
}

/// Sends the GETs for one request.
pub struct Challenger<'c> {
    pub client: &'c CallbackClient,
    /// Nothing is sent unless this is valid.
    pub lease: &'c Lease,
    pub priority: Priority,
}

impl Challenger<'_> {
    /// Asks the callback to confirm that it wants what the request says.
    pub async fn challenge(
        &self,
        request: &Request,
        settings: &Settings,
    ) -> Result<(), ChallengeError> {
        let challenge = random_token();
        let lifetime = request.params.lease_seconds.to_string();
        let mut parameters = vec![("hub.challenge", challenge.as_str())];
        if request.mode == Mode::Subscribe {
            parameters.push(("hub.lease_seconds", &lifetime));
        }
        if let Some(token) = &request.params.verify_token {
            parameters.push(("hub.verify_token", token));
        }

        let secret = echoed_secret(request, settings).map(Secret::expose_text);
        if let Some(secret) = &secret {
            parameters.push(("hub.secret", secret));
        }

        let escaped_topic = request.params.escaped_topic.as_deref();
        let topic = escaped_topic.unwrap_or(&request.terms.topic_url);
        let carried = confidential_in(request, settings);
        let reply = self
            .get(&request.terms, request.mode, topic, &parameters, carried)
            .await?;
        if !reply.status.is_success() {
            return Err(ChallengeError::Status(reply.status));
        }
        if reply.body.trim_ascii() != challenge.as_bytes() {
            return Err(ChallengeError::WrongAnswer(difference(
                &reply.body,
                &challenge,
            )));
        }
        Ok(())
    }

    /// Tells the callback why it has no subscription. Any answer will do but one that asks for another
    /// try, since many callbacks answer a GET that is no challenge with a 404.
    pub async fn tell_denied(&self, terms: &Terms, reason: &str) -> Result<(), ChallengeError> {
        let reason = one_line(reason, MAX_REASON_CHARACTERS);
        let reply = self
            .get(
                terms,
                Mode::Denied,
                &terms.topic_url,
                &[("hub.reason", &reason)],
                Confidential::among(&terms.credentials),
            )
            .await?;
        let answer = ChallengeError::Status(reply.status);
        if answer.is_refusal() {
            return Ok(());
        }
        Err(ChallengeError::NoticeStatus(reply.status))
    }

    async fn get(
        &self,
        terms: &Terms,
        mode: Mode,
        topic: &str,
        more_parameters: &[(&str, &str)],
        carried: Option<Confidential>,
    ) -> Result<Reply, ChallengeError> {
        let mut parameters = vec![("hub.mode", mode.as_str()), ("hub.topic", topic)];
        parameters.extend(more_parameters);
        let url = terms.callback.with_parameters(&parameters);
        let endpoint = self.client.endpoint(&Callback::from_stored(&url), carried);

        let authentication = Authentication::new(self.client, &terms.credentials);
        let class = match self.priority {
            Priority::Ordinary => CallClass::Unverified,
            Priority::Renewal => CallClass::Renewal,
        };
        let mut has_new_token = false;
        loop {
            // The lease comes last, since it can run out during the other waits.
            let ready = async {
                let pass = authentication.pass(self.client, class).await?;
                let call = self.client.take_slot(&endpoint, class).await?;
                self.lease.until_valid().await;
                Ok::<_, CallError>((pass, call))
            };
            let Some(ready) = self.lease.unless_resigning(ready).await else {
                return Err(ChallengeError::HandingOver);
            };
            let (pass, call) = ready?;
            let add_headers = |headers: &mut HeaderMap| pass.add_to(headers);
            // Boxed, so that a request that waits for its slot holds little memory.
            let outcome = Box::pin(call.send(add_headers, None)).await;
            if !has_new_token && pass.is_outdated(&outcome).await {
                has_new_token = true;
            } else if !matches!(outcome, Err(CallError::Shortage)) {
                return Ok(outcome?);
            }
        }
    }
}

/// What a request's callback would be sent that others must not read. For a subscription that
/// includes its deliveries, so that one which could get none is not verified.
pub fn confidential_in(request: &Request, settings: &Settings) -> Option<Confidential> {
    if request.mode != Mode::Subscribe {
        return Confidential::among(&request.terms.credentials);
    }
    let secret = echoed_secret(request, settings).map(|_| Confidential::EchoedSecret);
    confidential_in_deliveries(settings, &request.terms).or(secret)
}

/// Only the Node hub's own subscriber escapes its topic twice, and it takes its secret from there.
fn echoed_secret<'r>(request: &'r Request, settings: &Settings) -> Option<&'r Secret> {
    let is_echoed = settings.callbacks.echoes_secret
        && request.mode == Mode::Subscribe
        && request.params.escaped_topic.is_some();
    let secret = request.terms.credentials.secret.as_ref();
    secret.filter(|_| is_echoed)
}

/// Only what the answer has in common with the challenge, since the rest may be private.
fn difference(answer: &[u8], challenge: &str) -> &'static str {
    let answer = String::from_utf8_lossy(answer);
    let answer = answer.trim();
    if answer.is_empty() {
        "it was empty, or too long or too slow to read"
    } else if answer.trim_matches(['"', '\'']) == challenge {
        "it was in quotes, as JSON is; send it as plain text"
    } else if answer.strip_prefix('\u{feff}') == Some(challenge) {
        "it had a byte order mark in front"
    } else if answer.contains(challenge) {
        "it had other text around the value"
    } else {
        "it did not hold the value at all"
    }
}
