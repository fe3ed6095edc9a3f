//! All that is known about a subscription, gathered for people to read.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::diagnosis::{Facts, SourceState, diagnose};
use crate::core::Core;
use crate::log::{Selector, Span};
use crate::model::change::Changes;
use crate::model::event::{Gap, Position};
use crate::model::history::History;
use crate::model::key::KeyId;
use crate::model::state::Standing;
use crate::model::subscription::{FailedAttempt, Format, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::service::count::EventCount;
use crate::source::reconcile::coverage::{self, Coverage};
use crate::source::reconcile::{Compared, ServedBy};
use crate::source::{PublisherConnection, Sources};
use crate::store::StoreError;
use crate::store::subscriptions::Listed;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SubscriptionRecord {
    pub id: SubscriptionId,
    pub topic: String,
    pub callback: String,
    pub state: Standing,
    /// What the state means for this subscription, and what to do about it.
    pub diagnosis: String,
    /// Events in the log that it has not received.
    pub lag: usize,
    /// Whether there are more, since counting stops at 100,000.
    #[serde(default)]
    pub lag_capped: bool,
    pub expires_at: Option<Timestamp>,
    /// It stays after a recovery; `failures` has its time.
    pub last_error: Option<String>,
    /// The latest failed attempts, newest first.
    pub failures: Vec<FailedAttempt>,
    pub failing_since: Option<Timestamp>,
    pub last_delivery_at: Option<Timestamp>,
    pub created_at: Timestamp,
    /// Everything up to this position is done.
    pub cursor: Position,
    /// Events that the callback could not take.
    pub set_aside: usize,
    /// Positions among which it has missed events, until a delivery has said so.
    pub gap: Option<Gap>,
    /// Null unless it asked for one, and the publisher had Observations.
    #[serde(default)]
    pub history: Option<HistoryRecord>,
    /// What `hub.since` asked for, and the hub did not hold.
    #[serde(default)]
    pub shortfall: Option<String>,
    pub signed: bool,
    pub max_in_flight: usize,
    pub batch_size: usize,
    #[serde(default)]
    pub min_interval_seconds: f64,
    /// Null where it was not asked for, which means `raw`.
    #[serde(default)]
    pub format: Option<Format>,
    /// The kinds of change that it is sent.
    #[serde(default)]
    #[schema(value_type = String, examples("create,update"))]
    pub changes: Changes,
    /// The key that owns it.
    #[serde(default)]
    pub owner: Option<KeyId>,
    #[serde(default)]
    pub owner_name: Option<String>,
    /// Whether the hub renews it, as `hub.renew=auto` asks.
    #[serde(default)]
    pub renewed_by_hub: bool,
    /// The file that declares it. Null for one by WebSub.
    pub declared_in: Option<String>,
    /// Whether the hub itself hosts the topic.
    pub hosted: bool,
    /// Null for a hosted topic, and if no configured publisher has the topic any more.
    pub publisher: Option<String>,
    /// Why its stored row cannot be read. It is then parked, and its options show as defaults.
    #[serde(default)]
    pub unreadable: Option<String>,
    /// Null for a topic that is hosted or pinged.
    #[serde(default)]
    pub served_by: Option<ServedBy>,
    /// Every entity that the publisher had stored for its topic by then is in the log.
    #[serde(default)]
    pub checked_through: Option<Timestamp>,
    #[serde(default)]
    pub compared: Option<Compared>,
    /// Why backfill cannot repair its topic's gaps, or null if it can.
    #[serde(default)]
    pub backfill_limitation: Option<String>,
}

impl SubscriptionRecord {
    pub fn waiting(&self) -> EventCount {
        EventCount {
            events: self.lag,
            is_capped: self.lag_capped,
        }
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct HistoryRecord {
    /// `latest`, or the first phenomenon time.
    pub from: String,
    /// Observations that are done with, also those that a filter left out.
    pub observations: u64,
    pub complete: bool,
    /// Why the publisher could not be read at the last try.
    pub error: Option<String>,
}

impl HistoryRecord {
    fn of(history: &History) -> Self {
        Self {
            from: history.wanted.to_string(),
            observations: history.mark.count,
            complete: history.is_sent,
            error: history.obstacle.clone(),
        }
    }
}

/// What lies after a subscription's cursor.
#[derive(Clone, Copy)]
struct Backlog {
    lag: EventCount,
    gap: Option<Gap>,
}

pub async fn describe(
    core: &Core,
    sources: &Sources,
    rows: Vec<Listed>,
) -> Result<Vec<SubscriptionRecord>, StoreError> {
    let backlogs = measure_backlogs(core, &rows).await?;
    let connections = sources.connections().await?;
    let coverages = read_coverages(core, &rows).await?;
    let mut records = Vec::new();
    for row in rows {
        let backlog = backlogs[&row.subscription.id];
        let source = source_state(&row.subscription.terms.topic, core, &connections);
        let coverage = coverages.get(&row.subscription.terms.topic).cloned();
        let coverage = coverage.unwrap_or_default();
        records.push(record(row, backlog, source, coverage, core));
    }
    Ok(records)
}

async fn read_coverages(
    core: &Core,
    rows: &[Listed],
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

/// Counts each topic's events once, from the head back through its subscriptions' cursors.
async fn measure_backlogs(
    core: &Core,
    rows: &[Listed],
) -> Result<HashMap<SubscriptionId, Backlog>, StoreError> {
    let mut by_topic: HashMap<_, Vec<_>> = HashMap::new();
    for Listed { subscription, .. } in rows {
        let of_topic = by_topic.entry(&subscription.terms.topic).or_default();
        of_topic.push(subscription);
    }

    let mut backlogs = HashMap::new();
    for (topic, mut subscriptions) in by_topic {
        let selector = Selector::of(topic);
        let trimmed = core.log.trimmed(&selector).await?;
        subscriptions.sort_by_key(|subscription| Reverse(subscription.waiting_after()));
        let mut through = Position::END;
        let mut lag = EventCount::default();
        for subscription in subscriptions {
            let after = subscription.waiting_after();
            if after < through {
                let span = Span { after, through };
                lag.add(&core.log, &selector, span).await?;
            }
            through = after;
            let gap = Gap::between(after, trimmed).or(subscription.untold_gap());
            backlogs.insert(subscription.id, Backlog { lag, gap });
        }
    }
    Ok(backlogs)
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

fn record(
    row: Listed,
    backlog: Backlog,
    source: SourceState,
    coverage: Coverage,
    core: &Core,
) -> SubscriptionRecord {
    let settings = &core.settings;
    let keys = core.keys.table();
    let subscription = row.subscription;
    let state = subscription.standing(Timestamp::now());
    let cursor = subscription.cursor();
    let shortfall = subscription.shortfall.map(|it| it.to_string());
    let terms = subscription.terms;
    let progress = subscription.progress;
    let pace = settings.pace(&terms);
    let publisher = settings.publishers.behind(&terms.topic);

    let history = progress.history.as_deref().map(HistoryRecord::of);
    let mut failures = progress.failures;
    failures.reverse();
    let last_error = failures.first().map(|failure| failure.error.clone());
    let mut diagnosis = diagnose(&Facts {
        state,
        source,
        coverage: &coverage,
        lag: backlog.lag,
        last_error: last_error.as_deref(),
        min_interval: pace.min_interval,
        is_paused_by_owner: row.is_paused_by_owner,
        is_parked: row.unreadable.is_some(),
        is_declared: terms.options.declared_in.is_some(),
        has_had_delivery: progress.last_delivery_at.is_some(),
    });
    if let Some(history) = &history
        && !history.complete
        && matches!(state, Standing::Active | Standing::Updated)
    {
        diagnosis = diagnose_history(history);
    }
    if let Some(shortfall) = &shortfall {
        diagnosis = format!("{diagnosis} {shortfall}");
    }

    SubscriptionRecord {
        id: subscription.id,
        topic: terms.topic_url,
        callback: terms.callback.to_string(),
        state,
        diagnosis,
        lag: backlog.lag.events,
        lag_capped: backlog.lag.is_capped,
        expires_at: subscription.expires_at,
        last_error,
        failures,
        failing_since: progress.health.failing_since,
        last_delivery_at: progress.last_delivery_at,
        created_at: subscription.created_at,
        cursor,
        set_aside: row.set_aside,
        gap: backlog.gap,
        history,
        shortfall,
        signed: terms.credentials.secret.is_some(),
        max_in_flight: pace.max_in_flight,
        batch_size: pace.batch_size,
        min_interval_seconds: pace.min_interval.as_secs_f64(),
        format: terms.options.format,
        changes: terms.options.changes,
        owner: terms.owner,
        owner_name: terms
            .owner
            .and_then(|id| keys.get(id))
            .map(|key| key.definition.name.clone()),
        renewed_by_hub: terms.options.renewed_for.is_some(),
        declared_in: terms.options.declared_in.map(Into::into),
        hosted: terms.topic.is_hosted(),
        publisher: publisher.map(|publisher| publisher.name.clone()),
        unreadable: row.unreadable,
        served_by: coverage.served_by,
        checked_through: coverage.checked_through,
        compared: coverage.compared,
        backfill_limitation: coverage.limitation,
    }
}

fn diagnose_history(history: &HistoryRecord) -> String {
    match &history.error {
        Some(error) => {
            format!("Live events wait, and the hub keeps trying, since {error}.")
        }
        None => "Its history is being sent, and live events follow it.".to_owned(),
    }
}
