//! One connection's messages, from when they are read until they are handed to a commit.
//!
//! Most are admitted at once. One whose schema takes longer is checked off the runtime, and the
//! later messages of its topic wait behind it, while other topics go ahead. MQTT wants
//! acknowledgements in the order of their messages, so those do wait for the check.

use std::collections::{BTreeSet, HashMap, VecDeque};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use crate::core::Core;
use crate::memory::Charge;
use crate::model::event::NewEvent;
use crate::model::received::Received;
use crate::model::topic::TopicKey;
use crate::publisher::validation::{self, Admission, Offered};

/// Reading pauses when this much is waiting for the running commit to end.
const MAX_READY_BYTES: usize = 4 << 20;
/// Reading also pauses when this much is being checked, or waiting behind a check.
const MAX_UNDECIDED_BYTES: usize = 16 << 20;
const MAX_WAITING_ACKS: usize = 100_000;
/// What a waiting message takes up besides its payload.
const MESSAGE_BYTES: usize = 200;

/// Counts what a connection has offered or has to acknowledge.
type MessageNumber = u64;

/// What one commit is to store, and then to acknowledge.
pub struct Ready {
    pub events: Vec<NewEvent>,
    pub packet_ids: Vec<u16>,
}

struct Unacknowledged {
    number: MessageNumber,
    packet_id: u16,
}

/// A message that is being checked, or waiting behind one.
struct Undecided {
    number: MessageNumber,
    bytes: usize,
    _charge: Charge,
}

struct Queued {
    message: Undecided,
    offered: Offered,
}

struct Checked {
    message: Undecided,
    topic: TopicKey,
    /// `None` if it is rejected.
    event: Option<NewEvent>,
}

pub struct Intake<'c> {
    core: &'c Core,
    last_number: MessageNumber,
    ready: Vec<NewEvent>,
    ready_bytes: usize,
    /// Of rejected messages too, which wait their turn.
    unacknowledged: VecDeque<Unacknowledged>,
    /// At most one for each topic.
    checks: FuturesUnordered<BoxFuture<'c, Checked>>,
    /// For each topic with a running check, the messages behind it.
    queues: HashMap<TopicKey, VecDeque<Queued>>,
    undecided: BTreeSet<MessageNumber>,
    undecided_bytes: usize,
}

impl<'c> Intake<'c> {
    pub fn new(core: &'c Core) -> Self {
        Self {
            core,
            last_number: 0,
            ready: Vec::new(),
            ready_bytes: 0,
            unacknowledged: VecDeque::new(),
            checks: FuturesUnordered::new(),
            queues: HashMap::new(),
            undecided: BTreeSet::new(),
            undecided_bytes: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.ready_bytes < MAX_READY_BYTES
            && self.undecided_bytes < MAX_UNDECIDED_BYTES
            && self.unacknowledged.len() < MAX_WAITING_ACKS
    }

    pub fn is_checking(&self) -> bool {
        !self.checks.is_empty()
    }

    /// For every message, after it has been offered to each of its topics, if it has any.
    pub fn note_message(&mut self, packet_id: Option<u16>) {
        self.last_number += 1;
        if let Some(packet_id) = packet_id {
            let number = self.last_number;
            self.unacknowledged
                .push_back(Unacknowledged { number, packet_id });
        }
    }

    pub fn offer(&mut self, topic: TopicKey, offered: Offered) {
        self.last_number += 1;
        if self.queues.contains_key(&topic) {
            let message = match &offered.payload {
                Received::Whole(bytes) => self.mark_undecided(bytes.len()),
                Received::TooLarge { .. } => self.mark_undecided(0),
            };
            let queue = self.queues.entry(topic).or_default();
            queue.push_back(Queued { message, offered });
            return;
        }
        match validation::begin(self.core, topic, offered) {
            Admission::Decided(decided) => self.add_ready(decided.ok()),
            Admission::Unfinished(event) => {
                let message = self.mark_undecided(event.payload.len());
                self.start_check(message, event, VecDeque::new());
            }
        }
    }

    /// Waits for a check to end, or for ever if there is none. It is safe to cancel.
    pub async fn advance(&mut self) {
        let Some(checked) = self.checks.next().await else {
            return std::future::pending().await;
        };
        self.decide(&checked.message, checked.event);
        let mut queue = self.queues.remove(&checked.topic).unwrap_or_default();
        while let Some(Queued { message, offered }) = queue.pop_front() {
            match validation::begin(self.core, checked.topic.clone(), offered) {
                Admission::Decided(decided) => self.decide(&message, decided.ok()),
                Admission::Unfinished(event) => return self.start_check(message, event, queue),
            }
        }
    }

    /// Each of the packet ids is of a message that is among the events, was among earlier ones, or
    /// is not to be stored.
    pub fn take_ready(&mut self) -> Option<Ready> {
        let first_undecided = self.undecided.first().unwrap_or(&MessageNumber::MAX);
        let decided = self
            .unacknowledged
            .partition_point(|it| it.number < *first_undecided);
        if self.ready.is_empty() && decided == 0 {
            return None;
        }
        self.ready_bytes = 0;
        let acknowledged = self.unacknowledged.drain(..decided);
        Some(Ready {
            events: std::mem::take(&mut self.ready),
            packet_ids: acknowledged.map(|it| it.packet_id).collect(),
        })
    }

    fn mark_undecided(&mut self, payload_bytes: usize) -> Undecided {
        let bytes = MESSAGE_BYTES + payload_bytes;
        self.undecided.insert(self.last_number);
        self.undecided_bytes += bytes;
        Undecided {
            number: self.last_number,
            bytes,
            _charge: self.core.memory.charge(bytes),
        }
    }

    fn start_check(&mut self, message: Undecided, event: NewEvent, behind: VecDeque<Queued>) {
        let core = self.core;
        let topic = event.topic.clone();
        self.queues.insert(topic.clone(), behind);
        self.checks.push(Box::pin(async move {
            let event = validation::finish(core, event).await.ok();
            Checked {
                message,
                topic,
                event,
            }
        }));
    }

    fn decide(&mut self, message: &Undecided, admitted: Option<NewEvent>) {
        self.undecided.remove(&message.number);
        self.undecided_bytes -= message.bytes;
        self.add_ready(admitted);
    }

    fn add_ready(&mut self, admitted: Option<NewEvent>) {
        if let Some(event) = admitted {
            self.ready_bytes += event.size();
            self.ready.push(event);
        }
    }
}
