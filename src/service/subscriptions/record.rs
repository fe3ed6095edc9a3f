//! All that is known about a subscription, gathered for people to read.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::advice::{self, Offer};
use super::audience::Audience;
use super::backlog::Effort;
use super::diagnosis::{Concern, Health, diagnose};
use super::facts::{self, Facts};
use super::retry::RetryRisk;
use crate::core::Core;
use crate::model::callback::receiver_of;
use crate::model::change::Changes;
use crate::model::doubt::Unjudged;
use crate::model::event::{Gap, Missed, Position};
use crate::model::history::Wanted;
use crate::model::key::KeyId;
use crate::model::state::Standing;
use crate::model::subscription::{FailedAttempt, Format, Progress, Subscription, SubscriptionId};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::Sources;
use crate::sensorthings::follow::{Compared, ServedBy};
use crate::service::callback_view::CallbackView;
use crate::service::count::EventCount;
use crate::store::StoreError;
use crate::store::subscriptions::ListedSubscription;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SubscriptionRecord {
    pub id: SubscriptionId,
    pub topic: String,
    /// The key of its feed, if that has an alarm. Unlike the URL, it says to whose grant that is narrowed.
    #[serde(skip)]
    pub alarm_feed: Option<TopicKey>,
    /// Only its origin, to an operator's key whose grants lack the topic. Empty for a pull.
    pub callback: String,
    /// Whether its subscriber fetches the events.
    #[serde(default)]
    pub pull: bool,
    pub state: Standing,
    pub health: Health,
    /// Why it is not fine, the worst first.
    pub concerns: Vec<Concern>,
    /// The same in words, with what to do about it.
    pub diagnosis: String,
    /// What the caller may do to it, and would have an effect now.
    #[serde(default)]
    pub actions: Vec<Offer>,
    pub next_attempt_at: Option<Timestamp>,
    /// When the hub stops retrying, or stops keeping the events that are waiting.
    pub gives_up_at: Option<Timestamp>,
    /// When the first waiting event was received.
    pub oldest_waiting_at: Option<Timestamp>,
    /// Events in the log that it is due, and has not received.
    pub lag: usize,
    /// Whether there may be more, since counting stops at 100,000, and for a filter after a while.
    #[serde(default)]
    pub lag_capped: bool,
    pub expires_at: Option<Timestamp>,
    /// It stays after a recovery.
    pub last_error: Option<String>,
    pub last_error_at: Option<Timestamp>,
    /// The latest failed attempts, newest first.
    pub failures: Vec<FailedAttempt>,
    pub failing_since: Option<Timestamp>,
    pub last_delivery_at: Option<Timestamp>,
    pub created_at: Timestamp,
    /// Everything up to this position is done.
    pub cursor: Position,
    /// Events that the callback could not take.
    pub set_aside: usize,
    pub retry_risk: Option<RetryRisk>,
    /// Positions among which it has missed events, until a delivery has said so.
    pub gap: Option<Gap>,
    /// The time in which those reached the hub, as an ISO 8601 interval.
    #[serde(default)]
    pub gap_period: Option<String>,
    /// Null unless it asked for one.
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
    /// For a feed: what its rules could not judge since it began.
    #[serde(default)]
    pub unjudged: Option<Unjudged>,
}

impl SubscriptionRecord {
    pub fn offers(&self, action: Offer) -> bool {
        self.actions.contains(&action)
    }

    /// What stands for it in a list.
    pub fn receiver(&self) -> &str {
        receiver_of(&self.callback)
    }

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
    /// Observations that are done with, also those that a filter left out. A resync or a catch-up counts anew.
    pub observations: u64,
    pub complete: bool,
    /// Why the publisher could not be read at the last try.
    pub error: Option<String>,
}

impl HistoryRecord {
    /// Which Observations it has, in a word or two.
    pub fn extent(&self) -> String {
        match self.from.parse() {
            Ok(Wanted::ALL) => "all".to_owned(),
            Ok(Wanted::Latest) => "the latest".to_owned(),
            _ => format!("from {}", self.from),
        }
    }

    fn of(progress: &Progress) -> Option<Self> {
        let history = progress.history.as_ref()?;
        Some(Self {
            from: history.wanted?.to_string(),
            observations: history.mark.rows(),
            complete: history.is_sent,
            error: progress.obstacle.clone().filter(|_| !history.is_sent),
        })
    }
}

pub async fn describe(
    core: &Core,
    sources: &Sources,
    view: CallbackView<'_>,
    rows: Vec<ListedSubscription>,
    audience: impl Fn(&Subscription) -> Audience,
) -> Result<Vec<SubscriptionRecord>, StoreError> {
    let facts = facts::gather(core, sources, &rows, Effort::Exact).await?;
    Ok(rows
        .into_iter()
        .zip(facts)
        .map(|(row, facts)| record(core, view, audience(&row.subscription), row, facts))
        .collect())
}

fn record(
    core: &Core,
    view: CallbackView<'_>,
    audience: Audience,
    row: ListedSubscription,
    mut facts: Facts,
) -> SubscriptionRecord {
    if !view.shows_events(&row.subscription.terms.topic) {
        facts.coverage.unjudged = None;
    }
    let settings = &core.settings;
    let keys = core.keys.table();
    let diagnosis = diagnose(&facts, audience);
    let has_history = row
        .subscription
        .progress
        .history
        .as_ref()
        .is_some_and(|it| it.wanted.is_some());
    let mut actions = advice::offers(&facts, &diagnosis.concerns, audience);
    actions.retain(|it| *it != Offer::Resync || has_history);
    let coverage = facts.coverage;
    let subscription = row.subscription;
    let cursor = subscription.cursor();
    let terms = subscription.terms;
    let progress = subscription.progress;
    let owner = terms.owner();
    let pace = settings.pace(&terms);
    let publisher = settings.publishers.behind(&terms.topic);
    let history = HistoryRecord::of(&progress);
    let mut failures = progress.failures;
    failures.reverse();

    SubscriptionRecord {
        id: subscription.id,
        alarm_feed: settings
            .publishers
            .has_alarm(&terms.topic)
            .then(|| terms.topic.clone()),
        topic: terms.topic_url,
        callback: view.show(&terms.callback, &terms.topic).to_owned(),
        pull: facts.is_pull,
        state: facts.state,
        health: diagnosis.health,
        concerns: diagnosis.concerns,
        diagnosis: diagnosis.text,
        actions,
        next_attempt_at: diagnosis.next_attempt_at,
        gives_up_at: diagnosis.gives_up_at,
        oldest_waiting_at: facts.oldest_waiting_at,
        lag: facts.lag.events,
        lag_capped: facts.lag.is_capped,
        expires_at: subscription.expires_at,
        last_error_at: failures.first().map(|failure| failure.at),
        last_error: facts.last_failure.map(|failure| failure.error),
        failures,
        failing_since: progress.health.failing_since,
        last_delivery_at: progress.last_delivery_at,
        created_at: subscription.created_at,
        cursor,
        set_aside: row.set_aside,
        retry_risk: facts.retry_risk,
        gap: facts.gap.map(|it| it.positions),
        gap_period: facts.gap.map(Missed::period),
        history,
        shortfall: facts.shortfall,
        signed: terms.credentials.secret.is_some(),
        max_in_flight: pace.max_in_flight,
        batch_size: pace.batch_size,
        min_interval_seconds: pace.min_interval.as_secs_f64(),
        format: terms.options.format,
        changes: terms.options.changes,
        owner,
        owner_name: owner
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
        unjudged: coverage.unjudged,
    }
}
