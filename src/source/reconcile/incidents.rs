//! Tells the operator what the broker has missed, and what the reconciler cannot do.
//!
//! A `missed` incident opens with an absence from the broker, or with the first repair. It counts
//! the repairs, and closes once every topic has been checked past the last of them.

use super::context::Context;
use super::group::Group;
use super::progress::Problem;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::retry_transient;

/// A problem is recorded for this many of its topics one by one.
const TOPICS_LISTED: usize = 100;

pub struct Incidents<'i> {
    context: &'i Context,
    /// The publisher's root, which its incidents are filed under.
    root: TopicKey,
    /// Since when an incident may be open.
    unsettled_since: Option<Timestamp>,
    resumed_at: Timestamp,
}

pub fn possible_gap(topic: &TopicKey, since: Timestamp, reason: &str) -> Incident {
    let now = Timestamp::now();
    let detail =
        format!("possible gap from {since} to {now}, which backfill cannot repair: {reason}");
    Incident::new(IncidentKind::Missed, topic, &detail)
}

impl<'i> Incidents<'i> {
    /// The lease's last holder may have left one open.
    pub fn new(context: &'i Context) -> Self {
        let now = Timestamp::now();
        Self {
            context,
            root: context.publisher().root.join(""),
            unsettled_since: Some(now),
            resumed_at: Timestamp(0),
        }
    }

    pub fn note_resumed(&mut self, at: Timestamp) {
        self.resumed_at = at;
        self.unsettled_since = self.unsettled_since.max(Some(at));
    }

    pub async fn update(&mut self) {
        self.report_problems();
        // Before the count is taken, so that it has every repair that led up to this.
        let settled = self.unsettled_since.filter(|at| self.is_checked_past(*at));
        let untold = self.context.repairs.take_untold();
        let journal = &self.context.core.journal;
        let store = self.context.core.store.incidents();

        if let Some(since) = untold.silent_since {
            let detail = format!(
                "the broker is connected but has been silent since {since}, while the publisher's \
                 API has new Observations; the hub fetches them from there"
            );
            journal.record(Incident::new(IncidentKind::Missed, &self.root, &detail));
        }
        if untold.events > 0 {
            let count = || store.count_repaired(&self.root, untold.events);
            if !retry_transient("counting repairs", count).await {
                let detail = "the broker has missed events, which the hub reads from the API";
                let incident = Incident::new(IncidentKind::Missed, &self.root, detail);
                journal.record(incident.open(untold.events));
            }
            self.unsettled_since = Some(Timestamp::now());
        } else if let Some(at) = settled {
            retry_transient("closing incidents", || store.close(&self.root, at)).await;
            self.unsettled_since = None;
        }
    }

    /// A group that fails for good has an incident of its own, and does not keep this one open.
    fn is_checked_past(&self, time: Timestamp) -> bool {
        let state = self.context.state.lock();
        state.groups.values().all(|group| {
            let own = group.state.lock();
            if own.members.is_empty() || own.problem().is_some_and(|it| it.is_permanent) {
                return true;
            }
            let checked_through = state
                .progress
                .checked_through(&group.query, &own.progress());
            checked_through >= Some(time) && own.caught_up_at >= Some(self.resumed_at)
        })
    }

    fn report_problems(&self) {
        let state = self.context.state.lock();
        let mut room = TOPICS_LISTED;
        for group in state.groups.values() {
            let frontier = state.progress.frontier_of(&group.query);
            let of_frontier = frontier.and_then(|frontier| frontier.problem.as_ref());
            self.report_problem(group, of_frontier, &mut room);
        }
    }

    /// One that passes counts once it has lasted as long as a request would wait for the publisher.
    fn report_problem(&self, group: &Group, of_frontier: Option<&Problem>, room: &mut usize) {
        let core = &self.context.core;
        let mut state = group.state.lock();
        let Some(problem) = state.problem().or(of_frontier).cloned() else {
            state.reported = None;
            return;
        };
        let has_lasted = Timestamp::now().since(problem.since) >= core.settings.limits.verify_for;
        if !(problem.is_permanent || has_lasted) || state.reported.as_ref() == Some(&problem.reason)
        {
            return;
        }
        for member in state.members.iter().take(*room) {
            let Problem { since, reason, .. } = &problem;
            let detail = format!(
                "possible gap from {since} on, which backfill cannot repair for now: {reason}"
            );
            let incident = Incident::new(IncidentKind::Missed, &member.topic, &detail);
            core.journal.record(incident);
            *room -= 1;
        }
        state.reported = Some(problem.reason);
    }
}
