//! A subscription: a cursor into the log, and where to send what lies after it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::callback::Callback;
use super::change::Changes;
use super::credentials::Credentials;
use super::custom::CustomEvent;
use super::event::{Gap, Position};
use super::history::{History, Occasion};
use super::key::{Admission, KeyId};
use super::shortfall::Shortfall;
use super::state::{Health, Standing, State};
use super::time::Timestamp;
use super::topic::TopicKey;
use super::word::word_enum;

/// Stored rows depend on this number, so it can never change.
pub const SHARDS: u8 = 64;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
pub struct SubscriptionId(pub i64);

impl fmt::Display for SubscriptionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A share of the subscriptions, with their requests. One node at a time works on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shard(pub u8);

/// A digest of (topic, callback), which is a subscription's identity in WebSub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SubscriptionKey(pub [u8; 32]);

impl SubscriptionKey {
    pub fn of(topic: &TopicKey, callback: &Callback) -> Self {
        let callback = callback.canonical();
        Self(Sha256::digest(format!("{topic}\n{callback}")).into())
    }

    /// A declared subscription is told apart by its `match` too, and never equals one by WebSub.
    pub fn declared(
        topic: &TopicKey,
        callback: &Callback,
        matching: Option<&serde_json::Value>,
    ) -> Self {
        let mut matching = matching.cloned().unwrap_or_default();
        matching.sort_all_objects();
        Self(Sha256::digest(format!("{topic}\n{callback}\n{matching}")).into())
    }

    /// By the secret part of its URL, which is not stored.
    pub fn of_pull(token: &str) -> Self {
        Self(Sha256::digest(format!("pull {token}")).into())
    }

    pub fn shard(self) -> Shard {
        Shard(self.0[0] % SHARDS)
    }
}

word_enum! {
    Algorithm { Sha1 = "sha1", Sha256 = "sha256", Sha384 = "sha384", Sha512 = "sha512" }
}

word_enum! {
    /// What the body of a POST is.
    Format {
        /// The published bytes.
        Raw = "raw",
        CloudEvents = "cloudevents",
    }
}

word_enum! {
    /// Who renews a subscription.
    Renew {
        Manual = "manual",
        Auto = "auto",
    }
}

/// What a subscriber asked for. Where it did not ask, the operator's settings apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature_algorithm: Option<Algorithm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_in_flight: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_interval_millis: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    #[serde(skip_serializing_if = "Changes::is_default")]
    pub changes: Changes,
    /// The file that declares it, for a declared subscription.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_in: Option<Box<str>>,
    /// Only events that contain this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matching: Option<Box<serde_json::Value>>,
    /// For a subscription to a custom event. The terms' topic is then its source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom: Option<Box<CustomEvent>>,
    /// An Ampersand service: what the subscriber can store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepts: Option<Box<str>>,
    /// Set if the hub renews it, to the seconds for which it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewed_for: Option<u32>,
    /// Its subscriber fetches the events, and has no callback.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_pull: bool,
}

impl Options {
    pub fn has_filter(&self) -> bool {
        self.custom.is_some() || self.matching.is_some()
    }

    /// Whether nobody but the hub is going to bring it back after an outage of its callback.
    pub fn is_kept_by_hub(&self) -> bool {
        self.renewed_for.is_some() || self.declared_in.is_some()
    }

    /// When the hub begins to renew a subscription that ends at this time. Half of its lifetime is
    /// then left for retries.
    pub fn renewal_due(&self, expires_at: Timestamp) -> Option<Timestamp> {
        let lifetime = Duration::from_secs(self.renewed_for?.into());
        Some(expires_at.minus(lifetime / 2))
    }

    /// The URL to discover for a topic that was asked for as `topic_url`.
    pub fn source_url<'o>(&'o self, topic_url: &'o str) -> &'o str {
        self.custom
            .as_ref()
            .map_or(topic_url, |custom| &custom.source_url)
    }
}

/// How fast a subscription is sent its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// POSTs at once. Above one, events can arrive out of order.
    pub max_in_flight: usize,
    /// Events in one POST. Above one, every body is an array, however few events were waiting.
    pub batch_size: usize,
    /// The least time between two POSTs.
    pub min_interval: Duration,
}

/// What is to be sent where. A request proposes it, and a subscription holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub key: SubscriptionKey,
    /// As the subscriber spelled it.
    pub topic_url: String,
    pub topic: TopicKey,
    pub callback: Callback,
    pub credentials: Credentials,
    pub options: Options,
    pub admission: Admission,
}

word_enum! {
    SubscriptionKind {
        /// A subscriber asked for it, and has to renew it.
        WebSub = "websub",
        /// An operator declared it in a file.
        Declared = "declared",
        /// Its subscriber fetches the events, which renews it.
        Pull = "pull",
    }
}

impl Terms {
    /// The key that asked, and that alone may renew or end it.
    pub fn owner(&self) -> Option<KeyId> {
        self.admission.key()
    }

