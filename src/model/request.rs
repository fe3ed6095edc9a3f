//! A request that the hub has accepted and still has to act on.

use serde::{Deserialize, Serialize};

use super::event::Since;
use super::history::Wanted;
use super::subscription::{SubscriptionId, Terms};
use super::time::Timestamp;
use super::word::word_enum;

word_enum! {
    Mode {
        Subscribe = "subscribe",
        Unsubscribe = "unsubscribe",
        /// The hub's own notice that it has ended a subscription.
        Denied = "denied",
    }
}

word_enum! {
    RequestStatus {
        Pending = "pending",
        Verified = "verified",
        /// The hub, the publisher or the broker would not have it.
        Denied = "denied",
        /// The callback did not confirm it.
        Failed = "failed",
    }
}

/// The parameters that matter only until the request is settled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestParams {
    /// How long the subscription is to last.
    pub lease_seconds: u64,
    pub since: Option<Since>,
    pub history: Option<Wanted>,
    /// PubSubHubbub 0.3's opaque value, echoed in the challenge.
    pub verify_token: Option<String>,
    /// `hub.topic` as it came, if it was escaped once too often. The Node hub's own subscriber sends
    /// it so, and expects it back so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escaped_topic: Option<String>,
    /// For `Mode::Denied`: what to tell the subscriber.
    pub reason: Option<String>,
    /// For `Mode::Denied`: the subscription that has ended.
    pub ended: Option<SubscriptionId>,
    /// For a renewal by the hub itself: the expiry that it is to put off.
    pub extends: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub mode: Mode,
    pub terms: Terms,
    pub params: RequestParams,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, utoipa::ToSchema)]
pub struct RequestId(pub i64);
