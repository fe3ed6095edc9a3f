//! Answers "why am I not getting events?" in a sentence. Subscribers read it too, so it names
//! nothing internal.

use std::time::Duration;

use crate::model::state::Standing;
use crate::service::count::EventCount;
use crate::source::reconcile::ServedBy;
use crate::source::reconcile::coverage::Coverage;

/// The state of whatever brings a topic's events.
#[derive(Clone, Copy)]
pub enum SourceState {
    Hosted,
    Connected,
    Disconnected,
    /// No publisher in the settings has the topic.
    Unconfigured,
}

pub struct Facts<'a> {
    pub state: Standing,
    pub source: SourceState,
    pub coverage: &'a Coverage,
    /// Events that are waiting.
    pub lag: EventCount,
    pub last_error: Option<&'a str>,
    pub min_interval: Duration,
    /// Whether its row cannot be read.
    pub is_parked: bool,
    pub is_paused_by_owner: bool,
    pub is_declared: bool,
    pub has_had_delivery: bool,
}

pub fn diagnose(facts: &Facts<'_>) -> String {
    let error = facts.last_error.unwrap_or("deliveries failed");
    let waiting = waiting(facts.lag);
    match facts.state {
        Standing::Expired => format!(
            "The lease has ended, so nothing is sent. {waiting}; subscribe again to resume."
        ),
        Standing::Paused if facts.is_paused_by_owner => {
            format!("Its owner has paused it. {waiting}.")
        }
        Standing::Paused => format!("The hub's operator has paused it. {waiting}."),
        Standing::Disabled => {
            let remedy = if facts.is_declared {
                "apply its directory again"
            } else {
                "subscribe again"
            };
            if facts.is_parked {
                return format!(
                    "The hub cannot read what it stored of this subscription, so nothing is sent. \
                     {waiting}; {remedy} to resume."
                );
            }
            format!(
                "The hub has stopped retrying: {error}. {waiting}; mend the callback and {remedy} \
                 to resume."
            )
        }
        Standing::Inactive => {
            format!("Deliveries are failing and being retried: {error}. {waiting}.")
        }
        Standing::Active | Standing::Updated => diagnose_source(facts),
    }
}

/// For a subscription with nothing wrong at its own end.
fn diagnose_source(facts: &Facts<'_>) -> String {
    let coverage = facts.coverage;
    if let Some(obstacle) = &coverage.obstacle {
        return format!("The feed may be behind, since {obstacle}. The hub keeps trying.");
    }
    let is_polled = coverage.served_by == Some(ServedBy::Polling);
    if let Some(reason) = coverage.limitation.as_ref().filter(|_| is_polled) {
        return format!(
            "The hub polls the publisher for this topic, which fails, so no new events arrive: \
             {reason}. It keeps trying."
        );
    }
    let is_repaired = coverage.checked_through.is_some() && coverage.limitation.is_none();
    let sentence = match facts.source {
        SourceState::Unconfigured => {
            "The hub is no longer set up for this topic's publisher, so no new events arrive."
        }
        SourceState::Disconnected if is_repaired && !is_polled => {
            "The hub has no connection to the publisher's broker, so events come later than usual, \
             from the publisher's API. It keeps trying."
        }
        SourceState::Disconnected if !is_polled => {
            "The hub has no connection to the publisher's broker, so no new events arrive. It \
             keeps trying."
        }
        _ if facts.lag.events > 0 && !facts.min_interval.is_zero() => {
            let interval = humantime::format_duration(facts.min_interval);
            let waiting = waiting(facts.lag);
            return format!("It asked for at most one POST in {interval}. {waiting}.");
        }
        _ if facts.lag.events > 0 => {
            return format!("Events are being delivered. {}.", waiting(facts.lag));
        }
        _ if facts.has_had_delivery => "Every event so far has been delivered.",
        SourceState::Hosted => "Nothing has been published for it yet.",
        SourceState::Connected | SourceState::Disconnected => {
            "All is well at the hub, but the publisher has sent nothing for it yet."
        }
    };
    sentence.to_owned()
}

fn waiting(lag: EventCount) -> String {
    match lag.events {
        events if lag.is_capped => format!("At least {events} events are waiting"),
        0 => "No events are waiting".to_owned(),
        1 => "1 event is waiting".to_owned(),
        _ => format!("{lag} events are waiting"),
    }
}
