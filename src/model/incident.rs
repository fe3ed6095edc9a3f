//! Something that an operator should be able to look up afterwards.

use super::event::Missed;
use super::subscription::SubscriptionId;
use super::time::Timestamp;
use super::topic::TopicKey;
use super::word::word_enum;

const MAX_DETAIL_CHARACTERS: usize = 1000;

word_enum! {
    IncidentKind {
        /// An event was not admitted to the log.
        Rejected = "rejected",
        /// An event broke a schema that only warns, and was admitted.
        Warning = "warning",
        /// A filter could not judge an event, which was passed on.
        Unfiltered = "unfiltered",
        /// A callback could not take an event, and the hub moved on.
        SetAside = "set_aside",
        /// Events that a subscription had not received were trimmed or given up.
        Gap = "gap",
        /// The publisher may have had events that never reached the hub.
        Missed = "missed",
        /// The broker brought an entity, or a version of one, that the publisher does not have.
        Retracted = "retracted",
        /// A publisher's entities have vanished wholesale, so that its deletes are held, or that has ended.
        Vanished = "vanished",
        /// A stored row cannot be read, and the hub goes on without it.
        Unreadable = "unreadable",
        /// A subscription began, ended or changed state.
        History = "history",
    }
}

#[derive(Clone, Debug)]
pub struct Incident {
    pub at: Timestamp,
    pub kind: IncidentKind,
    pub topic: TopicKey,
    /// `None` if it concerns the whole topic.
    pub subscription: Option<SubscriptionId>,
    /// One line, for people.
    pub detail: String,
    /// Set for one that stays open until the hub has checked its time, with the count so far.
    pub repaired: Option<usize>,
    pub closed_at: Option<Timestamp>,
}

impl Incident {
    pub fn new(kind: IncidentKind, topic: &TopicKey, detail: &str) -> Self {
        Self {
            at: Timestamp::now(),
            kind,
            topic: topic.clone(),
            subscription: None,
            detail: one_line(detail, MAX_DETAIL_CHARACTERS),
            repaired: None,
            closed_at: None,
        }
    }

    pub fn of_trim(topic: &TopicKey, lost: Missed) -> Self {
        let (gap, period) = (lost.positions, lost.period());
        let detail = format!(
            "retention trimmed events that were due, among positions {gap}, received in {period}"
        );
        Self::new(IncidentKind::Gap, topic, &detail)
    }

    /// It is closed once the topic has been checked past it.
    pub fn of_hold_up(topic: &TopicKey, since: Timestamp, reason: &str) -> Self {
        let detail =
            format!("possible gap from {since} on, which backfill cannot repair for now: {reason}");
        Self::new(IncidentKind::Missed, topic, &detail)
    }

    pub fn open(self, repaired: usize) -> Self {
        Self {
            repaired: Some(repaired),
            ..self
        }
    }

    pub fn about(self, subscription: SubscriptionId) -> Self {
        Self {
            subscription: Some(subscription),
            ..self
        }
    }
}

/// Makes outside text fit for a log line or a text column: short, and without control characters.
pub fn one_line(text: &str, max_characters: usize) -> String {
    let mut line = String::new();
    for (index, character) in text.chars().enumerate() {
        if index == max_characters {
            line.push('…');
            break;
        }
        if character.is_control() {
            line.push(' ');
        } else {
            line.push(character);
        }
    }
    line
}
