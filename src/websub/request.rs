//! Reads a request to the hub endpoint, by WebSub §5.1 and OGC 24-032 Annex B.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::credentials::read_credentials;
use super::form::{BadRequest, Form, invalid};
use super::terms::{
    self, CheckedCallback, CheckedSecrets, CheckedTopic, FieldNames, TermsError, served_topic,
};
use crate::model::request::{Mode, Request, RequestParams};
use crate::model::subscription::{Options, Renew};
use crate::model::time::parse_duration;
use crate::model::topic::TopicKey;
use crate::settings::PublisherKind;
use crate::settings::{Limits, Settings};
use crate::view::typing::service;

const FIELD_NAMES: FieldNames = FieldNames {
    topic: "hub.topic",
    callback: "hub.callback",
    secret: "hub.secret",
};

/// Larger counts are stored as this. The operator's limits apply when events are sent.
const MAX_COUNT: u64 = 1_000_000;
const LONGEST_MIN_INTERVAL: Duration = Duration::from_secs(24 * 3600);

impl From<TermsError> for BadRequest {
    fn from(error: TermsError) -> Self {
        Self::Invalid(error.describe(&FIELD_NAMES))
    }
}

/// A subscribe or unsubscribe request.
pub fn parse(form: &Form, settings: &Settings) -> Result<Request, BadRequest> {
    let limits = &settings.limits;
    let mode = read_mode(form)?;
    let callback = CheckedCallback::parse(form.required("hub.callback", limits.callback_size)?)?;
    let sent_topic = form.required("hub.topic", limits.topic_size)?;
    let unescaped_topic = unescape_whole_url(sent_topic);
    let topic = CheckedTopic::parse(unescaped_topic.as_deref().unwrap_or(sent_topic), settings)?;
    let mut params = RequestParams {
        escaped_topic: unescaped_topic.map(|_| sent_topic.to_owned()),
        verify_token: form.text("hub.verify_token")?.map(str::to_owned),
        ..RequestParams::default()
    };

    let mut secrets = CheckedSecrets::default();
    let mut options = Options::default();
    if mode == Mode::Subscribe {
        secrets = CheckedSecrets::new(read_credentials(form, limits)?, &callback)?;
        options = read_options(form)?;
        params.lease_seconds = granted_lifetime(form.number("hub.lease_seconds")?, limits);
        if form.parsed("hub.renew")? == Some(Renew::Auto) {
            options.renewed_for = Some(params.lease_seconds.try_into().unwrap_or(u32::MAX));
        }
        params.since = form.parsed("hub.since")?;
        params.history = form.parsed("hub.history")?;
        if params.since.is_some() && params.history.is_some() {
            return Err(two_starts());
        }
    } else if let Ok(credentials) = read_credentials(form, limits) {
        // They are only for the challenge, so one that is wrong does not stop an unsubscribe.
        secrets = CheckedSecrets::new(credentials, &callback).unwrap_or_default();
    }
    Ok(Request {
        mode,
        terms: terms::build(topic, callback, secrets, options),
        params,
    })
}

/// `None` unless even the colon after the scheme is escaped, as it is in no URL.
fn unescape_whole_url(text: &str) -> Option<String> {
    let lower_case = text.to_ascii_lowercase();
    if !lower_case.starts_with("http%3a") && !lower_case.starts_with("https%3a") {
        return None;
    }
    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned())
}

pub fn two_starts() -> BadRequest {
    invalid("hub.history", "and hub.since must not both be given")
}

/// How many seconds a subscription lasts, for what its request asked.
pub fn granted_lifetime(asked_seconds: Option<u64>, limits: &Limits) -> u64 {
    asked_seconds
        .unwrap_or(limits.default_lease_seconds)
        .clamp(limits.min_lease_seconds, limits.max_lease_seconds)
}

/// Whether the form is a publisher's `hub.mode=publish`, and not a subscriber's request.
pub fn is_ping(form: &Form) -> Result<bool, BadRequest> {
    let mode = form.text("hub.mode")?.unwrap_or_default();
    Ok(mode.trim().eq_ignore_ascii_case("publish"))
}

/// The topics of a ping. Publishers name them by either parameter, and some name several.
pub fn pinged_topics(form: &Form, settings: &Settings) -> Result<Vec<TopicKey>, BadRequest> {
    let mut topics = Vec::new();
    for name in ["hub.url", "hub.url[]", "hub.topic"] {
        for url in form.all(name) {
            let url = String::from_utf8_lossy(url);
            let topic =
                served_topic(url.trim(), settings).map_err(|problem| invalid(name, problem))?;
            let publisher = settings.publishers.of(&topic);
            if publisher.is_none_or(|publisher| publisher.kind != PublisherKind::Ping) {
                let problem = "is not a topic of a publisher of the kind ping";
                return Err(invalid(name, problem));
            }
            topics.push(topic);
        }
    }
    if topics.is_empty() {
        return Err(invalid("hub.url", "or hub.topic is required"));
    }
    Ok(topics)
}

fn read_mode(form: &Form) -> Result<Mode, BadRequest> {
    match form.required("hub.mode", usize::MAX)?.parse() {
        Ok(mode @ (Mode::Subscribe | Mode::Unsubscribe)) => Ok(mode),
        Ok(Mode::Denied) | Err(_) => Err(invalid(
            "hub.mode",
            "must be subscribe, unsubscribe or publish",
        )),
    }
}

pub fn read_options(form: &Form) -> Result<Options, BadRequest> {
    let accepts = form.text("hub.accepts")?;
    if let Some(text) = accepts
        && let Err(problem) = service::parse(text)
    {
        return Err(invalid("hub.accepts", format!("is not valid: {problem}")));
    }
    Ok(Options {
        accepts: accepts.map(Into::into),
        signature_algorithm: form.parsed("hub.signature_algorithm")?,
        max_in_flight: read_count(form, "hub.max_in_flight")?,
        batch_size: read_count(form, "hub.batch_size")?,
        min_interval_millis: read_min_interval(form)?,
        format: form.parsed("hub.format")?,
        changes: form.parsed("hub.changes")?.unwrap_or_default(),
        ..Options::default()
    })
}

fn read_min_interval(form: &Form) -> Result<Option<u32>, BadRequest> {
    const NAME: &str = "hub.min_interval";
    let Some(text) = form.text(NAME)? else {
        return Ok(None);
    };
    let interval = parse_duration(text.trim())
        .map_err(|problem| invalid(NAME, format!("is not valid: {problem}")))?;
    if interval > LONGEST_MIN_INTERVAL {
        return Err(invalid(NAME, "must be at most 1d"));
    }
    Ok(Some(interval.as_millis() as u32))
}

fn read_count(form: &Form, name: &str) -> Result<Option<usize>, BadRequest> {
    match form.number(name)? {
        None => Ok(None),
        Some(0) => Err(invalid(name, "must be at least 1")),
        Some(count) => Ok(Some(count.min(MAX_COUNT) as usize)),
    }
}
