//! Answers "is all well, and if not, what now?" from everything that is known of a subscription.
//!
//! This one pure function speaks for the status page, the console, the API and the command line. Each
//! rule looks at its own facts and adds a finding, whatever the others have found, so that no trouble
//! can hide another. Only without any is a subscription fine. Subscribers read the sentences too, so
//! they name nothing internal. Advice names only what its audience can do.

use std::time::Duration;

use humantime::format_duration;

use super::audience::Audience;
use super::facts::{Facts, SourceState};
use super::retry::RetryRisk;
use crate::model::event::Missed;
use crate::model::state::{RetryFor, Standing};
use crate::model::time::Timestamp;
use crate::model::word::word_enum;
use crate::sensorthings::follow::ServedBy;
use crate::service::count::EventCount;

/// With an event waiting and nothing accepted for this long, the callback may be hanging.
pub const STUCK_AFTER: Duration = Duration::from_secs(5);
/// An event that has waited this long is late, even if others are being delivered.
pub const LATE_AFTER: Duration = Duration::from_secs(60);

word_enum! {
    /// From best to worst.
    Health {
        Fine = "fine",
        /// Nothing is known to be wrong, but the hub cannot show that it has every event.
        Unchecked = "unchecked",
        /// Events are late, lost or refused.
        Warning = "warning",
        /// Events are not getting through.
        Failing = "failing",
    }
}

word_enum! {
    /// Something that is not fine.
    Concern {
        Expired = "expired",
        Disabled = "disabled",
        Retrying = "retrying",
        Stuck = "stuck",
        /// The publisher's events are not reaching the hub.
        NoSource = "no_source",
        Paused = "paused",
        Late = "late",
        SetAside = "set_aside",
        Lost = "lost",
        Rejected = "rejected",
        /// It may have been sent an event that the publisher never stored.
        Retracted = "retracted",
        /// Entities have vanished at the publisher, and the hub does not take them for deleted.
        DeletesHeld = "deletes_held",
        /// A feed's rule cannot judge the latest values of some Datastreams.
        Unjudged = "unjudged",
        /// The publisher may have events that the hub has yet to fetch.
        Incomplete = "incomplete",
        Unchecked = "unchecked",
    }
}

impl Concern {
    pub fn health(self) -> Health {
        match self {
            Self::Expired | Self::Disabled | Self::Retrying | Self::Stuck | Self::NoSource => {
                Health::Failing
            }
            Self::Paused
            | Self::Late
            | Self::SetAside
            | Self::Lost
            | Self::Rejected
            | Self::Retracted
            | Self::DeletesHeld
            | Self::Unjudged
            | Self::Incomplete => Health::Warning,
            Self::Unchecked => Health::Unchecked,
        }
    }
}

impl Health {
    pub fn needs_attention(self) -> bool {
        self >= Self::Warning
    }
}

pub struct Diagnosis {
    pub health: Health,
    /// The worst first.
    pub concerns: Vec<Concern>,
    pub text: String,
    pub next_attempt_at: Option<Timestamp>,
    /// When the hub stops retrying, or stops keeping the events that are waiting.
    pub gives_up_at: Option<Timestamp>,
}

type Finding = Option<(Concern, String)>;

pub fn diagnose(facts: &Facts, audience: Audience) -> Diagnosis {
    let rules = [
        of_state,
        of_renewal,
        of_pace,
        of_source,
        of_set_aside,
        of_losses,
        of_rejections,
        of_retractions,
        of_hold,
        of_doubts,
        of_checks,
    ];
    let mut findings: Vec<_> = rules
        .iter()
        .filter_map(|rule| rule(facts, audience))
        .collect();
    findings.sort_by_key(|(concern, _)| *concern);
    let (mut concerns, mut sentences): (Vec<_>, Vec<_>) = findings.into_iter().unzip();
    concerns.dedup();
    let health = concerns
        .first()
        .map_or(Health::Fine, |worst| worst.health());
    if !health.needs_attention() {
        sentences.insert(0, all_is_well(facts));
    }
    sentences.extend(facts.shortfall.clone());
    Diagnosis {
        health,
        concerns,
        text: sentences.join(" "),
        next_attempt_at: next_attempt_at(facts),
        gives_up_at: gives_up_at(facts),
    }
}

