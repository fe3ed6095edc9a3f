//! An idle subscription in as few bytes as will do, since a node may hold a million.

use crate::model::callback::Callback;
use crate::model::event::Position;
use crate::model::key::Admission;
use crate::model::state::{Health, Standing};
use crate::model::subscription::{Progress, Subscription, SubscriptionId, SubscriptionKey, Terms};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

pub struct Packed {
    key: SubscriptionKey,
    pub topic: TopicKey,
    admission: Admission,
    generation: i64,
    replays: i64,
    skipped_through: Position,
    gap_noted_through: Position,
    created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    cursor: Position,
    health: Health,
    pub standing: Standing,
    last_delivery_at: Option<Timestamp>,
    /// The parts of any length.
    json: Box<[u8]>,
}

impl Packed {
    /// Not one whose worker has work of its own, or a reader that would be dear to make again.
    pub fn can_hold(subscription: &Subscription, now: Timestamp) -> bool {
        matches!(
            subscription.standing(now),
            Standing::Active | Standing::Updated
        ) && subscription.pending_replay.is_none()
            && subscription.beyond_replay_through <= subscription.progress.cursor
            && subscription.passed_over().is_none()
            && !subscription.retry_set_aside
            && subscription.shortfall.is_none()
            && subscription.progress.history.is_none()
            && subscription.progress.obstacle.is_none()
            && !subscription.terms.options.has_filter()
            && !subscription.terms.topic.is_feed()
    }

    /// `topic` is its own, in the copy that it is to share with others.
    pub fn of(subscription: &Subscription, topic: TopicKey, now: Timestamp) -> Self {
        let Subscription {
            terms, progress, ..
        } = subscription;
        let parts = (
            &terms.topic_url,
            terms.callback.as_str(),
            &terms.credentials,
            &terms.options,
            &progress.failures,
        );
        let json = serde_json::to_vec(&parts).expect("the store keeps these as JSON too");
        Self {
            key: terms.key,
            topic,
            admission: terms.admission,
            generation: subscription.generation,
            replays: subscription.replays,
            skipped_through: subscription.skipped_through,
            gap_noted_through: subscription.gap_noted_through,
            created_at: subscription.created_at,
            expires_at: subscription.expires_at,
            cursor: progress.cursor,
            health: progress.health,
            standing: subscription.standing(now),
            last_delivery_at: progress.last_delivery_at,
            // A copy, since shrinking the vector could leave it in its larger block.
            json: json.as_slice().into(),
        }
    }

    pub fn unpack(&self, id: SubscriptionId) -> Subscription {
        let (topic_url, callback, credentials, options, failures): (_, String, _, _, _) =
            serde_json::from_slice(&self.json).expect("it was written from the same types");
        Subscription {
            id,
            terms: Terms {
                key: self.key,
                topic_url,
                topic: self.topic.clone(),
                callback: Callback::from_stored(&callback),
                credentials,
                options,
                admission: self.admission,
            },
            generation: self.generation,
            replays: self.replays,
            pending_replay: None,
            paused: false,
            replay_through: Position::START,
            rejoins_after: Position::START,
            beyond_replay_through: Position::START,
            resync_asked_at: 0,
            skipped_through: self.skipped_through,
            gap_noted_through: self.gap_noted_through,
            retry_set_aside: false,
            created_at: self.created_at,
            expires_at: self.expires_at,
            shortfall: None,
            progress: Progress {
                cursor: self.cursor,
                health: self.health,
                last_delivery_at: self.last_delivery_at,
                failures,
                history: None,
                obstacle: None,
            },
        }
    }
}
