//! Gathers all that a diagnosis rests on.

use std::collections::HashMap;
use std::time::Duration;

use super::backlog::{self, Backlog, Effort};
use super::retry::{RetryPlan, RetryRisk};
use crate::core::Core;
use crate::model::event::{Gap, Missed, Position};
use crate::model::history::History;
use crate::model::incident::IncidentKind;
use crate::model::state::{RetryFor, Standing};
use crate::model::subscription::{FailedAttempt, Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::follow::coverage::{self, Coverage};
use crate::publisher::{PublisherConnection, Sources};
use crate::service::count::EventCount;
use crate::store::StoreError;
use crate::store::incidents::LatestIncident;
use crate::store::subscriptions::ListedSubscription;

/// `checked_through` may lag by this much on top of the publisher's own intervals.
const CHECK_SLACK: Duration = Duration::from_secs(60);

/// The state of whatever brings a topic's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceState {
    Hosted,
    Connected,
    Disconnected,
    /// No publisher in the settings has the topic.
    Unconfigured,
    /// Whatever it brings, the hub cannot commit.
    Unstored,
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub now: Timestamp,
    pub state: Standing,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Whether its row cannot be read.
    pub is_parked: bool,
    /// Also while it is expired.
    pub is_paused: bool,
    pub is_paused_by_owner: bool,
    /// When a renewal or an action last gave it a fresh start.
    pub revived_at: Timestamp,
    pub is_declared: bool,
    pub is_pull: bool,
    pub is_renewed_by_hub: bool,
    /// The hub has been trying to renew it for half of the time that it has for that.
    pub is_renewal_overdue: bool,
    /// Whether it gets only some of what its source brings.
    pub is_filtered: bool,
    pub min_interval: Duration,

    pub lag: EventCount,
    /// When the first of those was received, if that is known.
    pub oldest_waiting_at: Option<Timestamp>,
    pub last_delivery_at: Option<Timestamp>,
    pub last_failure: Option<FailedAttempt>,
    pub failing_since: Option<Timestamp>,
    /// While it is being sent.
    pub history: Option<History>,
    pub obstacle: Option<String>,
    pub shortfall: Option<String>,

    pub set_aside: usize,
    /// Of retrying them all. A survey does not look.
    pub retry_risk: Option<RetryRisk>,
    /// One that it has yet to be told of, and that no resync has made up for.
    pub gap: Option<Missed>,
    /// Where its latest replay ends.
    pub replay_through: Position,
    pub rejoins_after: Position,
    /// The latest incident of each kind since it began, unless a resync has made up for it.
    pub lost_at: Option<Timestamp>,
    pub missed_at: Option<Timestamp>,
    /// Of an event whose correction or delete it may not have been sent.
    pub retracted_at: Option<Timestamp>,
    pub rejected_at: Option<Timestamp>,
    pub acknowledged_at: Timestamp,
    /// Whether a resync has made up for an incident.
    pub has_made_up: bool,

    pub source: SourceState,
    pub coverage: Coverage,
    pub is_being_repaired: bool,
    /// How far `checked_through` lags at most while all is well.
    pub checked_within: Duration,

    pub retry_for: RetryFor,
    pub expiry_grace: Duration,
    pub callback_timeout: Duration,
}

impl Facts {
    pub fn can_skip(&self) -> bool {
        !self.is_pull && !self.is_parked && self.history.is_none()
    }

    pub fn is_kept_by_hub(&self) -> bool {
        self.is_declared || self.is_renewed_by_hub
    }

    /// The time of an incident, unless someone has marked it as seen.
    pub fn unseen(&self, at: Option<Timestamp>) -> Option<Timestamp> {
        at.filter(|at| *at > self.acknowledged_at)
    }
}

