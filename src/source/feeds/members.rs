//! One feed's view of which Datastreams belong to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::roster::Listed;
use crate::model::feed::Stream;

/// A Datastream is deleted with its Observations, and their deletions are found after it has left.
const REMEMBER_LEFT_FOR: Duration = Duration::from_secs(3600);

pub struct Members {
    pub listed: Arc<Listed>,
    left_at: HashMap<Stream, Instant>,
}

impl Members {
    pub fn new(listed: Arc<Listed>) -> Self {
        Self {
            listed,
            left_at: HashMap::new(),
        }
    }

    /// False if it is the one that it had.
    pub fn replace(&mut self, listed: Arc<Listed>) -> bool {
        if Arc::ptr_eq(&self.listed, &listed) {
            return false;
        }
        self.left_at
            .retain(|_, at| at.elapsed() < REMEMBER_LEFT_FOR);
        let now = Instant::now();
        let later_members = self.listed.later_members();
        for stream in self.listed.selection.streams.iter().chain(&later_members) {
            if !listed.has(stream) {
                self.left_at.insert(stream.clone(), now);
            }
        }
        self.listed = listed;
        true
    }

    pub fn has_left(&self, stream: &Stream) -> bool {
        self.left_at.contains_key(stream)
    }
}
