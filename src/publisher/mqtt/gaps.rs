//! What an absence from the broker may have cost, for the operator and for subscribers.

use crate::core::Core;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::time::Timestamp;
use crate::outbound::PublisherClient;
use crate::publisher::follow::{Following, possible_gap};
use crate::store::topics::TopicRow;

/// An outage is recorded for this many topics one by one.
const GAPS_LISTED: usize = 1000;

/// Why the broker has queued nothing for some topics.
#[derive(Clone, Copy)]
pub enum Loss {
    Session,
    Qos0,
}

pub struct Gaps<'s> {
    pub core: &'s Core,
    pub client: &'s PublisherClient,
    pub following: &'s Following,
    /// When the broker was last heard of.
    pub since: Timestamp,
}

impl Gaps<'_> {
    pub fn record_incident(&self, loss: Loss, topics: &[TopicRow]) {
        if topics.is_empty() {
            return;
        }
        let publisher = &self.client.publisher;
        let cause = match loss {
            Loss::Session => "the broker had forgotten the hub's session",
            Loss::Qos0 => "the hub was away, and the broker queues nothing at QoS 0",
        };
        let repair = if publisher.backfill {
            "the hub reads what it missed from the API"
        } else {
            "backfill is off"
        };
        let since = self.since;
        let now = Timestamp::now();
        let count = topics.len();
        let detail =
            format!("possible gap from {since} to {now} on {count} topic(s): {cause}; {repair}");
        let mut incident = Incident::new(IncidentKind::Missed, &publisher.root.join(""), &detail);
        if publisher.backfill {
            incident = incident.open(0);
        }
        self.core.journal.record(incident);
    }

    /// An incident for each topic that backfill, although it is on, cannot repair.
    pub async fn record_unrepairable(&self, topics: &[TopicRow]) {
        if !self.client.publisher.backfill {
            return;
        }
        let mut listed = 0;
        for row in topics {
            if listed < GAPS_LISTED
                && let Some(reason) = self.following.limitation(&row.topic).await
            {
                self.core
                    .journal
                    .record(possible_gap(&row.topic, self.since, &reason));
                listed += 1;
            }
        }
    }

    /// Call it before the topics' events flow again, so that their next delivery says so.
    pub async fn tell_subscribers(&self, topics: &[TopicRow]) {
        let mut lost = Vec::new();
        for row in topics {
            if self.following.limitation(&row.topic).await.is_some() {
                lost.push(row.topic.clone());
            }
        }
        let log = &self.core.log;
        log.note_missed(&lost, self.since, Timestamp::now()).await;
    }
}
