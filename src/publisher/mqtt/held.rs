//! Messages that wait for the publisher's landing page, and those behind them.
//!
//! They are not acknowledged, so the broker keeps them too. Reading goes on meanwhile, since the
//! answers to SUBSCRIBEs come behind them.

use std::collections::VecDeque;

use super::wire::Message;
use crate::model::received::Received;

const MAX_BYTES: usize = 4 << 20;

pub enum Read {
    Live(Message),
    /// A retained message that is old news, and only has to be acknowledged in its turn.
    Replay {
        packet_id: Option<u16>,
    },
}

impl Read {
    fn bytes(&self) -> usize {
        let content = match self {
            Self::Live(message) => match &message.payload {
                Received::Whole(payload) => message.topic.len() + payload.len(),
                Received::TooLarge { .. } => message.topic.len(),
            },
            Self::Replay { .. } => 0,
        };
        size_of::<Self>() + content
    }
}

#[derive(Default)]
pub struct Held {
    queue: VecDeque<Read>,
    bytes: usize,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES
    }

    pub fn add(&mut self, read: Read) {
        self.bytes += read.bytes();
        self.queue.push_back(read);
    }

    pub fn take_first(&mut self) -> Option<Read> {
        let read = self.queue.pop_front()?;
        self.bytes -= read.bytes();
        Some(read)
    }

    pub fn put_back(&mut self, read: Read) {
        self.bytes += read.bytes();
        self.queue.push_front(read);
    }
}