fn next_attempt_at(facts: &Facts) -> Option<Timestamp> {
    let is_tried = match facts.state {
        Standing::Inactive => true,
        Standing::Disabled => facts.is_kept_by_hub() && !facts.is_parked,
        _ => false,
    };
    facts
        .last_failure
        .as_ref()?
        .next_attempt_at
        .filter(|_| is_tried)
}

fn gives_up_at(facts: &Facts) -> Option<Timestamp> {
    let removed_at = facts.expires_at.map(|end| end.plus(facts.expiry_grace));
    match (facts.state, facts.retry_for, facts.failing_since) {
        _ if facts.is_pull => facts.expires_at,
        (Standing::Active | Standing::Updated, ..) => None,
        (Standing::Expired, ..) => removed_at,
        _ if facts.is_kept_by_hub() => None,
        (Standing::Inactive, RetryFor::Duration(limit), Some(since)) => {
            let disabled_at = since.plus(limit);
            Some(
                facts
                    .expires_at
                    .map_or(disabled_at, |end| end.min(disabled_at)),
            )
        }
        (Standing::Inactive, ..) => facts.expires_at,
        // Without anything to lose, it has no grace.
        _ if facts.lag.events + facts.set_aside == 0 && facts.history.is_none() => facts.expires_at,
        _ => removed_at,
    }
}

fn waiting_with_history(facts: &Facts) -> String {
    let Some(history) = &facts.history else {
        return waiting(facts.lag);
    };
    let (rows, sent) = (history.rows.describe(), history.mark.rows());
    let unfinished = format!("The hub has yet to finish sending {rows}, after {sent} Observations");
    match facts.lag.events {
        0 => unfinished,
        _ => format!("{unfinished}. {} behind that", waiting(facts.lag)),
    }
}

fn of_state(facts: &Facts, audience: Audience) -> Finding {
    let waiting = waiting_with_history(facts);
    let error = match &facts.last_failure {
        Some(failure) => format!("at {}, {}", failure.at.readable(), failure.error),
        None => "deliveries failed".to_owned(),
    };
    let remedy = match (facts.is_declared, audience.is_subscriber()) {
        (true, _) => "It resumes when its directory is applied again.",
        (false, true) => "Subscribe again to resume.",
        (false, false) => "It resumes when its subscriber subscribes again.",
    };
    let mend = match (audience, facts.can_skip()) {
        (Audience::Owner, true) => {
            " Mend the callback, or skip the first event if that is at fault."
        }
        (Audience::Owner | Audience::Subscriber, _) => " Mend the callback.",
        (Audience::Operator, true) => " Skip the first event if that is at fault.",
        (Audience::Operator | Audience::Onlooker, _) => "",
    };
    let end = gives_up_at(facts).map(Timestamp::readable);
    let by_then = end.as_ref().map_or(String::new(), |end| {
        format!(" Otherwise it is removed at {end}.")
    });
    Some(match facts.state {
        Standing::Active | Standing::Updated => return None,
        Standing::Expired if facts.is_renewed_by_hub => (
            Concern::Expired,
            format!(
                "The hub has not been able to renew it, so nothing is sent. {waiting}. The hub keeps \
                 trying, and resumes once the callback and the publisher answer.{by_then}"
            ),
        ),
        Standing::Expired => (
            Concern::Expired,
            format!("The lease has ended, so nothing is sent. {waiting}. {remedy}{by_then}"),
        ),
        Standing::Paused => {
            let who = if facts.is_paused_by_owner {
                "Its owner"
            } else {
                "The hub's operator"
            };
            let advice = match audience {
                _ if audience.may_resume(facts) => " Resume it before retention trims its events.",
                Audience::Owner | Audience::Subscriber => " Ask the operator to resume it.",
                Audience::Operator | Audience::Onlooker => "",
            };
            (
                Concern::Paused,
                format!("{who} has paused it. {waiting}.{advice}"),
            )
        }
        Standing::Disabled if facts.is_parked => (
            Concern::Disabled,
            format!(
                "The hub cannot read what it stored of this subscription, so nothing is sent. \
                 {waiting}. {remedy}{by_then}"
            ),
        ),
        Standing::Disabled if facts.is_kept_by_hub() => (
            Concern::Disabled,
            format!(
                "Deliveries have long been failing: {error}. {waiting}. The hub tries about once a \
                 minute, and resumes by itself.{mend}"
            ),
        ),
        Standing::Disabled => (
            Concern::Disabled,
            format!("The hub has stopped retrying: {error}. {waiting}.{mend} {remedy}{by_then}"),
        ),
        Standing::Inactive => {
            let next = match next_attempt_at(facts) {
                Some(at) if at > facts.now => format!("The next try is at {}", at.readable()),
                _ => "The hub is trying again now".to_owned(),
            };
            let end = end.map_or(String::new(), |end| format!(", and it gives up at {end}"));
            let text = format!(
                "Deliveries are failing and being retried: {error}. {waiting}. {next}{end}.{mend}"
            );
            (Concern::Retrying, text)
        }
    })
}

