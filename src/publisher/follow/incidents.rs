//! Tells the operator what the broker has missed, and what the follower cannot do.
//!
//! A `missed` incident opens with an absence from the broker, or with the first repair. It counts
//! the repairs, and closes once every topic has been checked past the absence and its own last repair.

use std::collections::HashMap;
use std::time::Duration;

use super::shared::Shared;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::sensorthings::EntityId;
use crate::model::sent::QueryId;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::sensorthings::follow::{Hold, RequestProblem, ViewStatus};
use crate::store::{self, retry_transient};
use crate::telemetry::warn_store_failed;

/// Problems are recorded for this many topics one by one.
const TOPICS_LISTED: usize = 100;
const LOOK_AT_HELD_UP_EVERY: Duration = Duration::from_secs(3);

pub struct Incidents<'i> {
    shared: &'i Shared,
    /// The publisher's root, which its incidents are filed under.
    root: TopicKey,
    /// Since when an incident may be open.
    unsettled_since: Option<Timestamp>,
    /// Or when this node began to follow.
    resumed_at: Timestamp,
    repaired_at: HashMap<QueryId, Timestamp>,
    uncounted_repairs: usize,
    /// The last message before the silence that has had its incident.
    reported_silence: Option<Timestamp>,
    /// What the next incident is to say of that.
    silence: Option<String>,
    reported_problems: HashMap<QueryId, String>,
    /// `None` while no incident says that a topic's backfill is held up.
    look_at_held_up: Option<Timestamp>,
}

pub fn possible_gap(topic: &TopicKey, since: Timestamp, reason: &str) -> Incident {
    let now = Timestamp::now();
    let detail =
        format!("possible gap from {since} to {now}, which backfill cannot repair: {reason}");
    Incident::new(IncidentKind::Missed, topic, &detail)
}

pub fn retraction(topic: &TopicKey, set: &str, id: &EntityId, is_stored: bool) -> Incident {
    let detail = if is_stored {
        format!(
            "the broker brought a version of {set}({id}) that the publisher does not have: a client \
             made it up, or it was changed again at once; the stored one follows it"
        )
    } else {
        format!(
            "the broker brought {set}({id}), which the publisher does not have on this topic: a \
             client made it up, or it was removed at once; a delete follows it"
        )
    };
    Incident::new(IncidentKind::Retracted, topic, &detail)
}

impl<'i> Incidents<'i> {
    /// The lease's last holder may have left one open.
    pub fn new(shared: &'i Shared) -> Self {
        Self {
            shared,
            root: shared.client.publisher.root.join(""),
            unsettled_since: Some(Timestamp::now()),
            resumed_at: Timestamp::now(),
            repaired_at: HashMap::new(),
            uncounted_repairs: 0,
            reported_silence: None,
            silence: None,
            reported_problems: HashMap::new(),
            look_at_held_up: Some(Timestamp::now().plus(LOOK_AT_HELD_UP_EVERY)),
        }
    }

    fn record(&self, kind: IncidentKind, detail: &str) {
        self.shared
            .core
            .journal
            .record(Incident::new(kind, &self.root, detail));
    }

    pub fn note_resumed(&mut self) {
        self.resumed_at = Timestamp::now();
        self.unsettled_since = Some(self.resumed_at);
    }

    pub fn note_hold(&self, hold: Option<Hold>) {
        let Some(hold) = hold else {
            return self.record(
                IncidentKind::Vanished,
                "the publisher's deletes are passed on again",
            );
        };
        let name = &self.shared.client.publisher.name;
        let detail = format!(
            "{hold}; no deletes are sent until the entities are back, or `websub-hub accept-loss {name}`"
        );
        self.record(IncidentKind::Vanished, &detail);
    }

    pub fn note_missed(&mut self, view: QueryId, events: usize, stored_after: Option<Timestamp>) {
        self.uncounted_repairs += events;
        self.repaired_at.insert(view, Timestamp::now());
        self.shared.core.metrics.backfilled.inc_by(events as u64);
        let quiet_since = self.shared.link.lock().quiet_since();
        if let Some(since) = quiet_since.filter(|it| Some(*it) <= stored_after)
            && self.reported_silence.replace(since) != Some(since)
        {
            let detail = format!(
                "the broker is connected but has been silent since {since}, while the publisher's \
                 API has news; the hub fetches them from there"
            );
            self.silence = Some(detail);
        }
    }

