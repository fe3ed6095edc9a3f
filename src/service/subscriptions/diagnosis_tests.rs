//! No mix of facts makes the diagnosis claim more than they show.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::audience::Audience;
use super::diagnosis::{Health, diagnose};
use super::facts::{Facts, SourceState};
use crate::model::event::{Gap, Missed, Position};
use crate::model::state::{RetryFor, Standing};
use crate::model::subscription::FailedAttempt;
use crate::model::time::Timestamp;
use crate::publisher::follow::coverage::Coverage;
use crate::sensorthings::follow::ServedBy;
use crate::service::count::EventCount;

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const HOUR: Duration = Duration::from_secs(3600);

fn ago(seconds: u64) -> Timestamp {
    NOW.minus(Duration::from_secs(seconds))
}

fn fine() -> Facts {
    Facts {
        now: NOW,
        state: Standing::Active,
        created_at: ago(86_400),
        expires_at: Some(NOW.plus(2 * HOUR)),
        is_parked: false,
        is_paused: false,
        is_paused_by_owner: false,
        revived_at: ago(86_400),
        is_declared: false,
        is_pull: false,
        is_renewed_by_hub: false,
        is_renewal_overdue: false,
        is_filtered: false,
        min_interval: Duration::ZERO,
        lag: EventCount::default(),
        oldest_waiting_at: None,
        last_delivery_at: Some(ago(1)),
        last_failure: None,
        failing_since: None,
        history: None,
        obstacle: None,
        shortfall: None,
        set_aside: 0,
        retry_risk: None,
        gap: None,
        replay_through: Position::START,
        rejoins_after: Position::START,
        lost_at: None,
        has_made_up: false,
        missed_at: None,
        rejected_at: None,
        retracted_at: None,
        acknowledged_at: ago(1000),
        source: SourceState::Connected,
        coverage: Coverage {
            served_by: Some(ServedBy::Mqtt),
            checked_through: Some(ago(5)),
            ..Coverage::default()
        },
        is_being_repaired: false,
        checked_within: Duration::from_secs(120),
        retry_for: RetryFor::Duration(HOUR),
        expiry_grace: 24 * HOUR,
        callback_timeout: Duration::from_secs(30),
    }
}

fn wait(facts: &mut Facts, since: Option<Timestamp>) {
    facts.lag.events = 3;
    facts.oldest_waiting_at = since;
}

type Change = fn(&mut Facts);

/// None of these makes anything better or worse.
const HARMLESS: &[Change] = &[
    |it| it.state = Standing::Updated,
    |it| it.is_declared = true,
    |it| it.is_renewed_by_hub = true,
    |it| it.is_filtered = true,
    |it| it.expires_at = None,
    |it| it.last_delivery_at = None,
    |it| it.retry_for = RetryFor::UntilExpiry,
    |it| it.coverage.served_by = Some(ServedBy::Polling),
    |it| wait(it, Some(ago(1))),
    |it| it.lost_at = Some(ago(2000)),
    |it| it.rejected_at = Some(ago(2000)),
];

/// Each with the health that it allows at best, and a word that the diagnosis must then have. Those of
/// one group exclude one another.
const TROUBLES: &[&[(Change, Health, &str)]] = &[
    &[
        (
            |it| it.state = Standing::Inactive,
            Health::Failing,
            "being retried",
        ),
        (
            |it| it.state = Standing::Disabled,
            Health::Failing,
            "resume",
        ),
        (
            |it| it.state = Standing::Expired,
            Health::Failing,
            "nothing is sent",
        ),
        (|it| it.state = Standing::Paused, Health::Warning, "paused"),
        (
            |it| wait(it, Some(ago(100))),
            Health::Warning,
            "3 events are waiting",
        ),
        (|it| wait(it, None), Health::Unchecked, "how long"),
        (
            |it| {
                wait(it, Some(ago(10)));
                it.last_delivery_at = Some(ago(10));
            },
            Health::Failing,
            "hanging",
        ),
    ],
    &[(|it| it.set_aside = 2, Health::Warning, "set aside")],
    &[
        (
            |it| {
                it.gap = Gap::between(Position(1), Position(5)).map(|positions| Missed {
                    positions,
                    from: ago(9),
                    until: ago(8),
                })
            },
            Health::Warning,
            "2-5",
        ),
        (
            |it| it.lost_at = Some(ago(900)),
            Health::Warning,
            "lost undelivered",
        ),
        (
            |it| it.missed_at = Some(ago(900)),
            Health::Warning,
            "may not have reached",
        ),
    ],
    &[(
        |it| it.rejected_at = Some(ago(900)),
        Health::Warning,
        "has rejected",
    )],
    &[
        (
            |it| it.source = SourceState::Disconnected,
            Health::Warning,
            "keeps trying",
        ),
        (
            |it| it.source = SourceState::Unconfigured,
            Health::Failing,
            "no new events",
        ),
        (
            |it| it.coverage.obstacle = Some("it is slow".to_owned()),
            Health::Warning,
            "it is slow",
        ),
    ],
    &[
        (
            |it| it.coverage.limitation = Some("no ids".to_owned()),
            Health::Unchecked,
            "no ids",
        ),
        (
            |it| it.coverage.checked_through = None,
            Health::Unchecked,
            "not yet checked",
        ),
        (
            |it| it.coverage.checked_through = Some(ago(121)),
            Health::Warning,
            "only through",
        ),
        (
            |it| it.is_being_repaired = true,
            Health::Warning,
            "is fetching",
        ),
    ],
];