fn of_renewal(facts: &Facts, _: Audience) -> Finding {
    let end = facts
        .expires_at
        .filter(|end| facts.is_renewal_overdue && *end > facts.now)?;
    let text = format!(
        "The hub has not been able to renew it. If the callback declines the challenge until {}, it ends then.",
        end.readable()
    );
    Some((Concern::Late, text))
}

/// For one that should be getting its events.
fn of_pace(facts: &Facts, audience: Audience) -> Finding {
    if !matches!(facts.state, Standing::Active | Standing::Updated) {
        return None;
    }
    if let Some(error) = &facts.obstacle {
        let text = format!("Live events wait, and the hub keeps trying, since {error}.");
        return Some((Concern::NoSource, text));
    }
    // A pull is read when its subscriber sees fit.
    if facts.is_pull || (facts.lag.events == 0 && !facts.lag.is_capped) {
        return None;
    }
    let waiting = waiting(facts.lag);
    let Some(oldest) = facts.oldest_waiting_at else {
        let text = "The hub has not found out how long events have been waiting.".to_owned();
        return Some((Concern::Unchecked, text));
    };
    let waited = facts.now.since(oldest).saturating_sub(facts.min_interval);
    let last_progress = facts
        .last_delivery_at
        .unwrap_or(facts.created_at)
        .max(oldest)
        .max(facts.revived_at);
    let stuck_for = facts
        .now
        .since(last_progress)
        .saturating_sub(facts.min_interval);
    let since = oldest.readable();
    if stuck_for > STUCK_AFTER && facts.history.is_none() {
        let timeout = format_duration(facts.callback_timeout);
        let advice = for_subscriber(
            audience,
            " Have the callback answer before it does its work.",
        );
        let text = format!(
            "The callback has not accepted an event that has waited since {since}, and may be \
             hanging. {waiting}. The hub waits {timeout} for an answer, and then retries.{advice}"
        );
        return Some((Concern::Stuck, text));
    }
    let remedy = match facts.history {
        Some(_) => " They follow its history, which is being sent.",
        None => for_subscriber(
            audience,
            " If it does not catch up, raise hub.batch_size or hub.max_in_flight.",
        ),
    };
    let text = format!("It is behind. {waiting}, the oldest since {since}.{remedy}");
    (waited > LATE_AFTER).then_some((Concern::Late, text))
}

fn of_source(facts: &Facts, audience: Audience) -> Finding {
    let ask = for_subscriber(audience, " Ask its operator.");
    if facts.source == SourceState::Unstored {
        let text = "The hub cannot store events, so no new ones arrive. It keeps trying.";
        return Some((Concern::NoSource, format!("{text}{ask}")));
    }
    let coverage = &facts.coverage;
    if let Some(obstacle) = &coverage.obstacle {
        let text = format!("The feed may be behind, since {obstacle}. The hub keeps trying.");
        return Some((Concern::Incomplete, text));
    }
    let is_polled = coverage.served_by == Some(ServedBy::Polling);
    if let Some(reason) = coverage.limitation.as_ref().filter(|_| is_polled) {
        let text = format!(
            "The hub polls the publisher for this topic, which fails, so no new events arrive: \
             {reason}. It keeps trying."
        );
        return Some((Concern::NoSource, text));
    }
    let is_repaired = coverage.checked_through.is_some() && coverage.limitation.is_none();
    let (concern, text) = match facts.source {
        SourceState::Unconfigured => {
            let text =
                "The hub is no longer set up for this topic's publisher, so no new events arrive.";
            return Some((Concern::NoSource, format!("{text}{ask}")));
        }
        SourceState::Disconnected if is_repaired && !is_polled => (
            Concern::Incomplete,
            "The hub has no connection to the publisher's broker, so events come later than usual, \
             from the publisher's API. It keeps trying.",
        ),
        SourceState::Disconnected if !is_polled => (
            Concern::NoSource,
            "The hub has no connection to the publisher's broker, so no new events arrive. It \
             keeps trying.",
        ),
        SourceState::Disconnected => (
            Concern::Incomplete,
            "The hub's connection to the publisher is broken, so events may be late. It keeps trying.",
        ),
        SourceState::Hosted | SourceState::Connected | SourceState::Unstored => return None,
    };
    Some((concern, text.to_owned()))
}