    pub async fn update(&mut self, views: &[ViewStatus]) {
        self.report_problems(views);
        if let Err(error) = self.close_held_up(views).await {
            warn_store_failed("closing incidents", &error);
        }
        let store = self.shared.core.store.incidents();
        let repairs = std::mem::take(&mut self.uncounted_repairs);
        if repairs > 0 {
            let count = || store.count_repaired(&self.root, repairs);
            if self.silence.is_some() || !retry_transient("counting repairs", count).await {
                let usual = "the broker has missed events, which the hub reads from the API";
                let detail = self.silence.take().unwrap_or_else(|| usual.to_owned());
                let incident = Incident::new(IncidentKind::Missed, &self.root, &detail);
                self.shared.core.journal.record(incident.open(repairs));
            }
            self.unsettled_since = Some(Timestamp::now());
        } else if let Some(at) = self.unsettled_since.filter(|_| self.is_settled(views)) {
            retry_transient("closing incidents", || store.close(&self.root, at)).await;
            self.unsettled_since = None;
            self.repaired_at.clear();
        }
    }

    /// A view that fails for good has an incident of its own, and does not keep this one open.
    fn is_settled(&self, views: &[ViewStatus]) -> bool {
        views.iter().all(|view| {
            let checked = &view.progress.checked;
            let repaired_at = self.repaired_at.get(&view.spec.id).copied();
            view.started == 0
                || view.problem.as_ref().is_some_and(|it| it.is_permanent)
                || (checked.through >= repaired_at.max(Some(self.resumed_at))
                    && checked.newest_compared_at >= Some(self.resumed_at))
        })
    }

    /// One that passes counts once it has lasted as long as a request would wait for the publisher.
    fn report_problems(&mut self, views: &[ViewStatus]) {
        let core = &self.shared.core;
        let has_lasted = |it: &&RequestProblem| {
            Timestamp::now().since(it.since) >= core.settings.limits.verify_for
        };
        let mut earlier = std::mem::take(&mut self.reported_problems);
        let mut new = HashMap::new();
        for view in views.iter().filter(|view| view.started > 0) {
            if let Some(problem) = view
                .problem
                .as_ref()
                .filter(|it| it.is_permanent || has_lasted(it))
            {
                if earlier.remove(&view.spec.id).as_ref() != Some(&problem.reason) {
                    new.insert(view.spec.id, problem);
                }
                self.reported_problems
                    .insert(view.spec.id, problem.reason.clone());
            }
        }
        if new.is_empty() {
            return;
        }
        let shown = self.shared.shown.read();
        let topics = shown
            .topics
            .iter()
            .filter_map(|(key, topic)| Some((key, *new.get(&topic.view)?)));
        for (topic, RequestProblem { since, reason, .. }) in topics.take(TOPICS_LISTED) {
            core.journal
                .record(Incident::of_hold_up(topic, *since, reason));
        }
        self.look_at_held_up = Some(Timestamp::now().plus(LOOK_AT_HELD_UP_EVERY));
    }

    /// A failure of the store only puts it off.
    async fn close_held_up(&mut self, views: &[ViewStatus]) -> store::Result<()> {
        if self
            .look_at_held_up
            .is_none_or(|due| due > Timestamp::now())
        {
            return Ok(());
        }
        self.look_at_held_up = Some(Timestamp::now().plus(LOOK_AT_HELD_UP_EVERY));
        let store = self.shared.core.store.incidents();
        let publisher = &self.shared.client.publisher;
        let mut held_up = store.held_up().await?;
        held_up.retain(|(topic, _)| publisher.root.below(topic).is_some());
        let mut is_any_left = !self.reported_problems.is_empty();
        for (topic, at) in held_up {
            let view = self
                .shared
                .shown
                .read()
                .topics
                .get(&topic)
                .map(|it| it.view);
            let status = views.iter().find(|it| Some(it.spec.id) == view);
            let sound = status.filter(|it| it.problem.is_none());
            match sound
                .and_then(|it| it.progress.checked.through)
                .filter(|through| *through > at)
            {
                Some(through) => store.close_held_up(&topic, through).await?,
                None => is_any_left |= status.is_some() || views.is_empty(),
            }
        }
        self.look_at_held_up.take_if(|_| !is_any_left);
        Ok(())
    }
}