#[test]
fn it_is_fine_only_while_nothing_is_late_lost_refused_or_unchecked() {
    let mut random = StdRng::seed_from_u64(16);
    let mut fine_cases = 0;
    for _ in 0..20_000 {
        let mut facts = fine();
        for change in HARMLESS.iter().filter(|_| random.random_bool(0.3)) {
            change(&mut facts);
        }
        let mut troubles: Vec<&(Change, Health, &str)> = Vec::new();
        for group in TROUBLES {
            if random.random_bool(0.25) {
                troubles.extend(group.choose(&mut random));
            }
        }
        for (change, ..) in &troubles {
            change(&mut facts);
        }

        facts.is_paused = facts.state == Standing::Paused;
        let audiences = [
            Audience::Subscriber,
            Audience::Owner,
            Audience::Operator,
            Audience::Onlooker,
        ];
        let audience = *audiences.choose(&mut random).unwrap();
        let diagnosis = diagnose(&facts, audience);
        let text = &diagnosis.text;
        for action in ["kip the", "or discard", "ark this as seen"] {
            assert!(
                audience.may_act() || !text.contains(action),
                "{audience:?}: {text}"
            );
        }
        assert!(
            audience == Audience::Operator || !text.contains("Resume it"),
            "{audience:?}: {text}"
        );
        assert_eq!(
            diagnosis.health == Health::Fine,
            troubles.is_empty(),
            "{text}\n{facts:?}"
        );
        fine_cases += usize::from(troubles.is_empty());
        for (_, at_best, word) in &troubles {
            assert!(diagnosis.health >= *at_best, "{text}\n{facts:?}");
            assert!(text.contains(word), "{word:?} is not in {text}\n{facts:?}");
        }
        let has_all =
            facts.lag.events == 0 && facts.lost_at.is_none() && facts.rejected_at.is_none();
        let claims_all = text.contains("Every event") || text.contains("has sent nothing");
        assert!(
            !claims_all || (has_all && !diagnosis.health.needs_attention()),
            "{text}\n{facts:?}"
        );
    }
    assert!(fine_cases > 1000);
}

#[test]
fn a_failing_one_says_when_it_failed_when_it_is_tried_and_when_it_is_given_up() {
    let facts = Facts {
        state: Standing::Inactive,
        failing_since: Some(ago(600)),
        last_failure: Some(FailedAttempt {
            at: ago(10),
            position: Position(1),
            error: "the callback answered 500".to_owned(),
            retry_after: None,
            next_attempt_at: Some(NOW.plus(Duration::from_secs(50))),
        }),
        ..fine()
    };
    let diagnosis = diagnose(&facts, Audience::Owner);
    assert_eq!(diagnosis.gives_up_at, Some(ago(600).plus(HOUR)));
    for part in [
        "at 2027-01-15 07:59:50 UTC, the callback answered 500",
        "next try is at 2027-01-15 08:00:50 UTC",
        "gives up at 2027-01-15 08:50:00 UTC",
    ] {
        assert!(diagnosis.text.contains(part), "{}", diagnosis.text);
    }
}

#[test]
fn one_that_has_just_been_resumed_is_not_said_to_hang() {
    let mut facts = Facts {
        last_delivery_at: Some(ago(30)),
        revived_at: ago(1),
        ..fine()
    };
    wait(&mut facts, Some(ago(30)));
    assert_eq!(diagnose(&facts, Audience::Operator).health, Health::Fine);
    facts.revived_at = ago(10);
    assert_eq!(diagnose(&facts, Audience::Operator).health, Health::Failing);
}
