//! What an absence from the broker may have cost, for the operator and for subscribers.

use crate::core::Core;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::time::Timestamp;
use crate::outbound::PublisherClient;
use crate::source::backfill;
use crate::store::topics::TopicRow;

/// Why the broker has queued nothing for some topics.
#[derive(Clone, Copy)]
pub enum Loss {
    Session,
    Qos0,
}

pub struct Gaps<'s> {
    pub core: &'s Core,
    pub client: &'s PublisherClient,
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
            "backfill recovers new Observations, but no updates"
        } else {
            "backfill is off"
        };
        let since = self.since;
        let now = Timestamp::now();
        let count = topics.len();
        let detail =
            format!("possible gap from {since} to {now} on {count} topic(s): {cause}; {repair}");
        let incident = Incident::new(IncidentKind::Missed, &publisher.root.join(""), &detail);
        self.core.journal.record(incident);
    }

    /// Call it before the topics' events flow again, so that their next delivery says so.
    pub async fn tell_subscribers(&self, topics: &[TopicRow]) {
        let mut lost = Vec::new();
        for row in topics {
            if !self.can_be_repaired(row) {
                lost.push(row.topic.clone());
            }
        }
        let log = &self.core.log;
        log.note_missed(&lost, self.since, Timestamp::now()).await;
    }

    fn can_be_repaired(&self, row: &TopicRow) -> bool {
        backfill::limitation(self.client, row).is_none()
    }
}
