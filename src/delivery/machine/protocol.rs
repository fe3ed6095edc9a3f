//! What the machine and its driver say to each other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::versions::Unnamed;
use crate::delivery::batch::Batch;
use crate::delivery::failure::Failure;
use crate::log::ReadLimit;
use crate::memory::Memory;
use crate::model::event::{Event, Gap, Page, Position};
use crate::model::history::History;
use crate::model::incident::IncidentKind;
use crate::model::state::RetryFor;
use crate::model::subscription::{Pace, Subscription};
use crate::model::time::Timestamp;
use crate::outbound::CallClass;
use crate::publisher::history::HistoryPage;
use crate::store::progress::Unfinished;

/// The operator's settings, as they apply to one subscription.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub pace: Pace,
    pub batch_bytes: usize,
    pub retry_for: RetryFor,
    pub expiry_grace: Duration,
    pub unnamed: Unnamed,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For what is stored or shown.
    pub wall: Timestamp,
    /// For waits, which must not stretch when the clock is set back.
    pub instant: Instant,
    /// Whether to hold as little as will do.
    pub memory_is_tight: bool,
}

impl Now {
    pub fn read(memory: &Memory) -> Self {
        Self {
            memory_is_tight: memory.is_tight(),
            wall: Timestamp::now(),
            instant: Instant::now(),
        }
    }
}

/// From the dispatcher, at any time.
pub enum Message {
    /// A renewal, a pause, a replay or the like has been stored.
    Changed(Box<Change>),
    /// The shard is being handed over.
    Stop,
}

pub struct Change {
    pub subscription: Subscription,
    pub rules: Rules,
}

impl Message {
    pub fn changed(subscription: Subscription, rules: Rules) -> Self {
        Self::Changed(Box::new(Change {
            subscription,
            rules,
        }))
    }
}

/// What came of the last step.
#[derive(Debug)]
pub enum Input {
    /// The step has no result, or a wait is over.
    Nothing,
    Page(Page),
    HistoryPage(Box<HistoryPage>),
    /// It comes before the page that was asked for.
    Detour(Box<History>),
    /// The events wait for the publisher, for this reason.
    Delayed(String),
    Posted {
        batch: Batch,
        result: Result<(), Failure>,
    },
    LiveEvents {
        events: Vec<Arc<Event>>,
        probe: usize,
    },
    WasSetAside,
    NoRoomToSetAside,
    SetAsideToRetry(Option<Arc<Event>>),
    Unfinished(Unfinished),
    /// A read failed. Writes are retried by the driver until they work.
    ReadFailed,
}

#[derive(Debug)]
pub enum Step {
    /// From the history, if the position is in that.
    Read {
        after: Position,
        limit: ReadLimit,
    },
    /// Make one POST, and wait for its outcome.
    Post {
        batch: Batch,
        class: CallClass,
    },
    /// Begin one of several POSTs.
    StartPost {
        batch: Batch,
        class: CallClass,
    },
    /// Wait for the outcome of one of those.
    AwaitPosts {
        or_events: bool,
    },
    Store(Box<StoreStep>),
    Wait(Wait),
    Stop,
}

/// These come only while no POST is in flight.
#[derive(Debug)]
pub enum StoreStep {
    SetAside {
        event: Arc<Event>,
        error: String,
        /// For a row of a history: no event up to here is a later version.
        stands_through: Option<Position>,
    },
    /// The first few, since a history has no row left to probe with.
    LoadLiveEvents {
        after: Position,
        probe: usize,
    },
    LoadSetAside,
    ClearSetAside(Position),
    /// Keep an event set aside that has failed again.
    PutBack {
        event: Arc<Event>,
        error: String,
    },
    FindUnfinished,
    Remove(Removal),
}

impl From<StoreStep> for Step {
    fn from(step: StoreStep) -> Self {
        Self::Store(Box::new(step))
    }
}

#[derive(Debug)]
pub enum Removal {
    /// The callback has asked for it, with this answer.
    Gone(String),
    /// With what the subscriber will now never get.
    Expired { loss: Option<String> },
}

/// A message ends every wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub at_most: Option<Duration>,
    pub for_events: bool,
}

impl Wait {
    pub const FOR_MESSAGE: Self = Self {
        at_most: None,
        for_events: false,
    };
    pub const FOR_EVENTS: Self = Self {
        at_most: None,
        for_events: true,
    };

    pub fn at_most(time: Duration) -> Self {
        Self {
            at_most: Some(time),
            for_events: false,
        }
    }
}

/// For the driver to act on before the step.
#[derive(Debug)]
pub enum Note {
    Incident {
        kind: IncidentKind,
        detail: String,
    },
    /// Retention has taken events that it was owed.
    Trimmed(Gap),
    Disabled,
    /// The secrets or the options may have changed.
    NewTerms,
    /// Another history has begun, or the one that it had is sent or unsettled.
    NewHistory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Soon,
    /// A change of state should show at once.
    Now,
}

#[derive(Debug)]
pub struct Decision {
    pub notes: Vec<Note>,
    /// Whether there is progress to store.
    pub checkpoint: Option<Urgency>,
    pub step: Step,
}

#[derive(Debug)]
pub struct FailedBatch {
    pub batch: Batch,
    pub failure: Failure,
}

/// A decision in the making.
pub struct Turn {
    pub now: Now,
    pub notes: Vec<Note>,
    checkpoint: Option<Urgency>,
}

impl Turn {
    pub fn at(now: Now) -> Self {
        Self {
            now,
            notes: Vec::new(),
            checkpoint: None,
        }
    }

    pub fn record(&mut self, kind: IncidentKind, detail: impl Into<String>) {
        let detail = detail.into();
        self.notes.push(Note::Incident { kind, detail });
    }

    pub fn checkpoint(&mut self, urgency: Urgency) {
        self.checkpoint = self.checkpoint.max(Some(urgency));
    }

    pub fn ends_with(self, step: Step) -> Decision {
        Decision {
            notes: self.notes,
            checkpoint: self.checkpoint,
            step,
        }
    }
}