fn of_set_aside(facts: &Facts, audience: Audience) -> Finding {
    let events = match facts.set_aside {
        0 => return None,
        1 => "1 event is".to_owned(),
        several => format!("{several} events are"),
    };
    if let Some(risk) = facts.retry_risk {
        let advice = match (audience, risk) {
            (Audience::Operator | Audience::Owner, RetryRisk::EndedAlarm) => {
                " Discard what is set aside, as the command line can."
            }
            _ => "",
        };
        let text = format!(
            "{events} set aside, and not delivered, and {}.{advice}",
            risk.describe()
        );
        return Some((Concern::SetAside, text));
    }
    let advice = match audience {
        Audience::Subscriber => " Mend the callback, and ask the hub's operator for a retry.",
        Audience::Owner => " Mend the callback, and retry.",
        Audience::Operator => " Retry once the callback is mended, or discard.",
        Audience::Onlooker => "",
    };
    let text = format!("{events} set aside, and not delivered.{advice}");
    Some((Concern::SetAside, text))
}

fn of_losses(facts: &Facts, audience: Audience) -> Finding {
    // A gap stays until a delivery tells of it, which on a quiet topic can be long after it is seen.
    let is_seen = |gap: &Missed| {
        let noted_at = facts.lost_at.map(|at| at.max(gap.until));
        noted_at.is_some_and(|at| at <= facts.acknowledged_at)
    };
    let loss = match (
        facts.gap.filter(|gap| !is_seen(gap)),
        facts.unseen(facts.lost_at),
        facts.unseen(facts.missed_at),
    ) {
        (Some(gap), ..)
            if gap.positions.last > facts.replay_through
                && gap.positions.last <= facts.rejoins_after =>
        {
            format!(
                "Older events were sent again, and the log no longer has those from {}, which may be later versions.",
                gap.period()
            )
        }
        (Some(gap), ..) => {
            let (positions, period) = (gap.positions, gap.period());
            let sent = if positions.last <= facts.replay_through {
                "its replay had sent them"
            } else {
                "they were delivered"
            };
            format!(
                "Events among positions {positions} were lost before {sent}. They are from {period}."
            )
        }
        (None, Some(at), _) => format!(
            "Events were trimmed, discarded or lost undelivered, last at {}.",
            at.readable()
        ),
        (None, None, Some(at)) => format!(
            "Events may not have reached the hub before {}.",
            at.readable()
        ),
        (None, None, None) => return None,
    };
    let has_publisher = facts.source != SourceState::Hosted;
    let advice = match audience {
        Audience::Subscriber if has_publisher => " Get them from the publisher.",
        Audience::Owner if has_publisher => {
            " Get them from the publisher, and then mark this as seen."
        }
        Audience::Owner => " Mark this as seen once you have dealt with it.",
        Audience::Operator => " Mark this as seen once its subscriber knows.",
        Audience::Subscriber | Audience::Onlooker => "",
    };
    let text = format!("{loss}{advice}");
    Some((Concern::Lost, text))
}

fn of_rejections(facts: &Facts, audience: Audience) -> Finding {
    let at = facts.unseen(facts.rejected_at)?.readable();
    let which = where_they_are_listed(audience);
    let text = format!(
        "The hub has rejected events of this topic, last at {at}: they were not JSON, too large, \
         against its schema or refused by the hub's database. {which}"
    );
    Some((Concern::Rejected, text))
}

fn of_retractions(facts: &Facts, audience: Audience) -> Finding {
    let at = facts.unseen(facts.retracted_at)?.readable();
    let which = where_they_are_listed(audience);
    let text = format!(
        "The hub has retracted events of this topic that the publisher does not have, last at {at}. \
         {which} With hub.changes=create,update,delete it would be sent each correction."
    );
    Some((Concern::Retracted, text))
}

fn of_hold(facts: &Facts, _: Audience) -> Finding {
    let hold = facts.coverage.hold?;
    let text = format!(
        "No deletes are sent, since {hold}. They follow if the hub's operator accepts the loss."
    );
    Some((Concern::DeletesHeld, text))
}