/// In the order of the rows.
pub async fn gather(
    core: &Core,
    sources: &Sources,
    rows: &[ListedSubscription],
    effort: Effort,
) -> Result<Vec<Facts>, StoreError> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    // Before the backlogs, so that what it vouches for has been counted.
    let coverages = read_coverages(core, rows).await?;
    let backlogs = backlog::measure(core, rows, effort).await?;
    let connections = sources.connections().await?;
    let is_failing = core.store.leases().has_failing_node().await?;
    let losses = Losses::read(core, rows, &coverages).await?;
    let mut all = Vec::new();
    for row in rows {
        let topic = &row.subscription.terms.topic;
        let backlog = backlogs
            .get(&row.subscription.id)
            .copied()
            .unwrap_or_default();
        let coverage = coverages.get(topic).cloned().unwrap_or_default();
        let source = if is_failing {
            SourceState::Unstored
        } else {
            source_state(topic, core, &connections)
        };
        let mut facts = of_row(core, row, backlog, source, coverage);
        losses.add_to(&mut facts, core, &row.subscription);
        if row.set_aside > 0 && effort == Effort::Exact {
            facts.retry_risk = RetryPlan::of(core, &row.subscription, None).await?.risk;
        }
        all.push(facts);
    }
    Ok(all)
}

fn of_row(
    core: &Core,
    row: &ListedSubscription,
    backlog: Backlog,
    source: SourceState,
    coverage: Coverage,
) -> Facts {
    let settings = &core.settings;
    let subscription = &row.subscription;
    let Subscription {
        terms, progress, ..
    } = subscription;
    let following = settings
        .publishers
        .behind(&terms.topic)
        .map(|it| &it.following);
    let interval = following.map_or(Duration::ZERO, |it| it.poll_every.max(it.compare_every));
    let now = Timestamp::now();
    Facts {
        now,
        state: subscription.standing(now),
        created_at: subscription.created_at,
        expires_at: subscription.expires_at,
        is_parked: row.unreadable.is_some(),
        is_paused: subscription.paused,
        is_paused_by_owner: row.is_paused_by_owner,
        revived_at: row.revived_at,
        is_declared: terms.options.declared_in.is_some(),
        is_pull: terms.options.is_pull,
        is_renewed_by_hub: terms.options.renewed_for.is_some(),
        is_renewal_overdue: terms
            .options
            .renewed_for
            .zip(subscription.expires_at)
            .is_some_and(|(lease, end)| end.since(now) < Duration::from_secs(lease.into()) / 4),
        is_filtered: terms.options.has_filter() || terms.topic.is_feed(),
        min_interval: settings.pace(terms).min_interval,
        lag: backlog.lag,
        oldest_waiting_at: backlog.oldest_at,
        last_delivery_at: progress.last_delivery_at,
        last_failure: progress.failures.last().cloned(),
        failing_since: progress.health.failing_since,
        history: subscription
            .resync_if_asked(progress.cursor, now)
            .map(|resync| *resync)
            .or_else(|| progress.unsent_history().cloned()),
        obstacle: progress.obstacle.clone(),
        shortfall: subscription.shortfall.as_ref().map(ToString::to_string),
        set_aside: row.set_aside,
        retry_risk: None,
        gap: backlog
            .gap
            .filter(|gap| subscription.resync_for(gap.positions).is_none())
            .or(subscription.pending_gap().map(|it| core.log.period_of(it))),
        replay_through: subscription.replay_through,
        rejoins_after: subscription.rejoins_after,
        lost_at: None,
        missed_at: None,
        retracted_at: None,
        rejected_at: None,
        has_made_up: false,
        acknowledged_at: row.acknowledged_at,
        source,
        coverage,
        is_being_repaired: false,
        checked_within: CHECK_SLACK + interval * 2,
        retry_for: settings.delivery.retry_for,
        expiry_grace: settings.expiry_grace(&terms.options),
        callback_timeout: settings.callbacks.timeout,
    }
}

async fn read_coverages(
    core: &Core,
    rows: &[ListedSubscription],
) -> Result<HashMap<TopicKey, Coverage>, StoreError> {
    let topics = rows.iter().map(|row| row.subscription.terms.topic.clone());
    let topics: Vec<_> = topics.filter(|topic| !topic.is_hosted()).collect();
    let rows = core.store.topics().get_many(&topics).await?;
    let coverages = coverage::of_topics(core, &rows).await?;
    Ok(rows
        .into_iter()
        .map(|row| row.topic)
        .zip(coverages)
        .collect())
}

fn source_state(topic: &TopicKey, core: &Core, connections: &[PublisherConnection]) -> SourceState {
    if topic.is_hosted() {
        return SourceState::Hosted;
    }
    let publisher = core.settings.publishers.behind(topic).map(|it| it.id);
    let is_owner = |candidate: &&PublisherConnection| Some(candidate.publisher.id) == publisher;
    match connections.iter().find(is_owner) {
        Some(owner) if owner.connection.connected => SourceState::Connected,
        Some(_) => SourceState::Disconnected,
        None => SourceState::Unconfigured,
    }
}