    pub fn kind(&self) -> SubscriptionKind {
        match self.options.declared_in {
            Some(_) => SubscriptionKind::Declared,
            None if self.options.is_pull => SubscriptionKind::Pull,
            None => SubscriptionKind::WebSub,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct FailedAttempt {
    pub at: Timestamp,
    pub position: Position,
    pub error: String,
    /// Until when the callback asked to be left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Timestamp>,
    /// When the hub meant to try again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_attempt_at: Option<Timestamp>,
}

/// The part of a subscription that its worker writes.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    /// Everything up to here was delivered, set aside or reported as a gap.
    pub cursor: Position,
    pub health: Health,
    pub last_delivery_at: Option<Timestamp>,
    /// The latest few, oldest first.
    pub failures: Vec<FailedAttempt>,
    /// It comes before the events after the cursor, and stays here once it is sent.
    pub history: Option<Box<History>>,
    /// Why its next events wait for the publisher: for a history, or for its word on a grant.
    pub obstacle: Option<String>,
}

impl Progress {
    pub fn unsent_history(&self) -> Option<&History> {
        self.history.as_deref().filter(|history| !history.is_sent)
    }
}

/// Where a new subscription begins. A renewal changes none of it.
#[derive(Clone, Debug, Default)]
pub struct Beginning {
    pub cursor: Position,
    pub history: Option<Box<History>>,
    pub shortfall: Option<Shortfall>,
}

impl Beginning {
    pub fn after(cursor: Position) -> Self {
        Self {
            cursor,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub terms: Terms,
    /// Rises with every change from outside the worker, such as a renewal, a pause or a replay.
    pub generation: i64,
    /// How many replays operators have asked for.
    pub replays: i64,
    /// Where the latest of those is to start, until the worker has stored that it took it up.
    pub pending_replay: Option<Position>,
    pub paused: bool,
    /// Where its latest replay ends.
    pub replay_through: Position,
    /// How far it had got before that replay. What lies between the replay's end and here is sent
    /// again only if it may be a later version of what the replay has sent.
    pub rejoins_after: Position,
    /// It had been through the events up to here, and retention had taken them, when a replay was
    /// asked for. The replay tells of that gap, but it is no loss, and nothing is sent in its place.
    pub beyond_replay_through: Position,
    /// When its history was last asked for again, or zero.
    pub resync_asked_at: i64,
    /// The events up to here were set aside by hand, wherever the cursor is.
    pub skipped_through: Position,
    /// An incident has told of the events that were trimmed up to here while it was halted.
    pub gap_noted_through: Position,
    /// Whether set-aside events are waiting to be tried again.
    pub retry_set_aside: bool,
    pub created_at: Timestamp,
    /// A declared subscription never expires.
    pub expires_at: Option<Timestamp>,
    pub shortfall: Option<Box<Shortfall>>,
    pub progress: Progress,
}

impl Subscription {
    pub fn expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    /// The position after which events are still to be sent. A replay only ever goes back, since
    /// going forward would drop the events that are waiting.
    pub fn cursor(&self) -> Position {
        match self.pending_replay {
            Some(replay) => replay.min(self.progress.cursor),
            None => self.progress.cursor,
        }
    }

    /// Its id alone could be given out again after a restore.
    pub fn seed(&self) -> i64 {
        self.id.0.rotate_left(48) ^ self.created_at.0
    }

    pub fn resync_if_asked(&self, cursor: Position, now: Timestamp) -> Option<Box<History>> {
        let occasion = Occasion {
            seed: self.seed(),
            previous: self.progress.history.as_deref(),
            cursor,
            changes: self.terms.options.changes,
            now,
        };
        occasion.resync_if_asked(self.resync_asked_at)
    }

    /// The positions after its cursor that its replay passes over.
    pub fn passed_over(&self) -> Option<Gap> {
        Gap::between(
            self.due_after().max(self.replay_through),
            self.rejoins_after,
        )
    }

    /// Up to here, its latest replay may send events that it has been through.
    pub fn sent_again_through(&self) -> Position {
        self.replay_through.max(self.rejoins_after)
    }

    /// Unlike the cursor, which waits until a gap has been told, it is past what a catch-up or a
    /// resync has stood for.
    pub fn due_after(&self) -> Position {
        let history = self.progress.history.as_ref();
        let sent = history.filter(|it| it.is_sent && self.pending_replay.is_none());
        let settled = sent.map(|it| it.settled).unwrap_or_default();
        self.waiting_after().max(settled.made_good_through())
    }

    /// The part of a gap from retention that no incident has told of, and that it has not had.
    pub fn new_loss_in(&self, gap: Gap) -> Option<Gap> {
        gap.after(self.gap_noted_through.max(self.beyond_replay_through))
    }

    /// Whether a resync has made up for what it had lost by then.
    pub fn has_made_up_for(&self, lost_at: Timestamp) -> bool {
        self.made_whole_at().is_some_and(|at| lost_at <= at)
    }

    /// When the resync began that has made up for a gap, if one has.
    pub fn resync_for(&self, gap: Gap) -> Option<Timestamp> {
        let settled = self.progress.history.as_ref()?.settled;
        self.made_whole_at()
            .filter(|_| gap.last <= settled.resynced_through)
    }

    fn made_whole_at(&self) -> Option<Timestamp> {
        let history = self.progress.history.as_ref()?;
        history.made_whole_at(self.terms.options.changes)
    }

    /// Unlike the cursor, it is past a skipped event before the worker has heard of that.
    pub fn waiting_after(&self) -> Position {
        self.cursor().max(self.skipped_through)
    }

    /// Positions from before its topic was collected, until a delivery has told of them.
    pub fn pending_gap(&self) -> Option<Gap> {
        match self.shortfall.as_deref()? {
            Shortfall::NotCollected { gap, .. } if self.progress.last_delivery_at.is_none() => *gap,
            _ => None,
        }
    }

    pub fn standing(&self, now: Timestamp) -> Standing {
        match self.progress.health.state {
            _ if self.expired(now) => Standing::Expired,
            _ if self.paused => Standing::Paused,
            State::Active => Standing::Active,
            State::Updated => Standing::Updated,
            State::Inactive => Standing::Inactive,
            State::Disabled => Standing::Disabled,
        }
    }
}