fn of_doubts(facts: &Facts, _: Audience) -> Finding {
    let streams = &facts.coverage.unjudged.as_ref()?.datastreams;
    let (stream, doubt) = streams.first_key_value()?;
    let others = match streams.len() - 1 {
        0 => String::new(),
        more => format!(" Nor can it judge those of at least {more} more."),
    };
    let text = format!(
        "The feed cannot judge the latest value of {stream}, since {}.{others}",
        doubt.describe()
    );
    Some((Concern::Unjudged, text))
}

/// Whether the hub has all that the publisher stored. Nothing stands behind a hosted or pinged topic.
fn of_checks(facts: &Facts, _: Audience) -> Finding {
    let coverage = &facts.coverage;
    coverage.served_by?;
    if let Some(reason) = &coverage.limitation {
        let (concern, ending) = if coverage.is_held_up {
            (Concern::Incomplete, " It keeps trying.")
        } else {
            (Concern::Unchecked, "")
        };
        return Some((
            concern,
            format!("The hub cannot check for events that the broker missed: {reason}.{ending}"),
        ));
    }
    let Some(checked_through) = coverage.checked_through else {
        let text = "The hub has not yet checked for events that the broker missed.";
        return Some((Concern::Unchecked, text.to_owned()));
    };
    let through = checked_through.readable();
    if facts.is_being_repaired {
        let text = format!(
            "The broker has missed events, which the hub is fetching from the publisher. It has \
             all that were stored by {through}."
        );
        return Some((Concern::Incomplete, text));
    }
    let text = format!(
        "The hub has checked the publisher only through {through}, and is working on the rest."
    );
    (facts.now.since(checked_through) > facts.checked_within).then_some((Concern::Incomplete, text))
}

fn for_subscriber(audience: Audience, advice: &'static str) -> &'static str {
    if audience.is_subscriber() { advice } else { "" }
}

fn where_they_are_listed(audience: Audience) -> &'static str {
    if audience.is_subscriber() {
        "Its operator can see which."
    } else {
        "The incidents say which."
    }
}

fn all_is_well(facts: &Facts) -> String {
    let waiting = waiting(facts.lag);
    if facts.is_pull && (facts.history.is_some() || facts.lag.events > 0 || facts.lag.is_capped) {
        let first = facts
            .history
            .as_ref()
            .map(|it| format!(", after {}", it.rows.describe()));
        return format!("{waiting} for its next read{}.", first.unwrap_or_default());
    }
    if let Some(history) = &facts.history {
        return format!(
            "The hub is sending {}, and live events follow.",
            history.rows.describe()
        );
    }
    if facts.lag.events > 0 || facts.lag.is_capped {
        if facts.min_interval.is_zero() {
            return format!("Events are being delivered. {waiting}.");
        }
        let interval = format_duration(facts.min_interval);
        return format!("It asked for at most one POST in {interval}. {waiting}.");
    }
    if let Some(at) = facts.lost_at.max(facts.missed_at).max(facts.rejected_at) {
        let at = at.readable();
        return format!(
            "No events are waiting. Some were lost or rejected, last at {at}, which has been marked as seen."
        );
    }
    if facts.has_made_up {
        return "No events are waiting. Some were lost, and a resync has since sent its history again."
            .to_owned();
    }
    let is_checked = facts.coverage.limitation.is_none();
    match (
        facts.last_delivery_at,
        facts.coverage.checked_through.filter(|_| is_checked),
    ) {
        (Some(_), Some(through)) => {
            format!(
                "Every event that the publisher had stored by {} has been delivered.",
                through.readable()
            )
        }
        (Some(_), None) => "Every event that reached the hub has been delivered.".to_owned(),
        (None, _) if facts.is_filtered => "No event has passed its filter yet.".to_owned(),
        (None, _) if facts.source == SourceState::Hosted => {
            "Nothing has been published for it yet.".to_owned()
        }
        (None, _) => "The publisher has sent nothing for it yet.".to_owned(),
    }
}

fn waiting(lag: EventCount) -> String {
    match lag.events {
        0 if lag.is_capped => "Events may be waiting".to_owned(),
        events if lag.is_capped => format!("At least {events} events are waiting"),
        0 => "No events are waiting".to_owned(),
        1 => "1 event is waiting".to_owned(),
        _ => format!("{lag} events are waiting"),
    }
}
