//! The machine once a subscription has expired.
//!
//! One that has nothing to lose is removed after a few seconds. Otherwise its cursor is kept for a
//! grace period, since the outage that made its events wait may be what kept it from renewing.

use std::time::Duration;

use super::protocol::{Now, Removal, Step, StoreStep, Turn, Wait};
use super::{LogState, Machine, Noticed, Phase};
use crate::model::incident::IncidentKind;
use crate::store::progress::Unfinished;

/// An expiry that the worker sees only this long afterwards came while the hub took no renewals.
const NOTICED_LATE: Duration = Duration::from_secs(2);
/// Some subscribers send their renewal in the very second that the lease ends.
const LATE_RENEWAL: Duration = Duration::from_secs(3);

impl Machine {
    pub(super) fn next_while_expired(&mut self, log: LogState, now: Now) -> Step {
        match self.phase {
            Phase::InGrace if !self.grace_left(now).is_zero() => {
                self.backlog.keep_only(0);
                return Step::Wait(Wait::at_most(self.grace_left(now)));
            }
            // A store that is away takes no renewals either, so that time counts as well.
            Phase::Expiring(_) if log != LogState::Unavailable => {}
            _ if self.expired_for(now) > NOTICED_LATE => {
                self.phase = Phase::Expiring(Noticed::Late)
            }
            _ => self.phase = Phase::Expiring(Noticed::OnTime),
        }
        if !self.is_in_history() && self.backlog.is_empty() && log != LogState::Exhausted {
            return self.read(log, now);
        }
        self.ask_store(StoreStep::FindUnfinished.into(), log, now)
    }

    pub(super) fn expire(&mut self, unfinished: Unfinished, turn: &mut Turn) -> Option<Step> {
        let oldest_received_at = self.backlog.get(0).map(|event| event.received_at);
        // What comes after the lease is owed only to one that has not chosen to let it end.
        let is_kept = self.subscription.terms.options.is_kept_by_hub();
        let is_owed = |at| is_kept || Some(at) <= self.subscription.expires_at;
        let has_undelivered = self.is_in_history() || oldest_received_at.is_some_and(is_owed);
        let deserves_grace = has_undelivered
            || unfinished.has_pending_renewal
            || unfinished.has_set_aside
            || matches!(self.phase, Phase::Expiring(Noticed::Late));
        if deserves_grace && !self.grace_left(turn.now).is_zero() {
            self.phase = Phase::InGrace;
            turn.record(
                IncidentKind::History,
                "the lease ended; undelivered events are kept in case it is renewed",
            );
            return None;
        }

        let wait_for = LATE_RENEWAL.min(self.rules.expiry_grace);
        let left = wait_for.saturating_sub(self.expired_for(turn.now));
        if !left.is_zero() {
            return Some(Step::Wait(Wait::at_most(left)));
        }

        let mut lost = Vec::new();
        if self.is_in_history() {
            lost.push("the rest of its history".to_owned());
        }
        if has_undelivered {
            let cursor = self.backlog.cursor().max(self.subscription.progress.cursor);
            lost.push(format!("its events after position {cursor}"));
        }
        if unfinished.has_set_aside {
            lost.push("its set-aside events".to_owned());
        }
        let mut loss = None;
        if !lost.is_empty() {
            let lost = lost.join(" and ");
            loss = Some(format!(
                "the subscription was not renewed, and {lost} were never delivered"
            ));
        }
        Some(self.remove(Removal::Expired { loss }))
    }

    fn expired_for(&self, now: Now) -> Duration {
        let expires_at = self.subscription.expires_at;
        expires_at.map_or(Duration::ZERO, |expires_at| now.wall.since(expires_at))
    }

    fn grace_left(&self, now: Now) -> Duration {
        let grace = self.rules.expiry_grace;
        grace.saturating_sub(self.expired_for(now))
    }
}