/// The latest incidents that concern some subscriptions.
#[derive(Default)]
struct Losses {
    own: HashMap<SubscriptionId, Timestamp>,
    /// A hosted topic has those of the topics below it too.
    of_topic: HashMap<(TopicKey, IncidentKind), Timestamp>,
    /// The roots of the publishers whose missed events are being fetched.
    under_repair: Vec<TopicKey>,
    /// A rewind of the store, which may have taken anyone's events.
    of_all: Option<Timestamp>,
    acknowledged_at: Option<Timestamp>,
}

impl Losses {
    async fn read(
        core: &Core,
        rows: &[ListedSubscription],
        coverages: &HashMap<TopicKey, Coverage>,
    ) -> Result<Self, StoreError> {
        let ids: Vec<_> = rows.iter().map(|row| row.subscription.id).collect();
        let mut topics: Vec<_> = rows
            .iter()
            .map(|row| row.subscription.terms.topic.clone())
            .collect();
        topics.extend(coverages.values().filter_map(|it| it.source.clone()));
        topics.extend(core.settings.publishers.iter().map(|it| it.root.join("")));
        let incidents = core.store.incidents();
        let mut losses = Self {
            acknowledged_at: incidents.acknowledged_at().await?,
            ..Self::default()
        };
        for incident in incidents.latest_losses(&ids, &topics).await? {
            losses.add(incident);
        }
        Ok(losses)
    }

    fn add(&mut self, incident: LatestIncident) {
        let LatestIncident {
            kind, topic, at, ..
        } = incident;
        if incident.is_open {
            self.under_repair.push(topic);
        } else if let Some(id) = incident.subscription {
            let latest = self.own.entry(id).or_insert(at);
            *latest = at.max(*latest);
        } else if kind != IncidentKind::Gap {
            for topic in topic.with_ancestors().map(TopicKey::from_stored) {
                let latest = self.of_topic.entry((topic, kind)).or_insert(at);
                *latest = at.max(*latest);
            }
        } else if topic.as_str() == "/" {
            self.of_all = Some(at);
        }
    }

    fn add_to(&self, facts: &mut Facts, core: &Core, subscription: &Subscription) {
        let since_start =
            |at: Option<&Timestamp>| at.copied().filter(|at| *at >= subscription.created_at);
        let latest =
            |topic: &TopicKey, kind| since_start(self.of_topic.get(&(topic.clone(), kind)));
        let topic = facts
            .coverage
            .source
            .as_ref()
            .unwrap_or(&subscription.terms.topic);
        facts.lost_at = self.own.get(&subscription.id).copied();
        let topics = [topic, &subscription.terms.topic].into_iter();
        facts.rejected_at = topics
            .filter_map(|it| latest(it, IncidentKind::Rejected))
            .max();
        if !subscription.terms.options.changes.takes_all_data() {
            facts.retracted_at = latest(&subscription.terms.topic, IncidentKind::Retracted);
        }
        facts.missed_at =
            latest(topic, IncidentKind::Missed).max(since_start(self.of_all.as_ref()));
        if let Some(publisher) = core.settings.publishers.behind(topic) {
            let root = publisher.root.join("");
            facts.is_being_repaired = self.under_repair.contains(&root);
            // Otherwise the hub fetches them, or has an incident for the very topic.
            if !publisher.backfill {
                facts.missed_at = facts.missed_at.max(latest(&root, IncidentKind::Missed));
            }
        }
        // A pull's only losses are trims, and those are noted as they happen, also during its resync.
        let trimmed = Gap::only(subscription.gap_noted_through);
        if facts.is_pull && subscription.resync_for(trimmed).is_some() {
            facts.has_made_up |= facts.lost_at.take().is_some();
        }
        for loss in [&mut facts.lost_at, &mut facts.missed_at] {
            let made_up = loss.take_if(|at| subscription.has_made_up_for(*at));
            facts.has_made_up |= made_up.is_some();
        }
        facts.acknowledged_at = self
            .acknowledged_at
            .unwrap_or(Timestamp(0))
            .max(facts.acknowledged_at);
    }
}
